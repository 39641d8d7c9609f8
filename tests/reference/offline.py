"""PEVI, VAPVI and their data, refitting every sample at every stage.

PEVI is Algorithm 2 of Jin, Yang and Wang (2021), and VAPVI is that of Yin, Duan, Wang and Wang
(2022) with one data set. A step that an episode lacks has action −1, and the end has state −1.
"""

import numpy as np

from tests.reference.exact import first_best


def collect(rng, initial, rewards, transitions, behaviour, episodes):
    """States, actions and rewards, with no noise."""
    horizon, states, actions = rewards.shape
    met, taken = np.zeros((episodes, horizon + 1), int), np.zeros((episodes, horizon), int)
    for k in range(episodes):
        met[k, 0] = rng.choice(states, p=initial)
        for h in range(horizon):
            taken[k, h] = rng.choice(actions, p=behaviour[h, met[k, h]])
            met[k, h + 1] = rng.choice(states, p=transitions[h, met[k, h], taken[k, h]])
    return met, taken, rewards[np.arange(horizon), met[:, :-1], taken]


def samples(features, data, h, later):
    """A stage's φ, r and V(s′), a row for each step."""
    states, actions, rewards = (np.asarray(each)[np.asarray(data[1])[:, h] >= 0] for each in data)
    following = np.where(states[:, h + 1] < 0, 0, later[states[:, h + 1]])
    return features[h, states[:, h], actions[:, h]], rewards[:, h], following


def ridge_fit(phi, targets, ridge, variances=1.0):
    """w and Λ⁻¹."""
    weighted = phi.T / variances
    inverse = np.linalg.inv(ridge * np.eye(phi.shape[1]) + weighted @ phi)
    return inverse @ weighted @ targets, inverse


def pevi(features, data, beta, ridge, variance_aware=False):
    """The policy `[H, S]`, and Q `[H, S, A]`."""
    horizon, states, actions, _ = features.shape
    policy, q = np.zeros((horizon, states), int), np.zeros((horizon + 1, states, actions))
    for h in reversed(range(horizon)):
        (phi, reward, following), variances = samples(features, data, h, q[h + 1].max(1)), 1.0
        if variance_aware:
            square = np.clip(phi @ ridge_fit(phi, following**2, ridge)[0], 0, (horizon - h) ** 2)
            mean = np.clip(phi @ ridge_fit(phi, following, ridge)[0], 0, horizon - h)
            variances = np.maximum(1, square - mean**2)
        w, inverse = ridge_fit(phi, reward + following, ridge, variances)
        for s in range(states):
            penalty = beta * np.sqrt(((features[h, s] @ inverse) * features[h, s]).sum(1))
            q[h, s] = np.clip(features[h, s] @ w - penalty, 0, horizon - h)
            policy[h, s] = first_best(dict(enumerate(q[h, s])))
    return policy, q[:-1]


def suboptimality(initial, rewards, transitions, chances):
    """V* − V^π from the start, for probabilities `[H, S, A]`."""
    best = ours = np.zeros(len(initial))
    for h in reversed(range(len(rewards))):
        best = (rewards[h] + transitions[h] @ best).max(1)
        ours = ((rewards[h] + transitions[h] @ ours) * chances[h]).sum(1)
    return initial @ (best - ours)
