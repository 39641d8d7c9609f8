"""Published instances, and logs with episodes that end early."""

import numpy as np

import jaxlinrl as jl


def yin():
    """The model and behaviour of Yin et al. (2022), with features divided by 3."""
    s, a = np.meshgrid(np.arange(2), np.arange(100), indexing="ij")
    match = ((s == 0) == (a == 0)).astype(int)
    bits = 2 * (a[..., None] >> np.arange(8) & 1) - 1
    features = np.dstack([bits, match, 1 - match]) / 3
    alpha = (np.arange(20) % 2)[:, None, None]
    moves = np.eye(2)[np.where(match, alpha, 1 - alpha)]
    axes = {"transition_axes": "SAS", "reward_axes": "SA"}
    mdp = jl.envs.from_arrays(features, moves, 0.1 + 0.8 * match, 20, **axes)
    return mdp, np.append(0.6, np.full(99, 0.4 / 99))


def soare(dim=5, omega=0.01):
    """The bandit of Soare, Lazaric and Munos (2014), whose last arm is nearly its best."""
    near = np.cos(omega) * np.eye(dim)[0] + np.sin(omega) * np.eye(dim)[1]
    arms = np.vstack([np.eye(dim), near])
    return jl.envs.from_arrays(arms, rewards=2 * arms[:, 0], reward_noise=1.0)


def ragged(mdp, episodes, seed=0):
    """Made-up steps. About a third of the episodes are whole, over early and cut off."""
    rng, shape = np.random.default_rng(seed), (episodes, mdp.horizon)
    states = rng.integers(mdp.states, size=(episodes, mdp.horizon + 1))
    actions, rewards = rng.integers(mdp.actions, size=shape), rng.random(shape)
    for row, kind in enumerate(rng.integers(3, size=episodes)):
        if kind and mdp.horizon > 1:
            length = rng.integers(1, mdp.horizon)
            actions[row, length:], rewards[row, length:] = -1, np.nan
            states[row, length + (kind == 2) :] = -1
    return jl.Transitions(states, actions, rewards)


def arrays(mdp):
    """Its start distribution, rewards and transitions, for the transcriptions."""
    return np.asarray(mdp.initial).mean(0), *map(np.asarray, (mdp.rewards, mdp.dense_transitions()))
