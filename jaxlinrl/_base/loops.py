"""Indexing and control flow that compile to plain loads, stores and branches.

Indices are scalars, and are never negative, so they cost less than those of `x[i]` and `x.at[i]`.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlinrl._base.hints import worthwhile
from jaxlinrl._base.types import Tree

Carried = TypeVar("Carried")

_MOST_UNROLLED = 3
# A constant index into an array up to this size is a plain slice, which stays one under `vmap`.
_MOST_SLICED = 1024


def _mapped(function: Callable[..., Array], tree: Tree, *rest: object) -> Tree:
    mapped: Tree = jax.tree.map(function, tree, *rest)
    return mapped


def _number(i: int) -> Array:
    """A NumPy int32, which stands for a traced one but stays a constant in the program."""
    return cast(Array, np.int32(i))


def _corner(array: Array, index: tuple[ArrayLike, ...]) -> list[ArrayLike]:
    # Unsigned, so that XLA clamps each index at one end only.
    corner = (*index, *[0] * (array.ndim - len(index)))
    return [np.uint32(i) if isinstance(i, int) else jnp.asarray(i, jnp.uint32) for i in corner]


def take(tree: Tree, *index: ArrayLike) -> Tree:
    """`leaf[*index]` for each leaf."""

    def read(array: Array, index: tuple[ArrayLike, ...] = index) -> Array:
        if index and isinstance(index[0], int | np.integer) and array.size <= _MOST_SLICED:
            row = lax.index_in_dim(array, min(int(index[0]), len(array) - 1), keepdims=False)
            return read(row, index[1:]) if index[1:] else row
        shape = array.shape[len(index) :]
        sizes = (1,) * len(index) + shape
        window = lax.dynamic_slice(
            array, _corner(array, index), sizes, allow_negative_indices=False
        )
        return window.reshape(shape)

    return _mapped(read, tree)


def put(tree: Tree, value: object, *index: ArrayLike) -> Tree:
    """The tree with `leaf[*index]` replaced by the matching leaf of `value`."""

    def write(array: Array, new: Array) -> Array:
        window = lax.expand_dims(jnp.asarray(new, array.dtype), range(len(index)))
        return lax.dynamic_update_slice(
            array, window, _corner(array, index), allow_negative_indices=False
        )

    return _mapped(write, tree, value)


def at_stage(array: Array, stage: ArrayLike, *index: ArrayLike) -> Array:
    """`array[stage, *index]`, where a leading axis of length 1 stands for every stage."""
    return take(array, stage if len(array) > 1 else 0, *index)


def chosen_at(array: Array, stage: ArrayLike, actions: Array) -> Array:
    """`array[stage, s, actions[s]]` for every s, of a `[T, S, A, ...]` array."""
    if array.size <= _MOST_SLICED * len(array):  # runs side by side then choose among A alone
        return jax.vmap(take)(at_stage(array, stage), actions)
    states = jnp.arange(len(actions), dtype=jnp.int32)
    return jax.vmap(lambda s, a: at_stage(array, stage, s, a))(states, actions)


def gathered(array: Array, indices: Array) -> Array:
    """`array[indices]`, for indices that are known to be in range."""
    places = array.at[jnp.asarray(indices, jnp.uint32)]
    return places.get(mode="promise_in_bounds", wrap_negative_indices=False)


def repeat(tree: Tree, *counts: int) -> Tree:
    """Each leaf repeated along new leading axes."""
    return _mapped(lambda leaf: lax.broadcast(leaf, counts), tree)


def either(condition: Array, tree: Tree, otherwise: Tree) -> Tree:
    """`jnp.where` on each leaf."""
    return _mapped(lambda new, old: jnp.where(condition, new, old), tree, otherwise)


def forward(count: int, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
    """`carry = body(i, carry)` for int32 i = 0, …, count − 1."""
    if count <= 1:
        return body(_number(0), carry) if count else carry
    return lax.scan(
        lambda pair, _: ((pair[0] + 1, body(*pair)), None), (_number(0), carry), length=count
    )[0][1]


def counted(count: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
    """As `forward`, for a count that is traced."""
    return cast(Tree, jax.lax.fori_loop(jnp.int32(0), count, body, carry))


def backward(count: int, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
    """`carry = body(i, carry)` for int32 i = count − 1, …, 0."""
    return forward(count, lambda i, carry: body(count - 1 - i, carry), carry)


def at_most(
    count: int,
    needed: Callable[[Array, Tree], Array],
    body: Callable[[Array, Tree], Tree],
    carry: Tree,
) -> Tree:
    """As `forward`, but it may stop once `needed(i, carry)` is False, as later passes are idle."""
    return lax.while_loop(
        lambda pair: worthwhile(needed(*pair), pair[0], count),
        lambda pair: (pair[0] + 1, body(*pair)),
        (_number(0), carry),
    )[1]


def each_stage(count: int, function: Callable[[Array], Tree]) -> Tree:
    """`function(i)` for int32 i = 0, …, count − 1, stacked."""
    if count > _MOST_UNROLLED:
        return jax.vmap(function)(jnp.arange(count, dtype=jnp.int32))
    return through_stages(count, lambda _, i: (None, function(i)), None)


def through_stages(
    count: int, step: Callable[[Carried, Array], tuple[Carried, Tree]], carry: Carried
) -> Tree:
    """The stacked rows of `carry, row = step(carry, i)`. A short loop is unrolled into scalars."""
    if count > _MOST_UNROLLED:
        return lax.scan(step, carry, jnp.arange(count, dtype=jnp.int32))[1]
    rows = []
    for i in range(count):
        carry, row = step(carry, _number(i))
        rows.append(row)
    return _mapped(lambda *leaves: jnp.stack(leaves), *rows)


def when(condition: ArrayLike, change: Callable[[Tree], Tree], carry: Tree) -> Tree:
    """`change(carry) if condition else carry`. Runs side by side compute both, and choose."""
    return cast(Tree, lax.cond(condition, change, lambda carry: carry, carry))


def rarely(condition: Array, change: Callable[[Tree], Tree], carry: Tree) -> Tree:
    """As `when`, but runs side by side skip it if none needs it, which a GPU asks its host."""
    return lax.while_loop(
        lambda pair: pair[0], lambda pair: (jnp.bool(False), change(pair[1])), (condition, carry)
    )[1]
