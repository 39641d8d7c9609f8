"""What the built-in families share."""

import dataclasses
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.feature_forms import written_out
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import as_real
from jaxlinrl._base.parameters import check_parameters
from jaxlinrl.envs.checks import check_zeta
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.transitions import Dense, Factored, Transitions

MOST_DENSE_STATES = 64
Drawn = TypeVar("Drawn")
"""What a family gives: an `MDP` or a `Simulator`."""


class BuiltIn(Generic[Drawn]):
    """The base of a frozen dataclass of parameters that is called with a key and ζ."""

    def __post_init__(self) -> None:
        check_parameters(self)
        self._check()
        check_model_size(repr(self), self._numbers())

    def __call__(self, key: Array, zeta: ArrayLike) -> Drawn:
        check_zeta(zeta)
        return _draw(self, key, as_real(zeta))

    def _check(self) -> None:
        """Raise `InputError` if the parameters do not suit each other."""

    def _numbers(self) -> int:
        """How many numbers one model holds."""
        raise NotImplementedError

    def _draw(self, key: Array, zeta: Array) -> Drawn:
        raise NotImplementedError


@jax.jit(static_argnums=0)
def _draw(family: BuiltIn, key: Array, zeta: Array) -> Any:
    return family._draw(key, zeta)


def noise(deviation: float) -> Array | None:
    """A model's `reward_noise`."""
    return as_real(deviation) if deviation else None


def compact(kernel: Factored) -> Transitions:
    """The form that is quicker to sample: a table if it is small."""
    return Dense(kernel.dense()) if kernel.anchors.shape[-1] <= MOST_DENSE_STATES else kernel


def low_rank(mixture: Array, anchors: Array) -> Transitions:
    """The kernel mixture·anchors, without jumps."""
    return compact(Factored(mixture, anchors, jnp.zeros(mixture.shape[:-1], jnp.int32), as_real(0)))


def deterministic(following: Array) -> Dense:
    """The kernel that moves to the states `following` `[T, S, A]`."""
    return Dense(as_real(jax.nn.one_hot(following, following.shape[1])))


def with_bias(mdp: MDP) -> MDP:
    """Rewards in [−1, 1] mapped to (r + 1)/2, with a constant feature to keep them as linear."""
    features = written_out(mdp.stage_features)
    ones = jnp.ones_like(features[..., :1])
    return dataclasses.replace(
        mdp,
        stage_features=jnp.concatenate([features, ones], -1) / 2**0.5,
        stage_rewards=(mdp.stage_rewards + 1) / 2,
        reward_noise=None if mdp.reward_noise is None else mdp.reward_noise / 2,
    )
