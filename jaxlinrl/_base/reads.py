"""A hash of all that users' functions can read, which says when to trace them again.

`jit` knows a function by its identity, and so misses an edited global, closure or helper. Tracing
again shows the edit, but costs far more than most calls.
"""

import argparse
import dataclasses
import dis
import functools
import hashlib
import itertools
import sys
import sysconfig
import types
import zlib
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from jaxlinrl._base.classes import nodes_of

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (int, float, complex, str, bytes, np.generic, np.dtype, range, type(None))
_WRAPPED = ("__wrapped__", "__func__", "__self__", "fget", "func", "args", "keywords")


def digest_of_reads(tree: object) -> str | None:
    """For a pytree's classes, static data and functions; None if none of it is a user's code."""
    things = [*nodes_of(tree), *filter(callable, jax.tree.leaves(tree))]
    marks = "\n".join(_marks(things))
    code = (x for x in things if isinstance(x, type | types.FunctionType))
    is_users = any(_is_users(each.__module__) for each in code)
    return hashlib.sha256(marks.encode()).hexdigest() if is_users else None


def _is_users(module: str | None) -> bool:
    name = str(module)
    if name.partition(".")[0] in {"jaxlinrl", *sys.builtin_module_names} - {"__main__"}:
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name == "__main__" or not file.startswith(_INSTALLED)


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> list[str]:
    """The names that code uses, but for those of logs, which it only appends to."""
    uses = (
        use
        for use, then in itertools.pairwise(dis.get_instructions(code))
        if use.opcode in dis.hasname or use.opname == "LOAD_DEREF"
        if then.argval != "append"
    )
    own = (use.argval for use in uses)
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*own, *(name for each in inner for name in _names(each))]


def _named(namespace: dict[str, object], names: list[str], depth: int = 3) -> Iterator[object]:
    """The values of these names, and of the same names in the user's modules among them."""
    for value in (namespace[name] for name in names if name in namespace):
        if not isinstance(value, types.ModuleType):
            yield value
        elif depth and _is_users(value.__name__):
            yield from _named(vars(value), names, depth - 1)


def _parts(thing: object) -> Iterable[object]:
    """What an object holds, or can read when it is called."""
    if isinstance(thing, dict):
        return [*thing, *thing.values()]
    if isinstance(thing, list | tuple | set | frozenset):
        return thing
    if isinstance(thing, types.FunctionType):
        cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
        held = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
        if not _is_users(thing.__globals__.get("__name__")):
            return [each for each in held.values() if callable(each)]
        read = [
            x for scope in (held, thing.__globals__) for x in _named(scope, _names(thing.__code__))
        ]
        return [hash(thing.__code__), thing.__defaults__, thing.__kwdefaults__, *read]
    if isinstance(thing, type):
        own = (vars(cls) for cls in thing.__mro__ if _is_users(cls.__module__))
        return [x for each in own for name, x in each.items() if name[0] != "_" or callable(x)]
    if isinstance(thing, types.ModuleType):
        return ()
    if isinstance(thing, types.SimpleNamespace | argparse.Namespace) or _is_users(
        type(thing).__module__
    ):
        return type(thing), *getattr(thing, "__dict__", {}).values()
    if dataclasses.is_dataclass(thing):
        return [getattr(thing, field.name, None) for field in dataclasses.fields(thing)]
    if callable(thing) or isinstance(thing, property | classmethod | functools.cached_property):
        return [getattr(thing, name, None) for name in _WRAPPED]
    return ()


def _marks(things: list[object]) -> Iterator[str]:
    """Some text for each thing. Its parts, and theirs, are added to the list."""
    seen: set[int] = set()
    for thing in things:  # which keeps each alive, so that no id is used twice
        if isinstance(thing, _PLAIN):
            yield repr(thing)
        elif id(thing) not in seen and not isinstance(thing, jax.core.Tracer):
            seen.add(id(thing))
            if isinstance(thing, np.ndarray | jax.Array):
                yield _array_mark(thing)
            else:
                yield str(getattr(thing, "__qualname__", type(thing).__name__))
                things += _parts(thing)


def _array_mark(array: np.ndarray | jax.Array) -> str:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        with jax.core.eval_context():
            array = jax.random.key_data(array)
    deleted = isinstance(array, jax.Array) and array.is_deleted()
    return f"{array.dtype}{array.shape}{deleted or zlib.crc32(np.asarray(array).tobytes())}"
