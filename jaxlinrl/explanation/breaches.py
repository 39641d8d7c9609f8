"""One inequality's slack along a replayed run, and the entry of it that first broke."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlinrl.agents import Agent
from jaxlinrl.agents.boundary import prepare_agent
from jaxlinrl.backends import engine
from jaxlinrl.backends.paths import Settings
from jaxlinrl.envs import MDP
from jaxlinrl.simulation import Carry, Watch, run
from jaxlinrl.simulation.inequalities import Inequality


class Breach(NamedTuple):
    """An inequality in one run."""

    name: str
    slacks: np.ndarray
    """`[P]`, the least in each of the replay's episodes."""
    episode: int
    """That of the stored run's first break, or 0."""
    entries: np.ndarray
    """The whole slack there."""
    happened: list[np.ndarray]
    """That episode's states, actions and rewards."""


def breach(
    agent: Agent,
    mdp: MDP,
    key: Array,
    named: tuple[str, Inequality],
    episodes: np.ndarray,
    first: int,
) -> Breach:
    """Play a run, and look at these `episodes`, which hold `first` and end with its last."""
    watch, how, last = Watch(inequalities=(named,)), Settings.read(), int(episodes[-1])
    given, points = run.Given(prepare_agent(agent), mdp, key), np.array([last], np.int32)

    @jax.jit
    def look(
        given: run.Given, solved: run.Solved, carry: Carry, number: Array
    ) -> tuple[Carry, tuple[Array, ...]]:
        match = given.match(solved, last, points)
        carry = engine.advance(match, carry, number - 1, True, watch, how)
        assert match.checks is not None
        scene = match.next_scene(carry)
        return carry, (*match.checks.slacks(scene, carry.tally.accounts), *scene.episode[1:])

    solved, carry = jax.jit(lambda x: engine.start(x, last, points, False, watch, how))(given)
    slacks, at_first = [], [np.zeros(0)]
    for number in episodes:
        carry, seen = look(given, solved, carry, np.int32(number))
        entries = np.where(np.isnan(seen[0]), np.inf, seen[0])
        slacks.append(entries.min())
        at_first = [entries, *map(np.asarray, seen[1:])] if number == first else at_first
    return Breach(named[0], np.array(slacks), first, at_first[0], at_first[1:])
