"""Behaviour that only shows after many episodes."""

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import LSVIUCB, CertLSVIUCB
from tests.core.models import case

pytestmark = pytest.mark.slow


@pytest.mark.optimised
def test_regret_stops_when_the_gap_is_large():
    family, at = jl.envs.RandomLinear(gap=0.3), [100_000, 200_000]
    data = jl.sweep({"cert": CertLSVIUCB()}, family, zeta=[0], seeds=128, episodes=at[1], at=at)
    assert data["ok"].all()
    assert (data["regret"].diff("episode") == 0).mean() >= 0.85


@pytest.mark.optimised
@pytest.mark.parametrize(
    "agent", [case(CertLSVIUCB(), usual=True), case(LSVIUCB(), usual=False)], ids=["cert", "lsvi"]
)
def test_float32_agrees_with_float64(agent):
    def final(precision):
        options = {"zeta": [0.1], "seeds": 32, "episodes": 100_000, "precision": precision}
        data = jl.sweep({"agent": agent}, jl.envs.RandomLinear(), **options)
        assert data["ok"].all()
        return data["regret"].isel(episode=-1).values.ravel()

    narrow, wide = final("float32"), final("float64")
    assert np.median(np.abs(narrow / wide - 1)) < 0.02
    assert narrow.mean() == pytest.approx(wide.mean(), rel=0.05)


def test_float32_says_when_it_runs_out_and_leaves_the_model_intact():
    with jax.enable_x64(True):
        mdp = jl.envs.RandomLinear()(jax.random.key(0), 0.0)

    def run(ridge):
        agent = CertLSVIUCB(ridge=ridge)
        return jl.simulate(agent, mdp, jax.random.key(0), 20_000, precision="float32")

    assert run(0.01).regret.dtype == np.float32
    assert run(0.01).ok
    assert not run(1e-12).ok
    assert mdp.features.dtype == np.float64
