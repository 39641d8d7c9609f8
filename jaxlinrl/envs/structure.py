"""Finding the compact forms of a model's concrete features and transitions."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxlinrl._base.feature_forms import Blocks, OneHot, with_structure
from jaxlinrl._base.given import RealArray, real_array
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import is_traced, keeping_digits
from jaxlinrl._base.types import Shape
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.transitions import Dense, Sparse

FEWEST_LISTED_STATES = 17
Form = OneHot | Blocks | Sparse


def structured(mdp: MDP) -> MDP:
    """The same model in the forms that fit it. What is traced stays as it is."""
    transitions = mdp.transitions
    if isinstance(transitions, Dense) and not is_traced(transitions):
        table = np.asarray(transitions.probabilities)
        if _worth_listing(mdp.states, np.count_nonzero(table, axis=-1).max()):
            with keeping_digits(table), jax.ensure_compile_time_eval():
                transitions = jax.tree.map(jnp.asarray, tidied(transitions))
    features = with_structure(mdp.stage_features)
    return dataclasses.replace(mdp, stage_features=features, transitions=transitions)


def _worth_listing(states: int, width: int) -> bool:
    return states >= FEWEST_LISTED_STATES and 4 * width <= states


def tabulated(
    source: str, shape: Shape, index: Sequence[np.ndarray | int], chances: np.ndarray
) -> Dense | Sparse:
    """The NumPy transitions of `shape` `[T, S, A, S]` that are the sum of `chances` at `index`."""
    places, chances = _merged(np.ravel_multi_index(index, shape), chances)
    rows, following = np.divmod(places, states := shape[-1])
    counts = np.bincount(rows, minlength=math.prod(shape[:-1]))
    width = max(counts.max(), 1)
    listed = _worth_listing(states, width)
    numbers = len(counts) * (2 * width if listed else states)
    check_model_size(source, numbers, "Use envs.from_factors")
    if not listed:
        table = np.zeros(shape, chances.dtype)
        table.reshape(-1)[places] = chances
        return Dense(table)  # type: ignore[arg-type]
    slots = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    successors, table = (np.zeros((len(counts), width), x) for x in (np.int32, chances.dtype))
    successors[rows, slots], table[rows, slots] = following, chances
    lists = np.maximum.accumulate(successors, -1), table
    return Sparse(*(array.reshape(*shape[:-1], width) for array in lists))  # type: ignore[arg-type]


def tidied(transitions: Dense | Sparse) -> Dense | Sparse:
    """The NumPy transitions that `tabulated` gives for these probabilities."""
    table = transitions if isinstance(transitions, Sparse) else transitions.probabilities
    places, chances = entries(table)
    return tabulated("This model", table.shape, np.unravel_index(places, table.shape), chances)


def entries(table: RealArray | Form) -> tuple[np.ndarray, np.ndarray]:
    """The rising flat places, and the values, of all but the zeros of a concrete array or form."""
    if isinstance(table, OneHot):
        columns = np.asarray(table.index)[..., None]
        values = (columns < table.dim).astype(float)
    elif isinstance(table, Blocks):
        values = np.asarray(table.rows)
        columns = np.arange(table.shape[-1]).reshape(values.shape[-2:])
    elif isinstance(table, Sparse):
        columns, values = map(np.asarray, table)
    else:
        places = np.flatnonzero(values := np.asarray(table))
        return places, values.ravel()[places]
    rows = np.arange(math.prod(table.shape[:-1])).reshape(*table.shape[:-1], 1)
    return _merged((rows * table.shape[-1] + columns).ravel(), values.ravel())


def _merged(places: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if (np.diff(places) <= 0).any():
        places, group = np.unique(places, return_inverse=True)
        values = np.bincount(group, values).astype(values.dtype)
    return places[values != 0], values[values != 0]


def outline(name: str, value: ArrayLike | Form) -> RealArray:
    """`real_array`; or for a form, an array of its shape, less a T of 1, that takes no memory."""
    if not isinstance(value, Form):
        return real_array(name, value)
    return np.broadcast_to(0.0, value.shape[value.shape[0] == 1 :])
