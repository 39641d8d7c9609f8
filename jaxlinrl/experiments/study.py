"""An experiment: its file of sweeps, its claims and its figure."""

import dataclasses
import json
import tomllib
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from jaxlinrl.experiments.verdicts import Finding, Verdict

Contents = dict[str, Any]
"""What an experiment file holds."""
Results = dict[str, xr.Dataset]
"""An experiment's sweeps, by name."""

_MOST_NOT_OK = 0.05


def merged(base: Contents, changes: Contents) -> Contents:
    """`base` with `changes`, table by table."""
    result = dict(base)
    for key, value in changes.items():
        inner = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if inner else value
    return result


def model_of(data: xr.Dataset) -> Contents:
    """The parameters and sizes of a sweep's model."""
    model = json.loads(data.attrs["settings"])["model"]
    return {**model["parameters"], **model["sizes"]}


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


@dataclasses.dataclass(frozen=True)
class Claim:
    """What a paper says, the rule that decides it in words, and the function that applies that."""

    statement: str
    rule: str
    measure: Callable[[Results], Finding]

    def judge(self, results: Results) -> Finding:
        """The finding, which is inconclusive if it rests on too many runs that are not ok."""
        verdict, evidence, rows = self.measure(results)
        if rows["not_ok"].any():
            evidence += f" Left out as not ok: {rows['not_ok'].sum():,} of {rows['runs'].sum():,}."
        if (rows["not_ok"] > _MOST_NOT_OK * rows["runs"]).any():
            verdict = Verdict.INCONCLUSIVE
        return Finding(verdict, evidence, rows)


@dataclasses.dataclass(frozen=True)
class Study:
    """An experiment of `jaxlinrl reproduce`."""

    name: str
    question: str
    claims: tuple[Claim, ...]
    """The first is the main one."""
    figure: Callable[[Results], Figure]
    follow_up: Callable[[Results, Contents], dict[str, Contents]] | None = None
    """More sweeps, chosen from the first ones' results and the file's `[follow_up]`."""

    def _file(self) -> Contents:
        text = (resources.files(__package__) / "files" / f"{self.name}.toml").read_text("utf-8")
        return tomllib.loads(text)

    def search(self, full: bool) -> Contents:
        """The file's `[search]`, if it has one. The sweeps called `found-…` get its model."""
        table: Contents = self._file().get("search", {})
        quick = table.pop("quick", {})
        return table if full else merged(table, quick)

    def tables(self, full: bool) -> tuple[dict[str, Contents], Contents]:
        """The sweeps of `files/NAME.toml` by name, and its `[follow_up]`, at one size.

        Each `[sweeps.NAME]` is an experiment file's contents, laid over the tables in `[shared]`
        that its `use` lists. At quick size its `quick` is laid over that, or if false, skips it.
        """
        file = self._file()

        def sized(own: Contents) -> Contents | None:
            table: Contents = {}
            for layer in [*(file["shared"][name] for name in own.pop("use", [])), own]:
                table = merged(table, layer)
            quick = table.pop("quick", {})
            return table if full else None if quick is False else merged(table, quick)

        sweeps = {name: table for name, own in file["sweeps"].items() if (table := sized(own))}
        return sweeps, sized(file.get("follow_up", {})) or {}
