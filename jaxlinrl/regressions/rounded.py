"""A regression whose explicit inverse is rounded: its widths, and how far they can be trusted."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.hints import kept, seldom
from jaxlinrl._base.loops import put, rarely, take
from jaxlinrl._base.numerics import (
    MOST_CANCELLED,
    SHORT_REDUCTION,
    as_real,
    combine,
    project,
    real,
    tolerance,
)
from jaxlinrl._base.types import Index
from jaxlinrl.kernels.elimination import gram_inverse, quadratic_widths
from jaxlinrl.kernels.ridge import RidgeFit, ridge_healthy, ridge_update
from jaxlinrl.regressions.design import Design
from jaxlinrl.regressions.representation import Context, Weight, clamped_root

_EARLY_GROUPS = 6
# What running squares may have lost to rounding errors, as a share of the largest, 1/λ.
_DRIFT = 1e-11
# With more than one state in so many in doubt, all are worked out at once.
_DOUBTFUL_SHARE = 8

Sample = tuple[Array, Array, Index]
"""φ `[d]`, r and s'."""


class Inverted(NamedTuple):
    """A fit whose Λ⁻¹ is cheap to ask for."""

    fit: RidgeFit
    running: Array | None
    """Λ⁻¹, where it is wanted, d is large, and float64 can keep it up to date in O(d²)."""

    @classmethod
    def of(cls, fit: RidgeFit, design: Design) -> "Inverted":
        large = len(fit.root.value) > SHORT_REDUCTION and real() == np.float64
        return cls(fit, gram_inverse(fit) if large and design.grid is not None else None)

    def inverse(self) -> Array:
        return gram_inverse(self.fit) if self.running is None else self.running

    def plus(self, sample: Sample, weight: Weight) -> "Inverted":
        """With one more φ, r and s'."""
        features, reward, following = sample
        fit, inverse = ridge_update(self.fit, features, reward, following, weight), self.running
        fit = fit._replace(root=jax.tree.map(kept, fit.root))
        if inverse is not None:  # Sherman–Morrison
            shift = combine(features, inverse)
            square = weight * project(shift, features)
            inverse -= shift[:, None] * shift[None, :] * (weight / (1 + square))
            inverse = rarely(square > MOST_CANCELLED, lambda _: gram_inverse(fit), inverse)
        return Inverted(fit, inverse)


def downdate(root: Array, features: Array, weight: Weight) -> Array:
    """`[d]`: a sample takes this vector's outer product from Λ⁻¹ = FFᵀ (Sherman–Morrison)."""
    whitened = combine(features, root)
    return project(root, whitened) * jnp.sqrt(weight / (1 + weight * project(whitened, whitened)))


def groups_healthy(fits: RidgeFit, design: Design) -> Array:
    """Whether rounding errors in `[n, P]` fits are small, also beside each group's precision.

    A squared width under the explicit inverse is off by about ε‖F‖², and is compared with
    (precision/scale)². A group that opened on n samples has values off by about ε‖F‖·n·width.
    """
    scales = jnp.asarray(design.scales)
    healthy = ridge_healthy(fits, design.ridge, scales.min())
    if design.precisions is None:
        return healthy
    scales, precision = scales[None], jnp.asarray(design.precisions)[None]
    size, samples = jnp.abs(fits.root.value).max((-2, -1)), as_real(fits.samples)
    noise = jnp.where(samples > 0, jnp.finfo(real()).eps * size, 0)
    trusted_width = jnp.minimum(precision / scales, size)
    # The first groups began with F = I/√λ, or near it.
    early = np.arange(scales.size)[None] < _EARLY_GROUPS
    worst = jnp.where(early & (samples > 0), jnp.finfo(real()).eps / design.ridge, noise * size)
    widths = worst * jnp.square(scales) < 0.05 * jnp.square(precision)
    values = noise * samples * trusted_width < 0.5 * precision
    return healthy & (widths & values).all()


def screens(context: Context) -> bool:
    """Whether `screened` is worth using."""
    problem, design, _ = context
    large = problem.dim > max(SHORT_REDUCTION, problem.actions) and real() == np.float64
    return large and design.grid is not None and design.precisions is not None


def screened(
    context: Context,
    stage: Index,
    group: Index,
    squares: Array,
    norms: Array,
    rounded: Callable[[], Array],
) -> Array:
    """`[A·S]` widths, from unrounded `squares` and ‖φ‖₁² `[A·S]`. `rounded()` gives the inverse.

    This takes O(SAd), where working them all out takes O(SAd²). Rounding to multiples of κ moves a
    squared width by at most κ‖φ‖₁²/2. So unrounded squares, which are cheap to keep, stand in for
    rounded ones wherever that cannot change one of the comparisons that the design's `precisions`
    promise to be the only ones.
    """
    problem, design, _ = context
    per_group = design.grid, design.scales, design.precisions
    step, scale, precision = (take(jnp.asarray(each), group) for each in per_group)
    shape, squares = (problem.actions, problem.states), jnp.maximum(squares, 0)
    error = step / 2 * norms + _DRIFT / design.ridge
    low, high = (clamped_root(squares + sign * error).reshape(shape) for sign in (-1, 1))
    low, high = kept(low), kept(high + 2 * tolerance(high))
    wide = scale * high >= precision - 2 * tolerance(precision)
    meetings = as_real((low[:, None] <= high[None]) & (low[None] <= high[:, None]))
    rivals = kept(meetings.sum(0)) > 1  # each meets itself
    doubtful = (wide & (rivals | (scale * low <= precision))).any(0)
    many = doubtful.sum() * _DOUBTFUL_SHARE > problem.states

    def settle(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        s = jnp.int32(carry[1].argmax())
        own = quadratic_widths(rounded(), problem.features_at(stage, s).T)
        return lax.dynamic_update_index_in_dim(carry[0], own, s, 1), put(carry[1], False, s)

    first = jnp.sqrt(squares).reshape(shape), doubtful & ~many
    widths = lax.while_loop(lambda carry: carry[1].any(), settle, first)[0].ravel()
    columns = lambda: problem.columns_at(stage).reshape(problem.dim, -1)  # noqa: E731
    return rarely(many, seldom(lambda _: quadratic_widths(rounded(), columns())), widths)
