"""A summary of a traced computation that ignores names and the order of statements."""

import enum
import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from numpy.typing import ArrayLike

_COMMUTING = ("add", "mul", "max", "min", "and", "or", "eq", "ne")


class Graph(NamedTuple):
    """Another version of JAX, or of a library that was called, gives another."""

    operations: str
    """A hash of them, with their whole-number constants."""
    constants: list[list[float]]
    """For each float constant, which may differ by machine, its `tolerant` sketch."""


def tolerant(array: ArrayLike) -> list[float]:
    """An array's `sketch`, and the share of it by which rounding on another machine may differ."""
    return [*sketch(array), 1e-12 if np.asarray(array).dtype == np.float64 else 1e-5]


def sketch(array: ArrayLike, places: np.ndarray | None = None) -> list[float]:
    """Two numbers that rounding barely moves and an edit does: a norm, and a mix of the entries.

    With `places`, they are those of the flat array that has these values there, and 0 elsewhere.
    """
    values = np.nan_to_num(np.asarray(array, np.float64), nan=0.7, posinf=1.3, neginf=-1.1).ravel()
    scale = max(float(np.abs(values).max(initial=0)), math.ulp(0))
    mixed = values / scale @ np.cos(np.arange(values.size) if places is None else places)
    return [scale * float(np.linalg.norm(values / scale)), scale * float(mixed)]


def summarise(jaxpr: ClosedJaxpr) -> Graph:
    """The graph of a closed jaxpr. A constant that is itself traced counts by its shape alone."""
    floats: list[tuple[str, list[float]]] = []

    def constant(value: object, use: str = "") -> str:
        if isinstance(value, jax.core.Tracer):
            return _hash(value.shape)
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            with jax.core.eval_context():
                value = jax.random.key_data(value)
        array = np.asarray(value)
        if array.dtype.kind in "iub" or (array.size == 1 and not np.isfinite(array).all()):
            return _hash(array.shape, array.tobytes())
        floats.append((use, tolerant(array.real)))
        return _hash(array.shape)

    def option(value: object) -> object:
        if hasattr(value, "eqns"):
            return outputs(value)
        if isinstance(value, tuple | list):
            return [option(item) for item in value]
        plain = isinstance(value, int | float | str | np.dtype | np.generic | enum.Enum | None)
        return value if plain else type(value).__name__

    def outputs(closed: Any) -> list[str]:
        inner = getattr(closed, "jaxpr", closed)
        known = {var: str(place) for place, var in enumerate([*inner.constvars, *inner.invars])}
        known |= zip(inner.constvars, map(constant, getattr(closed, "consts", ())), strict=False)

        def read(atoms: Sequence[Any], by: str = "") -> list[str]:
            names = [known[atom] if not hasattr(atom, "val") else "" for atom in atoms]
            # Constants are listed in the order of their uses, so that a swap shows.
            uses = [_hash(by, sorted(names), by in _COMMUTING or n) for n in range(len(atoms))]
            triples = zip(names, atoms, uses, strict=True)
            return [name or constant(atom.val, use) for name, atom, use in triples]

        for step in inner.eqns:
            name = step.primitive.name
            operands = read(step.invars, name)
            options = [(k, option(v)) for k, v in sorted(step.params.items()) if k != "name"]
            result = _hash(name, sorted(operands) if name in _COMMUTING else operands, options)
            known |= {var: f"{result}.{place}" for place, var in enumerate(step.outvars)}
        return read(inner.outvars)

    return Graph(_hash(outputs(jaxpr)), [each for _, each in sorted(floats)])


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
