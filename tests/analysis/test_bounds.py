"""The bounds hold the values that slow, plain methods find."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from jaxlinrl import InputError, analysis, envs
from tests.analysis.models import draw
from tests.envs.models import random_arrays, tables

SEEDS = st.integers(0, 10**6)
NO_TIME = 1e-9


def worst_row(features, targets):
    """min over W of the largest L1 norm of a row of features·W − targets, by listing signs."""
    rows = features.reshape(-1, features.shape[-1])
    targets = targets.reshape(len(rows), -1)
    signs = np.array(list(itertools.product([-1, 1], repeat=targets.shape[1])))
    left = np.kron(rows, signs)
    cost = np.append(np.zeros(left.shape[1]), 1)
    constraints = np.column_stack([left, -np.ones(len(left))])
    return linprog(cost, constraints, (targets @ signs.T).ravel(), bounds=(None, None)).fun


def holds(bounds, value):
    return bounds.lower - 1e-7 <= value <= bounds.upper + 1e-7


@given(SEEDS, st.booleans())
def test_measured_zeta_is_the_optimum_of_its_programs(seed, aggregated):
    features, transitions, rewards = random_arrays(seed, states=4)
    features = envs.aggregated_features([0, 0, 0, 1], 2) if aggregated else features
    mdp = envs.from_arrays(features, transitions, rewards, 2)
    expected = worst_row(features, rewards), worst_row(features, transitions) / 2
    for bounds, value in zip(analysis.misspecification(mdp), expected, strict=True):
        assert bounds == pytest.approx((value, value), abs=1e-7)
    assert all(map(holds, analysis.misspecification(mdp, seconds=NO_TIME), expected))


def test_a_fit_of_many_rows_is_exact():
    features, transitions, rewards = random_arrays(0, states=1, actions=3000, dim=6)
    rewards = rewards**8
    found = analysis.misspecification(envs.from_arrays(features, transitions, rewards, 1)).rewards
    assert found == pytest.approx((worst_row(features, rewards),) * 2, abs=1e-7)


@pytest.mark.slow
def test_a_factored_model_measures_as_its_table():
    factored = draw(envs.RandomLinear(states=70, dim=3), 0.2)
    dense = envs.from_arrays(*tables(factored))
    measured = [np.ravel(analysis.misspecification(mdp)) for mdp in (factored, dense)]
    np.testing.assert_allclose(*measured, atol=1e-7)
    np.testing.assert_allclose(measured[0][2:], 0.1)


@pytest.mark.slow
@settings(max_examples=8)
@given(SEEDS)
def test_the_bellman_error_is_near_that_of_the_worst_parameter_on_a_grid(seed):
    features, transitions, rewards = random_arrays(seed)
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    q = np.einsum("sad,dn->nsa", features, np.stack([np.cos(angles), np.sin(angles)]))
    values = (2 * q / np.abs(q).max((1, 2), keepdims=True)).max(-1)
    worst = max(worst_row(features, rewards + transitions @ v) for v in [np.zeros(3), *values])
    mdp = envs.from_arrays(features, transitions, rewards, 2)
    found = analysis.inherent_bellman_error(mdp)
    assert worst <= found.upper + 1e-7
    assert found.lower == pytest.approx(worst, rel=0.1)
    hurried = analysis.inherent_bellman_error(mdp, seconds=NO_TIME)
    assert hurried.lower <= found.lower + 1e-7 <= hurried.upper + 2e-7


def test_only_reachable_states_count_and_the_last_stages_transitions_do_not():
    line = np.repeat(np.eye(3)[[1, 2, 2]][:, None], 2, 1)
    rewards = [[0.5, 0.5], [0.5, 0.5], [0.1, 0.9]]

    def measure(horizon):
        mdp = envs.from_arrays(np.ones((3, 2, 1)), line, rewards, horizon, [1, 0, 0])
        return analysis.misspecification(mdp).zeta

    assert measure(2) == (0, 0)
    assert measure(3) == pytest.approx((0.4, 0.4))


def test_a_float32_model_is_exactly_linear_to_its_own_precision():
    mdp = jax.jit(lambda key: envs.RandomLinear()(key, 0.0))(jax.random.key(0))
    found = analysis.describe(mdp)
    assert found.misspecification.zeta == found.bellman_error == (0, 0)
    assert not found.approximant.errors.any()


def test_features_that_are_all_zero_are_measured():
    _, transitions, rewards = random_arrays(0)
    found = analysis.describe(envs.from_arrays(np.zeros((3, 2, 2)), transitions, rewards, 2))
    assert found.bellman_error == pytest.approx((rewards.max(),) * 2)
    assert found.misspecification.transitions == pytest.approx((0.5, 0.5))


def test_the_ratio_and_rates_are_the_papers_formulas():
    found = analysis.describe(draw(envs.RandomLinear(), 0.1), episodes=10_000)
    measured, error, gap = found.misspecification, found.bellman_error.upper, found.gap
    zeta = max(measured.rewards.upper, 2 * measured.transitions.upper)
    assert found.ratio.upper == pytest.approx(zeta * 8**0.5 * 2**2 / gap)
    assert found.rates["Cert-LSVI-UCB"][1:] == (pytest.approx(8**3 * 2**5 / gap), "ζ·√d·H²/Δ < 1")
    assert found.rates["LSVI-UCB"][1:] == (pytest.approx(8**3 * 2**5 / gap * np.log(1e4)), "ζ = 0")
    assert found.rates["ELEANOR"][1:] == (
        pytest.approx(2 * 16 * 100 + 2 * 8**0.5 * error * 1e4),
        "",
    )
    assert not any(
        rate.unmet for rate in analysis.describe(draw(envs.UniSoftPair())).rates.values()
    )


def test_the_ratio_reads_transitions_in_the_l1_norm():
    found = analysis.describe(draw(envs.RandomLinear(misspecify="transitions"), 0.1))
    distance = 2 * found.misspecification.transitions.upper
    assert found.ratio.upper == pytest.approx(distance * 8**0.5 * 2**2 / found.gap)


@pytest.mark.parametrize(
    ("length", "linear", "eleanor"),
    [
        (1, "", ""),
        (0.9, "‖μ(S)‖ ≤ √d", ""),
        (0.1, "‖θ‖ ≤ √d, ‖μ(S)‖ ≤ √d", "‖θ*_t‖ ≤ D·√d_t"),
    ],
)
def test_short_features_break_the_bounds_on_norms(length, linear, eleanor):
    """θ = (0.2, 0.6)/length, μ(S) = (1, 1)/length, and θ*₁ = (0.8, 1.2)/length."""
    mdp = envs.from_arrays(length * np.eye(2)[None], [[[1.0], [1.0]]], [[0.2, 0.6]], horizon=2)
    unmet = {name: rate.unmet for name, rate in analysis.describe(mdp).rates.items()}
    assert (unmet["Cert-LSVI-UCB"], unmet["LSVI-UCB"]) == (linear, linear)
    assert unmet["ELEANOR"] == eleanor


def test_what_does_not_fit_in_the_time_is_said_to_be_skipped():
    assert "Skipped: a linear program" in str(
        analysis.describe(draw(envs.RandomLinear(), 0.1), seconds=NO_TIME)
    )
    wide = envs.from_arrays(
        np.full((1, 1500, 1000), 0.01), np.ones((1, 1500, 1)), np.zeros((1, 1500)), 1
    )
    found = analysis.describe(wide, seconds=0.5)
    assert (found.value, found.misspecification) == (0, None)
    assert "Skipped: everything that depends on the features" in str(found)
    with pytest.raises(InputError, match="would take about 3 s"):
        analysis.misspecification(wide, seconds=0.5)


MODEL = envs.from_arrays(*random_arrays(0), horizon=2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.describe(envs.Chain()), "Expected an MDP"),
        (lambda: jax.jit(analysis.unisoft)(MODEL), "outside jit and vmap"),
        (lambda: analysis.describe(MODEL, seconds=0), "seconds must be a number above 0"),
        (lambda: analysis.describe(MODEL, episodes=0), "episodes must be at least 1"),
        (lambda: analysis.inherent_bellman_error(MODEL, -1), "value_bound must be"),
        (lambda: analysis.policy_value_error(MODEL, [0, 1]), r"must have shape \[3\] or \[2, 3\]"),
        (lambda: analysis.policy_value_error(MODEL, [0, 1, 2]), "from 0 to 1"),
        (lambda: analysis.policy_value_error(MODEL, np.ones((3, 2))), "sum to 1"),
    ],
)
def test_bad_input_gets_one_message(call, message):
    with pytest.raises(InputError, match=message):
        call()
