"""An agent against a model: what stays fixed in a run, and one episode of it."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.loops import take
from jaxlinrl._base.numerics import as_real, at_least
from jaxlinrl.agents.protocol import Episode, Problem, optional, stands_for
from jaxlinrl.simulation.tally import Outcome, Tally
from jaxlinrl.simulation.world import Noise, Policy


class Carry(NamedTuple):
    """All that a run carries from one episode to the next."""

    state: Any
    tally: Tally
    probed: dict[str, Array] | None = None
    """`[P + 1, ...]`, what probes saw at the report points. The loops never carry it."""


class Match(NamedTuple):
    """All that stays fixed during a run."""

    agent: Any
    problem: Problem
    world: Any
    """A `World`, or a `Sampler`."""
    seed: Array
    """`[3]` uint32, the environment's randomness."""
    key: Array
    """The agent's own."""
    points: Array
    """`[P + 1]`: the report points, and a number that no episode reaches."""

    def abreast(self) -> "Match":
        """The same, for runs side by side."""
        if not self.problem.tabular:
            return self
        return self._replace(problem=dataclasses.replace(self.problem, abreast=True))

    def plan(self, state: Any, number: Array, start: Array) -> Any:
        return self.agent.plan(self.problem, state, start, jax.random.fold_in(self.key, number))

    def policy(self, plan: Any) -> Policy:
        return lambda stage, s: jnp.int32(self.agent.act(self.problem, plan, stage, s))

    def table(self, plan: Any) -> Array:
        """`[H, S]`, a plan's actions."""
        if stands_for(self.agent, "_actions", "act"):
            return jnp.int32(self.agent._actions(self.problem, plan))
        stages = jnp.arange(self.problem.horizon, dtype=jnp.int32)
        states = jnp.arange(self.problem.states, dtype=jnp.int32)
        return jax.vmap(jax.vmap(self.policy(plan), (None, 0)), (0, None))(stages, states)

    def play(self, plan: Any, luck: Noise, regret: Array | None = None) -> Outcome:
        """One episode. `regret`, if given, is the plan's from its start."""
        return self.assess(plan, self.world.play(self.policy(plan), luck), luck.start, regret)

    def assess(self, plan: Any, episode: Episode, start: Any, regret: Array | None) -> Outcome:
        """How an episode is judged."""
        regret, best = self.world.assess(self.policy(plan), start, episode, regret)
        estimate = optional(self.agent, "estimate")(self.problem, plan, start)
        estimate = as_real(jnp.nan if estimate is None else estimate)
        slack = self.problem.horizon * as_real(getattr(self.agent, "misspecification", 0.0))
        optimistic = at_least(estimate, best - slack)
        return Outcome(episode, regret, estimate, optimistic)

    def learn(self, state: Any, tally: Tally, plan: Any, episode: Episode) -> Carry:
        """After the last episode of a plan, which `tally` holds already."""
        if tally.switches is not None:
            tally = tally._replace(switches=tally.switches.after(self.table(plan)))
        if tally.judged is not None:
            tally = tally._replace(judged=tally.judged.anew())
        return Carry(self.agent.update(self.problem, state, plan, episode), tally)

    def lasting_plan(self, progress: Carry) -> tuple[Any, Array | None]:
        """A plan that ignores the start state, and its `losses` if episodes will need them."""
        plan = self.plan(progress.state, progress.tally.played + 1, jnp.int32(0))
        whole = self.problem.horizon > 1 and not self.world.is_certain
        needed = whole and progress.tally.judged is None
        return plan, self.world.losses(self.policy(plan)) if needed else None

    def booked(
        self, tally: Tally, plan: Any, luck: Noise, losses: Array | None
    ) -> tuple[Tally, Episode]:
        """Play one episode, and add it to the tally."""
        policy = self.policy(plan)
        episode = self.world.play(policy, luck)
        regret = None if losses is None else take(losses, luck.start)
        if tally.judged is not None:
            table = functools.partial(self.table, plan)
            judged, regret = tally.judged.regret(self.world, policy, table, episode)
            tally = tally._replace(judged=judged)
        if tally.fault is not None:
            fault = self.world.faults(episode, luck)
            tally = tally._replace(fault=tally.fault | fault)
            regret = jnp.where(fault == 0, self.world.regret(episode), jnp.nan)
        return tally.add(self.points, self.assess(plan, episode, luck.start, regret)), episode

    def luck_after(self, played: Array, count: int) -> Noise:
        return self.world.luck(self.seed, played + jnp.arange(1, count + 1, dtype=jnp.int32))

    def episode(self, progress: Carry, luck: Noise) -> Carry:
        """Plan, play and learn."""
        plan = self.plan(progress.state, luck.number, luck.start)
        tally, episode = self.booked(progress.tally, plan, luck, None)
        return self.learn(progress.state, tally, plan, episode)
