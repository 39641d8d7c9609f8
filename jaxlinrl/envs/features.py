"""Making features, and bringing them into the unit ball."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import is_traced
from jaxlinrl.envs.checks import check_model
from jaxlinrl.envs.inputs import real_array
from jaxlinrl.envs.matrices import kernel_factors, kernel_stages, stage_of
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.transitions import Transitions

_MOST_EXACT_STATES = 600


def one_hot_features(states: int, actions: int) -> np.ndarray:
    """`[S, A, S·A]`: one feature per state-action. Every model is exactly linear in them."""
    states, actions = whole_number("states", states), whole_number("actions", actions)
    check_model_size("One-hot features", (states * actions) ** 2, "Give fewer features")
    return np.eye(states * actions).reshape(states, actions, -1)


def aggregated_features(groups: Any, actions: int) -> np.ndarray:
    """`[S, A, G·A]`: one feature per group and action, where `groups` `[S]` labels each state.

    >>> aggregated_features(["wet", "dry", "wet"], actions=2).shape
    (3, 2, 4)
    """
    labels, actions = np.asarray(groups), whole_number("actions", actions)
    if labels.ndim != 1 or labels.size == 0:
        raise InputError(f"groups must hold one label per state, not shape {list(labels.shape)}.")
    distinct, index = np.unique(labels, return_inverse=True)
    check_model_size("These features", len(index) * len(distinct) * actions**2, "Use fewer groups")
    return one_hot_features(len(distinct), actions)[index]


def low_rank_features(mdp: MDP, dim: int) -> np.ndarray:
    """The `dim` features in which rewards and transitions are nearest to linear in least squares.

    They are the leading principal components of the matrix with a row (r, P) per state-action,
    normalised: `[S, A, dim]`, or `[H, S, A, dim]` if the model depends on the stage. Fitting reads
    the true model, so it answers how well any `dim` features could do.
    """
    check_model(mdp)
    return principal_features(mdp.stage_rewards, mdp.transitions, dim)


def principal_features(rewards: Any, kernel: Transitions, dim: int) -> np.ndarray:
    """`low_rank_features`, for `[T, S, A]` rewards and a kernel."""
    pairs, stages = math.prod(rewards.shape[1:]), max(len(rewards), kernel_stages(kernel))
    dim = whole_number("dim", dim, most=pairs)
    check_model_size("These features", stages * pairs * dim)
    fitted: np.ndarray = np.zeros((stages, pairs, dim))
    for stage in range(stages):
        components = _principal_components(stage_of(rewards, stage), kernel, stage, dim)
        fitted[stage, :, : components.shape[1]] = components
    fitted = fitted.reshape(stages, *rewards.shape[1:], dim)
    return normalize_features(fitted if stages > 1 else fitted[0])


def _principal_components(rewards: Any, kernel: Transitions, stage: int, dim: int) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse.linalg import aslinearoperator, svds

    left, right, rest = kernel_factors(kernel, stage)
    rest = sparse.hstack([rewards.reshape(-1, 1), rest], "csr")
    right = np.pad(right, ((0, 0), (1, 0)))
    if len(rewards) <= max(_MOST_EXACT_STATES, 2 * dim):
        check_model_size("This fit", rest.shape[0] * rest.shape[1], "Use a smaller dim")
        vectors, sizes, _ = np.linalg.svd(left @ right + rest, full_matrices=False)
    else:
        table = aslinearoperator(left) @ aslinearoperator(right) + aslinearoperator(rest)
        start = np.random.default_rng(0).normal(size=min(rest.shape))
        vectors, sizes, _ = svds(table, dim, v0=start)
    order = np.argsort(-sizes)[:dim]
    # Directions that are rounding noise would count as features of full weight in a fit.
    return (vectors * np.where(sizes > 1e-7 * sizes.max(), sizes, 0))[:, order]


def normalize_features(features: Any) -> Any:
    """Features divided by one common factor, so that the largest norm is 1.

    What was linear in them still is, as it would not be if each row were scaled on its own.

    >>> normalize_features([[[3.0, 4.0], [1.0, 0.0]]]).tolist()
    [[[0.6, 0.8], [0.2, 0.0]]]
    """
    if isinstance(features, MDP):
        raise InputError("normalize_features takes an array: pass mdp.features, not the model.")
    array = real_array("features", features)
    xp: Any = jnp
    if not is_traced(array):
        xp, array = np, array.astype(np.float64)
        if array.ndim == 0 or array.size == 0 or not np.isfinite(array).all():
            raise InputError("features must be an array of finite numbers, with no empty axis.")
    largest = xp.sqrt(xp.square(array).sum(-1).max())
    return array / xp.where(largest > 0, largest, 1)
