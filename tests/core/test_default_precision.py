"""Under JAX's defaults, which are float32, a run is still the run of float64."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl import agents, envs
from tests.core.models import case, horizon_for
from tests.sweep_helpers import Greedy, bandits

KEY = jax.random.key(0)
# The tolerance that the docs state: results are rounded to float32.
ROUNDED = {"rtol": 1e-7, "atol": 0}

pytestmark = pytest.mark.filterwarnings("error")


def near_tie():
    return envs.from_arrays(np.eye(2)[None], np.ones((1, 2, 1)), [[0.9, 0.899]], horizon=200)


def test_a_near_tie_over_many_stages_has_its_regret():
    run = jl.simulate(agents.Uniform(), near_tie(), KEY, 50, record=True)
    assert run.ok
    assert run.regret.dtype == np.float32
    assert run.regret[-1] == pytest.approx(0.001 * int(run.history.actions.sum()), rel=1e-6)


def test_float32_by_request_says_that_it_cannot_resolve_that():
    run = jl.simulate(agents.Uniform(), near_tie(), KEY, 50, precision="float32")
    assert (bool(run.ok), run.why_not_ok) == (False, "near_ties")


def hard_model(rng, horizon):
    """Features of lengths down to 10⁻⁵, and two actions whose rewards differ by 10⁻⁷ to 10⁻³."""
    states = 1 if horizon == 1 else 3
    features = rng.dirichlet(np.ones(3), (states, 4)) * 10 ** rng.uniform(-5, 0, (states, 4, 1))
    rewards = rng.uniform(0, 0.8, (states, 4))
    rewards[:, :2] = 0.9 - np.array([[10 ** rng.uniform(-7, -3), 0]])
    moves = np.repeat(rng.dirichlet(np.ones(states), (states, 1)), 4, axis=1)
    return envs.from_arrays(features, moves, rewards, horizon, reward_noise=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [case(n, usual=n == "RareLSVIUCB") for n in agents.ONLINE],
)
def test_a_run_that_is_ok_has_the_regret_of_float64(name):
    rng, agent, usable = np.random.default_rng(list(name.encode())), agents.ONLINE[name](), 0
    for _ in range(12):
        mdp = hard_model(rng, horizon_for(name))
        if hasattr(agent, "ridge"):
            agent = dataclasses.replace(agent, ridge=10 ** rng.uniform(-10, 0))
        run = jl.simulate(agent, mdp, KEY, 100)
        with jax.enable_x64(True):
            wide = jax.device_get(jl.simulate(agent, mdp, KEY, 100))
        assert run.ok == wide.ok
        np.testing.assert_allclose(run.regret, wide.regret, **ROUNDED)
        usable += bool(run.ok)
    assert usable >= 6


@pytest.mark.slow
def test_a_small_ridge_without_noise():
    features = np.random.default_rng(14).dirichlet(np.ones(4), 8)
    mdp = envs.from_arrays(features, rewards=features @ [0.1, 0.9, 0.4, 0.6])
    run = jl.simulate(agents.RareLSVIUCB(ridge=1e-6), mdp, KEY)
    with jax.enable_x64(True):
        wide = np.asarray(jl.simulate(agents.RareLSVIUCB(ridge=1e-6), mdp, KEY).regret)
    assert run.ok
    np.testing.assert_allclose(run.regret, wide, **ROUNDED)


@pytest.mark.slow
def test_float32s_rounding_of_unit_features_decides_no_tie():
    def actions(key):
        run = jl.simulate(agents.LinUCB(), envs.UnitBallBandit()(key, 0.0), key, 1, record=True)
        return run.history.actions[0, 0], run.ok

    first, ok = jax.jit(jax.vmap(actions))(jax.random.split(KEY, 16))
    assert ok.all()
    assert not first.any()


def whole(mdp, noise, key):
    return jl.simulate(Greedy(noise), mdp, key, 20).regret[-1]


def in_pieces(mdp, noise, key):
    progress = jl.start(Greedy(noise), mdp, key, 20)
    progress = jax.lax.fori_loop(0, 2, lambda _, now: jl.advance(now, 10), progress)
    assert progress.state[0].dtype == np.float32
    return jl.result(progress).regret[-1] + 0.0 * jl.policy(progress)[0, 0].astype(float)


@pytest.mark.slow
@pytest.mark.parametrize("run", [whole, in_pieces])
def test_every_transformation_keeps_the_digits(run):
    """Its actions differ by less than float32 resolves, so any narrowing shows."""
    mdp = envs.from_arrays(np.eye(3), rewards=[0.5, 0.5 + 1e-8, 0.5 - 1e-8])
    keys, one = jax.random.split(KEY), lambda key, noise=0.25: run(mdp, noise, key)
    with jax.enable_x64(True):
        wanted = np.asarray(jax.vmap(lambda key: whole(mdp, 0.25, key))(keys))
    assert (wanted > 0).all()
    for regret in (
        jax.jit(jax.vmap(one))(keys),
        jax.vmap(jax.jit(one))(keys, jnp.full(2, 0.25)),
        jax.vmap(lambda keys: jax.lax.map(one, keys))(keys[None])[0],
        jax.jit(jax.vmap(run, (None, None, 0)))(mdp, 0.25, keys),
    ):
        np.testing.assert_allclose(regret, wanted, **ROUNDED)


def test_slopes_pass_through_a_jit():
    def regret(zeta, noise=0.25):
        return whole(bandits(KEY, zeta), noise, KEY)

    by_zeta, by_noise = jax.jacfwd(jax.jit(regret), (0, 1))(0.0, 0.25)
    assert (by_zeta, by_noise) == (pytest.approx(-float(regret(0.0))), 0)
