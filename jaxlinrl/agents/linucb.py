"""LinUCB with a correction for misspecification (Zanette et al. 2020, Corollary 1)."""

import dataclasses
from typing import Self

from jax import Array

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.types import Index, Key
from jaxlinrl.agents.protocol import Episode, Problem, check_bandit
from jaxlinrl.agents.radius import EllipsoidAgent, State
from jaxlinrl.regressions import Choice, Optimistic, Policy


@register_apart
@dataclasses.dataclass(frozen=True)
class LinUCB(EllipsoidAgent[Policy[Choice]]):
    """For bandits: play argmax φᵀθ̂ + (β + √k·I)·‖φ‖_{Σ⁻¹}.

    Corollary 1 of Zanette, Lazaric, Kochenderfer and Brunskill (2020). With Σ = λI + Σφφᵀ and θ̂ the
    ridge fit to the rewards, round k plays the action with the largest

        φᵀθ̂ + radius·√(φᵀΣ⁻¹φ)

    The radius is `Eleanor`'s at H = 1, and with I = 0 this is the usual LinUCB. The estimate is
    that largest bound. Its internals are those of `Regression.shown`, whose `weights` are θ̂.

    Args:
        beta: The constant part of the radius.
        ridge: λ, the regularisation.
        misspecification: I, which adds √k·I to the radius. `jl.ZETA` follows a sweep's ζ. An
            estimate within I of the optimum counts as optimistic.
        value_bound: D, the bound on values. By default, 1.
        theory_scale: The multiple of the theorem's radius to add.
        reward_noise: The noise on rewards that the theorem's radius allows for.
        risk: δ/2K, in the theorem's radius.

    Examples:
        Told of a misspecification, it goes on trying the worse arm:

        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> for told in (0.0, 0.2):
        ...     agent = jl.agents.LinUCB(misspecification=told)
        ...     print(jl.simulate(agent, arms, jax.random.key(0), 100).regret[-1])
        0.5
        5.5
    """

    @classmethod
    def theory(
        cls,
        *,
        episodes: int,
        delta: float = 0.05,
        misspecification: float = 0.0,
        reward_noise: float = 0.0,
        value_bound: float | None = None,
    ) -> Self:
        """The agent with the corollary's constants, which are those of `Eleanor.theory` at H = 1.

        Args:
            episodes: K.
            delta: δ, the probability with which the theorem may fail.
            misspecification: I, how far mean rewards may be from linear.
            reward_noise: The standard deviation of the noise on rewards.
            value_bound: D, the bound on values. By default, 1.

        Examples:
            >>> agent = jl.agents.LinUCB.theory(episodes=100, delta=0.1)
            >>> agent.beta, agent.theory_scale, agent.risk
            (0.0, 1.0, 0.0005)
        """
        told = cls(
            misspecification=misspecification, value_bound=value_bound, reward_noise=reward_noise
        )
        return told._by_theorem(1, episodes, delta)

    def check(self, problem: Problem) -> None:
        check_bandit("LinUCB", problem.horizon)

    def plan(self, problem: Problem, state: State, start: Index, key: Key) -> Policy[Choice]:
        radius = self._radii(problem, state.dims, state.samples.episodes + 1)[0]
        return state.samples.value_iteration(problem, Optimistic(radius))

    def act(self, problem: Problem, plan: Policy[Choice], stage: Index, s: Index) -> Array:
        return plan.decide(problem, 0, s).action

    def estimate(self, problem: Problem, plan: Policy[Choice], start: Index) -> Array:
        return plan.decide(problem, 0, start).value

    def update(self, problem: Problem, state: State, plan: Policy, episode: Episode) -> State:
        return state._replace(samples=state.samples.add(problem, episode))

    def internals(self, problem: Problem, state: State, plan: Policy) -> dict[str, Array]:
        return state.samples.shown(problem, plan) | self._shown(problem, state)
