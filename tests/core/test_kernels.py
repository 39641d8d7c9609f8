"""The public kernels, against NumPy and the poster's transcription."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxlinrl import InputError, kernels
from jaxlinrl._base.bits import threefry
from jaxlinrl._base.numerics import Sum
from jaxlinrl.agents import Episode, Problem
from tests.reference import cert_lsvi_ucb as reference

seeds = st.integers(0, 2**31 - 1)
variants = chex.variants(with_jit=True, without_jit=True)

RNG = np.random.default_rng(0)
FEATURES, TARGETS = RNG.normal(size=(12, 4)) / 3, RNG.normal(size=12)
GRAM = 0.01 * np.eye(4) + FEATURES.T @ FEATURES
regression = jax.jit(kernels.ridge_regression)


def stacked(fit, count):
    return jax.tree.map(lambda leaf: np.stack([leaf] * count), fit)


@pytest.mark.usefixtures("x64")
class TestKernels(chex.TestCase):
    @variants
    def test_weighted_ridge_matches_the_normal_equations(self):
        update, backup = self.variant(kernels.ridge_update), self.variant(kernels.ridge_backup)
        widths_of, inverse_of = map(self.variant, (kernels.ridge_widths, kernels.rounded_inverse))

        @given(seeds, st.floats(1e-3, 16))
        def check(seed, ridge):
            rng = np.random.default_rng(seed)
            phi, rewards = rng.normal(size=(12, 4)) / 2, rng.normal(size=12)
            values, following = rng.normal(size=3), rng.integers(3, size=12)
            weights, targets = rng.choice([0, 0.5, 1, 7], 12), rewards + values[following]
            fit = kernels.ridge_init(4, 3, ridge)
            for sample in zip(phi, rewards, following, weights, strict=True):
                fit = update(fit, *sample)
            at_once = regression(phi, targets, ridge, weights)
            inverse = np.linalg.inv(ridge * np.eye(4) + phi.T * weights @ phi)
            w = inverse @ phi.T @ (weights * targets)
            chex.assert_trees_all_close(
                (backup(fit, values), backup(at_once), inverse_of(fit, 0.0), widths_of(fit, phi)),
                (w, w, inverse, np.sqrt(np.einsum("ni,ij,nj->n", phi, inverse, phi))),
                rtol=1e-7,
                atol=1e-9,
            )
            assert fit.samples.item() == np.count_nonzero(weights)

        check()

    @variants
    def test_the_log_determinant_is_numpys(self):
        log_det = self.variant(kernels.ridge_log_det)(regression(FEATURES, TARGETS, 0.01))
        chex.assert_trees_all_close(log_det, np.linalg.slogdet(GRAM)[1], rtol=0, atol=1e-10)

    @variants
    def test_draws_are_from_the_posterior(self):
        draw = self.variant(lambda fit, key: kernels.ridge_draw(fit, key, 0.5, draws=4000))
        draws = np.asarray(draw(regression(FEATURES, TARGETS, 0.01), jax.random.key(0)))
        white = (draws - np.linalg.solve(GRAM, FEATURES.T @ TARGETS)) @ np.linalg.cholesky(GRAM)
        assert stats.kstest(white.ravel() / 0.5, "norm").pvalue > 1e-4
        chex.assert_trees_all_close(np.cov(white.T / 0.5), np.eye(4), rtol=0, atol=0.08)

    @variants
    def test_an_episodes_samples_have_their_stages_weights(self):
        add = self.variant(kernels.ridge_episode)
        problem = Problem.of(np.ones((2, 1, 1)), horizon=2, episodes=1)
        fits = stacked(kernels.ridge_init(1, 2, 1.0), 2)
        episode = Episode(1, np.int32([0, 1, 0]), np.int32([0, 0]), np.array([1.0, 0.5]))
        added = add(problem, fits, episode, np.array([3.0, 1.0]))
        weights = jax.vmap(kernels.ridge_backup, (0, None))(added, np.array([0.0, 1.0]))
        expected = np.array([[3 * (1 + 1) / (1 + 3)], [0.5 / (1 + 1)]])
        chex.assert_trees_all_close(weights, expected, rtol=1e-7)
        with pytest.raises(InputError, match=r"weights must have shape \[2\]"):
            add(problem, fits, episode, np.ones(3))

    @variants
    def test_a_ridge_too_small_for_the_precision_is_not_healthy_unless_a_bonus_covers_it(self):
        healthy, fit = self.variant(kernels.ridge_healthy), regression(FEATURES, TARGETS, 0.01)
        assert healthy(fit, 0.01, 0.0)
        assert not healthy(fit, 1e-15, 0.0)  # of which F itself keeps no trace
        assert healthy(fit, 1e-15, 1.0)
        assert not healthy(regression(FEATURES, TARGETS * np.nan, 0.01), 0.01, 0.0)
        with pytest.raises(TypeError, match="ridge"):
            healthy(fit)

    @variants
    def test_noise_does_not_tip_a_half(self):
        halves = np.array([2.5 + 1e-13, 3.5 - 1e-13, 2.5 + 1e-6])
        assert self.variant(kernels.round_to_grid)(halves, 1.0).tolist() == [2, 4, 3]

    @variants
    def test_phase_limit_at_its_boundaries(self):
        phase_limit = self.variant(kernels.phase_limit)
        for dim in 1, 3, 8, 100:
            edges = [dim * 4**power + step for power in range(16) for step in (-1, 0, 1)]
            episodes = np.clip(edges, 1, 2**31 - 1).astype(np.int32)
            expected = [reference.phase_limit(k, dim) for k in episodes.tolist()]
            assert phase_limit(episodes, np.int32(dim)).tolist() == expected


cert_linucb = jax.jit(kernels.cert_linucb)


@given(seeds, st.integers(0, 4), st.booleans())
def test_cert_linucb_matches_the_poster(seed, limit, certify):
    rng = np.random.default_rng(seed)
    phi = rng.dirichlet(np.ones(3), 5)[rng.integers(5, size=5)]  # repeated rows tie
    weights = 2 * rng.random(3) + rng.normal(size=(5, 3)) * rng.choice([0.05, 2])
    inverses = rng.normal(size=(5, 3, 3)) * rng.choice([1e-4, 0.1])  # indefinite
    scales = rng.random(5)
    by_phase = (dict(enumerate(array, 1)) for array in (weights, inverses, scales))
    expected = reference.cert_linucb(phi, *by_phase, limit, 3, certify)
    with jax.enable_x64(True):
        ours = cert_linucb(phi, weights, inverses, scales, limit=limit, horizon=3, certify=certify)
    assert [x.item() for x in ours] == pytest.approx(expected[:4])


@pytest.mark.parametrize("wide", [False, True])
def test_a_step_below_the_resolution_changes_nothing(wide):
    with jax.enable_x64(wide):
        values = jnp.array([0.0, 0.3, -123.456, 1e20])
        for step in 0.0, 1e-30:
            chex.assert_trees_all_equal(kernels.round_to_grid(values, step), values)


ONE_PHASE = np.ones((2, 2)), np.ones((1, 2)), np.ones((1, 2, 2))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda fit: kernels.ridge_update(fit, np.ones(3), 0, 0), "features"),
        (lambda fit: kernels.ridge_backup(fit, np.ones(5)), "next_values"),
        (lambda fit: kernels.ridge_widths(fit, np.ones((4, 3))), "features"),
        (lambda _: kernels.ridge_regression(np.ones((4, 2)), np.ones(3), 1), "targets"),
        (lambda _: cert_linucb(*np.ones((4, 2, 2)), limit=1, horizon=1), "inverses"),
        (lambda _: cert_linucb(*ONE_PHASE, np.ones(2), limit=1, horizon=1), "scales"),
        (lambda _: cert_linucb(*ONE_PHASE, np.ones(1), limit=np.ones(2), horizon=1), "limit"),
        (lambda fit: kernels.ridge_update(fit, np.ones(2), np.ones(2), 0), "reward"),
        (lambda fit: kernels.ridge_update(fit, np.ones(2), 1, 0.5), "comes after the reward"),
        (lambda fit: kernels.ridge_backup(stacked(fit, 2)), "jax.vmap"),
        (lambda fit: kernels.ridge_log_det(stacked(fit, 2)), "jax.vmap"),
        (lambda _: kernels.ridge_init(2.5, 0, 1.0), "dim must be a whole number"),
    ],
)
def test_a_wrong_shape_or_type_is_named(call, name):
    with pytest.raises(InputError, match=name):
        call(kernels.ridge_init(2, 4, 1.0))


@given(seeds, seeds)
def test_threefry_is_the_hash_that_jax_uses(seed, counter):
    key = jax.random.key(seed)
    expected = jax.random.key_data(jax.random.fold_in(key, counter))
    np.testing.assert_array_equal(threefry(jax.random.key_data(key), 0, counter), expected)


def test_a_float32_sum_does_not_stall():
    total = jax.lax.fori_loop(0, 10_000, lambda _, s: s.plus(0.1), Sum.of(jnp.float32(2**24)))
    assert total.value == 2**24 + 1000
