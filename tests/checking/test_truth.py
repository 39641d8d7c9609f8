"""`step.truth`: a family's own parameters, or else the best approximant that SciPy finds."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlinrl as jl
from jaxlinrl._base.feature_forms import OneHot
from jaxlinrl.envs.mdp import Accompanied
from jaxlinrl.envs.truth import parameters
from tests.core.models import random_model

NAMES = ("theta", "mu", "weights", "q", "bellman_error", "reward_error", "transition_error")
truth_of = jax.jit(lambda mdp: parameters(mdp, NAMES))
FAMILY = jl.envs.RandomLinear(states=4, actions=3, horizon=2, dim=3)


@pytest.mark.parametrize("features", ["simplex", "unit-norm", "one-hot"])
@given(seed=st.integers(0, 10**6), repeated=st.booleans())
def test_a_fixed_models_truth_is_its_best_approximant(features, seed, repeated):
    with jax.enable_x64(True):
        mdp = random_model(seed, 4, 3, 2, 3, features, initial=[0.5, 0.5, 0, 0])
        if repeated and features != "one-hot":  # the features then have rank 2
            mdp = jl.envs.with_features(mdp, np.asarray(mdp.features)[0][..., [0, 0, 1]] / 2)
        assert isinstance(mdp.stage_features, OneHot) == (features == "one-hot")
        found = jax.device_get(truth_of(mdp))
        phi, rewards, moves = map(np.asarray, (mdp.features, mdp.rewards, mdp.dense_transitions()))
    assert found["bellman_error"][1] == pytest.approx(
        jl.analysis.best_approximant(mdp).residuals[1]
    )
    assert found["reward_error"] == pytest.approx(jl.analysis.misspecification(mdp).rewards.upper)
    backup = (rewards[0] + moves[0] @ (phi[1] @ found["weights"][1]).max(1))[:2]
    first = dataclasses.replace(
        mdp, horizon=1, stage_rewards=np.pad(backup, ((0, 2), (0, 0)))[None]
    )
    first = dataclasses.replace(first, transitions=type(mdp.transitions)(moves[:1]))
    assert found["bellman_error"][0] == pytest.approx(
        np.abs(phi[0, :2] @ found["weights"][0] - backup).max()
    )
    assert found["bellman_error"][0] == pytest.approx(
        jl.analysis.best_approximant(first).residuals[0], abs=1e-8
    )
    fitted = phi[0, :2] @ found["mu"][0]
    assert np.einsum("sad,sat->dt", phi[0, :2], fitted - moves[0, :2]) == pytest.approx(0, abs=1e-9)
    assert found["transition_error"] == pytest.approx(
        np.abs(fitted - moves[0, :2]).sum(-1).max() / 2
    )


@given(seed=st.integers(0, 10**6), zeta=st.floats(0.01, 0.5))
def test_a_familys_truth_is_that_of_its_exact_model(seed, zeta):
    with jax.enable_x64(True):
        base, drawn = (FAMILY(jax.random.key(seed), each) for each in (0.0, zeta))
        exact, found = (
            jax.device_get(truth_of(Accompanied.of(x, base=base))) for x in (base, drawn)
        )
        phi, q = np.asarray(base.features), np.asarray(jl.solve(base).q)
        moves = np.asarray(base.dense_transitions())
    assert exact["q"] == pytest.approx(q)
    assert np.einsum("hsad,hdt->hsat", phi, found["mu"]) == pytest.approx(moves)
    assert found["theta"] == pytest.approx(exact["theta"])
    assert max(exact["reward_error"], exact["transition_error"]) < 1e-10
    assert 0 < found["reward_error"] <= zeta
    assert 0 < found["transition_error"] <= zeta + 1e-12


def test_a_base_that_is_not_linear_is_ignored(x64):
    mdp, other = (random_model(seed, 4, 3, 2, 3) for seed in (0, 1))
    ours, alone = truth_of(Accompanied.of(mdp, base=other)), truth_of(mdp)
    for name in NAMES:
        np.testing.assert_allclose(ours[name], alone[name], atol=1e-9)
