"""The steps of a run on the device, for one run or under any `vmap`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.faults import Fault
from jaxlinrl._base.loops import put, take
from jaxlinrl.backends.mapping import over_runs
from jaxlinrl.backends.paths import Settings
from jaxlinrl.simulation import Carry, Match, Model, Run, Watch, optional, probes, run


def solve_and_check(agent: Any, mdp: Model, how: Settings) -> run.Solved:
    """The model solved, and checked against the agent's assumptions."""
    reward_range = optional(agent, "reward_range")
    if mdp.states is None:  # there is nothing to solve
        return run.solve_and_check(mdp, reward_range)
    return over_runs(how, functools.partial(run.solve_and_check, reward_range=reward_range), mdp)


def start(match: Match, found: run.Solved, record: bool, watch: Watch, how: Settings) -> Carry:
    """A run before its first episode."""
    return over_runs(
        how, functools.partial(run.start, record=record, watch=watch), match, found.gap
    )


def _play(match: Match, progress: Carry, stop: Array, plain: bool, how: Settings) -> Carry:
    events = run.has_events(match.agent, match.world.mdp) and not plain
    step = functools.partial(run.advance, events=events)
    with jax.named_scope("episodes"):
        return over_runs(how, step, match, progress, stop, abreast=step, even=not events)


def look(match: Match, progress: Carry, watch: Watch, how: Settings) -> dict[str, Array]:
    """What the probes see now. They are compiled apart, so they cannot slow the episodes."""
    step = functools.partial(probes.look, probes=watch.probes)
    return over_runs(how, step, match, progress._replace(probed=None))


@jax.custom_batching.custom_vmap
def _least(number: Array) -> Array:
    """The least number under all `vmap`s: a loop that it bounds need not mask what it carries."""
    return number


@_least.def_vmap
def _least_of_batch(size: int, mapped: list[bool], numbers: Array) -> tuple[Array, bool]:
    return _least(numbers.min(0, initial=run.NEVER)), False


def advance(
    match: Match, progress: Carry, stop: Array, plain: bool, watch: Watch, how: Settings
) -> Carry:
    """The run after episode `stop`. If `plain`, it replans in every episode."""
    if not watch.probes:
        return _play(match, progress, stop, plain, how)

    def to_point(slot: Array, before: Carry) -> Carry:
        point = take(match.points, slot)
        after = _play(match, before._replace(probed=None), jnp.minimum(point, stop), plain, how)
        due = (before.tally.played < point) & (point <= stop)
        rows = look(match, after, watch, how), take(before.probed, slot)
        row = jax.tree.map(lambda new, old: jnp.where(due, new, old), *rows)
        return after._replace(probed=put(before.probed, row, slot))

    last = -_least(-jnp.sum(match.points < stop, dtype=jnp.int32))
    return lax.fori_loop(_least(progress.tally.reported), last + 1, to_point, progress)


def result(match: Match, found: run.Solved, progress: Carry, how: Settings) -> Run:
    """The run, at the report points that it has passed."""
    fault, diagnostics = over_runs(
        how, run.judge, match, progress._replace(probed=None), abreast=run.judge
    )
    tally, probed = progress.tally, progress.probed or {}
    for name in probed.keys() & {*diagnostics, "regret", "ok", "fault"}:
        raise InputError(f"The probe {name!r} has the name of a diagnostic: rename it.")
    curves = {name: rows[:-1] for name, rows in probed.items()}
    # A model that is no model explains whatever else went wrong.
    fault, invalid = fault | found.fault, jnp.int32(Fault.invalid_model.value)
    fault = jnp.where(fault & invalid != 0, invalid, fault)
    ok, diagnostics = fault == 0, diagnostics | {"fault": fault}
    outcome = Run(match.points[:-1], tally.curve[:-1], ok, diagnostics | curves, tally.history)
    return run.with_returns(outcome, match.world.mdp)
