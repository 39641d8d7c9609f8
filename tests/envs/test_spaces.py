"""Every vector of a space gives a valid model within its ζ."""

import itertools

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.envs.checks import check_model
from jaxlinrl.envs.families.spaces import Perturbations
from tests.envs.models import assert_same_model, draw, optimal_q, tables

SPACES = [
    jl.envs.LinearSpace(3, 4, 3, 3),
    jl.envs.LinearSpace(3, 4, 3, 3, gap=0.3),
    jl.envs.LinearSpace(5, 3, 1, 2, gap=0.1, reward_noise=0.5),
]
POINTS = [(n, *x) for n, x in enumerate(itertools.product([0, 1, 5, 1e6], [0, 0.01, 0.3, 1]))]
"""Seeds, each with the scale of a vector and a ζ."""


def point(space, seed, scale, zeta):
    with jax.enable_x64(True):
        return space(scale * np.random.default_rng(seed).normal(size=space.size), zeta)


@pytest.mark.parametrize("space", SPACES, ids=["plain", "gap", "bandit"])
@pytest.mark.parametrize(("seed", "scale", "zeta"), POINTS)
def test_a_linear_space_keeps_its_zeta_and_its_gap(space, seed, scale, zeta):
    mdp = point(space, seed, scale, zeta)
    check_model(mdp, (0, 1))
    rewards, transitions = jl.analysis.misspecification(mdp)
    assert max(rewards.lower, 2 * transitions.lower) <= zeta + 1e-7
    if space.gap:
        q = np.sort(optimal_q(mdp), -1)
        assert (q[..., -1] - q[..., -2]).min() >= space.gap - 1e-9


@pytest.mark.parametrize(("target", "moved"), [("rewards", [1, 0]), ("transitions", [0, 1])])
def test_a_linear_space_spends_zeta_where_it_is_told(target, moved):
    mdp = point(jl.envs.LinearSpace(3, 4, 3, 3, misspecify=target), 0, 5, 0.2)
    assert [each.lower > 0.05 for each in jl.analysis.misspecification(mdp)] == moved


@pytest.mark.parametrize(("seed", "scale", "zeta"), POINTS)
def test_perturbations_stay_within_zeta_of_their_model(seed, scale, zeta):
    base = draw(jl.envs.RiverSwim(states=4, horizon=3))
    mdp = point(Perturbations(jl.envs.Perturbed(base)), seed, scale, zeta)
    check_model(mdp, (0, 1))
    features, transitions, rewards = (a - b for a, b in zip(tables(mdp), tables(base), strict=True))
    assert not features.any()
    assert max(np.abs(rewards).max(), np.abs(transitions).sum(-1).max() / 2) <= zeta + 1e-12
    if zeta == 0:
        assert_same_model(mdp, base)
    elif scale:
        assert rewards.any()
        assert transitions.any()


def test_bad_vectors_and_sizes_are_refused():
    with pytest.raises(jl.InputError, match=r"its size, 328, not shape \(3,\)"):
        jl.envs.LinearSpace()(np.zeros(3), 0.1)
    with pytest.raises(jl.InputError, match="at least 2 actions"):
        jl.envs.LinearSpace(actions=1, gap=0.1)
    with pytest.raises(jl.InputError, match="LinearSpace"):
        jl.envs.LinearSpace(states=10**6)
