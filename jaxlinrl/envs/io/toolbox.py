"""Models in the conventions of pymdptoolbox, which has a matrix for each action."""

from typing import Any

import numpy as np

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.feature_forms import OneHot
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.inputs import per_pair, real_array
from jaxlinrl.envs.io.arrays import from_arrays
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.structure import outline, tabulated
from jaxlinrl.envs.transitions import Sparse

# Smaller matrices are written out, so that their mean rewards are a dense table's to the digit.
_MOST_WRITTEN_OUT = 1_000_000


def from_toolbox(
    P: Any,
    R: Any,
    horizon: int | None = None,
    features: Any = None,
    initial: Any = None,
    reward_noise: Any = 0.0,
    *,
    discount: Any = 1.0,
) -> MDP:
    """The model that pymdptoolbox's `FiniteHorizon(P, R, discount, horizon)` solves.

    The arguments not listed here are those of `from_arrays`.

    Args:
        P: `[A, S, S]` probabilities: an array, or a sequence of dense or sparse matrices.
        R: Rewards by state `[S]`, by state and action `[S, A]`, or by transition, as P is.
        horizon: H, which is needed.
        features: `[S, A, d]` or `[H, S, A, d]`. One-hot by default.

    >>> from_toolbox([np.eye(3), np.full((3, 3), 1 / 3)], [0, 0, 1], horizon=10)
    MDP(states=3, actions=2, horizon=10, dim=6)
    """
    if horizon is None:
        raise InputError("Models here have a finite horizon: give it, as in horizon=10.")
    moves, rewards = _array("P", P), _array("R", R)
    shape = list(moves.shape)
    if len(shape) != 3 or shape[1] != shape[2] or 0 in shape:
        raise InputError(
            f"P must have shape [A, S, S], not {shape}. If it is [S, A, S], use envs.from_arrays. "
            "If it is [S, S, A], as in MATLAB, pass P.transpose(2, 0, 1)."
        )
    actions, states, _ = shape
    layouts = {(states,): "S", (states, actions): "SA", (actions, states, states): "ASS"}
    if rewards.shape not in layouts:
        shapes = f"[S], [S, A] or [A, S, S], with S = {states} and A = {actions} as in P"
        raise InputError(f"R must have shape {shapes}, not {list(rewards.shape)}.")
    if features is None:
        features = OneHot.of_pairs(states, actions)
    sizes, layout = (whole_number("horizon", horizon), states, actions), layouts[rewards.shape]
    per_pair("features", outline(features), sizes, "d")
    if isinstance(moves, _Matrices):
        moves = moves.kernel()
    if isinstance(moves, Sparse) and layout == "ASS":
        rewards, layout = _means(moves, rewards), "SA"
    elif isinstance(rewards, _Matrices):
        rewards = _written_out("R", rewards.each)
    return from_arrays(
        *(features, moves, rewards, horizon, initial, reward_noise),
        discount=discount,
        transition_axes="ASS",
        reward_axes=layout,
    )


class _Matrices:
    """Sparse matrices of one shape, as the array that they stack to."""

    def __init__(self, name: str, matrices: Any) -> None:
        from scipy.sparse import csr_array

        self.each = [csr_array(matrix) for matrix in matrices]
        self.shape = len(self.each), *self.each[0].shape
        for matrix in self.each:
            real_array(name, matrix.data)

    def kernel(self) -> Any:
        """Them as `Sparse` if that suits them, and otherwise as `[A, S, S]`."""
        (actions, states, _), parts = self.shape, [matrix.tocoo() for matrix in self.each]
        found = ((x.row, np.full(x.nnz, a), x.col, x.data) for a, x in enumerate(parts))
        *index, chances = map(np.concatenate, zip(*found, strict=True))
        kernel = tabulated("P", (1, states, actions, states), (0, *index), chances)
        return kernel if isinstance(kernel, Sparse) else kernel.probabilities[0].swapaxes(0, 1)


def _means(kernel: Sparse, rewards: Any) -> np.ndarray:
    """`[S, A]`, from rewards by transition. One that cannot happen may pay anything."""
    successors, chances = (array[0] for array in kernel)
    rows = np.arange(len(chances)).repeat(chances.shape[-1])
    paid = [
        matrix[rows, successors[:, a].ravel()].reshape(len(chances), -1)
        for a, matrix in enumerate(getattr(rewards, "each", rewards))
    ]
    xp = paid[0].__array_namespace__()
    return (chances * xp.where(chances > 0, xp.stack(paid, 1), 0.0)).sum(-1)


def _array(name: str, value: Any) -> Any:
    """An array, or `_Matrices` if it would be large and they are sparse."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if hasattr(value, "toarray") and len(value.shape) == 3:
        value = [value[a] for a in range(value.shape[0])]
    parts = value if isinstance(value, list | tuple) else ()
    if any(hasattr(part, "toarray") for part in parts):
        shapes: set[Any] = {getattr(part, "shape", ()) for part in parts}
        shape = shapes.pop()
        if not shapes and len(shape) == 2 and len(parts) * shape[0] * shape[1] > _MOST_WRITTEN_OUT:
            return _Matrices(name, parts)
    return _written_out(name, value)


def _written_out(name: str, value: Any) -> Any:
    """An array, from one that is sparse or is a sequence of matrices that may be."""
    if hasattr(value, "toarray"):
        check_model_size(name, np.prod(value.shape, dtype=float), "Use envs.from_factors")
        return value.toarray()
    if isinstance(value, list | tuple):
        size = sum(np.prod(getattr(part, "shape", 1), dtype=float) for part in value)
        check_model_size(name, size, "Use envs.from_factors")
        value = [part.toarray() if hasattr(part, "toarray") else part for part in value]
    return real_array(name, value)
