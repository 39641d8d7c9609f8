"""Hashes and sketches of arrays, some of which may be in compact forms.

A form is hashed as the array that it stands for, unless that is large. Versions up to 0.2 had no
forms, so their hash of a large table is another: an alias of this one.
"""

import contextlib
import contextvars
import dataclasses
import hashlib
import math
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import chex
import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.graphs import sketch
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.io.npz import DAMAGE, read_arrays
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.structure import Form, entries, structured, tidied
from jaxlinrl.envs.transitions import Dense, Factored, Sparse

Aliases = dict[str, str]
"""From the hashes of versions up to 0.2 to those that the same arrays have now."""

_MOST_WRITTEN_OUT = 1_000_000
_RANKS = {"features": 4, "rewards": 3, "transitions": 4, "mixture": 4, "anchors": 3, "jumps": 3}
_noted: contextvars.ContextVar[Aliases | None] = contextvars.ContextVar("aliases", default=None)


def hash_model(mdp: MDP) -> str:
    """That of a fixed model's numbers, whatever forms it keeps them in."""
    mdp = structured(mdp)
    if isinstance(mdp.transitions, Sparse):
        mdp = dataclasses.replace(mdp, transitions=tidied(mdp.transitions))
    return hash_arrays([mdp], np.float64)


def hash_arrays(trees: Iterable[object], dtype: type) -> str:
    """A short hash of the shapes and values in some pytrees."""
    now, former, aliases = hashlib.sha256(), hashlib.sha256(), _noted.get()
    for table in (table for tree in trees for table in _tables(tree)):
        if isinstance(table, Form) and math.prod(table.shape) > _MOST_WRITTEN_OUT:
            now.update(f"entries of {table.shape}".encode())
            places, values = entries(table)
            now.update(places.astype(np.int64).data)
            now.update(values.astype(dtype).data)
        else:
            _add(now, table, dtype)
        if aliases is not None:
            with contextlib.suppress(InputError):  # no earlier version can have held it
                _add(former, table, dtype)
    if aliases is not None:
        aliases[former.hexdigest()[:12]] = now.hexdigest()[:12]
    return now.hexdigest()[:12]


@contextlib.contextmanager
def noting_aliases() -> Iterator[Aliases]:
    """A scope in which all that is hashed is also written out, for its former hash."""
    aliases: Aliases = {}
    token = _noted.set(aliases)
    try:
        yield aliases
    finally:
        _noted.reset(token)


def sketches(tree: object) -> Iterator[list[float]]:
    """The `sketch` of each array in a pytree. A form has that of the array that it stands for."""
    for table in _tables(tree):
        yield sketch(*entries(table)[::-1]) if isinstance(table, Form) else sketch(table)


def as_array(table: Form | chex.Array, dtype: DTypeLike) -> np.ndarray:
    """A concrete array or form, written out."""
    if not isinstance(table, Form):
        return np.asarray(table, dtype)
    check_model_size("This table, written out,", math.prod(table.shape))
    array: np.ndarray = np.zeros(table.shape, dtype)
    places, values = entries(table)
    array.reshape(-1)[places] = values
    return array


def _tables(tree: object) -> list[Form | chex.Array]:
    return jax.tree.leaves(tree, lambda node: isinstance(node, Form))


def _add(hasher: "hashlib._Hash", table: Form | chex.Array, dtype: type) -> None:
    array = as_array(table, dtype)
    hasher.update(repr(array.shape).encode())
    hasher.update(np.ascontiguousarray(array).data)


def alias_of(file: Path | IO[bytes]) -> Aliases:
    """That of a whole model file in format 1 or 2. Any other has none."""
    with contextlib.suppress(InputError, KeyError, OSError, *DAMAGE):
        with zipfile.ZipFile(file) as archive:
            arrays = read_arrays(archive)
        if arrays["format_version"] < 3:
            return {hash_arrays([mdp := _as_it_was(arrays)], np.float64): hash_model(mdp)}
    return {}


def _as_it_was(arrays: dict[str, Any]) -> MDP:
    """The very numbers that were hashed, which `load_model` might adjust."""
    ranks = _RANKS | ({"reward_noise": 3} if np.ndim(arrays.get("reward_noise", 0)) else {})
    for name in ranks.keys() & arrays.keys():
        arrays[name] = arrays[name].reshape(-1, *arrays[name].shape[1 - ranks[name] :])
    factors = (arrays[name] for name in Factored._fields)
    return MDP(
        arrays["features"],
        arrays["rewards"],
        Dense(arrays["transitions"]) if "transitions" in arrays else Factored(*factors),
        arrays["initial"],
        arrays.get("reward_noise"),
        int(arrays["horizon"]),
        prizes=arrays.get("prizes"),
    )
