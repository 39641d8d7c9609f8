"""LSVI-UCB's states that versions before 0.3 saved, in the layout of a regression."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlinrl.backends.batches import Carry
from jaxlinrl.sweeps.spec.products import States

# On an MDP with dense features, this agent's state began with the leaves of today's fits.
_AGENT = "jaxlinrl.agents.lsvi_ucb.LSVIUCB"
_ROOT_AXES = 4  # [runs, H, d, d], or more. Today's first leaf is λ.


def upgraded(states: States, agents: Any, fresh: Carry, runs: range) -> States:
    """The same runs' states as this version saves them, if they can be; otherwise unchanged.

    `fresh` is the batch of these agents' `runs`. It supplies each run's design, which is the same
    in every version, and a memo that asks for a whole plan. Other runs' states are never read.
    """
    first, kind = states.leaves[0], type(agents)
    if f"{kind.__module__}.{kind.__name__}" != _AGENT or first.ndim < _ROOT_AXES:
        return states
    if type(fresh.state.fits).__name__ != "DenseFits" or first.shape[1] == 1:
        return states
    fits: Any = jax.tree.structure(fresh.state.fits)
    rest: Any = jax.tree.structure(fresh._replace(state=None))
    if len(states.leaves) < fits.num_leaves + rest.num_leaves:
        return states
    old = jax.tree.unflatten(rest, states.leaves[-rest.num_leaves :])
    fitted = jax.tree.unflatten(fits, states.leaves[: fits.num_leaves])
    lanes = np.clip(np.array(states.runs) - runs.start, 0, len(runs) - 1)
    state = jax.tree.map(lambda leaf: leaf[lanes], dataclasses.replace(fresh.state, fits=None))
    if state.memo is not None:  # even if a newer state has been restored already
        memo = state.memo._replace(outdated=np.ones(len(lanes), bool))
        state = dataclasses.replace(state, memo=memo)
    state = dataclasses.replace(state, episodes=old.tally.played, fits=fitted)
    return states._replace(leaves=jax.tree.leaves(old._replace(state=state)))
