"""Samples on dense features that are kept as sums, where fitting each would cost too much.

A `RidgeFit` keeps a fit to each next state, all of which a sample changes: O(Sd). With many states
it fits only the rewards, and the moments Σφ·1{s' = s} are kept, of which a sample changes one row.

Samples that no plan reads yet are only added up, in a `Backlog`, and fitted when they are wanted.
Small models count transitions, which is quickest and exact. Large ones cannot afford `[S, A, S]`.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.hints import reorders
from jaxlinrl._base.loops import put, take
from jaxlinrl._base.numerics import HIGHEST, SHORT_REDUCTION, Sum, as_real, combine, project, real
from jaxlinrl._base.types import Index, Tree
from jaxlinrl.kernels.problem import Episode, Problem, onward
from jaxlinrl.kernels.ridge import RidgeFit, fit_moments, ridge_backup

_MOST_COUNTED_STATES = 16
_IN_RANGE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def empty_moments(problem: Problem, *leading: int) -> Array | None:
    """`[*leading, S, d]`, or None where states are few, or float32 has too few digits for them."""
    if problem.next_states <= SHORT_REDUCTION or real() != np.float64:
        return None
    return jnp.zeros((*leading, problem.states, problem.dim), real())


def with_sample(moments: Tree, features: Array, *place: Index) -> Tree:
    """Any moments, with weighted features added at `place`, which ends with the next state."""
    return put(moments, jax.tree.map(lambda row: row + features, take(moments, *place)), *place)


def backed_up(fit: RidgeFit, moments: Array | None, next_values: Array | None) -> Array:
    """w = Λ⁻¹Σφ(r + V(s'))."""
    if moments is None or next_values is None:
        return ridge_backup(fit, next_values)
    root = fit.root.value
    return ridge_backup(fit) + project(root, combine(combine(next_values, moments), root))


def error_growth(problem: Problem, moments: Array | None, episodes: Array) -> Array | int:
    """How many times larger rounding errors are than a `RidgeFit`'s: as large as the sums."""
    return 1 if moments is None else problem.horizon * as_real(jnp.maximum(episodes, 1))


class Backlog(NamedTuple):
    counts: Array
    """int32 transitions `[H, S, A, S]` in a small model; else visits `[H, S, A, 1]`.

    Logged episodes add one more next state, for those that are over."""
    sums: Sum
    """Σr `[H, S, A]` in a small model; else moments `[H, S + 1, d]`, as `RidgeFit` orders them."""

    @classmethod
    def empty(cls, problem: Problem) -> "Backlog":
        pairs = problem.horizon, problem.states, problem.actions
        if _is_small(problem):
            shapes = (*pairs, problem.states + problem.logged), pairs
        else:
            shapes = (*pairs, 1), (problem.horizon, problem.next_states + 1, problem.dim)
        return cls(jnp.zeros(shapes[0], jnp.int32), Sum.of(jnp.zeros(shapes[1], real())))

    def cleared(self) -> "Backlog":
        return put(self, jax.tree.map(jnp.zeros_like, self))

    def sizes(self) -> Array:
        """`[H]`, the number of samples."""
        return self.counts.sum((1, 2, 3), dtype=jnp.int32)

    def add(self, problem: Problem, episodes: Episode, wanted: Array) -> "Backlog":
        """With those samples of stacked episodes whose `wanted` `[B, H]` is True."""
        stages = jnp.broadcast_to(jnp.arange(problem.horizon, dtype=jnp.int32), wanted.shape)
        pairs = stages, episodes.states[:, :-1], episodes.actions
        following = known = episodes.states[:, 1:]
        if problem.logged:
            pairs = stages, jnp.maximum(pairs[1], 0), jnp.maximum(pairs[2], 0)
            following = jnp.where(known < 0, problem.states, known)
        rewards, sums = jnp.where(wanted, episodes.rewards, 0), self.sums
        if _is_small(problem):
            sums = _add_in_order(sums, pairs, rewards)
        else:
            features = jax.vmap(jax.vmap(problem.features_at))(*pairs) * as_real(wanted)[..., None]
            last = jnp.full_like(stages, problem.next_states)
            sums = _add_in_order(sums, (stages, last), features * rewards[..., None])
            if problem.next_states:
                moved = onward(problem, known[..., None], features)
                sums = _add_in_order(sums, (stages, following), moved)
        cells = *pairs, following * int(_is_small(problem))
        return Backlog(self.counts.at[cells].add(wanted.astype(jnp.int32), **_IN_RANGE), sums)

    def fit(
        self, problem: Problem, stage: Array, ridge: Array | float, apart: bool = False
    ) -> RidgeFit:
        """One stage's regression; if its moments are kept `apart`, that of the rewards."""
        counts, sums = take(self, stage)
        counts = counts.reshape(problem.states * problem.actions, -1)
        features, moments = problem.features_at(stage).reshape(-1, problem.dim), sums.value
        if _is_small(problem):
            targets = as_real(counts.T[: problem.next_states]), sums.value.reshape(1, -1)
            moments = jnp.matmul(jnp.concatenate(targets), features, precision=HIGHEST)
        visits = counts.sum(1, dtype=jnp.int32)
        fit = fit_moments(features, visits, moments[-1:] if apart else moments, ridge)
        return fit._replace(samples=counts.sum(dtype=jnp.int32))


def _is_small(problem: Problem) -> bool:
    return problem.states <= _MOST_COUNTED_STATES


def _add_in_order(sums: Sum, index: tuple[Array, ...], terms: Array) -> Sum:
    """`sums.at[index].add(terms)` for `[B, H]` samples, the same in every call."""

    def plainly(sums: Sum) -> Sum:
        return Sum(sums.value.at[index].add(terms, **_IN_RANGE), None)

    def once_each(sums: Sum) -> Sum:
        shape, totals = sums.value.shape[1 : len(index)], terms
        cells = jnp.ravel_multi_index(index[1:], shape, mode="clip").astype(jnp.int32)
        if len(terms) > 1 and terms.ndim == 2:
            met = cells[..., None] == jnp.arange(math.prod(shape), dtype=jnp.int32)[None, None]
            totals = jnp.where(met, terms[..., None], 0).sum(0)
            return put(sums, sums.plus(totals.reshape(sums.value.shape)))
        if len(terms) > 1:
            totals = jnp.where((cells[:, None] == cells[None])[..., None], terms[:, None], 0).sum(0)
        rows = jax.tree.map(lambda part: part.at[index].get(**_IN_RANGE), sums).plus(totals)
        return Sum(*jax.tree.map(lambda x, new: x.at[index].set(new, **_IN_RANGE), sums, rows))

    if sums.lost is not None:
        return once_each(sums)
    return lax.cond(reorders(terms), once_each, plainly, sums) if len(terms) > 1 else plainly(sums)
