"""Which results share a line, how the lines differ, and the legends and colour bars that say so.

Those lie outside the axes, so that they cover nothing.
"""

import bisect
import colorsys
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxlinrl._base.errors import InputError, unknown
from jaxlinrl.report import coordinates
from jaxlinrl.report.figures.drawing import axes_or_new
from jaxlinrl.report.figures.style import (
    Style,
    add_fonts,
    dashes,
    finish,
    left_out,
    line_style,
    plain,
    symbol,
    with_symbols,
)

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend
    from matplotlib.typing import ColorType

_BAR_INCHES, _GAP = 0.9, 0.1
_MOST_COLUMNS = 8
_MOST_TICKS = 12
_LOOK = {"frameon": False, "handlelength": 3, "columnspacing": 1.2}
_MOST_WITHOUT_SCALES = 8
_HUES = (0.58, 0.08, 0.42, 0.78)
# Unlike any colour of viridis.
_BESIDE_SCALES = ("#000000", "#CC79A7", "#D55E00", "#888888", "#8C510A")


class Line(NamedTuple):
    """A line, or the legend's entry for several that differ only in colour."""

    label: str
    rows: pd.Index
    """Of `coordinates.places`."""
    style: Style


class Scale(NamedTuple):
    """A colour for each value of a hyperparameter. Grids with the same values share one."""

    label: str
    values: tuple[float, ...]
    colours: list["ColorType"]


class Scheme(NamedTuple):
    """A plot's lines, and the legend and colour bars that explain them."""

    lines: list[Line]
    entries: list[Line]
    scales: list[Scale]

    def legend(self) -> tuple[list["Artist"], list[str]]:
        """The handles and labels of the entries."""
        from matplotlib.lines import Line2D

        styles = [each.style | Style(markevery=None) for each in self.entries]
        return [Line2D([], [], **style) for style in styles], [each.label for each in self.entries]


def _labels(where: pd.DataFrame, base: str, given: list[str]) -> pd.Series:
    """Each row's `base`, followed by what else, but for the `given` columns, varies under it."""
    labels = where[base].astype(object)
    # On a tie the last column is the first to go, and hyperparameters say more than a label.
    where = where[sorted(where, key=lambda name: name == "agent")]
    for _, rows in where.groupby(base):
        for name in coordinates.telling(rows, given):
            prefix = ", " if name in ("model", "agent") else f", {name}="
            shown = (f"{value:g}" if isinstance(value, float) else value for value in rows[name])
            labels[rows.index] += [f"{prefix}{value}" for value in shown]
    return labels


def _shades(count: int, scale: int, scales: int) -> list["ColorType"]:
    """From light to dark: viridis for a lone scale, and otherwise a hue for each."""
    if scales == 1:
        from matplotlib import colormaps

        return [tuple(each) for each in colormaps["viridis"](np.linspace(0.92, 0.05, count))]
    hue = _HUES[scale] if scales <= len(_HUES) else scale / scales
    return [colorsys.hls_to_rgb(hue, light, 0.7) for light in np.linspace(0.76, 0.22, count)]


def _sharing(
    where: pd.DataFrame, labels: pd.Series, colour: str | None
) -> dict[tuple[str, tuple[float, ...]], list[str]]:
    """For the column and values of each colour bar, the names whose lines it colours."""
    if colour is None and labels.nunique() <= _MOST_WITHOUT_SCALES:
        return {}
    if colour is not None and (not isinstance(colour, str) or colour not in where):
        raise unknown("colour", colour, ["agent", *coordinates.numeric(where)])
    sharing: dict[tuple[str, tuple[float, ...]], list[str]] = {}
    names: dict[str, list[str]] = {}
    for name, rows in where.groupby("name", sort=False):
        numbers = rows[coordinates.numeric(rows)]
        steady = numbers.loc[:, (numbers.groupby(labels).nunique() == 1).all()]
        for column in steady:
            names.setdefault(str(column), []).append(str(name))
        if (counts := steady.nunique()).max() > 2:
            most = str(counts.idxmax())
            sharing.setdefault((most, tuple(np.unique(rows[most]))), []).append(str(name))
    if colour in (None, "agent"):
        return {} if colour else sharing
    values = {x: np.unique(where.loc[where["name"].isin(own), x]) for x, own in names.items()}
    valid = [column for column in values if len(values[column]) > 1]
    if colour not in valid:
        raise InputError(
            f"{colour} is not a number that differs from line to line, so it cannot colour them. "
            f"Choose from: {', '.join(['agent', *valid])}."
        )
    return {(colour, tuple(values[colour])): names[colour]}


def scheme(
    where: pd.DataFrame,
    counts: pd.DataFrame,
    *,
    base: str = "agent",
    along: Sequence[str] = (),
    colour: str | None = None,
    markers: bool = False,
) -> Scheme:
    """A line for each set of rows that differ only `along` some columns.

    Args:
        where: Rows of `coordinates.places`.
        counts: The `runs` and `not_ok` of the rows to draw. The other rows still take their turn
            of styles, so an agent looks the same in plots that lack some of its rivals.
        base: The column that a label starts with.
        along: The columns that vary within a line.
        colour: The column for colour bars, "agent" for none, or None for bars past eight lines.
        markers: Whether every point is marked.
    """

    def line(label: object, rows: pd.Index, style: Style) -> Line:
        rows = rows.intersection(counts.index)
        note = left_out(*counts.loc[rows, ["not_ok", "runs"]].sum())
        return Line(plain(with_symbols(str(label))) + note, rows, style)

    labels = _labels(where, base, list(along))
    sharing = _sharing(where, labels, colour)
    graded = [name for names in sharing.values() for name in names]
    lines, entries, scales = [], [], []
    for index, ((column, values), names) in enumerate(sharing.items()):
        grid, shades = where[where["name"].isin(names)], _shades(len(values), index, len(sharing))
        if grid.index.isin(counts.index).any():
            owners = f"{', '.join(names)}: " * (len(sharing) > 1)
            scales.append(Scale(plain(owners + symbol(column), width=36), values, shades))
        kinds = _labels(grid, "name", [*along, column])
        for turn, (kind, alike) in enumerate(grid.groupby(kinds, sort=False)):
            style = dashes(turn, markers)
            entries.append(line(kind, alike.index, style | {"color": shades[len(shades) // 2]}))
            for label, rows in alike.groupby(labels, sort=False):
                shade = shades[values.index(rows[column].iloc[0])]
                lines.append(line(label, rows.index, style | {"color": shade}))
    others = where[~where["name"].isin(graded)]
    for index, (label, rows) in enumerate(others.groupby(labels[others.index], sort=False)):
        style = line_style(index, markers)
        style |= Style(color=_BESIDE_SCALES[index % 5], linewidth=2) if graded else {}
        lines.append(line(label, rows.index, style))
        entries.append(lines[-1])
    lines, entries = ([each for each in some if len(each.rows)] for some in (lines, entries))
    return Scheme(lines, entries, scales)


def colour_bars(axes: list["Axes"], scales: list[Scale], grow: bool, shrink: float = 1.0) -> None:
    """A bar for each scale, with an equal step for each value however the values are spaced."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize

    figure = axes[0].figure
    # Each bar goes between the axes and the bars before it.
    for label, values, colours in scales[::-1]:
        steps = ScalarMappable(Normalize(-0.5, len(values) - 0.5), ListedColormap(colours))
        pad = 0.02 if figure.figure.get_layout_engine() else 0.06
        bar = figure.colorbar(steps, ax=axes if axes[1:] else axes[0], shrink=shrink, pad=pad)
        places = range(0, len(values), 1 + (len(values) - 1) // _MOST_TICKS)
        bar.set_ticks(places, labels=[f"{values[place]:.4g}" for place in places], size=8)
        bar.set_label(label, size=9)
        add_fonts(bar.ax.yaxis.label)
        if grow:
            figure.figure.set_figwidth(figure.figure.get_figwidth() + _BAR_INCHES)


def _inches(legend: "Legend") -> tuple[float, float]:
    add_fonts(*legend.get_texts())
    box = legend.get_window_extent()
    return box.width / legend.figure.dpi, box.height / legend.figure.dpi


def _fitted(make: Callable[[int], "Legend"], entries: int, width: float) -> "Legend":
    """A legend in as many columns as fit in `width` inches."""

    def too_wide(columns: int) -> bool:
        trial = make(columns)
        wide = _inches(trial)[0]
        trial.remove()
        return wide > width

    more = range(2, min(entries, _MOST_COLUMNS) + 1)
    return make(1 + bisect.bisect(more, False, key=too_wide))


def legend_below(
    figure: "Figure", handles: Sequence["Artist"], labels: list[str], title: str = ""
) -> None:
    """One legend under the panels, in as many columns as fit. The figure grows to hold it."""

    def make(columns: int) -> "Legend":
        look = _LOOK | {"fontsize": 9, "title_fontsize": 9}
        return figure.legend(handles, labels, loc="outside lower center", ncols=columns, **look)

    width, height = figure.get_size_inches()
    legend = _fitted(make, len(labels), width - 0.2)
    legend.set_title(title)
    wide, tall = _inches(legend)
    figure.set_size_inches(max(width, wide + 0.2), height + tall)


def _legend_under(ax: "Axes", handles: Sequence["Artist"], labels: list[str], grow: bool) -> None:
    """A legend under the x label. Its room comes from the axes, unless the figure may `grow`."""
    from matplotlib.transforms import ScaledTranslation

    def make(columns: int) -> "Legend":
        size = "small" if grow or len(labels) <= 8 else "xx-small"
        look = _LOOK | {"bbox_to_anchor": (0.5, 0), "bbox_transform": under, "borderaxespad": 0}
        return ax.legend(handles, labels, loc="upper center", fontsize=size, ncols=columns, **look)

    figure = ax.figure
    x_labels, y_labels = (axis.get_tightbbox() or ax.bbox for axis in (ax.xaxis, ax.yaxis))
    drop = (ax.bbox.y0 - x_labels.y0) / figure.dpi + _GAP / 2
    under = ax.transAxes + ScaledTranslation(0, -drop, figure.dpi_scale_trans)
    earlier = ax.get_legend()
    held = _inches(earlier)[1] + _GAP if earlier and earlier.get_gid() == __name__ else 0
    # A legend that is centred on the axes may reach as far as the y label does.
    room = (ax.bbox.width + ax.bbox.x0 - y_labels.x0) / figure.dpi
    legend = _fitted(make, len(labels), room)
    legend.set_gid(__name__)
    wide, tall = _inches(legend)
    if grow:
        width, height = figure.figure.get_size_inches()
        figure.figure.set_size_inches(width + max(wide - room, 0), height + tall)
    elif figure.figure.get_layout_engine() is None:
        box = ax.get_position()
        taken = min((tall + _GAP - held) * figure.dpi / figure.bbox.height, 0.7 * box.height)
        ax.set_position((box.x0, box.y0 + taken, box.width, box.height - taken))
        ax.set_in_layout(True)  # or a later tight_layout would pass it over


@contextlib.contextmanager
def explained(given: "Axes | None", lines: Scheme, x: str, y: str) -> Iterator["Axes"]:
    """Axes to draw `lines` on, which then get their labels, colour bars and legend."""
    ax = axes_or_new(given)
    earlier, their_labels = ax.get_legend_handles_labels()
    yield ax
    finish(ax, x, y, legend=False)
    colour_bars([ax], lines.scales, grow=given is None)
    handles, labels = lines.legend()
    if labels:
        _legend_under(ax, earlier + handles, their_labels + labels, grow=given is None)
