"""Giving an agent episodes that it did not play."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.logged import Sizes, Transitions, regular
from jaxlinrl._base.loops import forward, take, when
from jaxlinrl._base.pruning import pruned
from jaxlinrl._base.types import Key
from jaxlinrl.agents.protocol import (
    Agent,
    Episode,
    Plan,
    Problem,
    State,
    has_finished,
    optional,
    stands_for,
)


def sizes_of(problem: Problem) -> Sizes:
    return problem.horizon, problem.states, problem.actions


def observed(
    agent: Agent[State, Plan], problem: Problem, state: State, episode: Episode, key: Key
) -> State:
    """The state after `update`. The plan is made only as far as `update` reads it."""

    def update() -> State:
        plan = agent.plan(problem, state, take(episode.states, 0), key)
        return agent.update(problem, state, plan, episode)

    if stands_for(agent, "_observe", "update"):
        shortly: State | None = optional(agent, "_observe")(problem, state, episode)
        if shortly is not None:
            return shortly
    return pruned(update)


def takes_short(agent: object) -> bool:
    """Whether the agent's own `update` is declared to take episodes that end early."""
    return stands_for(agent, "short_episodes", "update") and optional(agent, "short_episodes")


def with_room(problem: Problem, count: int) -> Problem:
    """For so many more episodes, which may make moves that the model never does."""
    more = -(-count // (problem.states * problem.actions))
    successors = problem.successors and problem.successors + more
    return dataclasses.replace(problem, episodes=problem.episodes + count, successors=successors)


def fed(agent: Agent[State, Plan], problem: Problem, data: Transitions) -> State:
    """A new state, after the data's episodes or until it is done. The problem must have room."""
    data, problem = regular(data, sizes_of(problem)), dataclasses.replace(problem, logged=True)

    def step(row: Array, state: State) -> State:
        key = jax.random.fold_in(jax.random.key(0), row)
        episode = Episode(jnp.add(row, 1), *take(data, row))
        learn = lambda state: observed(agent, problem, state, episode, key)  # noqa: E731
        if not hasattr(agent, "is_done"):
            return learn(state)
        return when(~has_finished(agent, problem, state), learn, state)

    first: State = jax.tree.map(jnp.asarray, agent.init(problem))
    return forward(len(data.actions), step, first)
