"""Matrices, sparse or dense, and vectors, for candidates that lie along a last axis."""

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.loops import at_stage, gathered
from jaxlinrl._base.numerics import HIGHEST
from jaxlinrl._base.types import Index, Shape, Tree


@register_apart
@dataclasses.dataclass(frozen=True)
class Entries:
    """Sparse `[T, m, n]` matrices as `[T, E]` lists, whose entries add up where they meet."""

    values: Array
    rows: Array | None
    """int32. None stands for 0, 1, …, m − 1."""
    columns: Array | None
    shape: Shape = dataclasses.field(metadata={"static": True})


Matrices = Array | Entries


def apply(matrix: Array, vector: Array) -> Array:
    """`[m, n]` times `[n]`."""
    return jnp.matmul(matrix, vector, precision=HIGHEST)


def product(matrices: Matrices, stage: Index, vector: Array, transposed: bool = False) -> Array:
    """A stage's matrix, or its transpose, times `[n]` or `[n, N]`."""
    if not isinstance(matrices, Entries):
        matrix = at_stage(matrices, stage)
        return apply(matrix.T if transposed else matrix, vector)
    rows, columns = (matrices.rows, matrices.columns)[:: -1 if transposed else 1]
    terms = vector if columns is None else gathered(vector, at_stage(columns, stage))
    terms *= at_stage(matrices.values, stage).reshape(-1, *[1] * (vector.ndim - 1))
    if rows is None:
        return terms
    result = jnp.zeros((matrices.shape[1 + transposed], *vector.shape[1:]), terms.dtype)
    return result.at[jnp.uint32(at_stage(rows, stage))].add(terms, mode="promise_in_bounds")


def norm(vector: Array, axis: int | Shape = 0) -> Array:
    """The Euclidean norm, with `axis` kept at length 1."""
    return jnp.sqrt(jnp.square(vector).sum(axis, keepdims=True))


def direction(vector: Array, axis: int | Shape = 0) -> Array:
    """`vector` scaled to norm 1 along `axis`, unless it is 0."""
    length = norm(vector, axis)
    return vector * jnp.where(length > 0, 1 / length, 0)


def candidate(tree: Tree, index: Array) -> Tree:
    """One candidate's part of each `[..., N]` leaf."""
    return cast(Tree, jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, index, -1, False), tree))
