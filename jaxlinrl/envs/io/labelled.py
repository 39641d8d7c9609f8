"""A labelled data set as a contextual bandit."""

import os
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import as_real
from jaxlinrl.envs.families import sampling
from jaxlinrl.envs.io.csv_tables import MISSING, Sheet, natural_order, number
from jaxlinrl.envs.io.payoffs import read_payoffs
from jaxlinrl.envs.io.records import has_titles, read_records
from jaxlinrl.envs.rewards import check_gaps_survive
from jaxlinrl.envs.simulator import Simulator


def from_dataset(
    contexts: Any,
    labels: Any,
    *,
    payoffs: Any = None,
    rescale: bool = False,
    standardize: bool | None = None,
    intercept: bool | None = None,
    categorical: Any = (),
    ignore: Any = (),
    header: bool | None = None,
) -> Simulator:
    """A bandit whose contexts are a data set's rows, drawn with replacement. Regret is exact.

    The state is the row's index, and each action has its own block of the row's features. A column
    of text gives a feature for each category. A missing number is its column's mean, and a further
    feature marks it. If any row's norm is above 1, all are divided by the largest. Labels and
    actions are numbered in the order of their names.

    Args:
        contexts: An array `[n, m]`, a DataFrame, a structured array, or a CSV file's path.
        labels: `[n]`, or the title of their column.
        payoffs: By default the actions are the labels, and the right one pays 1. Otherwise
            `{label: {action: payoff}}`, an array `[labels, A]`, a DataFrame, a CSV file, or text
            such as `"e:eat=5, p:eat=5 or -35, pass=0"`.
        rescale: Raise and divide the payoffs until their means lie in [0, 1].
        standardize: Centre each column of numbers, and scale it into [−1, 1]. By default this is
            done unless `contexts` is an array of numbers, which is taken as the features.
        intercept: Add a constant feature. The default is as for `standardize`.
        categorical: Columns, the labels' too, in which each text or number is a name as it stands.
        ignore: Columns to leave out.
        header: Whether a file has one, where that is unclear. Without it, columns count from 0.

    >>> from_dataset([[0.1, 0.5], [0.9, 0.2], [0.4, 0.4]], ["cat", "dog", "cat"])
    Simulator(actions=2, horizon=1, dim=4)
    """
    sheet, columns, texts = read_records(contexts, labels, categorical, ignore, header)
    raw = isinstance(contexts, str | os.PathLike) or has_titles(contexts)
    raw = raw or any(values.dtype == object for values in columns.values())
    rows = _features(sheet, columns, *(raw if x is None else x for x in (standardize, intercept)))
    names, classes = _categories(texts, set())
    if payoffs is None:
        _check_classes(sheet, names)
    values, chances = read_payoffs(payoffs, names)
    means = (values * chances).sum(-1)
    if rescale:
        lowest = min(means.min(), 0)
        divisor = max(means.max() - lowest, 1)
        check_gaps_survive(means, (means - lowest) / divisor, divisor, "make it smaller")
        values, means = ((x - lowest) / divisor for x in (values, means))
    return Simulator(
        Partial(_any_row, classes),
        Partial(_pay, classes, values, chances.cumsum(-1)[..., :-1]),
        Partial(_row, rows),
        horizon=1,
        actions=means.shape[1],
        means=Partial(_means, classes, means),
    )


def _any_row(classes: Array, key: Array) -> Array:
    return sampling.integers(key, (), len(classes))


def _row(rows: Array, stage: Any, s: Array) -> Array:
    return as_real(rows)[s]


def _means(classes: Array, means: Array, s: Array) -> Array:
    return as_real(means)[jnp.asarray(classes)[s]]


def _pay(
    classes: Array, values: Array, bounds: Array, key: Array, stage: Any, s: Array, a: Array
) -> tuple[Array, Array]:
    label, outcome = jnp.asarray(classes)[s], jnp.int32(0)
    if bounds.size:
        outcome = jnp.sum(as_real(bounds)[label, a] <= sampling.uniform(key, ()), dtype=jnp.int32)
    return s, as_real(values)[label, a, outcome]


def _categories(cells: np.ndarray, first: set[str]) -> tuple[list[str], np.ndarray]:
    """The names in order, from any that are among `first`, and each cell's place among them."""
    distinct, inverse = np.unique(cells.astype(str), return_inverse=True)
    names = distinct.tolist()
    keys: list = [number(name) if "/" not in name else np.nan for name in names]
    if np.isnan(keys).any():
        keys = [(x.casefold() not in first, natural_order(x.removesuffix("."))) for x in names]
    order = sorted(range(len(names)), key=keys.__getitem__)
    return [names[index] for index in order], np.argsort(order).astype(np.int32)[inverse]


def _features(sheet: Sheet, columns: dict, standardize: bool, intercept: bool) -> np.ndarray:
    count, parts = len(sheet.rows), []
    for title, values in columns.items():
        if values.dtype == object:
            names, codes = _categories(values, MISSING)
            check_model_size(f"The features of {title}", count * len(names), "Leave it out")
            parts.append(codes[:, None] == np.arange(len(names))[None])
            continue
        missing = np.isnan(values)
        known = np.zeros(1) if missing.all() else values[~missing]
        centre = known.mean() if np.ptp(known) else known[0]
        values = np.where(missing, centre, values)
        if standardize:
            values = (values - centre) / (np.abs(values - centre).max() or 1)
        parts += [values, missing] if missing.any() else [values]
    parts += [np.ones(count)] * bool(intercept)
    check_model_size("The data set", sum(part.size for part in parts), "Use fewer rows or columns")
    rows = np.column_stack(parts).astype(float, copy=False)
    return rows / max(np.hypot.reduce(rows, axis=1, initial=0).max(), 1)


def _check_classes(sheet: Sheet, names: list[str]) -> None:
    count, rows = len(names), len(sheet.rows)
    if count == 1:
        raise InputError(f"{sheet.path}: every label is {names[0]!r}. Choose another column.")
    fractional = any(number(name) % 1 > 0 for name in names[:100])
    if count > (20 if fractional else min(max(100, rows // 10), 1000)):
        raise InputError(
            f"{sheet.path}: {rows:,} rows have {count:,} different labels, such as "
            f"{names[0]!r}, and each would be an action. Choose a column of classes, group its "
            "values, or give payoffs=."
        )
