"""Corollary 1's correction to LinUCB, and regret on Appendix D's instances beside their bounds."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from jaxlinrl import report
from jaxlinrl.experiments.measures import last_episode, means, relative_change, shares
from jaxlinrl.experiments.study import Claim, Results, Study, model_of, under
from jaxlinrl.experiments.verdicts import (
    Finding,
    Verdict,
    estimates,
    every,
    listed,
    regrets,
    show,
    within,
)
from jaxlinrl.report.figures import draw_guide, draw_means, draw_points, finish, panels
from jaxlinrl.report.slices import final_regret


def _labels(rows: pd.DataFrame) -> list[str]:
    return [f"{row.agent} at I = {row.zeta:g}" for row in rows.itertuples()]


def _locks_on(results: Results) -> Finding:
    rows = shares(results["rare"], results["rare"]["final_suboptimality"] > 0)
    exposed = (rows["agent"] == "uncorrected") & (rows["zeta"] > 0)
    verdict = every(
        within(locked, low=0.8) if expected else within(locked, high=0.2)
        for locked, expected in zip(estimates(rows), exposed, strict=True)
    )
    evidence = "Ending on the bad action, " + listed(_labels(rows), estimates(rows), percent=True)
    return Finding(verdict, evidence, rows)


def _pays_on_random(results: Results) -> Finding:
    rows = relative_change(results["random"], "corrected", "uncorrected")
    (change,), table = estimates(rows), report.summary(results["random"])
    evidence = f"It changes mean regret by {show(change, True)}. Regret, {regrets(table)}"
    return Finding(within(change, high=0), evidence, rows)


def _ball_bound(dim: int, rounds: float) -> float:
    """Lemma 10."""
    return float(dim * rounds**0.5 / (16 * 3**0.5))


def _beside(data: xr.Dataset, bound: float | xr.DataArray, instance: str) -> pd.DataFrame:
    """Mean regret and the mean `bound`, and as `value` the mean of their ratio."""
    regret = final_regret(data)
    return means(data, regret / bound).assign(
        **report.summary(data)[["mean", "low", "high"]],
        bound=means(data, xr.ones_like(regret) * bound)["value"],
        instance=instance,
        episodes=last_episode(data),
    )


def _bounds(results: Results) -> pd.DataFrame:
    tables = [
        _beside(data, _ball_bound(model_of(data)["dim"], last_episode(data)), "unit ball")
        for data in under(results, "ball").values()
    ]
    needle, combined = results["needle"], results["combined"]
    # The gap is the needle's pay, and eq. 119 charges it in half of the rounds.
    tables.append(_beside(needle, needle["gap"] * last_episode(needle) / 2, "needle"))
    model, half = model_of(combined), last_episode(combined) / 2
    needles = (model["horizon"] - 1) * half / 2 / (2 * model["horizon"])
    ball = _ball_bound(model["ball_dim"], half) / 2  # its rewards are halved
    return pd.concat([*tables, _beside(combined, ball + needles, "combined MDP")])


def _beside_bounds(results: Results) -> Finding:
    rows = _bounds(results)
    least = rows.sort_values("value").drop_duplicates("instance")
    evidence = "Least ratio of regret to bound, " + listed(least["instance"], estimates(least))
    return Finding(Verdict.MEASURED, evidence, rows)


def _figure(results: Results) -> Figure:
    figure, (rare, random, ball, needle, combined) = panels(5, 3, (3.4, 2.9))
    titles = {"rare": "a rare context", "random": "random bandits"}
    for ax, (name, title) in zip((rare, random), titles.items(), strict=True):
        table = report.curves(results[name]).sort_values("zeta", ascending=False, kind="stable")
        draw_means(ax, table.assign(agent=_labels(table)))
        finish(ax, "round", "mean cumulative regret").set_title(title)
    table = _bounds(results).set_index("instance")
    against = {"unit ball": (ball, "episodes", "rounds K"), "needle": (needle, "zeta", "error I")}
    for instance, (ax, x, label) in against.items():
        for index, (agent, rows) in enumerate(table.loc[[instance]].groupby("agent", sort=False)):
            draw_points(ax, x, rows, str(agent), index, "mean")
        draw_guide(ax, rows[x], rows["bound"], "lower bound")
        finish(ax, label, "LinUCB's mean final regret").set_title(f"{instance} bandit")
    draw_means(combined, report.curves(results["combined"]))
    end = np.array(table.loc[["combined MDP"], ["episodes", "bound"]]).T
    combined.plot(*end, "*", color="0.2", markersize=9, label="lower bound at K")
    finish(combined, "episode", "mean cumulative regret").set_title("combined MDP")
    return figure


STUDY = Study(
    "linucb",
    "Does LinUCB need Corollary 1's √k·I, and do Appendix D's lower bounds show?",
    (
        Claim(
            "The correction saves LinUCB from locking on to a bad action.",
            "On the rare-context bandit, over 80% of uncorrected runs end on the bad action at "
            "I = 0.3. Under 20% of corrected runs do, and under 20% of either at I = 0.",
            _locks_on,
        ),
        Claim(
            "Regret beside Appendix D's lower bounds.",
            "The least mean ratio of regret to bound, over each instance's sizes and agents.",
            _beside_bounds,
        ),
        Claim(
            "The correction also lowers regret on random misspecified bandits.",
            "At I = 0.3 it lowers mean final regret, seed by seed.",
            _pays_on_random,
        ),
    ),
    _figure,
)
