"""Which datasets can be reported on. Users join, select and reorder results with xarray."""

import numpy as np
import xarray as xr

from jaxlinrl._base.errors import InputError

RUN = ("agent", "zeta", "seed")
_AXES = ("model", *RUN, "episode")

_RENUMBER = "data.assign_coords(seed=range(data.sizes['seed']))"


def regret_kind(data: xr.Dataset) -> str:
    """Whether regret is "exact", "sampled" against a stated optimum, or "unknown"."""
    return str(data.attrs.get("regret_kind", "exact"))


def admitted(data: xr.Dataset, *variables: str) -> xr.Dataset:
    """`data` with its episodes in order, if it is results that have runs and `variables`.

    No run is read.
    """
    if not isinstance(data, xr.Dataset):
        kind = type(data).__name__
        raise InputError(f"Expected the dataset that sweep or load returns, not a {kind}.")
    for name in ("regret", "ok", *RUN, "episode", *variables):
        if name not in data.variables:
            raise InputError(f"These results have no {name!r}: pass a sweep's that records it.")
    _check_dims(data)
    _check_labels(data)
    if "model" in data.dims and "model" not in data.coords:
        data = data.assign_coords(model=np.arange(data.sizes["model"]))
    if "episode" in data.dims and not data.indexes["episode"].is_monotonic_increasing:
        data = data.isel(episode=np.argsort(data["episode"].values))
    return data


def _check_dims(data: xr.Dataset) -> None:
    """Each run must have one place, given by its model, agent, ζ and seed."""
    if further := [dim for dim in data["regret"].dims if dim not in _AXES]:
        raise InputError(
            f"These results have the further dimension {further[0]!r}. Select one value of it, as "
            f"in data.isel({further[0]}=0). To pool runs, join them along 'seed' instead, and "
            f"number them with {_RENUMBER}."
        )
    for name in (*RUN, "episode"):
        if data[name].dims not in ((), (name,)):
            raise InputError(
                f"In these results {name} varies along {data[name].dims[0]!r}. Keep it as a "
                f"dimension in the parts that you join, by selecting a list: sel({name}=[...])."
            )
    every = {dim for dim in _AXES if dim in data.dims}
    for name, wanted in (("regret", every), ("ok", every - {"episode"})):
        if dim := min(wanted ^ {*map(str, data[name].dims)}, default=None):
            raise InputError(
                f"In these results {name} {'lacks' if dim in wanted else 'has'} the dimension "
                f"{dim!r}, unlike in a sweep's. Join with data_vars='all', and select with sel."
            )


def _check_labels(data: xr.Dataset) -> None:
    """Each label must stand for one thing, and each thing have one label."""
    for name in _AXES:
        if data.sizes.get(name) == 0:
            raise InputError(f"These results are empty: the selection leaves no {name}.")
        if name in data.indexes and not (labels := data.indexes[name]).is_unique:
            mend = _RENUMBER if name == "seed" else f"data.assign_coords({name}=[...])"
            raise InputError(
                f"These results hold {name} {labels[labels.duplicated()].tolist()[0]!r} more than "
                f"once. Drop the repeats with data.drop_duplicates({name!r}), or if they are other "
                f"runs, label them apart with {mend}."
            )
    for key, coordinate in data.coords.items():
        within = {"seed", "episode"} & {*coordinate.dims}
        if within and (key == "model" or "agent" in coordinate.dims):
            raise InputError(
                f"In these results {key} changes from one {within.pop()} to another, so unlike "
                "runs would be pooled. Give them different labels, and join them with "
                "xr.merge(parts, join='outer', compat='no_conflicts')."
            )


def flags(ok: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the values of `ok`, which runs exist and which are ok. A join leaves NaN for no run."""
    if ok.dtype.kind == "b":
        return np.ones_like(ok), ok
    ok = ok.astype(np.float64)
    exists = ~np.isnan(ok)
    if not np.isin(ok[exists], (0, 1)).all():
        raise InputError("In these results ok is neither true nor false: pass runs, not averages.")
    return exists, ok == 1


def never_missing(data: xr.Dataset) -> list[str]:
    """The variables in which no run of a sweep has NaN, if it is ok."""
    exact = ["regret", "last_regret_episode"]
    names = {"exact": exact, "unknown": ["returns"]}.get(regret_kind(data), ["regret"])
    return [name for name in names if name in data]


def check_reported(name: str, values: np.ndarray, agent: str) -> None:
    """Refuse NaN in one of the `never_missing`, among the `values` of runs that are ok."""
    if np.isnan(values).any():
        raise InputError(
            f"Runs of {agent!r} are ok but have no {name} at some of these episodes, as when "
            "unlike sweeps are joined. Keep the episodes that all of them report, with "
            "join='inner' or data.sel(episode=[...]), and report each regret_kind on its own."
        )
