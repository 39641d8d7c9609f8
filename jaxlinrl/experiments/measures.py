"""Statistics that several experiments use. Each is a table with `value` and its interval."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl import report
from jaxlinrl.experiments.study import model_of
from jaxlinrl.kernels.elimination import phase_starts
from jaxlinrl.report import slices
from jaxlinrl.report.held_out import best_of_fixed_grids
from jaxlinrl.report.intervals import Estimate, estimate, resampled_means, share


def last_episode(data: xr.Dataset) -> int:
    return int(data["episode"][-1])


def relative_change(
    data: xr.Dataset, agent: str, baseline: str, level: float = 0.95
) -> pd.DataFrame:
    """At each ζ, the paired difference in mean final regret as a share of the baseline's."""
    sides = [data.sel(agent=label) for label in (agent, baseline)]
    rows = []
    for ours, theirs in zip(*(slices.cells(x, slices.final_regret(x)) for x in sides), strict=True):
        pairs = ours.paired(theirs)
        base = theirs.values[0][pairs.ok]
        above, below = resampled_means(ours.values[0][pairs.ok] - base), resampled_means(base)
        with np.errstate(divide="ignore", invalid="ignore"):
            change = estimate(np.where(above == 0, 0, above / below), level)  # 0/0 is 0
        rows.append(pairs.counts() | change.columns("value"))
    return pd.DataFrame(rows)


def shares(data: xr.Dataset, holds: xr.DataArray, name: str = "value") -> pd.DataFrame:
    """For each agent and ζ, the share of runs of which something holds."""
    return pd.DataFrame(
        cell.counts() | share(cell.values[0][cell.ok].sum(), cell.ok.sum()).columns(name)
        for cell in slices.cells(data, holds)
    )


def means(data: xr.Dataset, quantity: xr.DataArray) -> pd.DataFrame:
    """For each agent and ζ, the mean over runs of a quantity."""
    return pd.DataFrame(
        cell.counts() | estimate(resampled_means(cell.values[0][cell.ok])).columns("value")
        for cell in slices.cells(data, quantity)
    )


def has_stopped(data: xr.Dataset) -> xr.DataArray:
    """Whether a run stays flat while its last two phases open, and after episode K/8.

    Cert-LSVI-UCB's regret comes when a phase opens, after k = d·4ˡ. K/8 leaves one opening as many
    episodes again to show it. The second half, of `report.summary`'s `flat`, may hold no opening.
    """
    last = last_episode(data)
    openings = phase_starts(last - 1, model_of(data)["dim"])
    return data["last_regret_episode"] <= min(last / 8, [-1, -1, *openings][-2])


def with_stopped(data: xr.Dataset) -> pd.DataFrame:
    """`report.summary`, with the share of runs of which `has_stopped` holds as `stopped`."""
    stopped = shares(data, has_stopped(data), "stopped").filter(like="stopped")
    return report.summary(data).join(stopped)


def log_slope(sizes: Iterable[float], replicates: Iterable[np.ndarray]) -> Estimate:
    """The least-squares slope of a quantity's logarithm against that of the size."""
    centred = np.log(list(sizes))
    centred -= centred.mean()
    with np.errstate(divide="ignore", invalid="ignore"):
        return estimate(centred @ np.log(list(replicates)) / (centred @ centred))


def late_rate(data: xr.Dataset) -> xr.DataArray:
    """Each run's regret per episode in its second half."""
    last, regret = last_episode(data), data["regret"]
    return (regret.sel(episode=last) - regret.sel(episode=last // 2)) / (last - last // 2)


def certificate_effects(data: xr.Dataset, level: float = 0.95) -> pd.DataFrame:
    """The certificate's `relative_change` at each ζ, gamma and ridge, and the regret `without`."""
    regret, tables = report.summary(data).set_index("agent")["mean"], []
    for (gamma, ridge), pair in slices.settings(data).groupby(["gamma", "ridge"]):
        without, with_it = pair.sort_values("certify").index
        table = relative_change(data, with_it, without, level)
        tables.append(table.assign(gamma=gamma, ridge=ridge, without=regret[[without]].to_numpy()))
    return pd.concat(tables)


def past_phase(data: xr.Dataset, phase: int) -> xr.DataArray:
    """Whether any sample of a run of Cert-LSVI-UCB met the certificate's test in this phase."""
    later = data["samples_per_phase"].isel(phase=slice(phase, None)).sum("phase")
    return later + data["failed_certificates"] > 0


def held_out(data: xr.Dataset) -> xr.Dataset:
    """The seeds on which `best_settings` reports."""
    return data.isel(seed=slice(data["seed"].size // 2, None))


def finalists(data: xr.Dataset) -> xr.Dataset:
    """Each grid's best setting at the only ζ, under its own label, on the `held_out` seeds."""
    return held_out(data).sel(agent=best_of_fixed_grids(data)["agent"].tolist())
