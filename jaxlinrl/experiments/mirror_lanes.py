"""ELEANOR's purpose: a model with no inherent Bellman error, on which LSVI-UCB fails."""

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from jaxlinrl import report
from jaxlinrl.experiments.measures import finalists, late_rate, shares
from jaxlinrl.experiments.study import Claim, Results, Study
from jaxlinrl.experiments.verdicts import Finding, estimates, every, regrets, show, some, within
from jaxlinrl.report import slices
from jaxlinrl.report.figures import draw_means, draw_points, finish, panels


def _stuck(data: xr.Dataset) -> pd.DataFrame:
    """For each setting, the share of runs that never took the best lane in their second half."""
    # The safe lane loses 0.3, so even one best episode in a hundred shows.
    rows = shares(data, late_rate(data) >= 0.99 * 0.3)
    return rows.join(slices.settings(data)[["beta", "ridge"]], on="agent")


def _separates(results: Results) -> Finding:
    lsvi, eleanor = _stuck(results["lsvi-long"]), _stuck(finalists(results["eleanor"]))
    tuned = pd.concat(report.summary(finalists(results[x])) for x in ("lsvi-long", "eleanor"))
    fails, (learns,) = estimates(lsvi.sort_values("value")), estimates(eleanor)
    verdict = every([*(within(each, low=0.25) for each in fails), within(learns, high=0.25)])
    evidence = (
        f"Stuck: at least {show(fails[0], True)} of LSVI-UCB's runs, over {len(lsvi)} settings, "
        f"and {show(learns, True)} of ELEANOR's. Regret of the tuned {regrets(tuned)}"
    )
    return Finding(verdict, evidence, pd.concat([lsvi, eleanor]))


def _needs_stages(results: Results) -> Finding:
    rows = _stuck(results["lsvi-short"]).sort_values("value")
    evidence = f"The least share of stuck runs is {show(estimates(rows)[0], True)}."
    return Finding(some(within(each, high=0.1) for each in estimates(rows)), evidence, rows)


def _figure(results: Results) -> Figure:
    figure, (curves, stuck) = panels(2, 2, (4.4, 3.0))
    tuned = pd.concat(report.curves(finalists(results[x])) for x in ("lsvi-long", "eleanor"))
    draw_means(curves, tuned)
    finish(curves, "episode", "mean cumulative regret").set_title("H = 6, each tuned")
    lines = {"lsvi-long": ("LSVI-UCB, H = 6", 0), "lsvi-short": ("LSVI-UCB, H = 3", 2)}
    for name, (title, index) in (lines | {"eleanor": ("ELEANOR, H = 6", 1)}).items():
        rows = _stuck(results[name]).sort_values(["beta", "value"]).drop_duplicates("beta")
        draw_points(stuck, "beta", rows, title, index)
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
