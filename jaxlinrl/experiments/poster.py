"""The poster's Figure 1: what the certificate and the rounding do as ζ grows."""

import functools

import pandas as pd
from matplotlib.figure import Figure

from jaxlinrl import report
from jaxlinrl.experiments.certificate import draw_effects
from jaxlinrl.experiments.measures import certificate_effects, past_phase, relative_change
from jaxlinrl.experiments.study import Claim, Results, Study
from jaxlinrl.experiments.verdicts import Finding, Verdict, estimates, every, show, some, within
from jaxlinrl.report.figures import draw_points, finish, legend_below, panels

_WHOLE, _ABLATIONS = "Cert-LSVI-UCB", ("no certificate", "no rounding")
_MATTERS = 0.05
_FAMILIES = {"authors": "the authors' family", "default": "RandomLinear"}


def _some_constants(results: Results) -> Finding:
    data = results["constants"]
    rows = certificate_effects(data, 1 - 0.05 / (data["agent"].size / 2)).sort_values("value")
    changes = estimates(rows)
    evidence = (
        f"Over {len(rows)} settings at ζ = {data['zeta'].item():g}, it changes mean regret by "
        f"{show(changes[0], True)} to {show(changes[-1], True)}."
    )
    return Finding(some(within(change, high=-_MATTERS) for change in changes), evidence, rows)


def _certificate(sweep: str, results: Results) -> Finding:
    data = results[sweep].isel(zeta=[-1])
    rows = relative_change(data, _WHOLE, "no certificate")
    (change,) = estimates(rows)
    ours, theirs, _ = estimates(report.summary(data), "mean")
    evidence = (
        f"At ζ = {data['zeta'].item():g} it changes mean regret by {show(change, True)}: "
        f"{show(ours)} with it, {show(theirs)} without."
    )
    if not past_phase(data, 1).any():
        return Finding(Verdict.NOT_TESTABLE, "Every sample of every run stays in phase 1.", rows)
    return Finding(within(change, high=-_MATTERS), evidence, rows)


def _rounding(results: Results) -> Finding:
    rows = pd.concat(relative_change(results[name], "no rounding", _WHOLE) for name in _FAMILIES)
    changes = estimates(rows)
    largest = max(changes, key=lambda change: abs(change.value))
    verdict = every(within(change, -_MATTERS, _MATTERS) for change in changes)
    return Finding(verdict, f"The largest change without it is {show(largest, True)}.", rows)


def _figure(results: Results) -> Figure:
    authors = results["authors"]
    figure, (*top, ours, grid, default) = panels(authors["zeta"].size + 2, 3, (3.2, 2.4))
    for ax, zeta in zip(top, authors["zeta"].values, strict=False):
        report.plot_regret(authors.sel(zeta=zeta), ax).set_title(f"ζ = {zeta:g}", size=10)
        ax.set_ylabel("cumulative regret")
    for ax, (name, title) in zip((ours, default), _FAMILIES.items(), strict=True):
        for index, ablation in enumerate(_ABLATIONS, 1):
            rows = relative_change(results[name], ablation, _WHOLE)
            draw_points(ax, "zeta", rows, ablation, index)
        ax.axhline(0, color="0.5", linewidth=0.8)
        ax.yaxis.set_major_formatter(lambda x, _: f"{round(100 * x, 6) + 0.0:g}%")
        finish(ax, "misspecification ζ", "change in mean regret").set_title(title, size=10)
    draw_effects(grid, certificate_effects(results["constants"]), "ridge", "gamma")
    grid.set_title(f"the authors' family, ζ = {results['constants']['zeta'].item():g}", size=10)
    for ax in figure.axes:
        legend = ax.get_legend()
        if legend and not any("not ok" in text.get_text() for text in legend.get_texts()):
            legend.remove()
    title = (
        f"Above: the authors' family, {authors['seed'].size:,} seeds. "
        "Bands: quartiles about the median. Bars: 95% intervals."
    )
    legend_below(figure, list(top[0].lines), [_WHOLE, *_ABLATIONS], title)
    return figure


_GAIN = "At the largest ζ, the certificate lowers mean final regret by more than 5%, seed by seed."
STUDY = Study(
    "poster",
    "Does the certificate matter when ζ is large, as the poster's Figure 1 says?",
    (
        Claim(
            "The certificate matters at large ζ, on the authors' family, at some constants.",
            "For at least one gamma and ridge, it lowers mean final regret by more than 5%, seed "
            "by seed (intervals at 95% jointly).",
            _some_constants,
        ),
        Claim(
            "The certificate matters at large ζ, on RandomLinear, at the default constants.",
            _GAIN,
            functools.partial(_certificate, "default"),
        ),
        Claim(
            "The certificate matters at large ζ, at the paper's constants.",
            "The same, on the authors' family. It is not testable if no sample leaves phase 1.",
            functools.partial(_certificate, "theory"),
        ),
        Claim(
            "The rounding makes no practical difference.",
            "At every ζ, on both families, dropping it moves mean regret by under 5%.",
            _rounding,
        ),
    ),
    _figure,
)
