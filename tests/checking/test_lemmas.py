"""Each lemma equals its transcription, holds at its theorem's constants, and can fail."""

import dataclasses
import functools
import math

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl import agents, envs, lemmas
from tests.reference import lemmas as reference
from tests.reference.cert_lsvi_ucb import CertLSVIUCB

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]

HALVED = functools.partial(lemmas.potential, constant=1)
LINEAR = {"coverage": lemmas.coverage, "optimism": lemmas.optimism}
LINEAR |= {"potential": lemmas.potential, "halved": HALVED}
SMALL = envs.RandomLinear(states=3, actions=3, horizon=2, dim=3, reward_noise=0.1)


def replayed(agent, family, seed, episodes):
    model_key, key = jl.run_keys(0, seed)
    mdp = family(model_key, 0.0)
    history = jl.simulate(agent, mdp, key, episodes, record=True).history
    return reference.Linear(mdp), jax.device_get(history)


def assert_agrees(run, slacks):
    """One run's results of one inequality, against its slacks `[K, H]`."""
    least, broken = slacks.min(1), np.argwhere(slacks < -1e-9)
    first = (broken[0, 0] + 1, broken[0, 1]) if len(broken) else (0, -1)
    assert (run["first_episode"].item(), run["first_stage"].item()) == first
    assert run["broken"].item() == bool(len(broken))
    assert run["broken_episodes"].item() == (least < -1e-9).sum()
    assert run["checked_episodes"].item() == np.isfinite(least).sum()
    assert run["slack"].item() == pytest.approx(least.min(), abs=1e-8)
    assert run["mean_slack"].item() == pytest.approx(least[np.isfinite(least)].mean(), abs=1e-8)


@pytest.mark.optimised
def test_linucb_keeps_its_theorem_and_breaks_it_with_a_tenth_of_the_radius():
    family, episodes = envs.LinearBandit(), 300
    whole = agents.LinUCB.theory(episodes=episodes, reward_noise=0.1)
    cut = dataclasses.replace(whole, theory_scale=0.1)
    checked = jl.verify({"whole": whole, "cut": cut}, family, LINEAR, seeds=64, episodes=episodes)
    table = jl.report.breaks(checked).set_index(["agent", "inequality"])
    assert table.loc["whole", "allowed"].tolist() == pytest.approx([0.05, 0.05, 0, 0])
    assert table.loc["whole", "verdict"].tolist() == ["holds", "holds", "holds", "refuted"]
    assert table.loc["cut", "verdict"].tolist() == ["refuted", "refuted", "holds", "refuted"]

    def radius(k, scale):
        root_beta = math.sqrt(5 * math.log1p(k / 5) + 2 * math.log(2 * episodes / 0.05)) + 1
        return scale * (0.1 * root_beta + math.sqrt(5))

    for name, agent in (("whole", whole), ("cut", cut)):
        model, history = replayed(agent, family, 0, episodes)
        own = functools.partial(radius, scale=agent.theory_scale)
        slacks = [*reference.coverage_and_optimism(model, history, 1, own)]
        slacks += [reference.potential(model, history, 1, constant) for constant in (2, 1)]
        for lemma, expected in zip(LINEAR, slacks, strict=True):
            assert_agrees(checked.sel(agent=name, zeta=0, seed=0, inequality=lemma), expected)
        used = 1 - slacks[0][:, 0] / [own(k) for k in range(1, episodes + 1)]
        run = checked.sel(agent=name, zeta=0, seed=0, inequality="coverage")
        assert run["tightness"].item() == pytest.approx(used.max())


def test_on_an_mdp_the_first_break_has_its_stage():
    agent = agents.LSVIUCB(beta=0.45, ridge=0.005)
    checked = jl.verify({"lsvi": agent}, SMALL, LINEAR, seeds=4, episodes=60)
    assert checked["first_episode"].sel(inequality="coverage").max() > 1
    for seed in range(4):
        model, history = replayed(agent, SMALL, seed, 60)
        slacks = [*reference.coverage_and_optimism(model, history, 0.005, lambda k: 0.45, cap=2)]
        slacks += [reference.potential(model, history, 0.005, constant) for constant in (2, 1)]
        for lemma, expected in zip(LINEAR, slacks, strict=True):
            assert_agrees(checked.sel(agent="lsvi", zeta=0, seed=seed, inequality=lemma), expected)


def test_eleanors_lemma_7():
    settings = [agents.Eleanor(beta, constraint="none", starts=4) for beta in (0.3, 3.0)]
    claims = [lemmas.feasibility, lemmas.start_optimism]
    checked = jl.verify({"e": settings}, SMALL, claims, seeds=2, episodes=40).isel(zeta=0, seed=0)
    assert checked["broken"].isel(inequality=0).values.tolist() == [True, False]
    for place, agent in enumerate(settings):
        model, history = replayed(agent, SMALL, 0, 40)
        run = checked.isel(agent=place)
        room = reference.feasibility(model, history, 0.1, lambda k, beta=agent.beta: beta)
        assert_agrees(run.isel(inequality=0), room)
        above = history.estimate - model.q[0].max(1)[history.states[:, 0]]
        assert run["slack"].values[1] == pytest.approx(above.min(), abs=1e-8)


def test_feasibility_needs_the_truth_within_the_bounds():
    arms = envs.from_arrays(np.eye(2), rewards=[0.6, 0.8])
    bounded = jl.grid(agents.Eleanor(9.0, constraint="both"), value_bound=[0.5, 0.75, 1])
    checked = jl.verify({"e": bounded}, arms, lemmas.feasibility, seeds=1, episodes=3)
    assert checked["slack"].values.ravel() == pytest.approx([0.5 - 0.8, 0.75 - 0.8, 1 - 0.8])


def test_cert_lsvi_ucbs_lemmas_at_its_own_margins_and_at_others():
    usual = agents.CertLSVIUCB(gamma=0.1)
    tight = dataclasses.replace(usual, value_margin=0.3, action_margin=0.4, stage_cap=True)
    claims = [lemmas.phase_size, lemmas.value_error, lemmas.certificate]
    checked = jl.verify({"usual": usual, "tight": tight}, SMALL, claims, seeds=3, episodes=100)
    assert checked["broken"].any(["agent", "zeta", "seed"]).all()
    assert checked["allowed"].values[0, 0, 0].tolist() == [0, 0.1, 0.1]
    for name, agent in (("usual", usual), ("tight", tight)):
        for seed in range(3):
            model, history = replayed(agent, SMALL, seed, 100)
            slacks = reference.of_phases(model, history, CertLSVIUCB(model.phi, **vars(agent)))
            for place, expected in enumerate(slacks):
                run = checked.sel(agent=name, zeta=0, seed=seed).isel(inequality=place)
                assert_agrees(run, expected)


@pytest.mark.exhaustive
@pytest.mark.optimised
def test_the_certificate_fails_at_the_theorems_own_constants_unless_stages_cap_the_values():
    chain = envs.from_arrays([[[1.0]]], [[[1.0]]], [[1.0]], horizon=3)
    both = jl.grid(agents.CertLSVIUCB.theory(1, 3), stage_cap=[False, True])
    data = jl.sweep({"cert": both}, chain, seeds=1, episodes=30_000_000)
    assert data["ok"].all()
    assert (data["failed_certificates"].values.ravel() > 0).tolist() == [True, False]


def test_the_certificate_claims_nothing_on_a_model_far_from_linear():
    claims = [lemmas.phase_size, lemmas.value_error, lemmas.certificate]
    checked = jl.verify({"c": agents.CertLSVIUCB()}, SMALL, claims, zeta=0.3, seeds=6, episodes=100)
    assert jl.report.breaks(checked)["verdict"].tolist()[1:] == ["holds", "untested"]
