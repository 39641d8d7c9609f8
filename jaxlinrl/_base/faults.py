"""Why a run is not ok."""

import enum

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Fault(enum.IntFlag):
    """The bits of a run's `fault`. Results files hold them, so none may change its value."""

    invalid_model = 1
    """A number of the model is not finite, or a row of probabilities is no distribution."""
    feature_norm = 2
    """A feature is longer than 1."""
    reward_range = 4
    """A mean reward is outside the range that the agent assumes."""
    hyperparameter = 8
    """A hyperparameter is outside its range."""
    invalid_action = 16
    """The agent chose an action that does not exist."""
    unhealthy_agent = 32
    """The agent's `healthy` is False: its state holds a NaN, or its precision ran out."""
    near_ties = 64
    """The model has gaps that matter, but which this precision takes for ties."""

    def unless(self, holds: ArrayLike) -> Array:
        """This bit as an int32, or 0 if the condition holds."""
        return jnp.where(holds, jnp.int32(0), jnp.int32(self.value))


def in_words(bits: int) -> str:
    """The names of the faults in one run's `fault`.

    >>> in_words(6), in_words(0)
    ('feature_norm, reward_range', '')
    """
    return ", ".join(str(fault.name) for fault in Fault(bits))
