"""A replayed run as a figure: its regret above, and what the agent believed below."""

from typing import TYPE_CHECKING

import numpy as np

from jaxlinrl.explanation.breaches import Breach
from jaxlinrl.explanation.replay import Replay, worst_cells
from jaxlinrl.report.figures import panels
from jaxlinrl.report.figures.lines import Scale, colour_bars
from jaxlinrl.report.figures.style import add_fonts, finish, plain, with_symbols

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_STATES, _MOST_CELLS = 20, 12
_HEAT = "Reds"


def title_of(run: Replay) -> str:
    """Which run it is, and its regret."""
    which = run.which
    names = ", ".join(which[name] for name in ("agent", "model") if name in which)
    regret = f"regret {run.seen['lost'][-1].sum():,.4g} after {run.episodes[-1]:,} episodes"
    return f"{names}, ζ = {which['zeta']:g}, seed {which['seed']}: {regret}"


def draw(run: Replay) -> "Figure":
    """Six panels, and one for any inequality. Those for which the agent offers nothing say so."""
    from matplotlib import colormaps

    figure, axes = panels(6 + (run.breach is not None), 3, (4.2, 3.1))
    if run.breach is not None:
        _slack(axes[6], run, run.breach)
    lost, episodes = run.seen["lost"], run.episodes
    horizon = lost.shape[1]
    colours = colormaps["viridis"](np.linspace(0.1, 0.75, horizon))
    axes[0].stackplot(episodes, lost.sum(2).T, colors=colours)
    _over_episodes(axes[0], run, "Regret by stage", "cumulative regret")
    for ax, title, panel in (
        (axes[1], "Regret by stage and state", _where),
        (axes[2], "The costliest places, over time", _when),
    ):
        if lost[-1].sum() > 0:
            ax.set_title(title, size=10)
            panel(ax, run)
        else:
            _blank(ax, "This run has no regret.")
    for ax, name, belief in zip(
        axes[3:6], ("estimate", "widths", "phases"), (_estimate, _widths, _phases), strict=True
    ):
        if name in run.seen:
            belief(ax, run, colours)
        else:
            _blank(ax, f"This agent has no {name}.")
    if horizon > 1:
        stages = Scale("stage", tuple(range(horizon)), list(colours))
        colour_bars(axes[:1], [stages], grow=True)
    add_fonts(figure.suptitle(plain(with_symbols(title_of(run)), width=120), size=11))
    return figure


def _blank(ax: "Axes", text: str) -> None:
    ax.text(0.5, 0.5, text, ha="center", va="center", color="0.4", transform=ax.transAxes)
    ax.set_axis_off()


def _over_episodes(ax: "Axes", run: Replay, title: str, y: str) -> None:
    finish(ax, "episode", y, legend=False)
    ax.set_title(title, size=10)
    ax.set(xscale="log", xlim=(1, max(run.episodes[-1], 2)))


def _where(ax: "Axes", run: Replay) -> None:
    lost = run.seen["lost"][-1]
    states = np.sort(np.argsort(-lost.sum(0), kind="stable")[:_MOST_STATES])
    image = ax.imshow(lost[:, states].T, _HEAT, aspect="auto", vmin=0, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="regret")
    ax.set_yticks(range(len(states)), list(map(str, states)), size=7)
    ax.set_xticks(range(0, len(lost), 1 + (len(lost) - 1) // 10))
    some = len(states) < lost.shape[1]
    ax.set(xlabel="stage", ylabel=f"state (the costliest {len(states)})" if some else "state")


def _when(ax: "Axes", run: Replay) -> None:
    lost, edges = run.seen["lost"], np.append(0, run.episodes)
    cells = worst_cells(lost[-1], _MOST_CELLS)
    rates = [np.diff(lost[:, stage, s], prepend=0) / np.diff(edges) for stage, s in cells]
    rows = np.arange(len(cells) + 1) - 0.5
    mesh = ax.pcolormesh(edges + 0.5, rows, np.array(rates), cmap=_HEAT, vmin=0, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="regret per episode")
    ax.set_yticks(range(len(cells)), [f"{stage}, {s}" for stage, s in cells], size=7)
    ax.set(xscale="log", xlabel="episode", ylabel="stage, state", ylim=(rows[-1], rows[0]))


def _estimate(ax: "Axes", run: Replay, _: np.ndarray) -> None:
    ax.axhline(0, color="0.5", linewidth=0.8)
    ax.plot(run.episodes, run.seen["estimate"], ".", color="#D55E00", markersize=4)
    _over_episodes(ax, run, "Optimism at the next episode's start", "estimate − V*")


def _slack(ax: "Axes", run: Replay, breach: Breach) -> None:
    ax.axhline(0, color="0.5", linewidth=0.8)
    ax.plot(run.episodes, breach.slacks, ".", color="#0072B2", markersize=4)
    title = f"Slack of {breach.name}"
    if breach.episode:
        ax.plot(breach.episode, breach.entries.min(), "o", color="#D55E00", fillstyle="none")
        title += "; circled, its first break"
    _over_episodes(ax, run, plain(title, 50), "least slack")
    add_fonts(ax.title)


def _by_stage(ax: "Axes", run: Replay, values: np.ndarray, colours: np.ndarray, dash: str) -> None:
    for line, colour in zip(values.T, colours, strict=True):
        ax.plot(run.episodes, line, dash, color=colour, linewidth=1.2)


def _widths(ax: "Axes", run: Replay, colours: np.ndarray) -> None:
    widths = run.seen["widths"]
    _by_stage(ax, run, widths[:, 0], colours, "-")
    _by_stage(ax, run, widths[:, 1], colours, "--")
    _over_episodes(ax, run, "Widths: its own policy; dashed, an optimal one", "mean width")
    ax.set_yscale("log" if (widths > 0).any() else "linear")


def _phases(ax: "Axes", run: Replay, colours: np.ndarray) -> None:
    _by_stage(ax, run, run.seen["phases"], colours, "-")
    title = "Phase at which decisions stop"
    if "failing" in run.seen:
        _by_stage(ax, run, run.seen["failing"], colours, ":")
        title += ";\ndotted, the share with no certificate"
    _over_episodes(ax, run, title, "mean phase")
