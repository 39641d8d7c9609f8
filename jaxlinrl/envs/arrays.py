"""Making a model from a user's arrays."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.memory import check_model_size
from jaxlinrl._base.numerics import as_real, is_traced
from jaxlinrl.envs.checks import check_model
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.transitions import Dense


def _numbers(name: str, value: Any) -> Any:
    """`value` as a real array, without copying one that is an array already."""
    try:
        array = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    except ValueError:
        raise InputError(f"{name} must be an array, but its rows differ in length.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def _check_shapes(arrays: dict[str, Any], horizon: int | None) -> int:
    """Check the three arrays against each other, and return the horizon."""
    features = arrays["features"]
    if features.ndim not in (3, 4) or 0 in features.shape:
        raise InputError(
            f"features must have shape [S, A, d] or [H, S, A, d], with no empty axis, "
            f"not {list(features.shape)}."
        )
    states, actions, dim = features.shape[-3:]
    trailing = {"features": [dim], "transitions": [states], "rewards": []}
    horizons = {} if horizon is None else {"horizon=": whole_number("horizon", horizon)}
    for name, array in arrays.items():
        shape = [states, actions, *trailing[name]]
        if list(array.shape[1:]) == shape and len(array) > 0:
            horizons[name] = len(array)
        elif list(array.shape) != shape:
            raise InputError(
                f"{name} must have shape {shape}, with or without a leading horizon, to match "
                f"{states} states and {actions} actions in features, not {list(array.shape)}."
            )
    if not horizons:
        raise InputError("No array has a leading horizon axis, so pass horizon=.")
    if len(set(horizons.values())) > 1:
        found = ", ".join(f"{count} from {name}" for name, count in horizons.items())
        raise InputError(f"The horizons disagree ({found}): make them equal.")
    return next(iter(horizons.values()))


def _start_rows(initial: Any, states: int) -> Array:
    if initial is None:
        return as_real(np.full((1, states), 1 / states))
    rows = _numbers("initial", initial)
    if rows.ndim not in (1, 2) or rows.shape[-1] != states or rows.size == 0:
        raise InputError(
            f"initial must have shape [{states}] or [C, {states}], not {list(rows.shape)}."
        )
    return as_real(rows).reshape(-1, states)


def _unit_ball(features: Any) -> Any:
    """Features, less the excess norm that float32 leaves on unit vectors and float64 would see."""
    if is_traced(features) or features.dtype != np.float32:
        return features
    wide = features.astype(np.float64)
    norms = np.linalg.norm(wide, axis=-1, keepdims=True)
    return wide / np.where((norms > 1) & (norms < 1 + 1e-5), norms, 1)


def from_arrays(
    features: Any,
    transitions: Any,
    rewards: Any,
    horizon: int | None = None,
    initial: Any = None,
    reward_noise: Any = 0.0,
) -> MDP:
    """A checked model. Concrete arrays keep their float64 digits, whatever JAX's mode.

    Args:
        features: `[S, A, d]` or `[H, S, A, d]`, with ‖φ‖ ≤ 1.
        transitions: `[S, A, S]` or `[H, S, A, S]` probabilities.
        rewards: `[S, A]` or `[H, S, A]` means.
        horizon: H. Needed only if no array has a leading H.
        initial: `[S]`, or `[C, S]` to cycle through by episode. Uniform by default.
        reward_noise: The standard deviation of Gaussian noise on observed rewards.

    >>> from_arrays(np.ones((1, 2, 1)), np.ones((1, 2, 1)), [[0.0, 1.0]], horizon=3)
    MDP(states=1, actions=2, horizon=3, dim=1)
    """
    given = {"features": features, "transitions": transitions, "rewards": rewards}
    arrays = {name: _numbers(name, value) for name, value in given.items()}
    horizon = _check_shapes(arrays, horizon)
    check_model_size("This model", sum(array.size for array in arrays.values()))
    noise = _numbers("reward_noise", reward_noise)
    if noise.ndim != 0:
        raise InputError(f"reward_noise must be one number, not of shape {list(noise.shape)}.")
    states, actions, dim = arrays["features"].shape[-3:]
    traced = is_traced((arrays, initial, noise))
    with contextlib.nullcontext() if traced else jax.enable_x64(True):
        with jax.ensure_compile_time_eval():
            mdp = MDP(
                as_real(_unit_ball(arrays["features"]).reshape(-1, states, actions, dim)),
                as_real(arrays["rewards"].reshape(-1, states, actions)),
                Dense(as_real(arrays["transitions"].reshape(-1, states, actions, states))),
                _start_rows(initial, states),
                as_real(noise) if is_traced(noise) or noise != 0 else None,
                horizon,
            )
        check_model(mdp)
    return mdp
