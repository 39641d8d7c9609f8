"""A model on which the certificate helps, found by search, and how far the gain survives."""

import functools

import xarray as xr
from matplotlib.figure import Figure

from jaxlinrl import report
from jaxlinrl.experiments.certificate import draw_effects
from jaxlinrl.experiments.measures import (
    certificate_effects,
    held_out,
    last_episode,
    means,
    relative_change,
)
from jaxlinrl.experiments.study import Claim, Results, Study
from jaxlinrl.experiments.verdicts import Finding, estimates, regrets, show, within
from jaxlinrl.report.figures import panels
from jaxlinrl.report.held_out import best_of_fixed_grids

_WITH, _WITHOUT = "Cert-LSVI-UCB", "no certificate"


def _gain(data: xr.Dataset, with_it: str, without: str, least: float) -> Finding:
    rows = relative_change(data, with_it, without)
    (change,), table = estimates(rows), report.summary(data.sel(agent=[with_it, without]))
    evidence = f"At K = {last_episode(data):,} it changes mean regret by {show(change, True)}. "
    return Finding(within(change, high=-least), f"{evidence}Regret of {regrets(table)}", rows)


def _as_found(sweep: str, least: float, results: Results) -> Finding:
    data = results[sweep].sel(agent=[_WITH])
    (dropped,) = estimates(means(data, data["failed_certificates"]))
    verdict, evidence, rows = _gain(results[sweep], _WITH, _WITHOUT, least)
    return Finding(verdict, f"{evidence} Samples dropped: {show(dropped)}.", rows)


def _retuned(results: Results) -> Finding:
    data = results["found-constants"]
    best = best_of_fixed_grids(data).set_index("name")["agent"]
    return _gain(held_out(data), best[_WITH], best[_WITHOUT], 0.05)


def _figure(results: Results) -> Figure:
    figure, (random, default, longer, constants) = panels(4, 2, (4.4, 2.9))
    report.plot_regret(results["random"], random).set_title("random models, ζ = 0.25")
    report.plot_regret(results["found-default"], default).set_title("the model found, ζ = 0.25")
    report.plot_regret(results["found-longer"], longer).set_title("the same, for longer")
    draw_effects(constants, certificate_effects(results["found-constants"]), "gamma", "ridge")
    constants.set_title("the same, at other constants")
    return figure


STUDY = Study(
    "worst-case",
    "Is there a model on which the certificate helps, and how far does that go?",
    (
        Claim(
            "On some model at ζ = 0.25, the certificate at least halves regret.",
            "On the model that the search finds, it lowers mean final regret by more than 50%, on "
            "fresh seeds.",
            functools.partial(_as_found, "found-default", 0.5),
        ),
        Claim(
            "The gain lasts in a longer run.",
            "On that model, it still lowers mean final regret by more than 5%.",
            functools.partial(_as_found, "found-longer", 0.05),
        ),
        Claim(
            "The gain survives tuning.",
            "With gamma and ridge tuned for each variant on half of the seeds, it lowers mean "
            "final regret on the others by more than 5%.",
            _retuned,
        ),
    ),
    _figure,
)
