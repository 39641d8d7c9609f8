"""Columns of text, and the table of a quantity's final means."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import Dataset


def print_columns(rows: list[list[str]], right: range = range(0), indent: str = "") -> None:
    """Print aligned columns, with those in `right` flush right. Nothing is read as markup."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        pads = enumerate(" " * (widths[n] - cell_len(cell)) for n, cell in enumerate(row))
        cells = (pad + row[n] if n in right else row[n] + pad for n, pad in pads)
        print(indent + "  ".join(cells).rstrip())


def with_reasons(rows: list[list[str]], table: "DataFrame") -> list[list[str]]:
    """A header and the rows of `table`, with its `why_not_ok` last if any run is not ok."""
    if not any(table["why_not_ok"]):
        return rows
    return [[*row, why] for row, why in zip(rows, ["why", *table["why_not_ok"]], strict=True)]


def print_summary(words: str, data: "Dataset", table: "DataFrame", note: str = "") -> None:
    """A `summary` of these results, under a heading that starts with `words`."""
    from jaxlinrl.report.tables import number, with_interval

    episodes, seeds = int(data["episode"][-1]), data.sizes["seed"]
    print(f"{words} after {episodes:,} episodes, over {seeds:,} seed{'s' * (seeds > 1)}{note}")
    labels = list(table.filter(["model", "agent"]))
    rows = [[*labels, "zeta", "mean [95% interval]", "median", "not ok"]]
    for row in table.itertuples():
        names, mean = [getattr(row, x) for x in labels], with_interval(row.mean, row.low, row.high)
        rows.append([*names, f"{row.zeta:g}", mean, number(row.median), f"{row.not_ok:,}"])
    print_columns(with_reasons(rows, table), right=range(len(labels) + 1, len(rows[0])))
