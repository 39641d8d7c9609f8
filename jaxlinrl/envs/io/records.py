"""Reading a labelled data set into columns of numbers and columns of text."""

import contextlib
import os
import re
import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from jaxlinrl._base.errors import InputError, unknown
from jaxlinrl.envs.io.csv_tables import LIKE_A_NUMBER, PLAIN, Sheet, as_titles, natural_order

_MISSING = {"", "?", "-", "–", "—", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"}
_ID_TITLE = re.compile(r"(.*_)?(id|uuid|index|idx)|id_.*|row|no\.?|#")
_FEWEST_IDS, _MOST_CATEGORIES = 20, 256
_ROW, _LABEL = "(row)", "(label)"


class Records(NamedTuple):
    name: str
    """For messages."""
    columns: dict[str, np.ndarray]
    """By title, in order. A missing value is NaN among numbers, and blank among text."""
    labels: np.ndarray
    """Text."""


def read_records(contexts: Any, labels: Any, categorical: Any, ignore: Any) -> Records:
    """The records of a file, a DataFrame or an array. `labels` is a column's title, or values."""
    categorical, ignore = _listed(categorical), _listed(ignore)
    numbers: dict[str, np.ndarray] = {}
    if isinstance(contexts, str | os.PathLike):
        if np.ndim(labels) or labels is None:
            raise InputError(f"For {contexts}, labels must be the title of its column of labels.")
        [label] = _listed([labels])
        # A sheet drops each row that repeats its required titles, as a label `y` under `y` would.
        sheet = Sheet(contexts, tuple(Sheet(contexts, (label,)).columns))
    else:
        label, (sheet, numbers) = _LABEL, _split(contexts, labels, categorical)
    titles = sorted({*sheet.columns, *numbers} - {label, _ROW}, key=lambda x: (natural_order(x), x))
    for title in {*categorical, *ignore} - {*titles, label}:
        raise unknown(f"column of {sheet.path}:", title, titles)
    titles = [title for title in titles if title not in ignore]
    texts = {title: _cells(sheet, title) for title in titles if title not in numbers}
    columns = numbers | texts
    if ids := [x for x in titles if x not in categorical and _identifies(x, columns[x])]:
        sheet.notice(f"ignored {', '.join(map(repr, ids))}, since nearly every row has its own.")
    free = {title: cells for title, cells in texts.items() if title not in (*categorical, *ids)}
    columns |= _numbers(sheet, {x: cells for x, cells in free.items() if _numeric(sheet, x, cells)})
    columns = {title: columns[title] for title in titles if title not in ids}
    if not columns:
        raise InputError(f"{sheet.path} has no columns to make features of: add some.")
    for title, values in columns.items():
        for index in np.flatnonzero(np.isinf(values))[:1] if values.dtype.kind == "f" else ():
            raise sheet.error(index, f"{title} is infinite: give a number, or leave it blank.")
    names = np.array(sheet.cells(label))
    for index in np.flatnonzero(np.isin(np.char.lower(names), list(_MISSING - {"-"})))[:1]:
        raise sheet.error(index, "the label is missing: fill it in, or delete the row.")
    return Records(sheet.path, columns, names)


def _listed(titles: Any) -> list[str]:
    if isinstance(titles, str):
        titles = titles.split(",")
    return as_titles([str(x).strip() for x in (titles if np.iterable(titles) else [titles])])


def _split(contexts: Any, labels: Any, categorical: list[str]) -> tuple[Sheet, dict]:
    """The labels and text as a sheet, and the other columns. Adds to `categorical` by dtype."""
    import pandas as pd

    is_frame = isinstance(contexts, pd.DataFrame)
    frame = contexts if is_frame else pd.DataFrame(_matrix(contexts)).infer_objects()
    titles = _listed(frame.columns)
    for title in (title for title in titles if title and titles.count(title) > 1):
        raise InputError(f"Two columns of the contexts are {title!r}: keep one.")
    columns = {x: frame.iloc[:, i].reset_index(drop=True) for i, x in enumerate(titles) if x}
    if np.isscalar(labels):
        if (title := _listed([labels])[0]) not in columns:
            raise unknown("column of labels:", labels, columns)
        labels = columns.pop(title)
    labels = np.asarray(labels)
    if labels.shape not in ((len(frame),), (len(frame), 1)) or not len(frame):
        raise InputError(
            f"There are {len(frame)} rows of contexts, and labels of shape {list(labels.shape)}: "
            "give at least one row, and one label for each."
        )
    categorical += [title for title, column in columns.items() if column.dtype == "category"]
    numbers = {
        title: column.to_numpy(float, na_value=np.nan)
        for title, column in columns.items()
        if column.dtype.kind in "biuf" and title not in categorical
    }
    rest = {title: column for title, column in columns.items() if title not in numbers}
    first = {_ROW: range(len(frame)), _LABEL: labels.ravel()}
    sheet = Sheet(pd.DataFrame(first | rest), (_ROW,))
    sheet.path = sheet.path if is_frame else "The contexts"
    return sheet, numbers


def _matrix(contexts: Any) -> np.ndarray:
    if hasattr(contexts, "toarray"):
        raise InputError("The contexts are sparse: call .toarray().")
    try:
        array = (
            np.ma.filled(contexts * 1.0, np.nan) if np.ma.isMA(contexts) else np.asarray(contexts)
        )
    except ValueError:
        raise InputError("The contexts must be an array, but its rows differ in length.") from None
    if not array.ndim or not array.size:
        raise InputError("The contexts must be rows [n, m], a DataFrame or a CSV file's path.")
    return array.reshape(len(array), -1)


def _cells(sheet: Sheet, title: str) -> np.ndarray:
    return np.array(["" if cell.casefold() in _MISSING else cell for cell in sheet.cells(title)])


def _numerals(cells: Collection[str]) -> np.ndarray:
    return np.array([bool(LIKE_A_NUMBER.fullmatch(x.translate(PLAIN))) for x in cells], bool)


def _identifies(title: str, values: np.ndarray) -> bool:
    """Whether a column names its rows. Numbers do only under a title that says so."""
    distinct = np.unique(values)
    if len(distinct) < 0.9 * len(values):
        return False
    is_text = values.dtype.kind == "U" and _numerals(distinct).mean() < 0.5
    return bool(_ID_TITLE.fullmatch(title)) or (is_text and len(values) >= _FEWEST_IDS)


def _numeric(sheet: Sheet, title: str, cells: np.ndarray) -> bool:
    """Whether a column is of numbers. One that is neither that nor of categories is refused."""
    distinct, counts = np.unique(cells[cells != ""], return_counts=True)
    numerals = _numerals(distinct)
    mend = f"list {title} in categorical= or in ignore="
    if counts[numerals].sum() > counts[~numerals].sum():
        for index in np.flatnonzero(np.isin(cells, distinct[~numerals]))[:1]:
            cause = f"{title} is {str(cells[index])!r}, among numbers"
            raise sheet.error(index, f"{cause}: correct it, leave it blank, or {mend}.")
        return True
    if len(distinct) > _MOST_CATEGORIES:
        raise InputError(
            f"{sheet.path}: {title} has {len(distinct):,} different texts, and each would be a "
            f"feature: {mend}."
        )
    return False


def _numbers(sheet: Sheet, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if sheet.separator == ",":  # where a point is a decimal mark, and NumPy is far quicker
        with contextlib.suppress(ValueError):
            return {x: np.where(c == "", "nan", c).astype(float) for x, c in columns.items()}
    for title, cells in columns.items():
        for index in np.flatnonzero(cells == ""):
            sheet.rows[index][sheet.columns[title]] = "0"
    values = sheet.numbers(*columns).T
    return {x: np.where(columns[x] == "", np.nan, v) for x, v in zip(columns, values, strict=True)}


def notice(records: Records, message: str) -> None:
    """Report something that was assumed or changed."""
    warnings.warn(f"{records.name}: {message}", stacklevel=2)
