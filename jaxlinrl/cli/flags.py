"""Laying the command line's agents and model over those of an experiment file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxlinrl._base.errors import InputError, unknown
from jaxlinrl.cli.options import parse_list, parse_options
from jaxlinrl.config import experiment_files, lookup
from jaxlinrl.config.experiment_files import Draft
from jaxlinrl.config.sections import Section, agent_tables, model_tables

Tables = dict[str, list[Section]]


def draft_of(
    file: Path | None,
    overrides: dict[str, Any],
    *,
    agents: list[str] | None = None,
    settings: list[str] | None = None,
    ranges: list[str] | None = None,
    model: str | None = None,
    options: list[str] | None = None,
    budget: int | None = None,
) -> Draft:
    """The experiment of a file and the flags that override it."""
    if file is not None and experiment_files.is_results(file):
        if agents or settings or ranges or model or options:
            raise InputError(
                f"The agents and model of {file} are fixed: leave out --agent, --set, --tune, "
                "--model and --option, or write an experiment file."
            )
        return experiment_files.read_draft(file, **overrides)
    table, near = (experiment_files.read_table(file), file.parent) if file else ({}, Path())
    table |= {name: value for name, value in overrides.items() if value is not None}
    models = {"": {"name": model}} if model else model_tables(table)
    for each in models.values():
        each |= _options(options, each["name"], near)
    table = experiment_files.with_models(table, models)
    tables = agent_tables(table)
    tables = table["agents"] = _choose(agents, tables) if agents else tables
    set_values(tables, settings, near)
    for item in ranges or []:
        for own, name, values in _targets("--tune", item, tables, near):
            own.pop(name, None)
            if isinstance(own.setdefault("tune", {}), dict):
                own["tune"] = own["tune"] | {name: values}
    draft = experiment_files.resolve(table, near)
    return draft if budget is None else draft._replace(tuning=draft.tuning | {"budget": budget})


def set_values(tables: Tables, settings: list[str] | None, near: Path) -> None:
    """Write the values of `--set` into agents' tables."""
    for item in settings or []:
        for own, name, values in _targets("--set", item, tables, near):
            own[name] = values if len(values) > 1 else values[0]
            if name != "tune" and isinstance(own.get("tune"), dict):
                own["tune"] = {key: ends for key, ends in own["tune"].items() if key != name}


def _options(items: list[str] | None, model: str, near: Path) -> Section:
    """Those of `--option`. Where one takes a number, several make a grid."""
    options = parse_options(items)
    for name in options.keys() & {*lookup.numeric_options(model, near)} if options else ():
        if isinstance(options[name], str) and "," in options[name]:
            options[name] = parse_list(options[name])
    return options


def _choose(items: list[str], known: Tables) -> Tables:
    """The agents of `--agent [LABEL=]TYPE`. A name from the experiment file keeps its table."""
    chosen = {}
    for item in items:
        label, _, kind = item.rpartition("=")
        label = label or kind.rpartition(":")[2]
        if label in chosen:
            raise InputError(f"Two agents are called {label!r}: tell them apart as LABEL={kind}.")
        chosen[label] = [dict(each) for each in known.get(kind, [{"type": kind}])]
    return chosen


def _targets(
    flag: str, item: str, tables: Tables, near: Path
) -> Iterator[tuple[Section, str, list]]:
    """The tables that `[LABEL.]PARAMETER=VALUES` is for: one agent's, or all with the parameter."""
    target, _, text = item.rpartition("=")
    label, _, name = target.rpartition(".")
    name, values = name.strip(), parse_list(text)
    if not name or not values:
        raise InputError(f"Write {flag} {item!r} as PARAMETER=VALUES, such as beta=0.1,1.")
    if label and label not in tables:
        raise unknown("agent", label, tables)
    asked = [own for each in ([label] if label else tables) for own in tables[each]]
    keys = [lookup.accepted_keys(lookup.find_agent_class(own["type"], near)) for own in asked]
    if not any(name in each for each in keys):
        raise unknown("parameter", name, (key for each in keys for key in each))
    yield from ((own, name, values) for own, each in zip(asked, keys, strict=True) if name in each)
