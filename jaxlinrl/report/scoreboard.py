"""A paper's table: agents by ζ, with the best of each column in bold."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl._base.errors import InputError, unknown, whole_number
from jaxlinrl._base.files import prepare_target, replacing
from jaxlinrl.report import quantities, tables
from jaxlinrl.report.admission import admitted
from jaxlinrl.report.statistics import summary

_SIGNS = {"least": 1, "most": -1, "none": np.nan}


class _Scores(NamedTuple):
    """One quantity's block of the table."""

    of: str
    """Its name, for the reader."""
    decimals: int
    cells: pd.DataFrame
    """Its `summary`, and whether each row is the `best`."""

    @property
    def title(self) -> str:
        return self.of.replace("_", " ")


class _Markup(NamedTuple):
    escape: Callable[[str], str]
    bold: str
    minus: str


_MARKDOWN = _Markup(tables.markdown_text, "**{}**", "-")
_LATEX = _Markup(tables.latex_text, r"\textbf{{{}}}", "$-$")


def _decimals(means: pd.Series) -> int:
    """Three digits for the smallest, unless that takes more than five for the largest."""
    sizes = means.abs()[np.isfinite(means) & (means != 0)]
    if sizes.empty:
        return 0
    least, most = np.floor(np.log10([sizes.min(), sizes.max()]))
    return int(np.clip(min(2 - least, 4 - most), 0, 12))


def _scores(data: xr.Dataset, of: str, best: str, decimals: int | None, level: float) -> _Scores:
    cells = summary(data, of=of, level=level)
    digits = _decimals(cells["mean"]) if decimals is None else decimals
    columns = [cells[name] for name in ("model", "zeta") if name in cells]
    score = _SIGNS[best] * cells["mean"].map(lambda mean: round(mean, digits))
    failures = cells["not_ok"].where(score.notna())
    score = score.where(failures == failures.groupby(columns).transform("min"))
    cells = cells.assign(best=score == score.groupby(columns).transform("min"))
    return _Scores(quantities.name_of(data, of), digits, cells)


def _rows(scores: _Scores, markup: _Markup) -> list[list[list[str]]]:
    """The header as a section of its own, then a section of rows for each model."""

    def number(value: float) -> str:
        text = f"{round(value, scores.decimals) + 0.0:,.{scores.decimals}f}"
        return "n/a" if np.isnan(value) else text.replace("-", markup.minus)

    def cell(row: pd.Series) -> str:
        text = markup.bold.format(number(row["mean"])) if row["best"] else number(row["mean"])
        text += "" if np.isnan(row["low"]) else f" [{number(row['low'])}, {number(row['high'])}]"
        return text + (f" ({row['not_ok']:,} not ok)" if row["not_ok"] else "")

    labels = list(scores.cells.filter(["model", "agent"]))
    sections: dict[tuple[str, ...], list[list[str]]] = {}
    for names, rows in scores.cells.groupby(labels, sort=False):
        line = [*map(markup.escape, names), *(cell(row) for _, row in rows.iterrows())]
        sections.setdefault(names[:-1], []).append(line)
    header = [*labels, *(markup.escape(f"ζ = {zeta:g}") for zeta in rows["zeta"])]
    return [[header], *sections.values()]


def _markdown(blocks: list[_Scores], titled: bool) -> str:
    pieces = []
    for scores in blocks:
        pieces += [tables.markdown_text(scores.title) + "\n"] * titled
        pieces.append(tables.pipe_table([row for rows in _rows(scores, _MARKDOWN) for row in rows]))
    return "\n".join(pieces)


def _latex(blocks: list[_Scores], titled: bool) -> str:
    body = []
    for scores in blocks:
        (header,), first, *others = _rows(scores, _LATEX)
        words = tables.latex_text(scores.title)
        title = [rf"\multicolumn{{{len(header)}}}{{l}}{{\textit{{{words}}}}}"]
        body += [[title] * titled + first, *others]
    alignment = "".join("l" if name in ("model", "agent") else "r" for name in header)
    return tables.tabular(alignment, [[header], *body])


def _wide(scores: _Scores) -> pd.DataFrame:
    """Numbers for programs: five columns for each ζ."""
    labels = list(scores.cells.filter(["model", "agent"]))
    columns = {
        f"{name} zeta={zeta:g}": rows[name].to_numpy()
        for zeta, rows in scores.cells.groupby("zeta", sort=False)
        for name in ("mean", "low", "high", "not_ok", "best")
    }
    names = scores.cells[labels].drop_duplicates().reset_index(drop=True).assign(of=scores.of)
    return pd.concat([names, pd.DataFrame(columns)], axis=1)


def _directions(
    data: xr.Dataset, names: list[str], best: str | Mapping[str, str | None] | None
) -> list[str]:
    given = best if isinstance(best, Mapping) else dict.fromkeys(names, best)
    for name, side in given.items():
        if name not in names:
            raise InputError(f"best names {name!r}, which is not in the table: add it to of.")
        if side not in (None, "auto", *_SIGNS):
            raise unknown("best", side, _SIGNS)
    usual = {name: "most" if quantities.sign(data, name) < 0 else "least" for name in names}
    sides = usual | {name: side or "none" for name, side in given.items() if side != "auto"}
    return [sides[name] for name in names]


def write_comparison(
    data: xr.Dataset,
    path: str | os.PathLike[str],
    *,
    of: str | Sequence[str] | None = None,
    best: str | Mapping[str, str | None] | None = "auto",
    decimals: int | None = None,
    level: float = 0.95,
) -> None:
    """Write means and their intervals, with a row for each model and agent and a column for each ζ.

    Args:
        data: Results, such as those that `tuned` returns.
        path: A `.tex` or `.md` file for reading, or a `.csv` file with every digit.
        of: `"regret"`, `"returns"` or a diagnostic, as for `summary`. A list gives a block for
            each.
        best: Which mean of each model and ζ is in bold: the `"least"`, the `"most"` or None, or a
            dict of these by quantity. `"auto"` is the most of returns, `optimistic_share`,
            `stopped`, `correct` and slacks, and the least of all else. Only agents with the fewest
            runs that are not ok compete, and all that tie after rounding are in bold.
        decimals: The digits after the point. By default each block has its own number.
        level: The confidence of the intervals.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "table.md")
        ...     jl.report.write_comparison(data, path, decimals=0)
        ...     print(path.read_text("utf-8"), end="")
        | agent | ζ = 0 |
        | --- | --- |
        | cert(gamma=0.01) | 119 [77, 168] |
        | cert(gamma=0.2) | **23** [21, 25] |
        | cert(gamma=5) | 185 [172, 197] |
    """
    data = admitted(data)
    asked = list(of) if isinstance(of, Sequence) and not isinstance(of, str) else [of]
    if not asked:
        raise InputError('of is empty: name at least one quantity, such as "regret".')
    names = [quantities.with_scalar(data, name)[1] for name in asked]
    sides = _directions(data, names, best)
    digits = None if decimals is None else whole_number("decimals", decimals, least=0, most=17)
    target, suffix = prepare_target(path, (".csv", ".md", ".tex"))
    blocks = [_scores(data, *each, digits, level) for each in zip(names, sides, strict=True)]
    if suffix == ".csv":
        tables.write_table(pd.concat(map(_wide, blocks), ignore_index=True), target)
        return
    titled = [scores.of for scores in blocks] != ["regret"]
    with replacing(target) as file:
        file.write((_markdown if suffix == ".md" else _latex)(blocks, titled).encode())
