"""What tells one model, agent and ζ from another: labels, sizes and hyperparameters."""

import re

import pandas as pd
import xarray as xr

from jaxlinrl._base.errors import InputError
from jaxlinrl.report import slices

CELL = ("model", "agent", "zeta")


def of_models(data: xr.Dataset) -> list[str]:
    """`model` and the coordinates along it, if the results have that dimension."""
    along = [str(name) for name in data.coords if data[name].dims == ("model",)]
    return sorted(along, key=lambda name: name != "model")


def of_agents(data: xr.Dataset) -> list[str]:
    """`name`, `algorithm` and the hyperparameters. After `tuned`, they may vary by model and ζ."""
    varied = [
        str(name)
        for name, each in data.coords.items()
        if {*each.dims} <= {*CELL} and {*each.dims} - {"model"} and name not in CELL
    ]
    return list(dict.fromkeys([*slices.settings(data), *varied]))


def places(data: xr.Dataset) -> pd.DataFrame:
    """The coordinates of each model, agent and ζ, in the order of `summary`'s rows."""
    names = data.coords.get("name", data["agent"])
    if {*names.dims} - {"agent"} or names.isnull().any():
        raise InputError(
            "These results were joined from parts with different agents, which has lost their "
            "settings. Join them with xr.merge(parts, join='outer', compat='no_conflicts')."
        )
    sizes = {dim: data.sizes.get(dim, 1) for dim in CELL}
    columns = {}
    for name in (*of_models(data), "agent", *of_agents(data), "zeta"):
        variable = data[name if name in data.coords else "agent"].variable
        values = xr.Variable(variable.dims, variable.values).set_dims(sizes).values.ravel()
        columns[name] = values.astype(str) if name in ("model", "agent") else values
    return pd.DataFrame(columns).astype({"zeta": float})


def with_switches(where: pd.DataFrame) -> pd.DataFrame:
    """`places`, with "true" and "false" for switches. Those that some agent lacks are floats."""
    labels = " ".join(map(str, where.filter(["agent", "setting"]).stack().unique()))
    spelled = set(re.findall(r"(\w+)=(?:true|false)\b", labels))
    switches = {
        name: column.map(lambda value: str(bool(value)).lower(), na_action="ignore")
        for name, column in where.items()
        if column.dtype.kind == "b"
        or (str(name).removeprefix("agent_") in spelled and column.dropna().isin([0, 1]).all())
    }
    return where.assign(**switches)


def numeric(where: pd.DataFrame) -> list[str]:
    return [str(name) for name, column in where.items() if column.dtype.kind in "iuf"]


def varying(where: pd.DataFrame) -> list[str]:
    return list(where.columns[where.nunique(dropna=False) > 1])


def for_lines(data: xr.Dataset, *axes: str) -> pd.DataFrame:
    """`places`, less what `tuned` chose: that tells no lines apart, though it may be an axis."""
    where = with_switches(places(data))
    chosen = [
        name
        for name in of_agents(data)
        if name in data.coords and {*data[name].dims} - {"agent"} and name not in ("name", *axes)
    ]
    if "states" in of_models(data) and "states" not in axes and where["states"].isna().any():
        chosen.append("states")  # a simulator has no count of them to be named by
    return where.drop(columns=chosen)


def telling(where: pd.DataFrame, given: list[str]) -> list[str]:
    """Columns that, with the `given` ones, tell the rows apart as well as all the columns do.

    A column that follows from others is left out, as `dim` is from `states` and `actions`.
    """
    kept = [name for name in varying(where) if name not in given]
    rows = len(where.drop_duplicates())
    for name in sorted(kept, key=lambda name: where[name].nunique())[::-1]:
        others = [each for each in kept if each != name]
        if given + others and len(where[given + others].drop_duplicates()) == rows:
            kept = others
    return kept
