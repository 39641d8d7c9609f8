"""Models from CSV tables of transitions and of features, with named states and actions."""

import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.memory import check_model_size
from jaxlinrl.envs.arrays import from_arrays, real_array, with_features, with_noise
from jaxlinrl.envs.csv_tables import Table, natural_order
from jaxlinrl.envs.features import normalize_features, one_hot_features
from jaxlinrl.envs.mdp import MDP

Path = str | os.PathLike

_COLUMNS = ("state", "action", "next_state", "probability", "reward")
_ROUNDING = 0.0005 + 1e-12
"""The most that rounding to three decimals moves a number."""


def from_csv(
    transitions: Path,
    features: Path | None = None,
    horizon: int | None = None,
    initial: Any = None,
    reward_noise: float = 0.0,
    *,
    normalize: bool = False,
) -> MDP:
    """A model from tables. States, actions and features are ordered by name, s2 before s10.

    Whatever is renormalised or filled in is reported as a warning.

    Args:
        transitions: A table of state, action, next_state, probability and reward, and optionally
            stage. A state with no rows absorbs; one with fewer actions repeats its first.
        features: A table of state, action, optionally stage, and one column for each feature.
            One-hot by default.
        horizon: H. Needed unless the transitions have stages.
        initial: The start state's name, or a mapping of names to probabilities. By default,
            uniform on the states that have rows at the first stage.
        reward_noise: The standard deviation of Gaussian noise on observed rewards.
        normalize: Whether to scale the features into the unit ball, rather than refuse them.
    """
    mdp, stand_ins = read_transitions(transitions, horizon, initial)
    if features is None:
        made = one_hot_features(mdp.states, mdp.actions)
    else:
        made = read_features(features, mdp, stand_ins, normalize)
    return with_noise(with_features(mdp, made), reward_noise)


def read_transitions(path: Path, horizon: int | None, initial: Any) -> tuple[MDP, np.ndarray]:
    """The model with one feature that is 0, and stand-ins `[T, S, A]`.

    An action's stand-in is the one whose rows it uses: itself, another, or −1 if the state absorbs.
    """
    table = Table(path, _COLUMNS)
    if ignored := [name for name in table.columns if name not in (*_COLUMNS, "stage")]:
        _notice(table, f"ignored the columns {_some(ignored)}.")
    states, actions = _names(table, "state", "next_state"), _names(table, "action")
    stage, stages = _stages(table, horizon)
    if horizon is None and "stage" not in table.columns:
        raise InputError(
            f"{table.path} has no stage column, so give the horizon, as in horizon=10."
        )
    shape = stages, len(states), len(actions)
    check_model_size(table.path, stages * len(states) ** 2 * len(actions), "Use envs.from_factors")
    pair = stage, _indices(table, "state", states), _indices(table, "action", actions)
    chance, reward = table.numbers("probability", "reward").T
    chance = _normalized(table, chance, np.ravel_multi_index(pair, shape))

    moves, rewards = np.zeros((*shape, len(states))), np.zeros(shape)
    np.add.at(moves, (*pair, _indices(table, "next_state", states)), chance)
    np.add.at(rewards, pair, chance * reward)
    listed = moves.any(-1)
    stand_ins = np.where(listed, np.arange(len(actions)), listed.argmax(-1, keepdims=True))
    acting = listed.any(-1)
    h, s, a = np.nonzero(~listed & acting[..., None])
    moves[h, s, a], rewards[h, s, a] = (
        moves[h, s, stand_ins[h, s, a]],
        rewards[h, s, stand_ins[h, s, a]],
    )
    if len(s):
        fewer = _some([states[i] for i in np.unique(s)])
        _notice(table, f"states that lack an action repeat their first one: {fewer}.")
    h, s = np.nonzero(~acting)
    moves[h, s, :, s], stand_ins[h, s] = 1, -1
    start = _start(initial, states, acting[0])
    entered = np.vstack([start > 0, np.einsum("hsat,hs->ht", moves, acting) > 0])
    stuck = (entered[:-1] if stages > 1 else entered.any(0, keepdims=True)) & ~acting
    if stuck.any():
        ends = _some([states[i] for i in np.flatnonzero(stuck.any(0))])
        _notice(table, f"states with no rows of their own absorb, with no reward: {ends}.")

    kept = slice(None) if "stage" in table.columns else 0
    mdp = from_arrays(np.zeros((*shape[1:], 1)), moves[kept], rewards[kept], horizon, start)
    return dataclasses.replace(mdp, state_names=states, action_names=actions), stand_ins


def read_features(path: Path, mdp: MDP, stand_ins: Any, normalize: bool) -> np.ndarray:
    """A table's features for a model. Its states and actions are numbers if they have no names."""
    table = Table(path, ("state", "action"))
    columns = sorted(table.columns.keys() - {"state", "action", "stage"}, key=natural_order)
    if not columns or "next_state" in columns:
        raise InputError(f"{table.path} must have state, action and one column for each feature.")
    states = mdp.state_names or tuple(map(str, range(mdp.states)))
    actions = mdp.action_names or tuple(map(str, range(mdp.actions)))
    stage, stages = _stages(table, mdp.horizon)
    check_model_size(table.path, stages * mdp.states * mdp.actions * len(columns))
    pairs = zip(
        stage, _indices(table, "state", states), _indices(table, "action", actions), strict=True
    )
    values = table.numbers(*columns)
    rows = np.full((stages, mdp.states, mdp.actions), -1)
    for index, pair in enumerate(pairs):
        if rows[pair] >= 0 and (values[index] != values[rows[pair]]).any():
            first = table.row_numbers[rows[pair]]
            raise table.error(index, f"row {first} gives this pair other features: keep one.")
        rows[pair] = index

    if stand_ins is None:
        stand_ins = np.arange(mdp.actions)
    rows, stand_ins = np.broadcast_arrays(rows, stand_ins)
    borrowed = np.take_along_axis(rows, np.maximum(stand_ins, 0), -1)
    rows = np.where(rows >= 0, rows, borrowed)
    for _, s, a in np.argwhere((rows < 0) & (stand_ins >= 0)):
        each = " at each stage" if stages > 1 else ""
        raise InputError(
            f"{table.path} has no row for state {states[s]!r} and action {actions[a]!r}: "
            f"add one{each}."
        )
    features = np.where(rows[..., None] >= 0, _in_unit_ball(table, values, normalize)[rows], 0)
    return features[0] if (features == features[:1]).all() else features


def _notice(table: Table, message: str) -> None:
    warnings.warn(f"{table.path}: {message}", stacklevel=4)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def _names(table: Table, *columns: str) -> tuple[str, ...]:
    """The names in some columns. Two that differ only in letter case may be a slip, or may not."""
    seen: dict[str, str] = {}
    for column in columns:
        for index, name in enumerate(table.texts(column)):
            if (other := seen.setdefault(name.casefold(), name)) != name:
                raise table.error(
                    index,
                    f"{column} {name!r} differs from {other!r} only in letter case: "
                    "spell them alike, or rename one.",
                )
    return tuple(sorted(seen.values(), key=lambda name: (natural_order(name), name)))


def _indices(table: Table, column: str, names: Sequence[str]) -> np.ndarray:
    places = {name.casefold(): place for place, name in enumerate(names)}
    places |= {name: place for place, name in enumerate(names)}
    found = [places.get(name, places.get(name.casefold())) for name in table.texts(column)]
    if None in found:
        index = found.index(None)
        name = table.texts(column)[index]
        raise table.error(index, f"the model has no {column} {name!r}: it has {_some(names)}.")
    return np.array(found)


def _stages(table: Table, horizon: int | None) -> tuple[np.ndarray, int]:
    """Each row's stage, from 0, and how many stages there are: 1 without a stage column."""
    if "stage" not in table.columns:
        return np.zeros(len(table.rows), int), 1
    stage = table.numbers("stage")[:, 0]
    distinct = np.unique(stage)
    expected = (distinct[0] != 0) + np.arange(len(distinct))
    for wrong, due in zip(distinct, expected, strict=True):
        if wrong != due:
            message = f"stage is {wrong:g}, but no row has stage {due}: count them from 0 or 1."
            raise table.error(int(np.argmax(stage == wrong)), message)
    if horizon is not None and whole_number("horizon", horizon) != len(distinct):
        raise InputError(
            f"{table.path} has {len(distinct)} stages, but the horizon is {horizon}: "
            "make them equal."
        )
    return (stage - distinct[0]).astype(int), len(distinct)


def _normalized(table: Table, chance: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """Probabilities that sum to 1 for each pair, if rounding explains why they did not."""
    for index in np.flatnonzero((chance < 0) | (chance > 1 + 1e-9)):
        raise table.error(index, f"probability is {chance[index]:g}: use a value from 0 to 1.")
    sums, counts = np.bincount(pair, chance)[pair], np.bincount(pair)[pair]
    errors = np.abs(sums - 1)
    for index in np.flatnonzero(errors > np.minimum(counts * _ROUNDING, 0.05)):
        rows = [str(table.row_numbers[i]) for i in np.flatnonzero(pair == pair[index])]
        state, action = table.texts("state")[index], table.texts("action")[index]
        raise table.error(
            index,
            f"the probabilities of state {state!r} and action {action!r} sum to {sums[index]:.6g} "
            f"(rows {', '.join(rows[:8])}{', …' * (len(rows) > 8)}). Rounding to three decimals "
            "does not explain that: make them sum to 1.",
        )
    if errors.max() > 1e-9:
        worst, changed = int(errors.argmax()), len(np.unique(pair[errors > 1e-9]))
        _notice(
            table,
            f"renormalised the rounded probabilities of {changed} of {len(np.unique(pair))} "
            f"state-actions. The furthest from 1, at row {table.row_numbers[worst]}, "
            f"summed to {sums[worst]:.10g}.",
        )
    return chance / sums


def _in_unit_ball(table: Table, values: np.ndarray, normalize: bool) -> np.ndarray:
    norms = np.linalg.norm(values, axis=-1)
    longest = int(norms.argmax())
    if norms[longest] <= 1 + 1e-10:
        return values
    if not normalize and norms[longest] > 1 + _ROUNDING * values.shape[1] ** 0.5:
        raise table.error(
            longest,
            f"the features have norm {norms[longest]:.6g}, but ‖φ‖ ≤ 1 is assumed: "
            "set normalize=true to divide all features by that.",
        )
    row = table.row_numbers[longest]
    _notice(table, f"divided all features by {norms[longest]:.6g}, the norm at row {row}.")
    return normalize_features(values)


def _start(initial: Any, states: tuple[str, ...], acting: np.ndarray) -> np.ndarray:
    if initial is None:
        return acting / acting.sum()
    start = np.zeros(len(states))
    for name, chance in initial.items() if isinstance(initial, Mapping) else [(initial, 1)]:
        if str(name) not in states:
            raise InputError(f"The model has no start state {name!r}: it has {_some(states)}.")
        start[states.index(str(name))] = real_array("initial", chance)
    return start
