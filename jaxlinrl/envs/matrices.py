"""One stage of a concrete model as float64 NumPy and SciPy matrices, for work outside JAX."""

from typing import Any

import numpy as np

from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.transitions import Dense


def stage_of(array: Any, stage: int) -> np.ndarray:
    """A stored array at one stage, in float64."""
    return np.asarray(np.asarray(array)[stage % len(array)], np.float64)


def kernel_stages(mdp: MDP) -> int:
    """How many stages of transitions are stored: H, or 1."""
    return max(len(array) for array in mdp.transitions if array.ndim)


def kernel_factors(mdp: MDP, stage: int) -> tuple[np.ndarray, np.ndarray, Any]:
    """`left` `[S·A, r]`, `right` `[r, S]` and a sparse `rest`, with P = left·right + rest."""
    from scipy.sparse import csr_array

    kernel, pairs, states = mdp.transitions, mdp.states * mdp.actions, mdp.states
    if isinstance(kernel, Dense):
        table = stage_of(kernel.probabilities, stage).reshape(pairs, states)
        return np.zeros((pairs, 0)), np.zeros((0, states)), csr_array(table)
    zeta, jumps = float(kernel.zeta), stage_of(kernel.jumps, stage).astype(int).ravel()
    rest = csr_array((np.full(pairs, zeta), (np.arange(pairs), jumps)), (pairs, states))
    left = (1 - zeta) * stage_of(kernel.mixture, stage).reshape(pairs, -1)
    return left, stage_of(kernel.anchors, stage), rest
