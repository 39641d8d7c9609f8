"""Experiment files: TOML, read into the arguments of `sweep` and the ranges to tune first."""

import functools
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxlinrl import envs
from jaxlinrl._base.errors import InputError, unknown, whole_number
from jaxlinrl._base.parameters import named
from jaxlinrl.config import lookup
from jaxlinrl.config.catalog import FAMILIES
from jaxlinrl.config.rerun import recorded_arguments
from jaxlinrl.config.sections import (
    WATCHING,
    Section,
    agent_tables,
    check_keys,
    check_placement,
    model_tables,
)
from jaxlinrl.sweeps.entry import sweep
from jaxlinrl.sweeps.spec.experiment import ARGUMENTS, read_zetas
from jaxlinrl.sweeps.spec.models import SIZES, Models
from jaxlinrl.sweeps.spec.settings import Grid, expand_models

POSTER_ZETAS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25)

_TUNING = ("budget", "seeds")


class Draft(NamedTuple):
    """An experiment whose agents may still have to be tuned."""

    arguments: dict[str, Any]
    """Those of `sweep`. Each agent is a grid."""
    ranges: dict[str, list[Section]]
    """For each agent, what to tune in each of its settings."""
    tuning: Section
    """The options of `tune`."""


def read_draft(source: str | os.PathLike | Mapping, **overrides: Any) -> Draft:
    """`read_experiment`, before any tuning."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    check_keys(overrides)
    if isinstance(source, Mapping):
        return resolve(overridden(source, overrides), Path())
    path = Path(source)
    if not is_results(path):
        return resolve(overridden(read_table(path), overrides), path.parent)
    if overrides.keys() & {"agents", "model", "models", "tuning"}:
        raise InputError(f"The agents and model of {path} are fixed: write an experiment file.")
    return Draft(recorded_arguments(path) | overrides | _watching(overrides, path.parent), {}, {})


def overridden(table: Mapping[str, Any], changes: Mapping[str, Any]) -> Section:
    """The table with other values. Either of `model` and `models` replaces both."""
    gone = {"model", "models"} if changes.keys() & {"model", "models"} else set()
    return {key: value for key, value in table.items() if key not in gone} | dict(changes)


def is_results(path: Path) -> bool:
    """Whether a path names a results file, and not an experiment file."""
    return path.suffix.lower() == ".nc"


def read_table(path: Path) -> dict[str, Any]:
    """An experiment file's contents, with the model's files found from the file's folder."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    if not table:
        raise InputError(f"{path} sets nothing: check that it was saved, or leave it out.")
    check_keys(table)
    models = {
        label: {k: str(path.parent / v) if _is_file(path.parent, v) else v for k, v in each.items()}
        for label, each in model_tables(table).items()
    }
    return with_models(table, models)


def with_models(table: Mapping[str, Any], models: dict[str, Section]) -> Section:
    """The table, with these of `model_tables` for its own."""
    return overridden(table, {"model": models[""]} if "" in models else {"models": models})


def _is_file(folder: Path, value: Any) -> bool:
    return isinstance(value, str) and "." in value and os.path.isfile(folder / value)


def resolve(table: Mapping[str, Any], near: Path) -> Draft:
    """What an experiment's contents name. Users' modules may lie in `near`."""
    check_keys(table)
    arguments = {name: table.get(name, (sweep.__kwdefaults__ or {})[name]) for name in ARGUMENTS}
    tables = model_tables(table).items()
    models = {label: _model(label, each, arguments["zeta"], near) for label, each in tables}
    model = models.get("", models)
    every = expand_models(model).values()
    if arguments["zeta"] is None and all(isinstance(each, envs.RandomLinear) for each in every):
        arguments["zeta"] = list(POSTER_ZETAS)

    @functools.cache
    def sizes() -> dict[str, float]:
        with jax.enable_x64(arguments["precision"] != "float32"):
            first, *others = (sizes_of(Models(each, 0).sample(0.0)) for each in every)
        if any(each[n] != first[n] for each in others for n in first.keys() - {"states"}):
            raise InputError(
                "theory = true depends on the model's sizes and noise, which vary here: "
                "set the constants, or run a sweep for each size."
            )
        return first | {"episodes": whole_number("episodes", arguments["episodes"])}

    agents, ranges = {}, {}
    for name, entries in agent_tables(table).items():
        try:
            made = [_settings(name, values, sizes, near) for values in entries]
            grids = [grid for grid, _ in made]
            agents[name] = Grid.of(grids if len(grids) > 1 else grids[0])
        except InputError as error:
            raise InputError(f"Agent {name!r}: {error}") from error
        ranges[name] = [own for grid, own in made for _ in grid.settings]
    arguments = {"agents": agents, "model": model, **arguments, **_watching(table, near)}
    return Draft(arguments, ranges, _tuning(table.get("tuning", {})))


def sizes_of(mdp: Any) -> dict[str, float]:
    """What an agent's `theory` may need to know of a model."""
    return {name: getattr(mdp, name) for name in SIZES} | {"reward_noise": mdp.noise_scale}


def _settings(name: str, values: Section, sizes: Callable, near: Path) -> tuple[Grid, Section]:
    """The settings of one table, and its ranges."""
    cls = lookup.find_agent_class(values.pop("type"), near)
    own = lookup.accepted_keys(cls)
    check_placement(f"agents.{name}", values.keys() - own)
    ranges = {} if "tune" in own else values.pop("tune", {})
    if not isinstance(ranges, Mapping):
        raise InputError(f"tune must be ranges, like tune.beta = [0.01, 10], not {ranges!r}.")
    check_placement(f"agents.{name}.tune", ranges.keys() - own)
    for key in ranges.keys() & values.keys():
        raise InputError(f"{key} has both a value and a range to tune: leave one out.")
    return lookup.make_agents(cls, values, sizes), dict(ranges)


def _tuning(options: Any) -> Section:
    if not isinstance(options, Mapping):
        raise InputError(f"tuning must be a table, headed [tuning], not {options!r}.")
    check_placement("tuning", options.keys() - {*_TUNING})
    for key in options.keys() - {*_TUNING}:
        raise InputError(
            f"{unknown('key of [tuning]', key, _TUNING)} Ranges go in [agents.NAME.tune]."
        )
    return dict(options)


def _watching(table: Mapping[str, Any], near: Path) -> Section:
    """`probe` and `switches`, if they are set. `module:name` is a user's function."""

    def found(probe: Any) -> Any:
        return (
            lookup.import_named(probe, near) if isinstance(probe, str) and ":" in probe else probe
        )

    return {key: jax.tree.map(found, table[key]) for key in WATCHING if key in table}


def _model(label: str, options: Section, zeta: Any, near: Path) -> Any:
    """The model, or a grid of them. A fixed one becomes a family if any ζ is above 0."""
    name = options.pop("name")
    family = named(FAMILIES, name)  # some have an `episodes` of their own
    numeric = lookup.numeric_options(name, near)
    ours = (key for key in options if not hasattr(family, key) and key not in numeric)
    check_placement(f"models.{label}" if label else "model", ours)
    axes = {key: v for key, v in options.items() if key in numeric and isinstance(v, list | tuple)}

    def make(**point: Any) -> Any:
        model = lookup.find_model(name, options | point, near)
        fixed = isinstance(model, envs.MDP)
        return envs.Perturbed(model) if fixed and read_zetas(zeta).any() else model

    return Grid.over(axes, make) if axes else make()
