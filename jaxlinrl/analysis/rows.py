"""The best linear fit of transition probabilities, in the L1 norm of the worst row."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxlinrl.analysis.fits import MOST_PROGRAM_ENTRIES, Bounds, Clock, fit_maximum, residual

_MOST_SCANNED_ENTRIES = 300_000_000
_CHUNK_ENTRIES = 2_000_000
_PROBES = 3


class Rows(NamedTuple):
    """An `[n, m]` matrix as left·right + rest, where `rest` is sparse. No entry is negative."""

    left: np.ndarray
    right: np.ndarray
    rest: Any

    def times(self, values: np.ndarray) -> np.ndarray:
        """`[m]` gives `[n]`."""
        return self.left @ (self.right @ values) + self.rest @ values

    def weighted(self, weights: np.ndarray) -> np.ndarray:
        """`[n]` gives `[m]`."""
        return (weights @ self.left) @ self.right + weights @ self.rest

    def columns(self, chosen: slice) -> np.ndarray:
        """Some columns, dense."""
        return self.left @ self.right[:, chosen] + self.rest[:, chosen].toarray()


def fit_rows(basis: Any, rows: Rows, tolerance: float, clock: Clock) -> Bounds:
    """The least, over `[k, m]` weights, of the largest L1 norm of a row of basis·weights − rows.

    Cheap bounds come first. The full linear program is solved only if they do not meet.
    """
    (count, rank), width = basis.shape, rows.rest.shape[1]
    if rank == count or width == 0:
        return Bounds(0.0, 0.0)
    unfitted = np.abs(residual(basis, rows.left)) @ rows.right.sum(1) + rows.rest.sum(1)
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
    entries = basis.nnz if sparse.issparse(basis) else basis.size
    for program, most in ((_column_programs, 50), (_row_program, 1)):
        if not bounds.exact and (entries + 4 * count) * width <= most * MOST_PROGRAM_ENTRIES:
            found = program(basis, rows.columns(slice(None)), clock) or bounds
            upper = min(bounds.upper, found.upper)
            bounds = Bounds(min(max(bounds.lower, found.lower), upper), upper)
    return bounds


def _least_squares_error(basis: Any, rows: Rows, clock: Clock) -> float:
    count, width = rows.rest.shape
    if count * width > _MOST_SCANNED_ENTRIES:
        return np.inf
    errors, step = np.zeros(count), max(1, _CHUNK_ENTRIES // count)
    for first in range(0, width, step):
        if count * width > _CHUNK_ENTRIES and not clock.left:
            return np.inf
        errors += np.abs(residual(basis, rows.columns(slice(first, first + step)))).sum(1)
    return errors.max()


def _column_programs(basis: Any, table: np.ndarray, clock: Clock) -> Bounds | None:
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


def _row_program(basis: Any, table: np.ndarray, clock: Clock) -> Bounds | None:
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
