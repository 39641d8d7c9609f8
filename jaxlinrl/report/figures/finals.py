"""Plots of the last episode: against one coordinate, over two, or along a vector."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl._base.errors import InputError, unknown
from jaxlinrl.report import coordinates, quantities, slices
from jaxlinrl.report.admission import admitted
from jaxlinrl.report.figures import drawing
from jaxlinrl.report.figures.drawing import Bands, draw_bars, tick
from jaxlinrl.report.figures.lines import explained, scheme
from jaxlinrl.report.figures.style import lettered, plain, symbol
from jaxlinrl.report.statistics import profiles, summary_with

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OF_REGRET = {"flat": "share of runs flat from K/2 to K", "exponent": "growth exponent"}
_AXES = {"zeta": "misspecification ζ", "dim": "dimension d", "horizon": "horizon H"}


def _axis_label(name: str) -> str:
    return _AXES.get(name) or plain(symbol(name))


def _value_label(data: xr.Dataset, statistic: str, of: str) -> str:
    if statistic not in ("mean", "median", *_OF_REGRET):
        raise unknown("statistic", statistic, ["mean", "median", *_OF_REGRET])
    if statistic in _OF_REGRET and of != "regret":
        raise InputError(f"{statistic} describes regret only: take the mean or median of {of}.")
    if statistic in _OF_REGRET and not quantities.is_exact(data):
        raise InputError(
            f"{statistic} needs exact regret, and here it is sampled: take the mean or median."
        )
    return _OF_REGRET.get(statistic) or plain(f"{statistic} {quantities.final_in_words(data, of)}")


def _against(
    data: xr.Dataset, of: str, quantiles: Sequence[float], *axes: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The summary's rows to draw, and the coordinates of all that have a value on `axes`."""
    valid = list(coordinates.places(data))
    for name in axes:
        if name not in valid:
            raise unknown("axis", name, valid)
    where = coordinates.for_lines(data, *axes)
    where = where[(where[list(axes)].notna() & (where[list(axes)] != "")).all(axis=1)]
    if where.empty:
        raise InputError(f"No agent here has a value of {' and '.join(axes)}: choose other axes.")
    table = summary_with(data, quantiles, of).loc[where.index]
    return drawing.having(table, "mean", of), where


def _ordered(column: pd.Series) -> pd.Series:
    """Labels in the order of the results, in which "dim=4" may precede "dim=16"."""
    if column.name not in ("model", "agent"):
        return column
    return column.astype(pd.CategoricalDtype(column.unique(), ordered=True))


def plot_final(
    data: xr.Dataset,
    ax: "Axes | None" = None,
    *,
    x: str = "zeta",
    of: str | None = None,
    statistic: str = "mean",
    quantiles: Sequence[float] | None = None,
    colour: str | None = None,
) -> "Axes":
    """Draw final regret against one coordinate, with a line for each value of what else varies.

    Args:
        data: Results. Agents without `x` or `of` are not drawn.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        x: `"zeta"`, a hyperparameter, `"model"`, or a coordinate of the models such as `"dim"`.
        of: `"regret"`, `"returns"` or a diagnostic, as for `summary`.
        statistic: `"mean"`, `"flat"` or `"exponent"` of `summary`, with its 95% interval as a bar,
            or `"median"`, with quartiles.
        quantiles: The ends of the bars to draw instead, through a mean or a median.
        colour: As for `plot_regret`.

    Returns:
        The axes.

    Raises:
        InputError: If `statistic` is `"flat"` or `"exponent"`, and `of` is not exact regret.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> ax = jl.report.plot_final(data, x="gamma")
        >>> ax.get_xlabel(), ax.get_xscale(), ax.lines[0].get_ydata().round().tolist()
        ('γ', 'log', [119.0, 23.0, 185.0])
    """
    if x in ("agent", "name"):
        raise InputError(f"x must be 'zeta' or a hyperparameter, not {x!r}: try plot_heatmap.")
    data, of = quantities.with_scalar(data, of)
    words, bands = _value_label(data, statistic, of), Bands.around(statistic, quantiles)
    table, where = _against(data, of, bands.quantiles, x)
    base = "name" if x in coordinates.of_agents(data) else "agent"
    lines = scheme(where, table, base=base, along=[x], colour=colour, markers=True)
    values = _ordered(where[x])[table.index]
    numeric = values.dtype.kind in "iuf" and np.isfinite(values).all()
    names = pd.Index(values.sort_values().unique())
    with explained(ax, lines, _axis_label(x), words) as ax:
        for label, rows, style in lines.lines:
            points = values[rows].sort_values()
            places = points if numeric else names.get_indexer(points)
            draw_bars(ax, places, table.loc[points.index], statistic, bands, label, style)
        if numeric:
            drawing.scale_values(ax, values)
        else:
            crowded = sum(len(tick(name)) + 2 for name in names) > 50
            ax.set_xticks(range(len(names)), map(tick, names), rotation=90 * crowded)
    return ax


def plot_heatmap(
    data: xr.Dataset,
    ax: "Axes | None" = None,
    *,
    x: str = "zeta",
    y: str = "agent",
    of: str | None = None,
    statistic: str = "mean",
) -> "Axes":
    """Draw a statistic of `summary` over two coordinates, with its value printed in each cell.

    Args:
        data: Results, selected so that one agent at one ζ falls in each cell. Models that the axes
            do not tell apart are listed with the agents, if those are on an axis.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        x: What varies from left to right: `"zeta"`, `"agent"`, a hyperparameter, `"model"`, or a
            coordinate of the models.
        y: Which of those varies from bottom to top.
        of: `"regret"`, `"returns"` or a diagnostic, as for `summary`.
        statistic: `"mean"` or `"median"`; of exact regret, also `"flat"` or `"exponent"`.

    Returns:
        The axes.

    Raises:
        InputError: If several results fall in one cell.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> ax = jl.report.plot_heatmap(data, x="zeta", y="gamma")
        >>> [cell.get_text() for cell in ax.texts]
        ['119', '22.9', '185']
    """
    if x == y:
        raise InputError(f"x and y are both {x!r}: change one.")
    data, of = quantities.with_scalar(data, of)
    words = _value_label(data, statistic, of)
    table, where = _against(data, of, (), x, y)
    where = where.loc[table.index]
    if "model" in where and where.duplicated([x, y]).any():
        where = where.sort_values("agent", key=_ordered, kind="stable")
        where["agent"] += ", " + where["model"]
    if where.duplicated([x, y]).any():
        fewer = "one ζ, one model" if "model" in where else "one ζ"
        raise InputError(
            f"Several results share a value of {x} and {y}: select {fewer} or fewer agents first."
        )
    ax = drawing.axes_or_new(ax)
    cells = table.assign(x=_ordered(where[x]), y=_ordered(where[y]))
    drawing.draw_grid(ax, cells, "x", "y", statistic, words)
    ax.set(xlabel=_axis_label(x), ylabel=_axis_label(y))
    return lettered(ax)


def plot_phases(
    data: xr.Dataset,
    ax: "Axes | None" = None,
    *,
    of: str = "samples_per_phase",
    colour: str | None = None,
) -> "Axes":
    """Draw the mean number of samples that each of Cert-LSVI-UCB's phases holds at the end.

    Args:
        data: Results at one ζ. Agents without phases are not drawn.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        of: Any diagnostic or probe that is a vector, to draw against its own dimension.
        colour: As for `plot_regret`.

    Returns:
        The axes.

    Raises:
        InputError: If `data` has several ζ, or `of` is not a vector.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> ax = jl.report.plot_phases(data.sel(agent="cert(gamma=0.2)"))
        >>> ax.lines[0].get_ydata().round().tolist()
        [26.0, 54.0, 223.0, 697.0]
    """
    samples = of == "samples_per_phase"
    data = admitted(data, *[of] * samples)
    drawing.check_one_zeta(data)
    dim, table = profiles(data, of)
    counts = table.groupby(level=0).head(1)
    counts = counts[table["recorded"].groupby(level=0).any()]
    if not samples:
        drawing.check_drawn(counts, of)
    lines = scheme(coordinates.for_lines(data), counts, colour=colour, markers=True)
    words = "samples, over all stages" if samples else quantities.in_words(data, of)
    with explained(ax, lines, plain(dim), plain(f"mean {words}")) as ax:
        order = np.argsort(slices.axis(data, dim))
        places, bands = slices.axis(data, dim)[order], Bands.around("mean")
        for label, rows, style in lines.lines:
            draw_bars(ax, places, table.loc[rows].iloc[order], "mean", bands, label, style)
        ax.set_xticks(places[:: 1 + len(places) // 20])
        if samples:
            ax.set_yscale("symlog", linthresh=1)
            ax.update_datalim([(places[0], 0)])
            ax.autoscale_view()
    return ax
