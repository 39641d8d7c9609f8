"""ELEANOR's planning program (Zanette et al. 2020, Definition 2), for one candidate.

A candidate is its offsets v_t, with ξ_t = F_t·v_t and Σ_t⁻¹ = F_t·F_tᵀ, so that the confidence
ellipsoid ‖ξ_t‖_Σ ≤ radius is the ball ‖v_t‖ ≤ radius. Shapes are given for one candidate. A search
adds a last axis of N, along which the same code vectorises however small the problem is.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.hints import kept
from jaxlinrl._base.loops import backward, forward, put, take
from jaxlinrl._base.numerics import as_real, at_least, first_max, real
from jaxlinrl.kernels.optimism.algebra import Entries, Matrices, apply, norm, product

# Stands in for infinity, which a product with 0 would turn into NaN.
FAR = 1e20


class OptimisticPlan(NamedTuple):
    """A solution of ELEANOR's program, as `optimistic_plan` gives it.

    Attributes:
        weights: `[H, d]`, θ̄_t. Always within B_t.
        value: `[]`, the objective max_a φ₁(s₁, a)ᵀθ̄₁.
        feasible: `[]`, False if no plan within B_t was found that is also within every ellipsoid.

    Examples:
        With no data, one feature and λ = 1, the radius is all there is to gain:

        >>> fits = jax.tree.map(lambda leaf: leaf[None], jl.kernels.ridge_init(1, 0, ridge=1.0))
        >>> plan = jl.kernels.optimistic_plan(np.ones((1, 1, 1, 1)), 0, fits, radii=3.0)
        >>> plan.weights.tolist(), float(plan.value), bool(plan.feasible)
        ([[3.0]], 3.0, True)
    """

    weights: Array
    value: Array
    feasible: Array


class BackedUp(NamedTuple):
    weights: Array
    """`[H, d]`, θ̄_t."""
    actions: Array
    """`[H, S]`, the greedy actions after the first stage."""
    q: Array
    """`[A]`, φ₁(s₁, a)ᵀθ̄₁. Its maximum is the objective."""
    excess: Array
    """`[]`, how far θ̄ was moved outside the ellipsoids, summed over stages."""


def scattered(horizon: int, dim: int, count: int) -> Array:
    """`[H, d, count]` offsets of norm 1 that look random, but are the same in every call."""
    draws = np.random.RandomState(0).standard_normal((count, horizon, dim))
    return as_real((draws / np.linalg.norm(draws, axis=-1, keepdims=True)).transpose(1, 2, 0))


Perturb = Callable[[Array, Array, Array], tuple[Array, Array | int]]
"""From a stage, θ̂_t and ξ_t to θ̄_t and how far that is outside its ellipsoid."""
_Pass = tuple[Array, tuple[Array, Array], Array]


def _perturb(stage: Array, fitted: Array, shift: Array) -> tuple[Array, int]:
    return fitted + shift, 0  # θ̄_t = θ̂_t + ξ_t


class PlanningProgram(NamedTuple):
    features: Matrices
    """`[T, SA, d]`, where T is H, or 1 if they do not depend on the stage."""
    first: Array
    """`[A, d]`, the features of the start state."""
    roots: Matrices
    """`[H, d, d]`, F_t."""
    coefficients: Matrices
    """`[H, S + 1, d]`: θ̂_t is the last row plus Σ_s V_{t+1}(s)·(row s)."""
    radii: Array
    """`[H]`, √α_tk."""
    ball: Array | None
    """`[H]`, B_t's bound on ‖θ_t‖."""
    box: Array | None
    """`[]`, B_t's bound on every |φᵀθ_t|."""

    def fit(self, stage: Array, next_values: Array) -> Array:
        """`[d]`, θ̂_t for the next stage's values `[S]` (eq. 4)."""
        if isinstance(self.coefficients, Entries):
            ones = jnp.ones((1, *next_values.shape[1:]), real())
            return product(self.coefficients, stage, jnp.concatenate([next_values, ones]), True)
        rows = take(self.coefficients, stage)
        return rows[-1].reshape(-1, *[1] * (next_values.ndim - 1)) + apply(rows[:-1].T, next_values)

    def back_up(self, offsets: Array, perturb: Perturb = _perturb) -> BackedUp:
        """The plan of `[H, d]` offsets, from the last stage to the first, and its objective."""
        (horizon, _, *batch), states = offsets.shape, self.coefficients.shape[1] - 1

        def weights_at(stage: Array, next_values: Array) -> tuple[Array, Array | int]:
            shift = product(self.roots, stage, take(offsets, stage))
            return perturb(stage, self.fit(stage, next_values), shift)

        def step(before: Array, carry: _Pass) -> _Pass:
            values, tables, excess = carry
            weights, moved = weights_at(before + 1, values)
            q = product(self.features, before + 1, weights)
            values, actions = first_max(q.reshape(states, -1, *batch), 1)  # V_t = max_a φᵀθ̄_t
            return values, put(tables, (weights, actions), before + 1), excess + moved

        tables = jnp.zeros_like(offsets), jnp.zeros((horizon, states, *batch), jnp.int32)
        end = jnp.zeros((states, *batch), real()), tables, jnp.zeros(batch, real())
        values, (weights, actions), excess = backward(horizon - 1, step, end)
        first, moved = weights_at(jnp.int32(0), values)
        return BackedUp(put(weights, first, 0), actions, apply(self.first, first), excess + moved)

    def first_features(self, actions: Array) -> Array:
        """`[d, N]`, the start state's features for `[N]` actions."""
        index = jnp.arange(len(self.first), dtype=jnp.int32)
        return apply(self.first.T, as_real(index[:, None] == actions[None]))

    def gradient(self, actions: Array, first: Array, pulls: Array | None = None) -> Array:
        """`[H, d]`: the gradient in the offsets of firstᵀθ̄₁ + Σ_t pulls_tᵀθ̄_t, by the chain rule.

        `first` is `[d]`, `pulls` `[H, d]`, and `actions` are those of the `BackedUp`.
        """
        horizon, states, *batch = actions.shape

        def record(stage: Array, slope: Array, result: Array) -> tuple[Array, Array]:
            slope = slope if pulls is None else slope + take(pulls, stage)
            return slope, put(result, product(self.roots, stage, slope, True), stage)

        def step(before: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            mass = product(self.coefficients, before, carry[0])[:-1]
            index = lax.broadcasted_iota(jnp.int32, (states, len(self.first), *batch), 1)
            mass = jnp.where(index == take(actions, before + 1)[:, None], mass[:, None], 0)
            slope = product(self.features, before + 1, kept(mass.reshape(-1, *batch)), True)
            return record(before + 1, slope, carry[1])

        blank = jnp.zeros((horizon, *first.shape), real())
        return forward(horizon - 1, step, record(jnp.int32(0), first, blank))[1]

    def gauge(self, stage: Array, weights: Array) -> Array:
        """By what factor `[d]` weights lie outside B_t, or 1 if they are within it."""
        factor = jnp.ones(weights.shape[1:], real())
        if self.ball is not None:  # Assumption 1
            factor = jnp.maximum(factor, norm(weights)[0] / take(self.ball, stage))
        if self.box is not None:  # eq. 1
            values = product(self.features, stage, weights)
            factor = jnp.maximum(factor, jnp.abs(values).max(0) / self.box)
        return factor

    def contains(self, weights: Array) -> Array:
        """Whether `[H, d]` weights are within B_t at every stage."""
        stages = jnp.arange(len(weights), dtype=jnp.int32)
        factors = lax.map(lambda stage: self.gauge(stage, take(weights, stage)), stages)
        return at_least(as_real(1), factors.max(0))
