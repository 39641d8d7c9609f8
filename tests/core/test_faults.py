"""A run that is not ok says why, and a simulator is played as it is written."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import Uniform

KEY = jax.random.key(0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fixed(jl.agents.Agent):
    """Plays one action, assumes rewards in [0, 1], and keeps one number."""

    action: int = 0
    kept: jax.Array = 0.0
    scale: float = jl.agents.parameter(1.0, above=0)

    reward_range = (0.0, 1.0)

    def init(self, problem):
        return self.kept

    def plan(self, problem, state, start, key):
        return state

    def act(self, problem, plan, stage, s):
        return self.action

    def update(self, problem, state, plan, episode):
        return state


def test_each_fault_on_a_table_has_its_name():
    def run(length=1.0, reward=0.5, action=0, kept=0.0, scale=1.0):
        mdp = jl.envs.from_arrays(length * jnp.eye(2), rewards=jnp.stack([reward, 0.25]))
        return jl.simulate(Fixed(action, kept, scale), mdp, KEY, 3)

    usual = {"length": 1.0, "reward": 0.5, "action": 0, "kept": 0.0, "scale": 1.0}
    compiled = jax.jit(run)
    for changes, reason in [
        ({}, ""),
        ({"reward": np.nan}, "invalid_model"),
        ({"length": 2.0}, "feature_norm"),
        ({"reward": 2.0}, "reward_range"),
        ({"scale": -1.0}, "hyperparameter"),
        ({"action": 2}, "invalid_action"),
        ({"kept": np.nan}, "unhealthy_agent"),
        ({"length": 2.0, "kept": np.nan}, "feature_norm, unhealthy_agent"),
    ]:
        outcome = compiled(**usual | changes)
        assert (bool(outcome.ok), outcome.why_not_ok) == (not reason, reason)


def _pay(usual, rare, deviation, chance, key, stage, s, a):
    mean, keys = jnp.where(s > 0.995, rare, usual), jax.random.split(key)
    noisy = mean + deviation * jax.random.normal(keys[0])
    return s, jnp.where(jax.random.uniform(keys[1]) < chance, noisy, 0.0)


def _arms(stage, s):
    return jnp.eye(2)


def paying(usual, rare, deviation=0.0, chance=1.0):
    """A bandit whose mean is `rare` in one context of 200. It pays only with a `chance`."""
    step = jax.tree_util.Partial(_pay, *np.float64([usual, rare, deviation, chance]))
    return jl.envs.Simulator(jax.random.uniform, step, _arms, horizon=1)


@pytest.mark.parametrize(
    ("rewards", "reason"),
    [
        ((0.5, 50.0), "reward_range"),
        ((0.5, -0.3, 0.5), "reward_range"),
        ((1.0, 1.0, 3.0), ""),
        ((1.5, 1.5, 0.0, 0.6), ""),
    ],
    ids=["a sure 50", "a noisy -0.3", "noise around 1", "a lottery"],
)
def test_a_simulators_means_must_stay_in_the_agents_range(rewards, reason):
    run = jl.simulate(Fixed(), paying(*rewards), KEY)
    assert (bool(run.ok), run.why_not_ok) == (not reason, reason)


@pytest.mark.slow
def test_results_and_their_summary_say_why(tmp_path):
    model = paying(0.5, 50.0)
    data = jl.sweep({"a": Fixed()}, model, seeds=8, episodes=150, out=tmp_path)
    fault, bad = data["fault"], int((~data["ok"]).sum())
    flags = dict(zip(fault.flag_meanings.split(), fault.flag_masks, strict=True))
    assert 0 < bad < 8
    np.testing.assert_array_equal(fault, np.where(data["ok"], 0, flags["reward_range"]))
    assert jl.report.summary(data)["why_not_ok"].item() == f"reward_range: {bad}"


@pytest.mark.parametrize(
    ("start", "stride", "returns"),
    [(0, 0.5, 3.0), (False, 0.5, 3.0), (np.int8(0), np.int32(100), 600.0)],
)
def test_a_start_of_a_narrow_type_truncates_no_later_state(start, stride, returns):
    def step(key, stage, s, a):
        following = s.astype(jnp.result_type(stride)) + stride
        return following, following.astype(float)

    walk = jl.envs.Simulator(lambda key: start, step, lambda h, s: jnp.ones((1, 1)), horizon=3)
    assert jl.simulate(Uniform(), walk, KEY, 1).diagnostics["returns"][-1] == returns


def test_a_simulator_keeps_the_arrays_that_it_was_given():
    means = np.array([0.25, 0.75])
    parts = lambda key: 0.0, lambda key, h, s, a: (s, 0.5), lambda h, s: jnp.eye(2)
    model = jl.envs.Simulator(*parts, 1, means=jax.tree_util.Partial(lambda x, s: x, means))
    means[:] = 0
    assert model.means(0.0).tolist() == [0.25, 0.75]
