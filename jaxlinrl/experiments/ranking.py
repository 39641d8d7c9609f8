"""Every agent, tuned on some seeds and compared on others, where features can pay and not."""

import functools
from collections.abc import Callable

import pandas as pd
import xarray as xr
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from jaxlinrl import report
from jaxlinrl.experiments.measures import held_out, relative_change
from jaxlinrl.experiments.study import Claim, Results, Study, stacked
from jaxlinrl.experiments.verdicts import Finding, Verdict, estimates, every, listed, within
from jaxlinrl.report.figures import draw_grid, legend_below, panels
from jaxlinrl.report.held_out import best_of_fixed_grids
from jaxlinrl.report.tables import number

_FLOOR, _TABULAR = "uniform", ("UCBVI", "PSRL")
_LEVEL = 0.99


def _leader(best: pd.DataFrame) -> str:
    """Of these tuned agents, the one with the least regret on the tuning seeds."""
    return str(best.sort_values(["tuning_not_ok", "tuning_mean"], kind="stable")["agent"].iloc[0])


def _standings(data: xr.Dataset) -> pd.DataFrame:
    """Each tuned agent at each ζ, and whether it is `beaten` by the one that tuned best."""
    tables = []
    for zeta, best in best_of_fixed_grids(data).groupby("zeta"):
        leader = _leader(best)
        finalists = held_out(data).sel(zeta=zeta, agent=best["agent"].tolist())
        behind = report.paired_differences(finalists, leader, level=_LEVEL).set_index("agent")
        floor = best.loc[best["name"] == _FLOOR, "mean"].item()
        beaten, leads = best["agent"].map(behind["low"]) > 1e-9, best["agent"] == leader
        tables.append(best.assign(beaten=beaten, leads=leads, percent=100 * best["mean"] / floor))
    return pd.concat(tables)


def _table(results: Results) -> pd.DataFrame:
    table = stacked(results, _standings)
    problems = [f"{row.sweep}, ζ = {row.zeta:g}" for row in table.itertuples()]
    return table.assign(problem=problems)


def _leaders(results: Results) -> Finding:
    rows = _table(results).query("leads")
    words = (f"{row.problem}: {row.name} ({number(row.mean)})" for row in rows.itertuples())
    return Finding(Verdict.MEASURED, "; ".join(words) + ".", rows)


def _linear(name: str) -> bool:
    return name not in (*_TABULAR, _FLOOR)


def _beats(
    sides: tuple[Callable[[str], bool], ...], problems: dict[str, float], results: Results
) -> Finding:
    """Whether the leader of one side has less regret than the other's, in each of these problems.

    Each side is a test of an agent's name. `problems` has a ζ for each sweep.
    """
    tables = []
    for sweep in [name for name in problems if name in results]:
        data = results[sweep].sel(zeta=[problems[sweep]])
        best = best_of_fixed_grids(data)
        pair = [_leader(best[best["name"].map(side)]) for side in sides]
        names = best.set_index("agent").loc[pair, "name"]
        rows = relative_change(held_out(data), pair[0], pair[1], level=_LEVEL)
        tables.append(rows.assign(label=f"{sweep}, {' against '.join(names)}"))
    rows = pd.concat(tables)
    evidence = "Change in mean regret, on " + listed(rows["label"], estimates(rows), percent=True)
    return Finding(every(within(each, high=0) for each in estimates(rows)), evidence, rows)


def _figure(results: Results) -> Figure:
    table = _table(results)
    table = table[table["name"] != _FLOOR].round({"percent": 1})
    table["name"] = pd.Categorical(table["name"], table["name"].unique()[::-1])
    table["problem"] = pd.Categorical(table["problem"], table["problem"].unique())
    size = max(3.5 + 0.7 * table["problem"].nunique(), 6), 2.4 + 0.27 * table["name"].nunique()
    figure, (ax,) = panels(1, 1, size)
    label = "mean regret, % of uniform play's"
    norm = LogNorm(0.1, 100, clip=True)
    draw_grid(ax, table, "problem", "name", "percent", label, 200, cmap="Blues", norm=norm)
    for tick in ax.get_xticklabels():
        tick.set(rotation=25, horizontalalignment="right")
    ax.set(xlabel="problem", ylabel="agent, tuned on other seeds")
    outline = functools.partial(Rectangle, fill=False, edgecolor="#D55E00", linewidth=1.6)
    level = table[~table["beaten"]]
    for x, y in zip(level["problem"].cat.codes, level["name"].cat.codes, strict=True):
        ax.add_patch(outline((x - 0.46, y - 0.42), 0.92, 0.84))
    words = "not beaten by the agent that tuned best (paired 99% interval)"
    legend_below(figure, [outline((0, 0), 1, 1)], [words])
    return figure


_PAIRED = " (paired 99% intervals)."
STUDY = Study(
    "ranking",
    "Which agent should one use on which kind of problem?",
    (
        Claim(
            "Exact features pay when there are far fewer of them than state-actions.",
            "At ζ = 0, on the wide MDP and the contextual bandit, the leading linear agent has "
            "less mean regret than the leading tabular one" + _PAIRED,
            functools.partial(_beats, (_linear, _TABULAR.__contains__), {"wide": 0, "contexts": 0}),
        ),
        Claim(
            "Wrong features do not pay on a small model.",
            "At ζ = 0.2, on the small MDP, the leading tabular agent has less mean regret than the "
            "leading linear one" + _PAIRED,
            functools.partial(_beats, (_TABULAR.__contains__, _linear), {"small": 0.2}),
        ),
        Claim(
            "Tuned, Cert-LSVI-UCB withstands misspecification better than LSVI-UCB.",
            "At ζ = 0.2, on the small and the wide MDP, it has less mean regret" + _PAIRED,
            functools.partial(
                _beats, ("Cert-LSVI-UCB".__eq__, "LSVI-UCB".__eq__), {"small": 0.2, "wide": 0.2}
            ),
        ),
        Claim(
            "The leader on each problem.",
            "The agent with the least regret on the tuning seeds, and its mean on the others.",
            _leaders,
        ),
    ),
    _figure,
)
