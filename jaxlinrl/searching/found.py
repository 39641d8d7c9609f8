"""What a search found, and how far it survives a change of conditions."""

import dataclasses
import json
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl import analysis
from jaxlinrl._base.parameters import Field, kind_of
from jaxlinrl.agents import Agent
from jaxlinrl.config import Section
from jaxlinrl.envs import MDP
from jaxlinrl.report.intervals import estimate, resampled_means
from jaxlinrl.report.reasons import why_not_ok
from jaxlinrl.report.tables import with_interval
from jaxlinrl.searching.hyperparameters import tune
from jaxlinrl.sweeps import sweep
from jaxlinrl.sweeps.share import Listener
from jaxlinrl.sweeps.spec.settings import by_path, changed, fields_of, short_name

_LONGER = 10
_RETUNING: Section = {"budget": 128, "seeds": 16}
_REACH = 100
"""A constant is retuned within this factor of its value."""


@dataclasses.dataclass(frozen=True, eq=False)
class Found:
    """What `search` gives. `str` of it has the regrets, and what kind of problem the model is.

    Attributes:
        model: The MDP that was found. With `out`, it is also `model.npz` there.
        data: Its sweep on fresh seeds, in which the agents are called `agent` and `versus`.
        vector: `[size]`, its place in the space: `model` is `space(vector, zeta)`.
        scores: `[generations]`, each generation's median of what was maximised.
        agents: Those of `data` by name, with a number for each value that followed ζ.
        of: What was maximised: `"regret"` or `"suboptimality"`.

    Examples:
        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.6, 0.4])
        >>> effort = {"episodes": 20, "generations": 30, "population": 16, "seeds": 32}
        >>> found = jl.search(jl.agents.Uniform(), arms, zeta=0.1, **effort)
        >>> found.confirmed, bool(found.scores[-1] > found.scores[0])
        (True, True)
    """

    model: MDP
    data: xr.Dataset = dataclasses.field(repr=False)
    vector: np.ndarray = dataclasses.field(repr=False)
    scores: np.ndarray = dataclasses.field(repr=False)
    agents: dict[str, Agent]
    of: str = dataclasses.field(default="regret", kw_only=True)

    @property
    def confirmed(self) -> bool:
        """Whether the excess regret is above 0 on the fresh seeds, by its whole 95% interval."""
        return bool(_compared(self.data, self.of)["excess_low"] > 1e-9)

    def __str__(self) -> str:
        row, episodes = _compared(self.data, self.of), int(self.data["episode"][-1])
        shown = {
            name: with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"])
            for name in (*self.agents, "excess")
        }
        lines = [f"Mean {self.of} after {episodes:,} episodes, on {row['runs']:,} fresh seeds"]
        lines += [f"  {name}: {shown[name]}" for name in self.agents]
        if row["not_ok"]:
            lines += [f"  Left out as not ok: {row['not_ok']:,} seeds ({row['why_not_ok']})."]
        if "versus" in self.agents:
            verdict = "Confirmed" if self.confirmed else "Nothing was found"
            lines += [f"  {verdict}: the agent's excess is {shown['excess']}."]
        return "\n".join([*lines, "", str(analysis.describe(self.model, episodes, seconds=20))])

    def survival(self, progress: Listener = None) -> pd.DataFrame:
        """Mean regret on the model with other constants, a longer run and retuned agents.

        A constant is a positive hyperparameter with no upper bound. Each is halved and doubled, in
        every agent that has it, and `tune` retunes them all on this model, within a factor of
        100. The longer run has ten times the episodes.

        Args:
            progress: Called with the steps done and the steps in all.

        Returns:
            A row for each `condition`, with `agent`, `versus` and their paired `excess`, each with
            the `_low` and `_high` ends of its 95% interval; and `runs`, `not_ok` and `why_not_ok`.
        """
        stored = json.loads(self.data.attrs["settings"])
        tell = progress or (lambda done, total: None)
        problem = {name: stored[name] for name in ("episodes", "root_seed", "precision")}
        conditions, steps = dict(_scaled(self.agents)), len(self.agents) + 2
        tuned = dict(self.agents)
        for done, (name, agent) in enumerate(self.agents.items()):
            tell(done, steps)
            if ranges := _ranges(agent):
                with warnings.catch_warnings():  # the row shows the values, at an edge or not
                    warnings.filterwarnings("ignore", ".* edge of its range")
                    best = tune(agent, self.model, ranges, of=self.of, **problem, **_RETUNING)
                tuned[name], constants = best, _constants(best)
                values = ", ".join(f"{key}={constants[key][1]:g}" for key in ranges)
                conditions[f"{name} retuned{' too' * done} ({values})"] = dict(tuned)

        rows = {"as found": _compared(self.data, self.of)}
        longer = {f"{_LONGER} times the episodes": self.agents}
        for done, (each, times) in enumerate(((longer, _LONGER), (conditions, 1)), steps - 2):
            tell(done, steps)
            sizes = {"episodes": times * stored["episodes"], "seeds": stored["seeds"]}
            rows |= _swept(each, self.model, problem | sizes, self.of)
        tell(steps, steps)
        return pd.DataFrame({"condition": name} | row for name, row in rows.items())


def _compared(data: xr.Dataset, of: str) -> dict[str, Any]:
    """The final mean of the first agent, of any second, and their difference."""
    ok = data["ok"].all("agent").values[0]
    last = data["regret"].isel(episode=-1) if of == "regret" else data["final_suboptimality"]
    final = last.values[:, 0][:, ok]
    columns = dict(zip(("agent", "versus"), final, strict=False))
    row: dict[str, object] = {}
    for name, values in (columns | {"excess": final[0] - final[1:].sum(0)}).items():
        row |= estimate(resampled_means(values)).columns(name)
    return row | {"runs": len(ok), "not_ok": int((~ok).sum()), "why_not_ok": why_not_ok(data)}


def _swept(
    conditions: dict[str, dict[str, Agent]], model: MDP, problem: Section, of: str
) -> dict[str, dict[str, object]]:
    """`_compared` for each condition's agents, from one sweep."""
    if not conditions:
        return {}
    labels = {words: [f"{words}: {name}" for name in each] for words, each in conditions.items()}
    agents = {f"{words}: {k}": x for words, each in conditions.items() for k, x in each.items()}
    data = sweep(agents, model, at=[problem["episodes"]], **problem)
    return {words: _compared(data.sel(agent=own), of) for words, own in labels.items()}


def _constants(agent: Agent) -> dict[str, tuple[Field, Any]]:
    """Each field and its value, by name. Those of an `Offline`'s behaviour are left out."""
    every = ((short_name(agent, path), each) for path, each in fields_of(agent).items())
    return {name: each for name, each in every if "." not in name}


def _ranges(agent: Agent) -> dict[str, tuple[float, float]]:
    """The agent's constants, each with the range to retune it over."""
    ranges = {}
    for name, (field, value) in _constants(agent).items():
        bounds = field.metadata.get("bounds", {})
        free = not field.metadata.get("static") and kind_of(field) is float
        if free and value is not None and value > 0 and not bounds.keys() & {"below", "at_most"}:
            floor = max(bounds.get("at_least", 0), min(1.01 * bounds.get("above", 0), value))
            ranges[name] = max(float(value) / _REACH, floor), float(value) * _REACH
    return ranges


def _scaled(agents: dict[str, Agent]) -> Iterator[tuple[str, dict[str, Agent]]]:
    """Each constant halved and doubled, as far as its bounds allow."""
    ranges = {name: _ranges(agent) for name, agent in agents.items()}
    for key in dict.fromkeys(key for each in ranges.values() for key in each):
        for words, factor in (("halved", 0.5), ("doubled", 2)):
            scaled = dict(agents)
            for name, agent in agents.items():
                if key in ranges[name]:
                    value = max(factor * _constants(agent)[key][1], ranges[name][key][0])
                    scaled[name] = changed(agent, by_path(agent, {key: value}))
            yield f"{key} {words}", scaled
