"""An agent against a model: one episode, and the loops that play many.

All the loops give the same trajectory, as noise is indexed by episode.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Generic, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlinrl._base.hints import least_among_runs
from jaxlinrl._base.loops import either, forward, repeat, take, when
from jaxlinrl._base.numerics import as_real, at_least
from jaxlinrl.agents import protocol
from jaxlinrl.agents.protocol import Agent, Episode, Plan, Problem, State, optional
from jaxlinrl.simulation.inequalities import Checks
from jaxlinrl.simulation.judging import Judged
from jaxlinrl.simulation.step import Scene
from jaxlinrl.simulation.tally import NEVER, Outcome, Tally
from jaxlinrl.simulation.world import Noise, Policy, Sampler, World

# Episodes whose noise is drawn at once, when a run advances alone: on events, and otherwise.
_LONG_CHUNK, _SHORT_CHUNK = 512, 32
# About as many features as stay in a core's cache.
_CACHED = 2**16


class Carry(NamedTuple, Generic[State]):
    """All that a run carries from one episode to the next."""

    state: State
    tally: Tally
    probed: dict[str, Array] | None = None
    """`[P + 1, ...]`, what probes saw at the report points. The loops never carry it."""


class Match(NamedTuple, Generic[State, Plan]):
    """All that stays fixed during a run."""

    agent: Agent[State, Plan]
    problem: Problem
    world: World | Sampler
    seed: Array
    """`[3]` uint32, the environment's randomness."""
    key: Array
    """The agent's own."""
    points: Array
    """`[P + 1]`: the report points, and a number that no episode reaches."""
    checks: Checks | None = None
    elsewhere: World | None = None
    """Where recommendations are judged, if not in the same world."""

    @property
    def solved(self) -> World:
        """The world, where it is known to be a table."""
        return cast(World, self.world)

    def abreast(self) -> "Match[State, Plan]":
        """The same, for runs side by side."""
        if not self.problem.tabular:
            return self
        return self._replace(problem=dataclasses.replace(self.problem, abreast=True))

    def plan(self, state: State, number: Array, start: Array) -> Plan:
        return self.agent.plan(self.problem, state, start, jax.random.fold_in(self.key, number))

    def policy(self, plan: Plan) -> Policy:
        return lambda stage, s: jnp.int32(self.agent.act(self.problem, plan, stage, s))

    def table(self, plan: Plan) -> Array:
        """`[H, S]`, a plan's actions."""
        return protocol.actions_of(self.agent, self.problem, plan)

    def play(self, plan: Plan, noise: Noise, regret: Array | None = None) -> Outcome:
        """One episode. `regret`, if given, is the plan's from its start."""
        return self.assess(plan, self.world.play(self.policy(plan), noise), noise.start, regret)

    def assess(self, plan: Plan, episode: Episode, start: Array, regret: Array | None) -> Outcome:
        """How an episode is judged."""
        regret, best = self.world.assess(self.policy(plan), start, episode, regret)
        estimate = optional(self.agent, "estimate")(self.problem, plan, start)
        estimate = as_real(jnp.nan if estimate is None else estimate)
        slack = self.problem.horizon * as_real(getattr(self.agent, "misspecification", 0.0))
        optimistic = at_least(estimate, best - slack)
        return Outcome(episode, regret, estimate, optimistic)

    def learn(self, state: State, tally: Tally, plan: Plan, episode: Episode) -> Carry[State]:
        """After the last episode of a plan, which `tally` holds already."""
        if tally.switches is not None:
            tally = tally._replace(switches=tally.switches.after(self.table(plan)))
        if tally.judged is not None:
            tally = tally._replace(judged=tally.judged.anew())
        update = lambda state: self.agent.update(self.problem, state, plan, episode)  # noqa: E731
        if tally.stopped_at is None:
            return Carry(update(state), tally)

        def go_on(pair: tuple[State, Array]) -> tuple[State, Array]:
            after = update(pair[0])
            return after, jnp.where(self.agent.is_done(self.problem, after), tally.played, -1)

        state, stopped_at = when(tally.stopped_at < 0, go_on, (state, tally.stopped_at))
        return Carry(state, tally._replace(stopped_at=stopped_at))

    def lasting_plan(self, carry: Carry[State]) -> tuple[Plan, Array | None]:
        """A plan that ignores the start state, and its `losses` if episodes will need them."""
        plan = self.plan(carry.state, carry.tally.played + 1, jnp.int32(0))
        whole = self.problem.horizon > 1 and not self.solved.is_certain
        needed = whole and carry.tally.judged is None
        return plan, self.solved.losses(self.policy(plan)) if needed else None

    def booked(
        self, tally: Tally, plan: Plan, noise: Noise, losses: Array | None
    ) -> tuple[Tally, Outcome]:
        """Play one episode, and add it to the tally."""
        policy = self.policy(plan)
        episode = self.world.play(policy, noise)
        losses = tally.losses if losses is None else losses
        regret = None if losses is None else take(losses, noise.start)
        if tally.judged is not None:
            table = functools.partial(self.table, plan)
            judged, regret = tally.judged.regret(self.solved, policy, table, episode)
            tally = tally._replace(judged=judged)
        if tally.fault is not None and isinstance(self.world, Sampler):
            fault = self.world.faults(episode, noise)
            tally = tally._replace(fault=tally.fault | fault)
            regret = jnp.where(fault == 0, self.world.regret(episode), jnp.nan)
        outcome = self.assess(plan, episode, noise.start, regret)
        return tally.add(self.points, outcome), outcome

    def noise_after(self, played: Array, count: int) -> Noise:
        """That of the next `count` episodes, stacked."""
        return self.world.noise(self.seed, played + jnp.arange(1, count + 1, dtype=jnp.int32))

    def next_noise(self, played: Array) -> Noise:
        return take(self.noise_after(played, 1), 0)

    def scene(self, carry: Carry[State], noise: Noise) -> tuple[Tally, Scene]:
        """Plan and play."""
        plan = self.plan(carry.state, noise.number, noise.start)
        tally, (episode, regret, *_) = self.booked(carry.tally, plan, noise, None)
        fixed, table = (self.agent, self.problem, self.world.mdp), lambda: self.table(plan)
        return tally, Scene(*fixed, carry.state, plan, episode, regret, table)

    def next_scene(self, carry: Carry[State]) -> Scene:
        return self.scene(carry, self.next_noise(carry.tally.played))[1]

    def episode(self, carry: Carry[State], noise: Noise) -> Carry[State]:
        """Plan, play, check and learn."""
        tally, scene = self.scene(carry, noise)
        if self.checks is not None:
            tally = tally._replace(accounts=self.checks.after(scene, tally.accounts))
        return self.learn(carry.state, tally, scene.plan, scene.episode)


_Step = Callable[[Carry], Carry]
_NextNoise = Callable[[Array], Noise]
"""From the number of episodes played to the next one's noise."""
_Chunked = Callable[[Carry, _NextNoise, Array], Carry]


class Lockstep(NamedTuple):
    """How runs advance side by side."""

    block: int
    """Episodes tried at once under one plan."""
    passes: int
    """Passes between two tests of whether the runs are done."""


def _until(stop: Array, step: _Step, carry: Carry) -> Carry:
    return lax.while_loop(lambda carry: carry.tally.played < stop, step, carry)


def _fetched(match: Match, starts: Array) -> Array:
    """The same contexts, with their features read at once, so that the cache misses overlap."""
    rows = match.problem.features_at(0).reshape(match.problem.states, -1)
    return starts + (rows[starts, ::8].max(1) > 2).astype(jnp.int32)  # never, as ‖φ‖ ≤ 1


def _in_chunks(match: Match, carry: Carry, stop: Array, size: int, step: _Chunked) -> Carry:
    """Repeat `step(carry, next_noise, end)`, drawing the noise of `size` episodes at a time."""
    problem = match.problem

    def chunk(carry: Carry) -> Carry:
        before = carry.tally.played
        noises, end = match.noise_after(before, size), jnp.minimum(stop, before + size)
        dense = problem.tabular and isinstance(problem.stage_features, jax.Array)
        if dense and problem.horizon == 1 and math.prod(problem.stage_features.shape) > _CACHED:
            noises = noises._replace(start=_fetched(match, noises.start))

        def next_noise(played: Array) -> Noise:
            return take(noises, played - before)._replace(number=played + 1)

        return _until(end, lambda now: step(now, next_noise, end), carry)

    if not (problem.tabular and match.solved.rejudges and carry.tally.losses is None):
        return _until(stop, chunk, carry)
    tally = carry.tally._replace(judged=Judged.empty(match.solved))
    after = _until(stop, chunk, carry._replace(tally=tally))
    return after._replace(tally=after.tally._replace(judged=None))


def every_episode(match: Match, carry: Carry, stop: Array) -> Carry:
    """For a run alone: plan, play and learn, once per episode."""

    def step(carry: Carry, next_noise: _NextNoise, end: Array) -> Carry:
        return match.episode(carry, next_noise(carry.tally.played))

    return _in_chunks(match, carry, stop, _SHORT_CHUNK, step)


def on_events(match: Match, carry: Carry, stop: Array) -> Carry:
    """For a run alone: plan, then play one episode at a time until one changes the plan."""
    agent, problem, absorb = match.agent, match.problem, optional(match.agent, "absorb")

    def replan(carry: Carry, next_noise: _NextNoise, end: Array) -> Carry:
        plan, losses = match.lasting_plan(carry)

        def attempt(pair: tuple[Array, Carry]) -> tuple[Array, Carry]:
            state, tally, _ = pair[1]
            tally, (episode, *_) = match.booked(tally, plan, next_noise(tally.played), losses)
            keeps = protocol.one_keeps(agent, problem, state, plan, episode) & (tally.played < end)
            state = absorb(problem, state, plan, *repeat((episode, keeps), 1))
            return keeps, Carry(state, tally)

        _, (state, tally, _) = lax.while_loop(
            lambda pair: pair[0], attempt, (jnp.bool(True), carry)
        )
        # Playing the last episode again costs less than carrying every episode through the loop.
        episode = match.world.play(match.policy(plan), next_noise(tally.played - 1))
        return match.learn(state, tally, plan, episode)

    return _in_chunks(match, carry, stop, _LONG_CHUNK, replan)


def _slowest(played: Array, stop: Array) -> Array:
    """The episodes played by the unfinished run that has played fewest, or NEVER."""
    return least_among_runs(jnp.where(played < stop, played, NEVER))


def _until_all(stop: Array, step: _Step, carry: Carry) -> Carry:
    return lax.while_loop(lambda now: _slowest(now.tally.played, stop) < NEVER, step, carry)


def in_lockstep(match: Match, carry: Carry, stop: Array, abreast: Lockstep) -> Carry:
    """For runs side by side: all play the same episode, so they share its number and index by it.

    Runs that stand at different episodes wait for the slowest to catch up.
    """

    def step(carry: Carry) -> Carry:
        return match.episode(carry, match.next_noise(carry.tally.played))

    def passes(carry: Carry) -> Carry:
        return forward(abreast.passes, lambda _, carry: step(carry), carry)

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
        return either(moved, after, before)

    return _until_all(stop, leg, carry)


def in_blocks(match: Match, carry: Carry, stop: Array, abreast: Lockstep) -> Carry:
    """For runs side by side: plan, try a block, and accept it up to the first change of plan."""
    agent, problem, absorb = match.agent, match.problem, optional(match.agent, "absorb")
    index = jnp.arange(abreast.block, dtype=jnp.int32)
    # A block passes at most this many report points: twice what is usual.
    most = min(abreast.block, 2 + 2 * abreast.block * len(match.points) // problem.episodes)

    def block(carry: Carry, end: Array) -> Carry:
        end = jnp.minimum(end, carry.tally.coming(match.points, most)[1][-1])
        # Finished before the state is written to, which a GPU would otherwise copy.
        plan, losses = lax.optimization_barrier(match.lasting_plan(carry))
        noises = match.noise_after(carry.tally.played, abreast.block)
        outcomes = jax.vmap(lambda own: match.play(plan, own, take(losses, own.start)))(noises)
        keeps = protocol.each_keeps(agent, problem, carry.state, plan, outcomes.episode)
        last = jnp.where(keeps & (noises.number < end), index[-1], index).min()
        state = absorb(problem, carry.state, plan, outcomes.episode, index < last)
        tally = carry.tally.add_block(match.points, outcomes, index <= last, most)
        return match.learn(state, tally, plan, take(outcomes.episode, last))

    def step(_: Array, carry: Carry) -> Carry:
        slowest = _slowest(carry.tally.played, stop)
        end = stop
        for heavy in optional(agent, "_heavy_episodes")(problem):  # all wait, then play it together
            wait = jnp.int32(heavy) - jnp.int32(slowest + 1 < heavy)
            end = jnp.where(slowest < heavy, jnp.minimum(end, wait), end)
        return when(carry.tally.played < end, lambda carry: block(carry, end), carry)

    return _until_all(stop, lambda carry: forward(abreast.passes, step, carry), carry)
