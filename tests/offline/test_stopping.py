"""LinGapE, and what a run says of an agent that stops or recommends."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import LinGapE, Offline
from tests.offline.instances import soare
from tests.reference import lingape

pytestmark = pytest.mark.usefixtures("x64")
KEY = jax.random.key(0)
ARMS = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])


@pytest.mark.slow
@pytest.mark.parametrize(("omega", "epsilon"), [(0.7, 0.0), (0.01, 0.3), (0.01, 0.0)])
def test_lingape_equals_its_transcription(omega, epsilon):
    mdp, constants = soare(3, omega), (epsilon, 0.05, 1.0, 2.0, 0.5)
    run = jl.simulate(LinGapE(*constants), mdp, KEY, 3000, record=True)
    reference, stopped_at = lingape.LinGapE(np.asarray(mdp.features)[0, 0], *constants), 0
    played = zip(*(np.asarray(x)[:, 0] for x in run.history[1:3]), strict=True)
    for k, (arm, reward) in enumerate(played, start=1):
        assert arm == reference.decide()[0], k
        if not stopped_at:
            reference.observe(arm, reward)
            stopped_at = k * reference.decide()[2]
    assert (stopped_at == 0) == ((omega, epsilon) == (0.01, 0.0))
    assert run.diagnostics["stopped_at"] == stopped_at
    assert run.diagnostics["stopping_time"] == (stopped_at or 3000)
    lost = 2 - np.asarray(mdp.rewards)[0, 0, reference.decide()[1]]
    assert run.diagnostics["suboptimality"][-1] == pytest.approx(lost)
    assert run.diagnostics["correct"] == (lost <= epsilon)


@pytest.mark.slow
@pytest.mark.optimised
def test_lingape_is_right_and_quicker_than_uniform_pulls():
    gap = LinGapE(reward_noise=1.0, bound=2.0)
    agents = {"adaptive": gap, "uniform": Offline(gap)}
    data = jl.sweep(agents, soare(5, 0.3), seeds=64, episodes=20_000, at=[20_000])
    adaptive, uniform = jl.report.stopping(data).itertuples()
    assert adaptive.censored == uniform.censored == adaptive.wrong == uniform.wrong == 0
    assert 3 * adaptive.high < uniform.low


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hasty(jl.agents.Agent):
    """Plays arm 0, recommends arm 1 more with each episode, and stops after some."""

    after: int = 4
    accuracy: float = 0.0

    def init(self, problem):
        return jnp.int32(0)

    def plan(self, problem, state, start, key):
        return state

    def act(self, problem, plan, stage, s):
        return jnp.int32(0)

    def update(self, problem, state, plan, episode):
        return state + 1

    def recommend(self, problem, state, start, key):
        worse = 1 / (1 + state.astype(float))
        return jnp.stack([worse, 1 - worse])[None, None]

    def is_done(self, problem, state):
        return state >= self.after


@pytest.fixture(scope="module")
def swept():
    agents = {"hasty": [Hasty(4, 0.1), Hasty(4, 0.09), Hasty(20)], "floor": jl.agents.Uniform()}
    return jl.sweep(agents, ARMS, seeds=3, episodes=8)


def test_a_stop_freezes_the_answer_and_not_the_regret(swept):
    run = swept.isel(agent=0, zeta=0, seed=0)
    np.testing.assert_allclose(run["suboptimality"], 0.5 / np.minimum(np.arange(2, 10), 5))
    np.testing.assert_allclose(run["regret"], 0.5 * np.arange(1, 9))
    assert run["final_suboptimality"] == pytest.approx(0.1)
    assert np.isnan(swept["suboptimality"].sel(agent="floor")).all()


def test_censored_times_are_reported_as_such(swept):
    table = jl.report.stopping(swept)
    np.testing.assert_equal(
        table[["censored", "mean", "median", "wrong"]].to_numpy(),
        [[0, 4, 4, 0], [0, 4, 4, 1], [3, 8, np.nan, np.nan]],
    )
    assert jl.report.summary(swept, of="stopping_time")["censored"].tolist() == [0, 0, 3, 0]
    assert "censored" in jl.report.plot_final(swept, of="stopping_time").get_ylabel()
    with pytest.raises(jl.InputError, match="use stopping_time"):
        jl.report.summary(swept, of="stopped_at")
    with pytest.raises(jl.InputError, match="No agent of these results can stop"):
        jl.report.stopping(swept.sel(agent=["floor"]))


@pytest.mark.slow
def test_the_default_recommendation_is_the_next_policy():
    asked = ["policy", "recommendation", "suboptimality"]
    run = jl.simulate(jl.agents.Uniform(), ARMS, KEY, 8, record=True, probe=asked)
    np.testing.assert_array_equal(run.diagnostics["recommendation"], run.diagnostics["policy"])
    np.testing.assert_array_equal(run.diagnostics["suboptimality"][:-1], run.history.regret[1:])


def test_a_recommendation_of_another_shape_is_refused():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Flat(Hasty):
        def recommend(self, problem, state, start, key):
            return state

    with pytest.raises(jl.InputError, match=r"must give integer actions \[1, 1\]"):
        jl.simulate(Flat(), ARMS, KEY, 8)
    with pytest.raises(jl.InputError, match="has 2 contexts"):
        jl.simulate(LinGapE(), jl.envs.RandomLinear(2, horizon=1)(KEY, 0.0), KEY, 8)
