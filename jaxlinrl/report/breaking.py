"""How the inequalities of `verify` fared, as a table."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl._base.errors import InputError
from jaxlinrl.report import reasons, slices
from jaxlinrl.report.admission import admitted
from jaxlinrl.report.intervals import check_level, share

_VARIABLES = (
    *("broken", "slack", "mean_slack", "tightness", "allowed"),
    *("first_episode", "first_stage", "checked_episodes", "undefined_episodes"),
)


class Checked(NamedTuple):
    """One inequality in the runs of one agent, at one ζ, that are ok."""

    labels: dict[str, Any]
    """Any `model`, and the `inequality`, `agent`, `zeta`, `runs` and `not_ok`."""
    why_not_ok: str
    values: dict[str, np.ndarray]
    """The variables of `verify`, and `seed`, each `[N]`."""


def each_checked(data: xr.Dataset) -> Iterator[Checked]:
    """Each model's and inequality's, for every agent and ζ."""
    if "inequality" not in admitted(data).coords:
        raise InputError("These results check no inequality: pass those that verify returns.")
    data = admitted(data, *_VARIABLES)
    for part in slices.each_model(data):
        model = {"model": part["model"].item()} if "model" in data.dims else {}
        for place, name in enumerate(slices.axis(part, "inequality")):
            own = part.isel(inequality=place, missing_dims="ignore")
            faults, seeds = reasons.recorded(own), slices.axis(own, "seed")
            for whole in slices.cells(own, faults, *(own[each] for each in _VARIABLES)):
                known = ~np.isnan(whole.values[1])  # after a join, some runs did not check it
                cell = whole._replace(exists=whole.exists & known, ok=whole.ok & known)
                columns = zip((*_VARIABLES, "seed"), (*cell.values[1:], seeds), strict=True)
                yield Checked(
                    model | {"inequality": str(name)} | cell.counts(),
                    reasons.counted(cell.values[0][cell.exists & ~cell.ok], faults),
                    {each: values[cell.ok].astype(float) for each, values in columns},
                )


def _median(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan


def _row(checked: Checked, level: float, delta: float | None) -> dict[str, object]:
    values = checked.values
    broken = np.flatnonzero(values["broken"])
    estimate = share(len(broken), len(values["seed"]), level)
    allowed = _median(values["allowed"]) if delta is None else delta
    undefined = int(np.count_nonzero(values["undefined_episodes"]))
    verdict = "within δ" if estimate.value <= allowed else "undecided"
    if len(broken) and estimate.low > allowed:
        verdict = "refuted"
    elif undefined:
        verdict = "undefined"
    elif not len(broken):
        verdict = "holds" if values["checked_episodes"].any() else "untested"
    first = {"seed": "seed", "episode": "first_episode", "stage": "first_stage"}
    where = {name: values[each][broken[0]] if len(broken) else -1 for name, each in first.items()}
    return {
        **checked.labels,
        **estimate.columns("broken"),
        "allowed": allowed,
        "verdict": verdict,
        "undefined": undefined,
        "slack": np.fmin.reduce(values["slack"], initial=np.nan),
        "mean_slack": _median(values["mean_slack"]),
        "tightness": np.fmax.reduce(values["tightness"], initial=np.nan),
        **{name: value if value >= 0 else np.nan for name, value in where.items()},
        "why_not_ok": checked.why_not_ok,
    }


def breaks(data: xr.Dataset, *, level: float = 0.95, delta: float | None = None) -> pd.DataFrame:
    """How often each inequality broke, how loose it is, and where it first broke.

    Args:
        data: What `verify` returns. Its figures are of whole runs, whatever episodes are selected.
        level: The confidence of the intervals.
        delta: The share of runs that may break, in place of each inequality's own.

    Returns:
        A row for each `inequality`, `agent` and `zeta`, with `runs`, `not_ok`, `why_not_ok` and:

            - `broken`: the share of runs that ever break it, with Wilson's interval in
              `broken_low` and `broken_high`; and `allowed`, its δ;
            - `verdict`: "refuted" if the whole interval is above δ. Otherwise "undefined" if a
              slack was NaN; "holds" if no run broke it, or "untested" if none met a claim;
              "within δ"; and else "undecided";
            - `undefined`: how many runs had a slack of NaN;
            - `slack`: the least of all. `mean_slack`: the median run's;
            - `tightness`: the largest value/bound of all, so that a bound with 0.1 could be cut
              tenfold. It is NaN unless the inequality uses `step.at_most`;
            - `seed`: the first that breaks it, with the `episode` and `stage` of its first break.

    Examples:
        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.6, 0.8])
        >>> agents = {"linucb": jl.grid(jl.agents.LinUCB(), beta=[0, 1])}
        >>> checked = jl.verify(agents, arms, jl.lemmas.optimism, seeds=8, episodes=100)
        >>> jl.report.breaks(checked)[["agent", "broken", "verdict", "episode"]]
                    agent  broken  verdict  episode
        0  linucb(beta=0)     1.0  refuted      1.0
        1  linucb(beta=1)     0.0    holds      NaN
    """
    check_level(level)
    if delta is not None and not (isinstance(delta, int | float) and 0 <= delta <= 1):
        raise InputError(f"delta must be a probability, not {delta!r}.")
    return pd.DataFrame(_row(checked, level, delta) for checked in each_checked(data))


def share_in_words(row: Mapping[str, float]) -> str:
    """A row's share of runs, with its interval.

    >>> share_in_words({"broken": 0.25, "broken_low": 0.1234, "broken_high": 0.5})
    '25% [12.3%, 50%]'
    """
    shares = (f"{100 * row['broken' + end]:.3g}%" for end in ("", "_low", "_high"))
    return "n/a" if np.isnan(row["broken"]) else "{} [{}, {}]".format(*shares)


def first_in_words(row: Mapping[str, float]) -> str:
    """Where a row first broke, or nothing.

    >>> first_in_words({"seed": 3.0, "episode": 1200.0, "stage": np.nan})
    'seed 3, episode 1,200'
    """
    known = (name for name in ("seed", "episode", "stage") if not np.isnan(row[name]))
    return ", ".join(f"{name} {row[name]:{',' * (name != 'seed')}.0f}" for name in known)
