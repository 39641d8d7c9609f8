"""Changing a model's rewards: their range, their noise, and their weight by stage."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.given import RealArray, real_array
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import as_real, cast_floats, is_traced, keeping_digits, tolerance
from jaxlinrl.envs.checks import check_model
from jaxlinrl.envs.inputs import keeping_float64, own_copy, per_pair
from jaxlinrl.envs.matrices import stored_stages
from jaxlinrl.envs.mdp import MDP, judged_on
from jaxlinrl.envs.planning import reachable, solve

_MOST_PLANNED_STAGES = 1000


def rescale_rewards(mdp: MDP) -> MDP:
    """The model with mean rewards in [0, 1], and the same optimal policies.

    Each reward becomes (r − m)/c, absorbing states' too, where m = min(0, min r) and
    c = max(1, max r − m). Gaps, regret and noise are divided by c. A model that is in range is
    unchanged. Raised rewards stay linear only if a constant is linear in the features.

    Args:
        mdp: The model.

    Returns:
        A model with the same features and transitions.

    Raises:
        InputError: If a clear gap would shrink to a tie, as it does beside a penalty of −10⁹.
            Mark a forbidden action with a reward of −∞ instead.

    Examples:
        >>> arms = jl.envs.from_arrays(np.eye(3), rewards=[-1, 0, 3])
        >>> jl.envs.rescale_rewards(arms).rewards.tolist()
        [[[0.0, 0.25, 1.0]]]
    """
    check_model(mdp)
    if judged_on(mdp):
        raise InputError(
            "This is a draw of a Transfer: rescale its two models before pairing them."
        )
    with keeping_digits(mdp):
        rewards, divisor = unit_rewards(mdp.stage_rewards)
        noise = None if mdp.reward_noise is None else mdp.reward_noise / divisor
        if not is_traced((mdp, divisor)) and divisor > 1:
            _check_gaps(mdp, float(divisor))
        return dataclasses.replace(mdp, stage_rewards=rewards, reward_noise=noise)


def unit_rewards(rewards: RealArray) -> tuple[Array, Array]:
    """Rewards raised and divided into [0, 1], and the divisor."""
    with keeping_digits(rewards):
        raised = jnp.asarray(rewards) - jnp.minimum(rewards.min(), 0)
        return raised / (divisor := jnp.maximum(raised.max(), 1)), divisor


def _check_gaps(mdp: MDP, divisor: float) -> None:
    if max(len(mdp.stage_rewards), stored_stages(mdp.transitions)) == 1:
        mdp = dataclasses.replace(mdp, horizon=min(mdp.horizon, _MOST_PLANNED_STAGES))
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        q, visited = jax.device_get((solve(mdp).q, reachable(cast_floats(mdp))))
    raised = -min(np.asarray(mdp.stage_rewards).min(), 0) * np.arange(mdp.horizon, 0, -1)
    mend = "make it -inf, which marks the action as unavailable"
    check_gaps_survive(q[visited], ((q + raised[:, None, None]) / divisor)[visited], divisor, mend)


def check_gaps_survive(before: np.ndarray, after: np.ndarray, divisor: float, mend: str) -> None:
    """Refuse to rescale values `[n, A]` if a gap that float32 can see becomes a tie in float64."""
    best = before.max(-1, keepdims=True)
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        clear, tie = jax.device_get((tolerance(best.astype(np.float32)), tolerance(after)))
    gaps = best - before
    if (lost := gaps[(gaps > clear) & (gaps / divisor <= tie)]).size:
        raise InputError(
            f"Rescaling divides rewards by {divisor:.4g}, so a mistake that costs {lost.max():.3g} "
            f"would count as no regret. If a large penalty forbids an action, {mend}."
        )


def noise_fields(reward_noise: ArrayLike, sizes: Sequence[int]) -> tuple[Array | None, ...]:
    """An `MDP`'s `reward_noise` and `prizes`, from a reader's argument. `sizes` are H, S and A."""
    if isinstance(reward_noise, str):
        if reward_noise.lower() != "bernoulli":
            raise InputError(
                f'reward_noise must be a standard deviation or "bernoulli", not "{reward_noise}".'
            )
        return None, as_real(np.ones(1))
    noise = own_copy(real_array("reward_noise", reward_noise))
    if noise.ndim:
        noise = per_pair("reward_noise", noise, sizes)
    absent = not is_traced(noise) and not noise.any()
    return None if absent else as_real(noise), None


def with_noise(mdp: MDP, reward_noise: ArrayLike) -> MDP:
    """The same model with other noise on its rewards."""
    with keeping_float64((mdp, reward_noise)):
        noise, prizes = noise_fields(reward_noise, (mdp.horizon, mdp.states, mdp.actions))
    check_model(mdp := dataclasses.replace(mdp, reward_noise=noise, prizes=prizes))
    return mdp


def discounted(mdp: MDP, discount: ArrayLike) -> MDP:
    """The model whose rewards at stage h, from 0, are multiplied by discountʰ, noise and all."""
    factor = own_copy(real_array("discount", discount))
    if factor.ndim or not (is_traced(factor) or 0 < factor <= 1):
        raise InputError(f"discount must be one number above 0 and at most 1, not {discount!s}.")
    if not is_traced(factor) and factor == 1:
        return mdp
    shape = mdp.horizon, mdp.states, mdp.actions
    check_model_size("Discounted rewards", 2.0 * np.prod(shape, dtype=float), "Use fewer stages")
    with keeping_float64((mdp, factor)):
        weights = as_real(factor) ** as_real(np.arange(mdp.horizon))
        everywhere = jnp.broadcast_to(weights[:, None, None], shape)
        noise, prizes = mdp.reward_noise, mdp.prizes
        return dataclasses.replace(
            mdp,
            stage_rewards=everywhere * as_real(mdp.stage_rewards),
            reward_noise=None if noise is None else everywhere * as_real(noise),
            prizes=None if prizes is None else weights * as_real(prizes),
        )
