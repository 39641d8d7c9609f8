"""Whether two records are of one experiment, or one holds the other.

They may come from different machines and releases.
"""

import dataclasses
import itertools
import json
import math
import re
from types import ModuleType
from typing import Any, NamedTuple

from jaxlinrl import agents, envs
from jaxlinrl._base.parameters import kind_of
from jaxlinrl.sweeps.spec.experiment import Experiment
from jaxlinrl.sweeps.spec.record import (
    FOLDER_KEYS,
    RANDOM_DEFAULTS,
    Record,
    digest,
    kinds_of,
    models_of,
    numberings,
    plain,
)
from jaxlinrl.sweeps.spec.runs import Numbering
from jaxlinrl.sweeps.spec.settings import Grid

SIZES_ASIDE = ("seeds", "episodes")
"""What a folder's sweep may raise."""

_ROUNDING, _AMPLIFIED_ROUNDING = 1e-5, 1e-3
# Rounding may tip a near-tie in so many of a fingerprint's runs.
_MOST_TIPPED = 2
_SHOWN = 100
_SHARED = ("seeds", "episodes", "root_seed", "at", "precision", "switches")


def own_hash(record: Record) -> str:
    """The start of the names of the batch files that a sweep writes."""
    return _hash_without(record, "ancestors")


def lineage_hash(record: Record) -> str:
    """What stands for a record among the `ancestors` of those that grew from it."""
    return _hash_without(record, "ancestors", "groups")


def _hash_without(record: Record, *aside: str) -> str:
    return digest({key: record[key] for key in record.keys() - {*SIZES_ASIDE, "aliases", *aside}})


def difference(there: Record, here: Record, aside: tuple[str, ...] = ()) -> str | None:
    """The first way in which two experiments differ, in words, or None if they do not."""
    there, here = _comparable(there, here)
    theirs, ours = (
        _declared(record, ("jaxlinrl", *FOLDER_KEYS, *aside)) for record in (there, here)
    )
    return (
        _first(theirs, ours, "")
        or draws_difference(there, here)
        or _model_code(there, here)
        or _code(there, here)
    )


def _comparable(there: Record, here: Record) -> tuple[Record, Record]:
    """Two records, in which arrays that either knows to be equal have equal hashes."""
    aliases = there.get("aliases", {}) | here.get("aliases", {})
    return renamed(there, aliases), renamed(here, aliases)


def renamed(record: Record, aliases: dict[str, str]) -> Record:
    """A record whose models have the hashes that their aliases stand for."""
    if not aliases:
        return record
    text = json.dumps(record[key := "models" if "models" in record else "model"])
    text = re.sub(r"\b[0-9a-f]{12}\b", lambda word: aliases.get(word[0], word[0]), text)
    return record | {key: json.loads(text)}


def _declared(record: Record, aside: tuple[str, ...]) -> Record:
    """A record without its hashes of code, and with the defaults that a later release added."""
    whole = record | {
        "agents": {agent["label"]: _completed(agent, agents) for agent in record["agents"]},
        "switches": record.get("switches", False),
        "random": RANDOM_DEFAULTS | record.get("random", {}),
    }
    if "models" in record:
        whole["models"] = {model["label"]: _completed(model, envs) for model in record["models"]}
    else:
        whole["model"] = _completed(record["model"], envs)
    return {name: value for name, value in whole.items() if name not in aside}


def _essence(thing: Record, home: ModuleType) -> str:
    """What an agent or model of a record is, whatever its label and place."""
    return digest(_completed({key: thing[key] for key in thing.keys() - {"label", "group"}}, home))


def _completed(thing: Record, home: ModuleType) -> object:
    cls = getattr(home, thing["type"], None)
    defaults = {
        field.name: plain(field.default, kind_of(field))
        for field in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ())
        if field.name not in thing["parameters"] and field.default is not dataclasses.MISSING
    }
    return _without_code(thing | {"parameters": thing["parameters"] | defaults})


def _without_code(thing: object) -> object:
    if isinstance(thing, list):
        return [_without_code(item) for item in thing]
    if not isinstance(thing, dict):
        return thing
    code = ("source", "draws", "origin") if "type" in thing and "parameters" in thing else ()
    return {name: _without_code(value) for name, value in thing.items() if name not in code}


def _first(there: object, here: object, path: str) -> str | None:
    if isinstance(there, dict) and isinstance(here, dict):
        if path in ("agents", "models") and list(there) != list(here):
            return _first(list(there), list(here), path)
        for name in there | here:
            inner = path if name == "parameters" else f"{path}.{name}".lstrip(".")
            if reason := _first(there.get(name), here.get(name), inner):
                return reason
        return None
    texts = [json.dumps(side, ensure_ascii=False) for side in (there, here)]
    if texts[0] == texts[1]:
        return None
    alike = len(list(itertools.takewhile(bool, map(str.__eq__, *texts))))
    start = max(alike - _SHOWN // 2, 0) if max(map(len, texts)) > _SHOWN else 0
    there, here = (
        "..." * (start > 0) + text[start:][:_SHOWN] + "..." * (len(text) > start + _SHOWN)
        for text in texts
    )
    return f"{path} is {there} there, and {here} here"


def draws_difference(there: Record, here: Record) -> str | None:
    """How two users' families differ. Version 0.1 kept only a hash, which rounding changes."""
    there, here = _comparable(there, here)
    theirs, ours = (record.get("fingerprints", {}).get("draws") for record in (there, here))
    if theirs is None or ours is None:
        theirs, ours = (" ".join(m.get("draws", "") for m in models_of(r)) for r in (there, here))
        return _first(theirs, ours, "model.draws")
    if _near(theirs, ours):
        return None
    return "model.draws, the models of seed 0, are not the same there and here"


def _near(theirs: list[list[float]], ours: list[list[float]]) -> bool:
    """Whether two lists of sketches are equal but for rounding."""

    def close(first: list[float], second: list[float]) -> bool:
        norm, _, share = (*first, _ROUNDING)[:3]
        return all(abs(first[n] - second[n]) <= share * norm for n in (0, 1))

    return len(theirs) == len(ours) and all(map(close, theirs, ours))


def _model_code(there: Record, here: Record) -> str | None:
    theirs, ours = (record.get("fingerprints", {}).get("models", {}) for record in (there, here))
    for label in sorted(theirs.keys() & ours.keys()):
        first, second = theirs[label], ours[label]
        traced = first["under"] == second["under"]
        if not (same_graph(first, second) if traced else _near(first["seeds"], second["seeds"])):
            return f"model {label!r} does not compute the same there and here".replace(" ''", "")
    return None


def _code(there: Record, here: Record) -> str | None:
    theirs, ours = (record.get("fingerprints", {}).get("agents", {}) for record in (there, here))
    traced = set()
    for agent in here["agents"]:
        if (first := theirs.get(agent["label"])) and (second := ours.get(agent["label"])):
            if first["under"] == second["under"]:
                traced.add(agent["group"])
            if (agent["group"] in traced and not same_graph(first, second)) or (
                sum(map(_plays_otherwise, first["runs"], second["runs"])) > _MOST_TIPPED
            ):
                others = ", or an inequality," * ("inequalities" in agent)
                return f"agent {agent['label']!r}{others} does not compute the same there and here"
    # Short runs can miss an edit, so without graphs to compare, the source has its say.
    for old, new in zip(there["agents"], here["agents"], strict=True):
        checked = zip(old.get("inequalities", ()), new.get("inequalities", ()), strict=True)
        for part, (was, now) in [("agents", (old, new)), *(("inequalities", x) for x in checked)]:
            sources = was.get("source"), now.get("source")
            if new["group"] not in traced and all(sources) and sources[0] != sources[1]:
                return _first(sources[0], sources[1], f"{part}.{now['label']}.source")
    return None


def same_graph(first: Record, second: Record) -> bool:
    """Whether two traces are equal but for rounding."""
    return first["graph"] == second["graph"] and _near(first["constants"], second["constants"])


def _plays_otherwise(first: Record, second: Record) -> bool:
    for mark in first.keys() & second.keys():
        theirs, ours = first[mark]["numbers"], second[mark]["numbers"]
        if first[mark]["actions"] != second[mark]["actions"] or not all(
            math.isclose(theirs[name], ours[name], rel_tol=_AMPLIFIED_ROUNDING, abs_tol=_ROUNDING)
            for name in theirs.keys() & ours.keys()
        ):
            return True
    return False


class Overlap(NamedTuple):
    """Where an earlier experiment's settings, values of ζ and models seem to stand in a later one.

    Only `difference` with the `part` can tell whether they are the same.
    """

    agents: list[int]
    zetas: list[int]
    models: list[int]

    @classmethod
    def of(cls, held: Record, record: Record) -> "Overlap | None":
        """None if the later one lacks any of them."""
        held, record = _comparable(held, record)
        zetas = {zeta: place for place, zeta in enumerate(record["zeta"])}
        places: list[list[Any]] = [
            _places(held["agents"], record["agents"], agents),
            [zetas.get(zeta) for zeta in held["zeta"]],
            _places(models_of(held), models_of(record), envs),
        ]
        return None if any(None in each for each in places) else cls(*places)

    def part(self, held: Record, whole: Experiment) -> Experiment:
        """The later experiment cut down to the earlier one, and labelled like it."""
        settings: dict[str, list[tuple[str, object]]] = {}
        probes = {}
        for agent, place in zip(held["agents"], self.agents, strict=True):
            name, ours = agent["name"], whole.settings[place]
            settings.setdefault(name, []).append((agent["label"].removeprefix(name), ours.agent))
            probes[name] = whole.watches[ours.name].probes
        every = list(whole.models.values())
        pairs = zip(models_of(held), self.models, strict=True)
        models = {model.get("label", ""): every[place] for model, place in pairs}
        return Experiment(
            {name: Grid(tuple(each)) for name, each in settings.items()},
            models.get("", models),
            zeta=held["zeta"],
            probe=probes,
            inequalities=dict(whole.inequalities),
            **{name: getattr(whole, name) for name in _SHARED},
        )

    def moved(self, held: Record) -> list[Numbering]:
        """The earlier experiment's groups, by their places in the later one."""
        return [
            Numbering(
                tuple(self.agents[place] for place in members),
                tuple(self.zetas[place] for place in zetas),
                self.models[model],
            )
            for members, zetas, model in numberings(held)
        ]

    def added(self, record: Record) -> list[Numbering]:
        """Groups for the runs that only the later one has."""
        every, settings = tuple(range(len(record["zeta"]))), set(self.agents)
        zetas = tuple(sorted(set(every).difference(self.zetas)))
        groups = []
        for model in range(len(models_of(record))):
            known = settings if model in self.models else set()
            for members in kinds_of(record):
                groups.append(Numbering(tuple(m for m in members if m in known), zetas, model))
                groups.append(Numbering(tuple(m for m in members if m not in known), every, model))
        return [group for group in groups if group.members and group.zetas]


def _places(held: list[Record], ours: list[Record], home: ModuleType) -> list[int | None]:
    """A wider grid may spell a setting otherwise, so what it is counts before its label."""
    theirs, mine = (
        [(_essence(each, home), each.get("label")) for each in side] for side in (held, ours)
    )
    places: list[int | None] = [None] * len(held)
    for part in (slice(2), slice(1), slice(1, 2)):
        taken = set(places)
        free = {key[part]: place for place, key in enumerate(mine) if place not in taken}
        places = [
            free.pop(key[part], None) if place is None else place
            for key, place in zip(theirs, places, strict=True)
        ]
    return places
