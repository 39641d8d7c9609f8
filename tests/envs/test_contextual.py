"""The families with fresh contexts, and the features of continuous observations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl import InputError, envs
from jaxlinrl.config.catalog import make_model

COUNT = 4000
BANDIT, WHEEL = envs.ContextualBandit(), envs.Wheel(rescale=True)


@jax.jit
def _rounds(model):
    def one(key):
        first, second = jax.random.split(key)
        s = model.begin(first)
        return s, model.features(0, s), model.means(s), model.move(second, 0, s, jnp.int32(1))[1]

    return jax.vmap(one)(jax.random.split(jax.random.key(1), COUNT))


def rounds(family, zeta):
    """Contexts, their features and means, and what action 1 paid."""
    return jax.device_get(_rounds(family(jax.random.key(0), zeta)))


def test_the_contextual_bandit_is_within_zeta_of_one_linear_model(x64):
    family = make_model("contextual-bandit", {"actions": 3})
    _, features, linear, _ = rounds(family, 0)
    _, same, means, paid = rounds(family, 0.2)
    np.testing.assert_array_equal(features, same)
    np.testing.assert_allclose(np.linalg.norm(features, axis=-1), 1)
    assert len(np.unique(features[:, 0, 0])) == COUNT
    squares = [np.linalg.lstsq(features.reshape(-1, 5), x.ravel())[1][0] for x in (linear, means)]
    assert squares[0] < 1e-20
    assert (squares[1] / means.size) ** 0.5 > 0.1
    assert 0.199 < np.abs(means - linear).max() <= 0.2 + 1e-12
    assert (means.min(), means.max()) == (0, 1)
    assert (paid - means[:, 1]).std() == pytest.approx(0.1, rel=0.05)


def test_the_wheel_has_its_prizes_at_the_rim(x64):
    contexts, _, means, paid = rounds(envs.Wheel(radius=0.8), 0)
    outside = np.linalg.norm(contexts, axis=1) > 0.8
    expected = np.tile([1.2, 1, 1, 1, 1], (COUNT, 1))
    expected[outside, 1 + (contexts[outside] < 0) @ [2, 1]] = 50
    np.testing.assert_array_equal(means, expected)
    np.testing.assert_allclose((means == 50).mean(0)[1:], 0.36 / 4, atol=0.015)
    assert (paid - means[:, 1]).std() == pytest.approx(0.01, rel=0.05)
    _, _, small, less = rounds(envs.Wheel(radius=0.8, rescale=True), 0)
    np.testing.assert_allclose(small, means / 50)
    np.testing.assert_allclose(less, paid / 50)


@pytest.mark.slow
@pytest.mark.parametrize("family", [BANDIT, WHEEL], ids=repr)
def test_a_family_is_drawn_alike_in_both_precisions(family):
    single = rounds(family, 0.1)
    with jax.enable_x64(True):
        for narrow, wide in zip(single, rounds(family, 0.1), strict=True):
            np.testing.assert_allclose(narrow, wide, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", [BANDIT, pytest.param(WHEEL, marks=pytest.mark.exhaustive)], ids=repr
)
def test_a_family_is_learnt(family):
    agents = {"ucb": jl.agents.LSVIUCB(beta=0.5), "uniform": jl.agents.Uniform()}
    data = jl.sweep(agents, family, zeta=[0, 0.05], seeds=4, episodes=500)
    final = data["regret"].isel(episode=-1).mean("seed")
    assert data["ok"].all()
    assert (final.sel(agent="ucb") < 0.4 * final.sel(agent="uniform")).all()


def at(features, *points):
    return np.asarray(jax.jit(jax.vmap(lambda x: features(0, {"x": x})))(np.array(points, float)))


@pytest.mark.parametrize("make", [envs.fourier_features, envs.radial_features, envs.tile_features])
def test_features_have_norm_one_even_far_outside_their_box(make):
    rows = at(make([0, -4], [1, 4]), [0.3, 1], [1, -4], [-900, 5000], [np.nan, 0])
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), [1, 1, 1, np.nan], rtol=1e-6)


def test_features_worked_by_hand():
    first, second = at(envs.fourier_features([0, 0], [1, 10], 4000), [0, 0], [0.3, 4])
    assert first @ second == pytest.approx(np.exp(-0.5), abs=0.03)
    [bumps] = at(envs.radial_features([0, 0], [4, 1], [2, 1]), [1, 0.9])
    assert bumps[1] / bumps[0] == pytest.approx(np.exp(-2))
    tiles = at(envs.tile_features(0, 2, cells=2, tilings=2), 0.7, 0.8, 1.2, 1.3) > 0
    assert tiles.tolist() == [[1, 0, 1, 0], [1, 0, 0, 1], [1, 0, 0, 1], [0, 1, 0, 1]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: envs.fourier_features([0, 0], [1, np.finfo(np.float32).max]), "both finite"),
        (lambda: envs.fourier_features(0, 1, bandwidth=0), "above 0"),
        (lambda: envs.fourier_features(0, 1)(0, jnp.zeros(3)), "the state has 3"),
        (lambda: envs.radial_features([0, 0], [1, 1, 1]), "make them equal"),
        (lambda: envs.tile_features([0, 0], 1, [2, 2, 2]), "one number or 2"),
        (lambda: envs.tile_features(np.zeros(400), 1), "fewer cells"),
    ],
)
def test_bad_features_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
