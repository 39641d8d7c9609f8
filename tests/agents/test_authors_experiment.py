"""Cert-LSVI-UCB's authors leave their rewards outside [0, 1], and so do we, there alone."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl import agents, analysis, envs
from jaxlinrl.envs.checks import faults_of
from tests.core.models import case
from tests.envs.models import draw, tables

KEY = jax.random.key(0)


def test_rewards_are_linear_in_a_standard_normal_theta_and_are_not_clipped():
    with jax.enable_x64(True):
        drawn = jax.vmap(envs.UniformLinear(), (0, None))
        exact, off = (jax.device_get(drawn(jax.random.split(KEY, 400), z)) for z in (0.0, 1.0))
    features, rewards = exact.stage_features.reshape(400, 20, 8), exact.stage_rewards
    theta = np.linalg.pinv(features) @ rewards.reshape(400, 20, 1)
    assert (theta.mean(), theta.std()) == pytest.approx((0, 1), abs=0.06)
    assert (rewards < 0).mean() == pytest.approx(0.5, abs=0.08)
    shifts = np.sort((off.stage_rewards - rewards).ravel())
    np.testing.assert_allclose(shifts, np.linspace(-1, 1, len(shifts)), atol=0.05)


ABLATED = jl.grid(agents.CertLSVIUCB(), certify=[True, False], rounding=[True, False])


@pytest.mark.slow
@pytest.mark.parametrize("player", [ABLATED, case(agents.LSVIUCB(), usual=False)])
def test_the_experiment_runs_through_a_sweep(player):
    results = jl.sweep({"it": player}, envs.UniformLinear(), zeta=[0, 0.3, 1], seeds=4, episodes=30)
    assert results["ok"].all()


@pytest.mark.parametrize("agent", [agents.LSVIPHE(), agents.LSVIUCBPlus(), agents.UCBVI()])
@pytest.mark.usefixtures("x64")
def test_other_agents_that_assume_the_unit_interval_need_it_rescaled(agent):
    with pytest.raises(jl.InputError, match="rescale=true"):
        jl.simulate(agent, draw(envs.UniformLinear(), 0.3), KEY, 5)
    assert faults_of(draw(envs.UniformLinear(), 0.3), agent.reward_range)
    assert not faults_of(draw(envs.UniformLinear(rescale=True), 0.3), agent.reward_range)


def test_rescaling_keeps_the_model_linear_and_its_gaps():
    plain, raised = (draw(envs.UniformLinear(rescale=flag), 0, 1) for flag in (False, True))
    assert analysis.misspecification(raised).zeta.upper == 0
    rewards = tables(plain)[2]
    np.testing.assert_allclose(tables(raised)[2], rewards - min(rewards.min(), 0), atol=1e-15)


@pytest.mark.parametrize("name", ["CertLSVIUCB", "LSVIUCB", "RareLSVIUCB", "LSVILeader"])
@pytest.mark.usefixtures("x64")
def test_only_the_published_rewards_are_excused(name):
    mdp, assumed = draw(envs.UniformLinear(), 0.3), agents.BUILT_IN[name].reward_range
    assert mdp.stage_rewards.min() < 0
    assert not faults_of(mdp, assumed)
    for changes in (
        {"stage_rewards": 2 * np.asarray(mdp.stage_rewards)},
        {"published_range": None},
    ):
        edited = dataclasses.replace(mdp, **changes)
        assert faults_of(edited, assumed)
        with pytest.raises(jl.InputError, match=r"assumes mean rewards in \[0, 1\]"):
            jl.simulate(agents.BUILT_IN[name](), edited, KEY, 5)


def test_a_saved_model_keeps_its_published_range(tmp_path):
    mdp = jl.envs.UniformLinear()(jax.random.key(0), 0.1)
    jl.envs.save_model(mdp, tmp_path / "model.npz")
    again = jl.envs.load_model(tmp_path / "model.npz")
    assert again.published_range.tolist() == mdp.published_range.tolist()
