"""LSVI-UCB (Jin, Yang, Wang and Jordan 2020)."""

import dataclasses
import math
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.errors import check_theory
from jaxlinrl._base.numerics import as_real
from jaxlinrl._base.parameters import Nominal, parameter
from jaxlinrl.agents.on_regression import RegressionAgent
from jaxlinrl.agents.protocol import Problem
from jaxlinrl.regressions import Choice, Design, Optimistic


def scheduled(beta: float, growing: bool, episode: Array) -> Array:
    """β_k: β·√ln(k + 1) if it is `growing`, and otherwise β."""
    return beta * jnp.where(growing, jnp.sqrt(jnp.log(as_real(episode) + 1)), 1)


@register_apart
@dataclasses.dataclass(frozen=True)
class LSVIUCB(RegressionAgent[Choice]):
    """Least-squares value iteration with a bonus: Q = min(φᵀw + β‖φ‖_{Λ⁻¹}, H).

    Algorithm 1 of Jin, Yang, Wang and Jordan (2020). It assumes mean rewards in [0, 1]. In each
    episode, from the last stage back and over all of a stage's samples,

        Λ = λI + Σ φφᵀ
        w = Λ⁻¹ Σ φ·(r + max_a Q_(h+1)(s′, a))
        Q_h = min(φᵀw + β·√(φᵀΛ⁻¹φ), H)

    and it is greedy in Q. Actions that are all clipped at H tie, and the lowest is played. The
    estimate is the start state's best Q. Its internals are those of `Regression.shown`.

    Args:
        beta: β, the size of the bonus. 0 is plain least-squares value iteration.
        ridge: λ, the regularisation.
        growing: Whether to use our anytime schedule, β_k = β·√ln(k + 1). Use it to study long-run
            growth: a fixed β stops exploring on any features.

    Examples:
        Each try of the worse arm costs 0.5. They stop when its bound falls below the other's:

        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> run = jl.simulate(jl.agents.LSVIUCB(), arms, jax.random.key(0), 100)
        >>> float(run.regret[-1])
        1.5
    """

    beta: float = parameter(1.0, "size of the bonus; 0 is plain LSVI", at_least=0)
    ridge: float = parameter(0.1, "λ, the regularisation", above=0)
    growing: bool = parameter(False, "use the anytime schedule β_k = β·√ln(k + 1)")

    reward_range: ClassVar = Nominal(0.0, 1.0)
    anytime: ClassVar = True

    @classmethod
    def theory(cls, dim: int, horizon: int, episodes: int, delta: float = 0.05) -> Self:
        """The agent with the paper's constants: λ = 1 and β = dH·√ln(2dKH/δ).

        The paper has an unspecified factor in front of β, which we set to 1.

        Args:
            dim: d, the number of features.
            horizon: H.
            episodes: K.
            delta: δ, the probability with which the theorem may fail.

        Examples:
            >>> round(jl.agents.LSVIUCB.theory(dim=8, horizon=2, episodes=2000).beta)
            60
        """
        check_theory(delta, dim=dim, horizon=horizon, episodes=episodes)
        log = math.log(2 * dim * episodes * horizon / delta)
        return cls(beta=dim * horizon * math.sqrt(log), ridge=1.0)

    def design(self, problem: Problem) -> Design:
        return Design(self.ridge, self.beta)

    def rule(self, problem: Problem, episode: Array) -> Optimistic:
        return Optimistic(scheduled(self.beta, self.growing, episode), float(problem.horizon))
