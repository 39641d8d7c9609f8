"""Reading a table as people save it: any common separator, decimal commas, titles, blank rows."""

import csv
import io
import itertools
import math
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.memory import check_model_size

Source = Any
"""A file's path, or a pandas DataFrame."""

PLAIN = {ord("−"): ord("-")} | {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
"""A translation of the minus sign and of full-width characters to ASCII."""

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
_SYNONYMS = {
    "from": "state",
    "from_state": "state",
    "to": "next_state",
    "to_state": "next_state",
    "next": "next_state",
    "nextstate": "next_state",
    "prob": "probability",
    "idstatefrom": "state",
    "idaction": "action",
    "idstateto": "next_state",
}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""A number whose mark could as well separate thousands."""
LIKE_A_NUMBER = re.compile(r"\W*\d[\d.,'/\s]*(e[+-]?\d+)?\W*|[+-]?(nan|inf)|true|false", re.I)
_WORDS = {"true": 1, "false": 0, "-inf": -math.inf, "-infinity": -math.inf, "-∞": -math.inf}
_FLAGS = {"t": 1, "yes": 1, "y": 1, "f": 0, "no": 0, "n": 0, "": 0}


def natural_order(name: str) -> list:
    """A sorting key under which s2 comes before s10, and −2 before −1."""
    parts = re.split(r"((?:^-)?\d{1,18})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def as_titles(row: list[str]) -> list[str]:
    """A row as the names of columns. pandas calls a column with no title "Unnamed: 0"."""
    names = [re.sub(r"[\s_-]+", "_", re.sub(r"^unnamed: \d+$", "", x.casefold())) for x in row]
    return [name if _SYNONYMS.get(name) in names else _SYNONYMS.get(name, name) for name in names]


def _text(source: Source) -> tuple[str, str]:
    """The name for messages, and the text."""
    if hasattr(source, "to_csv"):
        return "The DataFrame", source.to_csv(index=any(source.index.names), lineterminator="\n")
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A table must be a file's path or a DataFrame, not {type(source).__name__}."
        )
    path = Path(source)
    # Python's strings take about 16 bytes for each byte of such a file.
    check_model_size(f"Reading {source}", 2 * path.stat().st_size, "Use a .npz file")
    try:
        return os.fspath(source), path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{source} is not UTF-8 text: save it as "CSV UTF-8".') from None


class Sheet:
    """The rows of a table below its header, which is the first row with the `required` columns."""

    def __init__(self, source: Source, required: tuple[str, ...]) -> None:
        self.path, text = _text(source)
        text = unicodedata.normalize("NFC", text)
        try:
            self.separator, first, header = self._header(text, required)
            rows = list(self._rows(text, self.separator))[first:]
        except csv.Error as error:
            raise InputError(f"{self.path} is not a table ({error}): check its quotes.") from None
        self.columns = {name: index for index, name in enumerate(header) if name}
        for name in self.columns:
            if header.count(name) > 1:
                raise InputError(f"{self.path}, row {first}: two columns are {name!r}: keep one.")
        self.row_numbers: list[int] = []
        self.rows: list[list[str]] = []
        # A DataFrame's rows are counted as `iloc` counts them.
        for number, row in enumerate(rows, 0 if hasattr(source, "to_csv") else first + 1):
            comment = any(row) and row[0].startswith(("#", "```")) and not any(row[1:])
            titles = [row[self.columns[name]] for name in required if len(row) == len(header)]
            if any(row) and not comment and tuple(as_titles(titles)) != required:
                self.row_numbers.append(number)
                self.rows.append(row + [""] * (len(header) - len(row)))
        if not self.rows:
            raise InputError(f"{self.path} has no rows below its header: add them.")
        self._check_stray_cells()

    @staticmethod
    def _rows(text: str, separator: str) -> Iterator[list[str]]:
        for row in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True):
            yield [cell.strip() for cell in row]

    def _header(self, text: str, required: tuple[str, ...]) -> tuple[str, int, list[str]]:
        nearest, place = list(required), ""
        for separator in _SEPARATORS:
            top = itertools.islice(self._rows(text, separator), _MOST_TITLE_ROWS)
            for number, row in enumerate(top, 1):
                header = as_titles(row)
                missing = [name for name in required if name not in header]
                if not missing:
                    return separator, number, header
                if len(missing) < len(nearest):
                    nearest, place = missing, f", row {number}"
        raise InputError(
            f"{self.path}{place}: the header lacks {', '.join(nearest)}. "
            f"Give the table the columns {', '.join(required)}."
        )

    def _check_stray_cells(self) -> None:
        """Refuse cells under no title, but for those at the left, where pandas puts its index."""
        named = set(self.columns.values())
        first = min(named)
        for index, row in enumerate(self.rows):
            for place in range(first, len(row)):
                if row[place] and place not in named:
                    raise self.error(
                        index,
                        f"{row[place]!r} is under no column title. Name the column; or, if the "
                        f"cell before it holds a {self.separator!r}, put that cell in quotes.",
                    )

    def error(self, index: int, message: str) -> InputError:
        """The error for a row, under the number that a spreadsheet gives it."""
        return InputError(f"{self.path}, row {self.row_numbers[index]}: {message}")

    def notice(self, message: str) -> None:
        """Report something that was assumed or changed."""
        warnings.warn(f"{self.path}: {message}", stacklevel=2)

    def notice_other_columns(self, *used: str) -> None:
        """Report the columns that are not read, since one may be misspelt."""
        if others := [repr(name) for name in self.columns if name not in used]:
            self.notice(f"ignored the columns {', '.join(others)}.")

    def keep(self, kept: Sequence[bool]) -> None:
        """Drop the other rows."""
        self.rows = list(itertools.compress(self.rows, kept))
        self.row_numbers = list(itertools.compress(self.row_numbers, kept))

    def cells(self, column: str) -> list[str]:
        """A column, blanks included."""
        place = self.columns[column]
        return [row[place] for row in self.rows]

    def texts(self, column: str) -> list[str]:
        """A column, in which no cell may be blank."""
        if "" in (cells := self.cells(column)):
            raise self.error(cells.index(""), f"{column} is blank: fill it in, or delete the row.")
        return cells

    def is_text(self, column: str) -> bool:
        """Whether no cell of a column is a number, or could be meant as one."""
        return not any(map(LIKE_A_NUMBER.fullmatch, self.cells(column)))

    def flags(self, column: str) -> np.ndarray:
        """A column of true or false, yes or no, 1 or 0. Blank is false."""
        cells = self.cells(column)
        values = np.array([_FLAGS.get(cell.casefold(), _number(cell)) for cell in cells])
        for index in np.flatnonzero((values != 0) & (values != 1)).tolist():
            mend = "write true or false, or rename the column if it does not end episodes"
            raise self.error(index, f"{column} is {cells[index]!r}: {mend}.")
        return values == 1

    def numbers(self, *columns: str) -> np.ndarray:
        """`[rows, columns]` of numbers, which may be written 0.25, 0,25, 25% or 1/4.

        All are finite, but for a reward of −∞.
        """
        cells = [[cell.translate(PLAIN) for cell in self.texts(column)] for column in columns]
        plain = (cell for column in cells for cell in column if not _GROUPED.fullmatch(cell))
        marks = {
            mark
            for cell in plain
            if _NUMBER.fullmatch(cell.rstrip("% "))
            for mark in ".,"
            if mark in cell
        }
        if not marks and self.separator != ";":
            marks = {"."}
        values = np.empty((len(self.rows), len(columns)))
        for place, column in enumerate(columns):
            for index, cell in enumerate(cells[place]):
                if _GROUPED.fullmatch(cell) and marks != {cell[-4]}:
                    raise self.error(
                        index,
                        f"{column} {cell!r} could be {cell[:-4]}{cell[-3:]} or a decimal: "
                        f"write {cell[:-4]}{cell[-3:]} or {cell}0.",
                    )
                values[index, place] = value = _number(cell)
                if not math.isfinite(value) and (column, value) != ("reward", -math.inf):
                    raise self.error(
                        index, f"{column} {cell!r} is not a finite number: write it like -1234.5."
                    )
        return values


def _number(cell: str) -> float:
    """The cell's value, or NaN."""
    if cell.casefold() in _WORDS:
        return _WORDS[cell.casefold()]
    top, slash, bottom = cell.partition("/")
    if cell.endswith("%") and not slash:
        top, bottom = cell[:-1], "100"
    elif not slash:
        bottom = "1"
    parts = [top.strip(), bottom.strip()]
    if not all(map(_NUMBER.fullmatch, parts)):
        return math.nan
    numerator, denominator = (float(part.replace(",", ".")) for part in parts)
    return numerator / denominator if denominator else math.nan
