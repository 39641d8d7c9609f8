"""The true model as a run meets it: drawing episodes, and the exact regret of a policy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.bits import threefry, to_uniform
from jaxlinrl._base.hints import kept
from jaxlinrl._base.loops import (
    at_most,
    at_stage,
    backward,
    chosen_at,
    each_stage,
    take,
    through_stages,
)
from jaxlinrl._base.numerics import as_real, project
from jaxlinrl.agents.protocol import Episode
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.planning import action_gaps
from jaxlinrl.envs.transitions import Dense, Factored, Sparse

Policy = Callable[[Array, Array], Array]
"""From a stage and a state to an action."""

_MOST_SCANNED_STATES = 32


class Noise(NamedTuple):
    """The environment's randomness in one episode."""

    number: Array
    start: Array
    moves: Array
    """`[H]` random words for the next states; for a simulator, `[H, 2]` keys' words."""
    noise: Array | None
    """`[H]` random words for the rewards."""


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
    return jnp.sum(at_stage(table, *index)[:-1] <= uniform, dtype=jnp.int32)


class World(NamedTuple):
    mdp: MDP
    values: Array
    """`[H, S]`, V*."""
    gaps: Array
    """`[H, S, A]`, V* − Q*."""
    starts: Array
    """`[C, S]` cumulative start probabilities."""
    moves: Array
    """Cumulative probabilities of a table's rows or lists; or of anchors, as `[T, S, r]`."""

    @classmethod
    def of(cls, mdp: MDP, q: Array) -> "World":
        """From the model and its Q*."""
        kernel = mdp.transitions
        if isinstance(kernel, Factored):
            moves = _cumulative(kernel.anchors).mT
        else:
            moves = _cumulative(kernel.probabilities)
        values = q.max(-1)
        return cls(mdp, values, action_gaps(q, values), _cumulative(mdp.initial), moves)

    @property
    def is_certain(self) -> bool:
        """Whether every state-action has one successor."""
        kernel = self.mdp.transitions
        return isinstance(kernel, Sparse) and kernel.successors.shape[-1] == 1

    @property
    def rejudges(self) -> bool:
        """Whether a run alone gains by keeping its last policy's losses."""
        listed = isinstance(self.mdp.transitions, Sparse)
        return listed and self.mdp.horizon > 1 and not self.is_certain

    def luck(self, seed: Array, numbers: Array) -> Noise:
        """The stacked luck of episodes `[B]`. Each depends on its number and the seed alone."""
        slots = np.arange(self.mdp.horizon + 1, dtype=np.uint32)
        first, second = threefry(seed, numbers[None, :], slots[:, None])
        # With two states XLA would copy the hash into every lookup, and LLVM never finish with it.
        first = kept(first)
        rows = jax.lax.rem(numbers - 1, np.int32(len(self.starts)))
        starts = jax.vmap(lambda row, uniform: _draw(self.starts, (row,), uniform))
        noise = second[:-1].T if self.mdp.noisy else None
        return Noise(numbers, starts(rows, to_uniform(first[0])), first[1:].T, noise)

    def play(self, policy: Policy, luck: Noise) -> Episode:
        """One episode under a policy."""

        def step(s: Array, stage: Array) -> tuple[Array, tuple[Array, Array, Array]]:
            a = policy(stage, s)
            word = jnp.uint32(0) if luck.noise is None else take(luck.noise, stage)
            following = self._move(stage, s, a, to_uniform(take(luck.moves, stage)))
            return following, (following, a, self.mdp.observe(stage, s, a, word))

        states, actions, rewards = through_stages(self.mdp.horizon, step, luck.start)
        return Episode(luck.number, jnp.append(luck.start, states), actions, rewards)

    def assess(
        self, policy: Policy, start: Array, episode: Episode, regret: Array | None
    ) -> tuple[Array, Array]:
        """An episode's regret, unless it is given, and V* at its start."""
        if self.is_certain:
            regret = each_stage(self.mdp.horizon, lambda stage: self._gap_in(episode, stage)).sum()
        elif regret is None:
            regret = self.loss_from(policy, start, episode.actions[0])
        return regret, take(self.values, 0, start)

    def along(self, episode: Episode) -> tuple[Array, Array]:
        """An episode's sum of gaps, and whether that is its regret: all its moves were certain."""
        kernel: Any = self.mdp.transitions

        def step(stage: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            s, a = take((episode.states, episode.actions), stage)
            ways = (at_stage(kernel.probabilities, stage, s, a) > 0).sum(dtype=jnp.int32)
            return sums[0] + self._gap_in(episode, stage), sums[1] & (ways == 1)

        first = as_real(0), jnp.bool(True)
        return at_most(self.mdp.horizon, lambda _, sums: sums[1], step, first)

    def losses(self, policy: Policy, first_stage: int = 0) -> Array:
        """`[S]`: V* − V^π at `first_stage`.

        It is the expected sum of gaps along the way, so nothing cancels, and an optimal policy
        loses exactly 0.
        """
        states = jnp.arange(self.mdp.states, dtype=jnp.int32)

        def choices(stage: Any) -> tuple[Array, Array]:
            actions = jax.vmap(policy, (None, 0))(stage, states)
            return actions, self._or_nan(actions, chosen_at(self.gaps, stage, actions))

        def step(offset: Array, later: Array) -> Array:
            actions, gaps = choices(stage := offset + first_stage)
            return gaps + self.mdp.transitions.expect_under(stage, actions, later)

        last = self.mdp.horizon - 1
        return backward(last - first_stage, step, kept(choices(np.int32(last))[1]))

    def gap(self, stage: Any, s: Array, action: Array) -> Array:
        """V* − Q* of one action."""
        return self._or_nan(action, take(self.gaps, stage, s, action))

    def loss_from(self, policy: Policy, start: Array, action: Array) -> Array:
        """V* − V^π in one start state, where π takes `action`. O(1) in a bandit."""
        gap = self.gap(0, start, action)
        if self.mdp.horizon == 1:
            return gap
        return gap + self.mdp.transitions.expect_at(0, start, action, self.losses(policy, 1))

    def _gap_in(self, episode: Episode, stage: Any) -> Array:
        return self.gap(stage, *take((episode.states, episode.actions), stage))

    def _or_nan(self, action: Array, gap: Array) -> Array:
        """An action that does not exist has no gap, which makes the run not ok."""
        return jnp.where((action >= 0) & (action < self.mdp.actions), gap, jnp.nan)

    def _move(self, stage: Array, s: Array, a: Array, uniform: Array) -> Array:
        kernel = self.mdp.transitions
        if isinstance(kernel, Dense):
            return _draw(self.moves, (stage, s, a), uniform)
        if isinstance(kernel, Sparse):
            slot = _draw(self.moves, (stage, s, a), uniform)
            return at_stage(kernel.successors, stage, s, a, slot)
        mixture, jump = at_stage(kernel.mixture, stage, s, a), at_stage(kernel.jumps, stage, s, a)

        def cumulative(following: Array) -> Array:
            linear = project(at_stage(self.moves, stage, following), mixture)
            return (1 - kernel.zeta) * linear + kernel.zeta * as_real(following >= jump)

        return _bisect(cumulative, self.mdp.states, uniform)
