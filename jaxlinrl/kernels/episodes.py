"""Adding a whole episode to one regression for each stage."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.numerics import as_real
from jaxlinrl._base.types import check_shapes
from jaxlinrl.kernels.problem import Episode, Problem
from jaxlinrl.kernels.ridge import RidgeFit, ridge_update


def ridge_episode(
    problem: Problem, fits: RidgeFit, episode: Episode, weights: ArrayLike | None = None
) -> RidgeFit:
    """Stacked fits `[H]`, each with its stage's sample. `weights` `[H]` default to 1."""
    weights = as_real(jnp.ones(problem.horizon) if weights is None else weights)
    stages = f"{problem.horizon}"
    check_shapes(fits=(fits.samples, stages), weights=(weights, stages))

    def add(stage: Array, fit: RidgeFit, weight: Array) -> RidgeFit:
        return ridge_update(fit, *problem.sample(episode, stage), weight)

    return jax.vmap(add)(jnp.arange(problem.horizon, dtype=jnp.int32), fits, weights)
