"""LSVI-UCB with rare policy switches (Wang, Zhou and Gu 2021)."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.loops import rarely, repeat, when
from jaxlinrl._base.numerics import as_real, at_least
from jaxlinrl._base.parameters import Nominal, parameter
from jaxlinrl.agents.protocol import Agent, Episode, Problem
from jaxlinrl.regressions import Design, Optimistic, Policy
from jaxlinrl.regressions.switching import Growth


class State(NamedTuple):
    growth: Growth  # every sample, and how far each det Λ has grown since the plan
    plan: Policy
    shown: dict[str, Array]  # its weights and widths
    replans: Array


@register_apart
@dataclasses.dataclass(frozen=True)
class RareLSVIUCB(Agent):
    """LSVI-UCB that replans only when some stage's det Λ has grown by more than a factor η."""

    beta: float = parameter(1.0, "size of the bonus", at_least=0)
    ridge: float = parameter(0.1, "λ, the regularisation", above=0)
    eta: float = parameter(2.0, "η, the growth that calls for a plan; 1 is LSVI-UCB", at_least=1)

    reward_range: ClassVar = Nominal(0.0, 1.0)
    anytime: ClassVar = True

    def init(self, problem: Problem) -> State:
        growth = Growth.empty(problem, Design(self.ridge, self.beta), self._rule(problem))
        return self._planned(problem, growth, jnp.int32(0))

    def plan(self, problem: Problem, state: State, start: Array, key: Array) -> Policy:
        return state.plan

    def act(self, problem: Problem, plan: Policy, stage: Array, s: Array) -> Array:
        return plan.decide(problem, stage, s).action

    def estimate(self, problem: Problem, plan: Policy, start: Array) -> Array:
        return plan.decide(problem, jnp.int32(0), start).value

    def first_change(
        self, problem: Problem, state: State, plan: Policy, episodes: Episode
    ) -> Array:
        return state.growth.first_to_reach(problem, jnp.log(self.eta), episodes)

    def absorb(
        self, problem: Problem, state: State, plan: Policy, episodes: Episode, mask: Array
    ) -> State:
        return state._replace(growth=state.growth.add(problem, episodes, mask))

    def update(self, problem: Problem, state: State, plan: Policy, episode: Episode) -> State:
        def replan(state: State) -> State:
            return self._planned(problem, state.growth.marked(), state.replans + 1)

        def measure(state: State) -> State:
            growth = state.growth.measured(problem)
            grown = ~at_least(jnp.log(self.eta), growth.bound.value.max()) | (self.eta == 1)
            return when(grown, replan, state._replace(growth=growth))

        state = state._replace(
            growth=state.growth.add(problem, *repeat((episode, jnp.bool(True)), 1))
        )
        return rarely((state.growth.bound.value >= jnp.log(self.eta)).any(), measure, state)

    def diagnostics(self, problem: Problem, state: State) -> dict[str, Array]:
        return {"replans": state.replans}

    def internals(self, problem: Problem, state: State, plan: Policy) -> dict[str, Array]:
        return state.shown

    def healthy(self, problem: Problem, state: State) -> Array:
        return state.growth.samples.healthy(problem)

    def _rule(self, problem: Problem) -> Optimistic:
        return Optimistic(as_real(self.beta), as_real(problem.horizon))

    def _planned(self, problem: Problem, growth: Growth, replans: Array) -> State:
        plan = growth.samples.value_iteration(problem, self._rule(problem))
        return State(growth, plan, growth.samples.shown(problem, plan), replans)
