"""Cert-LinUCB: phased elimination with a certificate (Zhang, Fan, He and Gu 2024).

Line numbers are those of the poster's auxiliary algorithm. Phases count from 1, as there.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlinrl._base.hints import kept
from jaxlinrl._base.loops import at_most, take
from jaxlinrl._base.numerics import as_real, at_least, first_max, project, real, tolerance
from jaxlinrl._base.types import check_shapes
from jaxlinrl.kernels.rounding import quadratic_widths

_OVER, _REFUTED, _UNCERTAIN, _PASSED = 0.0, 1.0, 2.0, 3.0


class Decision(NamedTuple):
    """What Cert-LinUCB returns for a state."""

    value: Array
    """The optimistic value V̂(s)."""
    action: Array
    """π(s), int32."""
    phase: Array
    """l(s), int32: the phase at which it stopped, and which a sample from here joins."""
    certified: Array
    """f(s): False if the certificate failed, and the sample is to be dropped."""

    @property
    def group(self) -> Array:
        """The phase, as a `Regression` numbers it."""
        return self.phase - 1

    @property
    def weight(self) -> Array:
        """The sample's, in that group."""
        return self.certified


def phase_limit(episode: ArrayLike, dim: int) -> Array:
    """L_k, the least L ≥ 0 with d·4^L ≥ k, in integer arithmetic.

    >>> [int(phase_limit(k, dim=8)) for k in (8, 9, 32, 33)]
    [0, 1, 1, 2]
    """
    bits = 32 - lax.clz((jnp.asarray(episode, jnp.int32) - 1) // dim)
    return (bits + 1) // 2


def phase_starts(episodes: int, dim: int) -> list[int]:
    """The episodes k ≤ K after which L_k grows.

    >>> phase_starts(128, dim=8)
    [8, 32, 128]
    """
    return [dim * 4**limit for limit in range(16) if dim * 4**limit <= episodes]


def confidence_scales(phases: int, dim: int, horizon: int, delta: ArrayLike) -> Array:
    """The theorem's γ_l = 5(l + 20 + ⌈log₂(ld)⌉)·dH·√log₂(16·l·dH/δ), for l = 1, …, `phases`."""
    phase = np.arange(1, phases + 1)
    factor = 5 * (phase + 20 + np.ceil(np.log2(phase * dim))) * dim * horizon
    logs = jnp.log2(as_real(16 * phase * dim * horizon) / as_real(delta))
    return as_real(factor) * jnp.sqrt(logs)


class _Search(NamedTuple):
    """Every field is real, as mixing types keeps a CPU from vectorising over states."""

    scores: Array
    """π is the first action with the best of these. They are −∞ for those eliminated before."""
    floor: Array
    """The least score with which an action survives."""
    lower: Array
    upper: Array
    phase: Array
    """Where the state has got to; negative if the certificate failed there."""


def eliminate(
    read_phase: Callable[[Array], tuple[Array, Array]],
    shape: tuple[int, ...],
    scales: Array,
    limit: Array,
    horizon: ArrayLike,
    certify: ArrayLike,
) -> Decision:
    """Cert-LinUCB for any number of states at once.

    `read_phase(l − 1)` gives phase l's Q and widths, each of `shape` `[A, *states]`. A state is
    still searching while its `phase` is the loop's phase. One that passes every phase up to
    `limit` is left with V̂_L, π_L and phase L + 1, which is the exit of lines 7 and 8.
    """
    precisions = as_real(0.5 ** np.arange(1, len(scales) + 1))

    def needed(index: Array, search: _Search) -> Array:
        # With a limit of 0, phase 1 is still read: its greedy action stands in for π_0.
        return (index < jnp.maximum(limit, 1)) & (search.phase.max() > as_real(index))

    def step(index: Array, before: _Search) -> _Search:
        phase, (precision, scale) = index + 1, take((precisions, scales), index)
        q, widths = read_phase(index)  # line 5
        survives = before.scores >= before.floor[None]
        value = kept(jnp.where(survives, q, -jnp.inf).max(0))  # line 6
        live = (before.phase == as_real(phase)) & (phase <= limit)  # line 7
        uncertain = (survives & at_least(scale * widths, precision)).any(0)  # line 9
        upper = jnp.minimum(value + 3 * precision, before.upper)  # line 14
        lower = jnp.maximum(value - 3 * precision, before.lower)  # line 15
        refuted = certify & ~at_least(upper, lower)  # line 11
        exits = jnp.where(uncertain, _UNCERTAIN, jnp.where(refuted, _REFUTED, _PASSED))
        exits = kept(as_real(jnp.where(live, exits, _OVER)))
        scores = jnp.where((exits == _UNCERTAIN)[None], widths, q)  # line 10
        scores = jnp.where(survives, scores, -jnp.inf)
        floor = value - 4 * precision  # line 16
        return _Search(
            scores=jnp.where((exits >= _UNCERTAIN)[None] | (phase == 1), scores, before.scores),
            floor=floor - tolerance(floor),
            lower=lower,
            upper=jnp.where(exits == _PASSED, upper, before.upper),
            phase=jnp.where(  # line 12
                exits == _REFUTED, -before.phase, before.phase + as_real(exits == _PASSED)
            ),
        )

    ones, scores = jnp.ones(shape[1:], real()), jnp.zeros(shape, real())
    first = _Search(scores, -ones, 0 * ones, as_real(horizon) * ones, ones)  # line 3
    last = at_most(len(scales), needed, step, first)
    return Decision(
        last.upper, first_max(last.scores)[1], jnp.int32(abs(last.phase)), last.phase > 0
    )


def cert_linucb(
    features: ArrayLike,
    weights: ArrayLike,
    inverses: ArrayLike,
    scales: ArrayLike,
    *,
    limit: ArrayLike,
    horizon: ArrayLike,
    certify: ArrayLike = True,
) -> Decision:
    """Cert-LinUCB in one state.

    Args:
        features: `[A, d]`, φ(s, a) for each action.
        weights: `[P, d]`, w̃_l for phases 1, …, P.
        inverses: `[P, d, d]`, Ũ_l⁻¹.
        scales: `[P]`, γ_l.
        limit: L_k, from `phase_limit`. At most P phases are read.
        horizon: H, the upper bound on values that the search starts from.
        certify: False skips the test of line 11.

    Two certain phases that estimate 0.5 and 0.25 leave V̂ = min(H, 0.5 + 3/2, 0.25 + 3/4):

    >>> weights, inverses = jnp.array([[0.5], [0.25]]), jnp.zeros((2, 1, 1))
    >>> found = cert_linucb(jnp.ones((1, 1)), weights, inverses, jnp.ones(2), limit=2, horizon=3)
    >>> float(found.value), int(found.phase), bool(found.certified)
    (1.0, 3, True)
    """
    phi, w, inverse, gammas = map(as_real, (features, weights, inverses, scales))
    check_shapes(
        features=(phi, "A d"), weights=(w, "P d"), inverses=(inverse, "P d d"), scales=(gammas, "P")
    )

    def read_phase(index: Array) -> tuple[Array, Array]:
        return project(phi, take(w, index)), quadratic_widths(take(inverse, index), phi.T)

    limit = jnp.minimum(jnp.asarray(limit, jnp.int32), len(gammas))
    return eliminate(read_phase, phi.shape[:1], gammas, limit, horizon, jnp.asarray(certify, bool))
