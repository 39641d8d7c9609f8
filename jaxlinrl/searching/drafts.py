"""Experiments whose agents are tuned before they are swept."""

import os
from collections.abc import Mapping
from typing import Any

from jaxlinrl._base.errors import InputError
from jaxlinrl.config.experiment_files import Draft, read_draft
from jaxlinrl.searching.hyperparameters import Tuner
from jaxlinrl.sweeps.spec.experiment import Experiment
from jaxlinrl.sweeps.spec.settings import Grid

_PROBLEM = ("model", "zeta", "episodes", "root_seed", "precision")


def tuners(draft: Draft) -> dict[str, Tuner]:
    """A search for each setting that has ranges, by its label. All of the draft is checked."""
    problem, found = {name: draft.arguments[name] for name in _PROBLEM}, {}
    for name, each in draft.ranges.items():
        for (suffix, agent), ranges in zip(
            draft.arguments["agents"][name].settings, each, strict=True
        ):
            try:
                if ranges:
                    found[name + suffix] = Tuner(agent, ranges, problem, **draft.tuning)
            except InputError as error:
                raise InputError(f"Tuning {name + suffix!r}: {error}") from error
    if found:
        Experiment(**draft.arguments)
    return found


def with_agents(draft: Draft, tuned: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `sweep`, with these agents in place of the settings of their labels."""
    agents = {
        name: Grid(tuple((end, tuned.get(name + end, agent)) for end, agent in grid.settings))
        for name, grid in draft.arguments["agents"].items()
    }
    return draft.arguments | {"agents": agents}


def read_experiment(source: str | os.PathLike | Mapping, **overrides: Any) -> dict[str, Any]:
    """The arguments of `sweep` for an experiment: `sweep(**read_experiment("a.toml", seeds=8))`.

    Agents that have ranges are tuned here.

    Args:
        source: A TOML file, its contents as a dict, or a results file to rerun. Any of them may
            name a user's classes, which are then imported.
        **overrides: Top-level keys to replace. None leaves a key as it is.
    """
    draft = read_draft(source, **overrides)
    return with_agents(draft, {label: tuner.run()[0] for label, tuner in tuners(draft).items()})
