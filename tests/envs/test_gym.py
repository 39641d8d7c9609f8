"""Models from Gymnasium, against pymdptoolbox."""

import json
import re
from types import SimpleNamespace

import gymnasium
import mdptoolbox.mdp
import numpy as np
import pytest
from gymnasium import wrappers

from jaxlinrl import InputError, envs
from jaxlinrl.config.catalog import make_model
from tests.envs.models import first_values, start_value, tables

HORIZON = 20


def newest(name):
    return max(known for known in gymnasium.registry if known.startswith(f"{name}-v"))


def toolbox_values(table):
    """`[H, S]` optimal values, where ending an episode leads to one extra state that absorbs."""
    states, actions = len(table), len(table[0])
    moves, rewards = np.zeros((actions, states + 1, states + 1)), np.zeros((states + 1, actions))
    moves[:, states, states] = 1
    for s in range(states):
        for a in range(actions):
            for chance, following, reward, ends in table[s][a]:
                moves[a, s, states if ends else following] += chance
                rewards[s, a] += chance * reward
    solver = mdptoolbox.mdp.FiniteHorizon(moves, rewards, 1, HORIZON)
    solver.run()
    return solver.V[:states, :HORIZON].T


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("FrozenLake", {"map_name": "4x4", "is_slippery": True}),
        ("FrozenLake", {"map_name": "8x8", "is_slippery": True}),
        ("CliffWalking", {}),
        ("Taxi", {}),
    ],
)
def test_solve_agrees_with_pymdptoolbox(x64, name, arguments):
    env = gymnasium.make(newest(name), **arguments)
    mdp, core = envs.from_gymnasium(env, HORIZON), env.unwrapped
    values = np.asarray(envs.solve(mdp).v)
    assert (mdp.states, mdp.dim) == (len(core.P), len(core.P) * mdp.actions)

    moves = np.asarray(mdp.transitions.dense())[0].transpose(1, 0, 2)
    same = mdptoolbox.mdp.FiniteHorizon(moves, np.asarray(mdp.stage_rewards)[0], 1, HORIZON)
    same.run()
    np.testing.assert_allclose(values, same.V[:, :HORIZON].T, atol=1e-12)
    starts = core.initial_state_distrib > 0
    np.testing.assert_allclose(values[:, starts], toolbox_values(core.P)[:, starts], atol=1e-12)
    if name == "Taxi":
        assert core.initial_state_distrib @ values[0] == pytest.approx(7.93, abs=0.005)


def test_rescaling_shifts_the_absorbing_state_too():
    name = f"gym:{newest('CliffWalking')}"
    assert start_value(make_model(name)) == pytest.approx(-13)
    assert start_value(make_model(name, {"rescale": True})) == pytest.approx((20 * 100 - 13) / 100)


def test_a_state_that_only_sometimes_ends_the_episode_gets_an_added_end():
    table = {0: {0: [(0.5, 0, 1.0, True), (0.5, 0, 1.0, False)]}}
    mdp = envs.from_gymnasium(SimpleNamespace(P=table), horizon=3)
    assert (mdp.states, start_value(mdp)) == (2, 1.75)


def test_options_reach_gymnasium_and_the_model():
    options = {"is_slippery": False, "horizon": 6, "features": "aggregated", "groups": 4}
    family = make_model("gym:FrozenLake-v1", options | {"misspecify": "rewards", "reward_noise": 2})
    assert (family.misspecify, float(family.mdp.reward_noise)) == ("rewards", 2)
    assert start_value(family.mdp) == 1
    np.testing.assert_array_equal(tables(family.mdp)[0][0, :, 0].argmax(-1), np.arange(16) // 4 * 4)


def test_features_come_from_a_table_of_numbered_states(tmp_path):
    rows = [f"{s},{a},{s / 20},{a / 10}" for s in range(16) for a in range(4)]
    (tmp_path / "f.csv").write_text("\n".join(["state,action,x,y", *reversed(rows)]))
    mdp = make_model("gym:FrozenLake-v1", {"features": str(tmp_path / "f.csv")})
    assert tables(mdp)[0][0, 11, 3].tolist() == [0.55, 0.3]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("FrozenLak-v1", {}, "Gymnasium cannot make FrozenLak-v1"),
        ("CartPole-v1", {}, "has no transition table"),
        ("FrozenLake-v1", {"horizn": 5}, "Did you mean 'horizon'"),
        ("FrozenLake-v1", {"slippery": False}, "Did you mean 'is_slippery'"),
        ("FrozenLake-v1", {"map_name": "5x5"}, "cannot make FrozenLake-v1 with .*5x5"),
        ("FrozenLake-v1", {"features": "onehot"}, "Did you mean 'one-hot'"),
        ("FrozenLake-v1", {"features": "low-rank"}, "features=low-rank and dim= go together"),
        ("FrozenLake-v1", {"dim": 3}, "features=low-rank and dim= go together"),
        ("FrozenLake-v1", {"initial": 16}, "initial must have shape"),
        ("FrozenLake-v1", {"reward_noise": True}, "a standard deviation, or bernoulli"),
        ("FrozenLake-v1", {"horizon": 101}, "horizon=100, or make it with max_episode_steps=101"),
        ("FrozenLake-v1", {"horizon": 0}, "horizon must be at least 1"),
    ],
)
def test_bad_options_get_one_message(name, options, message):
    with pytest.raises(InputError, match=message):
        make_model(f"gym:{name}", options)


@pytest.mark.parametrize("outcomes", [[(1.0, 0, 0.0)], [(1.0, 7, 0.0, False)]])
def test_a_malformed_table_is_refused(outcomes):
    with pytest.raises(InputError, match=r"P\[s\]\[a\] must be a list of"):
        envs.from_gymnasium(SimpleNamespace(P={0: {0: outcomes}}))


def two_states(go=(1.0, 1, 0.0, False)):
    return {
        0: {0: [(1.0, 0, 0.25, False)], 1: [go]},
        1: {0: [(1.0, 1, 1.0, False)], 1: [(1.0, 0, 0.0, False)]},
    }


def wrapped(table):
    wrapper = gymnasium.Wrapper(gymnasium.Env())
    wrapper.P = table
    return gymnasium.Wrapper(wrapper)


@pytest.mark.parametrize(
    "form",
    [
        dict,
        wrapped,
        lambda P: [list(P[s].values()) for s in P],
        lambda P: json.loads(json.dumps(P)),
    ],
)
def test_a_table_may_be_bare_or_on_a_wrapper(form):
    assert first_values(envs.from_gymnasium(form(two_states()), 4, initial=[1, 0])) == [3, 4]


def test_two_tables_are_refused():
    env = gymnasium.Wrapper(gymnasium.make("FrozenLake-v1"))
    env.P = two_states()
    with pytest.raises(InputError, match="several tables"):
        envs.from_gymnasium(env)


def test_an_environment_that_hides_its_start_needs_one():
    with pytest.raises(InputError, match="give its start, initial="):
        envs.from_gymnasium(wrapped(two_states()))
    assert make_model("gym:FrozenLake-v1", {"initial": 14}).initial[0, 14] == 1


def test_reward_wrappers_are_followed_from_the_inside_out():
    halved = wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda reward: reward / 2)
    assert start_value(envs.from_gymnasium(halved)) == pytest.approx(0.0996, abs=5e-5)
    clipped = wrappers.RecordEpisodeStatistics(wrappers.ClipReward(halved, 0, 0.25))
    assert start_value(envs.from_gymnasium(clipped)) == pytest.approx(0.0498, abs=5e-5)


def test_a_time_limit_that_was_set_is_the_horizon():
    short = envs.from_gymnasium(gymnasium.make("FrozenLake-v1", max_episode_steps=8))
    assert start_value(short) == pytest.approx(0.0189, abs=5e-5)
    assert make_model("gym:FrozenLake-v1", {"max_episode_steps": 50}).horizon == 50
    assert envs.from_gymnasium(wrappers.TimeLimit(gymnasium.make("FrozenLake-v1"), 5)).horizon == 5
    assert envs.from_gymnasium("FrozenLake-v1").horizon == 20


class Costly(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        return seen, reward - 0.01, *rest


@pytest.mark.parametrize(
    "wrap",
    [
        Costly,
        wrappers.NormalizeReward,
        wrappers.Autoreset,
        lambda env: wrappers.TransformReward(env, np.random.default_rng(0).normal),
        lambda env: wrappers.TransformAction(env, lambda action: 0, None),
        lambda env: wrappers.TransformObservation(env, lambda state: state // 4, None),
        lambda env: gymnasium.Wrapper(wrappers.StickyAction(env, 0.5)),
    ],
)
def test_a_wrapper_that_the_table_does_not_show_is_refused(wrap):
    with pytest.raises(InputError, match=r"does not show what \w+ does: pass env.unwrapped"):
        envs.from_gymnasium(wrap(gymnasium.make("FrozenLake-v1")))


@pytest.mark.parametrize(
    "other", [{}, {0: []}, {0: [(0.0, 0, 9, False)]}, {0: [(1, 0, -np.inf, 0)]}]
)
def test_a_state_may_have_fewer_actions(other):
    table = two_states() | {1: {1: [(1.0, 1, 1.0, False)], **other}}
    with pytest.warns(UserWarning, match="repeat their first one: 1"):
        mdp = envs.from_gymnasium(table, 4, np.eye(4).reshape(2, 2, 4), [1, 0])
    assert first_values(mdp) == [3, 4]
    assert tables(mdp)[0][0].argmax(-1).tolist() == [[0, 1], [3, 3]]


@pytest.mark.parametrize("nowhere", [-1, None, 2])
def test_an_episode_may_end_in_no_state(nowhere):
    env = SimpleNamespace(P=two_states((1.0, nowhere, 1.0, True)), isd=[0.25, 0.75])
    mdp = envs.from_gymnasium(env, 4, np.ones((2, 2, 1)), reward_noise=np.ones((2, 2)))
    assert (first_values(mdp), mdp.initial.tolist()) == ([1.75, 4, 0], [[0.25, 0.75, 0]])
    assert tables(mdp)[0][0, :, 0, 0].tolist() == [1, 1, 0]


def test_keys_that_are_not_places_become_names():
    table = {(0, 1): {"up": [(1, "top", 2, False)]}, "top": {"up": [(1, -1, 4, True)]}}
    mdp = envs.from_gymnasium(table, 3, initial=[1, 0], discount=0.5)
    assert (mdp.state_names, mdp.action_names) == (("(0, 1)", "top", "(end)"), ("up",))
    assert first_values(mdp) == [4, 4, 0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            two_states((1.0, -1, 0, False)),
            "P[0][1] is [(1.0, -1, 0, False)]: the table has no state -1",
        ),
        (two_states((1.0, 1, 0, False, False)), "P[0][1] is [(1.0, 1, 0, False, False)]. Each"),
        (two_states((0.9, 1, 0, False)), "probabilities of P[0][1] sum to 0.9"),
        (two_states((-1, 1, 0, False)), "-1 is no probability"),
        (two_states((1, 1, np.nan, False)), "nan is no reward"),
        (SimpleNamespace(P=np.ones((2, 2, 2)) / 2), "or to envs.from_toolbox"),
        ({0: 5}, "P[0] is 5"),
        ({}, "The table has no outcomes"),
        (None, "NoneType has no transition table"),
    ],
)
def test_an_error_names_the_entry(table, message):
    with pytest.raises(InputError, match=re.escape(message)):
        envs.from_gymnasium(table, initial=[1, 0])
