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
    assert jl.report.stopping(swept.sel(episode=[2, 3]))["censored"].tolist() == [3, 3, 3]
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


PULLS = jl.Transitions([[0]] * 9, [[0]] * 9, [[0.25]] * 9)


@pytest.mark.slow
def test_logged_episodes_stop_an_agent_too():
    np.testing.assert_allclose(jl.fit(Hasty(), ARMS, PULLS), [[[0.2, 0.8]]])
    for after, time in ((4, 0), (11, 2)):
        seen = jl.simulate(jl.agents.Warm(Hasty(after), PULLS), ARMS, KEY, 8).diagnostics
        assert (seen["stopped"], seen["stopping_time"]) == (True, time)
        assert seen["final_suboptimality"] == pytest.approx(0.5 / (1 + after))


@pytest.mark.parametrize(
    ("name", "member", "message"),
    [
        ("recommend", lambda *_: jnp.int32(0), r"must give integer actions \[1, 1\]"),
        ("recommend", lambda *_: None, "must give integer actions"),
        ("recommend", lambda *_: jnp.int32([[7]]), "recommends what is no policy"),
        ("is_done", lambda self, problem, state: state - 5, "must give one bool"),
        ("accuracy", lambda self: 0.1, "must be a number"),
    ],
)
def test_mistakes_in_an_agents_answer_are_named(name, member, message):
    base = LinGapE if name == "accuracy" else Hasty
    cls = jax.tree_util.register_dataclass(type("Wrong", (base,), {name: member}))
    with pytest.raises(jl.InputError, match=message):
        jl.fit(cls(), ARMS, PULLS)


def test_lingape_needs_one_context():
    with pytest.raises(jl.InputError, match="has 2 contexts"):
        jl.simulate(LinGapE(), jl.envs.RandomLinear(2, horizon=1)(KEY, 0.0), KEY, 8)
