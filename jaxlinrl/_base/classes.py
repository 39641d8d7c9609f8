"""Telling apart pytrees that JAX's caches can confuse.

JAX finds two registered dataclasses' structures equal when they have as many leaves and the same
static values, whatever the classes. Only the hashes differ, and its caches compare a few bits of
those, so now and then `jit` runs one class's code for the other. Whatever keeps traces of users'
classes must therefore take `Classes` or `Code` too, or trace a new function each time.
"""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, TypeVar

import chex
import jax

from jaxlinrl._base.types import Tree

Class = TypeVar("Class", bound=type)
Flat = tuple[list[tuple[Hashable, object]], tuple[Hashable, ...]]

_apart: set[type] = set()


def nodes_of(tree: object) -> Iterator[tuple[type, object]]:
    """The type and the static data of each node of a pytree."""
    nodes: list[chex.PyTreeDef] = [jax.tree.structure(tree)]
    for node in nodes:
        nodes += node.children()
        if data := node.node_data():
            yield data


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Classes:
    """The types of a pytree's nodes, as a static argument or a pytree without leaves."""

    types: tuple[type, ...]

    @classmethod
    def of(cls, tree: object) -> "Classes":
        return cls(tuple(kind for kind, _ in nodes_of(tree)))


def register_apart(cls: Class) -> Class:
    """As `register_dataclass`, but the structure is equal to no other class's, in any `jit`."""
    fields = dataclasses.fields(cls)
    static = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in static]

    def flatten(owner: object) -> Flat:
        children = [(jax.tree_util.GetAttrKey(name), getattr(owner, name)) for name in traced]
        return children, (cls, *(getattr(owner, name) for name in static))

    def unflatten(fixed: tuple[object, ...], children: Iterable[object]) -> object:
        return cls(**dict(zip(static + traced, (*fixed[1:], *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    _apart.add(cls)
    return cls


def blank_apart(cls: type[Tree]) -> Tree:
    """An instance, before its `__init__`, that no `jit` mistakes for one of another class.

    JAX cannot register a class twice. So for a dataclass that its user has registered, this is an
    instance of a subclass of the same name, which adds only its class to its structure.
    """
    blank = object.__new__(cls)
    if cls in _apart or not dataclasses.is_dataclass(cls) or jax.tree_util.all_leaves([blank]):
        return blank
    return object.__new__(_twin(cls))


@functools.cache
def _twin(cls: type) -> type:
    def flatten(owner: object) -> Flat:
        plain: object = object.__new__(cls)
        for name in {*vars(owner), *(field.name for field in dataclasses.fields(cls))}:
            object.__setattr__(plain, name, getattr(owner, name))
        children, own = jax.tree.flatten_with_path(plain, lambda node: node is not plain)
        return [(path[0], child) for path, child in children], (cls, own)

    def unflatten(fixed: Any, children: Iterable[object]) -> object:
        return fixed[1].unflatten(children)

    names = vars(cls).keys() & {"__module__", "__doc__", "__firstlineno__"}
    members = {name: vars(cls)[name] for name in names} | {"__qualname__": cls.__qualname__}
    members["__reduce__"] = lambda owner: (blank_apart, (cls,), owner.__getstate__())
    twin = type(cls.__name__, (cls,), members)
    jax.tree_util.register_pytree_with_keys(twin, flatten, unflatten)
    _apart.add(twin)
    return twin
