"""Models in the conventions of pymdptoolbox, which has a matrix for each action."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Union

import numpy as np
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.feature_forms import OneHot
from jaxlinrl._base.given import RealArray, real_array
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.types import Shape
from jaxlinrl.envs.inputs import per_pair
from jaxlinrl.envs.io.arrays import GivenFeatures, from_arrays
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.structure import outline, tabulated
from jaxlinrl.envs.transitions import Sparse

if TYPE_CHECKING:
    from scipy.sparse import sparray

Matrices = Union[ArrayLike, "sparray", Sequence[Union[ArrayLike, "sparray"]]]
# Smaller matrices are written out, so that their mean rewards are a dense table's to the digit.
_MOST_WRITTEN_OUT = 1_000_000


def from_toolbox(
    P: Matrices,
    R: Matrices,
    horizon: int | None = None,
    features: GivenFeatures | None = None,
    initial: ArrayLike | None = None,
    reward_noise: ArrayLike = 0.0,
    *,
    discount: ArrayLike = 1.0,
) -> MDP:
    """The model that pymdptoolbox's `FiniteHorizon(P, R, discount, horizon)` solves.

    V* at the first stage is the toolbox's. Large sparse matrices are never written out.

    Args:
        P: `[A, S, S]` probabilities: an array, or a dense or sparse matrix for each action.
        R: Rewards by state `[S]`, by state and action `[S, A]`, or by transition, as P is.
        horizon: H, which is needed.
        features: `[S, A, d]` or `[H, S, A, d]`. One-hot by default.
        initial: As for `from_arrays`.
        reward_noise: As for `from_arrays`.
        discount: As for `from_arrays`.

    Returns:
        The model, in the compact forms that fit it.

    Raises:
        InputError: If an entry breaks an assumption, or a shape does not fit.

    Examples:
        >>> stay, swap = np.eye(2), np.eye(2)[::-1]
        >>> jl.solve(jl.envs.from_toolbox([stay, swap], [0, 1], horizon=4)).v.tolist()[0]
        [3.0, 4.0]
    """
    if horizon is None:
        raise InputError("Models here have a finite horizon: give it, as in horizon=10.")
    table, rewards = _array("P", P), _array("R", R)
    shape = list(table.shape)
    if len(shape) != 3 or shape[1] != shape[2] or 0 in shape:
        raise InputError(
            f"P must have shape [A, S, S], not {shape}. If it is [S, A, S], use envs.from_arrays. "
            "If it is [S, S, A], as in MATLAB, pass P.transpose(2, 0, 1)."
        )
    actions, states, _ = shape
    layouts = {(states,): "S", (states, actions): "SA", (actions, states, states): "ASS"}
    if rewards.shape not in layouts:
        shapes = f"[S], [S, A] or [A, S, S], with S = {states} and A = {actions} as in P"
        mends = {(actions, states): "R.T", (states, actions, states): "R.transpose(1, 0, 2)"}
        hint = f" {mends[rewards.shape]} would fit." if rewards.shape in mends else ""
        raise InputError(f"R must have shape {shapes}, not {list(rewards.shape)}.{hint}")
    if features is None:
        features = OneHot.of_pairs(states, actions)
    sizes, layout = (whole_number("horizon", horizon), states, actions), layouts[rewards.shape]
    per_pair("features", outline("features", features), sizes, "d")
    moves = _listed(table) if isinstance(table, _Stack) else table
    if isinstance(moves, Sparse) and layout == "ASS":
        rewards, layout = _means(moves, rewards), "SA"
    elif isinstance(rewards, _Stack):
        rewards = _written_out("R", rewards.rows).reshape(rewards.shape)
    return from_arrays(
        *(features, moves, rewards, horizon, initial, reward_noise),
        discount=discount,
        transition_axes="ASS",
        reward_axes=layout,
    )


class _Stack(NamedTuple):
    """Large sparse matrices `[A, S, S]`, one above the other."""

    shape: Shape
    rows: "sparray"


def _listed(stack: _Stack) -> Sparse | RealArray:
    """Transitions as `Sparse` if that suits them, and otherwise as `[A, S, S]`."""
    (actions, states, _), entries = stack.shape, stack.rows.tocoo()
    a, s = np.divmod(entries.row, states)
    moves = tabulated("P", (1, states, actions, states), (0, s, a, entries.col), entries.data)
    return moves if isinstance(moves, Sparse) else moves.probabilities[0].swapaxes(0, 1)


def _means(moves: Sparse, rewards: RealArray | _Stack) -> RealArray:
    """`[S, A]`, from rewards by transition. One that cannot happen may pay anything."""
    (successors, chances), states = (array[0] for array in moves), moves.shape[-1]
    s, a, _ = np.indices(chances.shape).reshape(3, -1)
    rows = rewards.rows if isinstance(rewards, _Stack) else rewards.reshape(-1, states)
    paid = rows[a * states + s, successors.ravel()].reshape(chances.shape)
    possible: RealArray = paid.__array_namespace__().where(chances > 0, paid, 0.0)
    return (chances * possible).sum(-1)


def _array(name: str, value: Any) -> RealArray | _Stack:
    """An array, or `_Stack` if it would be large and they are sparse."""
    from scipy import sparse

    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if hasattr(value, "toarray") and len(value.shape) == 3:
        value = [value[a] for a in range(value.shape[0])]
    parts = value if isinstance(value, list | tuple) else ()
    if any(hasattr(part, "toarray") for part in parts):
        shapes: set[Shape] = {getattr(part, "shape", ()) for part in parts}
        shape = shapes.pop()
        if not shapes and len(shape) == 2 and len(parts) * shape[0] * shape[1] > _MOST_WRITTEN_OUT:
            rows = sparse.vstack([*map(sparse.csr_array, parts)], "csr")
            real_array(name, rows.data)
            return _Stack((len(parts), *shape), rows)
    return _written_out(name, value)


def _written_out(name: str, value: Any) -> RealArray:
    """An array, from one that is sparse or is a sequence of matrices that may be."""
    if not (is_list := isinstance(value, list | tuple)) and not hasattr(value, "toarray"):
        return real_array(name, value)
    parts = value if is_list else [value]
    size = sum(math.prod(getattr(part, "shape", ())) for part in parts)
    check_model_size(name, size, "Use envs.from_factors")
    parts = [part.toarray() if hasattr(part, "toarray") else part for part in parts]
    return real_array(name, parts if is_list else parts[0])
