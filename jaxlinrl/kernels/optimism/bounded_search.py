"""The search over ELEANOR's program within B_t, on N candidates that lie along the last axis."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.loops import forward, take
from jaxlinrl._base.numerics import as_real, at_least, first_max, real
from jaxlinrl.kernels.optimism.algebra import Entries, candidate, direction, norm, product
from jaxlinrl.kernels.optimism.program import FAR, OptimisticPlan, PlanningProgram, scattered

if TYPE_CHECKING:
    import optax

# The penalty starts this share inside B_t, so that candidates that settle are within it.
_PENALTY, _MARGIN = 10.0, 1e-4
# Within B_t, each of the caller's steps buys this many rounds, of one repair and this many climbs.
_ROUNDS, _CLIMBS = 3, 5
_SHRINK, _GROWTH = 1 / 3, 1.3

_Plans = tuple[Array, Array, Array]
"""Weights in B_t, their value, and how far they are outside the ellipsoids."""


class Dilation(NamedTuple):
    """The state of N searches, over G groups of m variables."""

    space: Array
    """`[G, m, m, N]`, from dilated coordinates to the original ones."""
    heading: Array
    """`[G, m, N]`, the gradient in dilated coordinates where the present line began."""
    length: Array
    """`[N]`, of a step in dilated coordinates."""


_Round = tuple[_Plans, Array, Dilation, Array]


def group_count(horizon: int, dim: int) -> int:
    """G: one matrix spans all stages of a small problem. In a large one, each stage has its own."""
    return 1 if horizon * dim <= 48 else horizon


def _ascent_with_dilation(scales: Array) -> "optax.GradientTransformation":
    """From gradients `[H, d, N]` to uphill steps, whose first lengths are `scales` `[H]`.

    This is Shor's r-algorithm, for functions with kinks. It walks along one direction until the
    function stops rising, then shrinks space along the jump in the gradient. Ridges thereby become
    gentle slopes, however narrow they were.
    """
    import optax  # slow to import, and only ELEANOR needs it

    def init(offsets: Array) -> Dilation:
        horizon, dim, count = offsets.shape
        groups = group_count(horizon, dim)
        diagonal = jnp.repeat(scales, dim).reshape(groups, -1, 1)
        size = diagonal.shape[1]
        space = (diagonal * jnp.eye(size, dtype=scales.dtype)[None])[..., None]
        return Dilation(
            jnp.broadcast_to(space, (groups, size, size, count)),
            jnp.zeros((groups, size, count), scales.dtype),
            jnp.ones(count, scales.dtype),
        )

    def update(gradients: Array, state: Dilation, params: None = None) -> tuple[Array, Dilation]:
        space, heading, length = state
        slope = (space * gradients.reshape(heading.shape)[:, :, None]).sum(1)
        rising = (slope * heading).sum((0, 1)) > 0
        turning = ~rising & (heading != 0).any((0, 1))
        jump = jnp.where(turning[None, None], direction(slope - heading, (0, 1)), 0)
        space += (_SHRINK - 1) * (space * jump[:, None]).sum(2, keepdims=True) * jump[:, None]
        slope += (_SHRINK - 1) * (slope * jump).sum(1, keepdims=True) * jump
        heading = jnp.where(rising[None, None], heading, slope)
        length *= jnp.where(rising, _GROWTH, 0.95)
        step = (space * (length[None, None] * direction(heading, (0, 1)))[:, None]).sum(2)
        return step.reshape(gradients.shape), Dilation(space, heading, length)

    return optax.GradientTransformation(init, update)


def _leading_actions(q: Array, count: int) -> Array:
    """`[count]` actions in decreasing order of `q` `[A]`, from the top again when they run out."""
    index = jnp.arange(len(q), dtype=jnp.int32)
    ahead = jnp.where(q[None] == q[:, None], index[None] < index[:, None], q[None] > q[:, None])
    wanted = np.arange(count, dtype=np.int32) % len(q)
    placed = ahead.sum(1, dtype=jnp.int32)[:, None] == wanted[None]
    return jnp.where(placed, index[:, None], 0).max(0)


def _outward(program: PlanningProgram, stage: Array, weights: Array) -> Array:
    """`[d, N]`: the gradient of how far weights break the ball, and the box's worst face."""
    normal, features = jnp.zeros_like(weights), program.features
    if program.ball is not None:
        normal += jnp.where(norm(weights) > take(program.ball, stage), direction(weights), 0)
    if program.box is not None:
        values = product(features, stage, weights)
        sizes = jnp.abs(values)
        worst = (sizes > program.box) & (sizes == sizes.max(0, keepdims=True))
        signs = jnp.where(worst, jnp.sign(values), 0)
        signs /= jnp.maximum(jnp.abs(signs).sum(0, keepdims=True), 1)
        normal += product(features, stage, signs, True)
    return normal


def _chord(
    program: PlanningProgram, stage: Array, origin: Array, shift: Array
) -> tuple[Array, Array]:
    """The least and greatest τ `[N]` for which origin + τ·shift is in B_t, if any is."""
    high, features = jnp.full(origin.shape[1], FAR, real()), program.features
    low = -high
    if program.ball is not None:
        speed, along = norm(shift)[0], (origin * direction(shift)).sum(0)
        room = jnp.square(take(program.ball, stage)) - jnp.square(origin).sum(0)
        half = jnp.sqrt(jnp.maximum(room + jnp.square(along), 0))
        low = jnp.where(speed > 0, (-along - half) / speed, low)
        high = jnp.where(speed > 0, (-along + half) / speed, high)
    if program.box is not None:
        values, speeds = product(features, stage, origin), product(features, stage, shift)
        face = jnp.sign(speeds) * program.box
        low = jnp.maximum(low, jnp.where(speeds != 0, (-face - values) / speeds, -FAR).max(0))
        high = jnp.minimum(high, jnp.where(speeds != 0, (face - values) / speeds, FAR).min(0))
    return low, high


def _repair(program: PlanningProgram, offsets: Array, first: Array, stretching: Array) -> _Plans:
    """Weights in B_t, their values and their excess, by rescaling each offset.

    The first stage's goes as far uphill as it can.
    """

    def perturb(stage: Array, fitted: Array, shift: Array) -> tuple[Array, Array]:
        length, radius = norm(take(offsets, stage))[0], take(program.radii, stage)
        most = jnp.where(length > 0, radius / length, 0)
        uphill = (stage == 0) & ((first * shift).sum(0) > 0)
        wanted = jnp.where(stretching, 1, jnp.where(uphill, most, jnp.minimum(most, 1)))
        scale = jnp.clip(wanted, *_chord(program, stage, fitted, shift))
        weights = fitted + scale[None] * shift
        factor = program.gauge(stage, weights)
        over = jnp.where(jnp.abs(scale) <= most, 0, jnp.abs(scale) * length - radius)
        # A line that misses B_t gives a last resort, whose distance from the ellipsoid is unknown.
        excess = jnp.where(at_least(as_real(1), factor), jnp.maximum(over, 0), FAR * factor)
        return weights / factor[None], excess

    backed = program.back_up(offsets, perturb)
    return backed.weights, backed.q.max(0), backed.excess


def _best_of(best: _Plans, plans: _Plans) -> _Plans:
    """The feasible plan of highest value, or else the nearest to feasible. Ties go to `best`."""
    (_, best_value, least), (_, values, excesses) = best, plans
    highest = first_max(jnp.where(excesses == 0, values, -FAR))[1]
    chosen = jnp.where((excesses == 0).any(), highest, jnp.int32(excesses.argmin()))
    _, value, excess = plan = candidate(plans, chosen)
    better = (excess < least) | ((excess == least) & ~at_least(best_value, value))
    weights, value, excess = (jnp.where(better, *pair) for pair in zip(plan, best, strict=True))
    return weights, value, excess


def _uphill(program: PlanningProgram, offsets: Array, first: Array, stretching: Array) -> Array:
    """The penalised gradient of the objective, or, if `stretching`, of nearness to the ellipsoids.

    The objective is read at the offsets' projection on the ellipsoids, so a gentle pull back to
    them is penalty enough.
    """
    radii, length, units = program.radii[:, None, None], norm(offsets, 1), direction(offsets, 1)
    outside = length > radii
    projected = outside & ~stretching
    backed = program.back_up(jnp.where(projected, radii * units, offsets))

    def pull(stage: Array) -> Array:
        normal = _outward(program, stage, (1 + _MARGIN) * take(backed.weights, stage))
        width = norm(product(program.roots, stage, normal, True))
        return -_PENALTY * normal * jnp.where(stretching & (width > 0), 1 / width, 1)

    pulls = lax.map(pull, jnp.arange(len(offsets), dtype=jnp.int32))
    slope = program.gradient(backed.actions, jnp.where(stretching, 0, first), pulls)
    radial = (slope * units).sum(1, keepdims=True)
    back = jnp.where(stretching, 1, 0.5 * norm(slope, 1))
    slope = jnp.where(projected, (slope - radial * units) * (radii / length), slope)
    return slope - jnp.where(outside, back * units, 0)


def search_within_bounds(
    program: PlanningProgram, free: Array, q: Array, count: int, steps: int
) -> OptimisticPlan:
    """Weights in B_t, their value, and whether they are feasible, from `search_freely`'s result.

    Candidates climb the objective less a penalty for leaving B_t. They hover about its boundary, so
    every few steps each is repaired into a plan within B_t, and the best such plan is kept. If none
    is also within the ellipsoids, a second search, `stretching`, minimises the distance to them.
    """
    import optax

    first = program.first_features(_leading_actions(q, count))
    ceiling, size = q.max(), as_real(FAR)
    if program.ball is not None:
        ceiling = jnp.minimum(ceiling, program.ball[0] * norm(program.first.T).max())
        size = program.ball
    if program.box is not None:
        ceiling, size = jnp.minimum(ceiling, program.box), jnp.minimum(size, program.box)
    roots = program.roots.values if isinstance(program.roots, Entries) else program.roots
    squares = jnp.square(roots).sum(tuple(range(1, roots.ndim)))  # no two of its entries meet
    spans = size / jnp.sqrt(squares / free.shape[1])  # in offsets
    scales = jnp.minimum(program.radii, spans)
    # Stages that do not affect the objective start, and so stay, at 0.
    lengths = jnp.where(free.any(1), 0.7 * scales, 0)
    guesses = scattered(len(free), free.shape[1], count) * lengths[:, None, None]
    guesses = jnp.where(jnp.arange(count)[None, None] == 0, free[..., None], guesses)

    def search(carry: tuple[_Plans, Array, Array]) -> tuple[_Plans, Array, Array]:
        best, offsets, searches = carry
        stretching = searches > 0
        optimizer = _ascent_with_dilation(jnp.where(stretching, spans, scales) / 2)

        def climb(_: Array, carry: tuple[Array, Dilation]) -> tuple[Array, Dilation]:
            offsets, state = carry
            updates, state = optimizer.update(_uphill(program, offsets, first, stretching), state)
            return optax.apply_updates(offsets, updates), state

        def advance(carry: _Round) -> _Round:
            best, offsets, state, rounds = carry
            best = _best_of(best, _repair(program, offsets, first, stretching))
            return best, *forward(_CLIMBS, climb, (offsets, state)), rounds + 1

        def hopeful(carry: _Round) -> Array:
            (_, value, excess), _, _, rounds = carry
            return ~((excess == 0) & at_least(value, ceiling)) & (rounds < _ROUNDS * steps)

        start = best, offsets, optimizer.init(offsets), jnp.int32(0)
        return *lax.while_loop(hopeful, advance, start)[:2], searches + 1

    def infeasible(carry: tuple[_Plans, Array, Array]) -> Array:
        (_, _, excess), _, searches = carry
        return (excess > 0) & (searches < 2)

    start = (jnp.zeros_like(free), as_real(0), as_real(jnp.inf)), guesses, jnp.int32(0)
    (weights, value, excess), _, _ = lax.while_loop(infeasible, search, start)
    return OptimisticPlan(weights, value, excess == 0)
