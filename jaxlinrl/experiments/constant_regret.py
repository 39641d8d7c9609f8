"""The poster's Table 1: whose regret stops growing, and how high Cert-LSVI-UCB's plateau is."""

import functools

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxlinrl import report
from jaxlinrl.experiments.measures import finalists, has_stopped, log_slope, with_stopped
from jaxlinrl.experiments.study import Claim, Results, Study, model_of, stacked, under
from jaxlinrl.experiments.verdicts import Finding, Verdict, estimates, every, listed, show, within
from jaxlinrl.report.figures import draw_guide, draw_points, finish, panels
from jaxlinrl.report.intervals import Estimate, estimate, resampled_means

_CERT, _LSVI = "Cert-LSVI-UCB", "anytime LSVI-UCB"
_FEATURES = {"unisoft": "with UniSOFT", "plain": "without UniSOFT"}
_SIZES = {"gap": ("1/Δ", 1), "dim": ("d", 3), "horizon": ("H", 5)}
"""Each option's symbol in the bound, and its power there."""


def _rows(results: Results, agent: str, *features: str) -> pd.DataFrame:
    table = stacked(under(results, "table"), with_stopped)
    return table[(table["agent"] == agent) & table["sweep"].isin(features)]


def _stops(agent: str, features: tuple[str, ...], results: Results) -> Finding:
    rows = _rows(results, agent, *features)
    stopped = estimates(rows, "stopped")
    evidence = "Stopped, " + listed(rows["sweep"].map(_FEATURES), stopped, percent=True)
    return Finding(every(within(each, low=0.8) for each in stopped), evidence, rows)


def _keeps_growing(results: Results) -> Finding:
    rows = _rows(results, _LSVI, "plain")
    (exponent,), (stopped,) = estimates(rows, "exponent"), estimates(rows, "stopped")
    verdict = every([within(exponent, 0, 0.25), within(stopped, high=0.5)])
    return Finding(verdict, f"Exponent {show(exponent)}; stopped {show(stopped, True)}.", rows)


def _plateau(data: xr.Dataset) -> np.ndarray:
    """Replicates of the mean regret of the runs that have stopped."""
    counted = (has_stopped(data) & data["ok"]).values.ravel()
    final = np.where(counted, data["regret"].values[..., -1].ravel(), 0)
    with np.errstate(invalid="ignore"):
        return np.asarray(resampled_means(final) / resampled_means(counted))


def _heights(sweeps: Results, sizes: np.ndarray) -> tuple[pd.DataFrame, Estimate]:
    """The plateau at each `size`, and the slope of its logarithm against that of the size."""
    plateaus = [_plateau(data) for data in sweeps.values()]
    heights = pd.DataFrame(estimate(each).columns("value") for each in plateaus)
    rows = stacked(sweeps, with_stopped).join(heights).assign(size=sizes)
    return rows.sort_values("size"), log_slope(sizes, plateaus)


def _scaling(results: Results, option: str) -> tuple[pd.DataFrame, Estimate]:
    """`_heights`, with the gamma that half of the seeds pick at each size."""
    sweeps = under(results, f"scaling-{option}") | {"base": results["scaling-base"]}
    values = np.array([model_of(data)[option] for data in sweeps.values()], float)
    tuned = {name: finalists(data) for name, data in sweeps.items()}
    return _heights(tuned, 1 / values if option == "gap" else values)


def _by_eigenvalue(results: Results) -> tuple[pd.DataFrame, Estimate]:
    """`_heights` against 1/spread², to which 1/λ is proportional."""
    sweeps = under(results, "spread")
    return _heights(sweeps, np.array([model_of(data)["spread"] ** -2 for data in sweeps.values()]))


def _if_stopped(rows: pd.DataFrame, verdict: Verdict) -> Verdict:
    """A slope counts only if half of the runs stopped at each size."""
    return verdict if (rows["stopped"] >= 0.5).all() else Verdict.INCONCLUSIVE


def _least_stopped(rows: pd.DataFrame) -> str:
    return f"The least share of stopped runs is {rows['stopped'].min():.0%}."


def _logarithmic(results: Results) -> Finding:
    rows, slope = _by_eigenvalue(results)
    heights = listed((f"{size:g}" for size in rows["size"]), estimates(rows))
    evidence = f"Slope {show(slope)}. {_least_stopped(rows)} Plateau at 1/spread² = {heights}"
    return Finding(_if_stopped(rows, within(slope, 0, 0.25)), evidence, rows)


def _scales(results: Results) -> Finding:
    tables, slopes = zip(*(_scaling(results, option) for option in _SIZES), strict=True)
    symbols, powers = zip(*_SIZES.values(), strict=True)
    verdicts = [
        _if_stopped(rows, within(slope, high=power + 0.5))
        for rows, slope, power in zip(tables, slopes, powers, strict=True)
    ]
    rows = pd.concat(tables).drop_duplicates(["size", "sweep"])
    evidence = f"Slope against {listed(symbols, slopes)} {_least_stopped(rows)}"
    return Finding(every(verdicts), evidence, rows)


def draw_slope(ax: Axes, rows: pd.DataFrame, slope: Estimate, power: float) -> None:
    """`value` against `size`, beside a bound that grows with this power."""
    draw_points(ax, "size", rows, f"slope {show(slope)}", 0)
    bound = rows["value"].iloc[0] * (rows["size"] / rows["size"].iloc[0]) ** power
    draw_guide(ax, rows["size"], bound, f"the bound's slope, {power:g}")


def _figure(results: Results) -> Figure:
    figure, axes = panels(6, 3, (3.3, 2.8))
    for ax, (name, title) in zip(axes, _FEATURES.items(), strict=False):
        report.plot_regret(results[f"table-{name}"], ax).set(xscale="log", title=title)
        ax.set_xlim(10, results[f"table-{name}"]["episode"].values[-1])
    rows, _ = _by_eigenvalue(results)
    draw_points(axes[2], "size", rows, _LSVI, 1)
    axes[2].set(xscale="log", title="with UniSOFT, as λ falls")
    finish(axes[2], "1/spread², which is ∝ 1/λ", "plateau")
    for ax, (option, (symbol, power)) in zip(axes[3:], _SIZES.items(), strict=True):
        draw_slope(ax, *_scaling(results, option), power)
        finish(ax, symbol, "tuned Cert-LSVI-UCB's plateau")
    return figure


STUDY = Study(
    "constant-regret",
    "Does regret stop growing, with and without UniSOFT, as the poster's Table 1 says?",
    (
        Claim(
            "Cert-LSVI-UCB's regret is constant, with or without UniSOFT.",
            "Under each representation, over 80% of runs have stopped.",
            functools.partial(_stops, _CERT, tuple(_FEATURES)),
        ),
        Claim(
            "Anytime LSVI-UCB's regret is constant with UniSOFT.",
            "Over 80% of runs have stopped.",
            functools.partial(_stops, _LSVI, ("unisoft",)),
        ),
        Claim(
            "Without UniSOFT, anytime LSVI-UCB's regret keeps growing, slowly.",
            "Under half of the runs have stopped, and the growth exponent is between 0 and 0.25.",
            _keeps_growing,
        ),
        Claim(
            "The plateau grows no faster than d³H⁵/Δ.",
            "With gamma tuned at each size on other seeds, the mean regret of stopped runs has "
            "log-log slopes under 1.5, 3.5 and 5.5 against 1/Δ, d and H (0.5 allows for "
            "logarithms). A slope counts only if half of the runs stopped at each of its sizes.",
            _scales,
        ),
        Claim(
            "With UniSOFT, anytime LSVI-UCB's plateau grows as log(1/λ), and not as a power.",
            "Its log-log slope against 1/λ is between 0 and 0.25. That counts only if half of the "
            "runs stopped at each λ.",
            _logarithmic,
        ),
    ),
    _figure,
)
