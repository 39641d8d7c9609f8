"""Agents that are quick to trace, for tests of the simulator itself."""

import dataclasses

import jax
import jax.numpy as jnp

import jaxlinrl as jl


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Doubling(jl.agents.Agent):
    """Plays the best bound on each step's reward, which it renews only now and then.

    That is after episodes 1, 2, 4, …, and after any whose first reward is below `alarm`.
    """

    bonus: float = jl.agents.parameter(0.5, at_least=0)
    alarm: float = 0.05
    hopeful: bool = True

    reward_range = (0.0, 1.0)

    def init(self, problem):
        zeros = jnp.zeros((problem.horizon, problem.states, problem.actions))
        return zeros, zeros, zeros + self.bonus

    def plan(self, problem, state, start, key):
        return state[2]

    def act(self, problem, plan, stage, s):
        return plan[stage, s].argmax()

    def estimate(self, problem, plan, start):
        return plan[:, start].max(1).sum()

    def keeps_plan(self, problem, plan, episode):
        return (episode.number & (episode.number - 1) != 0) & (episode.rewards[0] >= self.alarm)

    def absorb(self, problem, state, plan, episodes, mask):
        sums, counts, bounds = state
        stages = jnp.arange(problem.horizon, dtype=jnp.int32)[None]
        cells = stages, episodes.states[:, :-1], episodes.actions
        weights = mask[:, None].astype(sums.dtype)
        return sums.at[cells].add(weights * episodes.rewards), counts.at[cells].add(weights), bounds

    def update(self, problem, state, plan, episode):
        block = jax.tree.map(lambda leaf: leaf[None], episode)
        sums, counts, bounds = self.absorb(problem, state, plan, block, jnp.ones(1, bool))
        renewed = sums / (counts + 1) + jnp.where(self.hopeful, self.bonus, 0) / jnp.sqrt(
            counts + 1
        )
        return sums, counts, jnp.where(self.keeps_plan(problem, plan, episode), bounds, renewed)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PlaysItsStart(jl.agents.Uniform):
    """Takes the action that has the number of its episode's start, everywhere."""

    uses_start = True

    def plan(self, problem, state, start, key):
        return start

    def act(self, problem, plan, stage, s):
        return plan
