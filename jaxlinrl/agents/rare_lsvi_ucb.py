"""LSVI-UCB with rare policy switches (Wang, Zhou and Gu 2021)."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.loops import rarely, repeat, when
from jaxlinrl._base.numerics import as_real, at_least
from jaxlinrl._base.parameters import Nominal, parameter
from jaxlinrl._base.types import Index, Key
from jaxlinrl.agents.protocol import Agent, Episode, Problem
from jaxlinrl.regressions import Choice, Design, Optimistic, Policy
from jaxlinrl.regressions.grams import of_roots
from jaxlinrl.regressions.plans import linear_q
from jaxlinrl.regressions.switching import Growth


class State(NamedTuple):
    growth: Growth  # every sample, and how far each det Λ has grown since the plan
    plan: Policy[Choice]
    weights: Array  # its fits
    roots: Array  # and its Λ⁻¹, as a regression keeps them
    replans: Array


@register_apart
@dataclasses.dataclass(frozen=True)
class RareLSVIUCB(Agent[State, Policy[Choice]]):
    """LSVI-UCB that replans only when some stage's det Λ has grown by more than a factor η.

    After Wang, Zhou and Gu (2021). We had only that paper's abstract, so this is the definition. It
    assumes mean rewards in [0, 1]. It keeps every sample, but makes `LSVIUCB`'s plan again, bonus
    included, only when at some stage

        det Λ > η·(det Λ at the last plan)

    A tie, which one-hot features meet at η = 2, does not count. Between plans it only counts
    samples and bounds the determinants, so it is quickest when K is far above the number of plans.
    On dense features each plan, and each exact test of the determinants, costs O(H·S·A·d²).

    Its diagnostic `replans` is at most dH·ln(1 + K/dλ)/ln η. Its internals are those of
    `Regression.shown`, as they were when the plan in force was made.

    Args:
        beta: β, the size of the bonus.
        ridge: λ, the regularisation.
        eta: η, the growth that calls for a plan. At 1 it plays exactly as `LSVIUCB` does.

    Examples:
        A hundred episodes take few plans:

        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> run = jl.simulate(jl.agents.RareLSVIUCB(), arms, jax.random.key(0), 100)
        >>> int(run.diagnostics["replans"])
        8
    """

    beta: float = parameter(1.0, "size of the bonus", at_least=0)
    ridge: float = parameter(0.1, "λ, the regularisation", above=0)
    eta: float = parameter(2.0, "η, the growth that calls for a plan; 1 is LSVI-UCB", at_least=1)

    reward_range: ClassVar = Nominal(0.0, 1.0)
    anytime: ClassVar = True
    short_episodes: ClassVar = True

    def init(self, problem: Problem) -> State:
        growth = Growth.empty(problem, Design(self.ridge, self.beta), self._rule(problem))
        return self._planned(problem, growth, jnp.int32(0))

    def plan(self, problem: Problem, state: State, start: Index, key: Key) -> Policy[Choice]:
        return state.plan

    def act(self, problem: Problem, plan: Policy[Choice], stage: Index, s: Index) -> Array:
        return plan.decide(problem, stage, s).action

    def estimate(self, problem: Problem, plan: Policy[Choice], start: Index) -> Array:
        return plan.decide(problem, jnp.int32(0), start).value

    def first_change(
        self, problem: Problem, state: State, plan: Policy, episodes: Episode
    ) -> Array:
        """The index of the first episode after which a determinant may have grown by η, or B.

        Args:
            problem: What the agent knows in advance: the sizes and the features.
            state: That before the block.
            plan: The one in force.
            episodes: A block of them, stacked `[B]`, played in turn.
        """
        return state.growth.first_to_reach(problem, jnp.log(self.eta), episodes)

    def absorb(
        self, problem: Problem, state: State, plan: Policy, episodes: Episode, mask: Array
    ) -> State:
        """The state after a block of episodes that keep the plan.

        Args:
            problem: What the agent knows in advance: the sizes and the features.
            state: That before the block.
            plan: The one in force.
            episodes: The block, stacked `[B]`.
            mask: `[B]` bool, which of them to take.
        """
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
        radius = jnp.full(problem.horizon, as_real(self.beta))
        seen = of_roots(state.roots) | {"weights": state.weights, "radius": radius}
        if (means := linear_q(problem, state.weights)) is None:
            return seen
        # A feature lies within one block, so the blocks can share their columns.
        columns = state.roots.reshape(problem.horizon, problem.dim, -1)
        widths = jnp.linalg.norm(jax.vmap(lambda x: linear_q(problem, x), 2)(columns), axis=0)
        q = jnp.minimum(means + self.beta * widths, problem.horizon)
        return seen | {"widths": widths, "q": q, "values": q.max(2)}

    def healthy(self, problem: Problem, state: State) -> Array:
        return state.growth.samples.healthy(problem)

    def _rule(self, problem: Problem) -> Optimistic:
        return Optimistic(as_real(self.beta), as_real(problem.horizon))

    def _planned(self, problem: Problem, growth: Growth, replans: Array) -> State:
        plan = growth.samples.value_iteration(problem, self._rule(problem))
        return State(
            growth, plan, growth.samples.weights(problem, plan), growth.roots(problem), replans
        )
