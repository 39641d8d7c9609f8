"""Small random models with chosen kinds of features."""

import numpy as np
import pytest

import jaxlinrl as jl


def random_model(seed, states, actions, horizon, dim, features="simplex", staged=False, **options):
    """Rewards and transitions have nothing to do with the features: it is badly misspecified."""
    rng = np.random.default_rng(seed)
    shape = (horizon,) * staged + (states, actions)
    if features == "simplex":
        phi = rng.dirichlet(np.full(dim, 0.3), shape)
    elif features == "one-hot":
        phi = np.eye(dim)[rng.integers(dim, size=shape)]
    else:
        phi = rng.normal(size=(*shape, dim))
        phi /= np.linalg.norm(phi, axis=-1, keepdims=True)
    transitions = rng.dirichlet(np.full(states, 0.5), (horizon, states, actions))
    # Low enough that optimistic estimates fall below the cap H, and so say something.
    rewards = 0.5 * rng.random((horizon, states, actions))
    axes = {"transition_axes": "SAS", "reward_axes": "SA"}
    return jl.envs.from_arrays(phi, transitions, rewards, **axes | options)


def horizon_for(name):
    """The horizon on which to test a built-in agent. Balancing's own steps are quickest at 1."""
    return 1 if name in ("LinUCB", "DSOFUL", "PhasedElimination", "SupLinUCB", "Balancing") else 2


def case(*values, usual, optimised=False):
    """A slow test's case. One that is not `usual` is left to `scripts/test --exhaustive`."""
    marks = [pytest.mark.exhaustive] * (not usual) + [pytest.mark.optimised] * optimised
    return pytest.param(*values, marks=marks)
