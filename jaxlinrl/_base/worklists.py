"""Lists of states, and a backward pass that visits only those whose inputs have changed."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlinrl._base.hints import kept
from jaxlinrl._base.loops import counted, put, take
from jaxlinrl._base.types import Tree


class Queue(NamedTuple):
    """States to visit, each once a stage. Stage h's are in row h mod 2."""

    stamps: Array
    """`[S]`, the last stage for which each was listed."""
    states: Array
    """`[2, S + 1]`."""
    length: Array

    @classmethod
    def empty(cls, states: int) -> "Queue":
        stamps, lists = jnp.full(states, -1, jnp.int32), jnp.zeros((2, states + 1), jnp.int32)
        return cls(stamps, lists, jnp.int32(0))

    def push(self, stage: Array, s: Array, wanted: Array | bool = True) -> "Queue":
        s = kept(s)
        old = take(self.stamps, s)
        fresh = kept(jnp.int32((old != stage) & wanted))
        # XLA copies an array unless each write to it depends on the reads before.
        stamps = put(self.stamps, jnp.where(fresh > 0, stage, old), s)
        return Queue(stamps, put(self.states, s, stage & 1, self.length), self.length + fresh)


def propagated(
    table: Tree,
    sizes: tuple[int, int],
    most: int,
    listing: Array,
    seed: Callable[[Array, Queue], Queue],
    visit: Callable[[Array, Array, Tree, Queue], tuple[Tree, Queue]],
) -> tuple[Tree, Array]:
    """The table after the visits, and how many leading stages are left for a whole pass.

    Args:
        table: The rows of all stages.
        sizes: H and S.
        most: The longest list that is quicker than a whole stage.
        listing: False leaves every stage.
        seed: `seed(stage, queue)` pushes the states that have changed of themselves.
        visit: `visit(stage, s, table, queue)` redoes a state, and if it changed pushes its
            sources for the stage before.
    """
    horizon, states = sizes

    def step(carry: tuple[Array, Tree, Queue]) -> tuple[Array, Tree, Queue]:
        stage, table, queue = carry

        def one(place: Array, pair: tuple[Tree, Queue]) -> tuple[Tree, Queue]:
            return visit(stage, kept(take(pair[1].states, stage & 1, place)), *pair)

        emptied = table, queue._replace(length=jnp.int32(0))
        table, queue = counted(queue.length, one, emptied)
        return stage - 1, table, seed(jnp.maximum(stage - 1, 0), queue)

    def goes_on(carry: tuple[Array, Tree, Queue]) -> Array:
        return listing & (carry[0] >= 0) & (carry[2].length <= most)

    # It starts past the last stage, with nothing to visit there.
    first = jnp.int32(horizon), table, Queue.empty(states)
    stage, table, _ = lax.while_loop(goes_on, step, first)
    return table, jnp.minimum(stage + 1, horizon)
