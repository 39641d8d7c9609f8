"""Offline curves as an expert would write them in NumPy: all seeds at once, from counts.

Every agent shares one data set and its unweighted inverses, and all episodes are drawn at once.
"""

import numpy as np


def _draw(rng: np.random.Generator, cumulative: np.ndarray) -> np.ndarray:
    return (rng.random(cumulative.shape[:-1])[..., None] >= cumulative[..., :-1]).sum(-1)


def _counts(moves: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`[P, H, N, S·A, S]` after each size, under uniform play from uniform starts."""
    seeds, horizon, pairs, states = moves.shape
    rows, cumulative = np.arange(seeds)[:, None], moves.cumsum(-1)
    part = np.searchsorted(sizes, np.arange(1, sizes[-1] + 1))[None]
    s, stages = rng.integers(states, size=(seeds, sizes[-1])), []
    for h in range(horizon):
        pair = s * (pairs // states) + rng.integers(pairs // states, size=s.shape)
        s = _draw(rng, cumulative[rows, h, pair])
        cells = ((part * seeds + rows) * pairs + pair) * states + s
        stages.append(np.bincount(cells.ravel(), minlength=len(sizes) * seeds * pairs * states))
    return np.stack([each.reshape(len(sizes), seeds, pairs, states) for each in stages], 1).cumsum(
        0
    )


def curves(
    features: np.ndarray,
    rewards: np.ndarray,
    moves: np.ndarray,
    sizes: np.ndarray,
    agents: list[tuple[float, float, bool]],
) -> np.ndarray:
    """`[agents, N, P]` suboptimalities, for models `[N, H, S, A, ...]` and (β, λ, is VAPVI)."""
    seeds, horizon, states, _, dim = features.shape
    phi, moves = (x.reshape(seeds, horizon, -1, x.shape[-1]) for x in (features, moves))
    rewards, best = rewards.reshape(seeds, horizon, -1), np.zeros((seeds, states))

    def true(h: int, values: np.ndarray) -> np.ndarray:
        return (rewards[:, h] + (moves[:, h] @ values[..., None])[..., 0]).reshape(
            seeds, states, -1
        )

    def whitened(h: int, weights: np.ndarray, ridge: float) -> np.ndarray:
        gram = phi[:, h].mT @ (weights[..., None] * phi[:, h]) + ridge * np.eye(dim)
        return phi[:, h] @ np.linalg.inv(gram)

    def fit(h: int, solved: np.ndarray, totals: np.ndarray) -> np.ndarray:
        return (solved @ (phi[:, h].mT @ totals[..., None]))[..., 0]

    for h in reversed(range(horizon)):
        best = true(h, best).max(-1)
    lost = np.empty((len(agents), seeds, len(sizes)))
    for point, counts in enumerate(_counts(moves, sizes, np.random.default_rng(0))):
        counts, shared = counts.astype(float), {}
        visits = counts.sum(-1)
        for row, (beta, ridge, aware) in enumerate(agents):
            values = own = np.zeros((seeds, states))
            for h in reversed(range(horizon)):
                if (h, ridge) not in shared:
                    shared[h, ridge] = whitened(h, visits[h], ridge)
                solved, later = shared[h, ridge], (counts[h] @ values[..., None])[..., 0]
                totals = visits[h] * rewards[:, h] + later
                if aware:
                    square = fit(h, solved, (counts[h] @ values[..., None] ** 2)[..., 0])
                    mean = fit(h, solved, later).clip(0, horizon - h)
                    variances = np.maximum(1, square.clip(0, (horizon - h) ** 2) - mean**2)
                    solved, totals = whitened(h, visits[h] / variances, ridge), totals / variances
                penalty = beta * np.sqrt(np.einsum("npd,npd->np", solved, phi[:, h]))
                q = (
                    (fit(h, solved, totals) - penalty)
                    .clip(0, horizon - h)
                    .reshape(seeds, states, -1)
                )
                values, chosen = q.max(-1), q.argmax(-1)[..., None]
                own = np.take_along_axis(true(h, own), chosen, -1)[..., 0]
            lost[row, :, point] = (best - own).mean(1)
    return lost
