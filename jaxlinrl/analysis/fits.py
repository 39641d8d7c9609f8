"""Best linear fits in the worst case, as linear programs: of a vector, and of a matrix's rows.

A basis is `[n, k]` with orthonormal columns, dense or sparse. A fit that runs out of time, or is
too large, gives wider bounds, never wrong ones.
"""

import numbers
import time
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult, linprog

from jaxlinrl._base.errors import InputError

Matrix: TypeAlias = np.ndarray | sparse.csr_array
"""Dense or sparse. The `size` of a sparse one counts its stored entries."""

_MOST_PROGRAM_ENTRIES = 400_000
_MOST_SCANNED_ENTRIES = 300_000_000
_CHUNK_ENTRIES = 2_000_000
_PROBES = 3


class Bounds(NamedTuple):
    """An interval that holds a quantity. `exact` says whether its ends agree to six digits.

    Attributes:
        lower: The quantity is at least this.
        upper: The quantity is at most this.

    Examples:
        >>> bounds = jl.analysis.Bounds(0.1, 0.25)
        >>> print(bounds, bounds.exact)
        between 0.1 and 0.25 False
    """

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

    def minimize(
        self, cost: np.ndarray, method: str = "highs", **program: object
    ) -> OptimizeResult | None:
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


def _residual(basis: Matrix, targets: np.ndarray) -> np.ndarray:
    """What least squares leaves of `[n]` or `[n, m]` targets."""
    return np.asarray(targets - basis @ (basis.T @ targets))


def fit_maximum(basis: Matrix, target: np.ndarray, tolerance: float, clock: Clock) -> Fit:
    """Minimise max |basis·w − target|. An error within `tolerance`, relative to 1, is 0.

    At most k + 1 rows decide the optimum, so rows join the program only once they are violated.
    """
    weights, rest = basis.T @ target, _residual(basis, target)
    scale = np.abs(rest).max()
    if scale <= tolerance * max(1, np.abs(target).max()):
        return Fit(weights, Bounds(0.0, 0.0), np.zeros_like(target))
    (count, rank), upper, witness = basis.shape, scale, rest
    batch, stretch, best = 4 * rank + 200, count**0.5, weights
    active = _worst(np.abs(rest), batch)
    while clock.left:
        # The dual program has k + 1 constraints, which the simplex method solves much sooner.
        columns, ones = sparse.csr_array(basis[active] * stretch).T, np.ones((1, len(active)))
        solved = columns.nnz <= _MOST_PROGRAM_ENTRIES and clock.minimize(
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
        w / np.abs(w).sum() for w in (rest, _residual(basis, witness)) if np.abs(w).sum() > 1e-12
    ]
    witness = max(witnesses, key=lambda w: w @ rest)
    return Fit(best, Bounds(float(min(witness @ rest, upper)), float(upper)), witness)


def _worst(errors: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(-errors, min(count, len(errors) - 1))[:count]


class Rows(NamedTuple):
    """An `[n, m]` matrix as left·right + rest, where `rest` is sparse. No entry is negative."""

    left: np.ndarray
    right: np.ndarray
    rest: sparse.csr_array

    def times(self, values: np.ndarray) -> np.ndarray:
        """`[m]` gives `[n]`."""
        return np.asarray(self.left @ (self.right @ values) + self.rest @ values)

    def weighted(self, weights: np.ndarray) -> np.ndarray:
        """`[n]` gives `[m]`."""
        return np.asarray((weights @ self.left) @ self.right + weights @ self.rest)

    def columns(self, chosen: slice = slice(None)) -> np.ndarray:
        """Some columns, dense."""
        return np.asarray(self.left @ self.right[:, chosen] + self.rest[:, chosen].toarray())


def fit_rows(basis: Matrix, rows: Rows, tolerance: float, clock: Clock) -> Bounds:
    """The least, over `[k, m]` weights, of the largest L1 norm of a row of basis·weights − rows.

    Cheap bounds come first. The full linear program is solved only if they do not meet.
    """
    (count, rank), width = basis.shape, rows.rest.shape[1]
    if rank == count or width == 0:
        return Bounds(0.0, 0.0)
    unfitted = np.abs(_residual(basis, rows.left)) @ rows.right.sum(1) + rows.rest.sum(1)
    upper = min(rows.times(np.ones(width)).max(), unfitted.max())
    if upper > tolerance:
        upper = min(upper, _least_squares_error(basis, rows, clock))
    if upper <= tolerance:
        return Bounds(0.0, 0.0)
    # Summing each row's errors with signs cannot give more than their L1 norm.
    lower = 0.0
    for signs in np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, width)):
        lower = max(lower, fit_maximum(basis, rows.times(signs), tolerance, clock).error.lower)
        if (bounds := Bounds(min(lower, float(upper)), float(upper))).exact:
            return bounds
    for program, most in ((_column_programs, 50), (_row_program, 1)):
        if not bounds.exact and (basis.size + 4 * count) * width <= most * _MOST_PROGRAM_ENTRIES:
            solved = program(basis, rows.columns(), clock) or bounds
            upper = min(bounds.upper, solved.upper)
            bounds = Bounds(min(max(bounds.lower, solved.lower), upper), upper)
    return bounds


def _least_squares_error(basis: Matrix, rows: Rows, clock: Clock) -> float:
    count, width = rows.rest.shape
    if count * width > _MOST_SCANNED_ENTRIES:
        return np.inf
    errors, step = np.zeros(count), max(1, _CHUNK_ENTRIES // count)
    for first in range(0, width, step):
        if count * width > _CHUNK_ENTRIES and not clock.left:
            return np.inf
        errors += np.abs(_residual(basis, rows.columns(slice(first, first + step)))).sum(1)
    return float(errors.max())


def _column_programs(basis: Matrix, table: np.ndarray, clock: Clock) -> Bounds | None:
    """Least absolute errors, column by column, give the least mean of the rows' norms.

    That is also their least maximum if a linear model is spoilt by a few entries in each column.
    """
    stretched = sparse.csr_array(basis * len(table) ** 0.5)
    errors, zeros = np.zeros(len(table)), np.zeros(basis.shape[1])
    for column in table.T[table.any(0)]:
        solved = clock.minimize(column, A_eq=stretched.T, b_eq=zeros, bounds=(-1, 1))
        if solved is None:
            return None
        errors += np.abs(column - stretched @ solved.eqlin.marginals)
    return Bounds(float(errors.mean()), float(errors.max()))


def _row_program(basis: Matrix, table: np.ndarray, clock: Clock) -> Bounds | None:
    """The variables are the weights, each entry's error above and below, and the largest norm."""
    (count, width), free = table.shape, basis.shape[1] * table.shape[1]
    fitted = sparse.kron(sparse.csr_array(basis * count**0.5), sparse.eye(width))
    each, sums = sparse.eye(table.size), sparse.kron(sparse.eye(count), np.ones((1, width)))
    program = sparse.bmat(
        [[fitted, each, -each, None], [None, sums, sums, -np.ones((count, 1))]], "csr"
    )
    variables = program.shape[1]
    solved = clock.minimize(
        np.eye(1, variables, variables - 1)[0],
        "highs-ipm",
        A_eq=program[: table.size],
        b_eq=table.ravel(),
        A_ub=program[table.size :],
        b_ub=np.zeros(count),
        bounds=[(None, None)] * free + [(0, None)] * (variables - free),
    )
    if solved is None:
        return None
    weights = solved.x[:free].reshape(-1, width) * count**0.5
    reached = float(np.abs(basis @ weights - table).sum(1).max())
    return Bounds(min(float(solved.fun), reached), reached)
