"""The search over ELEANOR's program without B_t, on N candidates that lie along the last axis.

Once an action is fixed for every stage and state, the objective is linear in the offsets, so each
stage's best offset is its gradient, scaled to the radius. A candidate alternates between a table of
actions and its offsets. An offset favours the actions that it was made for, so many tables are
local optima: candidates soon settle, and are then given new tables.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.hints import kept
from jaxlinrl._base.loops import backward, put, take, when
from jaxlinrl._base.numerics import as_real, at_least, first_max, real
from jaxlinrl._base.types import Index
from jaxlinrl.kernels.optimism.algebra import apply, candidate, direction, norm, product
from jaxlinrl.kernels.optimism.program import FAR, PlanningProgram, scattered

# The bonuses of new tables range from nothing to about this many times radius·‖φ‖ in Σ⁻¹'s norm.
_MOST_BONUS = 1.5
# Each draw of bonuses takes a window on one list of directions, this far along from the last.
_STRIDE, _WINDOWS = 32, 251


class _Candidates(NamedTuple):
    units: Array
    """`[H, d, N]`, the offsets in radii."""
    actions: Array
    """`[H, S, N]`, the table to step towards."""
    q: Array
    """`[A, N]`, the values of the first actions under `units`."""
    first: Array
    """`[N]`, the first action to step towards."""
    value: Array
    """`[N]`, the objective, or −`FAR` before the first step."""
    inertia: Array
    """`[N]`, one over the length of a step. At 0 a step lands on the table's best offsets."""
    settled: Array
    """`[N]`, whether the last step left the objective as it was."""


_Carry = tuple[_Candidates, _Candidates, Array, Array]


def _blank(program: PlanningProgram, count: int) -> _Candidates:
    """Candidates that have taken no step, and await their tables."""
    horizon, rows, dim = program.coefficients.shape
    return _Candidates(
        units=jnp.zeros((horizon, dim, count), real()),
        actions=jnp.zeros((horizon, rows - 1, count), jnp.int32),
        q=jnp.zeros((len(program.first), count), real()),
        first=jnp.zeros(count, jnp.int32),
        value=jnp.full(count, -FAR, real()),
        inertia=jnp.zeros(count, real()),
        settled=jnp.ones(count, bool),
    )


def _draw(
    program: PlanningProgram, bonuses: Array, centre: Array, number: Array, fresh: Array, count: int
) -> _Candidates:
    """New tables, by value iteration about the best offsets so far, `centre` `[H, d]`.

    Each candidate disturbs about half of the stages, or all if it is `fresh`, and keeps the others'
    best offsets. There it weakens the offset, whose actions can then be overturned, and adds φᵀξ or
    |φᵀξ| for a scattered ξ. The second raises every action that ±ξ could, so a table may join
    actions that would each need an offset of their own to be greedy. Each `number` gives other ξ.
    """
    horizon, rows, dim = program.coefficients.shape
    directions = scattered(1, dim, count + _WINDOWS)[0]
    chances = np.random.RandomState(1).uniform(size=(4 + len(bonuses), count + _WINDOWS))

    def window(table: Array, stage: Index) -> Array:
        first = (number % _WINDOWS * horizon + stage) * _STRIDE % _WINDOWS
        return lax.dynamic_slice_in_dim(table, first, count, 1)

    def step(before: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        stage = before + 1
        radius, offset = take((program.radii, centre), stage)
        spared, size, weakened, signed = window(as_real(chances[:4]), stage)
        moved = fresh | (spared < 0.5)
        lengths = jnp.where(moved, _MOST_BONUS * dim**0.5 * radius * size, 0)
        offsets = product(program.roots, stage, lengths[None] * window(directions, stage))
        own = product(program.roots, stage, offset)[:, None] * jnp.where(moved, weakened, 1)[None]
        shifts = product(program.features, stage, offsets)
        q = product(program.features, stage, program.fit(stage, carry[0]) + own)
        q += jnp.where((signed < 0.5)[None], shifts, jnp.abs(shifts))
        values, actions = first_max(q.reshape(rows - 1, -1, count), 1)
        return values, put(carry[1], actions, stage)

    blank = _blank(program, count)
    end = jnp.zeros((rows - 1, count), real()), blank.actions
    values, actions = backward(horizon - 1, step, end)
    hopes = bonuses[:, None] + bonuses.max() * window(as_real(chances[4:]), 0)
    q = kept(apply(program.first, program.fit(jnp.int32(0), values)) + hopes)
    return blank._replace(actions=actions, first=first_max(q)[1])


def _climb(program: PlanningProgram, bonuses: Array, old: _Candidates) -> _Candidates:
    """One step of projected gradient ascent, judged by the true backup."""
    uphill = direction(program.gradient(old.actions, program.first_features(old.first)), 1)
    inertia = old.inertia[None, None]
    units = inertia * old.units + uphill
    units /= jnp.maximum(norm(units, 1), jnp.maximum(inertia, 1))
    backed = program.back_up(program.radii[:, None, None] * units)
    q = kept(backed.q + bonuses[:, None])
    value, first = first_max(q)
    held = at_least(value, old.value)
    # A step that loses has crossed a ridge where two actions tie. Shorter ones settle on it.
    inertia = jnp.where(held, old.inertia, 2 * old.inertia + 1)
    settled = held & at_least(old.value, value)
    return _Candidates(units, backed.actions, q, first, value, inertia, settled)


def _winner(candidates: _Candidates) -> _Candidates:
    """The best one. Of equal objectives, the lowest first action, then the earliest start."""
    tied = at_least(candidates.value, candidates.value.max())
    return candidate(candidates, jnp.where(tied, candidates.first, len(candidates.q)).argmin())


def candidate_count(starts: int, horizon: int) -> int:
    """N, which grows with H, as more at once find more than further steps do."""
    return starts * min(horizon, 4) if horizon > 2 else starts


def search_freely(
    program: PlanningProgram, bonuses: Array, episode: Array, starts: int, steps: int
) -> tuple[Array, Array]:
    """The best offsets `[H, d]` that were found, and the first actions' values `[A]` under them.

    The first stage's offset has a closed form, worth `bonuses` `[A]`, and is left at 0. The search
    takes up to twice `steps`, and ends once a few in a row have found nothing better: three or four
    at the default effort.

    The tables change with `episode`. An optimum that is missed is not played, and so stays the
    optimum: the same tables would miss it again and again.
    """
    program, horizon = program._replace(radii=put(program.radii, 0, 0)), len(program.radii)
    radii, patience = program.radii[:, None], min(horizon, 3) + steps // 16
    count = candidate_count(starts, horizon)

    def step(carry: _Carry) -> _Carry:
        candidates, best, taken, idle = carry

        def renew(old: _Candidates) -> _Candidates:
            drawn = _draw(program, bonuses, radii * best.units, episode + taken, taken == 0, count)
            renewed = lambda a, b: jnp.where(jnp.broadcast_to(old.settled, a.shape), a, b)  # noqa: E731
            return _Candidates(*map(renewed, drawn, old))

        new = _climb(program, bonuses, when((taken == 0) | (idle > 0), renew, candidates))
        lower = at_least(new.value, best.value) & (new.first < best.first)
        better = (lower | ~at_least(best.value, new.value)).any()
        best = when(better, lambda _: _winner(new), best)
        return new, best, taken + 1, jnp.where(better, 0, idle + 1)

    blank, zero = _blank(program, count), jnp.int32(0)
    start = blank, candidate(blank, zero), zero, zero
    best = lax.while_loop(lambda now: (now[2] < 2 * steps) & (now[3] < patience), step, start)[1]
    return radii * best.units, best.q
