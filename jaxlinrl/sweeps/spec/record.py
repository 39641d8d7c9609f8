"""An experiment written out as JSON data: the `settings` that results carry."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import inspect
import io
import json
import math
import platform
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxlinrl
from jaxlinrl import envs
from jaxlinrl._base.errors import InputError
from jaxlinrl._base.parameters import kind_of
from jaxlinrl.envs.structure import Form
from jaxlinrl.envs.transitions import Sparse
from jaxlinrl.envs.trials import trial
from jaxlinrl.simulation.schedule import report_points
from jaxlinrl.sweeps.spec.experiment import Experiment
from jaxlinrl.sweeps.spec.hashes import as_array, hash_arrays, hash_model
from jaxlinrl.sweeps.spec.models import SIZES
from jaxlinrl.sweeps.spec.runs import Numbering
from jaxlinrl.sweeps.spec.settings import FollowsZeta

Record = dict[str, Any]
"""A JSON object, laid out as docs/formats.md says."""

FORMAT_VERSION = 2
"""What is written. Version 1 is the same without a `model` dimension, and is still read."""

FOLDER_KEYS = ("fingerprints", "groups", "ancestors", "aliases")
"""What a folder keeps in a record besides the `settings` of its results."""

RANDOM_DEFAULTS = {
    "jax_threefry_partitionable": True,
    "jax_random_seed_offset": 0,
    "jax_high_dynamic_range_gumbel": False,
}
"""JAX's settings that change what a key gives."""

_MOST_LISTED = 1_000


def describe(experiment: Experiment) -> Record:
    """All that decides the results. Fingerprints tell users' code apart."""
    kind_at = {place: kind for kind, members in enumerate(experiment.kinds) for place in members}
    checked = [{"label": label} | _function(each) for label, each in experiment.inequalities]
    agents = [
        {"label": label, "name": name, "group": kind_at[place], **_object(agent)}
        | _probes(experiment.watches[name].probes)
        | ({"inequalities": checked} if checked else {})
        | ({"recommends": True} if place in experiment.recommending else {})
        for place, (label, name, agent) in enumerate(experiment.settings)
    ]
    models = {label: _model(experiment, n) for n, label in enumerate(experiment.models)}
    rare: Record = {"switches": experiment.switches, "random": random_settings()}
    rare["regret_kind"] = experiment.regret_kind != "exact" and experiment.regret_kind
    return {
        "jaxlinrl": jaxlinrl.__version__,
        "precision": experiment.precision,
        "root_seed": experiment.root_seed,
        "zeta": experiment.zetas.tolist(),
        "seeds": experiment.seeds,
        "episodes": experiment.episodes,
        "at": experiment.at,
        "agents": agents,
        **(
            {"model": models[""]}
            if "" in models
            else {"models": [{"label": label} | model for label, model in models.items()]}
        ),
        **{name: value for name, value in rare.items() if value},
    }


def _probes(probes: Sequence[object]) -> Record:
    return {"probes": [p if isinstance(p, str) else _object(p) for p in probes]} if probes else {}


def _function(thing: object) -> Record:
    """An inequality. A `partial` that gives only keywords has those as its parameters."""
    if type(thing) is functools.partial and not thing.args:
        return _function(thing.func) | {"parameters": plain(thing.keywords)}
    source = inspect.isfunction(thing) and not _is_ours(thing) and _source_digest(thing)
    return _object(thing) | ({"source": source} if source else {})


def inequalities_of(record: Record) -> list[Record]:
    """Those that were checked, which are the same for every agent."""
    return list(record["agents"][0].get("inequalities", []))


def models_of(record: Record) -> list[Record]:
    """Its models, whether it has a dimension for them or not."""
    return record["models"] if "models" in record else [record["model"]]


def cell_count(record: Record) -> int:
    """How many runs each seed has."""
    return len(models_of(record)) * len(record["agents"]) * len(record["zeta"])


def random_settings() -> Record:
    """Those that are not at their defaults."""
    now = {name: getattr(jax.config, name, value) for name, value in RANDOM_DEFAULTS.items()}
    return {name: value for name, value in now.items() if value != RANDOM_DEFAULTS[name]}


def is_users(thing: object) -> bool:
    """Whether part of a record names a class or function that is not ours, at any depth."""
    if isinstance(thing, dict):
        return bool({":", "<"} & {*str(thing.get("type"))}) or is_users(list(thing.values()))
    return isinstance(thing, list) and any(map(is_users, thing))


def kinds_of(record: Record) -> list[tuple[int, ...]]:
    """The places of the settings that share a compilation."""
    members: dict[int, list[int]] = {}
    for place, agent in enumerate(record["agents"]):
        members.setdefault(agent["group"], []).append(place)
    return [tuple(places) for places in members.values()]


def numberings(record: Record) -> list[Numbering]:
    """How each group's runs are numbered. A folder that has grown lists its groups."""
    if "groups" in record:
        return [Numbering(tuple(g), tuple(z), model) for g, z, model in record["groups"]]
    zetas, models = tuple(range(len(record["zeta"]))), range(len(models_of(record)))
    return [Numbering(members, zetas, model) for model in models for members in kinds_of(record)]


def group_runs(record: Record) -> list[range]:
    """Every run of each group."""
    return [numbering.runs(range(record["seeds"])) for numbering in numberings(record)]


def points_of(record: Record) -> np.ndarray:
    """The episodes at which regret is reported."""
    return report_points(record["episodes"], record["at"]).astype(np.int64)


def _is_ours(cls: object) -> bool:
    return str(cls.__module__).startswith("jaxlinrl.")


def _import_path(thing: object) -> str:
    named: Any = thing if hasattr(thing, "__qualname__") else type(thing)
    if named is not thing and not dataclasses.is_dataclass(thing):
        return f"<a {named.__qualname__}>"
    return named.__name__ if _is_ours(named) else f"{named.__module__}:{named.__qualname__}"


def _object(thing: object, without: str = "") -> Record:
    """The type and fields of an agent or a family."""
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    parameters = {
        field.name: plain(getattr(thing, field.name), kind_of(field))
        for field in fields
        if field.init and field.name != without
    }
    record = {"type": _import_path(thing), "parameters": parameters}
    cls: type = type(thing)
    source = _source_digest(cls) if fields and not _is_ours(cls) else None
    return record | ({"source": source} if source else {})


def plain(value: object, kind: type | None = None) -> object:
    """A value as JSON data. `kind` is the type that its field declares."""
    if isinstance(value, FollowsZeta):
        return repr(value)
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return {"object": plain(jax.random.key_data(value))}
    if isinstance(value, Form):  # as the array that it stands for, which a `Dense` holds in a tuple
        small = math.prod(value.shape) <= _MOST_LISTED
        data = as_array(value, float).tolist() if small else {"object": hash_arrays([value], float)}
        return [data] if isinstance(value, Sparse) else data
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        if value.size > _MOST_LISTED:
            return {"object": hash_arrays([value], np.float64)}
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return kind(value) if kind is bool or kind is float else value
    return {"object": _object(value)}


@functools.lru_cache(maxsize=64)
def _source_digest(code: type | types.FunctionType) -> str | None:
    """Tells a user's class or function from its next edit, where Python has the source."""
    try:
        return digest(inspect.getsource(code))
    except (OSError, TypeError):
        return None


def digest(data: object) -> str:
    """A short hash of JSON data."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]


def _fixed_part(model: object) -> envs.MDP | None:
    if isinstance(model, envs.MDP):
        return model
    held = getattr(model, "mdp", None)
    return held if isinstance(held, envs.MDP) and _is_ours(type(model)) else None


def _model(experiment: Experiment, place: int) -> Record:
    model, mdp = list(experiment.models.values())[place], experiment.shapes[place]
    sizes = {name: getattr(mdp, name) for name in SIZES}
    fixed = _fixed_part(model)
    if fixed is not None:
        kind = {"type": "MDP", "parameters": {}} if fixed is model else _object(model, "mdp")
        return kind | {"sizes": sizes, "arrays": hash_model(fixed)}
    if isinstance(model, envs.Simulator):
        origin = {"origin": json.loads(model.origin)} if model.origin else {}
        draws = hash_arrays(evidence(experiment, place), np.float32)
        optimum = {"optimum": None if model.optimum is None else float(model.optimum)}
        return {"type": "Simulator", "parameters": optimum, "sizes": sizes, "draws": draws} | origin
    record = _object(model) | {"sizes": sizes}
    if dataclasses.is_dataclass(model) and _is_ours(type(model)) and not is_users(record):
        return record
    return record | {"draws": hash_arrays(evidence(experiment, place), np.float32)}


def evidence(experiment: Experiment, place: int) -> Iterator[object]:
    """Arrays by which a user's model is known: seed 0's, and what a simulator does with its own."""
    for model in experiment.samples(place):
        if isinstance(model, envs.Simulator):
            with jax.enable_x64(experiment.precision == "float64"):
                played = trial(model)
            held = (x for x in jax.tree.leaves(model) if isinstance(x, np.ndarray))
            yield [*played, *held]
        else:
            yield model


def array_names(record: Record) -> dict[int, str]:
    """Where the arrays are stored of each model that a record cannot rebuild, by its place."""
    return {
        place: f"model_{model['arrays']}" if "models" in record else "model"
        for place, model in enumerate(models_of(record))
        if "arrays" in model
    }


def model_files(experiment: Experiment, record: Record) -> Iterator[tuple[str, bytes]]:
    """Those arrays, as named `.npz` files."""
    names = array_names(record)
    for place, model in enumerate(experiment.models.values()):
        if (fixed := _fixed_part(model)) is not None:
            envs.save_model(fixed, file := io.BytesIO())
            yield names[place], file.getvalue()


@functools.cache
def _versions() -> str:
    names = ("jax", "jaxlib", "numpy", "optax", "xarray", "h5netcdf")
    ours = {"jaxlinrl": jaxlinrl.__version__, "python": platform.python_version()}
    for name in names:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            ours[name] = importlib.metadata.version(name)
    return json.dumps(ours)


def local_device() -> str:
    """This process's devices, in words."""
    devices = jax.local_devices()
    return str(devices[0].device_kind) + f" x {len(devices)}" * (len(devices) > 1)


def attributes(record: Record, device: str) -> Record:
    """The attributes of a results dataset."""
    return {
        "format_version": FORMAT_VERSION,
        "settings": json.dumps(record),
        "versions": _versions(),
        "regret_kind": record.get("regret_kind", "exact"),
        "dtype": record["precision"],
        "device": device,
    } | ({"judged_by": "suboptimality"} if any("recommends" in x for x in record["agents"]) else {})


def record_in(path: Path, attributes: Record) -> Record:
    """The experiment's record in a file's attributes, if this version can read the file."""
    try:
        version = int(attributes["format_version"])
        if version <= FORMAT_VERSION:
            record: Record = json.loads(attributes["settings"])
            record |= {key: json.loads(attributes[key]) for key in FOLDER_KEYS if key in attributes}
            return record | {name: record[name] for name in ("agents", "seeds", "episodes")}
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} was not written by a jaxlinrl sweep, or is damaged.") from None
    raise InputError(
        f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this jaxlinrl "
        "reads: upgrade jaxlinrl."
    )
