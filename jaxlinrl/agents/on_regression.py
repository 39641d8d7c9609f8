"""The bases of agents that are a design and a rule, and leave the rest to their regression."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.types import Index, Key
from jaxlinrl.agents.protocol import Agent, Episode, Problem
from jaxlinrl.regressions import Design, Policy, Regression, Rule, regression
from jaxlinrl.regressions.rules import Decided, Habits, as_pytree, same_rule


def acting_on(
    problem: Problem, samples: Regression, weights: Array, q: Array | None
) -> dict[str, Array]:
    """The internals of an agent whose `weights` are not its fit, which a table has as `fitted`."""
    seen = samples.shown(problem, q)
    return seen | ({} if q is None else {"fitted": seen["weights"]}) | {"weights": weights}


class RegressionAgent(Agent[Regression[Decided], Policy[Decided]]):
    """An agent that is a design and a rule. It plans by value iteration on a `Regression`.

    Define `design` and `rule`. The agent then runs on tables of any features and on simulators. Its
    state is the `Regression`, its plan a `Policy`, and its estimate the rule's value of the start.
    Its internals are those of `Regression.shown`.
    `RegressionAgent[Decided]` names the type of the rule's decisions.

    Examples:
        Plain value iteration never leaves the first arm that pays, and loses 0.5 a round:

        >>> import dataclasses
        >>> @jax.tree_util.register_dataclass
        ... @dataclasses.dataclass(frozen=True)
        ... class Greedy(jl.agents.RegressionAgent):
        ...     def design(self, problem):
        ...         return jl.regressions.Design(ridge=1.0)
        ...     def rule(self, problem, episode):
        ...         return jl.regressions.greedy
        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> float(jl.simulate(Greedy(), arms, jax.random.key(0), 100).regret[-1])
        50.0
    """

    short_episodes: ClassVar[bool] = True

    def design(self, problem: Problem) -> Design:
        """The regressions that the agent keeps.

        Args:
            problem: What the agent knows in advance: the sizes and the features.
        """
        raise NotImplementedError

    def rule(self, problem: Problem, episode: Array) -> Rule[Decided]:
        """How it decides in an episode: a function from a stage's `Estimates` to decisions.

        Args:
            problem: What the agent knows in advance: the sizes and the features.
            episode: `[]` int32, the episode's number k.
        """
        raise NotImplementedError

    def init(self, problem: Problem) -> Regression[Decided]:
        return regression(problem, self.design(problem), self.rule(problem, jnp.int32(1)))

    def plan(
        self, problem: Problem, state: Regression[Decided], start: Index, key: Key
    ) -> Policy[Decided]:
        return state.value_iteration(problem, self.rule(problem, state.episodes + 1))

    def act(self, problem: Problem, plan: Policy[Decided], stage: Index, s: Index) -> Array:
        return plan.decide(problem, stage, s).action

    def update(
        self, problem: Problem, state: Regression, plan: Policy, episode: Episode
    ) -> Regression[Decided]:
        return state.add(problem, episode, plan)

    def estimate(self, problem: Problem, plan: Policy[Decided], start: Index) -> Array:
        return plan.decide(problem, jnp.int32(0), start).value

    def internals(self, problem: Problem, state: Regression, plan: Policy) -> dict[str, Array]:
        return state.shown(problem, plan)

    def healthy(self, problem: Problem, state: Regression) -> Array:
        return state.healthy(problem)

    def _observe(self, problem: Problem, state: Regression, episode: Episode) -> Regression | None:
        """`update` without a plan, unless the rule has a say in where samples go."""
        rule = as_pytree(self.rule(problem, episode.number))
        return (
            None
            if Habits.of(state._context(problem), rule).selects
            else state.add(problem, episode)
        )

    def _actions(self, problem: Problem, plan: Policy[Decided]) -> Array:
        """`[H, S]`, what `act` gives everywhere."""
        return plan.table(problem).action


class SelectiveAgent(RegressionAgent[Decided]):
    """A `RegressionAgent` whose rule drops most samples, or puts them in a group that is not open.

    It defines `keeps_plan` and `absorb`. So it is replanned only when a sample joins an open group,
    a group opens, or its rule changes. A subclass that overrides `update`, and not `absorb`, is
    replanned in every episode.

    Examples:
        `DSOFUL` is one. A sample that is narrower than its threshold leaves its plan as it was:

        >>> problem = jl.agents.Problem.of(np.eye(2)[None], horizon=1, episodes=10)
        >>> episode = jl.agents.Episode(1, states=[0, 0], actions=[0], rewards=[1.0])
        >>> def lasts(agent):
        ...     plan = agent.plan(problem, agent.init(problem), 0, jax.random.key(0))
        ...     return bool(agent.keeps_plan(problem, plan, episode))
        >>> [lasts(jl.agents.DSOFUL(ridge=1, threshold=threshold)) for threshold in (0.5, 2)]
        [False, True]
    """

    def keeps_plan(self, problem: Problem, plan: Policy, episode: Episode) -> Array:
        """Whether no sample joins an open group, no group opens, and the rule stays the same.

        Args:
            problem: What the agent knows in advance: the sizes and the features.
            plan: The one in force.
            episode: One that was played with it.
        """
        following = jax.tree.leaves(self.rule(problem, episode.number + 1))
        return plan.survives(problem, episode) & same_rule(following, plan.rule)

    def absorb(
        self, problem: Problem, state: Regression, plan: Policy, episodes: Episode, mask: Array
    ) -> Regression[Decided]:
        """The state after a block of episodes that keep the plan.

        Args:
            problem: What the agent knows in advance: the sizes and the features.
            state: That before the block.
            plan: The one in force.
            episodes: The block, stacked `[B]`.
            mask: `[B]` bool, which of them to take.
        """
        return state.absorb(problem, episodes, plan, mask)

    def _heavy_episodes(self, problem: Problem) -> list[int]:
        return [each for each in self.design(problem).opens[1:] if 0 < each <= problem.episodes]
