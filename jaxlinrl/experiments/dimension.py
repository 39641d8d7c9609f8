"""ELEANOR's bound d·√K + √d·I·K against d, at H = 1, where it is LinUCB."""

import functools

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from jaxlinrl.experiments.constant_regret import draw_slope
from jaxlinrl.experiments.measures import last_episode, late_rate, log_slope
from jaxlinrl.experiments.study import Claim, Results, Study, model_of
from jaxlinrl.experiments.verdicts import Finding, Verdict, estimates, listed, show, within
from jaxlinrl.report.figures import finish, panels
from jaxlinrl.report.intervals import Estimate, estimate, resampled_means

_TERMS = {"root": ("regret/√K at I = 0", 1.0), "linear": ("extra regret per round at I = 0.1", 0.5)}
"""Each term's name, and its power of d in the bound."""
_LOGARITHMS = 0.25


def _term(data: xr.Dataset, term: str) -> np.ndarray:
    """Replicates of its mean, over the seeds that are ok at both I."""
    agent = data.sel(agent="ELEANOR").isel(seed=data["ok"].all(["agent", "zeta"]).values)
    if term == "root":
        return resampled_means(agent["regret"].values[0, :, -1] / last_episode(data) ** 0.5)
    return resampled_means(late_rate(agent).diff("zeta").values[0])


def _against_dim(results: Results, term: str) -> tuple[pd.DataFrame, Estimate]:
    """The term at each `size` d, with the `share` of uniform play's late regret; and its slope."""
    replicates, rows = [_term(data, term) for data in results.values()], []
    for data, each in zip(results.values(), replicates, strict=True):
        rates = late_rate(data.isel(zeta=int(term == "linear"))).mean("seed")
        ok = data["ok"].all(["agent", "zeta"])
        row = {"size": model_of(data)["dim"], "runs": ok.size, "not_ok": int((~ok).sum())}
        row["share"] = float(rates.sel(agent="ELEANOR") / rates.sel(agent="uniform"))
        rows.append(row | estimate(each).columns("value"))
    table = pd.DataFrame(rows)
    return table, log_slope(table["size"], replicates)


def _follows(term: str, results: Results) -> Finding:
    rows, slope = _against_dim(results, term)
    labels = [f"d = {size}" for size in rows["size"]]
    evidence = f"Slope {show(slope)}. At {listed(labels, estimates(rows))}"
    verdict = within(slope, high=_TERMS[term][1] + _LOGARITHMS)
    return Finding(verdict if (rows["share"] < 0.5).all() else Verdict.NOT_TESTABLE, evidence, rows)


def _figure(results: Results) -> Figure:
    figure, axes = panels(2, 2, (4.2, 2.9))
    for ax, (term, (label, power)) in zip(axes, _TERMS.items(), strict=True):
        draw_slope(ax, *_against_dim(results, term), power)
        finish(ax, "d", label)
    return figure


_TESTABLE = (
    " (0.25 allows for logarithms). It is testable if, at every d, the second half loses under "
    "half of what uniform play does."
)
STUDY = Study(
    "dimension",
    "Do the two terms of ELEANOR's bound, d·√K and √d·I·K, grow with d as it says?",
    (
        Claim(
            "At I = 0, regret grows no faster than d.",
            "Its log-log slope against d is under 1.25" + _TESTABLE,
            functools.partial(_follows, "root"),
        ),
        Claim(
            "The term linear in K grows no faster than √d.",
            "The second half's regret per round at I = 0.1, less that at I = 0, has a log-log "
            "slope against d under 0.75" + _TESTABLE,
            functools.partial(_follows, "linear"),
        ),
    ),
    _figure,
)
