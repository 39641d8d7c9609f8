"""The hard instances of Zanette et al. (2020), Appendix D.

Each bound is for the worst instance of a class. The key draws one instance of that class.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.numerics import as_real, project, real
from jaxlinrl._base.parameters import parameter
from jaxlinrl._base.types import Key
from jaxlinrl.envs.families import sampling
from jaxlinrl.envs.families.base import RESCALE, BuiltIn, assemble, bandit, deterministic, with_bias
from jaxlinrl.envs.mdp import MDP


def _check_budget(dim: int, rounds: int) -> None:
    if dim**2 > 48 * rounds:
        raise InputError(
            f"A unit-ball bandit in {dim} dimensions needs d² ≤ 48K, so that ‖θ‖ ≤ 1: "
            "raise episodes or lower the dimension."
        )


def _unit_ball(key: Key, actions: int, dim: int, rounds: int) -> tuple[Array, Array]:
    """Lemma 10's features `[A, d]`, which cycle through the cube's corners, and means `[A]`."""
    bits = (jnp.arange(actions)[:, None] >> jnp.arange(dim)[None, :]) & 1
    corners = as_real(2 * bits - 1) / dim**0.5
    theta = corners[sampling.integers(key, (), 2**dim)] * dim / (48 * rounds) ** 0.5
    return corners, project(corners, theta)


def _needle(key: Key, actions: int, dim: int, zeta: Array, most: float) -> tuple[Array, Array]:
    """Lemma 14's features `[A, d]`, and means `[A]` that are within ζ of linear."""
    row_key, needle_key = jax.random.split(key)
    rows = sampling.sphere(row_key, (actions, dim))
    needle = sampling.integers(needle_key, (), actions)
    is_needle = jnp.arange(actions, dtype=jnp.int32) == needle
    coherence = jnp.where(is_needle, 0, jnp.abs(project(rows, rows[needle]))).max()
    return rows, jnp.where(is_needle, jnp.minimum(zeta / coherence, most), 0)


@dataclasses.dataclass(frozen=True)
class UnitBallBandit(BuiltIn[MDP]):
    """A noisy linear bandit on which K rounds cost d·√K/(16√3) in the worst case.

    It is that of Zanette et al. (2020), Lemma 10. The bound is for the worst θ among the corners
    of a cube with ‖θ‖² = d²/48K, and the key draws a random one. The paper's ball of actions is cut
    to the cube's 2^d corners on the unit sphere. They include the best action for every such θ, so
    the bound still holds.

    ζ moves each mean by ζ·U[−1, 1], within [−1, 1]. The paper's instance is ζ = 0.

    Args:
        dim: d, with d² ≤ 48K. There are 2^d actions.
        episodes: The K for which the instance is hard.
        reward_noise: The standard deviation of Gaussian noise on observed rewards.
        rescale: Map rewards to (r + 1)/2, in [0, 1], and add a constant feature, so that they stay
            as linear as they were.

    Examples:
        >>> mdp = jl.envs.UnitBallBandit()(jax.random.key(0), 0.0)
        >>> mdp.actions, round(float(np.asarray(mdp.rewards).max()), 4)  # ‖θ‖ = 4/√96,000
        (16, 0.0129)
    """

    dim: int = parameter(4, "number of features, d; there are 2^d actions", at_least=1, at_most=20)
    episodes: int = parameter(2000, "the K for which the instance is hard", at_least=1)
    reward_noise: float = parameter(1.0, "standard deviation of observed rewards", at_least=0)
    rescale: bool = parameter(False, RESCALE)

    def _check(self) -> None:
        _check_budget(self.dim, self.episodes)

    def _numbers(self) -> int:
        return int(2**self.dim) * (self.dim + 3)

    def _draw(self, key: Key, zeta: Array) -> MDP:
        theta_key, shift_key = jax.random.split(key)
        features, means = _unit_ball(theta_key, 2**self.dim, self.dim, self.episodes)
        means = jnp.clip(means + zeta * (2 * sampling.uniform(shift_key, means.shape) - 1), -1, 1)
        mdp = bandit(features[None], means[None], jnp.ones(1, real()), self.reward_noise)
        return with_bias(mdp) if self.rescale else mdp


@dataclasses.dataclass(frozen=True)
class NeedleBandit(BuiltIn[MDP]):
    """A bandit in which one action pays, and features within ζ of linear do not show which.

    It is that of Zanette et al. (2020), Lemma 14, with random unit rows as features. The key draws
    them and the needle, which pays min(ζ/c, 1); the rest pay 0. In place of the paper's
    Johnson–Lindenstrauss bound, c is the needle's measured coherence: its largest |inner product|
    with another row. Up to K = (A + 1)/2, regret is at least half of K times that pay in the worst
    case. At ζ = 0 nothing pays.

    Args:
        actions: A.
        dim: d.
        reward_noise: The standard deviation of Gaussian noise on observed rewards.

    Examples:
        >>> mdp = jl.envs.NeedleBandit()(jax.random.key(0), 0.1)
        >>> mdp.actions, int(np.count_nonzero(mdp.rewards))
        (255, 1)
    """

    actions: int = parameter(255, "number of actions, A", at_least=2)
    dim: int = parameter(32, "number of features, d", at_least=2)
    reward_noise: float = parameter(0.0, "standard deviation of observed rewards", at_least=0)

    def _numbers(self) -> int:
        return self.actions * (self.dim + 2)

    def _draw(self, key: Key, zeta: Array) -> MDP:
        features, means = _needle(key, self.actions, self.dim, zeta, 1.0)
        return bandit(features[None], means[None], jnp.ones(1, real()), self.reward_noise)


@dataclasses.dataclass(frozen=True)
class LowerBoundMDP(BuiltIn[MDP]):
    """A unit-ball bandit and a chain of needles by turns, with inherent Bellman error up to ζ.

    It is the MDP of Zanette et al. (2020), Theorem 2. Odd episodes start in state 0, which has a
    `UnitBallBandit` at the first stage and nothing after. Even ones start in state 1, which has a
    `NeedleBandit` at every later stage, paying min(ζ/c, 1/2H). Features are halved, and the last is
    a bias. The bound is for the worst instance of this class, and the key draws a random one.

    Unlike in the paper, the bias is 0 in state 0, the two parts' dimensions are set apart, noise is
    on all rewards, and a state with fewer actions than the other repeats some.

    Args:
        horizon: H, at least 2.
        actions: A, at least 2 to the power `ball_dim`.
        ball_dim: The dimension of the unit-ball bandit.
        needle_dim: That of each needle bandit. d is the larger of the two, plus 1.
        episodes: The K for which the instance is hard. Each part gets half of them.
        reward_noise: The standard deviation of Gaussian noise on observed rewards.
        rescale: Map rewards to (r + 1)/2, in [0, 1], and add a constant feature, so that they stay
            as linear as they were.

    Examples:
        >>> mdp = jl.envs.LowerBoundMDP()(jax.random.key(0), 0.05)
        >>> (np.asarray(mdp.rewards)[:, 1] > 0).sum(-1).tolist()  # state 1's needles, by stage
        [0, 1, 1]
    """

    horizon: int = parameter(3, "number of stages, H", at_least=2)
    actions: int = parameter(64, "number of actions, A", at_least=2)
    ball_dim: int = parameter(4, "dimension of the unit-ball bandit", at_least=1, at_most=20)
    needle_dim: int = parameter(16, "dimension of each needle bandit", at_least=2)
    episodes: int = parameter(2000, "the K for which the instance is hard", at_least=1)
    reward_noise: float = parameter(1.0, "standard deviation of observed rewards", at_least=0)
    rescale: bool = parameter(False, RESCALE)

    def _check(self) -> None:
        _check_budget(self.ball_dim, (self.episodes + 1) // 2)
        if self.actions < 2**self.ball_dim:
            raise InputError(
                f"ball_dim={self.ball_dim} needs at least {2**self.ball_dim} actions, one for each "
                f"corner of its cube, not {self.actions}: raise actions or lower ball_dim."
            )

    def _numbers(self) -> int:
        return 2 * self.horizon * self.actions * (max(self.ball_dim, self.needle_dim) + 3)

    def _draw(self, key: Key, zeta: Array) -> MDP:
        horizon, actions = self.horizon, self.actions
        keys = jax.random.split(key, horizon)
        corners, means = _unit_ball(keys[0], actions, self.ball_dim, (self.episodes + 1) // 2)
        rows, pays = jax.vmap(
            lambda key: _needle(key, actions, self.needle_dim, zeta, 1 / (2 * horizon))
        )(keys[1:])
        features = jnp.zeros((horizon, 2, actions, max(self.ball_dim, self.needle_dim) + 1), real())
        features = features.at[0, 0, :, : self.ball_dim].set(corners)
        features = features.at[1:, 1, :, : self.needle_dim].set(rows).at[:, 1, :, -1].set(1)
        rewards = jnp.zeros((horizon, 2, actions), real()).at[0, 0].set(means / 2)
        rewards, starts = rewards.at[1:, 1].set(pays), jnp.eye(2, dtype=real())
        stay = deterministic(jnp.broadcast_to(jnp.arange(2)[:, None], (1, 2, actions)))
        mdp = assemble(features / 2, rewards, stay, horizon, self.reward_noise, starts)
        return with_bias(mdp) if self.rescale else mdp
