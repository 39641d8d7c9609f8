"""A model with no inherent Bellman error, on which a bonus in every state misleads."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.numerics import as_real, project
from jaxlinrl._base.parameters import parameter
from jaxlinrl.envs.families import sampling
from jaxlinrl.envs.families.base import BuiltIn, deterministic, noise
from jaxlinrl.envs.families.perturbed import perturb
from jaxlinrl.envs.mdp import MDP

_SHARED, _OWN, _SAFE_PAY = 0.75, 0.65, 0.6


@dataclasses.dataclass(frozen=True)
class MirrorLanes(BuiltIn):
    """Three lanes with I = 0 at ζ = 0, where LSVI-UCB's bonus can hide the best one for good.

    The first action picks a lane, whose features stay the same to the end: (1, 0) for the safe
    one, and (0.75, ±0.65) for two mirror images. The last stage pays 0.6 in the safe lane, 0.9 in
    the mirror lane that the key picks, and 0 in the other. Every backup of a linear Q is linear.

    A bonus is not linear. The best lane's features are 1.5·(safe) − (worst), so a regression
    subtracts from it the bonuses along the worst. From H = 5, they outweigh its own bonus however
    large β is, and an agent that tries the worst lane first may never try the best. ζ moves the
    model as `Perturbed` does.

    >>> MirrorLanes()(jax.random.key(0), 0)
    MDP(states=3, actions=3, horizon=6, dim=2)
    """

    horizon: int = parameter(6, "number of stages, H", at_least=1)
    reward_noise: float = parameter(0.0, "standard deviation of observed rewards", at_least=0)

    def _numbers(self) -> int:
        return 54 * self.horizon

    def _draw(self, key: Array, zeta: Array) -> MDP:
        side_key, shift_key = jax.random.split(key)
        stage, s, action = jnp.meshgrid(*map(jnp.arange, (self.horizon, 3, 3)), indexing="ij")
        lane = jnp.where(stage == 0, action, s)
        features = as_real(jnp.array([[1, 0], [_SHARED, _OWN], [_SHARED, -_OWN]]))[lane]
        side = as_real(2 * sampling.integers(side_key, (), 2) - 1)
        theta = _SAFE_PAY * jnp.stack([as_real(1), side * _SHARED / _OWN])
        mdp = MDP(
            stage_features=features,
            stage_rewards=jnp.where(stage == self.horizon - 1, project(features, theta), 0).clip(0),
            transitions=deterministic(lane),
            initial=as_real(jnp.array([[1, 0, 0]])),
            reward_noise=noise(self.reward_noise),
            horizon=self.horizon,
        )
        return perturb(mdp, shift_key, zeta)
