"""Drawing tables of statistics on axes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxlinrl.report.style import left_out, line_style, plain
from jaxlinrl.report.tables import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BANDS = {"median": ("q25", "q75"), "mean": ("low", "high")}
_MOST_BANDS = 8
_MOST_PRINTED_CELLS = 100


def draw_curves(ax: "Axes", table: pd.DataFrame, statistic: str, log: bool = False) -> None:
    """One line for each agent of `curves`' table, with its band unless bands would hide lines."""
    groups = table.groupby("agent", sort=False)
    for index, (agent, rows) in enumerate(groups):
        style = line_style(index, marker=len(rows) == 1)
        label = plain(agent) + left_out(rows["not_ok"].iloc[0], rows["runs"].iloc[0])
        ax.plot(rows["episode"], rows[statistic], label=label, **style)
        if len(groups) <= _MOST_BANDS:
            band = (rows[name] for name in BANDS[statistic])
            ax.fill_between(rows["episode"], *band, color=style["color"], alpha=0.15, linewidth=0)
    if log:
        ax.set_xscale("log")
        if (table[statistic] > 0).any():
            ax.set_yscale("log", nonpositive="mask")
    else:
        ax.set_xlim(left=0)
        ax.update_datalim([(0, 0)])
        ax.autoscale_view()
        ax.locator_params(nbins=5)
        ax.ticklabel_format(scilimits=(-3, 5), useMathText=True)


def draw_points(
    ax: "Axes", x: Any, rows: pd.DataFrame, label: str, index: int, value: str = "mean"
) -> None:
    """A line through a column of `rows` with its intervals as bars, in style number `index`."""
    style, x = line_style(index, marker=True), np.asarray(x)
    low, high = BANDS.get(value, (f"{value}_low", f"{value}_high"))
    label = plain(label) + left_out(rows["not_ok"].sum(), rows["runs"].sum())
    ax.plot(x, rows[value], label=label, **style)
    ax.vlines(x, rows[low], rows[high], color=style["color"], linewidth=1)


def draw_guide(ax: "Axes", x: pd.Series, y: pd.Series, label: str) -> None:
    """A dotted line to compare with, on logarithmic scales with a tick at each `x`."""
    from matplotlib.ticker import LogLocator

    ax.loglog(x, y, ":", color="0.2", label=label)
    ax.set_xticks(x, [f"{value:,g}" for value in x])
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:,g}")
    ax.minorticks_off()


def tick(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else plain(value)


def draw_grid(
    ax: "Axes", table: pd.DataFrame, x: str, y: str, value: str, label: str, **colours: Any
) -> None:
    """A heat map with one cell for each row of `table`, at whole-number positions."""
    grid, not_ok = (table.pivot(index=y, columns=x, values=name) for name in (value, "not_ok"))
    values = np.ma.masked_invalid(grid.to_numpy(float))
    colours.setdefault("cmap", "viridis")
    image = ax.imshow(values, origin="lower", aspect="auto", **colours)
    ax.figure.colorbar(image, ax=ax, label=label)
    for axis, ticks in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        named = ticks.dtype.kind not in "iufb"  # numbers can skip ticks; names cannot
        step = 1 if named else 1 + len(ticks) // 13
        axis.set_ticks(range(0, len(ticks), step), [tick(each) for each in ticks[::step]])
        if named:
            turn = 90 * (axis is ax.xaxis)
            axis.set_tick_params(labelsize=np.clip(240 / len(ticks), 4, 9), labelrotation=turn)
    shades = image.to_rgba(values)
    for (row, column), failed in np.ndenumerate(not_ok.to_numpy(float)):
        printed = values.size <= _MOST_PRINTED_CELLS and not np.isnan(failed)
        lines = [number(grid.iat[row, column])] if printed else []
        lines += [f"{failed:,.0f} not ok"] if failed > 0 else []
        *colour, alpha = shades[row, column]
        ink = "white" if alpha and np.dot(colour, (0.3, 0.6, 0.1)) < 0.5 else "black"
        if lines:
            ax.text(column, row, "\n".join(lines), ha="center", va="center", size=7, color=ink)
