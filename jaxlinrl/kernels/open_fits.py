"""One ridge regression for each stage, where the states cannot be listed.

Λ⁻¹ and the fit to the rewards are updated as with a table. The rest of a target, V(s'), changes
with every plan, so a backup evaluates V on the next states met so far: O(k·A·m) in episode k.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.hints import kept
from jaxlinrl._base.loops import backward, forward, put, repeat, take, when
from jaxlinrl._base.numerics import (
    HIGHEST,
    MOST_CANCELLED,
    Sum,
    as_real,
    combine,
    first_max,
    project,
    real,
)
from jaxlinrl.kernels.problem import Episode, Problem
from jaxlinrl.kernels.ridge import RidgeFit, ridge_init, ridge_update
from jaxlinrl.kernels.support import Support, played, rows_along, times

Value = Callable[[Array, Array], Array]
"""V `[n]` of some states, from their φᵀw and widths, each `[A, n]`."""


def solved(roots: Array, moments: Array) -> Array:
    """Λ⁻¹b in each block: F `[B, m, m]` and b `[B, m]` give `[B, m]`."""
    return jax.vmap(lambda root, b: project(root, combine(b, root)))(roots, moments)


def _squares(roots: Array, rows: Array) -> Array:
    return jnp.square(times(roots, rows)).sum(1)


def _measure(roots: Array, support: Support, squares: Array) -> Array:
    """The support's squared widths afresh, written over `squares`."""

    def fill(page: Array, squares: Array) -> Array:
        exact = jax.vmap(_squares)(roots, support.columns[:, page])
        return jax.lax.dynamic_update_index_in_dim(squares, exact, page, 1)

    return support.over_pages(fill, squares)


class OpenFits(NamedTuple):
    blocks: RidgeFit
    """`[H, B]`, fitted to the rewards; after `planned`, to the whole targets."""
    support: Support | None
    """None in a bandit, and in a plan."""
    squares: Array | None
    """`[H, N, A, PAGE]`: the support's ‖φ‖² in the norm of Λ⁻¹, if a bonus needs them."""

    @classmethod
    def empty(cls, problem: Problem, ridge: float, bonus: bool = False) -> "OpenFits":
        fit = ridge_init(problem.dim // problem.blocks, 0, ridge)
        support = Support.empty(problem) if problem.horizon > 1 else None
        squares = support.zeros(problem.actions) if support and bonus else None
        return cls(repeat(fit, problem.horizon, problem.blocks), support, squares)

    @property
    def samples(self) -> Array:
        """`[H]`."""
        return self.blocks.samples.sum(1, dtype=jnp.int32)

    @property
    def weights(self) -> Array:
        """`[H, d]`."""
        return self.blocks.coefficients.value.reshape(len(self.blocks.samples), -1)

    def predict(self, problem: Problem, stage: Any, s: Any) -> tuple[Array, Array]:
        """`[A]`: φᵀw, and the width ‖φ‖ in the norm of Λ⁻¹."""
        fit, rows = take(self.blocks, stage), problem.rows_at(stage, s)
        return times(fit.coefficients.value[:, 0], rows), jnp.sqrt(_squares(fit.root.value, rows))

    def add(self, problem: Problem, episode: Episode, ridge: Any = None) -> "OpenFits":
        """With each stage's sample. With `squares` it needs the `ridge`."""
        rows = rows_along(problem, episode)
        support = self.support and self.support.add(rows, episode.actions)

        def step(stage: Array, fits: OpenFits) -> OpenFits:
            own, a, reward = take((rows, episode.actions, episode.rewards), stage)
            block, features = played(problem, own, a)
            before = take(fits.blocks, stage, block)
            blocks = put(fits.blocks, ridge_update(before, features, reward, 0), stage, block)
            if support is None or fits.squares is None:
                return fits._replace(blocks=blocks)
            whitened = combine(features, before.root.value)  # Sherman–Morrison
            shift = project(before.root.value, whitened) / jnp.sqrt(1 + project(whitened, whitened))
            uses = (jnp.arange(problem.actions, dtype=jnp.int32) == a) | (problem.blocks == 1)

            def shrink(page: Array, squares: Array) -> Array:
                overlaps = times(shift[None], take(support.columns, stage, page))
                less = jnp.where(uses[:, None], jnp.square(overlaps), 0)
                return put(squares, take(squares, stage, page) - less, stage, page)

            return OpenFits(blocks, None, support.over_pages(shrink, fits.squares))

        blocks, _, squares = forward(problem.horizon, step, self._replace(support=None))
        if support is None or squares is None:
            return OpenFits(blocks, support, None)

        squares = support.noted(squares, jax.vmap(_squares)(blocks.root.value, rows))
        inexact = (1 / as_real(ridge) > MOST_CANCELLED) | (real() != np.float64)
        squares = when(inexact, lambda x: _measure(blocks.root.value, support, x), squares)
        return OpenFits(blocks, support, squares)

    def measured(self, problem: Problem) -> "OpenFits":
        """With `squares`, for an agent that needs them too seldom to keep them up to date."""
        if self.support is None:
            return self
        blank = self.support.zeros(problem.actions)
        return self._replace(squares=_measure(self.blocks.root.value, self.support, blank))

    def planned(self, problem: Problem, value: Value) -> "OpenFits":
        """Value iteration: the fits to r + V(s'). It needs `squares`."""

        def values(stage: Array, weights: Array, page: Array, columns: Array) -> Array:
            squares: Any = take(self.squares, stage, page)
            return value(times(weights, columns), jnp.sqrt(jnp.maximum(squares, 0)))

        weights = Sum.of(self._backed_up(problem, values)[:, :, None])
        return OpenFits(self.blocks._replace(coefficients=weights), None, None)

    def drawn(self, problem: Problem, noise: Array, value: Callable) -> Array:
        """Value iteration on `[H, M, d]` weights, each its stage's fit plus F·`noise`.

        `value(stage, means)` gives V `[n]` of some states, from their φᵀw `[M, A, n]`.
        """
        parts = kept(noise).reshape(*noise.shape[:2], problem.blocks, -1)
        shifts = kept(
            jax.vmap(jax.vmap(jax.vmap(project), (None, 0)))(self.blocks.root.value, parts)
        )

        def values(stage: Array, weights: Array, page: Array, columns: Array) -> Array:
            each = weights[None] + take(shifts, stage)
            return value(stage, jax.vmap(times, (0, None))(each, columns))

        return (self._backed_up(problem, values)[:, None] + shifts).reshape(noise.shape)

    def _backed_up(self, problem: Problem, values: Callable) -> Array:
        """`[H, B, m]`. `values(stage, its weights, page, that page's features)` gives V."""

        def backup(stage: Array, weights: Array) -> Array:
            support, later = self.support, take(weights, stage + 1)
            assert support is not None

            def gather(page: Array, moments: Array) -> Array:
                targets = values(stage + 1, later, page, take(support.columns, stage + 1, page))
                return moments + support.moments(problem, stage, page, targets[None])[0]

            moments = support.over_pages(gather, jnp.zeros_like(later))
            more = solved(take(self.blocks.root.value, stage), moments)
            return put(weights, take(weights, stage) + more, stage)

        return backward(problem.horizon - 1, backup, self.blocks.coefficients.value[:, :, 0])

    def most_hopeful(self, problem: Problem, s: Any, radius: Array) -> tuple[Array, Array]:
        """A bandit's θ `[1, d]` within `radius` of θ̂ that makes max φᵀθ largest, and that value."""
        means, widths = self.predict(problem, 0, s)
        value, a = first_max(means + radius * widths)
        features = problem.features_at(0, s, a).reshape(problem.blocks, -1)
        scale = jnp.where(widths[a] > 0, radius / widths[a], 0)
        shift = solved(self.blocks.root.value[0], features).reshape(1, -1)
        return self.weights + scale * shift, value

    def as_table(self, problem: Problem, start: Any) -> tuple[Array, RidgeFit]:
        """Features `[H, K, A, d]` of the states met, with `start` as state 0, and fits on them."""
        size, pattern = problem.dim, np.eye(problem.blocks, dtype=real())
        roots = jnp.einsum("hbmk,bc->hbmck", self.blocks.root.value, pattern, precision=HIGHEST)
        roots, coefficients = roots.reshape(-1, size, size), self.weights[:, None]
        features = problem.features_at(0, start)[None, None]
        if self.support is not None:
            rows = jnp.moveaxis(self.support.columns, -1, 2)
            rows = rows.reshape(problem.horizon, -1, *rows.shape[3:])[:, : problem.episodes]
            if problem.blocks > 1:
                rows = pattern[None, None, :, :, None] * rows[:, :, None]
            rows = rows.reshape(problem.horizon, -1, problem.actions, size)
            actions = self.support.actions.reshape(problem.horizon, -1)[:, : problem.episodes]
            chosen = actions[..., None] == jnp.arange(problem.actions, dtype=jnp.int32)[None, None]
            met = jnp.where(chosen[..., None], rows, 0).sum(2)
            shares = jnp.matmul(
                jnp.matmul(met, roots, precision=HIGHEST), roots.mT, precision=HIGHEST
            )
            coefficients = jnp.concatenate([shares, coefficients], 1)
            features = put(rows, features[0, 0], 0, 0)
        return features, RidgeFit(Sum.of(roots), Sum.of(coefficients), self.samples)
