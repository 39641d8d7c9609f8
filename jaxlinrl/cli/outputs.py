"""What commands show: progress, and the reports of a finished sweep."""

import contextlib
import math
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from jaxlinrl.cli.answers import write_stopping, write_suboptimality
from jaxlinrl.cli.printing import print_columns, print_summary

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import Dataset

_LINE_SECONDS = 2.0
# Lines thin out to this share of the time so far, up to one a minute, to keep logs short.
_LINE_SHARE = 0.05
_HEADINGS = {
    "exact": ("Regret", ""),
    "sampled": ("Total sampled regret", ", against the stated optimum"),
    "unknown": ("Total returns", " (more is better; regret is unknown)"),
}


@contextlib.contextmanager
def showing_progress(
    title: str = "Simulating", unit: str = "episodes"
) -> Iterator[Callable[[int, int], None]]:
    """A function to pass as `progress`: a bar on a terminal, and plain lines in a log."""
    if not sys.stderr.isatty():
        yield _lines(title, unit)
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _lines(title: str, unit: str) -> Callable[[int, int], None]:
    began, last_time, last_done = time.monotonic(), -math.inf, -1

    def show(done: int, total: int) -> None:
        nonlocal last_time, last_done
        elapsed = time.monotonic() - began
        pause = min(max(_LINE_SECONDS, _LINE_SHARE * elapsed), 60)
        if done != last_done and (done == total or elapsed >= last_time + pause):
            last_time, last_done = elapsed, done
            share = done / total if total else 1
            line = f"{title}: {share:.1%} ({done:,} of {total:,} {unit}, {elapsed:.0f} s)"
            print(line, file=sys.stderr, flush=True)

    return show


@contextlib.contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """End an interrupted command with status 130, and say how it goes on."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"Stopped. What was done is in {folder}: the same command resumes.", file=sys.stderr)
        raise typer.Exit(130) from None


def write_reports(data: "Dataset", folder: Path) -> None:
    """Print final regret or returns, and any inequalities' breaks, and write their reports."""
    from jaxlinrl import report
    from jaxlinrl.report import quantities
    from jaxlinrl.sweeps.storage.folder import OF_REGRET
    from jaxlinrl.sweeps.storage.netcdf import RESULTS

    table_name, *figure_names = OF_REGRET
    table = report.summary(data)
    report.write_table(table, folder / table_name)
    written = [RESULTS, table_name]
    if not quantities.is_offline(data):
        words, note = _HEADINGS[quantities.regret_kind(data)]
        print_summary(words, data, table, note)
        print(end="\n" * ("judged_by" in data.attrs))
        figure, written = report.regret_figure(data), written + figure_names
        for name in figure_names:
            report.save_figure(figure, folder / name)
    written += write_suboptimality(data, folder) if "judged_by" in data.attrs else []
    written += write_stopping(data, folder) if {"stopped", "stopping_time"} <= {*data} else []
    if failed := table["not_ok"].sum():
        note = f"Note: {failed:,} runs are not ok. They are counted, and left out of statistics."
        print(note, file=sys.stderr)
    written += write_breaks(data, folder) if "inequality" in data.dims else []
    print(f"Wrote {', '.join(written)} in {folder}")


def write_breaks(data: "Dataset", folder: Path) -> list[str]:
    """Print how inequalities fared, and write their table and figure. It gives the files' names."""
    from jaxlinrl import report
    from jaxlinrl.report.figures.slacks import MOST_LINES, line_count
    from jaxlinrl.sweeps.storage.folder import OF_BREAKS

    (table_name, *figure_names), table = OF_BREAKS, report.breaks(data)
    report.write_table(table, folder / table_name)
    _print_breaks(table)
    if table["broken"].any():
        print(f"To replay a first break: {shlex.join(['jaxlinrl', 'explain', str(folder)])}")
    if line_count(data) > MOST_LINES:
        print(
            f"Note: {figure_names[0]} is left out, as it takes {MOST_LINES} lines.", file=sys.stderr
        )
        for name in figure_names:  # of the sweep before it grew
            (folder / name).unlink(missing_ok=True)
        return [table_name]
    figure = report.breaks_figure(data)
    for name in figure_names:
        report.save_figure(figure, folder / name)
    return list(OF_BREAKS)


def _print_breaks(table: "DataFrame") -> None:
    from jaxlinrl.report.breaking import first_in_words, share_in_words
    from jaxlinrl.report.tables import number

    labels = list(table.filter(["model", "agent"]))
    figures = ["runs broken [95% interval]", "δ", "least slack", "tightness"]
    for name, part in table.groupby("inequality", sort=False):
        rows = [[*labels, "zeta", *figures, "verdict", "first break"]]
        for row in part.to_dict("records"):
            numbers = [number(row[each]) for each in ("allowed", "slack", "tightness")]
            names = [*(row[each] for each in labels), f"{row['zeta']:g}"]
            rows.append(
                [*names, share_in_words(row), *numbers, row["verdict"], first_in_words(row)]
            )
        print(f"\n{name}")
        print_columns(rows, right=range(len(labels) + 1, len(labels) + 5), indent="  ")
        if runs := part["undefined"].sum():
            print(f"  Its slack was NaN in {runs:,} runs: claim nothing there, with jnp.inf.")
    print()
