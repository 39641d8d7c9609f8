"""The map of where Cert-LSVI-UCB's regret stops growing, beside the theorem's condition."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from jaxlinrl.experiments.measures import has_stopped, with_stopped
from jaxlinrl.experiments.study import Claim, Results, Study, model_of, stacked
from jaxlinrl.experiments.verdicts import Finding, estimates, every, listed, within
from jaxlinrl.report.figures import draw_grid, legend_below, panels
from jaxlinrl.report.intervals import share


def _tolerance(data: xr.Dataset) -> float:
    """The theorem's largest ζ/Δ, without its constant and logarithms."""
    model = model_of(data)
    return 1 / float(model["dim"] ** 0.5 * model["horizon"] ** 2)


def _just_inside(data: xr.Dataset) -> pd.DataFrame:
    """The share stopped, taking each seed at the largest ζ that its measured gap allows."""
    run = data.isel(agent=0)
    inside = run["zeta"] < _tolerance(data) * run["gap"]
    place = run["zeta"].where(inside, -1).argmax("zeta")
    chosen = run.isel(zeta=place).isel(seed=inside.any("zeta").values)
    ok, stopped = chosen["ok"].values, has_stopped(chosen).values
    counts = {"runs": len(ok), "not_ok": (~ok).sum()}
    return pd.DataFrame([counts | share(stopped[ok].sum(), ok.sum()).columns("stopped")])


def _stopped(rows: pd.DataFrame, **side: float) -> Finding:
    stopped, labels = estimates(rows, "stopped"), [f"Δ = {gap:g}" for gap in rows["gap"]]
    evidence = "Stopped, at " + listed(labels, stopped, percent=True)
    return Finding(every(within(each, **side) for each in stopped), evidence, rows)


def _stops_inside(results: Results) -> Finding:
    return _stopped(stacked(results, _just_inside, "gap"), low=0.8)


def _grows_outside(results: Results) -> Finding:
    rows = stacked(results, lambda data: with_stopped(data.isel(zeta=[-1])), "gap")
    return _stopped(rows, high=0.8)


def _figure(results: Results) -> Figure:
    table = stacked(results, with_stopped, "gap")
    figure, axes = panels(2, 2, (5.0, 2.9))
    zetas, gaps = (np.log(np.unique(table[name])) for name in ("zeta", "gap"))
    # Both axes are geometric, so the line is straight in the cells' positions.
    rows = np.array([-0.5, len(gaps) - 0.5])
    line = gaps[0] + rows * (gaps[1] - gaps[0]) + np.log(_tolerance(next(iter(results.values()))))
    columns = (line - zetas[0]) / (zetas[1] - zetas[0])
    shown = (
        ("stopped", "share flat while two phases open", "viridis"),
        ("exponent", "growth exponent of mean regret", "viridis_r"),
    )
    for ax, (value, label, colours) in zip(axes, shown, strict=True):
        cells = table.round({value: 2})
        draw_grid(ax, cells, "zeta", "gap", value, label, cmap=colours, norm=Normalize(0, 1))
        ax.plot(columns, rows, color="#D55E00", linewidth=2, scalex=False, scaley=False, zorder=2)
        ax.set(xlabel="misspecification ζ", ylabel="gap Δ at ζ = 0")
        ax.tick_params(labelsize=8)
    legend_below(figure, list(axes[0].lines), ["ζ = Δ/(√d·H²)"])
    return figure


STUDY = Study(
    "gap-map",
    "For which ζ and Δ does Cert-LSVI-UCB's regret stop growing?",
    (
        Claim(
            "Regret stops when ζ < Δ/(√d·H²).",
            "Take each seed at the largest ζ that is under the line for its model's measured gap. "
            "At every Δ, over 80% of those runs have stopped.",
            _stops_inside,
        ),
        Claim(
            "Far above that line, regret no longer reliably stops.",
            "At the largest ζ and every Δ, under 80% of runs have stopped.",
            _grows_outside,
        ),
    ),
    _figure,
)
