"""Regressions on one-hot features, which are counts.

Λ = λI + diag(visits), so a fit is a division, and rounding leaves Λ⁻¹ diagonal. A sample rewrites
one cell, and planning takes no division or root. If each state-action has its own feature, a
group's cells are `[A, S]`. Otherwise they are `[1, d + 1]`, of which the last stands for φ = 0.

A stage's cells form a grid `[P, R, N]`. `Moves` or `Links` keep where its samples led: the weight
of each pair of a cell and a next state. Both stack arrays by stage, and a method is for one stage.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlinrl._base.feature_forms import OneHot
from jaxlinrl._base.hints import kept
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.loops import at_stage, counted, forward, gathered, put, repeat, take, when
from jaxlinrl._base.numerics import Sum, as_real, combine, real
from jaxlinrl._base.types import Index, PyTree, Shape, Tree
from jaxlinrl.kernels.problem import Episode, Problem, onward
from jaxlinrl.regressions.design import Design
from jaxlinrl.regressions.representation import Context, Fits, Readers, Wants

# Up to these sizes, counting every pair of a cell and a state is quicker than keeping links.
_FEW_STATES, _FEW_FEATURES = 16, 64
# Links that one turn of a loop adds up. A turn costs a CPU more than a link does.
_AT_ONCE = 4


class Moves(NamedTuple):
    """Every pair, for a small model."""

    mass: Sum
    """`[H, P, S, R, N]`."""

    @classmethod
    def empty(cls, horizon: int, states: int, grid: Shape) -> "Moves":
        shape = horizon, grid[0], states, *grid[1:]
        mend = "Use an agent that uses the features"
        check_model_size("The counts of transitions", math.prod(shape), mend)
        return cls(Sum.of(jnp.zeros(shape, real())))

    def add(
        self, stage: Index, cell: tuple[Index, ...], following: Array, weight: Array
    ) -> "Moves":
        place = stage, cell[0], following, *cell[1:]
        return Moves(put(self.mass, take(self.mass, *place).plus(weight), *place))

    def later(self, stage: Index, group: Index, values: Array) -> Array:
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
    def empty(cls, horizon: int, states: int, grid: Shape, room: int) -> "Links":
        length = -(-room // _AT_ONCE) * _AT_ONCE + 1
        shapes = (length, len(Link._fields)), grid[2:], (states,), (), (*grid[:2], 0)
        numbers = (jnp.zeros((horizon, *shape), jnp.int32) for shape in shapes)
        return cls(Sum.of(jnp.zeros((horizon, length, 2), real())), *numbers)

    def at(self, *index: Index) -> Link:
        """A stage's link, a stage's links, or all."""
        return Link(*jnp.unstack(take(self.table, *index), axis=-1))

    def add(
        self, stage: Index, cell: tuple[Index, ...], following: Array, weight: Array, sums: Array
    ) -> "Links":
        """With a sample of this weight, which adds `[2]` to its link's `sums`."""
        row: Array = jnp.int32(cell[0] * self.sizes.shape[2] + cell[1])
        column = jnp.asarray(cell[2])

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
        added = take(self.sums, stage, number).plus(sums)
        return links._replace(sums=put(self.sums, added, stage, number))

    def totals(self, stage: Index, values: Array, abreast: bool) -> Callable[[Index], Array]:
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
            place, in_use = link.row * columns + link.column, (mass != 0) | (paid != 0)
            places = totals.at[jnp.where(in_use, place, len(totals))]
            totals = places.add(paid + mass * gathered(values, link.following), mode="drop")
        else:
            totals = counted((used + _AT_ONCE - 1) // _AT_ONCE, step, totals)
        return lambda group: take(totals.reshape(groups, rows, columns), group)

    def totals_of(self, stage: Index, column: Array, value: Callable[[Array], Array]) -> Array:
        """`[P, R]`, Σ weight·(r + V(s')) for one column."""

        def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            number, totals = carry
            link, (mass, paid) = self.at(stage, number), take(self.sums.value, stage, number)
            total = take(totals, link.row) + (paid + mass * value(link.following))
            return link.sibling, put(totals, total, link.row)

        shape = self.sizes.shape[1:3]
        first = take(self.leaving, stage, column), jnp.zeros(math.prod(shape), real())
        return lax.while_loop(lambda carry: carry[0] > 0, step, first)[1].reshape(shape)

    def sources(
        self,
        stage: Array,
        s: Array,
        wanted: Array,
        visit: Callable[[Array, Tree], Tree],
        carry: Tree,
    ) -> Tree:
        """If `wanted`, `carry = visit(column, carry)` for each link that leads to a state."""

        def step(pair: tuple[Array, Tree]) -> tuple[Array, Tree]:
            link = self.at(stage, pair[0])
            return link.fellow, visit(link.column, pair[1])

        first = jnp.where(wanted, take(self.entering, stage, s), 0)
        return lax.while_loop(lambda pair: pair[0] > 0, step, (first, carry))[1]


class Cells(NamedTuple):
    visits: Sum
    rewards: Sum
    inverse: Array
    """1/(λ + visits)."""
    width: Array
    """Its root, after rounding."""

    @classmethod
    def of(
        cls, design: Design, group: Index, visits: Sum, rewards: Sum, used: Array | bool
    ) -> "Cells":
        if design.counted:  # which fits the sums itself
            return cls(visits, rewards, None, None)  # type: ignore[arg-type]
        inverse = kept(jnp.where(used, 1 / (design.ridge + visits.value), 0))
        return cls(visits, rewards, inverse, jnp.sqrt(design.rounded(inverse, group)))

    def fitted(self, design: Design, group: Index, totals: Array) -> Array:
        """The weights, from the sums of targets. Without a grid, they read one array less."""
        inverse = jnp.square(self.width) if design.grid is None else self.inverse
        return design.rounded(totals * inverse, group)


def one_hot(problem: Problem) -> OneHot:
    assert isinstance(problem.stage_features, OneHot)
    return problem.stage_features


class IndexedFits(Fits):
    cells: Cells
    """`[H, P, R, N]`."""
    samples: Array
    """`[H, P]` int32."""
    links: Links | Moves | None
    """None in a bandit."""

    @classmethod
    def empty(cls, context: Context, wants: Wants) -> Self:
        (problem, design, _), distinct = context, one_hot(context.problem).distinct
        horizon, states = problem.horizon, problem.states
        shape = (problem.actions, states) if distinct else (1, problem.dim + 1)
        used = distinct | (lax.broadcasted_iota(jnp.int32, shape, 1) < problem.dim)
        zeros, groups = Sum.of(jnp.zeros(shape, real())), jnp.arange(design.groups, dtype=jnp.int32)
        cells = jax.vmap(lambda group: Cells.of(design, group, zeros, zeros, used))(groups)
        links = _empty_links(problem, (design.groups, *shape))
        return cls(repeat(cells, horizon), jnp.zeros((horizon, design.groups), jnp.int32), links)

    def lists_states(self, problem: Problem) -> bool:
        """Whether one state can be backed up alone, and its sources listed."""
        return isinstance(self.links, Links) and one_hot(problem).distinct

    def add(self, context: Context, episode: Episode, groups: Array, weights: Array | None) -> Self:
        (problem, design, _), form = context, one_hot(context.problem)
        given = weights is not None
        weights = jnp.ones(problem.horizon, real()) if weights is None else as_real(weights)

        def step(stage: Array, fits: Self, row: Index) -> Self:
            s, a, reward, group, weight = take(
                (episode.states, episode.actions, episode.rewards, groups, weights), stage
            )
            weight = weight if given else as_real(1)
            place = (a, s) if form.distinct else (0, kept(at_stage(form.index, stage, s, a)))
            cell, links = (group if design.groups > 1 else 0, *place), fits.links
            visits, rewards, *_ = take(fits.cells, row, *cell)
            paid = jnp.where(weight != 0, weight * reward, 0)
            visits, rewards = jax.tree.map(kept, (visits.plus(weight), rewards.plus(paid)))
            new = Cells.of(design, cell[0], visits, rewards, form.distinct or cell[2] < problem.dim)
            following = take(episode.states, stage + 1)
            mass = onward(problem, following, weight)
            following = jnp.maximum(following, 0) if problem.logged else following
            if isinstance(links, Links):  # V is 0 after the last stage, whatever the state
                following = jnp.where(stage + 1 < problem.horizon, following, 0)
                links = links.add(row, cell, following, weight, jnp.stack([mass, paid]))
            elif links is not None:
                links = links.add(row, cell, following, mass)
            return fits.replace(cells=put(fits.cells, new, row, *cell), links=links)

        joined = groups[:, None] == jnp.arange(design.groups, dtype=jnp.int32)[None]
        fits = self.replace(samples=self.samples + jnp.int32(joined & (weights > 0)[:, None]))
        if not problem.abreast:
            return forward(problem.horizon, lambda stage, fits: step(stage, fits, stage), fits)
        each: Callable[[Array, Self], Self] = lambda h, x: take(step(h, repeat(x, 1), 0), 0)  # noqa: E731
        return jax.vmap(each)(jnp.arange(problem.horizon, dtype=jnp.int32), fits)

    def defer(self, context: Context, episodes: Episode, weights: Array) -> Self:
        group = jnp.minimum(context.readable(), context.design.groups - 1)
        groups = jnp.full(weights.shape[1], group)
        numbers = jnp.arange(len(weights), dtype=jnp.int32)
        step = lambda i, fits: fits.add(context, take(episodes, i), groups, take(weights, i))  # noqa: E731
        count = jnp.where(weights.any(1), numbers + 1, 0).max()
        return counted(count, step, self)

    def read(self, context: Context, stage: Index, next_values: Array | None, s: PyTree) -> Readers:
        problem, form = context.problem, one_hot(context.problem)
        if s is not None and form.distinct and (next_values is None or self.lists_states(problem)):
            value = None if next_values is None else lambda following: take(next_values, following)
            return self.read_state(context, stage, s, value)
        fitted = self._fitted(context, stage, next_values)

        def by_action(cells: Array) -> Array:
            if s is None:
                return _on_all(problem, stage, cells)
            if form.distinct:
                return take(cells.T, s)
            return gathered(cells[0], at_stage(form.index, stage, s))

        return lambda g: by_action(fitted(g)), lambda g: by_action(take(self.cells.width, stage, g))

    def read_state(
        self, context: Context, stage: Index, s: Array, value: Callable[[Array], Array] | None
    ) -> Readers:
        """As `read`, where state-actions have their own features. `value` gives one V(s')."""
        actions, links = context.problem.actions, self.links
        totals = links.totals_of(stage, s, value) if value and isinstance(links, Links) else None

        def own(group: Index) -> Cells:
            corner = [jnp.uint32(each) for each in (stage, group, 0, s)]
            read = lambda x: lax.dynamic_slice(x, corner, (1, 1, actions, 1)).reshape(actions)  # noqa: E731
            return Cells(*jax.tree.map(read, self.cells))

        def means(group: Index) -> Array:
            total = own(group).rewards.value if totals is None else take(totals, group)
            return own(group).fitted(context.design, group, total)

        return means, lambda group: own(group).width

    def totals(
        self, context: Context, stage: Index, later: Array | None
    ) -> Callable[[Index], Array]:
        """For a group: each cell's Σ weight·(r + V(s'))."""
        links = self.links
        if later is not None and isinstance(links, Links):
            return links.totals(stage, later, context.problem.abreast)
        rewards = lambda group: take(self.cells.rewards.value, stage, group)  # noqa: E731
        if later is None or not isinstance(links, Moves):
            return rewards
        return lambda group: rewards(group) + links.later(stage, group, later)

    def _fitted(
        self, context: Context, stage: Index, later: Array | None
    ) -> Callable[[Index], Array]:
        """For a group: each cell's weight."""
        totals = self.totals(context, stage, later)
        return lambda g: take(self.cells, stage, g).fitted(context.design, g, totals(g))

    def weights(self, context: Context, stage: Index, group: Index, later: Array | None) -> Array:
        fitted = self._fitted(context, stage, later)(group)
        return by_feature(context.problem, stage, fitted, 0)

    def widths(self, context: Context, stage: Index, group: Index) -> Array:
        return _on_all(context.problem, stage, jnp.sqrt(take(self.cells.inverse, stage, group)))

    def roots(self, context: Context, group: Index = 0) -> Array:
        def root(stage: Array, inverse: Array) -> Array:
            return jnp.sqrt(by_feature(context.problem, stage, inverse, 1 / context.design.ridge))

        stages = jnp.arange(context.problem.horizon, dtype=jnp.int32)
        inverses = take(self.cells.inverse.swapaxes(0, 1), group)
        return jax.vmap(root)(stages, inverses)[..., None, None]

    def sizes(self, context: Context) -> Array:
        return self.samples

    def healthy(self, context: Context) -> Array:
        scales = self.cells.visits.value if context.design.counted else self.cells.width
        healthy = jnp.isfinite(self.cells.rewards.value * scales).all()
        if isinstance(self.links, Links):  # which have room for the budget
            healthy &= self.links.used.max() < self.links.table.shape[1]
        return healthy


def _empty_links(problem: Problem, grid: Shape) -> Links | Moves | None:
    horizon, states = problem.horizon, problem.states
    if horizon == 1:
        return None
    few = states <= _FEW_STATES or (not one_hot(problem).distinct and problem.dim < _FEW_FEATURES)
    if few or problem.successors is None:
        return Moves.empty(horizon, states, grid)
    room = min(states * problem.actions * problem.successors, grid[1] * grid[2] * states)
    return Links.empty(horizon, states, grid, min(problem.episodes, grid[0] * room))


def _on_all(problem: Problem, stage: Index, cells: Array) -> Array:
    """`[A, S]`, each state-action's cell."""
    form = one_hot(problem)
    return cells if form.distinct else gathered(cells[0], at_stage(form.index, stage).T)


def by_feature(problem: Problem, stage: Index, cells: Array, unused: Array | float) -> Array:
    """`[d]`: each feature's cell, or `unused` if no state-action has it."""
    form = one_hot(problem)
    if not form.distinct:
        return cells[0, :-1]
    places = jnp.full(problem.dim, unused, real()).at[at_stage(form.index, stage).T]
    return places.set(cells, mode="promise_in_bounds", unique_indices=True)
