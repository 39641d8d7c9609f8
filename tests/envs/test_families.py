"""Each family is what its source says it is."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlinrl import InputError, analysis, envs
from jaxlinrl.config.catalog import FAMILIES, make_model
from jaxlinrl.envs.checks import check_model
from tests.envs.models import assert_same_model, draw, optimal_q, start_value, tables


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "RandomLinear"])
def test_a_family_maps_in_float32_as_it_draws_in_float64(name):
    family = FAMILIES[name]()
    if hasattr(family, "rescale"):
        family = dataclasses.replace(family, rescale=True)
    zetas = [0, 0.1, 1]
    batch = jax.jit(jax.vmap(family))(jax.vmap(jax.random.key)(jnp.arange(3)), jnp.array(zetas))
    for seed, zeta in enumerate(zetas):
        single = jax.tree.map(lambda leaf, seed=seed: np.asarray(leaf)[seed], batch)
        double = draw(family, zeta, seed)
        check_model(single, (0, 1))
        check_model(double, (0, 1))
        assert_same_model(single, double, atol=1e-3)
    assert sum(leaf.size for leaf in jax.tree.leaves(double)) <= 4 * family._numbers()


@pytest.mark.slow
def test_a_family_maps_over_its_float_options(x64):
    def model(gap, noise):
        return envs.RandomLinear(gap=gap, reward_noise=noise)(jax.random.key(0), 0.1)

    options = np.array([[0.05, 0.3], [0.1, 0.5]])
    batch = jax.vmap(model)(*options)
    for place, own in enumerate(options.T.tolist()):
        assert_same_model(jax.tree.map(lambda leaf, at=place: leaf[at], batch), model(*own))
    with pytest.raises(InputError, match="dim decides what the model's arrays are"):
        jax.vmap(lambda dim: envs.RandomLinear(dim=dim)(jax.random.key(0), 0))(jnp.array([2, 3]))


def test_the_linear_bandit_is_off_by_up_to_zeta():
    exact, off = (draw(envs.LinearBandit(), zeta) for zeta in (0, 0.2))
    assert 0.18 < np.abs(tables(off)[2] - tables(exact)[2]).max() <= 0.2
    assert (off.horizon, float(off.reward_noise)) == (1, 0.1)


def test_the_rare_context_bandit_misleads_least_squares_only_when_misspecified():
    def slope(mdp):
        features, _, rewards = (array[0, :, 0].ravel() for array in tables(mdp))
        weights = np.asarray(mdp.initial)[0] * features
        return weights @ rewards / (weights @ features)

    control, off = (draw(envs.RareContextBandit(), zeta) for zeta in (0, 0.3))
    np.testing.assert_allclose(tables(off)[0].ravel(), [0.3, 0.3, 1, 0])
    np.testing.assert_allclose(tables(off)[2].ravel(), [-0.15, -0.15, 0.5, 0])
    np.testing.assert_allclose(off.initial, [[0.98, 0.02]])
    assert slope(control) == pytest.approx(0.5)
    assert slope(off) < 0


@pytest.mark.slow
def test_the_unisoft_pair_is_one_model_with_an_exact_gap():
    spanning, blind = (draw(envs.UniSoftPair(unisoft=flag)) for flag in (True, False))
    np.testing.assert_allclose(tables(spanning)[1], tables(blind)[1], atol=1e-15)
    np.testing.assert_allclose(tables(spanning)[2], tables(blind)[2], atol=1e-15)
    q = np.sort(optimal_q(blind), -1)
    np.testing.assert_allclose(q[..., -1] - q[..., -2], 0.3, atol=1e-12)


def test_the_chain_pays_only_at_its_ends_and_either_may_be_the_better():
    first_values = {tuple(optimal_q(draw(envs.Chain(), 0, seed))[0, 5]) for seed in range(12)}
    assert first_values == {(1, 0, 0.5), (0.5, 0, 1)}


def test_the_unit_ball_bandit_has_the_balls_best_action():
    features, _, means = (array[0, 0] for array in tables(draw(envs.UnitBallBandit())))
    theta = np.linalg.lstsq(features, means)[0]
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1)
    assert len(np.unique(features, axis=0)) == 16
    assert theta @ theta == pytest.approx(4**2 / (48 * 2000))
    assert means.max() == pytest.approx(np.linalg.norm(theta))


def test_the_needle_pays_zeta_over_its_measured_coherence():
    features, _, means = (array[0, 0] for array in tables(draw(envs.NeedleBandit(), 0.1)))
    (needle,) = np.flatnonzero(means)
    coherence = np.abs(np.delete(features, needle, 0) @ features[needle]).max()
    assert means[needle] == pytest.approx(0.1 / coherence)
    assert np.abs(features @ features[needle] * means[needle] - means).max() == pytest.approx(0.1)


def test_the_lower_bound_mdp_alternates_between_its_two_parts():
    mdp = draw(envs.LowerBoundMDP(), 0.5)
    features, transitions, rewards = tables(mdp)
    np.testing.assert_array_equal(mdp.initial, np.eye(2))
    assert (transitions[:, [0, 1], :, [0, 1]] == 1).all()
    np.testing.assert_allclose(optimal_q(mdp)[0].max(1), [4 / (48 * 1000) ** 0.5 / 2, 2 / 6])
    assert np.count_nonzero(rewards[:, 1], axis=1).tolist() == [0, 1, 1]
    assert not features[1:, 0].any()
    assert (features[..., -1] == np.array([0, 0.5])[:, None]).all()


def test_river_swim_has_the_usual_numbers():
    _, transitions, rewards = (array[0] for array in tables(draw(envs.RiverSwim())))
    np.testing.assert_allclose(transitions[0, 1], [0.4, 0.6, 0, 0, 0, 0])
    np.testing.assert_allclose(transitions[2, 1], [0, 0.05, 0.6, 0.35, 0, 0])
    np.testing.assert_allclose(transitions[5, 1], [0, 0, 0, 0, 0.4, 0.6])
    np.testing.assert_array_equal(transitions[:, 0], np.eye(6)[[0, 0, 1, 2, 3, 4]])
    assert (rewards[0, 0], rewards[5, 1], np.count_nonzero(rewards)) == (0.005, 1, 2)


def test_deep_sea_is_worth_099_along_a_path_that_the_key_hides():
    raw = [draw(envs.DeepSea(rescale=False), 0, seed) for seed in range(4)]
    assert [start_value(mdp) for mdp in raw] == pytest.approx([0.99] * 4)
    assert len({tuple(optimal_q(mdp).argmax(-1).diagonal()) for mdp in raw}) > 1
    np.testing.assert_allclose(
        tables(draw(envs.DeepSea()))[2], tables(raw[0])[2] + 0.01 / 6, atol=1e-15
    )


@pytest.mark.parametrize("name", ["UniSoftPair", "unisoft-pair", "uni_soft_pair"])
def test_a_family_opens_by_its_name_however_it_is_written(name):
    assert make_model(name, {"gap": 0.2}) == envs.UniSoftPair(gap=0.2)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("RiverSwin", {}, "Did you mean 'RiverSwim'.*gym:NAME"),
        ("RandomLinear", {"gapp": 0.1}, "Did you mean 'gap'"),
        ("RandomLinear", {"gap": 0.7}, "gap must be at most 0.5"),
        ("RandomLinear", {"gap": 0.1, "actions": 1}, "at least 2 actions"),
        ("RandomLinear", {"states": 2.5}, "states must be a whole number"),
        ("RandomLinear", {"misspecify": "reward"}, "Did you mean 'rewards'"),
        ("UniSoftPair", {"states": 5}, "raise states or lower dim"),
        ("UnitBallBandit", {"dim": 10, "episodes": 2}, "raise episodes"),
        ("LowerBoundMDP", {"actions": 8}, "at least 16 actions"),
        ("RandomLinear", {"states": 10**8}, r"would need 92\.8 GB .* limit of 2\.0 GB"),
        ("DeepSea", {"size": 20_000}, r"would need 32\.0 GB"),
        ("Chain", {"horizon": 1000}, r"would need 96\.2 GB"),
    ],
)
def test_bad_parameters_get_one_message(name, options, message):
    with pytest.raises(InputError, match=message):
        make_model(name, options)


@pytest.mark.slow
def test_thousands_of_models_under_a_users_jit_are_those_drawn_alone():
    """JAX 0.10.2's CPU library gets a part of such sums wrong."""
    family, keys = envs.UnitBallBandit(), jax.random.split(jax.random.key(0), 3001)

    def values(key):
        return envs.solve(family(key, 0.1)).q

    together = jax.jit(jax.vmap(values))(keys)
    alone = [values(key) for key in keys[::300]]
    np.testing.assert_allclose(together[::300], alone, atol=1e-5)


def test_the_authors_family_moves_each_probability_by_zeta_over_s_and_keeps_a_linear_model():
    exact, off = (draw(envs.UniformLinear(), zeta) for zeta in (0, 0.2))
    assert analysis.misspecification(exact).zeta.upper == 0
    _, moves, shifts = (a - b for a, b in zip(tables(off), tables(exact), strict=True))
    np.testing.assert_allclose(moves, np.broadcast_to(moves[0, 0, 0], moves.shape), atol=1e-15)
    np.testing.assert_allclose(np.sort(moves[0, 0, 0]), [-0.05, -0.05, 0.05, 0.05])
    assert 0.15 < np.abs(shifts).max() <= 0.2
    check_model(draw(envs.UniformLinear(states=3, dim=1), 1))


def test_the_mirror_lanes_back_every_linear_q_up_linearly_and_are_no_linear_mdp():
    mdp = draw(envs.MirrorLanes())
    features, transitions, rewards = tables(mdp)
    for stage, theta in enumerate(np.random.default_rng(0).normal(size=(5, 2))):
        backup = rewards[stage] + transitions[stage] @ (features[stage + 1] @ theta).max(1)
        np.testing.assert_allclose(backup, features[stage] @ theta, atol=1e-12)
    rewards, transitions = analysis.misspecification(mdp)
    assert (rewards.upper, transitions.lower > 0.3) == (0, True)
    values = {tuple(optimal_q(draw(envs.MirrorLanes(), 0, n))[0, 0].round(9)) for n in range(8)}
    assert values == {(0.6, 0.9, 0), (0.6, 0, 0.9)}


@pytest.mark.slow
def test_the_unisoft_pairs_eigenvalue_falls_as_the_square_of_its_spread():
    wide, narrow = (analysis.unisoft(draw(envs.UniSoftPair(spread=x))) for x in (0.02, 0.01))
    assert narrow.holds
    assert wide.eigenvalue / narrow.eigenvalue == pytest.approx(4, rel=0.05)
