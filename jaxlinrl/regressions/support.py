"""The states that a run has met, which stand in for a table when a backup needs V(s').

Features come as rows `[R, m]`. Either every action has its own row and all share one regression
(R = A, B = 1), or all share one row and each has its own regression, or block (R = 1, B = A).
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxlinrl._base.loops import each_stage, take
from jaxlinrl._base.numerics import HIGHEST, real
from jaxlinrl.kernels.problem import Episode, Problem

Tree = TypeVar("Tree")

PAGE = 64
"""Episodes that are worked on at once. Pages that are still empty cost nothing."""


def played(problem: Problem, rows: Array, a: Array) -> tuple[Any, Array]:
    """The block that an action uses, and its features `[m]` there."""
    return (a, rows[0]) if problem.blocks > 1 else (0, take(rows, a))


def rows_along(problem: Problem, episode: Episode) -> Array:
    """`[H, R, m]`."""
    return each_stage(problem.horizon, lambda h: problem.rows_at(h, take(episode.states, h)))


class VisitedStates(NamedTuple):
    """Every episode's features and actions, in N pages. Stage h + 1's states are h's next ones."""

    columns: Array
    """`[H, N, R, m, PAGE]`."""
    actions: Array
    """`[H, N, PAGE]` int32, or −1 in an empty slot."""

    @classmethod
    def empty(cls, problem: Problem) -> "VisitedStates":
        pages = problem.horizon, -(-problem.episodes // PAGE)
        rows = problem.actions // problem.blocks, problem.dim // problem.blocks
        columns = jnp.zeros((*pages, *rows, PAGE), real())
        return cls(columns, jnp.full((*pages, PAGE), -1, jnp.int32))

    def zeros(self, *shape: int) -> Array:
        """`[H, N, *shape, PAGE]`: room for something about each state met."""
        return jnp.zeros((*self.actions.shape[:2], *shape, PAGE), real())

    def moments(self, problem: Problem, stage: Array, page: Array, targets: Array) -> Array:
        """Σφ·target over a page's samples: targets `[n, PAGE]` give `[n, B, m]`."""
        columns, actions = take((self.columns, self.actions), stage, page)
        chosen = jnp.arange(problem.actions, dtype=jnp.int32)[:, None] == actions[None]
        if problem.blocks > 1:
            weights = jnp.where(chosen[None], targets[:, None], 0)
            return jnp.tensordot(weights, columns[0], (2, 1), precision=HIGHEST)
        met = jnp.where(chosen[:, None], columns, 0).sum(0)
        return jnp.tensordot(targets, met, (1, 1), precision=HIGHEST)[:, None]


def noted(array: Array, values: Array, earlier: Array) -> Array:
    """`[H, N, ..., PAGE]` with the `values` `[H, ...]` of the episode after so many."""
    page, slot = jnp.uint32(earlier // PAGE), jnp.uint32(earlier % PAGE)
    corner = [jnp.uint32(0), page, *[jnp.uint32(0)] * (array.ndim - 3), slot]
    return lax.dynamic_update_slice(array, values[:, None, ..., None], corner)


def over_pages(episodes: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
    """`carry = body(page, carry)` for each page that so many episodes use."""
    return lax.fori_loop(jnp.int32(0), (episodes + PAGE - 1) // PAGE, body, carry)
