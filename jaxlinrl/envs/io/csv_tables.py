"""A table's cells as text, and its columns as numbers, flags or names."""

import contextlib
import io
import math
import numbers
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard, Union

import numpy as np
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.given import first_true
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.inputs import some

if TYPE_CHECKING:
    import pandas as pd

Source = Union[str, os.PathLike[str], "pd.DataFrame"]
"""A file's path, or a pandas DataFrame."""

MISSING = {"", "?", "-", "–", "—", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"}
UNNAMED = re.compile(r"(Unnamed: \d+)?")
"""The title of a column that has none, in a file or in pandas."""

_SYNONYMS = {"prob": "probability", "idaction": "action"}
_SYNONYMS |= dict.fromkeys(("from", "from_state", "idstatefrom"), "state")
_SYNONYMS |= dict.fromkeys(("to", "to_state", "next", "nextstate", "idstateto"), "next_state")
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)")
_GROUPED = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}")
"""A number whose mark could as well separate thousands."""
_DECIMAL_MARK = re.compile(rf"^(?!{_GROUPED.pattern}$)[+−-]?\d*([.,])\d[\deE+% -]*$", re.MULTILINE)
_FLAGS = {"t": 1, "yes": 1, "y": 1, "f": 0, "no": 0, "n": 0, "": 0}
_NO_REMARK = re.compile(r"\W*(?!\d{4}-\d\d-)\d.*|true|false|yes|no|[tfynx]|terminal|done", re.I)


def natural_order(name: str) -> list[int | str]:
    """A sorting key under which s2 comes before s10, and −2 before −1."""
    parts = re.split(r"((?:^-)?\d{1,18})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def plain(title: str) -> str:
    """A title in lower case, with underscores between its words."""
    return re.sub(r"[\s_-]+", "_", title.casefold())


def in_order(titles: Sequence[str]) -> list[str]:
    """Titles in an order that does not depend on the file's."""
    return sorted(titles, key=lambda x: (natural_order(_SYNONYMS.get(plain(x), plain(x))), x))


def number(cell: str) -> float:
    """The value of 0.25, 0,25, 25%, 1/4 or true; or else NaN."""
    cell = cell.casefold().replace("−", "-").replace("∞", "inf")
    parts = [part.strip() for part in cell.replace("%", "/100").split("/")]
    if len(parts) > 2 or "%" in cell[:-1] or not all(map(_NUMBER.fullmatch, parts)):
        return {"true": 1, "false": 0}.get(cell, math.nan)
    top, bottom, *_ = (float(part.replace(",", ".")) for part in (*parts, "1"))
    return top / bottom if bottom else math.nan


def is_table(value: object) -> TypeGuard[Source]:
    """Whether it is a path or a DataFrame."""
    return isinstance(value, str | os.PathLike) or hasattr(value, "to_csv")


def _text(source: Source) -> str:
    if not is_table(source):
        raise InputError(f"A table must be a path or a DataFrame, not {type(source).__name__}.")
    if not isinstance(source, str | os.PathLike):
        return str(source.to_csv(index=any(source.index.names), lineterminator="\n"))
    # Python's strings take about 16 bytes for each byte of such a file.
    check_model_size(f"Reading {source}", 2 * Path(source).stat().st_size, "Use a .npz file")
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in (text := Path(source).read_text(encoding="utf-8-sig")):
            return text
    raise InputError(f'{source} is not UTF-8 text: save it as "CSV UTF-8".')


def _grid(name: str, text: str, separators: str) -> tuple[str, np.ndarray]:
    """The separator that most of the top lines have, or else a space; and the cells."""
    import pandas as pd

    lines = re.sub('"[^"]*"', "_", text).split("\n")
    counts = {mark: sum(mark in line for line in lines[:50]) for mark in separators}
    mark = max(counts, key=counts.__getitem__) if any(counts.values()) else " "
    # pandas pads each row to the length of the first.
    widest = mark.join("_" * (1 + max(x.count(mark) for x in lines + text.split("\n"))))
    stream = io.StringIO(f"{widest}\n{unicodedata.normalize('NFC', text)}")
    verbatim = {"header": None, "dtype": str, "na_filter": False, "skip_blank_lines": False}
    pattern = r"\s+" if mark == " " else mark
    try:
        cells = pd.read_csv(stream, sep=pattern, skipinitialspace=True, **verbatim)
    except pd.errors.ParserError as error:
        raise InputError(f"{name} is not a table ({error}): check its quotes.") from None
    return mark, np.frompyfunc(str.strip, 1, 1)(cells.to_numpy(object)[1:])


class Sheet:
    """The rows below the first that has the `required` titles. With none, columns are numbered.

    Those and the `optional` titles are found in any letter case, and by their synonyms. Others
    stay as they are written. `advice` ends the errors about the header.
    """

    def __init__(
        self, source: Source, required: Sequence[str], *optional: str, advice: str = ""
    ) -> None:
        is_frame = hasattr(source, "to_csv")
        self.path = "The DataFrame" if is_frame else str(source)
        separator, grid = _grid(self.path, _text(source), "," if is_frame else "\t;|,")
        kept = (filled := grid != "").any(1)
        for row in np.flatnonzero(filled.sum(1) == 1):
            kept[row] = not grid[row, 0].startswith(("#", "```"))
        titles = [str(place) * used for place, used in enumerate(filled[kept].any(0).tolist())]
        if required:
            first, titles = self._header(grid[:50].tolist(), required, optional, advice)
            above = kept[:first] & (filled[:first].sum(1) >= filled[first].sum())
            if above.any():
                row = above.argmax()
                cause = f"{', '.join(required)} is in row {first + 1}, below the full row {row + 1}"
                raise InputError(f"{self.path}: {cause}. Put the header first.{advice}")
            kept &= (np.arange(len(grid)) > first) & (grid != grid[first]).any(1)
        if not kept.any():
            raise InputError(f"{self.path} has no rows below its header: add them.")
        # A DataFrame's rows are counted as `iloc` counts them.
        self.row_numbers = np.flatnonzero(kept) + (-1 if is_frame else 1)
        self.rows: np.ndarray = grid[kept]
        self.columns = {title: place for place, title in enumerate(titles) if title}
        marks = set(_DECIMAL_MARK.findall("\n".join(self.rows.flat)))
        self._decimal_marks = marks or set("." * (separator != ";"))
        for place in np.flatnonzero(filled[kept].any(0) & (np.array(titles) == "")):
            cells = self.rows[:, place]
            # At the left, pandas and R put the rows' names under no title.
            stray = [x != "" and (any(titles[:place]) or number(x) % 1 > 0) for x in cells]
            mend = f"name the column, or quote a cell that holds a {separator!r}.{advice}"
            self.refuse(stray, f"{cells[np.argmax(stray)]!r} is under no column title: {mend}")

    def _header(
        self, rows: list[list[str]], required: Sequence[str], optional: Sequence[str], advice: str
    ) -> tuple[int, list[str]]:
        known, lacks, place = {plain(x): x for x in (*required, *optional)}, list(required), ""
        for index, row in enumerate(rows):
            titles = ["" if UNNAMED.fullmatch(title) else title for title in row]
            for names in (known, _SYNONYMS if optional else {}):
                free = {*known.values()} - set(() if optional and names is known else titles)
                titles = [names[plain(x)] if names.get(plain(x)) in free else x for x in titles]
            if not (missing := [name for name in required if name not in titles]):
                if twice := [title for title in titles if title and titles.count(title) > 1]:
                    cause = f"row {index + 1}: two columns are {twice[0]!r}"
                    raise InputError(f"{self.path}, {cause}: keep one.{advice}")
                return index, titles
            if len(missing) < len(lacks):
                lacks, place = missing, f", row {index + 1}"
        mend = f"Give the table the columns {', '.join(required)}.{advice}"
        raise InputError(f"{self.path}{place}: the header lacks {', '.join(lacks)}. {mend}")

    def refuse(self, wrong: ArrayLike, message: str, column: str | None = None) -> None:
        """Raise for the first row that is `wrong`. Its cell of `column` goes in the message."""
        if at := first_true(wrong):
            if column is not None:
                message = f"{column} {message.format(self.cells(column)[at])}"
            raise InputError(f"{self.path}, row {self.row_numbers[at]}: {message}")

    def notice(self, message: str) -> None:
        """Report something that was filled in or passed over."""
        warnings.warn(f"{self.path}: {message}", stacklevel=2)

    def others(self, *used: str) -> list[str]:
        """The other columns that hold a number or a flag. The rest are reported as remarks."""
        titles = [title for title in in_order(list(self.columns)) if title not in used]
        if remarks := [x for x in titles if not any(map(_NO_REMARK.fullmatch, self.cells(x)))]:
            self.notice(f"passed over the remarks in {', '.join(map(repr, remarks))}.")
        return [title for title in titles if title not in remarks]

    def read_only(self, *used: str) -> None:
        """Refuse any other column that could be part of the model, unless it starts with #."""
        if unread := self.others(*used, *(x for x in self.columns if x.startswith("#"))):
            mend = f"call it one of {', '.join(used)}; or '#{unread[0]}', to pass over it"
            raise InputError(f"{self.path}: the column {unread[0]!r} would not be read: {mend}.")

    def cells(self, column: str) -> np.ndarray:
        """A column, blanks included."""
        return self.rows[:, self.columns[column]]

    def texts(self, column: str) -> np.ndarray:
        """A column, in which no cell may be blank."""
        self.refuse(self.cells(column) == "", "is blank: fill it in, or delete the row.", column)
        return self.cells(column)

    def flags(self, column: str) -> np.ndarray:
        """A column of true or false, yes or no, 1 or 0. Blank is false."""
        values = np.array([_FLAGS.get(x.casefold(), number(x)) for x in self.cells(column)])
        mend = "write true or false, or rename the column if it does not end episodes"
        self.refuse((values != 0) & (values != 1), f"is {{!r}}: {mend}.", column)
        return values.astype(bool)

    def numbers(self, column: str, gaps: bool = False) -> np.ndarray:
        """A column of finite numbers. A reward may be −∞, and with `gaps` the missing are NaN."""
        cells = self.cells(column) if gaps else self.texts(column)
        unclear = [bool(_GROUPED.fullmatch(x)) and self._decimal_marks != {x[-4]} for x in cells]
        mend = "take out the mark of thousands, or add a 0 to the decimal"
        self.refuse(unclear, f"{{!r}} could be thousands or a decimal: {mend}.", column)
        values = np.array(list(map(number, cells)), float)
        fine = np.isnan(values) if gaps else (values == -math.inf) & (column == "reward")
        mend = "is not a finite number: write it like -1234.5"
        self.refuse(~(np.isfinite(values) | fine), f"{{!r}} {mend}.", column)
        return values


def _bare(name: str) -> str:
    """1 for 1.0, which is how pandas writes the whole numbers of a column with a blank."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", name)


def lookalikes(names: Iterable[str], by_value: bool = False) -> Iterator[tuple[str, str]]:
    """Pairs that differ only in letter case, width, a last full stop or a number's form."""
    seen: dict[float | str, list[str]] = {}
    for name in names:
        key = unicodedata.normalize("NFKC", _bare(name)).casefold().removesuffix(".") or name
        numeral = by_value and abs(number(key)) < 1e15 and not {",", "/"} & set(key)
        alike = seen.setdefault(number(key) if numeral else key, [])
        yield from ((other, name) for other in alike)
        alike.append(name)


def read_names(table: Sheet, *columns: str) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """The names in some columns, in order, and each cell's place among them: −1 if it is blank."""
    spelt: dict[str, str] = {}
    for column in columns:
        cells = table.cells(column) if column == "next_state" else table.texts(column)
        mend = "write a row for each that it stands for, or rename it"
        table.refuse(cells == "*", f"is '*', but a wildcard is not read: {mend}.", column)
        spelt = {_bare(name): name for name in cells[::-1] if name} | spelt
    names = tuple(sorted(spelt.values(), key=lambda name: (natural_order(name), name)))
    return names, [_places(table.cells(column), names) for column in columns]


def _places(cells: Iterable[str], names: Sequence[str]) -> np.ndarray:
    place = {name: index for each in (map(_bare, names), names) for index, name in enumerate(each)}
    return np.array([place.get(cell, place.get(_bare(cell), -1)) for cell in cells])


def find(name: object, names: Sequence[str], lack: str) -> int:
    """A name's place. Text must match exactly, and a number must be the value of just one name."""
    text = [str(name).strip('"')]
    if isinstance(name, numbers.Real):
        text = [x for x in names if number(x) == name] or text
    if len(text) > 1:
        raise InputError(f"{name} could be any of {some(text)}: put it in double quotes.")
    if (place := int(_places(text, names)[0])) < 0:
        raise InputError(f"{lack} {name!r}: it has {some(names)}.")
    return place


def read_indices(
    table: Sheet, column: str, names: Sequence[str], rows: np.ndarray | None = None
) -> np.ndarray:
    """Each row's place among `names`. Only the `rows` that are True, by default all, need one."""
    cells = table.texts(column) if rows is None else table.cells(column)
    places, known = _places(cells, names), re.sub("([{}])", r"\1\1", some(names))
    wrong = (places < 0) & (rows is None or rows)
    table.refuse(wrong, f"{{!r}} is not in the model, which has {known}.", column)
    return places


def misses_one(chance: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each row, whether its group's probabilities miss 1 by more than rounding explains.

    Only a group with three decimals or more was rounded, and never by as much as a row's worth.
    """
    unit, least = np.zeros(group.max() + 1), np.ones(group.max() + 1)
    for decimals in range(9, 2, -1):
        ends = [np.abs(chance.round(x) - chance) < 1e-12 for x in (decimals, decimals - 1)]
        unit[group[ends[0] & ~ends[1]]] = 10.0**-decimals
    np.minimum.at(least, group[chance > 0], chance[chance > 0])
    slack = np.minimum(np.bincount(group) * unit / 2, np.clip(least, 5e-4, 0.05) - 2e-12)
    return np.take(np.abs(np.bincount(group, chance) - 1) > np.maximum(slack + 1e-12, 5e-7), group)
