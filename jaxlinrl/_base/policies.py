"""Policies as users give them, and drawing from rows of probabilities."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.given import ROW_SUM_TOLERANCE, RealArray, first_true, real_array
from jaxlinrl._base.loops import at_stage, backward
from jaxlinrl._base.numerics import as_real, is_traced

_MOST_SCANNED = 32


def cumulative_rows(rows: Array) -> Array:
    """Running sums along the last axis, each of which ends with exactly 1."""
    sums = jnp.cumsum(rows, -1)
    return sums / sums[..., -1:]


def bisect(cumulative: Callable[[Array], Array], count: int, uniform: Array) -> Array:
    """The first index whose cumulative probability is above `uniform`, in O(log count)."""
    bits = (count - 1).bit_length()

    def step(bit: Array, low: Array) -> Array:
        probe = jnp.minimum(low + (1 << bit), count - 1)
        return jnp.where(cumulative(probe - 1) <= uniform, probe, low)

    return backward(bits, step, jnp.asarray(0, jnp.int32))


def draw_from(table: Array, index: tuple[Array | int, ...], uniform: Array) -> Array:
    """A draw from the cumulative distribution `table[*index]`."""
    count = table.shape[-1]
    if count > _MOST_SCANNED:
        return bisect(lambda s: at_stage(table, *index, s), count, uniform)
    return jnp.sum(at_stage(table, *index)[:-1] <= uniform, dtype=jnp.int32)


def chances_of(name: str, given: object, horizon: int, states: int, actions: int) -> Array:
    """A policy as probabilities `[H or 1, S or 1, A]`.

    Integers `[H, S]` or `[S]` are actions. All else is probabilities: `[H, S, A]`, `[S, A]` or
    `[A]`. A row that is at fault is an `InputError`, or NaN if it is traced.
    """
    policy = real_array(name, given)
    whole = policy.dtype.kind in "iu" and policy.shape in ((horizon, states), (states,))
    if whole and policy.shape == (actions,) and actions > 1:
        raise InputError(
            f"{name} could be an action for each of the {states} states, or a probability for each "
            f"of the {actions} actions: give actions as [H, S], or probabilities as floats."
        )
    if whole:
        if not is_traced(policy) and (wrong := first_true((policy < 0) | (policy >= actions))):
            raise InputError(
                f"{name}{list(wrong)} is {policy[wrong]}, but the model's actions are 0 to "
                f"{actions - 1}."
            )
        rows = as_real(policy).reshape(-1, states, 1) == as_real(jnp.arange(actions))[None, None]
        return jnp.where(rows.any(-1, keepdims=True), as_real(rows), jnp.nan)
    if not policy.ndim or policy.shape != (horizon, states, actions)[-policy.ndim :]:
        raise InputError(
            f"{name} must be integer actions [H, S] = [{horizon}, {states}] or [S], or "
            f"probabilities [H, S, A] = [{horizon}, {states}, {actions}], [S, A] or [A], not "
            f"{policy.dtype}{list(policy.shape)}."
        )
    if not is_traced(policy):
        _check_rows(name, np.asarray(policy))
    rows = as_real(policy).reshape((1,) * (3 - policy.ndim) + policy.shape)
    return jnp.where(_are_distributions(rows)[..., None], rows / rows.sum(-1)[..., None], jnp.nan)


def _are_distributions(rows: RealArray) -> RealArray:
    return (rows >= 0).all(-1) & (abs(rows.sum(-1) - 1) <= ROW_SUM_TOLERANCE)


def _check_rows(name: str, rows: np.ndarray) -> None:
    if wrong := first_true(~(rows >= 0)):
        raise InputError(f"{name}{list(wrong)} is {rows[wrong]:g}: use a probability, from 0 to 1.")
    if not (holds := _are_distributions(rows)).all():
        wrong = first_true(~holds)
        raise InputError(
            f"{name}{list(wrong) or ''} sums to {rows[wrong].sum():.10g}, so it is not a "
            "distribution: divide it by its sum, or give actions as integers."
        )
