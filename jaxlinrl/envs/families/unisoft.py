"""One linear MDP under two representations, of which only one is UniSOFT."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.numerics import real
from jaxlinrl._base.parameters import parameter
from jaxlinrl.envs.families import sampling
from jaxlinrl.envs.families.base import MOST_DENSE_STATES, BuiltIn, low_rank, noise
from jaxlinrl.envs.families.perturbed import perturb
from jaxlinrl.envs.mdp import MDP


@dataclasses.dataclass(frozen=True)
class UniSoftPair(BuiltIn):
    """A linear MDP with a set gap, whose features are UniSOFT or not, perturbed by ζ.

    Three features carry the model: the reward, and the weights of two distributions of next
    states. The other d − 3 are a random unit vector that predicts nothing. With `unisoft=False`
    that vector is 0 on optimal actions, so optimal play never learns that it is useless. One key
    gives the same rewards and transitions either way. ζ moves the model as `Perturbed` does.

    `both=True` follows those d features with the other representation's, and divides all by √2.
    That is the layout that `LSVILeader(maps=2)` reads.

    >>> UniSoftPair(unisoft=False)(jax.random.key(0), 0)
    MDP(states=12, actions=4, horizon=2, dim=6)
    """

    unisoft: bool = parameter(True, "whether optimal actions' features span all features")
    states: int = parameter(12, "number of states, S; at least d", at_least=4)
    actions: int = parameter(4, "number of actions, A", at_least=2)
    horizon: int = parameter(2, "number of stages, H", at_least=1)
    dim: int = parameter(6, "number of features, d", at_least=4)
    gap: float = parameter(0.3, "minimal gap at ζ = 0", above=0, at_most=0.5)
    reward_noise: float = parameter(0.0, "standard deviation of observed rewards", at_least=0)
    both: bool = parameter(False, "append the other representation, for LSVILeader with maps=2")
    spread: float = parameter(
        1.0,
        "the useless features' length on optimal actions; λ falls as its square",
        above=0,
        at_most=1,
    )

    def _check(self) -> None:
        if self.states < self.dim:
            raise InputError(
                f"The optimal actions of {self.states} states cannot span {self.dim} features: "
                "raise states or lower dim."
            )

    def _numbers(self) -> int:
        moves = self.states if self.states <= MOST_DENSE_STATES else 3
        return self.horizon * self.states * self.actions * (self.dim * (1 + self.both) + 1 + moves)

    def _draw(self, key: Array, zeta: Array) -> MDP:
        keys = jax.random.split(key, 7)
        shape = horizon, states, actions = self.horizon, self.states, self.actions
        weight = sampling.uniform(keys[0], shape)
        mixture = jnp.stack([weight, 1 - weight], -1)
        anchors = sampling.dirichlet(keys[1], (horizon, 2, states), 0.3)
        best = sampling.integers(keys[2], (horizon, states, 1), actions)
        place = (jnp.arange(actions, dtype=jnp.int32)[None, None, :] - best) % actions
        wider = (0.5 - self.gap) * sampling.uniform(keys[3], shape)
        gaps = jnp.where(place == 0, 0, self.gap + jnp.where(place == 1, 0, wider))
        # V*_h = 0.75·(H − h) + surplus_h. The rewards that make it so lie in [0, 1].
        surplus = sampling.uniform(keys[4], (horizon, states)) / 4
        following = jnp.roll(surplus, -1, 0).at[-1].set(0)
        latent = (anchors * following[:, None, :]).sum(-1)
        expected = (mixture * latent[:, None, None, :]).sum(-1)
        rewards = 0.75 + surplus[..., None] - expected - gaps
        idle = sampling.sphere(keys[5], (*shape, self.dim - 3))
        idle = jnp.where(place[..., None] == 0, self.spread * idle, idle)
        blind = jnp.where(place[..., None] == 0, 0, idle)
        maps = [idle, blind] if self.unisoft else [blind, idle]
        maps = maps if self.both else maps[:1]
        columns = [part for last in maps for part in (rewards[..., None], mixture, last)]
        mdp = MDP(
            stage_features=jnp.concatenate(columns, -1) / (3 * len(maps)) ** 0.5,
            stage_rewards=rewards,
            transitions=low_rank(mixture, anchors),
            initial=jnp.full((1, states), 1 / states, real()),
            reward_noise=noise(self.reward_noise),
            horizon=horizon,
        )
        return perturb(mdp, keys[6], zeta)
