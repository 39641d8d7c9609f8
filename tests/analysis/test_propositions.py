"""The analysis recovers what the papers prove."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxlinrl import analysis, envs
from tests.analysis.models import draw
from tests.envs.models import optimal_q, random_arrays, tables

ZERO = (0, 0)
LINEAR = [envs.RandomLinear(), envs.UniSoftPair(unisoft=False), envs.LinearBandit()]


def some_policies(mdp, count=5):
    random, shape = np.random.default_rng(0), (mdp.horizon, mdp.states)
    for _ in range(count):
        yield random.integers(mdp.actions, size=shape)
        yield random.dirichlet(np.ones(mdp.actions), shape)


@pytest.mark.parametrize("family", LINEAR, ids=lambda family: type(family).__name__)
def test_a_linear_mdp_has_no_bellman_error_and_linear_values(family):
    """Propositions 3 and 4, forwards."""
    mdp = draw(family)
    assert analysis.misspecification(mdp) == (ZERO, ZERO)
    assert analysis.inherent_bellman_error(mdp) == ZERO
    assert {analysis.policy_value_error(mdp, policy) for policy in some_policies(mdp)} == {ZERO}


def test_the_chain_has_both_without_being_a_linear_mdp():
    """Propositions 3 and 4, backwards."""
    mdp = draw(envs.Chain())
    assert analysis.misspecification(mdp) == (ZERO, pytest.approx((0.5, 0.5)))
    assert analysis.inherent_bellman_error(mdp) == ZERO
    policies = [*some_policies(mdp), *(np.full(mdp.states, action) for action in range(3))]
    assert {analysis.policy_value_error(mdp, policy) for policy in policies} == {ZERO}


def test_no_bellman_error_does_not_make_values_linear():
    """Proposition 5, forwards."""
    mdp = draw(envs.TwinChains())
    assert analysis.inherent_bellman_error(mdp) == ZERO
    assert analysis.policy_value_error(mdp, [1, 0]) == pytest.approx((0.5, 0.5))
    assert analysis.policy_value_error(mdp, [1, 1]) == ZERO


def test_linear_values_do_not_rule_out_bellman_error():
    """Proposition 5, backwards: I = D."""
    mdp = draw(envs.SignChain())
    for actions in itertools.product(range(2), repeat=3):
        assert analysis.policy_value_error(mdp, np.array(actions)[:, None]) == ZERO
    assert analysis.inherent_bellman_error(mdp) == pytest.approx((3, 3))
    assert analysis.inherent_bellman_error(mdp, value_bound=0.7) == pytest.approx((0.7, 0.7))


@given(st.integers(0, 10**6))
def test_the_running_approximant_obeys_lemma_6(seed):
    mdp = envs.from_arrays(*random_arrays(seed, stages=(3,)))
    found, (features, transitions, rewards) = analysis.best_approximant(mdp), tables(mdp)
    q = np.einsum("hsad,hd->hsa", features, found.theta)
    following = np.vstack([q[1:].max(-1), np.zeros(3)])
    backups = rewards + np.einsum("hsat,ht->hsa", transitions, following)
    np.testing.assert_allclose(found.residuals, np.abs(q - backups).max((1, 2)), atol=1e-9)
    np.testing.assert_allclose(found.errors, np.abs(q - optimal_q(mdp)).max((1, 2)), atol=1e-9)
    assert found.exact
    assert (found.errors <= np.cumsum(found.residuals[::-1])[::-1] + 1e-9).all()


def test_the_running_approximant_is_within_the_bellman_error_of_each_stage():
    mdp = draw(envs.RandomLinear(), 0.1)
    found, error = analysis.best_approximant(mdp), analysis.inherent_bellman_error(mdp)
    assert (found.errors > 0).all()
    assert (found.errors <= np.array([2, 1]) * error.upper).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [*LINEAR, envs.NeedleBandit(), envs.UnitBallBandit(), envs.RareContextBandit()],
    ids=lambda family: type(family).__name__,
)
@settings(max_examples=3)
@given(st.integers(0, 10**6))
def test_measured_zeta_grows_with_the_zeta_asked_for_and_never_passes_it(family, seed):
    asked = np.array([0, 0.05, 0.1, 0.25])
    measured = [analysis.misspecification(draw(family, zeta, seed)).zeta for zeta in asked]
    assert all(bounds.exact for bounds in measured)
    uppers = np.array([bounds.upper for bounds in measured])
    assert (uppers <= asked).all()
    assert (np.diff(uppers) > 0).all()


def test_the_lower_bound_mdp_has_a_bellman_error_of_at_most_zeta():
    assert analysis.inherent_bellman_error(draw(envs.LowerBoundMDP())) == ZERO
    error = analysis.inherent_bellman_error(draw(envs.LowerBoundMDP(), 0.05))
    assert 0 < error.lower <= error.upper <= 0.05


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_one_representation_is_unisoft_and_the_other_is_not(seed):
    mdp = draw(envs.UniSoftPair(), 0, seed)
    spanning = analysis.unisoft(mdp)
    blind = analysis.unisoft(draw(envs.UniSoftPair(unisoft=False), 0, seed))
    assert (spanning.holds, blind.holds, spanning.unique) == (True, False, True)
    assert (blind.optimal_ranks.tolist(), blind.ranks.tolist()) == ([3, 3], [6, 6])
    chances, least = np.asarray(mdp.initial)[0], []
    for features, transitions, _, q in zip(*tables(mdp), optimal_q(mdp), strict=True):
        taken = np.arange(mdp.states), q.argmax(1)
        least.append(np.linalg.eigvalsh(features[taken].T * chances @ features[taken])[0])
        chances = chances @ transitions[taken]
    assert spanning.eigenvalue == pytest.approx(min(least), rel=1e-6)
