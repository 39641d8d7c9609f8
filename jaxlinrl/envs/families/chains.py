"""Small chains of states: those that tell assumptions apart, and the tests of exploration."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.feature_forms import OneHot
from jaxlinrl._base.numerics import as_real, project, real
from jaxlinrl._base.parameters import parameter
from jaxlinrl._base.types import Key
from jaxlinrl.envs.families import sampling
from jaxlinrl.envs.families.base import BuiltIn, assemble, deterministic
from jaxlinrl.envs.families.perturbed import perturb
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.structure import FEWEST_LISTED_STATES
from jaxlinrl.envs.transitions import Dense, Sparse

_SHARED, _OWN, _SAFE_PAY = 0.75, 0.65, 0.6


@dataclasses.dataclass(frozen=True)
class Chain(BuiltIn[MDP]):
    """A chain with no inherent Bellman error at ζ = 0, which is yet not a linear MDP.

    It is that of Zanette et al. (2020), Proposition 3. From the middle of 2H + 1 states, the
    actions go left, stay and go right. Only H steps one way pay, and the key picks the end that
    pays more. ζ moves the model as `Perturbed` does.

    The two features mark the two pairs that are still on course, at s = ±(t − 1) in stage t. That
    is one step in from the paper's printed map, whose marked states cannot be reached in time.

    Args:
        horizon: H.
        high: The reward at one end, in [0, 1].
        low: The reward at the other end, in [0, 1].
        reward_noise: The standard deviation of Gaussian noise on observed rewards.

    Examples:
        >>> mdp = jl.envs.Chain()(jax.random.key(0), 0.0)
        >>> sorted(jl.solve(mdp).q.tolist()[0][5])  # the three first moves
        [0.0, 0.5, 1.0]
    """

    horizon: int = parameter(5, "number of stages, H", at_least=1)
    high: float = parameter(1.0, "reward at one end", at_least=0, at_most=1)
    low: float = parameter(0.5, "reward at the other end", at_least=0, at_most=1)
    reward_noise: float = parameter(0.0, "standard deviation of observed rewards", at_least=0)

    def _numbers(self) -> int:
        return 3 * self.horizon * (2 * self.horizon + 1) * (2 * self.horizon + 4)

    def _draw(self, key: Key, zeta: Array) -> MDP:
        end_key, shift_key = jax.random.split(key)
        middle = self.horizon
        stage, s, move = jnp.meshgrid(
            jnp.arange(middle), jnp.arange(-middle, middle + 1), jnp.arange(-1, 2), indexing="ij"
        )
        right, left = (s == stage) & (move == 1), (s == -stage) & (move == -1)
        better = jnp.where(sampling.integers(end_key, (), 2) == 1, right, left)
        pays = jnp.where(better, self.high, self.low)
        features, start = as_real(jnp.stack([right, left], -1)), as_real(s[:1, :, 0] == 0)
        rewards = as_real(jnp.where((right | left) & (stage == middle - 1), pays, 0))
        moves = deterministic(jnp.clip(s + move, -middle, middle) + middle)
        mdp = assemble(features, rewards, moves, self.horizon, self.reward_noise, start)
        return perturb(mdp, shift_key, zeta)


@dataclasses.dataclass(frozen=True)
class TwinChains(BuiltIn[MDP]):
    """Two chains with no inherent Bellman error at ζ = 0, yet some policies' values not linear.

    It is the first model of Zanette et al. (2020), Proposition 5. Two states keep to themselves and
    share the feature 1. At the last stage, action 1 pays 1, and action 0 has feature 0 and pays
    nothing. A policy that acts differently in the two has values that one feature cannot fit.
    ζ moves the model as `Perturbed` does.

    Args:
        horizon: H, at least 2.

    Examples:
        >>> jl.envs.TwinChains()(jax.random.key(0), 0.0).rewards.tolist()[-1]
        [[0.0, 1.0], [0.0, 1.0]]
    """

    horizon: int = parameter(3, "number of stages, H", at_least=2)

    def _numbers(self) -> int:
        return 16 * self.horizon

    def _draw(self, key: Key, zeta: Array) -> MDP:
        zeros = jnp.zeros((self.horizon, 2, 2), real())
        features, rewards = (zeros + 1).at[-1, :, 0].set(0)[..., None], zeros.at[-1, :, 1].set(1)
        stay = deterministic(jnp.array([[[0, 0], [1, 1]]]))
        return perturb(assemble(features, rewards, stay, self.horizon), key, zeta)


@dataclasses.dataclass(frozen=True)
class SignChain(BuiltIn[MDP]):
    """A chain where every policy's values are linear at ζ = 0, yet with inherent Bellman error.

    It is the second model of Zanette et al. (2020), Proposition 5. One state has two actions, with
    features −1 and 1, and no reward. The backup of a positive value is the same for both, which
    those features cannot express. ζ adds rewards of up to ζ.

    Args:
        horizon: H, at least 2.

    Examples:
        >>> jl.envs.SignChain()(jax.random.key(0), 0.0).features.tolist()[0]
        [[[-1.0], [1.0]]]
    """

    horizon: int = parameter(3, "number of stages, H", at_least=2)

    def _numbers(self) -> int:
        return 2 * self.horizon + 4

    def _draw(self, key: Key, zeta: Array) -> MDP:
        features = as_real(jnp.array([-1, 1])).reshape(1, 1, 2, 1)
        stay = deterministic(jnp.zeros((1, 1, 2), jnp.int32))
        mdp = assemble(features, jnp.zeros((self.horizon, 1, 2), real()), stay, self.horizon)
        return perturb(mdp, key, zeta, "rewards")


@dataclasses.dataclass(frozen=True)
class MirrorLanes(BuiltIn[MDP]):
    """Three lanes with no inherent Bellman error at ζ = 0, of which a bonus can hide the best.

    The model is our own. The first action picks a lane, whose features stay the same to the end:
    (1, 0) for the safe one, and (0.75, ±0.65) for two mirror images. The last stage pays 0.6 in
    the safe lane, 0.9 in the mirror lane that the key picks, and 0 in the other. Every backup of a
    linear Q is linear. ζ moves the model as `Perturbed` does.

    LSVI-UCB's bonus is not linear. The best lane's features are 1.5·(safe) − (worst), so a
    regression subtracts from it the bonuses along the worst. From H = 5, they outweigh its own
    bonus however large β is, and an agent that tries the worst lane first may never try the best.

    Args:
        horizon: H.
        reward_noise: The standard deviation of Gaussian noise on observed rewards.

    Examples:
        >>> mdp = jl.envs.MirrorLanes()(jax.random.key(0), 0.0)
        >>> print(np.sort(np.asarray(mdp.rewards)[-1, :, 0]).round(2))  # the lanes' pay
        [0.  0.6 0.9]
    """

    horizon: int = parameter(6, "number of stages, H", at_least=1)
    reward_noise: float = parameter(0.0, "standard deviation of observed rewards", at_least=0)

    def _numbers(self) -> int:
        return 54 * self.horizon

    def _draw(self, key: Key, zeta: Array) -> MDP:
        side_key, shift_key = jax.random.split(key)
        stage, s, action = jnp.meshgrid(*map(jnp.arange, (self.horizon, 3, 3)), indexing="ij")
        lane = jnp.where(stage == 0, action, s)
        features = as_real(jnp.array([[1, 0], [_SHARED, _OWN], [_SHARED, -_OWN]]))[lane]
        side = as_real(2 * sampling.integers(side_key, (), 2) - 1)
        theta = _SAFE_PAY * jnp.stack([as_real(1), side * _SHARED / _OWN])
        rewards = jnp.where(stage == self.horizon - 1, project(features, theta), 0).clip(0)
        moves, start = deterministic(lane), as_real(jnp.array([[1, 0, 0]]))
        mdp = assemble(features, rewards, moves, self.horizon, self.reward_noise, start)
        return perturb(mdp, shift_key, zeta)


def _from_first_state(rewards: Array, successors: Array, chances: Array, horizon: int) -> MDP:
    _, states, actions = rewards.shape
    lists = Sparse(jnp.clip(successors, 0, states - 1).astype(jnp.int32), chances)
    moves = lists if states >= FEWEST_LISTED_STATES else Dense(lists.dense())
    start = jnp.eye(1, states, dtype=real())
    return assemble(OneHot.of_pairs(states, actions), rewards, moves, horizon, initial=start)


@dataclasses.dataclass(frozen=True)
class RiverSwim(BuiltIn[MDP]):
    """RiverSwim: a small reward at the start, and a large one upstream.

    The numbers are those of Osband, Russo and Van Roy (2013). Episodes start in the first state.
    Action 0 goes left for certain. Action 1 goes right, stays or slips back with probabilities
    0.35, 0.6 and 0.05; in the first state it goes right with 0.6, and in the last it slips back
    with 0.4. Going left in the first state pays 0.005, and going right in the last pays 1.

    Features are one-hot, and past 16 states the transitions are sparse. ζ moves the model as
    `Perturbed` does, and it stays exactly linear.

    Args:
        states: S, at least 2.
        horizon: H.

    Examples:
        >>> river = jl.envs.RiverSwim()(jax.random.key(0), 0.0)
        >>> print(np.asarray(river.dense_transitions())[0, 2, 1].round(2))  # right, from state 2
        [0.   0.05 0.6  0.35 0.   0.  ]
    """

    states: int = parameter(6, "number of states, S", at_least=2)
    horizon: int = parameter(20, "number of stages, H", at_least=1)

    def _numbers(self) -> int:
        return 20 * self.states

    def _draw(self, key: Key, zeta: Array) -> MDP:
        shape = 1, self.states, 2, 3
        near = jnp.arange(self.states).reshape(1, -1, 1, 1) + jnp.arange(-1, 2).reshape(1, 1, 1, 3)
        chances = jnp.broadcast_to(as_real(np.array([[1, 0, 0], [0.05, 0.6, 0.35]])), shape)
        chances = chances.at[0, 0, 1].set(as_real(np.array([0.4, 0, 0.6])))
        chances = chances.at[0, -1, 1].set(as_real(np.array([0.4, 0.6, 0])))
        rewards = jnp.zeros((1, self.states, 2), real()).at[0, 0, 0].set(0.005).at[0, -1, 1].set(1)
        mdp = _from_first_state(rewards, jnp.broadcast_to(near, shape), chances, self.horizon)
        return perturb(mdp, key, zeta)


@dataclasses.dataclass(frozen=True)
class DeepSea(BuiltIn[MDP]):
    """DeepSea, as in bsuite: only N costly steps to the right find the reward.

    The stage is the row of the N × N grid and the state is the column, which starts at 0. Going
    right costs 0.01/N and pays 1 in the last column, so V* = 0.99, or 1 with `rescale`. The key
    picks which action means right in each cell.

    Features are one-hot, and past 16 states the transitions are sparse. ζ moves the model as
    `Perturbed` does, and it stays exactly linear.

    Args:
        size: N, which is both S and H.
        rescale: Add 0.01/N to every reward, which puts them in [0, 1].

    Examples:
        >>> sea = jl.envs.DeepSea(rescale=False)(jax.random.key(0), 0.0)
        >>> round(jl.solve(sea).v.tolist()[0][0], 3)
        0.99
    """

    size: int = parameter(6, "rows, columns and stages, N", at_least=1)
    rescale: bool = parameter(True, "add 0.01/N to every reward, which puts them in [0, 1]")

    def _numbers(self) -> int:
        return 10 * self.size**2

    def _draw(self, key: Key, zeta: Array) -> MDP:
        layout_key, shift_key = jax.random.split(key)
        size, cost = self.size, 0.01 / self.size
        actions = jnp.arange(2, dtype=jnp.int32)[None, None, :]
        right = sampling.integers(layout_key, (size, size, 1), 2) == actions
        column = jnp.arange(size)[None, :, None]
        following = (column + jnp.where(right, 1, -1))[..., None]
        saved = cost * (float(self.rescale) - as_real(right))
        rewards = as_real(right & (column == size - 1)) + saved
        mdp = _from_first_state(rewards, following, jnp.ones(following.shape, real()), size)
        return perturb(mdp, shift_key, zeta)
