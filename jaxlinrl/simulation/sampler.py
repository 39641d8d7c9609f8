"""A `Simulator` as a run meets it. The methods are those of `World`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.bits import threefry
from jaxlinrl._base.faults import Fault
from jaxlinrl._base.loops import each_stage, take, through_stages
from jaxlinrl._base.numerics import as_real, at_least
from jaxlinrl.agents.protocol import Episode
from jaxlinrl.envs.simulator import Simulator
from jaxlinrl.envs.trials import SLACK
from jaxlinrl.simulation.world import Noise, Policy

# A mean reward is out of range if that of so many draws is, by so many standard errors.
_DRAWS, _SURE = 1024, 7


def _key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


class Sampler(NamedTuple):
    mdp: Simulator
    bounds: Array | None
    """`[2]`, the mean rewards that the agent assumes, if it assumes any."""

    def luck(self, seed: Array, numbers: Array) -> Noise:
        """Each key holds the words from which a table would draw: the state's, and the reward's."""
        slots = np.arange(self.mdp.horizon + 1, dtype=np.uint32)
        first, second = threefry(seed, numbers[:, None], slots[None, :])
        words = jnp.stack([first, jnp.roll(second, 1, axis=1)], -1)
        starts = jax.vmap(lambda own: self.mdp.begin(_key(own)))(words[:, 0])
        return Noise(numbers, starts, words[:, 1:], None)

    def play(self, policy: Policy, luck: Noise) -> Episode:
        def step(s: Any, stage: Array) -> tuple[Any, tuple[Any, Array, Array]]:
            a = policy(stage, s)
            following, reward = self.mdp.move(_key(take(luck.moves, stage)), stage, s, a)
            return following, (following, a, reward)

        later, actions, rewards = through_stages(self.mdp.horizon, step, luck.start)
        states = jax.tree.map(lambda s, rest: jnp.concatenate([s[None], rest]), luck.start, later)
        return Episode(luck.number, states, actions, rewards)

    def assess(
        self, policy: Policy, start: Any, episode: Episode, regret: Array | None
    ) -> tuple[Array, Array]:
        """An episode's regret, unless it is given, and the best value that a bandit's start has."""
        best = jnp.nan if self.mdp.means is None else as_real(self.mdp.means(start)).max()
        return self.regret(episode) if regret is None else regret, as_real(best)

    def regret(self, episode: Episode) -> Array:
        """Exact for a bandit that gives its means. Otherwise against the optimum, or else 0."""
        model = self.mdp
        if model.means is None:
            return as_real(0 if model.optimum is None else model.optimum) - episode.rewards.sum()
        means = as_real(model.means(take(episode.states, 0)))
        best, own = means.max(), take(means, episode.actions[0])
        return jnp.where(at_least(own, best), 0, best - own)

    def faults(self, episode: Episode, luck: Noise) -> Array:
        """The assumptions that an episode broke, as `Fault`s."""
        model, actions = self.mdp, episode.actions
        rows = each_stage(
            model.horizon, lambda h: as_real(model.features(jnp.int32(h), take(episode.states, h)))
        )
        squares = jnp.square(rows).sum(-1)
        finite = jnp.isfinite(squares.sum() + episode.rewards.sum() + self.regret(episode))
        fault = Fault.invalid_model.unless(finite)
        fault |= Fault.feature_norm.unless(~(squares > 1 + 2 * SLACK).any())
        fault |= Fault.invalid_action.unless(((actions >= 0) & (actions < model.actions)).all())
        if self.bounds is None:
            return fault
        if model.means is None:
            return fault | Fault.reward_range.unless(~self._pays_out_of_range(episode, luck))
        means = as_real(model.means(luck.start))
        return fault | Fault.reward_range.unless(~(self._excess(means) > 0).any())

    def _excess(self, rewards: Array) -> Array:
        assert self.bounds is not None
        return jnp.maximum(self.bounds[0] - rewards, rewards - self.bounds[1]) - SLACK

    def _pays_out_of_range(self, episode: Episode, luck: Noise) -> Array:
        """Whether the step whose reward lies furthest out of range has its mean out of range too.

        Noise may do that to one reward. So the step is drawn again, with keys that the run never
        uses, for as long as its average stays out. That is not once, if the reward is in range.
        """
        stage = jnp.int32(self._excess(episode.rewards).argmax())
        s, a, seen = take((episode.states, episode.actions, episode.rewards), stage)
        key = _key(take(luck.moves, stage))

        def is_out(sums: tuple[Array, Array, Array]) -> Array:
            return (sums[0] < _DRAWS) & (self._excess(seen + sums[1] / as_real(sums[0])) > 0)

        def draw(sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            shift = self.mdp.move(jax.random.fold_in(key, ~sums[0]), stage, s, a)[1] - seen
            return sums[0] + 1, sums[1] + shift, sums[2] + shift**2

        first = jnp.int32(1), as_real(0), as_real(0)
        count, shifts, squares = lax.while_loop(is_out, draw, first)
        error = jnp.sqrt(jnp.maximum(squares - shifts**2 / _DRAWS, 0)) / _DRAWS
        return (count == _DRAWS) & (self._excess(seen + shifts / _DRAWS) > _SURE * error)
