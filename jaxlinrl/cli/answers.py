"""The reports of a sweep whose agents recommend a policy, or stop."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from jaxlinrl.cli.printing import print_columns, print_summary

if TYPE_CHECKING:
    from xarray import Dataset


def write_suboptimality(data: "Dataset", folder: Path) -> list[str]:
    """Print the final suboptimality, and write its curves and figure. It gives the files' names."""
    from jaxlinrl import report
    from jaxlinrl.sweeps.storage.folder import OF_SUBOPTIMALITY

    table_name, *figure_names = OF_SUBOPTIMALITY
    print_summary("Suboptimality", data, report.summary(data, of="final_suboptimality"))
    table = report.curves(data, of="suboptimality")
    report.write_table(table, folder / table_name)
    if (table["mean"].isna() & (table["not_ok"] < table["runs"])).any():
        print("For the curves of agents that only play, sweep with --probe suboptimality.")
    figure = report.regret_figure(data, of="suboptimality")
    for name in figure_names:
        report.save_figure(figure, folder / name)
    return list(OF_SUBOPTIMALITY)


def write_stopping(data: "Dataset", folder: Path) -> list[str]:
    """Print and write the times of stopping. It gives the file's name."""
    from jaxlinrl import report
    from jaxlinrl.report.tables import number, with_interval
    from jaxlinrl.sweeps.storage.folder import STOPPING

    report.write_table(table := report.stopping(data), folder / STOPPING)
    labels = list(table.filter(["model", "agent"]))
    rows = [[*labels, "zeta", "not stopped", "mean [95% interval]", "median", "wrong"]]
    for row in table.to_dict("records"):
        mean = with_interval(row["mean"], row["low"], row["high"])
        mean = f"at least {mean}" if row["censored"] else mean
        wrong = "n/a" if math.isnan(row["wrong"]) else f"{row['wrong']:.1%}"
        names = [*(row[each] for each in labels), f"{row['zeta']:g}"]
        rows.append([*names, f"{row['censored']:,}", mean, number(row["median"]), wrong])
    print("\nEpisodes until stopping")
    print_columns(rows, right=range(len(labels) + 1, len(rows[0])))
    return [STOPPING]
