"""What `simulate` promises, whatever the agent."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxlinrl as jl
from jaxlinrl.agents import CertLSVIUCB, Uniform
from jaxlinrl.envs.transitions import Dense
from jaxlinrl.simulation import play
from jaxlinrl.simulation.schedule import report_points
from tests.core.models import case, random_model
from tests.core.players import Doubling, PlaysItsStart
from tests.reference import exact

pytestmark = pytest.mark.usefixtures("x64")

K = 700


def noisy_model(seed=0):
    return random_model(seed, 3, 4, 2, 3, reward_noise=0.3)


def record(agent, mdp, seed=0, **options):
    return jl.simulate(agent, mdp, jax.random.key(seed), K, record=True, **options)


def record_in_blocks(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXLINRL_ONE_KERNEL", "0")
        return record(*arguments)


def assert_same(one, other):
    for left, right in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        np.testing.assert_allclose(left, right, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("gamma", [0.0, 0.05, 0.2, 50.0])
@pytest.mark.parametrize("on_events", [record, record_in_blocks], ids=["alone", "blocks"])
@pytest.mark.slow
def test_replanning_on_events_changes_nothing(on_events, gamma):
    for seed in range(3):
        arguments = CertLSVIUCB(gamma=gamma), noisy_model(seed), seed
        assert_same(on_events(*arguments), record(*arguments, loop="plain"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", [case(Doubling(), usual=True), case(CertLSVIUCB(), usual=False)], ids=type
)
def test_a_factored_model_runs_in_blocks_as_its_dense_form_does_plainly(agent):
    mdp = jl.envs.RandomLinear(states=70, actions=2, dim=3)(jax.random.key(0), 0.3)
    dense = dataclasses.replace(mdp, transitions=Dense(mdp.dense_transitions()))
    assert_same(record_in_blocks(agent, mdp), record(agent, dense, loop="plain"))


def test_vmap_equals_a_python_loop_and_new_values_do_not_retrace():
    traces = []

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Counting(Doubling):
        def init(self, problem):
            traces.append(1)
            return super().init(problem)

    agents = [Counting(), Counting(bonus=1, hopeful=False), Counting(0, np.float32(0.2), 0)]
    models = [noisy_model(seed) for seed in range(3)]
    record(agents[0], models[0], 0)
    traces.clear()
    singly = [record(*run) for run in zip(agents, models, range(3), strict=True)]
    assert not traces

    def stack(trees):
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

    assert_same(jax.vmap(record)(stack(agents), stack(models), np.arange(3)), stack(singly))


def test_the_curve_and_diagnostics_summarise_the_history():
    run = jax.device_get(record(Doubling(), noisy_model()))
    regrets = np.asarray(run.history.regret)
    np.testing.assert_allclose(run.regret, regrets.cumsum()[run.episode - 1])
    assert run.diagnostics["regret_episodes"].item() == np.count_nonzero(regrets)
    assert run.diagnostics["last_regret_episode"].item() == np.flatnonzero(regrets)[-1] + 1
    best = jax.device_get(jl.solve(noisy_model()))
    assert run.diagnostics["gap"] == best.gap
    optimistic = run.history.estimate >= best.v[0, run.history.states[:, 0]]
    assert 0 < run.diagnostics["optimistic_share"] < 1
    assert run.diagnostics["optimistic_share"] == pytest.approx(np.mean(np.asarray(optimistic)))


def test_a_bandit_too_large_for_the_cache_plays_as_a_small_one(monkeypatch):
    mdp, key = random_model(0, 50, 3, 1, 9), jax.random.key(0)
    expected = jl.simulate(Doubling(), mdp, key, 100, record=True).history
    monkeypatch.setattr(play, "_CACHED", 0)
    fetched = jl.simulate(Doubling(), mdp, key, 101, record=True).history
    np.testing.assert_array_equal(fetched.states[:100], expected.states)


def test_a_shorter_run_is_a_prefix_and_its_final_policy_is_the_next_one_played():
    mdp = dataclasses.replace(noisy_model(), initial=jnp.array([[0.0, 1.0, 0.0]]))
    longer = record(Doubling(), mdp)
    shorter = jl.simulate(Doubling(), mdp, jax.random.key(0), 40, at=range(1, 41))
    np.testing.assert_allclose(shorter.regret, longer.history.regret[:40].cumsum())
    assert shorter.diagnostics["final_suboptimality"] == pytest.approx(longer.history.regret[40])


def test_episodes_follow_the_model():
    starts = np.array([[0.2, 0.0, 0.8], [0.0, 1.0, 0.0]])
    mdp = random_model(0, 3, 2, 2, 3, initial=starts, reward_noise=0.3)
    history = jl.simulate(Uniform(), mdp, jax.random.key(0), 40_000, record=True).history
    states, actions, rewards = map(np.asarray, history[:3])
    assert (states[1::2, 0] == 1).all()
    np.testing.assert_allclose(np.bincount(states[::2, 0]) / 20_000, starts[0], atol=0.015)
    cells = np.arange(2)[None], states[:, :-1], actions
    counts = np.zeros((2, 3, 2, 3))
    np.add.at(counts, (*cells, states[:, 1:]), 1)
    expected = counts.sum(-1, keepdims=True) * np.asarray(mdp.dense_transitions())
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected) + 1).all()
    noise = rewards - np.asarray(mdp.rewards)[cells]
    assert stats.kstest(noise.ravel() / 0.3, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(noise[:, 0], states[:, 0])[0, 1]) < 0.02


@given(st.integers(1, 10**9), st.integers(1, 10**9))
def test_the_default_grid_is_small_and_nested(one, other):
    shorter, longer = (report_points(k) for k in sorted((one, other)))
    assert len(shorter) == min(one, other, 64)
    assert shorter[-1] == min(one, other)
    assert (np.diff(longer) > 0).all()
    assert set(longer[longer < shorter[-1]]) <= set(shorter)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent": CertLSVIUCB(ridge=0)}, "ridge must be above 0"),
        ({"agent": CertLSVIUCB(gamma=float("nan"))}, "gamma must be one finite number"),
        ({"agent": CertLSVIUCB(certify="no")}, "certify must be true or false"),
        ({"agent": CertLSVIUCB}, "pass an instance"),
        ({"agent": object()}, "not an agent"),
        ({"mdp": jl.envs.RandomLinear()}, "calling a family"),
        ({"episodes": 0}, "episodes must be at least 1"),
        ({"episodes": 2.5}, "whole number"),
        ({"at": [5, 3]}, "increasing"),
        ({"at": [K + 1]}, "within 1 to"),
        ({"key": 0}, "one key"),
        ({"loop": "plane"}, "Did you mean 'plain'"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"agent": CertLSVIUCB(), "mdp": noisy_model(), "key": jax.random.key(0), "episodes": K}
    with pytest.raises(jl.InputError, match=message):
        jl.simulate(**good | change)


def test_rewards_outside_the_agents_range_are_refused_or_if_traced_not_ok():
    mdp = noisy_model()
    wrong = dataclasses.replace(mdp, stage_rewards=mdp.stage_rewards + 1)
    with pytest.raises(jl.InputError, match=r"rewards in \[0, 1\].*rescale"):
        record(Doubling(), wrong)
    traced = jax.jit(functools.partial(jl.simulate, episodes=20))
    assert traced(Doubling(), mdp, jax.random.key(0)).ok
    assert not traced(Doubling(), wrong, jax.random.key(0)).ok
    assert not traced(Doubling(bonus=-1.0), mdp, jax.random.key(0)).ok


def test_the_final_policy_of_an_agent_that_plans_for_its_start_is_judged_from_each_start():
    chances = np.array([0.25, 0.0, 0.75])
    mdp = random_model(0, 3, 4, 2, 3, initial=chances)
    run = jl.simulate(PlaysItsStart(), mdp, jax.random.key(0), 40, record=True)
    tables = np.asarray(mdp.rewards), np.asarray(mdp.dense_transitions())
    losses = np.array([exact.regret(*tables, np.full((2, 3), s))[s] for s in range(3)])
    assert run.diagnostics["final_suboptimality"] == pytest.approx(chances @ losses)
    np.testing.assert_allclose(run.history.regret, losses[np.asarray(run.history.states[:, 0])])
    assert run.regret[-1] == pytest.approx(run.history.regret.sum())
