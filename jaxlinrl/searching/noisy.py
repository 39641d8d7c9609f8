"""Minimising a noisy function on the unit cube, in rounds of equal size."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jaxlinrl._base.errors import require

if TYPE_CHECKING:
    from cma import CMAEvolutionStrategy

WIDTH = 8
"""Points in a round."""
LEAST_ROUNDS = 3

_DEVIATION = 0.15

Score = Callable[[np.ndarray, int], np.ndarray]
"""The values at points `[WIDTH, n]`, under the noise of this number. Infinity is a failure."""


def minimise(
    score: Score, size: int, rounds: int, rng: np.random.Generator, guess: np.ndarray | None
) -> tuple[np.ndarray, float]:
    """The best point, and its mean score. `guess` is a point that must be considered.

    A quarter of the rounds cover the cube, half run CMA-ES from the best of those, and the last
    quarter judge the finalists on new noise, because a round's winner was also lucky.
    """
    quarter = max(rounds // 4, 1)
    count = quarter * WIDTH
    strata = rng.permuted(np.tile(np.arange(count), (size, 1)), axis=1).T
    cover = (strata + rng.random((count, size))) / count  # a Latin hypercube
    cover[0] = cover[0] if guess is None else guess
    values = np.concatenate([score(part, 0) for part in np.split(cover, quarter)])
    leaders = cover[np.argsort(values, kind="stable")]

    strategy, best = evolution(leaders[0], _DEVIATION, rng, bounds=[0, 1], popsize=WIDTH), []
    for noise in range(1, rounds - 2 * quarter + 1):
        asked = strategy.ask()
        points = np.array(asked)[:, :size]
        values = score(points, noise)
        strategy.tell(asked, ranks(values))
        best += [points[values.argmin()], strategy.result.xfavorite[:size]]

    finalists = np.array([*best[::-1][: WIDTH - 2], cover[0], *leaders][:WIDTH])
    means = np.mean([score(finalists, rounds - n) for n in range(quarter)], axis=0)
    return finalists[means.argmin()], float(means.min())


def ranks(values: np.ndarray) -> list[float]:
    """What CMA-ES is told: it needs no more, and takes no infinity."""
    return [float(rank) for rank in np.argsort(np.argsort(values, kind="stable"))]


def require_cma() -> None:
    """Raise `InputError` unless `evolution` can run."""
    require("Tuning or searching", ["cma"], "pip install cma")


def evolution(
    centre: np.ndarray, deviation: float, rng: np.random.Generator, **options: object
) -> "CMAEvolutionStrategy":
    """CMA-ES with these of its options, whose `ask` may give longer points than `centre`."""
    import cma

    options |= {
        # Together these leave NumPy's global generator alone.
        "randn": lambda *shape: rng.standard_normal(shape),
        "seed": np.nan,
        "verbose": -9,
    }
    # It needs two dimensions. A second that does nothing does no harm.
    return cma.CMAEvolutionStrategy(np.resize(centre, max(len(centre), 2)), deviation, options)
