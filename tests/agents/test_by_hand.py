"""A built-in agent's methods check what one's own loop gives them."""

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import Episode, Problem

pytestmark = pytest.mark.usefixtures("x64")
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (Episode(1, [0], [0], [0.5]), r"states must have shape \[2\]"),
        (Episode(1, [0, 0], [3], [0.5]), "actions must be whole and from 0 to 2"),
        (Episode(1, [0, 0], [0], [np.nan]), "rewards must be finite"),
        (Episode(0, [0, 0], [0], [0.5]), "number must be at least 1"),
    ],
)
def test_observations_are_checked(episode, message):
    agent, problem = jl.agents.LinUCB(), Problem.of(np.eye(3)[None], 1, 10)
    state = agent.init(problem)
    with pytest.raises(jl.InputError, match=message):
        agent.update(problem, state, agent.plan(problem, state, 0, KEY), episode)


def test_an_episode_beyond_the_budget_is_refused_where_the_state_has_no_room():
    problem, late = Problem.of(np.eye(3)[None], 1, 10), Episode(11, [0, 0], [0], [0.5])
    with pytest.raises(jl.InputError, match="has room for the problem's 10 episodes"):
        jl.agents.SupLinUCB().update(problem, None, None, late)


def test_the_problem_is_checked():
    with pytest.raises(jl.InputError, match=r"problem must come from Problem\.of"):
        jl.agents.Uniform().init(np.eye(3))
    with pytest.warns(UserWarning, match="these features reach 2"):
        jl.agents.Uniform().init(Problem.of(2 * np.eye(3)[None], 1, 10))
