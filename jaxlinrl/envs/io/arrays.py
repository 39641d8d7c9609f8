"""Making a model from a user's arrays."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.feature_forms import Blocks, Features, OneHot
from jaxlinrl._base.given import RealArray, real_array
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import as_real, is_traced
from jaxlinrl.envs.checks import check_model, check_zeta
from jaxlinrl.envs.families.base import compact
from jaxlinrl.envs.inputs import (
    keeping_float64,
    own_copy,
    per_pair,
    sizes_of,
    whole_array,
    with_stages,
)
from jaxlinrl.envs.io.unavailable import with_stand_ins
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.rewards import discounted, noise_fields
from jaxlinrl.envs.structure import Form, outline, structured
from jaxlinrl.envs.transitions import Dense, Factored, Sparse, TransitionForm

GivenFeatures = ArrayLike | OneHot | Blocks
"""An array, or one of the compact forms that a model's `stage_features` may be."""


def from_arrays(
    features: GivenFeatures,
    transitions: ArrayLike | Sparse | None = None,
    rewards: ArrayLike | None = None,
    horizon: int | None = None,
    initial: ArrayLike | None = None,
    reward_noise: ArrayLike = 0.0,
    *,
    discount: ArrayLike = 1.0,
    transition_axes: str | None = None,
    reward_axes: str | None = None,
) -> MDP:
    """A checked model, from arrays of features, transitions and mean rewards.

    Each array may have a leading H; one that has none is stored once. The arrays are copied, and
    concrete ones keep their float64 digits whatever JAX's mode. Traced ones are not checked until
    a run, whose `ok` then tells.

    A reward of −∞, or a row of transitions that is all 0, marks an action as unavailable. It then
    repeats the state's first available action, and a warning says so.

    Args:
        features: `[S, A, d]`, with ‖φ‖ ≤ 1.
        transitions: `[S, A, S]` probabilities. Without them the model is a bandit, whose states
            are its contexts. If it has just one, every array may leave out the axis S.
        rewards: Means: `[S, A]`, `[S]`, or `[S, A, S]`, which are averaged over next states.
        horizon: H. Needed only if no array has a leading H.
        initial: `[S]` probabilities, or `[C, S]` to cycle through by episode. Uniform by default.
        reward_noise: The standard deviation of Gaussian noise on observed rewards, as one number
            or `[S, A]`. Or `"bernoulli"`: a reward is 1 with its mean as the probability, or 0.
        discount: γ. What is paid at stage h, from 0, is multiplied by γʰ, noise included.
        transition_axes: The order of the axes: `"SAS"`, `"ASS"` or `"SSA"`. The next state is the
            later S.
        reward_axes: One of those, or `"SA"`, `"AS"` or `"S"`.

    Returns:
        The model, in the compact forms that fit it.

    Raises:
        InputError: If an entry breaks an assumption, or a shape does not fit. Also if a shape
            could mean two models, as when S = A: then name the axes.

    Examples:
        Action 0 stays, action 1 swaps the two states, and state 1 pays:

        >>> stay, swap = np.eye(2), np.eye(2)[::-1]
        >>> moves, features = np.stack([stay, swap], 1), jl.envs.one_hot_features(2, 2)
        >>> jl.solve(jl.envs.from_arrays(features, moves, [0, 1], horizon=4)).v.tolist()[0]
        [3.0, 4.0]
        >>> jl.envs.from_arrays(np.eye(3), rewards=[0.2, 0.5, 0.6], reward_noise="bernoulli")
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
    features: GivenFeatures,
    mixture: ArrayLike,
    anchors: ArrayLike,
    rewards: ArrayLike,
    horizon: int | None = None,
    initial: ArrayLike | None = None,
    reward_noise: ArrayLike = 0.0,
    *,
    jumps: ArrayLike | None = None,
    zeta: ArrayLike = 0.0,
    discount: ArrayLike = 1.0,
    reward_axes: str | None = None,
) -> MDP:
    """A checked model with low-rank transitions, whose memory and planning are linear in S.

    P(·|s, a) = (1 − ζ)·mixture(s, a)ᵀ·anchors + ζ·(a point mass on jumps(s, a)). That table is
    never formed. Each array may have a leading H.

    Args:
        features: `[S, A, d]`, with ‖φ‖ ≤ 1.
        mixture: `[S, A, r]`, each row a distribution over anchors. Often the features.
        anchors: `[r, S]`, each row a distribution over next states.
        rewards: Means, as for `from_arrays`.
        horizon: H. Needed only if no array has a leading H.
        initial: As for `from_arrays`.
        reward_noise: As for `from_arrays`.
        jumps: `[S, A]` whole numbers: next states.
        zeta: ζ, the probability of the jump.
        discount: As for `from_arrays`.
        reward_axes: As for `from_arrays`.

    Returns:
        The model, with factored transitions.

    Raises:
        InputError: If an entry breaks an assumption, or a shape does not fit.

    Examples:
        >>> ones, anywhere = np.ones((1000, 2, 1)), np.full((1, 1000), 0.001)
        >>> mdp = jl.envs.from_factors(ones, ones, anywhere, np.zeros((1000, 2)), horizon=3)
        >>> sum(part.size for part in mdp.transitions)  # a table would have 2,000,000
        5001
    """
    check_zeta(zeta)
    given = {"features": features, "mixture": mixture, "anchors": anchors, "rewards": rewards}
    if jumps is not None:
        given["jumps"] = whole_array("jumps", jumps)
    elif is_traced(zeta) or zeta != 0:
        raise InputError("zeta is the probability of a jump: pass jumps= too, or leave it out.")
    mdp = _assemble(given, {"rewards": reward_axes}, horizon, initial, reward_noise, zeta)
    return discounted(mdp, discount)


def with_features(mdp: MDP, features: GivenFeatures) -> MDP:
    """The same model with other features.

    Args:
        mdp: The model.
        features: `[S, A, d]` or `[H, S, A, d]`, with ‖φ‖ ≤ 1.

    Returns:
        A model with the same rewards and transitions.

    Raises:
        InputError: If the features' shape or norms do not fit.

    Examples:
        >>> arms = jl.envs.from_arrays(np.eye(3), rewards=[0.25, 0.5, 1])
        >>> jl.envs.with_features(arms, [[[0.25], [0.5], [1]]])
        MDP(states=1, actions=3, horizon=1, dim=1)
    """
    check_model(mdp)
    sizes = mdp.horizon, mdp.states, mdp.actions
    array = per_pair("features", outline("features", features), sizes, "d")
    if not isinstance(features, Form):
        check_model_size("These features", array.size)
        features = own_copy(array)
    with keeping_float64((mdp, features)):
        mdp = dataclasses.replace(mdp, stage_features=_in_unit_ball(features))
    check_model(mdp)
    return structured(mdp)


def _bandit(
    features: GivenFeatures,
    rewards: ArrayLike,
    horizon: int | None,
    initial: ArrayLike | None,
    noise: ArrayLike,
    axes: str | None,
) -> MDP:
    if horizon is not None and whole_number("horizon", horizon) != 1:
        mend = f"leave out horizon={horizon}, or give transitions"
        raise InputError(f"Without transitions the model is a bandit, with one stage: {mend}.")
    rows, rewards = outline("features", features), real_array("rewards", rewards)
    if rows.ndim == 2:
        features = rows = rows[None]
        rewards = rewards[None] if rewards.ndim == 1 else rewards
        if not isinstance(noise, str) and real_array("reward_noise", noise).ndim == 1:
            noise = real_array("reward_noise", noise)[None]
    states, actions, _ = sizes_of(rows, 1)
    given = {"features": features, "rewards": rewards, "mixture": np.ones((states, actions, 1))}
    given["anchors"] = np.full((1, states), 1 / states)
    mdp = _assemble(given, {"rewards": axes or "SA"}, 1, initial, noise)
    assert isinstance(mdp.transitions, Factored)
    with keeping_float64(mdp):
        return dataclasses.replace(mdp, transitions=compact(mdp.transitions))


def _assemble(
    given: Mapping[str, ArrayLike | Form],
    axes: dict[str, str | None],
    horizon: int | None,
    initial: ArrayLike | None,
    reward_noise: ArrayLike,
    zeta: ArrayLike = 0.0,
) -> MDP:
    outlines = {name: outline(name, value) for name, value in given.items()}
    forms = {name: value for name, value in given.items() if isinstance(value, Form)}
    arrays, sizes = with_stages(outlines, axes | dict.fromkeys(forms, "SAS"), horizon)
    check_model_size("This model", sum(array.size for array in jax.tree.leaves(arrays | forms)))
    arrays = {name: own_copy(x) for name, x in arrays.items() if name not in forms}
    features, lists = given["features"], given.get("transitions")
    with keeping_float64((arrays, forms, initial, reward_noise, zeta)):
        moves: TransitionForm
        if isinstance(lists, Sparse):
            moves = Sparse(jnp.asarray(lists.successors, jnp.int32), as_real(lists.probabilities))
        elif "transitions" in arrays:
            moves = Dense(as_real(arrays["transitions"]))
        else:
            jumps = jnp.asarray(arrays.get("jumps", np.zeros((1, *sizes[1:]))), jnp.int32)
            factors = as_real(arrays["mixture"]), as_real(arrays["anchors"])
            moves = Factored(*factors, jumps, as_real(own_copy(real_array("zeta", zeta))))
        features = features if isinstance(features, OneHot | Blocks) else arrays["features"]
        rewards = _means(as_real(arrays["rewards"]), moves, sizes[2])
        starts = as_real(start_rows(initial, sizes[1]))
        noise, prizes = noise_fields(reward_noise, sizes)
        mdp = MDP(_in_unit_ball(features), rewards, moves, starts, noise, sizes[0], prizes=prizes)
        mdp = mdp if is_traced(mdp) else with_stand_ins(mdp)
    try:
        check_model(mdp)
    except InputError as error:
        if "ASS" in str(axes) or "SSA" in str(axes):
            raise InputError(f"{error} An index here is a state, then an action.") from None
        raise
    return structured(mdp)


def _means(rewards: Array, moves: TransitionForm, actions: int) -> Array:
    """`[T, S, A]`. The reward of a transition that cannot happen may be anything."""
    if rewards.ndim == 3:
        return jnp.broadcast_to(rewards, (*rewards.shape[:2], actions))
    table = moves.dense()
    return jnp.where(table > 0, table * rewards, 0).sum(-1)


def start_rows(initial: ArrayLike | None, states: int) -> RealArray:
    """`[C, S]`, from a reader's `initial`."""
    rows = np.full(states, 1 / states) if initial is None else real_array("initial", initial)
    if rows.ndim not in (1, 2) or rows.shape[-1] != states or rows.size == 0:
        shapes = f"[{states}] or [C, {states}], not {list(rows.shape)}"
        raise InputError(f"initial must have shape {shapes}.")
    return own_copy(rows).reshape(-1, states)


def _in_unit_ball(features: RealArray | OneHot | Blocks) -> Features:
    return features if isinstance(features, OneHot) else jax.tree.map(_shortened, features)


def _shortened(rows: RealArray) -> Array:
    """Features, less the excess norm that float32 leaves on unit vectors and float64 would see."""
    if is_traced(rows) or rows.dtype != np.float32:
        return as_real(rows)
    wide = rows.astype(np.float64)
    norms = np.linalg.norm(wide, axis=-1, keepdims=True)
    return as_real(wide / np.where((norms > 1) & (norms < 1 + 1e-5), norms, 1))
