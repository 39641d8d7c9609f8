"""The loops that play episodes. All give the same trajectory, as luck is indexed by episode."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlinrl._base.hints import least_among_runs
from jaxlinrl._base.loops import forward, repeat, take, when
from jaxlinrl.agents.protocol import each_keeps, one_keeps, optional
from jaxlinrl.simulation.judging import Judged
from jaxlinrl.simulation.match import Carry, Match
from jaxlinrl.simulation.tally import NEVER
from jaxlinrl.simulation.world import Noise

# Episodes whose luck is drawn at once, when a run advances alone: on events, and otherwise.
_LONG_CHUNK, _SHORT_CHUNK = 512, 32
# About as many features as stay in a core's cache.
_CACHED = 2**16


class Lockstep(NamedTuple):
    """How runs advance side by side."""

    block: int
    """Episodes tried at once under one plan."""
    passes: int
    """Passes between two tests of whether the runs are done."""


def _until(stop: Array, step: Callable, progress: Carry) -> Carry:
    return lax.while_loop(lambda progress: progress.tally.played < stop, step, progress)


def _fetched(match: Match, starts: Array) -> Array:
    """The same contexts, with their features read at once, so that the cache misses overlap."""
    rows = match.problem.features_at(0).reshape(match.problem.states, -1)
    return starts + jnp.int32(rows[starts, ::8].max(1) > 2)  # never, as ‖φ‖ ≤ 1


def _in_chunks(match: Match, progress: Carry, stop: Array, size: int, step: Callable) -> Carry:
    """Repeat `step(progress, next_luck, end)`, drawing the luck of `size` episodes at a time."""
    problem = match.problem

    def chunk(progress: Carry) -> Carry:
        before = progress.tally.played
        lucks, end = match.luck_after(before, size), jnp.minimum(stop, before + size)
        dense = problem.tabular and isinstance(problem.stage_features, jax.Array)
        if dense and problem.horizon == 1 and math.prod(problem.stage_features.shape) > _CACHED:
            lucks = lucks._replace(start=_fetched(match, lucks.start))

        def next_luck(played: Array) -> Noise:
            return take(lucks, played - before)._replace(number=played + 1)

        return _until(end, lambda now: step(now, next_luck, end), progress)

    if not (problem.tabular and match.world.rejudges):
        return _until(stop, chunk, progress)
    tally = progress.tally._replace(judged=Judged.empty(match.world))
    after = _until(stop, chunk, progress._replace(tally=tally))
    return after._replace(tally=after.tally._replace(judged=None))


def every_episode(match: Match, progress: Carry, stop: Array) -> Carry:
    """For a run alone: plan, play and learn, once per episode."""

    def step(progress: Carry, next_luck: Callable[[Array], Noise], end: Array) -> Carry:
        return match.episode(progress, next_luck(progress.tally.played))

    return _in_chunks(match, progress, stop, _SHORT_CHUNK, step)


def on_events(match: Match, progress: Carry, stop: Array) -> Carry:
    """For a run alone: plan, then play one episode at a time until one changes the plan."""
    agent, problem = match.agent, match.problem

    def replan(progress: Carry, next_luck: Callable[[Array], Noise], end: Array) -> Carry:
        plan, losses = match.lasting_plan(progress)

        def attempt(carry: tuple[Array, Carry]) -> tuple[Array, Carry]:
            state, tally, _ = carry[1]
            tally, episode = match.booked(tally, plan, next_luck(tally.played), losses)
            keeps = one_keeps(agent, problem, state, plan, episode) & (tally.played < end)
            state = agent.absorb(problem, state, plan, *repeat((episode, keeps), 1))
            return keeps, Carry(state, tally)

        _, (state, tally, _) = lax.while_loop(
            lambda carry: carry[0], attempt, (jnp.bool(True), progress)
        )
        # Playing the last episode again costs less than carrying every episode through the loop.
        episode = match.world.play(match.policy(plan), next_luck(tally.played - 1))
        return match.learn(state, tally, plan, episode)

    return _in_chunks(match, progress, stop, _LONG_CHUNK, replan)


def _slowest(played: Array, stop: Array) -> Array:
    """The episodes played by the unfinished run that has played fewest, or NEVER."""
    return least_among_runs(jnp.where(played < stop, played, NEVER))


def _until_all(stop: Array, step: Callable, progress: Carry) -> Carry:
    return lax.while_loop(lambda now: _slowest(now.tally.played, stop) < NEVER, step, progress)


def in_lockstep(match: Match, progress: Carry, stop: Array, abreast: Lockstep) -> Carry:
    """For runs side by side: all play the same episode, so they share its number and index by it.

    Runs that stand at different episodes wait for the slowest to catch up.
    """

    def step(progress: Carry) -> Carry:
        return match.episode(progress, take(match.luck_after(progress.tally.played, 1), 0))

    def passes(progress: Carry) -> Carry:
        return forward(abreast.passes, lambda _, progress: step(progress), progress)

    def leg(before: Carry) -> Carry:
        played = before.tally.played
        first = _slowest(played, stop)
        last = jnp.where(played > first, played, stop)
        last = least_among_runs(jnp.where(played < stop, last, NEVER))
        reported = jnp.sum(match.points <= first, dtype=jnp.int32)
        after = before._replace(tally=before.tally._replace(played=first, reported=reported))
        if abreast.passes > 1:
            after = _until(last - abreast.passes + 1, passes, after)
        after = _until(last, step, after)
        moved = (played == first) & (played < stop)
        return jax.tree.map(lambda new, old: jnp.where(moved, new, old), after, before)

    return _until_all(stop, leg, progress)


def in_blocks(match: Match, progress: Carry, stop: Array, abreast: Lockstep) -> Carry:
    """For runs side by side: plan, try a block, and accept it up to the first change of plan."""
    agent, problem = match.agent, match.problem
    index = jnp.arange(abreast.block, dtype=jnp.int32)
    # A block passes at most this many report points: twice what is usual.
    most = min(abreast.block, 2 + 2 * abreast.block * len(match.points) // problem.episodes)

    def block(progress: Carry, end: Array) -> Carry:
        end = jnp.minimum(end, progress.tally.coming(match.points, most)[1][-1])
        # Finished before the state is written to, which a GPU would otherwise copy.
        plan, losses = lax.optimization_barrier(match.lasting_plan(progress))
        lucks = match.luck_after(progress.tally.played, abreast.block)
        outcomes = jax.vmap(lambda luck: match.play(plan, luck, take(losses, luck.start)))(lucks)
        keeps = each_keeps(agent, problem, progress.state, plan, outcomes.episode)
        last = jnp.where(keeps & (lucks.number < end), index[-1], index).min()
        state = agent.absorb(problem, progress.state, plan, outcomes.episode, index < last)
        tally = progress.tally.add_block(match.points, outcomes, index <= last, most)
        return match.learn(state, tally, plan, take(outcomes.episode, last))

    def step(_: Any, progress: Carry) -> Carry:
        slowest = _slowest(progress.tally.played, stop)
        end = stop
        for heavy in optional(agent, "_heavy_episodes")(problem):  # all wait, then play it together
            wait = jnp.int32(heavy) - jnp.int32(slowest + 1 < heavy)
            end = jnp.where(slowest < heavy, jnp.minimum(end, wait), end)
        return when(progress.tally.played < end, lambda progress: block(progress, end), progress)

    return _until_all(stop, lambda progress: forward(abreast.passes, step, progress), progress)
