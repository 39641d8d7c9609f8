"""Drawing tables of statistics on axes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxlinrl.report.bands import MOST_BANDS, NO_BANDS, Bands
from jaxlinrl.report.style import left_out, line_style, plain
from jaxlinrl.report.symbols import with_symbols
from jaxlinrl.report.tables import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 8


def draw_curve(
    ax: "Axes", rows: pd.DataFrame, statistic: str, bands: Bands, label: str, style: dict[str, Any]
) -> None:
    """One line of `curves`' table, with its bands."""
    ax.plot(rows["episode"], rows[statistic], label=label, **style)
    for low, high in bands.ends:
        ax.fill_between(
            rows["episode"], rows[low], rows[high], color=style["color"], alpha=0.15, linewidth=0
        )


def scale_curves(ax: "Axes", values: pd.Series, log: bool, from_zero: bool = True) -> None:
    """Logarithmic scales, or linear ones that show episode 0 and, if `from_zero`, the value 0."""
    if log:
        ax.set_xscale("log")
        if (values > 0).any():
            ax.set_yscale("log", nonpositive="mask")
    else:
        ax.update_datalim([(0, 0)], updatey=from_zero)
        ax.autoscale_view()
        ax.set_xlim(left=0)
        ax.locator_params(nbins=5)
        ax.ticklabel_format(scilimits=(-3, 5), useMathText=True)


def scale_signed(ax: "Axes", values: np.ndarray) -> None:
    """Logarithmic scales for values of either sign: a few decades, and linear around 0."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    least = max(sizes.min(), sizes.max() / 30) if sizes.size else 1
    ax.set_xscale("log")
    ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)))


def draw_curves(ax: "Axes", table: pd.DataFrame, statistic: str, log: bool = False) -> None:
    """One line for each agent of `curves`' table, with its band unless bands would hide lines."""
    groups = table.groupby("agent", sort=False)
    bands = Bands.around(statistic) if len(groups) <= MOST_BANDS else NO_BANDS
    for index, (agent, rows) in enumerate(groups):
        label = plain(agent) + left_out(rows["not_ok"].iloc[0], rows["runs"].iloc[0])
        draw_curve(ax, rows, statistic, bands, label, line_style(index, marker=len(rows) == 1))
    scale_curves(ax, table[statistic], log)


def draw_bars(
    ax: "Axes", x: Any, rows: pd.DataFrame, value: str, bands: Bands, label: str, style: dict
) -> None:
    """A line through a column of `rows`, with its bands as bars. The inner ones are thicker."""
    ax.plot(np.asarray(x), rows[value], label=label, **style)
    for inner, (low, high) in enumerate(bands.ends):
        ax.vlines(np.asarray(x), rows[low], rows[high], color=style["color"], lw=1 + 1.5 * inner)


def draw_points(
    ax: "Axes", x: Any, rows: pd.DataFrame, label: str, index: int, value: str = "mean"
) -> None:
    """`draw_bars` with the value's usual range, in style number `index`."""
    label = plain(label) + left_out(rows["not_ok"].sum(), rows["runs"].sum())
    draw_bars(ax, x, rows, value, Bands.around(value), label, line_style(index, marker=True))


def scale_values(ax: "Axes", x: pd.Series) -> None:
    """A logarithmic x scale for values that span a factor of 30, or a tick at each of few sizes."""
    values, positive = np.unique(x), x[x > 0]
    wide = values[0] >= 0 and 30 * positive.min() <= positive.max()
    if wide and values[0] > 0:
        ax.set_xscale("log")
    elif wide:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.5)
    elif x.dtype.kind in "iu" and len(values) <= _MOST_TICKS:
        ax.set_xticks(values)
    else:
        ax.locator_params("x", nbins=6)


def draw_guide(ax: "Axes", x: pd.Series, y: pd.Series, label: str) -> None:
    """A dotted line to compare with, on logarithmic scales with a tick at each `x`."""
    from matplotlib.ticker import LogLocator

    ax.loglog(x, y, ":", color="0.2", label=label)
    ax.set_xticks(x, [f"{value:,g}" for value in x])
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:,g}")
    ax.minorticks_off()


def tick(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else plain(with_symbols(str(value)))


def draw_grid(
    ax: "Axes",
    table: pd.DataFrame,
    x: str,
    y: str,
    value: str,
    label: str,
    most_printed: int = 100,
    **colours: Any,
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
        printed = values.size <= most_printed and not np.isnan(failed)
        lines = [number(grid.iat[row, column])] if printed else []
        lines += [f"{failed:,.0f} not ok"] if failed > 0 else []
        *colour, alpha = shades[row, column]
        ink = "white" if alpha and np.dot(colour, (0.3, 0.6, 0.1)) < 0.5 else "black"
        if lines:
            ax.text(column, row, "\n".join(lines), ha="center", va="center", size=7, color=ink)
