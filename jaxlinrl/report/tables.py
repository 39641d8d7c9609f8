"""Tables as CSV, Markdown and LaTeX. Users' names stay text in each."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl._base.files import prepare_target, replacing
from jaxlinrl._base.letters import greek_name
from jaxlinrl.report import admission, coordinates, quantities, slices
from jaxlinrl.report.intervals import ends_of

_ROWS = 2**17
_LATEX = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # else arguments of a row's \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "·": r"$\cdot$"}
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))
    | {"ο": "$o$", "ς": r"$\varsigma$", "ε": r"$\varepsilon$", "φ": r"$\varphi$"}
    | {"ϵ": r"$\epsilon$", "ϕ": r"$\phi$", "ϑ": r"$\vartheta$", "−": "$-$", "√": r"$\surd$"}
    | {"≤": r"$\leq$", "≥": r"$\geq$", "∞": r"$\infty$"}
)

_GLYPH = (
    r"\providecommand{\glyph}[2]{\ifnum0\ifdefined\Umathcode"
    r'\iffontchar\font"#1 1\fi\else\ifcsname u8:\detokenize{#2}\endcsname1\fi\fi'
    r">0 #2\else{[U+#1]}\fi}%"
)
"""Prints a character if the document can, and otherwise its number."""


def _not_a_formula(value: object) -> object:
    """Text that a spreadsheet would evaluate gets its leading apostrophe."""
    risky = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
    return f"'{value}" if risky else value


def _for_csv(table: pd.DataFrame) -> pd.DataFrame:
    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].map(_not_a_formula)
    return safe.rename(columns=_not_a_formula)


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if np.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def with_interval(value: float, low: float, high: float) -> str:
    """
    >>> with_interval(12.345, 9.87, 1500.2)
    '12.3 [9.87, 1,500]'
    """
    return number(value) + ("" if np.isnan(low) else f" [{number(low)}, {number(high)}]")


def _for_reading(table: pd.DataFrame, escape: Callable[[str], str]) -> list[list[str]]:
    """The header and the rows as text, with each interval beside its statistic."""
    intervals = {name: ends_of(name) for name in table if {*ends_of(name)} <= {*table}}
    columns = []
    for name in table.columns.drop([end for ends in intervals.values() for end in ends]):
        if name in intervals:
            cells = [with_interval(*row) for row in table[[name, *intervals[name]]].to_numpy()]
        elif name == "zeta":
            cells = [f"{value:g}" for value in table[name]]
        elif table[name].dtype.kind == "f":
            cells = [number(value) for value in table[name]]
        else:
            cells = [escape(str(value)) for value in table[name]]
        columns.append([escape("ζ" if name == "zeta" else str(name).replace("_", " ")), *cells])
    return [list(row) for row in zip(*columns, strict=True)]


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(text.split()))


def latex_text(text: str) -> str:
    """Text that LaTeX prints as it is, on one line and with no package. It may use `_GLYPH`."""

    def spelled(character: str) -> str:
        if character in _LATEX or ord(character) < 0x180:
            return _LATEX.get(character, character)
        name = greek_name(character)
        return f"$\\{name}$" if name else rf"\glyph{{{ord(character):04X}}}{{{character}}}"

    return "".join(map(spelled, unicodedata.normalize("NFC", " ".join(text.split()))))


def pipe_table(cells: list[list[str]]) -> str:
    """A Markdown table of a header and rows, which are already escaped."""
    header, *rows = cells
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def tabular(alignment: str, sections: list[list[list[str]]]) -> str:
    """A LaTeX table of cells that are already escaped, with a rule around each section of rows."""
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline"]
    for rows in sections:
        lines += [*(" & ".join(row) + r" \\" for row in rows), r"\hline"]
    text = "\n".join([*lines, "\\end{tabular}\n"])
    return f"{_GLYPH}\n{text}" if r"\glyph{" in text else text


def _flat(table: pd.DataFrame, for_reading: bool) -> pd.DataFrame:
    """The table with one row of headings, and its index as columns unless that only counts rows."""
    table, index = pd.DataFrame(table), table.index
    if table.columns.nlevels > 1:
        names = [" ".join(str(part) for part in name if part != "") for name in table.columns]
        table = table.set_axis(names, axis=1)
    labels = {}
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        counts = name is None and index.nlevels == 1 and values.dtype.kind in "iu"
        name = name if name is not None else "index" if index.nlevels == 1 else f"level_{level}"
        if not counts and not (name in table and table[name].tolist() == values.tolist()):
            rounded = for_reading and values.dtype.kind == "f" and name != "zeta"
            name = f"{name} (index)" if name in table else name
            labels[name] = values.map("{:g}".format) if rounded else values
    return pd.concat([pd.DataFrame(labels), table.reset_index(drop=True)], axis=1)


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table as CSV, Markdown or LaTeX.

    Names stay text: they are escaped, and in a CSV one that a spreadsheet would evaluate gets a
    leading apostrophe. An earlier file is replaced only once the new one is whole.

    Args:
        table: A table of statistics, or a pivot of one. Its index is written unless it only
            numbers the rows.
        path: A `.csv` file keeps every digit. `.md` and `.tex` files round, and put each interval
            beside its statistic. The LaTeX is a `tabular` that needs no package.

    Raises:
        InputError: If `path` has another suffix, or is a folder.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> table = jl.report.summary(data)[["agent", "mean", "low", "high"]]
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "summary.md")
        ...     jl.report.write_table(table, path)
        ...     print(path.read_text("utf-8"), end="")
        | agent | mean |
        | --- | --- |
        | cert(gamma=0.01) | 119 [76.9, 168] |
        | cert(gamma=0.2) | 22.9 [20.7, 25.3] |
        | cert(gamma=5) | 185 [172, 197] |
    """
    target, suffix = prepare_target(path, (".csv", ".md", ".tex"))
    table = _flat(table, for_reading=suffix != ".csv")
    with replacing(target) as file:
        if suffix == ".csv":
            _for_csv(table).to_csv(file, index=False, lineterminator="\r\n")
        elif suffix == ".md":
            file.write(pipe_table(_for_reading(table, markdown_text)).encode())
        else:
            header, *rows = _for_reading(table, latex_text)
            file.write(tabular("l" + "r" * (len(header) - 1), [[header], rows]).encode())


def _run_tables(data: xr.Dataset, where: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """One model's rows, in pieces. `where` has a row for each of its agents and ζ."""
    episodes = slices.axis(data, "episode")
    cells = np.arange(len(where)).reshape(data["agent"].size, -1)
    runs = max(_ROWS // len(episodes), 1)
    for block in slices.blocks(data, runs):
        for start in range(0, data["seed"].size, runs):
            piece = data.isel(block | {"seed": slice(start, start + runs)}, missing_dims="ignore")
            axes = cells[block["agent"], block["zeta"]], slices.axis(piece, "seed"), episodes
            cell, seed, episode = (x.ravel() for x in np.meshgrid(*axes, indexing="ij"))
            columns = {"seed": seed, "episode": episode}
            for name in dict.fromkeys(["regret", *quantities.scalars(data)]):
                values = slices.read(piece[name]).ravel()
                columns[str(_not_a_formula(name))] = values.repeat(len(cell) // len(values))
            exists, ok = admission.flags(columns["ok"])
            rows = where.iloc[cell].reset_index(drop=True).assign(**columns | {"ok": ok})
            for name in admission.never_missing(data):
                if (lacking := ok & np.isnan(columns[name])).any():
                    agent = rows["agent"][lacking].iloc[0]
                    admission.check_reported(name, columns[name][lacking], agent)
            yield rows[exists]


def write_runs(
    data: xr.Dataset, path: str | os.PathLike[str], *, every_episode: bool = False
) -> None:
    """Write a tidy CSV with one row for each run: its settings, final regret, `ok` and diagnostics.

    It has every variable that is one number for each run, or for each run and reported episode.
    Where regret is not exact, the column `regret_kind` says so, and `returns` is the total up to
    the row's episode. Each inequality of `verify` has columns such as `slack(optimism)`.

    Args:
        data: What `sweep` or `load` returns, or a selection or join of those.
        path: A `.csv` file.
        every_episode: Whether to write a row for each run and reported episode.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> import pandas, pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "runs.csv")
        ...     jl.report.write_runs(data, path)
        ...     runs = pandas.read_csv(path)
        >>> runs[["gamma", "seed", "episode", "regret", "ok"]].round(2).head(2)
           gamma  seed  episode  regret    ok
        0   0.01     0      500  116.69  True
        1   0.01     1      500   96.54  True
    """
    data = admission.admitted(data)
    for name in [x for x in data.data_vars if "inequality" in data[x].dims]:
        for place, label in enumerate(data["inequality"].values):
            data = data.assign({f"{name}({label})": data[name].isel(inequality=place, drop=True)})
    where = _for_csv(coordinates.places(data))
    if not quantities.is_exact(data):
        where["regret_kind"] = _not_a_formula(quantities.regret_kind(data))
    shown = data if every_episode else data.isel(episode=slice(-1, None), missing_dims="ignore")
    models = slices.each_model(shown)
    rows = np.arange(len(where)).reshape(len(models), -1)
    with replacing(prepare_target(path, (".csv",))[0]) as file:
        for model, own in zip(models, rows, strict=True):
            for table in _run_tables(model, where.iloc[own]):
                table.to_csv(file, header=file.tell() == 0, index=False, lineterminator="\r\n")
