"""One stage of a concrete model as float64 NumPy and SciPy matrices, for work outside JAX."""

from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxlinrl.envs.transitions import Dense, Sparse, TransitionForm

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def stage_of(array: np.ndarray | Array, stage: int) -> np.ndarray:
    """A stored array at one stage, in float64."""
    return np.asarray(np.asarray(array)[stage % len(array)], np.float64)


def stored_stages(transitions: TransitionForm) -> int:
    """How many stages of transitions are stored: H, or 1."""
    return max(len(array) for array in transitions if array.ndim)


def stage_factors(
    transitions: TransitionForm, stage: int
) -> tuple[np.ndarray, np.ndarray, "csr_array"]:
    """`left` `[S·A, r]`, `right` `[r, S]` and a sparse `rest`, with P = left·right + rest."""
    from scipy.sparse import csr_array

    if isinstance(transitions, Dense):
        table = stage_of(transitions.probabilities, stage)
        table = table.reshape(-1, len(table))
        return table[:, :0], table[:0], csr_array(table)
    if isinstance(transitions, Sparse):
        successors, chances = (stage_of(array, stage) for array in transitions)
        states, actions, width = chances.shape
        places = np.arange(chances.size) // width, successors.astype(int).ravel()
        rest = csr_array((chances.ravel(), places), (states * actions, states))
        rest.eliminate_zeros()
        return np.zeros((states * actions, 0)), np.zeros((0, states)), rest
    zeta, jumps = float(transitions.zeta), stage_of(transitions.jumps, stage).astype(int).ravel()
    pairs, states = len(jumps), transitions.anchors.shape[-1]
    rest = csr_array((np.full(pairs, zeta), (np.arange(pairs), jumps)), (pairs, states))
    left = (1 - zeta) * stage_of(transitions.mixture, stage).reshape(pairs, -1)
    return left, stage_of(transitions.anchors, stage), rest
