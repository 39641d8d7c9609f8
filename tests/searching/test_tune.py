"""Tuning over ranges."""

import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import jaxlinrl as jl
from jaxlinrl.cli import app
from jaxlinrl.searching import noisy
from jaxlinrl.searching.hyperparameters import Range
from jaxlinrl.sweeps.execution import placing
from tests.sweep_helpers import Greedy, bandits

QUICK = {"episodes": 100, "budget": 48, "seeds": 4}
TABLE = {
    "model": "tests.sweep_helpers:bandits",
    "episodes": 100,
    "tuning": {"budget": 48, "seeds": 4},
    "agents": {"a": {"type": "tests.sweep_helpers:Greedy", "tune": {"noise": [0.01, 100]}}},
}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_lsvi_ucb_gets_under_30_on_fresh_seeds():
    family = jl.envs.RandomLinear()
    agent = jl.tune(jl.agents.LSVIUCB(), family, beta=(0.01, 10), ridge=(1e-4, 10), zeta=0.1)
    data = jl.sweep({"a": [jl.agents.LSVIUCB(), agent]}, family, zeta=0.1, seeds=256)
    before, after = jl.report.summary(data)["mean"]
    assert after < 30 < before


@pytest.mark.parametrize("size", [1, 3])
def test_the_minimum_of_a_noisy_bowl_with_a_failing_side(size):
    def score(points, noise):
        calls.append(noise)
        values = np.square(points - 0.3).sum(1) + np.random.default_rng(noise).normal(0, 1e-3, 8)
        return np.where(points[:, 0] > 0.5, np.inf, values)

    calls, state = [], np.random.get_state()[1].copy()
    point, _ = noisy.minimise(score, size, 32, np.random.default_rng(0), None)
    np.testing.assert_allclose(point, 0.3, atol=0.05)
    assert len(calls) == 32
    assert not {*calls[-8:]} & {*calls[:-8]}
    np.testing.assert_array_equal(np.random.get_state()[1], state)


@given(st.floats(-5, 5), st.floats(1e-6, 1e3), st.floats(0, 1))
def test_a_value_stays_in_its_range_and_near_its_place(low, width, share):
    each = Range(low if abs(low) > 1e-9 else 0.0, low + width, False)
    assert each.low <= each.at(share) <= each.high
    assert each.share(each.at(share)) == pytest.approx(share, abs=0.06)


@pytest.mark.slow
def test_seeds_are_its_own_and_every_way_in_agrees(monkeypatch):
    seeds, on_devices = [], placing._on_devices

    def watched(how):
        return lambda *given: seeds.extend(given[2].tolist()) or on_devices(how)(*given)

    monkeypatch.setattr(placing, "_on_devices", watched)
    agent = jl.tune(Greedy(50), bandits, noise=(0.01, 100), **QUICK)
    assert min(seeds) >= 10**8  # the most that a sweep can have
    assert len(seeds) >= 48 * 4
    assert 0.05 < agent.noise < 5
    assert jl.read_experiment(TABLE)["agents"]["a"].settings == (("", agent),)
    flags = "--agent 'a b=tests.sweep_helpers:Greedy' --model tests.sweep_helpers:bandits"
    flags += " --tune noise=0.01,100 --episodes 100 --budget 48 --seeds 4"
    done = CliRunner().invoke(app, ["tune", *shlex.split(flags)], catch_exceptions=False)
    given = jl.tune(Greedy(), bandits, noise=(0.01, 100), **QUICK)
    assert done.stdout.endswith(f"--set 'a b.noise={given.noise}'\n")


@pytest.mark.slow
def test_a_winner_at_an_edge_is_reported():
    with pytest.warns(UserWarning, match="lower edge of its range"):
        jl.tune(Greedy(), bandits, noise=(1, 20), episodes=100, budget=128, seeds=4)
    assert Range(0.0, 1.0, False).edge(0.0) is None


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({}, "nothing to tune"),
        ({"bta": (0, 1)}, "Did you mean 'beta'"),
        ({"beta": (1, 0.1)}, "the lower first"),
        ({"beta": [0.1, 1, 10]}, "two finite numbers"),
        ({"beta": "0,1"}, "two finite numbers"),
        ({"growing": (0, 1)}, "use a grid"),
        ({"ridge": (0, 1)}, "ridge must be above 0"),
        ({"beta": (0, 1), "budget": 8}, "budget must be at least 24"),
    ],
)
def test_bad_ranges(ranges, message):
    with pytest.raises(jl.InputError, match=message):
        jl.tune(jl.agents.LSVIUCB(), bandits, **ranges)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tuning": {"budgt": 3}}, "Did you mean 'budget'"),
        ({"agents": {"UCBVI": {"tune": [0, 1]}}}, "tune must be ranges"),
        ({"agents": {"UCBVI": {"beta": 1, "tune": {"beta": [0, 1]}}}}, "both a value and a range"),
        ({"agents": {"UCBVI": {"tune": {"beta": 1}}}}, "Tuning 'UCBVI': The range of beta"),
        ({"seeds": 0}, "seeds must be at least 1"),
    ],
)
def test_a_bad_file_is_refused_before_any_tuning(changes, message, monkeypatch):
    monkeypatch.delattr(placing, "_on_devices")
    with pytest.raises(jl.InputError, match=message):
        jl.read_experiment(TABLE | changes)
