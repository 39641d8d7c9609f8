"""Reading a results dataset in pieces of bounded size.

A dimension that `.sel` has reduced to one value counts as a dimension of length 1, except for
`model`, without which results are those of a sweep on one model.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl.report import admission
from jaxlinrl.report.admission import RUN

SIZES = ("states", "actions", "horizon", "dim")
MOST_VALUES = 2**21


class Cell(NamedTuple):
    """The runs of one agent at one ζ."""

    agent: str
    zeta: float
    exists: np.ndarray
    """`[N]`. After a join, some seeds may have no run."""
    ok: np.ndarray
    """`[N]`, and False where there is no run."""
    values: list[np.ndarray]
    """`[N, ...]` for each array that was asked for."""

    def counts(self) -> dict[str, object]:
        """The columns that every table starts with."""
        runs, not_ok = int(self.exists.sum()), int((self.exists & ~self.ok).sum())
        return {"agent": self.agent, "zeta": self.zeta, "runs": runs, "not_ok": not_ok}

    def paired(self, other: "Cell") -> "Cell":
        """This cell with the seeds that both have, of which those are ok that are so in both."""
        return self._replace(exists=self.exists & other.exists, ok=self.ok & other.ok)


def axis(data: xr.Dataset | xr.DataArray, name: str) -> np.ndarray:
    """A coordinate's values, as a vector."""
    return np.atleast_1d(data[name].values)


def each_model(data: xr.Dataset) -> list[xr.Dataset]:
    """The results on each model, unread. `read`, `blocks` and `cells` take one of these."""
    if "model" not in data.dims:
        return [data]
    return [data.isel(model=index) for index in range(data.sizes["model"])]


def part(array: xr.DataArray, **where: slice | list[int]) -> xr.DataArray:
    """A selection by position that reads nothing."""
    return array.isel(where, missing_dims="ignore")


def at_episode(array: xr.DataArray, place: int = -1) -> xr.DataArray:
    """The values at one reported episode, by default the last, unread."""
    return array.isel(episode=place, missing_dims="ignore")


def final_regret(data: xr.Dataset) -> xr.DataArray:
    """Regret after the last reported episode, unread."""
    return at_episode(data["regret"])


def read(array: xr.DataArray) -> np.ndarray:
    """`[agents, ζ, seeds, ...]`."""
    loaded = xr.Variable(array.dims, array.values)
    return np.asarray(loaded.set_dims([*RUN, *(dim for dim in array.dims if dim not in RUN)]))


def blocks(data: xr.Dataset, runs: int) -> Iterator[dict[str, slice]]:
    """Selections of agents and ζ, in order, each of about `runs` runs but with all the seeds."""
    agents, zetas, seeds = (data[name].size for name in RUN)
    tall, wide = max(runs // (zetas * seeds), 1), max(runs // seeds, 1)
    for i in range(0, agents, tall):
        for j in range(0, zetas, wide):
            yield {"agent": slice(i, i + tall), "zeta": slice(j, j + wide)}


def cells(data: xr.Dataset, *arrays: xr.DataArray) -> Iterator[Cell]:
    """Each agent's runs at each ζ. Small cells share a read.

    Runs that end before the last episode of `data` are refused, whatever is read of them.
    """
    needed, given = admission.never_missing(data), [array.name for array in arrays]
    arrays += tuple(at_episode(data[name]) for name in needed if name not in given)
    per_run = sum(array.size for array in arrays) // data["ok"].size + 1
    for where in blocks(data, MOST_VALUES // per_run):
        flags = part(data["ok"], **where)
        exists, ok = admission.flags(read(flags))
        values = [read(part(array, **where)) for array in arrays]
        for i, agent in enumerate(axis(flags, "agent")):
            for j, zeta in enumerate(axis(flags, "zeta")):
                own = [value[i, j] for value in values]
                for array, value in zip(arrays, own, strict=True):
                    if array.name in needed:
                        admission.check_reported(str(array.name), value[ok[i, j]], str(agent))
                yield Cell(str(agent), float(zeta), exists[i, j], ok[i, j], own[: len(given)])


def settings(data: xr.Dataset) -> pd.DataFrame:
    """Each agent's `name`, `algorithm` and hyperparameters, indexed by its label."""
    labels = [str(label) for label in axis(data, "agent")]
    # Once one agent is selected, only their names tell its coordinates from other single values.
    others = {*RUN, "episode", "phase", "model", *(SIZES if "model" in data.coords else ())}
    columns = {
        str(name): axis(data, str(name))
        for name, coordinate in data.coords.items()
        if coordinate.dims == data["agent"].dims and name not in others
    }
    return pd.DataFrame({"name": labels} | columns, index=labels)
