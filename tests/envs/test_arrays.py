"""Models from arrays: shapes, digits, messages, and planning on them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlinrl import InputError, envs
from jaxlinrl.envs.checks import check_model, faults_of
from tests.envs.models import optimal_q, random_arrays

FEATURES, TRANSITIONS, REWARDS = random_arrays(0)
GOOD = {"features": FEATURES, "transitions": TRANSITIONS, "rewards": REWARDS, "horizon": 2}


def changed(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": FEATURES[0]}, r"features must have shape \[S, A, d\]"),
        ({"features": FEATURES[..., :0]}, "no empty axis"),
        ({"features": [[[1.0], [1.0, 0.0]]]}, "rows differ in length"),
        (
            {"transitions": TRANSITIONS.transpose(1, 0, 2)},
            r"transitions must have shape \[3, 2, 3\]",
        ),
        ({"rewards": REWARDS.T}, r"rewards must have shape \[3, 2\]"),
        ({"rewards": REWARDS.astype(str)}, "rewards must hold real numbers"),
        (
            {"rewards": np.stack([REWARDS] * 3)},
            "horizons disagree .2 from horizon=, 3 from rewards",
        ),
        ({"horizon": None}, "pass horizon="),
        ({"horizon": 0}, "horizon must be at least 1"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"rewards": changed(REWARDS, (1, 0), np.nan)}, r"rewards\[1, 0\] is nan"),
        ({"features": changed(FEATURES, (2, 1, 0), np.inf)}, r"features\[2, 1, 0\] is inf"),
        ({"features": changed(FEATURES, (2, 1), [1, 0.1])}, r"\[2, 1\] has norm 1.00.*normalize_f"),
        ({"transitions": changed(TRANSITIONS, (0, 1), 0.3)}, r"transitions\[0, 1\] sums to 0.9,"),
        ({"transitions": changed(TRANSITIONS, (0, 1), [1.5, -0.5, 0])}, r"\[0, 1, 1\] is -0.5"),
        ({"transitions": changed(TRANSITIONS, (0, 1, 2), np.nan)}, r"\[0, 1, 2\] is nan"),
        ({"initial": [0.5, 0.5]}, r"initial must have shape \[3\]"),
        ({"initial": [0.5, 0.5, 0.5]}, "initial sums to 1.5"),
        ({"reward_noise": -1}, "reward_noise is -1"),
        ({"reward_noise": [1, 2]}, "reward_noise must be one number"),
    ],
)
def test_bad_arrays_get_one_message(change, message):
    with pytest.raises(InputError, match=message):
        envs.from_arrays(**GOOD | change)


def test_rewards_are_refused_only_for_an_agent_with_a_range():
    mdp = envs.from_arrays(**GOOD | {"rewards": changed(REWARDS, (1, 1), -2)})
    with pytest.raises(InputError, match=r"rewards\[1, 1\] is -2.*\[0, 1\].*rescale_rewards"):
        check_model(mdp, (0, 1))


def test_a_traced_model_is_flagged_instead():
    @jax.jit
    def sound(transitions):
        return faults_of(envs.from_arrays(FEATURES, transitions, REWARDS, 2)) == 0

    assert sound(TRANSITIONS)
    assert not sound(0.9 * TRANSITIONS)


def test_float64_digits_are_kept_outside_a_float64_scope():
    mdp = envs.with_features(envs.from_arrays(**GOOD, reward_noise=0.1), FEATURES / 3)
    assert envs.solve(mdp).q.dtype == np.float32
    np.testing.assert_array_equal(mdp.features[...], np.stack([FEATURES / 3] * 2), strict=True)
    np.testing.assert_array_equal(mdp.dense_transitions(), np.stack([TRANSITIONS] * 2), strict=True)
    assert float(mdp.reward_noise) == 0.1
    with jax.enable_x64(True):
        np.testing.assert_allclose(envs.solve(mdp).q, optimal_q(mdp), rtol=1e-14)


def test_unit_vectors_in_float32_are_accepted():
    rows = np.random.default_rng(0).normal(size=(3, 2, 40)).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=-1, keepdims=True)
    assert np.linalg.norm(rows.astype(float), axis=-1).max() > 1 + 1e-9
    mdp = envs.from_arrays(**GOOD | {"features": rows})
    np.testing.assert_allclose(np.asarray(mdp.features)[0], rows, atol=1e-6)


def test_stationary_arrays_are_stored_once():
    mdp = envs.from_arrays(FEATURES, TRANSITIONS, np.stack([REWARDS] * 50))
    assert mdp.features.shape == (50, 3, 2, 2)
    assert (len(mdp.stage_features), len(mdp.transitions.probabilities)) == (1, 1)


@given(st.integers(0, 10**6))
def test_solve_is_backward_induction(seed):
    mdp = envs.from_arrays(*random_arrays(seed, stages=(3,)))
    with jax.enable_x64(True):
        best = jax.tree.map(np.asarray, envs.solve(mdp))
    q = optimal_q(mdp)
    np.testing.assert_allclose(best.q, q, rtol=1e-13)
    np.testing.assert_allclose(best.v, q.max(-1), rtol=1e-13)
    assert best.gap == pytest.approx(np.ptp(q, axis=-1).min(), abs=1e-13)


def test_the_gap_passes_over_ties_and_unreachable_states(x64):
    stay = np.repeat(np.eye(3)[:, None], 2, 1)
    rewards = [[0.5, 0.5 + 1e-12], [0.2, 0.6], [0.5, 0.51]]

    def gap(initial):
        return envs.solve(envs.from_arrays(FEATURES, stay, rewards, 2, initial)).gap

    assert gap([0.5, 0.5, 0]) == pytest.approx(0.4)
    assert gap([[0, 1, 0], [0, 0, 1]]) == pytest.approx(0.01)
    assert gap([1, 0, 0]) == np.inf


def factors(seed, states=5):
    random = np.random.default_rng(seed)
    mixture = random.dirichlet(np.ones(3), (states, 2))
    return {
        "features": mixture,
        "mixture": mixture,
        "anchors": random.dirichlet(np.ones(states), (4, 3)),
        "rewards": random.random((states, 2)),
        "jumps": random.integers(states, size=(states, 2)),
        "zeta": random.random(),
    }


@jax.jit
def answers_of(mdp, values, mass):
    moves, actions = mdp.transitions, jnp.array([0, 1, 1, 0, 1])
    return (
        *envs.solve(mdp),
        moves.expect_under(2, actions, values),
        moves.expect_at(1, 3, 1, values),
        moves.push(3, mass),
    )


@given(st.integers(0, 10**6))
def test_a_factored_model_behaves_as_its_table(seed):
    parts = factors(seed)
    table = np.einsum("sar,hrt->hsat", parts["mixture"], parts["anchors"])
    table = (1 - parts["zeta"]) * table + parts["zeta"] * np.eye(5)[parts["jumps"]]
    factored = envs.from_factors(**parts)
    dense = envs.from_arrays(parts["features"], table, parts["rewards"])
    np.testing.assert_allclose(factored.dense_transitions(), table, atol=1e-15)
    with jax.enable_x64(True):
        answers = [answers_of(m, np.arange(5.0), parts["rewards"]) for m in (factored, dense)]
    for ours, theirs in zip(*answers, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-13)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"anchors": np.full((2, 5), 0.2)}, r"anchors must have shape \[3, 5\]"),
        ({"anchors": np.full((4, 3, 5), 0.3)}, r"anchors\[0, 0\] sums to 1.5"),
        ({"mixture": np.ones((5, 2, 3))}, r"mixture\[0, 0\] sums to 3"),
        ({"jumps": np.full((5, 2), 5)}, r"jumps\[0, 0\] is 5"),
        ({"jumps": np.full((5, 2), 0.5)}, "jumps must hold whole numbers"),
        ({"jumps": None}, "pass jumps="),
        ({"zeta": 1.5}, r"zeta must be a number in \[0, 1\]"),
    ],
)
def test_bad_factors_get_one_message(change, message):
    with pytest.raises(InputError, match=message):
        envs.from_factors(**factors(0) | change)
