"""An experiment: its file of sweeps, its claims and its figure."""

import dataclasses
import tomllib
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

from matplotlib.figure import Figure

from jaxlinrl.experiments.verdicts import Claim, Results

Contents = dict[str, Any]
"""What an experiment file holds."""


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Contents:
    """`base` with `changes`, table by table."""
    result = dict(base)
    for key, value in changes.items():
        inner = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if inner else value
    return result


@dataclasses.dataclass(frozen=True)
class Study:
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
        table = self._file().get("search", {})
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
