"""ELEANOR's purpose: a model with no inherent Bellman error, on which LSVI-UCB fails."""

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from jaxlinrl import report
from jaxlinrl.experiments.measures import estimates, held_out, listed, shares, show, under
from jaxlinrl.experiments.study import Study
from jaxlinrl.experiments.verdicts import Claim, Finding, Results, every, some, within
from jaxlinrl.report import slices
from jaxlinrl.report.drawing import draw_curves, draw_points
from jaxlinrl.report.figures import panels
from jaxlinrl.report.held_out import best_of_fixed_grids
from jaxlinrl.report.style import finish


def _stuck(data: xr.Dataset) -> pd.DataFrame:
    """For each setting, the share of runs that never took the best lane in their second half."""
    last = data["episode"].values[-1]
    late = data["regret"].sel(episode=last) - data["regret"].sel(episode=last // 2)
    # The safe lane loses 0.3, so even one best episode in a hundred shows.
    rows = shares(data, late >= 0.99 * 0.3 * (last - last // 2))
    return rows.join(slices.settings(data)[["beta", "ridge"]], on="agent")


def _tuned(data: xr.Dataset) -> xr.Dataset:
    return held_out(data).sel(agent=best_of_fixed_grids(data)["agent"].tolist())


def _separates(results: Results) -> Finding:
    lsvi, eleanor = _stuck(results["lsvi-long"]), _stuck(_tuned(results["eleanor"]))
    tuned = pd.concat(report.summary(_tuned(results[x])) for x in ("lsvi-long", "eleanor"))
    least = estimates(lsvi.sort_values("value"))[0]
    verdict = every(
        [
            *(within(each, low=0.25) for each in estimates(lsvi)),
            within(estimates(eleanor)[0], high=0.25),
        ]
    )
    evidence = (
        f"Stuck: at least {show(least, True)} of LSVI-UCB's runs, over {len(lsvi)} settings, and "
        f"{show(estimates(eleanor)[0], True)} of ELEANOR's. Regret of the tuned "
    )
    evidence += listed(tuned["agent"], estimates(tuned, "mean"))
    return Finding(verdict, evidence, pd.concat([lsvi, eleanor]))


def _needs_stages(results: Results) -> Finding:
    rows = _stuck(results["lsvi-short"]).sort_values("value")
    evidence = f"The least share of stuck runs is {show(estimates(rows)[0], True)}."
    return Finding(some(within(each, high=0.1) for each in estimates(rows)), evidence, rows)


def _figure(results: Results) -> Figure:
    figure, (curves, stuck) = panels(2, 2, (4.4, 3.0))
    tuned = pd.concat(report.curves(_tuned(results[x])) for x in ("lsvi-long", "eleanor"))
    draw_curves(curves, tuned, "mean")
    finish(curves, "episode", "mean cumulative regret").set_title("H = 6, each tuned")
    titles = {"long": "LSVI-UCB, H = 6", "short": "LSVI-UCB, H = 3"}
    sweeps = {titles[name]: data for name, data in under(results, "lsvi").items()}
    for index, (title, data) in enumerate(
        (sweeps | {"ELEANOR, H = 6": results["eleanor"]}).items()
    ):
        rows = _stuck(data).sort_values(["beta", "value"]).drop_duplicates("beta")
        draw_points(stuck, rows["beta"], rows, title, (0, 2, 1)[index], "value")
    stuck.set(xscale="log", ylim=(-0.05, 1.05), title="at the best ridge")
    finish(stuck, "β", "share of runs that are stuck")
    return figure


STUDY = Study(
    "mirror",
    "Is there a model with no inherent Bellman error on which LSVI-UCB fails, and ELEANOR not?",
    (
        Claim(
            "With I = 0, LSVI-UCB can have linear regret at any setting, where ELEANOR learns.",
            "A run is stuck if its second half loses at least 99% of what the safe lane does. At "
            "H = 6, over 25% of LSVI-UCB's runs are stuck at every β and ridge, and under 25% of "
            "those of ELEANOR, tuned on other seeds.",
            _separates,
        ),
        Claim(
            "The cause is the bonuses of later stages.",
            "At H = 3, where those are too few to outweigh the first, some setting of LSVI-UCB has "
            "under 10% of its runs stuck.",
            _needs_stages,
        ),
    ),
    _figure,
)
