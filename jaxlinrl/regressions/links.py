"""Where the samples of one-hot features led: the weight of each pair of a cell and a next state.

A stage's cells, one for each feature and group, form a grid `[P, R, N]`. A column is a state if
each state-action has its own feature, and otherwise one feature. Both classes stack their arrays by
stage, and each method is for one stage.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxlinrl._base.hints import kept
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.loops import gathered, put, take, when
from jaxlinrl._base.numerics import Sum, combine, real

Tree = TypeVar("Tree")

# Links that one turn of a loop adds up. A turn costs a CPU more than a link does.
_AT_ONCE = 4


class Moves(NamedTuple):
    """Every pair, for a small model."""

    mass: Sum
    """`[H, P, S, R, N]`."""

    @classmethod
    def empty(cls, horizon: int, states: int, grid: tuple[int, ...]) -> "Moves":
        shape = horizon, grid[0], states, *grid[1:]
        mend = "Use an agent that uses the features"
        check_model_size("The counts of transitions", math.prod(shape), mend)
        return cls(Sum.of(jnp.zeros(shape, real())))

    def add(self, stage: Any, cell: tuple, following: Array, weight: Any) -> "Moves":
        place = stage, cell[0], following, *cell[1:]
        return Moves(put(self.mass, take(self.mass, *place).plus(weight), *place))

    def later(self, stage: Array, group: Any, values: Array) -> Array:
        """`[R, N]`, Σ weight·V(s')."""
        return combine(values, take(self.mass.value, stage, group))


class Link(NamedTuple):
    """One pair of a cell and a next state, as a row of `Links.table`."""

    row: Array
    """Its cell's, counted through all groups."""
    column: Array
    following: Array
    sibling: Array
    """The next link of the same column."""
    fellow: Array
    """The next link that leads to the same state."""


class Links(NamedTuple):
    """Only the pairs that have been met, numbered from 1 in each stage; 0 stands for none.

    Each is in two chains: that of its column, and that of its next state. A CPU's loop pays for
    each array that it reads, so the numbers of a link lie in one.
    """

    sums: Sum
    """`[H, E + 1, 2]`: Σ weight and Σ weight·r, which are 0 for a link that is not in use."""
    table: Array
    """`[H, E + 1, 5]` int32."""
    leaving: Array
    """`[H, N]`, each column's first link."""
    entering: Array
    """`[H, S]`, the first link that leads to each state."""
    used: Array
    """`[H]`. Past the room that there is, links are only counted."""
    sizes: Array
    """`[H, P, R, 0]`, which holds only its shape."""

    @classmethod
    def empty(cls, horizon: int, states: int, grid: tuple[int, ...], room: int) -> "Links":
        length = -(-room // _AT_ONCE) * _AT_ONCE + 1
        shapes = (length, len(Link._fields)), grid[2:], (states,), (), (*grid[:2], 0)
        numbers = (jnp.zeros((horizon, *shape), jnp.int32) for shape in shapes)
        return cls(Sum.of(jnp.zeros((horizon, length, 2), real())), *numbers)

    def at(self, *index: Any) -> Link:
        """A stage's link, a stage's links, or all."""
        return Link(*jnp.unstack(take(self.table, *index), axis=-1))

    def add(self, stage: Any, cell: tuple, following: Array, weight: Any, paid: Any) -> "Links":
        """With a sample of this weight, for which `paid` is weight·r."""
        row, column = jnp.int32(cell[0] * self.sizes.shape[2] + cell[1]), cell[2]

        def other(number: Array) -> Array:
            link = self.at(stage, number)
            return (number > 0) & ((link.row != row) | (link.following != following))

        first = take(self.leaving, stage, column)
        known = lax.while_loop(other, lambda number: self.at(stage, number).sibling, first)

        def begin(carry: tuple[Links, Array]) -> tuple[Links, Array]:
            links = carry[0]
            used = kept(take(links.used, stage) + 1)
            number = jnp.where(used < self.table.shape[1], used, 0)
            heads = take(links.leaving, stage, column), take(links.entering, stage, following)
            sibling, fellow = map(kept, heads)
            link = jnp.stack(Link(row, column, following, sibling, fellow))
            return links._replace(
                table=put(links.table, link, stage, number),
                leaving=put(links.leaving, jnp.maximum(number, sibling), stage, column),
                entering=put(links.entering, jnp.maximum(number, fellow), stage, following),
                used=put(links.used, used, stage),
            ), number

        links, number = when((known == 0) & (weight != 0), begin, (self, known))
        sums = take(self.sums, stage, number).plus(jnp.stack([weight, paid]))
        return links._replace(sums=put(self.sums, sums, stage, number))

    def totals(self, stage: Array, values: Array, abreast: bool) -> Callable[[Any], Array]:
        """For a group: `[R, N]`, Σ weight·(r + V(s'))."""
        groups, rows, columns = *self.sizes.shape[1:3], self.leaving.shape[1]
        totals, used = jnp.zeros(groups * rows * columns, real()), take(self.used, stage)

        def step(turn: Array, totals: Array) -> Array:
            corner = [jnp.uint32(each) for each in (stage, turn * _AT_ONCE + 1, 0)]
            table = lax.dynamic_slice(self.table, corner, (1, _AT_ONCE, self.table.shape[2]))[0]
            sums = lax.dynamic_slice(self.sums.value, corner, (1, _AT_ONCE, 2))[0]
            for numbers, (mass, paid) in zip(table, sums, strict=True):
                link = Link(*numbers)
                place = link.row * columns + link.column
                total = take(totals, place) + (paid + mass * take(values, link.following))
                totals = put(totals, kept(total), place)
            return totals

        if abreast:
            link, (mass, paid) = self.at(stage), take(self.sums.value, stage).T
            places = totals.at[jnp.where(mass != 0, link.row * columns + link.column, len(totals))]
            totals = places.add(paid + mass * gathered(values, link.following), mode="drop")
        else:
            totals = lax.fori_loop(jnp.int32(0), (used + _AT_ONCE - 1) // _AT_ONCE, step, totals)
        return lambda group: take(totals.reshape(groups, rows, columns), group)

    def totals_of(self, stage: Array, column: Array, value: Callable[[Array], Array]) -> Array:
        """`[P, R]`, Σ weight·(r + V(s')) for one column."""

        def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            number, totals = carry
            link, (mass, paid) = self.at(stage, number), take(self.sums.value, stage, number)
            total = take(totals, link.row) + (paid + mass * value(link.following))
            return link.sibling, put(totals, total, link.row)

        shape = self.sizes.shape[1:3]
        first = take(self.leaving, stage, column), jnp.zeros(math.prod(shape), real())
        return lax.while_loop(lambda carry: carry[0] > 0, step, first)[1].reshape(shape)

    def sources(self, stage: Array, s: Array, wanted: Array, visit: Callable, carry: Tree) -> Tree:
        """If `wanted`, `carry = visit(column, carry)` for each link that leads to a state."""

        def step(pair: tuple[Array, Tree]) -> tuple[Array, Tree]:
            link = self.at(stage, pair[0])
            return link.fellow, visit(link.column, pair[1])

        first = jnp.where(wanted, take(self.entering, stage, s), 0)
        return lax.while_loop(lambda pair: pair[0] > 0, step, (first, carry))[1]
