"""Statistics that several experiments use. Each is a table with `value` and its interval."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl.experiments.verdicts import Results
from jaxlinrl.report import slices
from jaxlinrl.report.intervals import Estimate, estimate, resampled_means, share
from jaxlinrl.report.tables import with_interval


def model_of(data: xr.Dataset) -> dict[str, Any]:
    """The parameters and sizes of a sweep's model."""
    model = json.loads(data.attrs["settings"])["model"]
    return model["parameters"] | model["sizes"]


def last_episode(data: xr.Dataset) -> int:
    return int(data["episode"][-1])


def named(data: xr.Dataset, name: str) -> xr.Dataset:
    """The settings of one agent."""
    return data.isel(agent=data["name"].values == name)


def under(results: Results, prefix: str) -> Results:
    """The sweeps called `prefix-…`, by the rest of their names."""
    start = f"{prefix}-"
    return {name[len(start) :]: data for name, data in results.items() if name.startswith(start)}


def stacked(
    results: Results, table: Callable[[xr.Dataset], pd.DataFrame], *options: str
) -> pd.DataFrame:
    """Each sweep's table, with its name as `sweep` and these of its model's options."""
    pieces = [
        table(data).assign(sweep=name, **{key: model_of(data)[key] for key in options})
        for name, data in results.items()
    ]
    return pd.concat(pieces, ignore_index=True)


def estimates(rows: pd.DataFrame, name: str = "value") -> list[Estimate]:
    """A column with the ends of its intervals."""
    ends = ["low", "high"] if name == "mean" else [f"{name}_low", f"{name}_high"]
    return [Estimate(*row) for row in rows[[name, *ends]].to_numpy(float).tolist()]


def show(found: Estimate, percent: bool = False) -> str:
    """
    >>> show(Estimate(0.5, -0.0123, 1.0), percent=True)
    '50% [-1.2%, 100%]'
    """
    if not percent or np.isnan(found).any():
        return with_interval(*found)
    return "{}% [{}%, {}%]".format(*(f"{round(100 * each, 1) + 0.0:g}" for each in found))


def listed(labels: Iterable[object], found: Iterable[Estimate], percent: bool = False) -> str:
    pairs = zip(labels, found, strict=True)
    return "; ".join(f"{label}: {show(each, percent)}" for label, each in pairs) + "."


def ratio_of_means(top: np.ndarray, bottom: np.ndarray, level: float = 0.95) -> Estimate:
    """mean(top)/mean(bottom) over the same runs. 0/0 is 0."""
    above, below = resampled_means(top), resampled_means(bottom)
    with np.errstate(divide="ignore", invalid="ignore"):
        return estimate(np.where(above == 0, 0, above / below), level)


def relative_change(
    data: xr.Dataset, agent: str, baseline: str, level: float = 0.95
) -> pd.DataFrame:
    """At each ζ, the paired difference in mean final regret as a share of the baseline's."""
    sides = [data.sel(agent=label) for label in (agent, baseline)]
    rows = []
    for ours, theirs in zip(*(slices.cells(x, slices.final_regret(x)) for x in sides), strict=True):
        ok = ours.ok & theirs.ok
        base = theirs.values[0][ok]
        change = ratio_of_means(ours.values[0][ok] - base, base, level)
        rows.append(ours._replace(ok=ok).counts() | change.columns("value"))
    return pd.DataFrame(rows)


def shares(data: xr.Dataset, holds: xr.DataArray) -> pd.DataFrame:
    """For each agent and ζ, the share of runs of which something holds."""
    return pd.DataFrame(
        cell.counts() | share(cell.values[0][cell.ok].sum(), cell.ok.sum()).columns("value")
        for cell in slices.cells(data, holds)
    )


def means(data: xr.Dataset, quantity: xr.DataArray) -> pd.DataFrame:
    """For each agent and ζ, the mean over runs of a quantity."""
    return pd.DataFrame(
        cell.counts() | estimate(resampled_means(cell.values[0][cell.ok])).columns("value")
        for cell in slices.cells(data, quantity)
    )


def has_stopped(data: xr.Dataset) -> xr.DataArray:
    """Whether a run adds no regret in its second half."""
    return data["last_regret_episode"] <= last_episode(data) / 2


def held_out(data: xr.Dataset) -> xr.Dataset:
    """The seeds on which `best_settings` reports."""
    return data.isel(seed=slice(data["seed"].size // 2, None))
