"""The baseline: Cert-LSVI-UCB and LSVI-UCB as a researcher would write them for speed in Numba.

One run per thread, sizes fixed at compile time, no allocation in the loop, fast-math on. It keeps
sufficient statistics, updates inverses by Sherman–Morrison, caches widths, and leaves the phase
loop as soon as it can. It replans every episode. It draws the same luck as jaxlinrl, so both must
report the same regret.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import ndarray as Array

numba.config.SLP_VECTORIZE = 1  # lets LLVM vectorise the short loops that it has unrolled

TIE = 1e-9
_OPTIONS = {"fastmath": True, "error_model": "numpy"}
inlined = numba.njit(inline="always", **_OPTIONS)
compiled = numba.njit(nogil=True, **_OPTIONS)


@inlined
def _uniform(seed: Array, episode: int, slot: int) -> float:
    """The first word of Threefry-2x32, as a float in (0, 1)."""
    word = numba.uint32
    keys = (word(seed[0]), word(seed[1]), word(seed[0] ^ seed[1] ^ 0x1BD11BDA))
    turns = (13, 15, 26, 6, 17, 29, 16, 24)
    left, right = word(episode + keys[0]), word(slot + keys[1])
    for group in range(5):
        for i in range(4):
            turn = turns[4 * (group % 2) + i]
            left = word(left + right)
            right = word(word(word(right << turn) | word(right >> (32 - turn))) ^ left)
        left = word(left + keys[(group + 1) % 3])
        right = word(right + keys[(group + 2) % 3] + group + 1)
    return (left + 0.5) * 2.0**-32


@numba.extending.intrinsic
def _pointer(typing: Any, array: Any) -> tuple:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return numba.types.CPointer(array.dtype)(array), emit


@inlined
def _fixed(array: Array, shape: tuple) -> Array:
    """A view whose strides the compiler knows, and whose slices count no references."""
    return numba.carray(_pointer(array), shape)


@inlined
def _at_least(value: float, threshold: float) -> bool:
    return value >= threshold - TIE * max(1.0, abs(threshold))


@functools.cache
def build(S: int, A: int, H: int, d: int) -> dict[str, Callable]:
    """Both loops for these sizes. Each gives one run's final regret, and releases the GIL."""

    @inlined
    def dot(x: Array, y: Array) -> float:
        total = 0.0
        for i in range(d):
            total += x[i] * y[i]
        return total

    @inlined
    def backup(inverse: Array, moments: Array, values: Array, target: Array, w: Array) -> None:
        for i in range(d):
            total = moments[S, i]
            for s in range(S):
                total += moments[s, i] * values[s]
            target[i] = total
        for i in range(d):
            w[i] = dot(inverse[i], target)

    @inlined
    def learn(
        inverse: Array, moments: Array, phi: Array, reward: float, following: int, v: Array
    ) -> float:
        for i in range(d):
            v[i] = dot(inverse[i], phi)
        scale = 1 / (1 + dot(v, phi))
        for i in range(d):
            for j in range(d):
                inverse[i, j] -= scale * v[i] * v[j]
        for i in range(d):
            moments[S, i] += reward * phi[i]
        for i in range(d):
            moments[following, i] += phi[i]
        return scale

    @inlined
    def draw(cumulative: Array, uniform: float) -> int:
        count = 0
        for s in range(S - 1):
            count += cumulative[s] <= uniform
        return count

    @inlined
    def loss_from(start: int, policy: Array, gaps: Array, kernel: Array, loss: Array) -> float:
        for h in range(H - 1, -1, -1):
            for s in range(start if h == 0 else 0, start + 1 if h == 0 else S):
                total = gaps[h, s, policy[h, s]]
                for t in range(S):
                    total += kernel[h, s, policy[h, s], t] * loss[h + 1, t]
                loss[h, s] = total
        return loss[0, start]

    @inlined
    def largest(values: Array, alive: Array) -> float:
        best = -1e300
        for a in range(A):
            value = values[a] if alive[a] else -1e300
            best = value if value > best else best
        return best

    @inlined
    def first_with(best: float, values: Array, alive: Array) -> int:
        first = 0
        for a in range(A - 1, -1, -1):
            first = a if alive[a] & _at_least(values[a], best) else first
        return first

    @inlined
    def fix_model(model: tuple) -> tuple:
        phi, rewards, kernel, cumulative, starts, gaps, seed = model
        kernel, cumulative = _fixed(kernel, (H, S, A, S)), _fixed(cumulative, (H, S, A, S))
        rewards, gaps = _fixed(rewards, (H, S, A)), _fixed(gaps, (H, S, A))
        return (
            _fixed(phi, (S, A, d)),
            rewards,
            kernel,
            cumulative,
            _fixed(starts, (S,)),
            gaps,
            _fixed(seed, (2,)),
        )

    @inlined
    def fix_scratch(common: tuple) -> tuple:
        v, q, alive, values, loss, policy = common
        values, loss = _fixed(values, (H + 1, S)), _fixed(loss, (H + 1, S))
        return (
            _fixed(v, (d,)),
            _fixed(q, (A,)),
            _fixed(alive, (A,)),
            values,
            loss,
            _fixed(policy, (H, S)),
        )

    @inlined
    def fill_widths(inverse: Array, phi: Array, step: float, widths: Array, rounded: Array) -> None:
        for i in range(d):
            for j in range(d):
                value = inverse[i, j]
                rounded[i, j] = step * np.rint(value / step) if step > 0 else value
        for s in range(S):
            for a in range(A):
                square = 0.0
                for i in range(d):
                    square += phi[s, a, i] * dot(rounded[i], phi[s, a])
                widths[s, a] = np.sqrt(max(square, 0.0))

    @compiled
    def cert_loop(
        model: tuple, K: int, scales: Array, steps: Array, certify: bool, work: tuple
    ) -> float:
        phi, rewards, kernel, cumulative, starts, gaps, seed = fix_model(model)
        inverse, moments, widths, stale, w, rounded, joins, common = work
        target, q, alive, values, loss, policy = fix_scratch(common)
        P = len(scales)
        inverse, moments = _fixed(inverse, (H, P, d, d)), _fixed(moments, (H, P, S + 1, d))
        widths, w, rounded = (
            _fixed(widths, (H, P, S, A)),
            _fixed(w, (P, d)),
            _fixed(rounded, (d, d)),
        )
        joins = _fixed(joins, (H, S))
        limit, regret = 0, 0.0
        for k in range(1, K + 1):
            limit += k > d << (2 * limit)
            for h in range(H - 1, -1, -1):
                fitted = 0
                for s in range(S):
                    for a in range(A):
                        alive[a] = True
                    lower, upper, precision, phase = 0.0, float(H), 0.5, 0
                    while phase < max(limit, 1):
                        if phase == fitted:
                            backup(
                                inverse[h, phase],
                                moments[h, phase],
                                values[h + 1],
                                target,
                                w[phase],
                            )
                            step = steps[phase]
                            if step > 0:
                                for i in range(d):
                                    w[phase, i] = step * np.rint(w[phase, i] / step)
                            if stale[h, phase]:
                                fill_widths(
                                    inverse[h, phase], phi, steps[phase], widths[h, phase], rounded
                                )
                                stale[h, phase] = False
                            fitted += 1
                        for a in range(A):
                            q[a] = dot(phi[s, a], w[phase])
                        value = largest(q, alive)
                        greedy = first_with(value, q, alive)
                        if phase == 0:
                            policy[h, s] = greedy
                        if limit == 0:
                            break
                        widest = largest(widths[h, phase, s], alive)
                        if _at_least(scales[phase] * widest, precision):
                            policy[h, s] = first_with(widest, widths[h, phase, s], alive)
                            break
                        lower = max(value - 3 * precision, lower)
                        tighter = min(value + 3 * precision, upper)
                        if certify and not _at_least(tighter, lower):
                            phase = -1
                            break
                        upper, policy[h, s] = tighter, greedy
                        for a in range(A):
                            alive[a] &= _at_least(q[a], value - 4 * precision)
                        phase, precision = phase + 1, precision / 2
                    values[h, s], joins[h, s] = upper, phase
            s = draw(starts, _uniform(seed, k, 0))
            regret += loss_from(s, policy, gaps, kernel, loss)
            for h in range(H):
                a, phase = policy[h, s], joins[h, s]
                t = draw(cumulative[h, s, a], _uniform(seed, k, h + 1))
                if phase >= 0:
                    learn(
                        inverse[h, phase], moments[h, phase], phi[s, a], rewards[h, s, a], t, target
                    )
                    stale[h, phase] = True
                s = t
        return regret

    @compiled
    def lsvi_loop(model: tuple, K: int, beta: float, work: tuple) -> float:
        phi, rewards, kernel, cumulative, starts, gaps, seed = fix_model(model)
        inverse, moments, squares, w, common = work
        v, q, alive, values, loss, policy = fix_scratch(common)
        inverse, moments = _fixed(inverse, (H, d, d)), _fixed(moments, (H, S + 1, d))
        squares, w = _fixed(squares, (H, S, A)), _fixed(w, (d,))
        regret = 0.0
        for k in range(1, K + 1):
            for h in range(H - 1, -1, -1):
                backup(inverse[h], moments[h], values[h + 1], v, w)
                for s in range(S):
                    for a in range(A):
                        bonus = beta * np.sqrt(max(squares[h, s, a], 0.0))
                        q[a] = min(dot(phi[s, a], w) + bonus, H)
                    values[h, s] = largest(q, alive)
                    policy[h, s] = first_with(values[h, s], q, alive)
            s = draw(starts, _uniform(seed, k, 0))
            regret += loss_from(s, policy, gaps, kernel, loss)
            for h in range(H):
                a = policy[h, s]
                t = draw(cumulative[h, s, a], _uniform(seed, k, h + 1))
                scale = learn(inverse[h], moments[h], phi[s, a], rewards[h, s, a], t, v)
                for other in range(S):
                    for b in range(A):
                        squares[h, other, b] -= scale * dot(phi[other, b], v) ** 2
                s = t
        return regret

    @compiled
    def scratch() -> tuple:
        tables = np.zeros((H + 1, S)), np.zeros((H + 1, S)), np.zeros((H, S), np.int64)
        return np.zeros(d), np.zeros(A), np.ones(A, np.bool_), *tables

    @compiled
    def cert(
        model: tuple, K: int, ridge: float, scales: Array, steps: Array, certify: bool
    ) -> float:
        P = len(scales)
        fits = np.zeros((H, P, d, d)) + np.eye(d) / ridge, np.zeros((H, P, S + 1, d))
        cache = np.zeros((H, P, S, A)), np.ones((H, P), np.bool_)
        rest = np.zeros((P, d)), np.zeros((d, d)), np.zeros((H, S), np.int64), scratch()
        return cert_loop(model, K, scales, steps, certify, fits + cache + rest)

    @compiled
    def lsvi(model: tuple, K: int, ridge: float, beta: float) -> float:
        fits = np.zeros((H, d, d)) + np.eye(d) / ridge, np.zeros((H, S + 1, d))
        squares = np.zeros((H, S, A)) + (model[0] ** 2).sum(-1) / ridge
        return lsvi_loop(model, K, beta, (*fits, squares, np.zeros(d), scratch()))

    return {"CertLSVIUCB": cert, "LSVIUCB": lsvi}
