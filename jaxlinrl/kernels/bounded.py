"""The search for ELEANOR's plan where B_t binds.

Candidates climb the objective less an exact penalty for leaving B_t. They hover about its
boundary, so every few steps each is repaired into a plan that meets the constraints, and the best
such plan is kept. If none is feasible, a second search minimises the distance to the ellipsoids.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlinrl._base.loops import at_stage, forward, take
from jaxlinrl._base.numerics import as_real, at_least, first_max, real
from jaxlinrl.kernels.dilation import ascent_with_dilation
from jaxlinrl.kernels.program import (
    OptimisticPlan,
    Program,
    apply,
    back_up,
    candidate,
    directions,
    first_features,
    gradient,
    leading_actions,
    norms,
    scattered,
)

_PENALTY = 10.0
_MARGIN = 1e-4
_STEPS_PER_REPAIR = 5
_REPAIRS_PER_STEP = 4
_DIV = 2
_START = 0.7
_FAR = 1e20


class _Best(NamedTuple):
    weights: Array
    value: Array
    excess: Array
    """How far the plan lies outside the ellipsoids, summed over stages."""


def _rows(program: Program, stage: Array) -> Array:
    """`[SA, d]`."""
    return at_stage(program.features, stage).reshape(-1, program.features.shape[-1])


def _gauge(program: Program, stage: Array, weights: Array) -> Array:
    """`[N]`: by what factor `[d, N]` weights lie outside B_t, or 1 if they are within it."""
    gauge = jnp.ones(weights.shape[1], real())
    if program.ball is not None:
        gauge = jnp.maximum(gauge, norms(weights)[0] / take(program.ball, stage))
    if program.box is not None:
        values = apply(_rows(program, stage), weights)
        gauge = jnp.maximum(gauge, jnp.abs(values).max(0) / program.box)
    return gauge


def within_bounds(program: Program, weights: Array) -> Array:
    """`[N]`: whether `[H, d, N]` weights are within B_t at every stage."""
    stages = jnp.arange(len(weights), dtype=jnp.int32)
    gauges = lax.map(lambda stage: _gauge(program, stage, take(weights, stage)), stages)
    return at_least(as_real(1), gauges.max(0))


def _outward(program: Program, stage: Array, weights: Array) -> Array:
    """`[d, N]`: the gradient of how far weights lie outside a slightly smaller B_t."""
    normal = jnp.zeros_like(weights)
    if program.ball is not None:
        outside = norms(weights) > (1 - _MARGIN) * take(program.ball, stage)
        normal += jnp.where(outside, directions(weights), 0)
    if program.box is not None:
        values = apply(_rows(program, stage), weights)
        sizes = jnp.abs(values)
        outside = (sizes > (1 - _MARGIN) * program.box) & (sizes == sizes.max(0, keepdims=True))
        signs = jnp.where(outside, jnp.sign(values), 0)
        shares = signs / jnp.maximum(jnp.abs(signs).sum(0, keepdims=True), 1)
        normal += apply(_rows(program, stage).T, shares)
    return normal


def _chord(program: Program, stage: Array, origin: Array, shift: Array) -> tuple[Array, Array]:
    """The least and greatest τ `[N]` for which origin + τ·shift is in B_t, if any is."""
    high = jnp.full(origin.shape[1], _FAR, real())
    low = -high
    if program.ball is not None:
        speed = norms(shift)[0]
        along = (origin * directions(shift)).sum(0)
        room = jnp.square(take(program.ball, stage)) - jnp.square(origin).sum(0)
        half = jnp.sqrt(jnp.maximum(room + jnp.square(along), 0))
        low = jnp.where(speed > 0, (-along - half) / speed, low)
        high = jnp.where(speed > 0, (-along + half) / speed, high)
    if program.box is not None:
        values, speeds = apply(_rows(program, stage), origin), apply(_rows(program, stage), shift)
        face = jnp.sign(speeds) * program.box
        low = jnp.maximum(low, jnp.where(speeds != 0, (-face - values) / speeds, -_FAR).max(0))
        high = jnp.minimum(high, jnp.where(speeds != 0, (face - values) / speeds, _FAR).min(0))
    return low, high


def _repair(program: Program, offsets: Array, first: Array) -> _Best:
    """N plans in B_t, made by rescaling each offset; the first stage's as far uphill as it goes."""

    def adjust(stage: Array, fitted: Array, shift: Array, excess: Array) -> tuple[Array, Array]:
        length, radius = norms(take(offsets, stage))[0], take(program.radii, stage)
        most = jnp.where(length > 0, radius / length, 0)
        uphill = (stage == 0) & ((first * shift).sum(0) > 0)
        wanted = jnp.where(uphill, most, jnp.minimum(most, 1))
        scale = jnp.clip(wanted, *_chord(program, stage, fitted, shift))
        weights = fitted + scale[None] * shift
        gauge = _gauge(program, stage, weights)
        over = jnp.where(jnp.abs(scale) <= most, 0, jnp.abs(scale) * length - radius)
        # If the line misses B_t, the distance to the ellipsoid after shrinking is not known.
        excess += jnp.where(at_least(as_real(1), gauge), jnp.maximum(over, 0), _FAR * gauge)
        return weights / gauge[None], excess

    found, excess = back_up(program, offsets, adjust, jnp.zeros(offsets.shape[2], real()))
    return _Best(found.weights, found.q.max(0), excess)


def _uphill(program: Program, offsets: Array, first: Array, stretching: Array) -> Array:
    """The gradient of the penalised objective, or, if `stretching`, of nearness to the ellipsoids.

    The objective is read at the offsets' projection on the ellipsoids, so they need no penalty
    beyond a gentle pull back.
    """
    radii, length, units = program.radii[:, None, None], norms(offsets), directions(offsets)
    outside = length > radii
    projected = outside & ~stretching
    found, _ = back_up(program, jnp.where(projected, radii * units, offsets))

    def pull(stage: Array) -> Array:
        normal = _outward(program, stage, take(found.weights, stage))
        width = norms(apply(take(program.roots, stage).T, normal))
        return -_PENALTY * normal * jnp.where(stretching & (width > 0), 1 / width, 1)

    pulls = lax.map(pull, jnp.arange(len(offsets), dtype=jnp.int32))
    slope = gradient(program, found.actions, jnp.where(stretching, 0, first), pulls)
    radial = (slope * units).sum(1, keepdims=True)
    back = jnp.where(stretching, 1, 0.5 * norms(slope))
    slope = jnp.where(projected, (slope - radial * units) * (radii / length), slope)
    return slope - jnp.where(outside, back * units, 0)


def search_within_bounds(
    program: Program, free: Array, q: Array, starts: int, steps: int
) -> OptimisticPlan:
    """The plan in B_t, given the best offsets `free` `[H, d]` without it and their values `[A]`."""
    import optax  # slow to import, and only ELEANOR needs it

    horizon, dim = free.shape
    count = max(starts // _DIV, 1) if horizon > 1 else min(starts, len(q))
    first = first_features(program, leading_actions(q, count))
    ceilings, size = q.max(), as_real(jnp.inf)
    if program.ball is not None:
        ceilings = jnp.minimum(ceilings, program.ball[0] * norms(program.first.T).max())
        size = program.ball
    if program.box is not None:
        ceilings, size = jnp.minimum(ceilings, program.box), jnp.minimum(size, program.box)
    spans = size / jnp.sqrt(jnp.square(program.roots).sum((1, 2)) / dim)
    scales = jnp.minimum(program.radii, spans)
    guesses = scattered(program, count) * (scales * _START * (free != 0).any(1))[:, None, None]
    guesses = jnp.where(jnp.arange(count)[None, None] == 0, free[..., None], guesses)

    def search(carry: tuple[_Best, Array, Array]) -> tuple[_Best, Array, Array]:
        best, offsets, searches = carry
        stretching = searches > 0
        optimizer = ascent_with_dilation(jnp.where(stretching, spans, scales) / 2)

        def climb(_: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            updates, state = optimizer.update(
                _uphill(program, carry[0], first, stretching), carry[1]
            )
            return optax.apply_updates(carry[0], updates), state

        def advance(carry: tuple) -> tuple:
            best, offsets, state, repairs = carry
            plans = _repair(program, offsets, first)
            merits = jnp.where(plans.excess > 0, -jnp.inf, plans.value)
            winner = jnp.where(
                (plans.excess == 0).any(), first_max(merits)[1], plans.excess.argmin()
            )
            plan = candidate(plans, winner)
            higher = (plan.excess == best.excess) & ~at_least(best.value, plan.value)
            better = (plan.excess < best.excess) | higher
            best = jax.tree.map(lambda new, old: jnp.where(better, new, old), plan, best)
            return best, *forward(_STEPS_PER_REPAIR, climb, (offsets, state)), repairs + 1

        def hopeful(carry: tuple) -> Array:
            best, repairs = carry[0], carry[-1]
            done = (best.excess == 0) & at_least(best.value, ceilings)
            return ~done & (repairs < _REPAIRS_PER_STEP * steps)

        start = best, offsets, optimizer.init(offsets), jnp.int32(0)
        best, offsets, _, _ = lax.while_loop(hopeful, advance, start)
        return best, offsets, searches + 1

    blank = _Best(jnp.zeros_like(free), as_real(0), as_real(jnp.inf))
    best, _, _ = lax.while_loop(
        lambda carry: (carry[0].excess > 0) & (carry[2] < 2), search, (blank, guesses, jnp.int32(0))
    )
    return OptimisticPlan(best.weights, best.value, best.excess == 0)
