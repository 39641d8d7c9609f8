"""What a table or a figure can be `of`: regret, returns, a diagnostic or a probe."""

import numpy as np
import xarray as xr

from jaxlinrl._base.errors import InputError, unknown
from jaxlinrl.report.admission import admitted, regret_kind

_MORE_IS_BETTER = ("optimistic_share", "slack", "mean_slack", "stopped", "correct")


def is_exact(data: xr.Dataset) -> bool:
    return regret_kind(data) == "exact"


def is_returns(data: xr.Dataset, of: str) -> bool:
    """Whether `of` is the total reward. Beside exact regret, that name can only be a user's own."""
    return of == "returns" and not is_exact(data)


def is_offline(data: xr.Dataset) -> bool:
    """Whether all regret is a behaviour's."""
    kinds = np.ravel(data["algorithm"]) if "algorithm" in data.coords else [""]
    return "suboptimality" in data and all(str(kind).startswith("Offline(") for kind in kinds)


def chosen(data: xr.Dataset, of: str | None = None) -> str:
    """`of`, or by default regret; or where that is unknown or not the agents', what they have."""
    if of is not None:
        return of
    if is_offline(data):
        return "suboptimality"
    return "returns" if regret_kind(data) == "unknown" else "regret"


def aim(data: xr.Dataset, of: str | None) -> str:
    """`of`, or by default what settings compete on: suboptimality, if agents recommend."""
    mixed = of is None and "judged_by" in data.attrs and not is_offline(data)
    return "final_suboptimality" if mixed else chosen(data, of)


def is_censored(data: xr.Dataset, of: str) -> bool:
    return of == "stopping_time" and "stopped" in data


def sign(data: xr.Dataset, of: str) -> int:
    """The factor that makes less of a quantity better."""
    return -1 if is_returns(data, of) or of in _MORE_IS_BETTER else 1


def _own_dims(data: xr.Dataset) -> dict[str, list[str]]:
    """Each variable that every run has, with its dimensions other than the runs' and `episode`."""
    runs = set(data["ok"].dims)
    return {
        str(name): [str(dim) for dim in variable.dims if dim not in {*runs, "episode"}]
        for name, variable in data.data_vars.items()
        if runs <= set(variable.dims)
    }


def scalars(data: xr.Dataset) -> list[str]:
    """The variables with one value for each run, or for each run and reported episode."""
    return [name for name, dims in _own_dims(data).items() if not dims]


def further_dims(data: xr.Dataset, of: str) -> list[str]:
    """The dimensions of `of` beyond the runs' and `episode`. An unknown name is refused."""
    known = {
        name: dims for name, dims in _own_dims(data).items() if data[name].dtype.kind in "biuf"
    }
    if not isinstance(of, str) or of not in known:
        raise unknown("quantity", of, known)
    if of == "regret" and regret_kind(data) == "unknown":
        raise InputError(
            "Regret is unknown in these results, as their simulator states no optimum: show "
            "returns, which is the default, or give the simulator an optimum and sweep again."
        )
    if of in ("first_episode", "first_stage") and "inequality" in data.coords:
        raise InputError(f"A run that never broke has no {of}: use breaks, or breaks_figure.")
    if of == "stopped_at" and "stopped" in data and (data["stopped"] == 0).any():
        raise InputError(
            "stopped_at is 0 in the runs that did not stop, so it has no mean: use stopping_time, "
            "which counts them as K, or report.stopping."
        )
    return known[of]


def selection(data: xr.Dataset, dims: list[str]) -> str:
    """The code that takes the first value on each of `dims`."""
    return f"data.sel({', '.join(f'{dim}={data[dim].values.tolist()[0]!r}' for dim in dims)})"


def with_scalar(data: xr.Dataset, of: str | None) -> tuple[xr.Dataset, str]:
    """The `admitted` results and the `chosen` quantity, which must be among their `scalars`."""
    data = admitted(data)
    of = chosen(data, of)
    if dims := further_dims(data, of):
        other = "--inequality" if dims == ["inequality"] else "plot_phases (--kind phases)"
        raise InputError(
            f"{of} has several numbers for each run: select one, as in {selection(data, dims)}"
            + (f", or use {other}." if len(dims) == 1 else ".")
        )
    return data, of


def as_numbers(values: np.ndarray) -> np.ndarray:
    """Counts and flags as floats, which can be subtracted and interpolated."""
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def name_of(data: xr.Dataset, of: str) -> str:
    """The variable's name, unless that would pass a sampled or a censored number off as exact."""
    if is_censored(data, of) and (data["stopped"] == 0).any():
        return "stopping time, censored at K"
    return "sampled regret" if of == "regret" and not is_exact(data) else of


def in_words(data: xr.Dataset, of: str) -> str:
    return name_of(data, of).replace("_", " ")


def final_in_words(data: xr.Dataset, of: str) -> str:
    if is_returns(data, of):
        return "total returns"
    return "final " * (of == "regret") + in_words(data, of)


def curve_in_words(data: xr.Dataset, of: str) -> str:
    if is_returns(data, of):
        return "returns per episode"
    return "cumulative " * (of == "regret") + in_words(data, of)
