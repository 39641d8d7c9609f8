"""Indexing and control flow that compile to plain loads, stores and branches.

`x.at[i].set(...)` lowers to a scatter, which keeps XLA from compiling a loop into one CPU kernel.
These helpers lower to dynamic slices. Indices are scalars, and are never negative.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Tree = TypeVar("Tree")

_MOST_UNROLLED = 3


def _corner(array: Array, index: tuple[ArrayLike, ...]) -> list[Any]:
    # Unsigned, so that XLA clamps each index at one end only.
    corner = (*index, *[0] * (array.ndim - len(index)))
    return [np.uint32(i) if isinstance(i, int) else jnp.asarray(i, jnp.uint32) for i in corner]


def take(tree: Tree, *index: ArrayLike) -> Tree:
    """`leaf[*index]` for each leaf."""

    def read(array: Array) -> Array:
        shape = array.shape[len(index) :]
        sizes = (1,) * len(index) + shape
        window = lax.dynamic_slice(
            array, _corner(array, index), sizes, allow_negative_indices=False
        )
        return window.reshape(shape)

    return jax.tree.map(read, tree)


def put(tree: Tree, value: Any, *index: ArrayLike) -> Tree:
    """The tree with `leaf[*index]` replaced by the matching leaf of `value`."""

    def write(array: Array, new: Array) -> Array:
        window = lax.expand_dims(jnp.asarray(new, array.dtype), range(len(index)))
        return lax.dynamic_update_slice(
            array, window, _corner(array, index), allow_negative_indices=False
        )

    return jax.tree.map(write, tree, value)


def at_stage(array: Array, stage: ArrayLike, *index: ArrayLike) -> Array:
    """`array[stage, *index]`, where a leading axis of length 1 stands for every stage."""
    return take(array, stage if len(array) > 1 else 0, *index)


def repeat(tree: Tree, *counts: int) -> Tree:
    """Each leaf repeated along new leading axes."""
    return jax.tree.map(lambda leaf: lax.broadcast(leaf, counts), tree)


def forward(
    count: int, body: Callable[[Any, Tree], Tree], carry: Tree, light: bool = False
) -> Tree:
    """`carry = body(i, carry)` for int32 i = 0, …, count − 1.

    A short loop over a `light` body is unrolled, as the loop would cost more than the body.
    """
    if count <= (_MOST_UNROLLED if light else 1):
        for i in range(count):
            carry = body(np.int32(i), carry)
        return carry
    return lax.fori_loop(jnp.int32(0), jnp.int32(count), body, carry)


def backward(count: int, body: Callable[[Any, Tree], Tree], carry: Tree) -> Tree:
    """`carry = body(i, carry)` for int32 i = count − 1, …, 0."""
    return forward(count, lambda i, carry: body(count - 1 - i, carry), carry)


def when(condition: Array, change: Callable[[Tree], Tree], carry: Tree) -> Tree:
    """`change(carry) if condition else carry`.

    Unlike `lax.cond`, it copies nothing, and under `vmap` it is skipped if no run needs it.
    """
    return lax.while_loop(
        lambda pair: pair[0], lambda pair: (jnp.bool(False), change(pair[1])), (condition, carry)
    )[1]
