"""Logged episodes, and what they must satisfy to be a model's."""

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.given import RealArray, first_true, real_array
from jaxlinrl._base.numerics import as_real, is_traced
from jaxlinrl._base.types import PyTree

Sizes = tuple[int, int, int]
"""A model's H, S and A."""


class _Columns(NamedTuple):
    states: Array
    actions: Array
    rewards: Array


class Transitions(_Columns):
    """n logged episodes, as a pytree: what `collect` gives, and `fit` and `agents.Warm` take.

    Make one from arrays, or from a list for each episode. `read_transitions` makes one from a CSV
    file or a DataFrame. It is checked against a model when it is used. It is a named tuple of
    three arrays, so its first 100 episodes are `jax.tree.map(lambda x: x[:100], data)`.

    An episode may end early. Its lists are then shorter, or its rows end in −1 or NaN. If it has
    the state that its last action led to, it was cut off, and that state has its usual value. If it
    has none, it was over, and nothing more could be earned.

    Args:
        states: `[n, H + 1]` numbers of states, from the start on. `[n, H]` leaves out the last.
        actions: `[n, H]` numbers of actions.
        rewards: `[n, H]`, as observed, and rescaled or discounted as the model's are.

    Attributes:
        states: As given, with any lists padded to an array.
        actions: Likewise.
        rewards: Likewise.

    Examples:
        The second episode was over after one step:

        >>> data = jl.Transitions([[0, 1, 1], [0]], [[1, 0], [0]], [[0.0, 1.0], [0.5]])
        >>> data.states.tolist(), data.actions.tolist()
        ([[0, 1, 1], [0, -1, -1]], [[1, 0], [0, -1]])
    """

    __slots__ = ()

    def __new__(cls, states: PyTree, actions: PyTree, rewards: PyTree) -> Self:
        padded = _padded("states", states, -1), _padded("actions", actions, -1)
        return super().__new__(cls, *padded, _padded("rewards", rewards, np.nan))


def _padded(name: str, rows: PyTree, filler: float) -> PyTree:
    """Lists or a DataFrame as an array. JAX also rebuilds pytrees around things that are none."""
    if hasattr(rows, "to_numpy"):
        rows = rows.to_numpy().tolist()
    if not isinstance(rows, Sequence) or isinstance(rows, str) or not rows:
        return rows
    if is_traced(rows):
        return jnp.asarray(rows)
    each = [real_array(f"{name}[{number}]", row) for number, row in enumerate(rows)]
    if any(row.ndim != 1 for row in each):
        return real_array(name, rows)
    longest = max(map(len, each))
    return np.stack([np.append(row, np.full(longest - len(row), filler)) for row in each])


def _aligned(data: Transitions, horizon: int, xp: ModuleType) -> list[RealArray]:
    """The arrays at their full widths, with −1 for each state and action that is absent."""
    arrays = [real_array(f"The data's {name}", x) for name, x in data._asdict().items()]
    shapes = [list(each.shape) for each in arrays]
    count, width = (*shapes[1], 0, 0)[:2]
    if len(shapes[1]) > 2:
        raise InputError("This is a batch of data sets: map over it with jax.vmap.")
    fitting = shapes[0] in ([count, width], [count, width + 1]) and shapes[2] == [count, width]
    if not (fitting and count and 0 < width <= horizon):
        raise InputError(
            f"With one row for each of n ≥ 1 episodes, the data's states must be [n, {horizon + 1}]"
            f" or [n, {horizon}], and its actions and rewards [n, {horizon}]. They are "
            f"{shapes[0]}, {shapes[1]} and {shapes[2]}."
        )
    widths = horizon + 1, horizon, horizon
    arrays = [
        xp.pad(xp.asarray(x, float), ((0, 0), (0, most - x.shape[1])), constant_values=np.nan)
        for x, most in zip(arrays, widths, strict=True)
    ]
    return [*(xp.where(xp.isnan(x), -1, x) for x in arrays[:2]), arrays[2]]


def _rules(
    arrays: list[RealArray], sizes: Sizes, xp: ModuleType
) -> Iterator[tuple[str, RealArray, str]]:
    """For each rule: the array that it is about, where it is broken, and what to say of that."""
    (states, actions, rewards), (_, *counts) = arrays, sizes
    for name, values, count in zip(("states", "actions"), arrays[:2], counts, strict=True):
        wrong = (values % 1 != 0) | (values < -1) | (values >= count)
        yield name, wrong, f"is {{}}, but the model's {name} are 0 to {count - 1}."
    taken = actions >= 0
    yield "actions", ~taken[:, :1], "is absent, so that episode is empty: leave it out."
    gap = "is absent, but its episode goes on: fill it in, or end the episode before it."
    yield "actions", ~taken[:, :-1] & taken[:, 1:], gap
    yield "states", taken & (states[:, :-1] < 0), gap
    yield "rewards", taken & ~xp.isfinite(rewards), "is {}: give each action a finite reward."


def check_logged(data: object, sizes: Sizes) -> None:
    """Raise `InputError` for the first entry that a model lacks. Traced values pass."""
    if not isinstance(data, Transitions):
        raise InputError(
            f"data must be Transitions, not {type(data).__name__}: make them with jl.collect, "
            "jl.Transitions(states, actions, rewards) or jl.read_transitions(table, mdp)."
        )
    if is_traced(data):
        _aligned(data, sizes[0], jnp)
        return
    arrays = _aligned(data, sizes[0], np)
    with np.errstate(invalid="ignore"):
        for name, wrong, message in _rules(arrays, sizes, np):
            if place := first_true(wrong):
                value = arrays[Transitions._fields.index(name)][place]
                where = f"In row {place[0]} of the data, {name}{list(place)} "
                raise InputError(where + message.format(f"{value:.10g}"))
    width = np.shape(data.actions)[1]
    if width < sizes[0] and (arrays[1][:, :width] >= 0).all():
        raise InputError(
            f"Every episode of the data has {width} steps, but the model's horizon is {sizes[0]}: "
            "use that horizon, or if they all ended early, pad each array to full width with -1."
        )


def is_complete(data: Transitions, horizon: int) -> np.bool_ | Array:
    """Whether every episode has all its steps, and unless it is a bandit's, its last state."""
    states, actions, _ = _aligned(data, horizon, jnp if is_traced(data) else np)
    return (actions >= 0).all() & ((states >= 0).all() | (horizon == 1))


def is_valid(data: Transitions, sizes: Sizes) -> Array:
    """Whether `check_logged` would find no entry at fault, for use under `jit`."""
    rules = _rules(_aligned(data, sizes[0], jnp), sizes, jnp)
    return ~jnp.stack([wrong.any() for _, wrong, _ in rules]).any()


def regular(data: Transitions, sizes: Sizes) -> Transitions:
    """At full width and in range. After an early end, states and actions are −1 and rewards 0."""
    states, actions, rewards = _aligned(data, sizes[0], jnp)
    taken = actions >= 0
    states = jnp.where(jnp.pad(taken, ((0, 0), (1, 0)), constant_values=True), states, -1)
    states = states.at[:, -1].max(0)  # whatever it is, its value is 0
    states, actions = jnp.clip(states, -1, sizes[1] - 1), jnp.clip(actions, -1, sizes[2] - 1)
    return Transitions(jnp.int32(states), jnp.int32(actions), as_real(jnp.where(taken, rewards, 0)))
