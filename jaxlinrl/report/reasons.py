"""Why runs are not ok, in words. The variable `fault` names its own bits, by the CF conventions."""

import numpy as np
import xarray as xr

from jaxlinrl.report import admission, slices

_UNEXPLAINED = "not recorded"


def recorded(data: xr.Dataset) -> xr.DataArray:
    """`fault`, unread. In results that lack it, `ok` stands in and names no fault."""
    if "fault" in data and {*data["fault"].dims} == {*data["ok"].dims}:
        return data["fault"]
    return data["ok"]


def counted(faults: np.ndarray, variable: xr.DataArray) -> str:
    """How many of these runs, none of which is ok, have each fault. A run may have several.

    The names are those of `Fault`, as the attributes of the `variable` store them.

    >>> names = {"flag_masks": [1, 2], "flag_meanings": "reward_range near_ties"}
    >>> counted(np.array([1, 3, np.nan]), xr.DataArray(attrs=names))
    'reward_range: 2; near_ties: 1; not recorded: 1'
    """
    bits = np.nan_to_num(faults.astype(np.float64)).astype(np.int64)
    masks = np.atleast_1d(variable.attrs.get("flag_masks", [])).astype(np.int64)
    names = variable.attrs.get("flag_meanings", "").split()
    has = (bits[:, None] & masks) != 0
    counts = dict(zip(names, has.sum(0), strict=False))
    if not any(counts.values()):
        return _UNEXPLAINED if len(bits) else ""
    counts[_UNEXPLAINED] = (~has.any(1)).sum()
    return "; ".join(f"{name}: {count:,}" for name, count in counts.items() if count)


def why_not_ok(data: xr.Dataset) -> str:
    """The faults of all the runs, `counted`, for results that fit in memory."""
    exists, ok = admission.flags(slices.read(data["ok"]))
    faults = recorded(data).transpose(*data["ok"].dims)
    return counted(slices.read(faults)[exists & ~ok], faults)
