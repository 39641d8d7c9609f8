"""The constants at which the certificate helps or hurts on random models, and when it fires."""

import functools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from jaxlinrl.experiments.measures import certificate_effects, past_phase, shares
from jaxlinrl.experiments.study import Claim, Contents, Results, Study, merged, stacked, under
from jaxlinrl.experiments.verdicts import Finding, Verdict, estimates, listed, some, within
from jaxlinrl.report.figures import draw_grid, finish, left_out, line_style, panels

_CANDIDATES = 3
_LEVEL = 1 - 0.05 / _CANDIDATES
_MATTERS = 0.01
_KINDS = {"helps": "most helpful", "hurts": "most harmful", "tuned": "best without it"}


def draw_effects(ax: Axes, rows: pd.DataFrame, x: str, y: str, most: float = 0) -> None:
    """A heat map of `certificate_effects`, whose colours span at least ±`most` percent."""
    rows = rows.assign(percent=(100 * rows["value"]).round(1) + 0.0)
    most = max(np.nanmax(np.abs(rows["percent"])), most, 1)
    label = "change with the certificate, %"
    draw_grid(ax, rows, x, y, "percent", label, cmap="RdBu_r", norm=Normalize(-most, most))
    ax.set(xlabel=x, ylabel=y)


def _search(results: Results) -> pd.DataFrame:
    return stacked(under(results, "search"), certificate_effects, "misspecify")


def _follow_up(results: Results, base: Contents) -> dict[str, Contents]:
    table = _search(results)
    table = table[table["not_ok"] == table["not_ok"].min()]
    both = table[table["misspecify"] == "both"]
    tuned = both.sort_values("without").drop_duplicates("zeta")
    chosen = {
        "helps": table.nsmallest(_CANDIDATES, "value_high"),
        "hurts": table.nlargest(_CANDIDATES, "value_low"),
        "tuned": tuned.nlargest(_CANDIDATES, "zeta"),
    }
    sweeps = {}
    for kind, rows in chosen.items():
        for rank, row in enumerate(rows.to_dict("records"), 1):
            agents = {x: {"gamma": row["gamma"], "ridge": row["ridge"]} for x in base["agents"]}
            changes = {"zeta": row["zeta"], "model": {"misspecify": row["misspecify"]}}
            sweeps[f"{kind}-{rank}"] = merged(base, changes | {"agents": agents})
    return sweeps


def _confirmed(results: Results, kind: str) -> pd.DataFrame:
    effects = functools.partial(certificate_effects, level=_LEVEL)
    rows = stacked(under(results, kind), effects, "misspecify")
    label = "{misspecify}, ζ = {zeta:g}, gamma {gamma:g}, ridge {ridge:g}"
    return rows.assign(label=[label.format(**row) for row in rows.to_dict("records")])


def _somewhere(kind: str, results: Results, **side: float) -> Finding:
    rows = _confirmed(results, kind)
    changes = estimates(rows)
    labels = [f"{row.label} (regret {row.without:,.0f} without it)" for row in rows.itertuples()]
    evidence = "Change in mean regret, misspecifying " + listed(labels, changes, percent=True)
    return Finding(some(within(change, **side) for change in changes), evidence, rows)


def _silent(sweep: str, results: Results) -> Finding:
    data = results[sweep]
    rows = shares(data, data["failed_certificates"] > 0)
    labels = [f"gamma {gamma:g}" for gamma in data["gamma"].values]
    evidence = "Runs in which it fires, at " + listed(labels, estimates(rows), percent=True)
    valid = data.isel(agent=[-1])
    tested = past_phase(valid, 2).mean().item()
    evidence += f" At the last, {tested:.0%} of runs get past phase 2."
    verdict = Verdict.SUPPORTED if tested > 0.8 else Verdict.NOT_TESTABLE
    fired = (valid["failed_certificates"].where(valid["ok"]) > 0).any()
    return Finding(Verdict.NOT_SUPPORTED if fired else verdict, evidence, rows.tail(1))


def _figure(results: Results) -> Figure:
    table = _search(results)
    labels = [f"{row.gamma:g}, {row.ridge:g}" for row in table.itertuples()]
    table["setting"] = pd.Categorical(labels, list(dict.fromkeys(labels)))
    kinds = table.groupby("misspecify", sort=False)
    figure, (*maps, check) = panels(len(kinds) + 1, 2, (4.7, 3.3))
    for ax, (kind, rows) in zip(maps, kinds, strict=True):
        draw_effects(ax, rows, "zeta", "setting", 100 * table["value"].abs().max())
        ax.set(xlabel="misspecification ζ", ylabel="gamma, ridge", title=f"search: {kind}")
    ticks: list[str] = []
    for index, (kind, title) in enumerate(_KINDS.items()):
        rows, style = _confirmed(results, kind), line_style(index, marker=True)
        style["linestyle"] = ""
        places = len(ticks) + np.arange(len(rows))
        label = title + left_out(rows["not_ok"].sum(), rows["runs"].sum())
        check.plot(100 * rows["value"], places, label=label, **style)
        check.hlines(places, 100 * rows["value_low"], 100 * rows["value_high"], style["color"])
        ticks += [label.replace(", gamma", "\ngamma") for label in rows["label"]]
    check.set_yticks(range(len(ticks)), ticks, size=7)
    check.axvline(0, color="0.5", linewidth=0.8)
    check.set(title="fresh seeds", ylim=(len(ticks) - 0.5, -0.5))
    finish(check, "change in mean regret, %", "setting")
    return figure


_CHECK = "on fresh seeds, by more than 1%, in at least one of them (98.3% intervals)."
STUDY = Study(
    "certificate",
    "On random models, where does the certificate act, help and hurt?",
    (
        Claim(
            "On random models, the certificate helps at some constants.",
            "Take the three searched settings whose intervals end lowest. It lowers mean regret "
            + _CHECK,
            functools.partial(_somewhere, "helps", high=-_MATTERS),
        ),
        Claim(
            "On random models, the certificate hurts at some constants.",
            "Take the three searched settings whose intervals start highest. It raises mean regret "
            + _CHECK,
            functools.partial(_somewhere, "hurts", low=_MATTERS),
        ),
        Claim(
            "The certificate improves on an agent that is well tuned without it.",
            "At the three largest ζ, misspecifying both, take the setting with the least regret "
            "without it. It lowers mean regret " + _CHECK,
            functools.partial(_somewhere, "tuned", high=-_MATTERS),
        ),
        Claim(
            "At ζ = 0, the certificate never fires under valid constants.",
            "At gamma 13, no run fails a certificate. It is testable if over 80% of runs get past "
            "phase 2, the first that can contradict another.",
            functools.partial(_silent, "exact"),
        ),
        Claim(
            "It never does if, besides, no backup can pass H.",
            "The same, at H = 1.",
            functools.partial(_silent, "exact-bandit"),
        ),
    ),
    _figure,
    _follow_up,
)
