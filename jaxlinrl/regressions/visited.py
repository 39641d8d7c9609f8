"""Regressions where the states cannot be listed.

Λ⁻¹ and the fit to the rewards are updated as with a table. The rest of a target, V(s'), changes
with every plan, so a backup evaluates V on the next states met so far: O(k·A·m) in episode k.
Rounding changes every entry of an inverse, so with a grid a sample costs O(k·m²) for their widths.

Features come as rows `[R, m]`. Either every action has its own row and all share one regression
(R = A, B = 1), or all share one row and each has its own regression, or block (R = 1, B = A).
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.loops import (
    backward,
    counted,
    each_stage,
    forward,
    put,
    rarely,
    repeat,
    take,
    when,
)
from jaxlinrl._base.numerics import HIGHEST, MOST_CANCELLED, Sum, as_real, combine, project, real
from jaxlinrl._base.types import Index, PyTree, Tree
from jaxlinrl.kernels.problem import Episode, Problem, times
from jaxlinrl.kernels.ridge import ridge_init
from jaxlinrl.regressions.representation import (
    Context,
    Fits,
    Readers,
    Values,
    Wants,
    clamped_root,
)
from jaxlinrl.regressions.rounded import Inverted, downdate, groups_healthy

PAGE = 64
"""Episodes that are worked on at once. Pages that are still empty cost nothing."""

_Change = Callable[[Array, Array], Array]


def played(problem: Problem, rows: Array, a: Array) -> tuple[Index, Array]:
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
    return counted((episodes + PAGE - 1) // PAGE, body, carry)


def solved(roots: Array, moments: Array) -> Array:
    """Λ⁻¹b in each block: F `[B, m, m]` and b `[B, m]` give `[B, m]`."""
    return jax.vmap(lambda root, b: project(root, combine(b, root)))(roots, moments)


class VisitedFits(Fits):
    inverted: Inverted
    """`[H, P, B]`, fitted to the rewards; after `planned`, to the whole targets."""
    rounded: Array | None
    """`[H, P, B, m, m]`: the rounded inverses, if there is a grid."""
    visited: VisitedStates | None
    """None in a bandit, and in a plan."""
    shares: Array | None
    """`[H, N, P, PAGE]`, each sample's weight in each group."""
    squares: Array | None
    """`[H, N, P, A, PAGE]`: their squared widths in the open groups, if those are wanted."""

    @classmethod
    def empty(cls, context: Context, wants: Wants) -> Self:
        (problem, design, _), rounded = context, None
        fit = ridge_init(problem.dim // problem.blocks, 0, design.ridge)
        inverted = repeat(Inverted.of(fit, design), problem.horizon, design.groups, problem.blocks)
        if design.grid is not None:
            groups = jnp.arange(design.groups, dtype=jnp.int32)
            rounded = jax.vmap(design.rounded, (None, 0))(take(inverted, 0, 0, 0).inverse(), groups)
            rounded = repeat(repeat(rounded, problem.blocks).swapaxes(0, 1), problem.horizon)
        if problem.horizon == 1:
            return cls(inverted, rounded, None, None, None)
        visited, kept = VisitedStates.empty(problem), wants.widths and not wants.lazy
        squares = visited.zeros(design.groups, problem.actions) if kept else None
        return cls(inverted, rounded, visited, visited.zeros(design.groups), squares)

    def add(self, context: Context, episode: Episode, groups: Array, weights: Array | None) -> Self:
        (problem, design, earlier), rows = context, rows_along(context.problem, episode)
        shares = jnp.ones(problem.horizon, real()) if weights is None else as_real(weights)
        visited, readable = self.visited, context.readable()
        if visited is not None:
            visited = VisitedStates(
                *map(noted, visited, (rows, episode.actions), (earlier, earlier))
            )

        def step(stage: Array, fits: Self) -> Self:
            own, a, reward, group, weight = take(
                (rows, episode.actions, episode.rewards, groups, shares), stage
            )
            block, features = played(problem, own, a)

            def learn(fits: Self) -> Self:
                old = take(fits.inverted, stage, group, block)
                rounded, squares = fits.rounded, fits.squares
                new = old.plus((features, reward, 0), weight)
                if rounded is not None:
                    inverse = design.rounded(new.inverse(), group)
                    rounded = put(rounded, inverse, stage, group, block)
                if squares is not None and visited is not None:
                    if rounded is None:
                        change = _shrunk(old.fit.root.value, features, weight)
                    else:
                        change = lambda _, columns: _quadratic(inverse[None], columns)  # noqa: E731
                    # No backup reads the first stage's, and a group gets its own when it opens.
                    squares = when(
                        (stage > 0) & (group < readable),
                        lambda x: _changed(x, visited, earlier + 1, change, stage, group, block),
                        squares,
                    )
                inverted = put(fits.inverted, new, stage, group, block)
                return fits.replace(inverted=inverted, rounded=rounded, squares=squares)

            return learn(fits) if weights is None else when(weight != 0, learn, fits)

        fits = forward(problem.horizon, step, self.replace(visited=None, shares=None))
        if visited is None or self.shares is None:
            return fits
        joined = groups[:, None] == jnp.arange(design.groups, dtype=jnp.int32)[None]
        shares = noted(self.shares, jnp.where(joined, shares[:, None], 0), earlier)
        fits = fits.replace(visited=visited, shares=shares)
        if fits.squares is None:
            return fits
        stages, every = (jnp.arange(n, dtype=jnp.int32) for n in joined.shape)
        newest = jax.vmap(jax.vmap(fits._squares, (None, 0, None)), (0, None, 0))
        squares = noted(fits.squares, newest(stages, every, rows), earlier)
        stale = context.readable(1) > readable
        if fits.rounded is None:  # running squares cancel
            stale |= (1 / design.ridge > MOST_CANCELLED) | (real() != np.float64)
        afresh = lambda squares: fits._afresh(squares, visited, earlier + 1)  # noqa: E731
        return fits.replace(squares=rarely(stale, afresh, squares))

    def defer(self, context: Context, episodes: Episode, weights: Array) -> Self:
        group = jnp.minimum(context.readable(), context.design.groups - 1)
        groups = jnp.full(context.problem.horizon, group)
        earlier = context.episodes + jnp.cumsum(jnp.int32(weights.any(1))) - 1

        def step(i: Array, fits: Self) -> Self:
            now, own = context._replace(episodes=take(earlier, i)), take(weights, i)
            return when(own.any(), lambda fits: fits.add(now, take(episodes, i), groups, own), fits)

        return forward(len(weights), step, self)

    def planned(self, context: Context, values: Values) -> Self:
        (problem, design, episodes), visited, fit = context, self.visited, self.inverted.fit
        if visited is None or (shares := self.shares) is None:
            return self

        def backup(stage: Array, weights: Array) -> Array:
            groups, later = jnp.arange(design.groups, dtype=jnp.int32), take(weights, stage + 1)
            later = jax.vmap(design.rounded)(later, groups)

            def gather(page: Array, moments: Array) -> Array:
                columns = take(visited.columns, stage + 1, page)

                def widths(group: Index) -> Array:
                    if self.squares is None:
                        return clamped_root(self._squares(stage + 1, group, columns))
                    return clamped_root(take(self.squares, stage + 1, page, group))

                means = lambda group: times(take(later, group), columns)  # noqa: E731
                own = take(shares, stage, page)
                targets = own * values(stage + 1, (means, widths), columns)[None]
                return moments + visited.moments(problem, stage, page, targets)

            moments = over_pages(episodes, gather, jnp.zeros_like(later))
            more = jax.vmap(solved)(take(fit.root.value, stage), moments)
            return put(weights, take(weights, stage) + more, stage)

        weights = backward(problem.horizon - 1, backup, fit.coefficients.value[..., 0, :])
        fit = fit._replace(coefficients=Sum.of(weights[..., None, :]))
        return type(self)(Inverted(fit, None), self.rounded, None, None, None)

    def read(self, context: Context, stage: Index, next_values: Array | None, s: PyTree) -> Readers:
        problem, rows = context.problem, context.problem.rows_at(stage, s)

        def means(group: Index) -> Array:
            weights = self.weights(context, stage, group, None)
            return times(weights.reshape(problem.blocks, -1), rows)

        return means, lambda group: clamped_root(self._squares(stage, group, rows))

    def weights(self, context: Context, stage: Index, group: Index, later: Array | None) -> Array:
        weights = take(self.inverted.fit.coefficients.value, stage, group).ravel()
        return context.design.rounded(weights, group)

    def roots(self, context: Context, group: Index = 0) -> Array:
        return take(self.inverted.fit.root.value.swapaxes(0, 1), group)

    def sizes(self, context: Context) -> Array:
        return self.inverted.fit.samples.sum(2, dtype=jnp.int32)

    def healthy(self, context: Context) -> Array:
        flat = lambda x: x.swapaxes(1, 2).reshape(-1, x.shape[1], *x.shape[3:])  # noqa: E731
        return groups_healthy(jax.tree.map(flat, self.inverted.fit), context.design)

    def _squares(self, stage: Index, group: Index, rows: Array) -> Array:
        """Squared widths: rows `[R, m, *n]` give `[A, *n]`."""
        if self.rounded is not None:
            return _quadratic(take(self.rounded, stage, group), rows)
        return jnp.square(times(take(self.inverted.fit.root.value, stage, group), rows)).sum(1)

    def _afresh(self, squares: Array, visited: VisitedStates, episodes: Array) -> Array:
        """All the visited states' squared widths, written over `squares`."""
        stages, groups = (jnp.arange(squares.shape[axis], dtype=jnp.int32) for axis in (0, 2))
        each = jax.vmap(jax.vmap(self._squares, (None, 0, None)), (0, None, 0))

        def fill(page: Array, squares: Array) -> Array:
            exact = each(stages, groups, visited.columns[:, page])
            return jnp.asarray(lax.dynamic_update_index_in_dim(squares, exact, page, 1))

        return over_pages(episodes, fill, squares)


def _quadratic(inverses: Array, rows: Array) -> Array:
    return (times(inverses, rows) * rows).sum(1)


def _shrunk(root: Array, features: Array, weight: Array) -> _Change:
    """Sherman–Morrison on some states' squared widths, given their features."""
    shift = downdate(root, features, weight)
    return lambda squares, columns: squares - jnp.square(times(shift[None], columns))


def _changed(
    squares: Array, visited: VisitedStates, episodes: Array, change: _Change, *place: Index
) -> Array:
    """With `change(old, features)` for the actions of one stage, group and block."""
    stage, group, block = place

    def step(page: Array, squares: Array) -> Array:
        columns = take(visited.columns, stage, page)
        corner = [jnp.uint32(each) for each in (stage, page, group, block, 0)]
        old = lax.dynamic_slice(squares, corner, (1, 1, 1, len(columns), columns.shape[-1]))
        new = change(old[0, 0, 0], columns)
        return lax.dynamic_update_slice(squares, new[None, None, None], corner)

    return over_pages(episodes, step, squares)
