"""Unavailable actions. Every state offers A actions, so one that it lacks repeats its first."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.inputs import some
from jaxlinrl.envs.transitions import Dense, Sparse


def find_stand_ins(
    source: str, rows: np.ndarray, rewards: np.ndarray, states: Sequence[Any]
) -> np.ndarray:
    """`[T, S, A]`: the action that each one stands for, or −1 in a state that has none.

    An action is unavailable if its reward is −∞, or its row of probabilities is all 0.
    """
    listed, rewards = np.broadcast_arrays(rows.any(-1), rewards)
    available = listed & (rewards != -np.inf)
    stuck = ~available.any(-1, keepdims=True)
    if stuck.all():
        raise InputError(f"{source}: no state has an action. Give some their probabilities.")
    for _, s, _ in np.argwhere(stuck & listed):
        mend = "Give one a finite reward, or mark the actions that lead to that state instead"
        raise InputError(f"{source}: every action of state {states[s]!r} pays -inf. {mend}.")
    for h, s, a in np.argwhere(stuck & np.isfinite(rewards) & (rewards != 0)):
        raise InputError(
            f"{source}: state {states[s]!r} leads nowhere, so its reward of {rewards[h, s, a]:g} "
            "would never be paid. Lead it to itself, to be paid at every stage, or to a state "
            "that pays 0."
        )
    if len(fewer := np.flatnonzero((~available & ~stuck).any((0, 2)))):
        names = some([states[s] for s in fewer.tolist()])
        message = f"{source}: states that lack an action repeat their first one: {names}."
        warnings.warn(message, stacklevel=2)
    first = np.where(stuck, -1, available.argmax(-1, keepdims=True))
    stand_ins = np.where(available, np.arange(available.shape[-1]), first)
    return stand_ins[:1] if (stand_ins == stand_ins[:1]).all() else stand_ins


def borrowed(array: Any, stand_ins: np.ndarray) -> np.ndarray:
    """`[T, S, A, ...]` with each action's entries its stand-in's, and 0 where there is none."""
    array = np.asarray(array)
    stages = max(len(array), len(stand_ins))
    check_model_size("This model", stages * array[0].size)
    stand_ins = np.broadcast_to(stand_ins, (stages, *stand_ins.shape[1:]))
    stage, state = np.arange(stages)[:, None, None], np.arange(array.shape[1])[:, None]
    filled = array[stage % len(array), state, stand_ins]
    filled[stand_ins < 0] = 0
    return filled


def absorbing(
    source: str,
    kernel: Dense | Sparse,
    stand_ins: np.ndarray,
    states: Sequence[Any],
    reported: Any = True,
) -> Dense | Sparse:
    """Borrowed transitions, in which a state with no action stays where it is.

    Such states are named in a warning, where the mask `reported` `[T, S]` is true.
    """
    moves: Any = type(kernel)(*(borrowed(array, stand_ins) for array in kernel))  # type: ignore
    stuck = np.broadcast_to(stand_ins[..., 0] < 0, moves.probabilities.shape[:2])
    stage, state = np.nonzero(stuck)
    if listed := isinstance(kernel, Sparse):
        moves.successors[stage, state] = state[:, None, None]
    moves.probabilities[stage, state, :, 0 if listed else state] = 1
    if ends := [states[s] for s in np.flatnonzero((stuck & reported).any(0)).tolist()]:
        message = f"{source}: states with no rows absorb, with no reward: {some(ends)}."
        warnings.warn(message, stacklevel=2)
    return moves
