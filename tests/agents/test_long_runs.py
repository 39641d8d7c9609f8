"""What the agents achieve in long runs, on the models that their papers are about."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import (
    DSOFUL,
    LSVIUCB,
    PSRL,
    UCBVI,
    Balancing,
    Eleanor,
    LinUCB,
    LSVILeader,
    LSVIUCBPlus,
    RandomizedLSVI,
    Uniform,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("horizon", "classes"),
    [(2, [Eleanor, LSVIUCB, RandomizedLSVI, UCBVI]), (1, [LinUCB, DSOFUL])],
    ids=["mdp", "bandit"],
)
def test_defaults_learn_on_the_default_family(horizon, classes):
    agents = {cls.__name__: cls() for cls in [*classes, Uniform]}
    data = jl.sweep(agents, jl.envs.RandomLinear(horizon=horizon), seeds=16, episodes=1000)
    assert data["ok"].all()
    left = data["final_suboptimality"].mean(["zeta", "seed"])
    regret = data["regret"].sel(episode=1000).mean(["zeta", "seed"])
    floor = regret.sel(agent="Uniform")
    assert (regret.drop_sel(agent="Uniform") < 0.3 * floor).all()
    assert (left.drop_sel(agent="Uniform") < 0.05 * floor / 1000).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("horizon", "names"),
    [
        (2, ["LSVILeader", "LSVIUCBPlus", "RareLSVIUCB", "LSVIPHE", "PSRL"]),
        (1, ["PhasedElimination", "SupLinUCB", "Balancing"]),
    ],
    ids=["mdp", "bandit"],
)
def test_the_other_agents_defaults_learn_too(horizon, names):
    keys, family = jax.random.split(jax.random.key(0), 8), jl.envs.RandomLinear(horizon=horizon)

    def late(name):
        agent = jl.agents.BUILT_IN[name]()
        runs = [jl.simulate(agent, family(key, 0), key, 2000, at=[1000, 2000]) for key in keys]
        assert all(run.ok for run in runs)
        return sum(run.regret[1] - run.regret[0] for run in runs)

    assert max(map(late, names)) < 0.2 * late("Uniform")


def test_only_uncorrected_linucb_locks_on_and_only_if_misspecified():
    plain = LinUCB.theory(episodes=100_000, reward_noise=1.0)
    agents = {"plain": plain, "corrected": dataclasses.replace(plain, misspecification=0.3)}
    family = jl.envs.RareContextBandit()
    data = jl.sweep(agents, family, zeta=[0, 0.3], seeds=16, episodes=100_000, at=[50_000, 100_000])
    # Always choosing the bad action loses 2% · 0.5 a round, or 500 in the second half.
    late = data["regret"].diff("episode").squeeze("episode")
    assert (late.sel(agent="plain", zeta=0.3) > 400).all()
    assert (late.sel(agent="corrected") == 0).all()
    assert (late.sel(zeta=0) == 0).all()


def test_on_an_exact_model_only_a_backup_above_the_horizon_fails_a_valid_certificate():
    """The next stage's optimistic value can be H itself, and the reward comes on top of it."""
    model_key, key = jl.run_keys(0, 38)
    mdp, agent = jl.envs.RandomLinear()(model_key, 0.0), jl.agents.CertLSVIUCB(gamma=13)
    probes, at = ["certified", "phases", "phase_weights"], range(20, 40_001, 20)
    seen = jl.simulate(agent, mdp, key, 40_000, at=list(at), probe=probes).diagnostics
    certified, phases, weights = (np.asarray(seen[name]) for name in probes)
    point, stage, s = np.nonzero(certified == 0)
    phase = phases[point, stage, s].astype(int)
    q = np.einsum(
        "nad,nd->na", np.asarray(mdp.features)[stage, s], weights[point, stage, phase - 1]
    )
    assert len(point) > 10
    assert (q.max(-1) - 3 * 0.5**phase > mdp.horizon).all()


@pytest.mark.optimised
def test_leaders_regret_stops_if_one_of_the_pairs_maps_is_unisoft():
    agent, key = LSVILeader(ridge=1, growing=True, maps=2), jax.random.key(0)
    both = jl.envs.UniSoftPair(unisoft=False, both=True)(key, 0)
    blind, spanning = np.split(np.asarray(both.features) * 2**0.5, 2, -1)
    single = jl.envs.UniSoftPair(unisoft=False)(key, 0)
    np.testing.assert_allclose(blind, single.features, atol=1e-12)
    np.testing.assert_allclose(both.rewards, single.rewards, atol=1e-12)
    assert jl.analysis.unisoft(jl.envs.with_features(both, spanning)).holds

    def late(mdp):
        return np.diff(jl.simulate(agent, mdp, key, 400_000, at=[100_000, 400_000]).regret)

    assert late(both) == 0
    assert late(jl.envs.with_features(both, np.tile(blind, 2) / 2**0.5)) > 10


def test_lsvi_ucb_plus_tightens_bounds_that_hold_the_optimal_values():
    mdp = jl.envs.RandomLinear()(jax.random.key(3), 0)
    agent, key = LSVIUCBPlus(beta=2, beta_lower=2), jax.random.key(0)
    seen = jl.simulate(agent, mdp, key, 20_000, probe=["upper", "lower"]).diagnostics
    upper, lower, q = np.asarray(seen["upper"]), np.asarray(seen["lower"]), jl.solve(mdp).q
    assert (np.diff(upper, axis=0) <= 0).all()
    assert (np.diff(lower, axis=0) >= 0).all()
    assert ((lower[-1] <= q) & (q <= upper[-1])).all()
    assert (upper[-1].max(2) - lower[-1].max(2)).max() < 0.3


def test_balancings_defaults_leave_the_learners_that_lock_on_and_no_others():
    models = {noise: jl.envs.RareContextBandit(0.08, noise) for noise in (0.2, 1.0)}
    size = {"seeds": 8, "root_seed": 1, "episodes": 160_000, "at": [80_000, 160_000]}
    data = jl.sweep({"it": Balancing()}, models[0.2], zeta=[0, 0.5], **size).squeeze("agent")
    assert data["ok"].all()
    exact, off = data["active_per_learner"].transpose("zeta", "seed", ...).values
    assert exact.all()
    assert off[:, :2].all()  # these are told at least 0.5
    assert not off[:, 3:].any()
    # Always choosing the bad action loses 8% · 0.5 a round, or 3,200 in the second half.
    assert data["regret"].diff("episode").max() == 0
    noisy = jl.sweep({"it": Balancing()}, models[1.0], **size)
    assert noisy["active_per_learner"].all()


def test_psrl_has_regret_of_the_published_size_on_riverswim():
    keys = jax.random.split(jax.random.key(0), 20)
    mdp = jl.envs.RiverSwim()(keys[0], 0)
    runs = [jl.simulate(PSRL(), mdp, key, 500) for key in keys]
    assert all(run.ok for run in runs)
    assert np.mean([run.regret[-1] for run in runs]) == pytest.approx(68.8, rel=0.3)  # Table 1
