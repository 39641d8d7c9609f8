"""The model type."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.bits import to_normal, to_uniform
from jaxlinrl._base.feature_forms import Blocks, Features, OneHot, written_out
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.loops import at_stage
from jaxlinrl._base.numerics import as_real, keeping_digits
from jaxlinrl.envs.transitions import Transitions


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class MDP:
    """A finite-horizon MDP with features, as a pytree. Make one with `from_arrays` or a family.

    An array that is the same at every stage is stored once: each T below is the horizon, or 1.
    """

    stage_features: Features
    """`[T, S, A, d]`, as an array or a compact form. `features` has every stage, written out."""
    stage_rewards: Array
    """`[T, S, A]` mean rewards. `rewards` has every stage."""
    transitions: Transitions
    """The kernel, dense, sparse or factored. `dense_transitions()` gives it as an array."""
    initial: Array
    """`[C, S]`: episode k starts from a draw of row (k − 1) mod C."""
    reward_noise: Array | None
    """`[]` or `[T, S, A]`: the standard deviation of Gaussian noise on rewards. None for none."""
    horizon: int = dataclasses.field(metadata={"static": True})
    state_names: tuple[str, ...] | None = dataclasses.field(default=None, metadata={"static": True})
    action_names: tuple[str, ...] | None = dataclasses.field(
        default=None, metadata={"static": True}
    )
    prizes: Array | None = None
    """`[T]`, for Bernoulli rewards: a step pays its stage's prize or 0. None for other rewards."""
    published_range: Array | None = None
    """`[2]`, the least and greatest mean reward, if a paper ran LSVI-UCB's kin on this model though
    its rewards leave [0, 1]. Those agents then accept rewards within it. None for other models."""

    @property
    def states(self) -> int:
        """S."""
        return self.stage_features.shape[-3]

    @property
    def actions(self) -> int:
        """A."""
        return self.stage_features.shape[-2]

    @property
    def dim(self) -> int:
        """d. Stages with fewer features pad them with zeros."""
        return self.stage_features.shape[-1]

    @property
    def features(self) -> Array:
        """`[H, S, A, d]`."""
        features = self.stage_features
        if isinstance(features, OneHot | Blocks):
            size = self.horizon * math.prod(features.shape[-3:])
            check_model_size("The features, written out,", size, "Use the compact stage_features")
            with keeping_digits((features, self.stage_rewards)):
                features = written_out(features).astype(self.stage_rewards.dtype)
        return self._every_stage(features, 3)

    @property
    def rewards(self) -> Array:
        """`[H, S, A]` mean rewards."""
        return self._every_stage(self.stage_rewards, 2)

    @property
    def noisy(self) -> bool:
        """Whether an observed reward can differ from its mean. It is static under `jit`."""
        return self.reward_noise is not None or self.prizes is not None

    @property
    def noise_scale(self) -> float:
        """A σ for which all observed rewards of a concrete model are sub-Gaussian."""
        if self.prizes is not None:
            return float(np.asarray(self.prizes).max()) / 2
        return 0.0 if self.reward_noise is None else float(np.asarray(self.reward_noise).max())

    def observe(self, stage: ArrayLike, s: ArrayLike, a: ArrayLike, word: Array) -> Array:
        """The reward seen at one step, from a random uint32, which is unused unless `noisy`."""
        mean, noise = as_real(at_stage(self.stage_rewards, stage, s, a)), self.reward_noise
        if self.prizes is not None:
            prize = as_real(at_stage(self.prizes, stage))
            return jnp.where(to_uniform(word) * prize < mean, prize, 0)
        if noise is None:
            return mean
        deviation = at_stage(noise, stage, s, a) if jnp.ndim(noise) else noise
        return mean + as_real(deviation) * to_normal(word)

    def dense_transitions(self) -> Array:
        """`[H, S, A, S]` probabilities."""
        size = self.horizon * self.states * self.actions * self.states
        check_model_size("The dense transitions", size, "Keep the model sparse or factored")
        with keeping_digits(self.transitions):
            return self._every_stage(self.transitions.dense(), 3)

    def _every_stage(self, array: Array, rank: int) -> Array:
        shape = (*array.shape[: -rank - 1], self.horizon, *array.shape[-rank:])
        with keeping_digits(array):
            return jnp.broadcast_to(array, shape)

    def __repr__(self) -> str:
        if not hasattr(self.stage_features, "shape"):  # JAX rebuilds pytrees around placeholders
            return object.__repr__(self)
        sizes = ("states", "actions", "horizon", "dim")
        return f"MDP({', '.join(f'{name}={getattr(self, name)}' for name in sizes)})"


Family = Callable[[Array, Any], MDP]
"""Any pure function from a random key and ζ to a model."""
