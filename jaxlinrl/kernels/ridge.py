"""Ridge regression on targets r + V(s') that are known only when V is, with no replay.

With Λ = λI + Σφφᵀ, the fit w = Λ⁻¹Σφ(r + V(s')) is linear in V. So we keep the fit to the reward
and the fit to each next state's indicator, and a backup combines them. A sample updates these fits
by recursive least squares, and a square root F of Λ⁻¹ = FFᵀ by Potter's formula. F's condition
number is the square root of Λ's, which is what makes float32 usable.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.loops import forward, take
from jaxlinrl._base.numerics import HIGHEST, Sum, as_real, combine, project, real
from jaxlinrl._base.types import check_shapes


class RidgeFit(NamedTuple):
    """All that one regression keeps of its samples."""

    root: Sum
    """`.value` `[d, d]` is F, where Λ⁻¹ = FFᵀ."""
    coefficients: Sum
    """`.value` `[S + 1, d]`: row s is Λ⁻¹Σφ·1{s' = s}, and the last row is Λ⁻¹Σφr."""
    samples: Array
    """`[]` int32, how many samples had a positive weight."""


def ridge_init(dim: int, states: int, ridge: ArrayLike) -> RidgeFit:
    """The fit to no samples. `states` counts the possible next states: 0 for a bandit."""
    return RidgeFit(
        root=Sum.of(jnp.eye(dim, dtype=real()) / jnp.sqrt(as_real(ridge))),
        coefficients=Sum.of(jnp.zeros((states + 1, dim), real())),
        samples=jnp.int32(0),
    )


def _shrink(root: Sum, features: Array, weight: Array) -> tuple[Sum, Array]:
    """F after Λ ← Λ + weight·φφᵀ, and the gain weight·Λ⁻¹φ under the new Λ."""
    whitened = combine(features, root.value)
    direction = project(root.value, whitened)
    growth = 1 + weight * project(whitened, whitened)
    step = weight / (growth + jnp.sqrt(growth))
    return root.plus(-step * direction[:, None] * whitened[None, :]), weight / growth * direction


def ridge_update(
    fit: RidgeFit,
    features: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    weight: ArrayLike = 1.0,
) -> RidgeFit:
    """Add one sample with features φ `[d]`, in O(d² + Sd). A weight of 0 changes nothing."""
    features, weight = as_real(features), as_real(weight)
    check_shapes(features=(features, f"{len(fit.root.value)}"))
    root, gain = _shrink(fit.root, features, weight)
    row = jnp.arange(len(fit.coefficients.value), dtype=jnp.int32)
    following = jnp.asarray(next_state).astype(jnp.int32)
    targets = jnp.where(row == len(row) - 1, as_real(reward), as_real(row == following))
    errors = targets - project(fit.coefficients.value, features)
    return RidgeFit(
        root=root,
        coefficients=fit.coefficients.plus(errors[:, None] * gain[None, :]),
        samples=fit.samples + jnp.int32(weight > 0),
    )


def ridge_backup(fit: RidgeFit, next_values: ArrayLike | None = None) -> Array:
    """w `[d]` = Λ⁻¹Σφ(r + V(s')) for V `[S]`, which defaults to 0 (the poster's line 7).

    >>> fit = ridge_update(ridge_init(dim=1, states=2, ridge=1.0), jnp.ones(1), 0.5, 1)
    >>> round(float(ridge_backup(fit, jnp.array([0.0, 2.5]))[0]), 5)  # (0.5 + 2.5) / (1 + 1)
    1.5
    """
    rows = fit.coefficients.value
    if next_values is None or len(rows) == 1:
        return rows[-1]
    check_shapes(next_values=(next_values, f"{len(rows) - 1}"))
    return rows[-1] + combine(as_real(next_values), rows[:-1])


def ridge_widths(fit: RidgeFit, features: ArrayLike) -> Array:
    """‖φ‖ in the norm of Λ⁻¹: `[..., d]` gives `[...]`."""
    features = as_real(features)
    if features.shape[-1:] != fit.root.value.shape[:1]:
        check_shapes(features=(features, f"… {len(fit.root.value)}"))
    whitened = jnp.matmul(features, fit.root.value, precision=HIGHEST)
    return jnp.sqrt(jnp.square(whitened).sum(-1))


def ridge_healthy(fit: RidgeFit, ridge: ArrayLike | None = None, bonus: ArrayLike = 0.0) -> Array:
    """Whether a fit, or every fit in a stack, is finite and within its precision's reach.

    Rounding F moves a width by about ε·max|F|, and n samples shrink widths to 1/√n or so.
    The fit is trusted while the first stays below 1% of the second.

    Give the `ridge` that it began with too, as F keeps no trace of the first samples' errors. They
    move widths by ε/√λ. They move predictions in untried directions by ε/λ, which matters unless
    `bonus` times those directions' width of 1/√λ is added to them.
    """
    epsilon = jnp.finfo(fit.root.value.dtype).eps
    noise = epsilon * jnp.abs(fit.root.value).max((-2, -1))
    precise = (noise * jnp.sqrt(as_real(fit.samples)) < 0.01).all()
    if ridge is not None:
        ridge, bonus = as_real(ridge), jnp.minimum(as_real(bonus), 1)
        precise &= epsilon < 0.01 * ridge + 0.001 * bonus * jnp.sqrt(ridge)
    return precise & jnp.isfinite(fit.coefficients.value).all()


def fit_moments(features: Array, weights: Array, moments: Array, ridge: ArrayLike) -> RidgeFit:
    """The fit with Λ = λI + Σ weights·φφᵀ over `[n, d]` features, and moments Σφy `[m, d]`."""
    root = forward(
        len(features),
        lambda i, root: _shrink(root, take(features, i), as_real(take(weights, i)))[0],
        ridge_init(features.shape[1], 0, ridge).root,
    )
    whitened = jnp.matmul(moments, root.value, precision=HIGHEST)
    coefficients = jnp.matmul(whitened, root.value.T, precision=HIGHEST)
    return RidgeFit(root, Sum.of(coefficients), jnp.sum(weights > 0, dtype=jnp.int32))


def ridge_regression(
    features: ArrayLike, targets: ArrayLike, ridge: ArrayLike, weights: ArrayLike | None = None
) -> RidgeFit:
    """The fit of `[n]` targets on `[n, d]` features, for callers whose states are continuous.

    `ridge_backup(fit)` is then Λ⁻¹Σ weight·φ·target.
    """
    features, targets = as_real(features), as_real(targets)
    weights = jnp.ones_like(targets) if weights is None else as_real(weights)
    check_shapes(features=(features, "n d"), targets=(targets, "n"), weights=(weights, "n"))
    return fit_moments(features, weights, combine(weights * targets, features)[None], ridge)
