"""Backward induction over the stages, which replans only those that are out of date."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.hints import or_more
from jaxlinrl._base.loops import at_most, backward, put, take
from jaxlinrl._base.numerics import real
from jaxlinrl._base.types import Tree

Backup = Callable[[Array, Array], Tree]
"""From a stage and V `[S]` of the next to that stage's row: a tuple that starts with its V."""


def replanned(table: Tree, backup: Backup[Tree], stale: Array | None = None) -> Tree:
    """The rows of all stages, with the first `stale` of them, or all, worked out again."""
    horizon = len(jax.tree.leaves(table)[0])

    def step(stage: Array, table: Tree) -> Tree:
        following = jnp.where(stage + 1 < horizon, take(jax.tree.leaves(table)[0], stage + 1), 0)
        return put(table, backup(stage, following), stage)

    if stale is None:
        return backward(horizon, step, table)
    first = or_more(stale, horizon) - 1
    return at_most(horizon, lambda i, _: i <= first, lambda i, x: step(first - i, x), table)


def blank_table(row: Tree, *sizes: int) -> Tree:
    """Zeros for rows of these shapes, along new leading axes."""
    return cast(Tree, jax.tree.map(lambda x: jnp.zeros((*sizes, *x.shape), x.dtype), row))


def backward_induction(backup: Backup[Tree], horizon: int, states: int) -> Tree:
    """Every stage's row, from the last stage back: row_h = backup(h, V_{h+1}), with V_H = 0.

    Args:
        backup: `backup(stage, next_values)` gives a stage's row: a tuple of arrays whose first is
            its values `[S]`. Stages are int32, and count from 0.
        horizon: H. Static under `jit`, as is `states`.
        states: S.

    Returns:
        The same kind of tuple, with the rows stacked along a leading axis `[H]`.

    Examples:
        One state that pays 1 in each of three stages:

        >>> (values,) = jl.kernels.backward_induction(lambda h, v: (1 + v,), horizon=3, states=1)
        >>> values.tolist()
        [[3.0], [2.0], [1.0]]
    """
    row: Tree = jax.eval_shape(backup, jnp.int32(0), jnp.zeros(states, real()))
    return replanned(blank_table(row, horizon), backup)


def later_values(values: Array) -> Array:
    """`[H, S]`: for each stage the next one's values, which are 0 after the last."""
    return jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
