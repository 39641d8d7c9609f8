"""Making features, and bringing them into the unit ball."""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.given import RealArray, real_array
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import is_traced
from jaxlinrl.envs.checks import check_model
from jaxlinrl.envs.matrices import stage_factors, stage_of, stored_stages
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.transitions import TransitionForm

_MOST_EXACT_STATES = 600


def one_hot_features(states: int, actions: int) -> np.ndarray:
    """One feature for each state-action. Every model is exactly linear in them.

    Args:
        states: S.
        actions: A.

    Returns:
        `[S, A, S·A]`, where φ(s, a) has its 1 at s·A + a.

    Examples:
        >>> jl.envs.one_hot_features(states=2, actions=2)[1, 0].tolist()
        [0.0, 0.0, 1.0, 0.0]
    """
    states, actions = whole_number("states", states), whole_number("actions", actions)
    check_model_size("One-hot features", (states * actions) ** 2, "Give fewer features")
    return np.eye(states * actions).reshape(states, actions, -1)


def aggregated_features(groups: ArrayLike, actions: int) -> np.ndarray:
    """One feature for each group of states and action, so that a group's states look alike.

    Args:
        groups: `[S]`, each state's label. The G distinct labels are numbered in sorted order.
        actions: A.

    Returns:
        `[S, A, G·A]`, where φ(s, a) has its 1 at g·A + a for a state of group g.

    Examples:
        >>> jl.envs.aggregated_features(["wet", "dry", "wet"], actions=2).argmax(-1).tolist()
        [[2, 3], [0, 1], [2, 3]]
    """
    labels, actions = np.asarray(groups), whole_number("actions", actions)
    if labels.ndim != 1 or labels.size == 0:
        raise InputError(f"groups must hold one label per state, not shape {list(labels.shape)}.")
    distinct, index = np.unique(labels, return_inverse=True)
    check_model_size("These features", len(index) * len(distinct) * actions**2, "Use fewer groups")
    return one_hot_features(len(distinct), actions)[index]


def low_rank_features(mdp: MDP, dim: int) -> np.ndarray:
    """The features in which rewards and transitions are nearest to linear, in least squares.

    They are the leading principal components of the matrix with a row (r, P) for each
    state-action. The fit reads the true model, so it shows how well any `dim` features could do.

    Args:
        mdp: A concrete model.
        dim: d, at most S·A. Features past the matrix's rank are 0.

    Returns:
        `[S, A, dim]`, or `[H, S, A, dim]` if the model depends on the stage. The largest norm is 1.

    Examples:
        Two arms that pay alike get the same features:

        >>> arms = jl.envs.from_arrays(np.eye(3), rewards=[0.5, 0.5, 1])
        >>> first, second, third = jl.envs.low_rank_features(arms, dim=2)[0]
        >>> np.allclose(first, second), np.allclose(first, third)
        (True, False)
    """
    check_model(mdp)
    return principal_features(mdp.stage_rewards, mdp.transitions, dim)


def principal_features(rewards: RealArray, moves: TransitionForm, dim: int) -> np.ndarray:
    """`low_rank_features`, for `[T, S, A]` rewards and their transitions."""
    pairs, stages = math.prod(rewards.shape[1:]), max(len(rewards), stored_stages(moves))
    dim = whole_number("dim", dim, most=pairs)
    check_model_size("These features", stages * pairs * dim)
    fitted: np.ndarray = np.zeros((stages, pairs, dim))
    for stage in range(stages):
        components = _principal_components(stage_of(rewards, stage), moves, stage, dim)
        fitted[stage, :, : components.shape[1]] = components
    fitted = fitted.reshape(stages, *rewards.shape[1:], dim)
    return np.asarray(normalize_features(fitted if stages > 1 else fitted[0]))


def _principal_components(
    rewards: RealArray, moves: TransitionForm, stage: int, dim: int
) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse.linalg import aslinearoperator, svds

    left, right, rest = stage_factors(moves, stage)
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
    return np.asarray(vectors * np.where(sizes > 1e-7 * sizes.max(), sizes, 0))[:, order]


def normalize_features(features: ArrayLike) -> RealArray:
    """Features divided by one common factor, so that the largest norm is 1.

    What was linear in them still is, as it would not be if each row were scaled on its own. If
    the factor is c, a ridge of λ/c² gives the values and widths that λ would have given before, and
    so the same run. Only what is set in units of the weights differs: Cert-LSVI-UCB's rounding,
    ELEANOR's ball, and the theorems' radii.

    Args:
        features: `[..., d]` finite numbers, which may be traced.

    Returns:
        `[..., d]`. Concrete features give a float64 NumPy array.

    Examples:
        >>> jl.envs.normalize_features([[[3.0, 4.0], [1.0, 0.0]]]).tolist()
        [[[0.6, 0.8], [0.2, 0.0]]]
    """
    if isinstance(features, MDP):
        raise InputError("normalize_features takes an array: pass mdp.features, not the model.")
    array = real_array("features", features)
    xp = array.__array_namespace__()
    if not is_traced(array):
        array = array.astype(np.float64)
        if array.ndim == 0 or array.size == 0 or not np.isfinite(array).all():
            raise InputError("features must be an array of finite numbers, with no empty axis.")
    largest = xp.sqrt(xp.square(array).sum(-1).max())
    divisor: RealArray = xp.where(largest > 0, largest, 1)
    return array / divisor
