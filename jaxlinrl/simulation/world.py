"""The true model as a run meets it: drawing episodes, and the exact regret of a policy."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.bits import threefry, to_normal, to_uniform
from jaxlinrl._base.loops import at_stage, backward, forward, put, take
from jaxlinrl._base.numerics import as_real, project, real
from jaxlinrl.agents.protocol import Episode
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.planning import action_gaps, optimal_q
from jaxlinrl.envs.transitions import Dense

Policy = Callable[[Array, Array], Array]
"""From a stage and a state to an action."""

_MOST_SCANNED_STATES = 32


class Luck(NamedTuple):
    """The environment's randomness in one episode."""

    uniforms: Array
    """`[H + 1]`, one to draw each state."""
    noise: Array | None
    """`[H]`, added to the rewards."""


def _cumulative(rows: Array) -> Array:
    sums = jnp.cumsum(rows, -1)
    return sums / sums[..., -1:]


def _bisect(cumulative: Callable[[Array], Array], count: int, uniform: Array) -> Array:
    """The first index whose cumulative probability is above `uniform`, in O(log count)."""
    bits = (count - 1).bit_length()

    def step(bit: Array, low: Array) -> Array:
        probe = jnp.minimum(low + (1 << bit), count - 1)
        return jnp.where(cumulative(probe - 1) <= uniform, probe, low)

    return backward(bits, step, jnp.int32(0))


def _draw(table: Array, index: tuple[Array, ...], uniform: Array) -> Array:
    """A draw from the cumulative distribution `table[*index]`."""
    count = table.shape[-1]
    if count > _MOST_SCANNED_STATES:
        return _bisect(lambda s: at_stage(table, *index, s), count, uniform)
    return jnp.sum(at_stage(table, *index) <= uniform, dtype=jnp.int32)


class World(NamedTuple):
    mdp: MDP
    values: Array
    """`[H, S]`, V*."""
    gaps: Array
    """`[H, S, A]`, V* − Q*."""
    starts: Array
    """`[C, S]` cumulative start probabilities."""
    moves: Array
    """Cumulative probabilities of the dense kernel's rows, or of the factored kernel's anchors."""
    seed: Array
    """`[2]` uint32."""
    forced_start: Array | None = None
    """If not negative, the state that every episode starts from."""

    @classmethod
    def of(cls, mdp: MDP, key: Array) -> "World":
        q, kernel = optimal_q(mdp), mdp.transitions
        moves = _cumulative(kernel.probabilities if isinstance(kernel, Dense) else kernel.anchors)
        seed = jax.random.bits(key, (2,), jnp.uint32)
        values = q.max(-1)
        return cls(mdp, values, action_gaps(q, values), _cumulative(mdp.initial), moves, seed)

    def luck(self, numbers: Array) -> Luck:
        """The stacked luck of episodes `[B]`. Each depends on its number and the key alone."""
        horizon, noise = self.mdp.horizon, self.mdp.reward_noise
        slots = np.arange(horizon + 1, dtype=np.uint32)
        first, second = threefry(self.seed, numbers[None, :], slots[:, None])
        return Luck(
            to_uniform(first).T, None if noise is None else noise * to_normal(second[:horizon]).T
        )

    def start(self, number: Array, luck: Luck) -> Array:
        """The start state of episode `number`."""
        row = jax.lax.rem(number - 1, np.int32(len(self.starts)))
        drawn = _draw(self.starts, (row,), luck.uniforms[0])
        forced = self.forced_start
        return drawn if forced is None else jnp.where(forced < 0, drawn, forced)

    def play(self, policy: Policy, number: Array, start: Array, luck: Luck) -> Episode:
        """One episode under a policy."""
        horizon = self.mdp.horizon

        def step(stage: Array, carry: tuple[Array, Episode]) -> tuple[Array, Episode]:
            s, episode = carry
            a = policy(stage, s)
            reward = at_stage(self.mdp.stage_rewards, stage, s, a)
            if luck.noise is not None:
                reward += take(luck.noise, stage)
            following = self._move(stage, s, a, take(luck.uniforms, stage + 1))
            return following, Episode(
                number,
                put(episode.states, following, stage + 1),
                put(episode.actions, a, stage),
                put(episode.rewards, reward, stage),
            )

        blank = Episode(
            number,
            jnp.full(horizon + 1, start),
            jnp.zeros(horizon, jnp.int32),
            jnp.zeros(horizon, real()),
        )
        return forward(horizon, step, (start, blank), light=True)[1]

    def losses(self, policy: Policy, first_stage: int = 0) -> Array:
        """`[S]`: V* − V^π at `first_stage`.

        It is the expected sum of gaps along the way, so nothing cancels, and an optimal policy
        loses exactly 0.
        """
        states = jnp.arange(self.mdp.states, dtype=jnp.int32)

        def step(offset: Array, later: Array) -> Array:
            stage = offset + first_stage
            actions = jax.vmap(policy, (None, 0))(stage, states)
            gaps = jax.vmap(lambda s, a: take(self.gaps, stage, s, a))(states, actions)
            return gaps + self.mdp.transitions.expect_under(stage, actions, later)

        return backward(self.mdp.horizon - first_stage, step, jnp.zeros(len(states), real()))

    def loss_from(self, policy: Policy, start: Array, action: Array) -> Array:
        """V* − V^π in one start state, where π takes `action`. O(1) in a bandit."""
        gap = take(self.gaps, 0, start, action)
        if self.mdp.horizon == 1:
            return gap
        return gap + self.mdp.transitions.expect_at(0, start, action, self.losses(policy, 1))

    def _move(self, stage: Array, s: Array, a: Array, uniform: Array) -> Array:
        kernel = self.mdp.transitions
        if isinstance(kernel, Dense):
            return _draw(self.moves, (stage, s, a), uniform)
        mixture, jump = at_stage(kernel.mixture, stage, s, a), at_stage(kernel.jumps, stage, s, a)

        def cumulative(following: Array) -> Array:
            column = jax.lax.dynamic_index_in_dim(at_stage(self.moves, stage), following, 1, False)
            linear = project(column, mixture)
            return (1 - kernel.zeta) * linear + kernel.zeta * as_real(following >= jump)

        return _bisect(cumulative, self.mdp.states, uniform)
