"""Small models, and plain NumPy versions of what the library computes."""

import jax
import numpy as np
from scipy import sparse

from jaxlinrl._base.feature_forms import Blocks, OneHot
from jaxlinrl.envs.transitions import Factored, Sparse


def draw(family, zeta=0.0, seed=0):
    """One model of a family, in float64."""
    with jax.enable_x64(True):
        return family(jax.random.key(seed), float(zeta))


def random_arrays(seed, states=3, actions=2, dim=2, stages=()):
    """Features, transitions and rewards with no structure."""
    random = np.random.default_rng(seed)
    features = random.uniform(-1, 1, (*stages, states, actions, dim)) / dim**0.5
    transitions = random.dirichlet(np.ones(states), (*stages, states, actions))
    return features, transitions, random.random((*stages, states, actions))


def tables(mdp):
    """A model's features, transitions and rewards at every stage. Nothing is compiled."""
    mdp = jax.device_get(mdp)
    arrays = _features(mdp), _transitions(mdp), mdp.stage_rewards
    return tuple(np.broadcast_to(x, (mdp.horizon, *x.shape[1:])) for x in arrays)


def _features(mdp):
    form, dtype = mdp.stage_features, mdp.stage_rewards.dtype
    if isinstance(form, OneHot):
        return (form.index[..., None] == np.arange(form.dim)).astype(dtype)
    if isinstance(form, Blocks):
        own = np.eye(mdp.actions, dtype=dtype)[..., None]
        return (form.rows[..., None, :] * own).reshape(form.shape)
    return form


def _transitions(mdp):
    form, states = mdp.transitions, np.arange(mdp.states)
    if isinstance(form, Factored):
        linear = form.mixture @ form.anchors[:, None]
        return (1 - form.zeta) * linear + form.zeta * (form.jumps[..., None] == states)
    if isinstance(form, Sparse):
        return (form.probabilities[..., None] * (form.successors[..., None] == states)).sum(-2)
    return form.probabilities


def optimal_q(mdp):
    _, transitions, rewards = tables(mdp)
    q, values = np.zeros(rewards.shape), np.zeros(mdp.states)
    for stage in reversed(range(mdp.horizon)):
        q[stage] = rewards[stage] + transitions[stage] @ values
        values = q[stage].max(1)
    return q


def first_values(mdp):
    return optimal_q(mdp)[0].max(1).tolist()


def start_value(mdp):
    return np.asarray(mdp.initial).mean(0) @ optimal_q(mdp)[0].max(1)


def assert_same_model(first, second, atol=0.0):
    assert (first.horizon, first.state_names, first.action_names) == (
        second.horizon,
        second.state_names,
        second.action_names,
    )
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for ours, theirs in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol)


def long_ring(states, slip=0.25, actions=4):
    """pymdptoolbox's sparse P, and R. Action a goes a + 1 states on, or slips one back."""
    here = np.arange(states)
    chances, rows = np.repeat([1 - slip, slip], states), np.tile(here, 2)
    moves = [
        sparse.csr_matrix((chances, (rows, np.append(here + a + 1, here - 1) % states)))
        for a in range(actions)
    ]
    return moves, np.arange(states * actions).reshape(states, actions) * 7 % 16 / 16
