"""Draws from posteriors. They start from 32-bit words, so both precisions draw the same."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlinrl._base.bits import threefry, to_normal, to_uniform
from jaxlinrl._base.errors import whole_number
from jaxlinrl._base.hints import kept
from jaxlinrl._base.numerics import as_real, project
from jaxlinrl._base.types import Key, Shape
from jaxlinrl.kernels.ridge import RidgeFit, ridge_backup, single_root


def _words(seed: Array, shape: Shape, attempt: ArrayLike) -> tuple[Array, Array]:
    return threefry(seed, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape), attempt)


def _seed(key: Key) -> Array:
    return jax.random.bits(key, (2,), jnp.uint32)


def normals(key: Key, shape: Shape) -> Array:
    """Standard normal draws."""
    return kept(to_normal(_words(_seed(key), shape, 0)[0]))


def ridge_draw(
    fit: RidgeFit, key: Key, sigma: ArrayLike, next_values: ArrayLike | None = None, draws: int = 1
) -> Array:
    """Independent weights from the posterior N(w, σ²Λ⁻¹), where w is `ridge_backup`'s.

    One key gives the same draws in float32 and float64, to rounding.

    Args:
        fit: One regression.
        key: A `jax.random` key.
        sigma: σ. With 0, every draw is w.
        next_values: `[S]`, V, as for `ridge_backup`.
        draws: How many. Static under `jit`.

    Returns:
        `[draws, d]` weights.

    Examples:
        >>> fit = jl.kernels.ridge_init(dim=2, states=0, ridge=4.0)
        >>> draw = jax.jit(lambda key: jl.kernels.ridge_draw(fit, key, sigma=1.0, draws=1000))
        >>> round(float(np.asarray(draw(jax.random.key(0))).std()), 1)  # σ/√λ
        0.5
    """
    noise = normals(key, (whole_number("draws", draws), len(single_root(fit))))
    shifts = jax.vmap(project, (None, 0))(fit.root.value, noise)
    return ridge_backup(fit, next_values)[None] + as_real(sigma) * shifts


def log_gammas(key: Key, shapes: Array) -> Array:
    """The logarithms of Gamma(α, 1) draws, which for a small α would themselves underflow.

    Marsaglia and Tsang's rejection method draws Gamma(α + 1), and U^(1/α) takes that to Gamma(α).
    """
    seed, middle = _seed(key), shapes + 2 / 3

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, waiting, logs = carry
        words = _words(seed, shapes.shape, number)
        x = kept(to_normal(words[0]))
        t = x * lax.rsqrt(9 * middle)
        log = kept(3 * jnp.log1p(jnp.maximum(t, -1)))
        log_odds = x * x / 2 + middle * (log - t * (3 + t * (3 + t)))
        rejected = jnp.log(to_uniform(words[1])) > log_odds  # never by a NaN, so the loop ends
        return number + 1, waiting & rejected, jnp.where(waiting, log, logs)

    first = jnp.uint32(1), jnp.ones(shapes.shape, bool), jnp.zeros_like(shapes)
    logs = lax.while_loop(lambda carry: carry[1].any(), attempt, first)[2]
    above = jnp.log(middle) + logs
    return kept(above + jnp.log(to_uniform(_words(seed, shapes.shape, 0)[0])) / shapes)
