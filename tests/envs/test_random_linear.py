"""The default family and its samplers."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxlinrl import InputError, envs
from jaxlinrl.envs.families import sampling
from jaxlinrl.envs.transitions import Factored
from tests.envs.models import assert_same_model, draw, optimal_q, tables

SEEDS = st.integers(0, 2**31 - 1)


@pytest.mark.parametrize(
    "family",
    [
        envs.RandomLinear(gap=0.3),
        pytest.param(envs.RandomLinear(3, 2, 4, 2, 0.5), marks=pytest.mark.slow),
    ],
)
@given(SEEDS)
def test_the_gap_is_exact_in_every_state_and_the_model_linear(family, seed):
    mdp = draw(family, 0, seed)
    q = np.sort(optimal_q(mdp), -1)
    np.testing.assert_allclose(q[..., -1] - q[..., -2], family.gap, atol=1e-12)
    for features, transitions, rewards in zip(*tables(mdp), strict=True):
        rows = features.reshape(-1, mdp.dim)
        targets = np.column_stack([rewards.ravel(), transitions.reshape(len(rows), -1)])
        np.testing.assert_allclose(rows @ np.linalg.lstsq(rows, targets)[0], targets, atol=1e-9)


@given(SEEDS, st.floats(0, 1))
def test_one_key_gives_one_base_and_one_perturbation_at_every_zeta(seed, zeta):
    base, between, full = (tables(draw(envs.RandomLinear(), z, seed)) for z in (0, zeta, 1))
    np.testing.assert_array_equal(between[0], base[0])
    assert set(np.unique(full[1])) == {0, 1}
    np.testing.assert_allclose(between[1], (1 - zeta) * base[1] + zeta * full[1], atol=1e-15)
    unclipped = (full[2] > 0) & (full[2] < 1)
    mixed = (1 - zeta) * base[2] + zeta * full[2]
    np.testing.assert_allclose(between[2][unclipped], mixed[unclipped], atol=1e-15)


@pytest.mark.parametrize(("target", "moved"), [("transitions", 1), ("rewards", 2)])
def test_only_what_is_asked_for_is_misspecified(target, moved):
    mdp = draw(envs.RandomLinear(misspecify=target, reward_noise=0.25), 0.2)
    base, both = (tables(draw(envs.RandomLinear(), zeta)) for zeta in (0, 0.2))
    for index, array in enumerate(tables(mdp)):
        np.testing.assert_allclose(array, (both if index == moved else base)[index], atol=1e-15)
    assert float(mdp.reward_noise) == 0.25


def test_one_key_gives_the_same_model_in_both_precisions():
    for seed in range(10):
        single = envs.RandomLinear()(jax.random.key(seed), 0.1)
        assert single.stage_features.dtype == np.float32
        assert_same_model(single, draw(envs.RandomLinear(), 0.1, seed), atol=1e-3)


def test_memory_is_linear_in_the_states():
    def numbers(states):
        mdp = jax.eval_shape(envs.RandomLinear(states, 10, 5, 16), jax.random.key(0), 0.1)
        assert isinstance(mdp.transitions, Factored)
        return sum(leaf.size for leaf in jax.tree.leaves(mdp))

    assert numbers(10_000) <= 10 * numbers(1000)


@pytest.mark.parametrize("zeta", [-0.1, 1.5, np.nan, "0.1", [0.1, 0.2]])
def test_zeta_must_be_one_number_from_0_to_1(zeta):
    with pytest.raises(InputError, match=r"zeta must be a number in \[0, 1\]"):
        envs.RandomLinear()(jax.random.key(0), zeta)


@pytest.mark.parametrize("concentration", [0.1, 0.3, 0.9])
def test_dirichlet_marginals_are_beta(x64, concentration):
    draws = np.asarray(dirichlet(jax.random.key(0), concentration))
    marginal = stats.beta(concentration, 3 * concentration)
    assert min(stats.kstest(column, marginal.cdf).pvalue for column in draws.T) > 1e-4
    assert (
        stats.kstest(draws[:, 0], stats.beta(1.1 * concentration, 3 * concentration).cdf).pvalue
        < 1e-4
    )
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(-1 / 3, abs=0.02)


@jax.jit
def dirichlet(key, concentration):
    return sampling.dirichlet(key, (20_000, 4), concentration)


def test_the_other_samplers_have_their_distributions():
    @jax.jit
    def sample(key):
        shape = (20_000,)
        heights = sampling.sphere(key, (*shape, 3))[:, 0]
        return (
            sampling.uniform(key, shape),
            sampling.normal(key, shape),
            heights,
            sampling.integers(key, shape, 7),
        )

    uniform, normal, heights, integers = map(np.asarray, sample(jax.random.key(1)))
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4
    assert stats.kstest(normal, "norm").pvalue > 1e-4
    assert stats.kstest(heights, stats.uniform(-1, 2).cdf).pvalue > 1e-4
    assert stats.chisquare(np.bincount(integers, minlength=7)).pvalue > 1e-4
