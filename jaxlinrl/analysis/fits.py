"""Best linear fits in the worst case, as linear programs.

A basis is `[n, k]` with orthonormal columns, dense or sparse. A fit that runs out of time, or is
too large, gives wider bounds, never wrong ones.
"""

import numbers
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from jaxlinrl._base.errors import InputError

MOST_PROGRAM_ENTRIES = 400_000


class Bounds(NamedTuple):
    """An interval that holds a quantity."""

    lower: float
    upper: float

    @property
    def exact(self) -> bool:
        """Whether the two ends agree to six digits."""
        return bool(self.upper <= self.lower * (1 + 1e-6))

    def __str__(self) -> str:
        lower, upper = f"{self.lower:.4g}", f"{self.upper:.4g}"
        return upper if self.exact or lower == upper else f"between {lower} and {upper}"


def largest(bounds: Iterable[Bounds]) -> Bounds:
    """Bounds on the largest of several quantities, or on 0 if there are none."""
    lowers, uppers = zip((0.0, 0.0), *bounds, strict=True)
    return Bounds(float(max(lowers)), float(max(uppers)))


class Clock:
    """A time allowance, which starts now."""

    def __init__(self, seconds: float) -> None:
        if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not seconds > 0:
            raise InputError(f"seconds must be a number above 0, not {seconds!r}.")
        self.end: float = time.monotonic() + seconds

    @property
    def left(self) -> float:
        """Seconds left, or 0."""
        return max(0.0, self.end - time.monotonic())

    def share(self, fraction: float) -> "Clock":
        """A clock with a fraction of the time that is left."""
        return Clock(max(self.left * fraction, 1e-9))

    def minimize(self, cost: np.ndarray, method: str = "highs", **program: Any) -> Any:
        """`linprog`'s optimum, or None if it was not reached in time."""
        if not (left := self.left):
            return None
        options = {"time_limit": left, "presolve": False}
        result = linprog(cost, method=method, options=options, **program)
        return result if result.status == 0 else None


class Fit(NamedTuple):
    """A fit of one vector y in the maximum norm."""

    weights: np.ndarray
    """`[k]`, which reach `error.upper`."""
    error: Bounds
    witness: np.ndarray
    """`[n]`, orthogonal to the basis and of L1 norm 1 (or 0), with witness·y = `error.lower`."""


def residual(basis: Any, targets: np.ndarray) -> np.ndarray:
    """What least squares leaves of `[n]` or `[n, m]` targets."""
    return targets - basis @ (basis.T @ targets)


def fit_maximum(basis: Any, target: np.ndarray, tolerance: float, clock: Clock) -> Fit:
    """Minimise max |basis·w − target|. An error within `tolerance`, relative to 1, is 0.

    At most k + 1 rows decide the optimum, so rows join the program only once they are violated.
    """
    weights, rest = basis.T @ target, residual(basis, target)
    scale = np.abs(rest).max()
    if scale <= tolerance * max(1, np.abs(target).max()):
        return Fit(weights, Bounds(0.0, 0.0), np.zeros_like(target))
    (count, rank), upper, witness = basis.shape, scale, rest
    batch, stretch, best = 4 * rank + 200, count**0.5, weights
    active = _worst(np.abs(rest), batch)
    while clock.left:
        # The dual program has k + 1 constraints, which the simplex method solves much sooner.
        columns, ones = sparse.csr_array(basis[active] * stretch).T, np.ones((1, len(active)))
        solved = columns.nnz <= MOST_PROGRAM_ENTRIES and clock.minimize(
            np.concatenate([-rest[active], rest[active]]) / scale,
            A_eq=sparse.bmat([[columns, -columns], [ones, ones]]),
            b_eq=np.eye(1, rank + 1, rank)[0],
        )
        if not solved:
            break
        change = -solved.eqlin.marginals[:rank] * stretch * scale
        errors = np.abs(rest - basis @ change)
        if errors.max() < upper:
            upper, best = errors.max(), weights + change
        witness = np.zeros(count)
        witness[active] = np.subtract(*solved.x.reshape(2, -1))
        errors[active] = 0
        worst = _worst(errors, batch)
        violated = worst[errors[worst] > (1e-8 - solved.fun) * scale]
        if not len(violated):
            break
        active = np.concatenate([active, violated])
    # Projecting makes the lower bound hold whatever the solver's tolerances were.
    witnesses = [
        w / np.abs(w).sum() for w in (rest, residual(basis, witness)) if np.abs(w).sum() > 1e-12
    ]
    witness = max(witnesses, key=lambda w: w @ rest)
    return Fit(best, Bounds(float(min(witness @ rest, upper)), float(upper)), witness)


def _worst(errors: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(-errors, min(count, len(errors) - 1))[:count]
