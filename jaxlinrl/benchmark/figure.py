"""The picture of a benchmark."""

from typing import TYPE_CHECKING

import numpy as np

from jaxlinrl.benchmark.timing import Machine, Measurement
from jaxlinrl.report.figures import panels
from jaxlinrl.report.figures.style import finish, line_style, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def benchmark_figure(rows: dict[str, Measurement], machine: Machine, precision: str) -> "Figure":
    """Speed, compilation time and peak memory, with a row for each agent."""
    figure, (speed, compiling, memory) = panels(3, 3, (3.2, 0.3 * len(rows) + 1.2), sharey=True)
    places, colour = np.arange(len(rows)), line_style(0)["color"]
    median, least, most = (
        np.array([row["episodes_per_second"][key] for row in rows.values()])
        for key in ("median", "min", "max")
    )
    errors = median - least, most - median
    speed.errorbar(median, places, xerr=errors, fmt="o", color=colour, capsize=3, markersize=4)
    speed.set(xscale="log", xlim=(least.min() / 4, most.max() * 4))
    speed.set_yticks(places, map(plain, rows))
    speed.invert_yaxis()
    compiling.barh(places, [row["compile_seconds"] for row in rows.values()], color=colour)
    memory.barh(places, [row["peak_bytes"] / 1e6 for row in rows.values()], color=colour)
    finish(speed, "episodes/s (median and range)", "agent", legend=False)
    finish(compiling, "compilation (s)", "", legend=False)
    finish(memory, "peak memory (MB)", "", legend=False)
    device = machine["cpu"] if machine["device"] == "cpu" else machine["device"]
    figure.suptitle(plain(f"{device}, JAX {machine['jax']}, {precision}"), size=10)
    return figure
