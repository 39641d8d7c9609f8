"""ELEANOR's bound Σd_t·√K + Σ√d_t·I·K, and its regret on a chain that is not a linear MDP."""

import functools

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from jaxlinrl import report
from jaxlinrl.experiments.measures import finalists, last_episode, late_rate, means
from jaxlinrl.experiments.study import Claim, Results, Study, model_of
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
from jaxlinrl.report.figures import draw_means, draw_points, finish, panels
from jaxlinrl.report.held_out import best_of_fixed_grids

_SQUARE_ROOT = 0.6


def _square_root(sweep: str, results: Results) -> Finding:
    data = results[sweep].sel(zeta=0)
    rows = report.summary(data)
    (exponent,), (regret,) = estimates(rows, "exponent"), estimates(rows, "mean")
    evidence = f"Exponent {show(exponent)}; regret {show(regret)} at K = {last_episode(data):,}."
    late, first = late_rate(data).mean().item(), data["regret"][..., 0] / data["episode"][0]
    if late > first.mean().item() / 2:
        evidence += f" It still loses {late:.2g} an episode, against {first.mean():.2g} at first."
        return Finding(Verdict.NOT_TESTABLE, evidence, rows)
    return Finding(within(exponent, high=_SQUARE_ROOT), evidence, rows)


def _extra_rates(results: Results, same_radius: bool) -> pd.DataFrame:
    """At each I > 0, the late regret per episode beyond that at I = 0, and its `bound`.

    The agent on the exact model is told I = 0, or with `same_radius`, the same I.
    """
    data, control = results["default"].isel(zeta=slice(1, None)), results["control"]
    if same_radius:
        places = [control["misspecification"].values.tolist().index(z) for z in data["zeta"].values]
        exact = control.isel(zeta=0, agent=xr.DataArray(places, dims="zeta"), drop=True)
    else:
        exact = results["default"].isel(zeta=0, agent=0, drop=True)
    exact, model = exact.drop_vars({*exact.coords} - {"episode", "seed"}), model_of(data)
    rows = means(data.assign(ok=data["ok"] & exact["ok"]), late_rate(data) - late_rate(exact))
    return rows.assign(bound=model["horizon"] * model["dim"] ** 0.5 * rows["zeta"])


def _linear_term(results: Results) -> Finding:
    rows = _extra_rates(results, same_radius=False)
    rates = estimates(rows)
    verdict = every(
        within(rate, high=most) for rate, most in zip(rates, rows["bound"], strict=True)
    )
    labels = [f"I = {row.zeta:g} (bound {row.bound:.2g})" for row in rows.itertuples()]
    return Finding(verdict, "Extra regret per episode, at " + listed(labels, rates), rows)


def _from_the_model(results: Results) -> Finding:
    rows = _extra_rates(results, same_radius=True)
    rates, labels = estimates(rows), [f"I = {zeta:g}" for zeta in rows["zeta"]]
    evidence = "Extra regret per episode, at " + listed(labels, rates)
    totals = _extra_rates(results, same_radius=False)["value"]
    verdict = every(within(rate, low=total / 10) for rate, total in zip(rates, totals, strict=True))
    return Finding(verdict, evidence, rows)


def _chain(results: Results) -> Finding:
    best = best_of_fixed_grids(results["chain"])
    return Finding(Verdict.MEASURED, f"Regret of {regrets(best)}", best)


def _figure(results: Results) -> Figure:
    figure, (growth, errors, rates, chain) = panels(4, 2, (4.6, 3.0))
    default, last = results["default"], last_episode(results["default"])
    constants = {"default": "default constants", "theory": "paper's constants"}
    exact = pd.concat(
        report.curves(results[name].sel(zeta=0)).assign(agent=label)
        for name, label in constants.items()
    )
    draw_means(growth, exact, log=True)
    end = exact[exact["episode"] == last]["mean"].iloc[0]
    growth.plot([last / 100, last], [end / 10, end], ":", color="0.2", label="slope ½")
    finish(growth, "episode", "mean cumulative regret").set_title("I = 0")
    table = report.curves(default)
    draw_means(errors, table.assign(agent=table["zeta"].map("I = {:g}".format)))
    finish(errors, "episode", "mean cumulative regret").set_title("told I, default constants")
    for index, label in enumerate(("beyond I = 0, told 0", "beyond I = 0, told the same I")):
        rows = _extra_rates(results, same_radius=bool(index))
        draw_points(rates, "zeta", rows, label, index)
    rates.plot(rows["zeta"], rows["bound"], ":", color="0.2", label="the bound, H·√d·I")
    finish(rates, "inherent Bellman error I", "extra regret per episode")
    rates.set_title("the second half")
    report.plot_regret(finalists(results["chain"]), chain, statistic="mean")
    chain.set_title("Proposition 3's chain, each tuned")
    return figure


_GROWTH = (
    "The growth exponent is under 0.6 (0.1 allows for logarithms). It is not testable while an "
    "episode of the second half still loses over half of what the first did."
)
STUDY = Study(
    "eleanor",
    "Does ELEANOR's regret follow its bound, Σd·√K + Σ√d·I·K?",
    (
        Claim(
            "At I = 0, regret grows no faster than √K, at the default constants.",
            _GROWTH,
            functools.partial(_square_root, "default"),
        ),
        Claim(
            "At I = 0, that rate shows at the paper's constants.",
            _GROWTH,
            functools.partial(_square_root, "theory"),
        ),
        Claim(
            "Told I, ELEANOR pays a term linear in K of at most Σ√d·I·K.",
            "At every I, regret per episode in the second half exceeds that at I = 0, seed by "
            "seed, by less than H·√d·I.",
            _linear_term,
        ),
        Claim(
            "That term comes from the model's error, and not only from the wider radius.",
            "At every I, over a tenth of it is left after subtracting a control that is told the "
            "same I on the exact model.",
            _from_the_model,
        ),
        Claim(
            "Regret on Proposition 3's chain, about which the paper claims nothing.",
            "Each agent is tuned on half of the seeds, and reported on the others.",
            _chain,
        ),
    ),
    _figure,
)
