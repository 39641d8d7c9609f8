"""Regressions where the states cannot be listed.

Λ⁻¹ and the fit to the rewards are updated as with a table. The rest of a target, V(s'), changes
with every plan, so a backup evaluates V on the next states met so far: O(k·A·m) in episode k.
Rounding changes every entry of an inverse, so with a grid a sample costs O(k·m²) for their widths.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.loops import backward, forward, put, rarely, repeat, take, when
from jaxlinrl._base.numerics import MOST_CANCELLED, Sum, as_real, combine, project, real
from jaxlinrl.kernels.problem import Episode, times
from jaxlinrl.kernels.ridge import ridge_init
from jaxlinrl.regressions.design import Context
from jaxlinrl.regressions.representation import Fits, Wants
from jaxlinrl.regressions.rounded import Inverted, downdate, groups_healthy
from jaxlinrl.regressions.rules import Reader
from jaxlinrl.regressions.support import VisitedStates, noted, over_pages, played, rows_along

Values = Callable[[Array, tuple[Reader, Reader], Array], Array]
"""V `[PAGE]` of a page of states, from their stage, readers and features `[R, m, PAGE]`."""


def solved(roots: Array, moments: Array) -> Array:
    """Λ⁻¹b in each block: F `[B, m, m]` and b `[B, m]` give `[B, m]`."""
    return jax.vmap(lambda root, b: project(root, combine(b, root)))(roots, moments)


@register_apart
@dataclasses.dataclass(frozen=True)
class VisitedFits(Fits):
    inverted: Inverted
    """`[H, P, B]`, fitted to the rewards; after `planned`, to the whole targets."""
    rounded: Array | None
    """`[H, P, B, m, m]`: the rounded inverses, if there is a grid."""
    support: VisitedStates | None
    """None in a bandit, and in a plan."""
    shares: Array | None
    """`[H, N, P, PAGE]`, each sample's weight in each group."""
    squares: Array | None
    """`[H, N, P, A, PAGE]`: the support's squared widths in the open groups, if they are wanted."""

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
        support, kept = VisitedStates.empty(problem), wants.widths and not wants.lazy
        squares = support.zeros(design.groups, problem.actions) if kept else None
        return cls(inverted, rounded, support, support.zeros(design.groups), squares)

    def add(self, context: Context, episode: Episode, groups: Array, weights: Any) -> Self:
        (problem, design, earlier), rows = context, rows_along(context.problem, episode)
        shares = jnp.ones(problem.horizon, real()) if weights is None else as_real(weights)
        support, readable = self.support, context.readable()
        if support is not None:
            support = VisitedStates(
                *map(noted, support, (rows, episode.actions), (earlier, earlier))
            )

        def step(stage: Array, fits: Self) -> Self:
            own, a, reward, group, weight = take(
                (rows, episode.actions, episode.rewards, groups, shares), stage
            )
            block, features = played(problem, own, a)

            def learn(fits: Self) -> Self:
                old, rounded, squares = (
                    take(fits.inverted, stage, group, block),
                    fits.rounded,
                    fits.squares,
                )
                new = old.plus((features, reward, 0), weight)
                if rounded is not None:
                    inverse = design.rounded(new.inverse(), group)
                    rounded = put(rounded, inverse, stage, group, block)
                if squares is not None and support is not None:
                    if rounded is None:
                        change = _shrunk(old.fit.root.value, features, weight)
                    else:
                        change = lambda _, columns: _quadratic(inverse[None], columns)  # noqa: E731
                    # No backup reads the first stage's, and a group gets its own when it opens.
                    squares = when(
                        (stage > 0) & (group < readable),
                        lambda x: _changed(x, support, earlier + 1, change, stage, group, block),
                        squares,
                    )
                inverted = put(fits.inverted, new, stage, group, block)
                return fits.replace(inverted=inverted, rounded=rounded, squares=squares)

            return learn(fits) if weights is None else when(weight != 0, learn, fits)

        fits = forward(problem.horizon, step, self.replace(support=None, shares=None))
        if support is None or self.shares is None:
            return fits
        joined = groups[:, None] == jnp.arange(design.groups, dtype=jnp.int32)[None]
        shares = noted(self.shares, jnp.where(joined, shares[:, None], 0), earlier)
        fits = fits.replace(support=support, shares=shares)
        if fits.squares is None:
            return fits
        stages, every = (jnp.arange(n, dtype=jnp.int32) for n in joined.shape)
        newest = jax.vmap(jax.vmap(fits._squares, (None, 0, None)), (0, None, 0))
        squares = noted(fits.squares, newest(stages, every, rows), earlier)
        stale = context.readable(1) > readable
        if fits.rounded is None:  # running squares cancel
            stale |= (1 / design.ridge > MOST_CANCELLED) | (real() != np.float64)
        return fits.replace(squares=rarely(stale, lambda x: fits._afresh(x, earlier + 1), squares))

    def defer(self, context: Context, episodes: Episode, weights: Array) -> Self:
        group = jnp.minimum(context.readable(), context.design.groups - 1)
        groups = jnp.full(context.problem.horizon, group)
        earlier = context.episodes + jnp.cumsum(jnp.int32(weights.any(1))) - 1

        def step(i: Array, fits: Self) -> Self:
            now, own = context._replace(episodes=take(earlier, i)), take(weights, i)
            return when(own.any(), lambda fits: fits.add(now, take(episodes, i), groups, own), fits)

        return forward(len(weights), step, self)

    def planned(self, context: Context, values: Values) -> Self:
        """Value iteration: every group fitted to r + V(s'), from the last stage to the first."""
        (problem, design, episodes), support, fit = context, self.support, self.inverted.fit
        if support is None:
            return self

        def backup(stage: Array, weights: Array) -> Array:
            groups, later = jnp.arange(design.groups, dtype=jnp.int32), take(weights, stage + 1)
            later = jax.vmap(design.rounded)(later, groups)

            def gather(page: Array, moments: Array) -> Array:
                columns = take(support.columns, stage + 1, page)

                def widths(group: Any) -> Array:
                    if self.squares is None:
                        return _root(self._squares(stage + 1, group, columns))
                    return _root(take(self.squares, stage + 1, page, group))

                means = lambda group: times(take(later, group), columns)  # noqa: E731
                shares: Any = take(self.shares, stage, page)
                targets = shares * values(stage + 1, (means, widths), columns)[None]
                return moments + support.moments(problem, stage, page, targets)

            moments = over_pages(episodes, gather, jnp.zeros_like(later))
            more = jax.vmap(solved)(take(fit.root.value, stage), moments)
            return put(weights, take(weights, stage) + more, stage)

        weights = backward(problem.horizon - 1, backup, fit.coefficients.value[..., 0, :])
        fit = fit._replace(coefficients=Sum.of(weights[..., None, :]))
        return type(self)(Inverted(fit, None), self.rounded, None, None, None)

    def read(
        self, context: Context, stage: Array, next_values: Array | None, s: Any = None
    ) -> tuple[Reader, Reader]:
        problem, rows = context.problem, context.problem.rows_at(stage, s)

        def means(group: Any) -> Array:
            return times(
                self.weights(context, stage, group, None).reshape(problem.blocks, -1), rows
            )

        return means, lambda group: _root(self._squares(stage, group, rows))

    def weights(self, context: Context, stage: Array, group: Any, next_values: Any) -> Array:
        weights = take(self.inverted.fit.coefficients.value, stage, group).ravel()
        return context.design.rounded(weights, group)

    def roots(self, context: Context) -> Array:
        return self.inverted.fit.root.value[:, 0]

    def sizes(self, context: Context) -> Array:
        return self.inverted.fit.samples.sum(2, dtype=jnp.int32)

    def healthy(self, context: Context) -> Array:
        flat = lambda x: x.swapaxes(1, 2).reshape(-1, x.shape[1], *x.shape[3:])  # noqa: E731
        return groups_healthy(jax.tree.map(flat, self.inverted.fit), context.design)

    def _squares(self, stage: Any, group: Any, rows: Array) -> Array:
        """Squared widths: rows `[R, m, *n]` give `[A, *n]`."""
        if self.rounded is not None:
            return _quadratic(take(self.rounded, stage, group), rows)
        return jnp.square(times(take(self.inverted.fit.root.value, stage, group), rows)).sum(1)

    def _afresh(self, squares: Array, episodes: Array) -> Array:
        """All the support's squared widths, written over `squares`."""
        support: Any = self.support
        stages, groups = (jnp.arange(squares.shape[axis], dtype=jnp.int32) for axis in (0, 2))
        each = jax.vmap(jax.vmap(self._squares, (None, 0, None)), (0, None, 0))

        def fill(page: Array, squares: Array) -> Array:
            exact = each(stages, groups, support.columns[:, page])
            return lax.dynamic_update_index_in_dim(squares, exact, page, 1)

        return over_pages(episodes, fill, squares)


def _quadratic(inverses: Array, rows: Array) -> Array:
    return (times(inverses, rows) * rows).sum(1)


def _root(squares: Array) -> Array:
    return jnp.sqrt(jnp.maximum(squares, 0))


def _shrunk(root: Array, features: Array, weight: Array) -> Callable[[Array, Array], Array]:
    """Sherman–Morrison on some states' squared widths, given their features."""
    shift = downdate(root, features, weight)
    return lambda squares, columns: squares - jnp.square(times(shift[None], columns))


def _changed(
    squares: Array, support: VisitedStates, episodes: Array, change: Callable, *place: Any
) -> Array:
    """With `change(old, features)` for the actions of one stage, group and block."""
    stage, group, block = place

    def step(page: Array, squares: Array) -> Array:
        columns = take(support.columns, stage, page)
        corner = [jnp.uint32(each) for each in (stage, page, group, block, 0)]
        old = lax.dynamic_slice(squares, corner, (1, 1, 1, len(columns), columns.shape[-1]))
        return lax.dynamic_update_slice(
            squares, change(old[0, 0, 0], columns)[None, None, None], corner
        )

    return over_pages(episodes, step, squares)
