"""What the agents achieve over many seeds."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import DSOFUL, LSVIUCB, UCBVI, Eleanor, LinUCB, RandomizedLSVI, Uniform

SIZE = {"seeds": 16, "episodes": 1000}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("horizon", "classes"),
    [(2, [Eleanor, LSVIUCB, RandomizedLSVI, UCBVI]), (1, [LinUCB, DSOFUL])],
    ids=["mdp", "bandit"],
)
def test_defaults_learn_on_the_default_family(horizon, classes):
    agents = {cls.__name__: cls() for cls in [*classes, Uniform]}
    data = jl.sweep(agents, jl.envs.RandomLinear(horizon=horizon), **SIZE)
    assert data["ok"].all()
    left = data["final_suboptimality"].mean(["zeta", "seed"])
    regret = data["regret"].sel(episode=1000).mean(["zeta", "seed"])
    floor = regret.sel(agent="Uniform")
    assert (regret.drop_sel(agent="Uniform") < 0.3 * floor).all()
    assert (left.drop_sel(agent="Uniform") < 0.05 * floor / 1000).all()


@pytest.mark.slow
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


def test_lsvi_ucb_is_optimistic_throughout_with_the_theorems_bonus_and_not_with_none():
    theory = LSVIUCB.theory(dim=8, horizon=2, episodes=1000, delta=0.05)
    agents = {"theory": theory, "none": dataclasses.replace(theory, beta=0.0)}
    data = jl.sweep(agents, jl.envs.RandomLinear(), **SIZE)
    throughout = (data["optimistic_share"] == 1).mean(["zeta", "seed"])
    assert throughout.sel(agent="theory") >= 0.95
    assert throughout.sel(agent="none") < 0.95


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


@pytest.mark.slow
def test_on_an_exact_model_only_a_backup_above_the_horizon_fails_a_valid_certificate(x64):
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
