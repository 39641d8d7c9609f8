"""Randomised LSVI: each stage's weights are drawn from N(ŵ, σ²Λ⁻¹), from the last stage back."""

import numpy as np


def draw_weights(features, states, actions, rewards, sigma, ridge, rng):
    """One draw `[H, d]`, after the episodes `states` `[k, H + 1]`, `actions` and `rewards`."""
    horizon, count, _, dim = features.shape
    weights, values = np.zeros((horizon, dim)), np.zeros(count)
    for h in reversed(range(horizon)):
        seen = features[h, states[:, h], actions[:, h]]
        inverse = np.linalg.inv(ridge * np.eye(dim) + seen.T @ seen)
        mean = inverse @ seen.T @ (rewards[:, h] + values[states[:, h + 1]])
        weights[h] = mean + sigma * np.linalg.cholesky(inverse) @ rng.normal(size=dim)
        values = (features[h] @ weights[h]).max(1)
    return weights
