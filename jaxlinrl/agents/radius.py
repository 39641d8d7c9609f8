"""The confidence radius that ELEANOR and LinUCB share (Zanette et al. 2020, eq. 5 and 53)."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.numerics import as_real
from jaxlinrl._base.parameters import parameter
from jaxlinrl.agents.protocol import Agent, Problem


def stage_dims(problem: Problem) -> Array:
    """`[H]`, d_t: each stage's number of features, less its trailing columns of zeros."""
    used = (problem.stage_features != 0).any((1, 2))
    dims = jnp.where(used, jnp.arange(1, problem.dim + 1)[None], 1).max(1)
    return jnp.broadcast_to(as_real(dims), (problem.horizon,))


@dataclasses.dataclass(frozen=True)
class EllipsoidAgent(Agent):
    """An agent that is optimistic within ‖θ − θ̂‖_Σ ≤ β + theory_scale·(the theorem's) + √k·I."""

    beta: float = parameter(0.5, "the constant part of the radius", at_least=0)
    ridge: float = parameter(0.1, "λ, the regularisation", above=0)
    misspecification: float = parameter(0.0, "I, which adds √k·I to the radius", at_least=0)
    _: dataclasses.KW_ONLY
    value_bound: float | None = parameter(None, "D, the bound on values; H if unset", above=0)
    theory_scale: float = parameter(0.0, "adds this multiple of the theorem's radius", at_least=0)
    reward_noise: float = parameter(0.0, "noise that the theorem's radius allows for", at_least=0)
    risk: float = parameter(0.05, "δ/2KH in the theorem's radius", above=0, below=1)

    anytime: ClassVar = True

    def _bound(self, problem: Problem) -> Array:
        return as_real(problem.horizon if self.value_bound is None else self.value_bound)

    def _radii(self, problem: Problem, dims: Array, episode: Array) -> Array:
        """`[H]`, √α_tk."""
        k, bound, norm = as_real(episode), self._bound(problem), jnp.sqrt(dims)
        following = jnp.append(dims[1:], 0)
        entropy = dims * jnp.log1p(k / (dims * self.ridge))
        entropy += 2 * following * jnp.log1p(4 * norm * jnp.sqrt(k)) - 2 * jnp.log(self.risk)
        noise = (bound + self.reward_noise) * (jnp.sqrt(entropy) + 1)
        theorem = noise + jnp.sqrt(self.ridge) * bound * norm
        return self.beta + self.theory_scale * theorem + jnp.sqrt(k) * self.misspecification
