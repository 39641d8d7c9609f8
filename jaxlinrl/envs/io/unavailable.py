"""Unavailable actions. Every state offers A actions, so one that it lacks repeats its first."""

import dataclasses
import warnings
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.feature_forms import OneHot, written_out
from jaxlinrl._base.given import RealArray, first_true
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import as_real
from jaxlinrl.envs.inputs import some
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.transitions import Dense, Factored, Sparse

_MARKED = "A reward of -inf or a row of zeros marks an unavailable action"


def find_stand_ins(
    source: str, rows: RealArray, rewards: np.ndarray, states: Sequence[object]
) -> np.ndarray:
    """`[T, S, A]`: the action that each one stands for, or −1 in a state that has none.

    An action is unavailable if its reward is −∞, or its row of probabilities is all 0.
    """
    listed, rewards = np.broadcast_arrays(rows.any(-1), rewards)
    available = listed & (rewards != -np.inf)
    stuck = ~available.any(-1, keepdims=True)
    if stuck.all():
        raise InputError(f"{source}: no state has an action. Give some their probabilities.")
    if at := first_true(stuck & listed):
        mend = "Give one a finite reward, or mark the actions that lead to that state instead"
        raise InputError(f"{source}: every action of state {states[at[1]]!r} pays -inf. {mend}.")
    if at := first_true(stuck & np.isfinite(rewards) & (rewards != 0)):
        raise InputError(
            f"{source}: state {states[at[1]]!r} leads nowhere, so its reward of {rewards[at]:g} "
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


def borrowed(array: ArrayLike, stand_ins: np.ndarray) -> np.ndarray:
    """`[T, S, A, ...]` with each action's entries its stand-in's, and 0 where there is none."""
    array = np.asarray(array)
    stages = max(len(array), len(stand_ins))
    check_model_size("This model", stages * array[0].size)
    stand_ins = np.broadcast_to(stand_ins, (stages, *stand_ins.shape[1:]))
    stage, state = np.arange(stages)[:, None, None], np.arange(array.shape[1])[:, None]
    filled: np.ndarray = array[stage % len(array), state, stand_ins]
    filled[stand_ins < 0] = 0
    return filled


def absorbing(
    source: str,
    moves: Dense | Sparse,
    stand_ins: np.ndarray,
    states: Sequence[object],
    reported: ArrayLike = True,
) -> Dense | Sparse:
    """Borrowed transitions, in which a state with no action stays where it is.

    Such states are named in a warning, where the mask `reported` `[T, S]` is true.
    """
    *lists, chances = (borrowed(array, stand_ins) for array in moves)
    stuck = np.broadcast_to(stand_ins[..., 0] < 0, chances.shape[:2])
    stage, state = np.nonzero(stuck)
    if lists:
        lists[0][stage, state] = state[:, None, None]
    chances[stage, state, :, 0 if lists else state] = 1
    if ends := [states[s] for s in np.flatnonzero(np.logical_and(stuck, reported).any(0)).tolist()]:
        message = f"{source}: states with no rows absorb, with no reward: {some(ends)}."
        warnings.warn(message, stacklevel=2)
    return type(moves)(*lists, chances)  # type: ignore[arg-type, call-arg]


def with_stand_ins(mdp: MDP) -> MDP:
    """The model in which each unavailable action is a copy of another, features and all."""
    moves, rewards, states = mdp.transitions, np.asarray(mdp.stage_rewards), range(mdp.states)
    rows = np.asarray(moves.mixture if isinstance(moves, Factored) else moves.probabilities)
    if rows.any(-1).all() and not np.isneginf(rewards).any():
        return mdp
    stand_ins = find_stand_ins(_MARKED, rows, rewards, states)
    own = np.where(stand_ins < 0, np.arange(mdp.actions), stand_ins)

    def copied(array: ArrayLike) -> Array:
        return jnp.asarray(borrowed(array, own) if np.ndim(array) else array)

    if isinstance(moves, Factored):  # whose states cannot absorb, so the check refuses them
        moves = moves._replace(mixture=copied(rows), jumps=copied(moves.jumps))
    else:
        moves = jax.tree.map(jnp.asarray, absorbing(_MARKED, moves, stand_ins, states))
    form = mdp.stage_features
    return dataclasses.replace(
        mdp,
        stage_features=(
            OneHot.of(borrowed(form.index, own), form.dim)
            if isinstance(form, OneHot)
            else copied(written_out(form))
        ),
        stage_rewards=as_real(borrowed(rewards, stand_ins)),
        transitions=moves,
        reward_noise=jax.tree.map(copied, mdp.reward_noise),
    )
