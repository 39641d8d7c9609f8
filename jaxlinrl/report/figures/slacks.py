"""The figure of `verify`: when runs break each inequality, and how near the others come."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxlinrl._base.errors import InputError
from jaxlinrl.report import slices
from jaxlinrl.report.breaking import Checked, each_checked
from jaxlinrl.report.figures.drawing import panels
from jaxlinrl.report.figures.lines import legend_below
from jaxlinrl.report.figures.style import (
    Style,
    add_fonts,
    finish,
    left_out,
    line_style,
    plain,
    with_symbols,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_LINES, MOST_COLUMNS = 42, 4
_POINTS = 400
_GUIDE = Style(color="0.35", linewidth=0.8)


def _label(checked: Checked, zetas: bool) -> str:
    labels = checked.labels
    words = [labels[name] for name in ("model", "agent") if name in labels]
    words += [f"ζ = {labels['zeta']:g}"] * zetas
    return with_symbols(", ".join(words)) + left_out(labels["not_ok"], labels["runs"])


def _draw(checked: Checked, when: "Axes", how: "Axes", last: int, style: Style) -> None:
    values = checked.values
    if not len(values["seed"]):
        return
    firsts = np.sort(values["first_episode"][values["broken"] > 0])
    episodes = np.unique(np.geomspace(1, last, _POINTS).round())
    shares = np.searchsorted(firsts, episodes, "right") / len(values["seed"])
    when.plot(episodes, shares, drawstyle="steps-post", clip_on=False, **style)
    levels = np.linspace(0, 1, _POINTS)
    how.plot(np.quantile(values["slack"], levels, method="inverted_cdf"), levels, **style)


def breaks_figure(data: xr.Dataset) -> "Figure":
    """Two panels for each inequality, with a line for each model, agent and ζ.

    Above is the share of runs that have broken it by each episode, beside the δ allowed. Below is
    the share of runs whose least slack is at most each value.

    Args:
        data: What `verify` returns, with at most 42 lines to a panel.

    Returns:
        A matplotlib figure, which pyplot does not hold. `save_figure` writes it.

    Raises:
        InputError: If there are too many lines.

    Examples:
        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.6, 0.8])
        >>> agents = {"linucb": jl.grid(jl.agents.LinUCB(), beta=[0, 1])}
        >>> checked = jl.verify(agents, arms, jl.lemmas.optimism, seeds=8, episodes=100)
        >>> [ax.get_xlabel() for ax in jl.report.breaks_figure(checked).axes]
        ['episode', 'least slack']
    """
    if (lines := line_count(data)) > MOST_LINES:
        raise InputError(
            f"{lines:,} lines are too many for one panel, which takes {MOST_LINES}: select some "
            "agents or values of zeta, as in data.sel(zeta=[0])."
        )
    by_name: dict[str, list[Checked]] = {}
    for checked in each_checked(data):
        by_name.setdefault(checked.labels["inequality"], []).append(checked)
    ends = slices.axis(data, "episode").max(), data["first_episode"].fillna(0).max()
    columns, last = min(len(by_name), MOST_COLUMNS), int(max(ends))
    figure, axes = panels(2 * columns * -(-len(by_name) // columns), columns, (3.2, 2.3))
    pairs = np.array(axes).reshape(-1, 2, columns).swapaxes(1, 2).reshape(-1, 2)
    for (name, own), (when, how) in zip(by_name.items(), pairs, strict=False):
        for index, checked in enumerate(own):
            _draw(checked, when, how, last, line_style(index))
        deltas = np.unique(np.concatenate([x.values["allowed"] for x in own]).round(6))
        for delta in deltas:
            when.axhline(delta, **_GUIDE)
        how.axvline(0, **_GUIDE)
        allowed = " to ".join(f"{x:.3g}" for x in np.unique([*deltas[:1], *deltas[-1:]]))
        add_fonts(when.set_title(plain(name, 36) + f"\nδ = {allowed}" * bool(allowed), size=10))
        when.set(xscale="log", xlim=(1, max(last, 2)), ylim=(-0.03, 1.03))
        how.set(ylim=(-0.03, 1.03))
        finish(when, "episode", "share of runs broken", legend=False)
        finish(how, "least slack", "share of runs", legend=False)
    for spare in pairs[len(by_name) :].ravel():
        spare.remove()
    labels = [plain(_label(checked, data["zeta"].size > 1)) for checked in own]
    handles = [how.plot([], **line_style(index))[0] for index in range(len(own))]
    legend_below(figure, handles, labels)
    add_fonts(*figure.legends[0].get_texts())
    return figure


def line_count(data: xr.Dataset) -> int:
    """How many lines a panel would have."""
    return int(np.prod([data.sizes.get(name, 1) for name in ("model", "agent", "zeta")]))
