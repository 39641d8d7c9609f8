"""LSVI-UCB (Jin, Yang, Wang and Jordan 2020)."""

import dataclasses
import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.errors import check_theory
from jaxlinrl._base.numerics import as_real
from jaxlinrl._base.parameters import Nominal, parameter
from jaxlinrl.agents.on_regression import RegressionAgent
from jaxlinrl.agents.protocol import Problem
from jaxlinrl.regressions import Design, Optimistic


def scheduled(beta: float, growing: bool, episode: Array) -> Array:
    """β_k: β·√ln(k + 1) if it is `growing`, and otherwise β."""
    return beta * jnp.where(growing, jnp.sqrt(jnp.log(as_real(episode) + 1)), 1)


@register_apart
@dataclasses.dataclass(frozen=True)
class LSVIUCB(RegressionAgent):
    """Least-squares value iteration with a bonus: Q = min(φᵀw + β‖φ‖_{Λ⁻¹}, H)."""

    beta: float = parameter(1.0, "size of the bonus; 0 is plain LSVI", at_least=0)
    ridge: float = parameter(0.1, "λ, the regularisation", above=0)
    growing: bool = parameter(False, "use the anytime schedule β_k = β·√ln(k + 1)")

    reward_range: ClassVar = Nominal(0.0, 1.0)
    anytime: ClassVar = True

    @classmethod
    def theory(cls, dim: int, horizon: int, episodes: int, delta: float = 0.05) -> "LSVIUCB":
        """The paper's constants, with its open factor c = 1: λ = 1, β = dH·√ln(2dKH/δ)."""
        check_theory(delta, dim=dim, horizon=horizon, episodes=episodes)
        log = math.log(2 * dim * episodes * horizon / delta)
        return cls(beta=dim * horizon * math.sqrt(log), ridge=1.0)

    def design(self, problem: Problem) -> Design:
        return Design(self.ridge, self.beta)

    def rule(self, problem: Problem, episode: Array) -> Optimistic:
        return Optimistic(scheduled(self.beta, self.growing, episode), float(problem.horizon))
