"""Playing a fixed policy, to make data."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.bits import threefry, to_uniform
from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.errors import InputError
from jaxlinrl._base.given import real_array
from jaxlinrl._base.logged import Transitions
from jaxlinrl._base.loops import take
from jaxlinrl._base.numerics import as_real, real
from jaxlinrl._base.parameters import parameter
from jaxlinrl._base.policies import chances_of, cumulative_rows, draw_from
from jaxlinrl._base.types import Index, Key, PyTree
from jaxlinrl.agents.feeding import sizes_of
from jaxlinrl.agents.protocol import Agent, Episode, Problem

EXPERT = "the chance of an optimal action in place of the behaviour's"

Plan = tuple[Array, Array]
"""The state, which is the policy's cumulative probabilities, and the episode's seed."""


@register_apart
@dataclasses.dataclass(frozen=True)
class Behaviour(Agent[Array, Plan]):
    """Learns nothing. Each episode is charged the expected regret of its random policy."""

    policy: PyTree = None
    expert: float | None = parameter(None, EXPERT, at_least=0, at_most=1)

    anytime: ClassVar = True
    short_episodes: ClassVar = True

    @property
    def _told_optimum(self) -> bool:  # type: ignore[override]
        return self.expert is not None

    def check(self, problem: Problem) -> None:
        self._given(problem)

    def init(self, problem: Problem) -> Array:
        return cumulative_rows(self._given(problem))

    def plan(self, problem: Problem, state: Array, start: Index, key: Key) -> Plan:
        return state, jax.random.key_data(key)[:2]

    def act(self, problem: Problem, plan: Plan, stage: Index, s: Index) -> Array:
        (table, seed), place = plan, (stage, s if plan[0].shape[1] > 1 else 0)
        choice, coin = map(to_uniform, threefry(seed, stage, s))
        action = draw_from(table, place, choice)
        if self.expert is None:
            return action
        return jnp.where(coin < self.expert, take(_optimal(problem), stage, s), action)

    def update(self, problem: Problem, state: Array, plan: Plan, episode: Episode) -> Array:
        return state

    def _chances(self, problem: Problem) -> Array:
        if self.expert is None:
            return self._given(problem)
        best = (
            _optimal(problem)[..., None] == jnp.arange(problem.actions, dtype=jnp.int32)[None, None]
        )
        return self.expert * as_real(best) + (1 - self.expert) * self._given(problem)

    def _given(self, problem: Problem) -> Array:
        sizes = sizes_of(problem)  # which refuses a problem without a table
        if self.policy is None:
            return jnp.full((1, 1, problem.actions), 1 / problem.actions, real())
        return chances_of("behaviour", self.policy, *sizes)


def _optimal(problem: Problem) -> Array:
    if problem.optimal is None:
        raise InputError("expert= needs the model: use it in collect, simulate or sweep.")
    return problem.optimal


def as_array(behaviour: PyTree) -> PyTree:
    """Lists of numbers as one array, which JAX would otherwise take for many."""
    if isinstance(behaviour, Transitions):
        raise InputError("A behaviour makes data. For data that you have, use fit or agents.Warm.")
    if isinstance(behaviour, str) or (callable(behaviour) and not hasattr(behaviour, "plan")):
        raise InputError(
            f"behaviour must hold real numbers, or be None or an agent: {behaviour!r}."
        )
    if not isinstance(behaviour, list | tuple) and not hasattr(behaviour, "to_numpy"):
        return behaviour
    return real_array("behaviour", behaviour)


def player(behaviour: PyTree, expert: float | None) -> Agent:
    """The agent that plays a `behaviour`: an agent already, a policy, or None for uniform."""
    if not hasattr(behaviour, "plan"):
        return Behaviour(as_array(behaviour), expert)
    if expert is not None:
        raise InputError("expert= is mixed with a fixed policy, not with an agent: leave one out.")
    agent: Agent = behaviour
    return agent
