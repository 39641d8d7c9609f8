"""Hashes and sketches of arrays, some of which may be in compact forms.

A form is hashed as the array that it stands for, unless that is large. Versions up to 0.2 had no
forms, so their hash of a large table is another: an alias of this one.
"""

import contextlib
import contextvars
import dataclasses
import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.graphs import sketch
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.structure import Form, entries, structured, tidied
from jaxlinrl.envs.transitions import Sparse

Aliases = dict[str, str]
"""From the hashes of versions up to 0.2 to those that the same arrays have now."""

_MOST_WRITTEN_OUT = 1_000_000
_noted: contextvars.ContextVar[Aliases | None] = contextvars.ContextVar("aliases", default=None)


def hash_model(mdp: MDP) -> str:
    """That of a fixed model's numbers, whatever forms it keeps them in."""
    mdp = structured(mdp)
    if isinstance(mdp.transitions, Sparse):
        mdp = dataclasses.replace(mdp, transitions=tidied(mdp.transitions))
    return hash_arrays([mdp], np.float64)


def hash_arrays(trees: Iterable, dtype: type) -> str:
    """A short hash of the shapes and values in some pytrees."""
    now, former, aliases = hashlib.sha256(), hashlib.sha256(), _noted.get()
    for table in (table for tree in trees for table in _tables(tree)):
        large = isinstance(table, Form) and math.prod(table.shape) > _MOST_WRITTEN_OUT
        if large:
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


def sketches(tree: Any) -> Iterator[list[float]]:
    """The `sketch` of each array in a pytree. A form has that of the array that it stands for."""
    for table in _tables(tree):
        yield sketch(*entries(table)[::-1]) if isinstance(table, Form) else sketch(table)


def as_array(table: Any, dtype: Any) -> np.ndarray:
    """A concrete array or form, written out."""
    if not isinstance(table, Form):
        return np.asarray(table, dtype)
    check_model_size("This table, written out,", math.prod(table.shape))
    array: np.ndarray = np.zeros(table.shape, dtype)
    places, values = entries(table)
    array.reshape(-1)[places] = values
    return array


def _tables(tree: Any) -> list:
    return jax.tree.leaves(tree, lambda node: isinstance(node, Form))


def _add(hasher: Any, table: Any, dtype: type) -> None:
    array = as_array(table, dtype)
    hasher.update(repr(array.shape).encode())
    hasher.update(np.ascontiguousarray(array).data)
