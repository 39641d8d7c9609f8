"""Changing a model: its features, its rewards' range, and perturbing it."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlinrl import InputError, agents, envs, simulate
from jaxlinrl.envs.transitions import Factored
from tests.envs.models import assert_same_model, draw, optimal_q, random_arrays, tables

FEATURES, TRANSITIONS, REWARDS = random_arrays(0)
MODEL = envs.from_arrays(FEATURES, TRANSITIONS, REWARDS, 3)


def low_rank_model(states, zeta=0.0):
    random = np.random.default_rng(0)
    mixture, anchors = (
        random.dirichlet(np.ones(3), (states, 2)),
        random.dirichlet(np.ones(states), 3),
    )
    jumps, rewards = random.integers(states, size=(states, 2)), mixture @ [0.1, 0.5, 0.9]
    return envs.from_factors(mixture, mixture, anchors, rewards, 2, jumps=jumps, zeta=zeta)


def test_aggregated_features_are_one_hot_in_the_group_and_action():
    features = envs.aggregated_features(["wet", "dry", "wet"], 2)
    np.testing.assert_array_equal(features, np.eye(4)[[[2, 3], [0, 1], [2, 3]]])
    np.testing.assert_array_equal(
        envs.aggregated_features(range(3), 2), envs.one_hot_features(3, 2)
    )


@pytest.mark.parametrize("states", [6, 20])
@pytest.mark.parametrize("zeta", [0.0, 0.3])
def test_low_rank_features_leave_the_least_squared_error(states, zeta, monkeypatch):
    monkeypatch.setattr("jaxlinrl.envs.features._MOST_EXACT_STATES", 10)
    mdp = low_rank_model(states, zeta)
    _, transitions, rewards = (array[0] for array in tables(mdp))
    table = np.column_stack([rewards.ravel(), transitions.reshape(2 * states, -1)])
    rows = envs.low_rank_features(mdp, 4).reshape(-1, 4)
    error = np.square(table - rows @ np.linalg.lstsq(rows, table)[0]).sum()
    assert error == pytest.approx(np.linalg.eigvalsh(table.T @ table)[:-4].sum(), abs=1e-9)
    assert np.linalg.norm(rows, axis=1).max() == pytest.approx(1)
    assert np.linalg.matrix_rank(rows) == (4 if zeta else 3)


def test_low_rank_features_follow_the_stage():
    mdp = envs.from_arrays(*random_arrays(1, stages=(2,)))
    features = envs.low_rank_features(mdp, 6)
    assert features.shape == (2, 3, 2, 6)
    for rows, rewards in zip(features.reshape(2, 6, 6), tables(mdp)[2].reshape(2, 6), strict=True):
        np.testing.assert_allclose(rows @ np.linalg.lstsq(rows, rewards)[0], rewards)


@pytest.mark.parametrize("scale", [1e-3, 50])
def test_normalising_divides_all_features_alike(scale):
    expected = FEATURES / np.linalg.norm(FEATURES, axis=-1).max()
    np.testing.assert_allclose(envs.normalize_features(scale * FEATURES), expected)
    np.testing.assert_allclose(jax.jit(envs.normalize_features)(scale * FEATURES), expected, 1e-5)


@pytest.mark.slow
def test_shorter_features_with_a_smaller_ridge_give_the_same_run(x64):
    def history(c, ridge):
        mdp = envs.with_features(MODEL, FEATURES / c)
        return simulate(agents.LSVIUCB(ridge=ridge), mdp, jax.random.key(0), 50, True).history

    whole, same, other = history(1, 0.5), history(3, 0.5 / 9), history(3, 0.5)
    np.testing.assert_array_equal(same.actions, whole.actions)
    np.testing.assert_allclose(same.estimate, whole.estimate, 1e-9)
    assert not np.allclose(other.estimate, whole.estimate)


@given(st.floats(0.1, 100), st.floats(-100, 100))
def test_rescaling_brings_rewards_into_range_and_scales_gaps_and_noise_alike(scale, shift):
    mdp = envs.from_arrays(FEATURES, TRANSITIONS, scale * REWARDS + shift, 3, reward_noise=1.0)
    scaled = envs.rescale_rewards(mdp)
    assert 0 <= tables(scaled)[2].min() <= tables(scaled)[2].max() <= 1
    gaps, scaled_gaps = (np.diff(optimal_q(each)) for each in (mdp, scaled))
    np.testing.assert_allclose(scaled_gaps, gaps * float(scaled.reward_noise), atol=1e-11)


def test_rescaling_leaves_a_model_that_is_in_range():
    assert_same_model(envs.rescale_rewards(MODEL), MODEL)


@given(st.integers(0, 10**6), st.floats(0, 1), st.sampled_from(["both", "rewards", "transitions"]))
def test_a_perturbed_model_moves_by_up_to_zeta(seed, zeta, target):
    family = envs.Perturbed(MODEL, target)
    assert_same_model(draw(family, 0, seed), MODEL)
    _, transitions, rewards = tables(draw(family, zeta, seed))
    jumps = tables(draw(family, 1, seed))[1]
    np.testing.assert_allclose(
        transitions[0], (1 - zeta) * TRANSITIONS + zeta * jumps[0], atol=1e-15
    )
    assert (jumps.max(-1) == 1).all() == (target != "rewards")
    assert np.abs(rewards[0] - REWARDS).max() <= (zeta + 1e-15) * (target != "transitions")
    assert 0 <= rewards.min() <= rewards.max() <= 1
    if zeta > 1e-6 and target != "transitions":
        assert (rewards[0] != REWARDS).all()


def test_jumps_land_on_each_reachable_state_and_no_other():
    swap = np.repeat(np.eye(3)[[2, 1, 0]][:, None], 2, 1)
    family = envs.Perturbed(envs.from_arrays(FEATURES, swap, 5 * REWARDS - 9, 3, [1, 0, 0]))
    drawn = [tables(draw(family, 1, seed)) for seed in range(5)]
    assert {int(s) for _, moves, _ in drawn for s in moves.argmax(-1).ravel()} == {0, 2}
    assert all(rewards.max() < -3 for _, _, rewards in drawn)


@pytest.mark.parametrize("own", [0.0, 0.2])
def test_a_perturbed_factored_model_stays_factored(own):
    mdp = low_rank_model(6, own)
    moved = draw(envs.Perturbed(mdp), 0.25)
    assert isinstance(moved.transitions, Factored)
    added = tables(moved)[1] - 0.75 * tables(mdp)[1]
    np.testing.assert_allclose(np.sort(added)[0, 0, 0], [0, 0, 0, 0, 0, 0.25], atol=1e-15)


def test_perturbed_is_a_pytree_whose_arrays_are_data():
    drawn = jax.jit(lambda family, key: family(key, 0.1))(envs.Perturbed(MODEL), jax.random.key(0))
    assert_same_model(drawn, draw(envs.Perturbed(MODEL), 0.1), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: envs.one_hot_features(10_000, 10), r"would need 80\.0 GB"),
        (lambda: low_rank_model(20_000).dense_transitions(), r"would need 12\.8 GB"),
        (
            lambda: envs.from_arrays(
                np.zeros((30_000, 1, 1)),
                np.broadcast_to(0.0, (30_000, 1, 30_000)),
                np.zeros((30_000, 1)),
                2,
            ),
            r"would need 7\.2 GB",
        ),
        (lambda: envs.aggregated_features([[0, 1]], 2), "one label per state"),
        (lambda: envs.low_rank_features(MODEL, 7), "dim must be at most 6"),
        (lambda: envs.normalize_features([np.nan]), "finite numbers"),
        (lambda: envs.with_features(MODEL, FEATURES[:2]), r"must have shape \[3, 2, d\]"),
        (lambda: envs.with_features(MODEL, 9 * FEATURES), "normalize_features.*λ/c²"),
        (lambda: envs.rescale_rewards(envs.Chain()), "Expected an MDP, not Chain"),
        (lambda: envs.Perturbed(envs.Chain()), "one MDP, not Chain"),
        (lambda: envs.Perturbed(MODEL, "all"), "Choose from: both, rewards, transitions"),
    ],
)
def test_bad_input_gets_one_message(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_size_limit_is_a_setting(monkeypatch):
    monkeypatch.setenv("JAXLINRL_MAX_MODEL_GB", "0.001")
    with pytest.raises(InputError, match=r"would need 8\.0 MB .* limit of 1\.0 MB"):
        envs.one_hot_features(100, 10)
