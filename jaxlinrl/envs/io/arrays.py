"""Making a model from a user's arrays."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.feature_forms import Blocks, OneHot, written_out
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import as_real, is_traced
from jaxlinrl.envs.checks import check_model, check_zeta
from jaxlinrl.envs.families.base import compact
from jaxlinrl.envs.inputs import keeping_float64, own_copy, per_pair, real_array
from jaxlinrl.envs.io.layouts import sizes_of, with_stages
from jaxlinrl.envs.io.unavailable import absorbing, borrowed, find_stand_ins
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.rewards import discounted, noise_fields
from jaxlinrl.envs.structure import Form, outline, structured
from jaxlinrl.envs.transitions import Dense, Factored, Sparse, Transitions

_MARKED = "A reward of -inf or a row of zeros marks an unavailable action"


def from_arrays(
    features: Any,
    transitions: Any = None,
    rewards: Any = None,
    horizon: int | None = None,
    initial: Any = None,
    reward_noise: Any = 0.0,
    *,
    discount: Any = 1.0,
    transition_axes: str | None = None,
    reward_axes: str | None = None,
) -> MDP:
    """A checked model. Concrete arrays keep their float64 digits, whatever JAX's mode.

    Each array may have a leading H. A reward of −∞, or a row of transitions that is all 0, marks
    an action as unavailable: it then repeats the state's first. That is reported as a warning. A
    shape that gives two models, as when S = A, needs its axes named. The arrays are copied.

    Args:
        features: `[S, A, d]`, with ‖φ‖ ≤ 1.
        transitions: `[S, A, S]` probabilities. Without them the model is a bandit, whose states
            are its contexts. If it has just one, every array may leave out the axis S.
        rewards: Means: `[S, A]`, `[S]`, or `[S, A, S]` to depend on the next state.
        horizon: H. Needed only if no array has a leading H.
        initial: `[S]`, or `[C, S]` to cycle through by episode. Uniform by default.
        reward_noise: The standard deviation of Gaussian noise on observed rewards, as one number
            or `[S, A]`; or "bernoulli", for rewards of 0 or 1.
        discount: γ. Rewards at stage h, from 0, are multiplied by γʰ.
        transition_axes: The order of the axes: "SAS", "ASS" or "SSA". The next state is the last S.
        reward_axes: One of those, or "SA", "AS" or "S".

    >>> from_arrays(np.ones((1, 2, 1)), np.ones((1, 2, 1)), [[0.0, 1.0]], horizon=3)
    MDP(states=1, actions=2, horizon=3, dim=1)
    >>> from_arrays(np.eye(3), rewards=[0.2, 0.5, 0.6], reward_noise="bernoulli")
    MDP(states=1, actions=3, horizon=1, dim=3)
    """
    if rewards is None:
        raise InputError("from_arrays needs rewards: for a bandit, pass them as rewards=.")
    if transitions is None:
        mdp = _bandit(features, rewards, horizon, initial, reward_noise, reward_axes)
    else:
        given = {"features": features, "transitions": transitions, "rewards": rewards}
        axes = {"transitions": transition_axes, "rewards": reward_axes}
        mdp = _assemble(given, axes, horizon, initial, reward_noise)
    return discounted(mdp, discount)


def from_factors(
    features: Any,
    mixture: Any,
    anchors: Any,
    rewards: Any,
    horizon: int | None = None,
    initial: Any = None,
    reward_noise: Any = 0.0,
    *,
    jumps: Any = None,
    zeta: Any = 0.0,
    discount: Any = 1.0,
    reward_axes: str | None = None,
) -> MDP:
    """A checked low-rank model, whose memory and planning are linear in S.

    P(·|s, a) = (1 − ζ)·mixture(s, a)ᵀ·anchors + ζ·(a point mass on jumps(s, a)). Each array may
    have a leading H. The arguments not listed here are those of `from_arrays`.

    Args:
        mixture: `[S, A, r]`, each row a distribution over anchors. Often the features.
        anchors: `[r, S]`, each row a distribution over next states.
        jumps: `[S, A]` whole numbers: next states.
        zeta: The probability of the jump.

    >>> ones = np.ones((1000, 2, 1))
    >>> from_factors(ones, ones, np.full((1, 1000), 0.001), np.zeros((1000, 2)), horizon=3)
    MDP(states=1000, actions=2, horizon=3, dim=1)
    """
    check_zeta(zeta)
    given = {"features": features, "mixture": mixture, "anchors": anchors, "rewards": rewards}
    if jumps is not None:
        given["jumps"] = real_array("jumps", jumps)
        if given["jumps"].dtype.kind not in "iu":
            raise InputError(f"jumps must hold whole numbers, not {given['jumps'].dtype}.")
    elif is_traced(zeta) or zeta != 0:
        raise InputError("zeta is the probability of a jump: pass jumps= too, or leave it out.")
    mdp = _assemble(given, {"rewards": reward_axes}, horizon, initial, reward_noise, zeta)
    return discounted(mdp, discount)


def with_features(mdp: MDP, features: Any) -> MDP:
    """The same model with other features, `[S, A, d]` or `[H, S, A, d]`."""
    check_model(mdp)
    array = per_pair("features", outline(features), (mdp.horizon, mdp.states, mdp.actions), "d")
    if not isinstance(features, Form):
        check_model_size("These features", array.size)
        features = own_copy(array)
    with keeping_float64((mdp, features)):
        mdp = dataclasses.replace(mdp, stage_features=_in_unit_ball(features))
    check_model(mdp)
    return structured(mdp)


def _bandit(features: Any, rewards: Any, horizon: Any, initial: Any, noise: Any, axes: Any) -> MDP:
    if horizon is not None and whole_number("horizon", horizon) != 1:
        mend = f"leave out horizon={horizon}, or give transitions"
        raise InputError(f"Without transitions the model is a bandit, with one stage: {mend}.")
    features = features if isinstance(features, Form) else real_array("features", features)
    rewards = real_array("rewards", rewards)
    if len(features.shape) == 2:
        features, rewards = features[None], rewards[None] if rewards.ndim == 1 else rewards
        if not isinstance(noise, str) and real_array("reward_noise", noise).ndim == 1:
            noise = real_array("reward_noise", noise)[None]
    states, actions, _ = sizes_of(outline(features), 1)
    given = {"features": features, "rewards": rewards, "mixture": np.ones((states, actions, 1))}
    given["anchors"] = np.full((1, states), 1 / states)
    mdp = _assemble(given, {"rewards": axes or "SA"}, 1, initial, noise)
    kernel: Any = mdp.transitions
    with keeping_float64(mdp):
        return dataclasses.replace(mdp, transitions=compact(kernel))


def _assemble(
    given: dict[str, Any],
    axes: dict[str, Any],
    horizon: int | None,
    initial: Any,
    reward_noise: Any,
    zeta: Any = 0.0,
) -> MDP:
    given = {name: x if isinstance(x, Form) else real_array(name, x) for name, x in given.items()}
    forms = {name: value for name, value in given.items() if isinstance(value, Form)}
    layouts = axes | dict.fromkeys(forms, "SAS")
    arrays, sizes = with_stages({name: outline(x) for name, x in given.items()}, layouts, horizon)
    arrays |= forms
    check_model_size("This model", sum(array.size for array in jax.tree.leaves(arrays)))
    arrays, zeta = {name: own_copy(x) for name, x in arrays.items()}, own_copy(zeta)
    with keeping_float64((arrays, initial, reward_noise, zeta)):
        kernel: Transitions
        if "transitions" in forms:
            successors, chances = forms["transitions"]  # type: ignore[misc]
            kernel = Sparse(jnp.asarray(successors, jnp.int32), as_real(chances))
        elif "transitions" in arrays:
            kernel = Dense(as_real(arrays["transitions"]))
        else:
            jumps = jnp.asarray(arrays.get("jumps", np.zeros((1, *sizes[1:]))), jnp.int32)
            factors = as_real(arrays["mixture"]), as_real(arrays["anchors"])
            kernel = Factored(*factors, jumps, as_real(zeta))
        mdp = MDP(
            _in_unit_ball(arrays["features"]),
            _means(as_real(arrays["rewards"]), kernel, sizes[2]),
            kernel,
            as_real(start_rows(initial, sizes[1])),
            horizon=sizes[0],
            **noise_fields(reward_noise, sizes),
        )
        mdp = mdp if is_traced(mdp) else _with_stand_ins(mdp)
    try:
        check_model(mdp)
    except InputError as error:
        if "ASS" in str(axes) or "SSA" in str(axes):
            raise InputError(f"{error} An index here is a state, then an action.") from None
        raise
    return structured(mdp)


def _means(rewards: Array, kernel: Transitions, actions: int) -> Array:
    """`[T, S, A]`. The reward of a transition that cannot happen may be anything."""
    if rewards.ndim == 3:
        return jnp.broadcast_to(rewards, (*rewards.shape[:2], actions))
    moves = kernel.dense()
    return jnp.where(moves > 0, moves * rewards, 0).sum(-1)


def _with_stand_ins(mdp: MDP) -> MDP:
    """The model in which each unavailable action is a copy of another, features and all."""
    kernel, rewards, states = mdp.transitions, np.asarray(mdp.stage_rewards), range(mdp.states)
    rows = np.asarray(kernel.mixture if isinstance(kernel, Factored) else kernel.probabilities)
    if rows.any(-1).all() and not np.isneginf(rewards).any():
        return mdp
    stand_ins = find_stand_ins(_MARKED, rows, rewards, states)
    own = np.where(stand_ins < 0, np.arange(mdp.actions), stand_ins)

    def copied(array: Any) -> Any:
        return jnp.asarray(borrowed(array, own)) if np.ndim(array) else array

    if isinstance(kernel, Factored):  # whose states cannot absorb, so the check refuses them
        kernel = kernel._replace(mixture=copied(rows), jumps=copied(kernel.jumps))
    else:
        kernel = jax.tree.map(jnp.asarray, absorbing(_MARKED, kernel, stand_ins, states))
    form = mdp.stage_features
    return dataclasses.replace(
        mdp,
        stage_features=(
            OneHot.of(borrowed(form.index, own), form.dim)
            if isinstance(form, OneHot)
            else copied(written_out(form))
        ),
        stage_rewards=as_real(borrowed(rewards, stand_ins)),
        transitions=kernel,
        reward_noise=copied(mdp.reward_noise),
    )


def start_rows(initial: Any, states: int) -> Any:
    """`[C, S]`, from a reader's `initial`."""
    rows = np.full(states, 1 / states) if initial is None else real_array("initial", initial)
    if rows.ndim not in (1, 2) or rows.shape[-1] != states or rows.size == 0:
        shapes = f"[{states}] or [C, {states}], not {list(rows.shape)}"
        raise InputError(f"initial must have shape {shapes}.")
    return own_copy(rows).reshape(-1, states)


def _in_unit_ball(features: Any) -> Any:
    """Features, less the excess norm that float32 leaves on unit vectors and float64 would see."""
    if isinstance(features, OneHot):
        return features
    if isinstance(features, Blocks):
        return Blocks(_in_unit_ball(features.rows))
    if is_traced(features) or features.dtype != np.float32:
        return as_real(features)
    wide = features.astype(np.float64)
    norms = np.linalg.norm(wide, axis=-1, keepdims=True)
    return as_real(wide / np.where((norms > 1) & (norms < 1 + 1e-5), norms, 1))
