"""Models from tables of transitions, rewards and features, with named states and actions."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.inputs import real_array, some
from jaxlinrl.envs.io import csv_columns as columns
from jaxlinrl.envs.io.csv_pairs import read_features, read_rewards
from jaxlinrl.envs.io.csv_tables import Sheet, Source
from jaxlinrl.envs.io.dynamics import Dynamics, with_end
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.structure import tabulated

_COLUMNS = ("state", "action", "next_state", "probability")
_ENDINGS = ("terminated", "terminal", "done", "is_terminated", "is_terminal", "is_done")
_OPTIONAL = ("reward", "stage", "idoutcome")
_DATA_SET = " For a labelled data set, use envs.from_dataset, or the option label=COLUMN."


def from_csv(
    transitions: Source,
    features: Any = None,
    horizon: int | None = None,
    initial: Any = None,
    reward_noise: Any = 0.0,
    *,
    normalize: bool = False,
    rewards: Source = None,
    outcome: Any = None,
    discount: Any = 1.0,
) -> MDP:
    """A model from tables, each a path or a DataFrame. Names are ordered, s2 before s10.

    Names are compared exactly, but 1.0 is 1. Whatever is renormalised or filled in is reported as
    a warning. The other arguments are those of `from_arrays`.

    Args:
        transitions: A table of state, action, next_state, probability and reward, and optionally
            stage, done and idoutcome. A state with no rows absorbs; one with fewer actions repeats
            its first.
        features: A table of state, action, optionally stage, and one column for each feature; or
            an array. One-hot by default.
        horizon: H. Needed unless the transitions or the rewards have stages.
        initial: The start state's name, or a mapping of names to probabilities. By default,
            uniform on the states that have rows at the first stage.
        normalize: Whether to scale a table's features into the unit ball, rather than refuse them.
        rewards: A table of reward by any of stage, state, action and next_state, in place of the
            transitions' own column.
        outcome: The idoutcome of the model to read, needed where there are several.
    """
    table = Sheet(transitions, _COLUMNS, *_OPTIONAL, *_ENDINGS, advice=_DATA_SET)
    if rewards is None and "reward" not in table.columns:
        raise InputError(f"{table.path} lacks reward: add it, or give a table of it as rewards=.")
    payments = None if rewards is None else Sheet(rewards, ["reward"], *_COLUMNS, *_OPTIONAL)
    if outcome is not None and not any(x and "idoutcome" in x.columns for x in (table, payments)):
        raise InputError(f"{table.path} has no column idoutcome, so leave out outcome=.")
    if isinstance(features, str | os.PathLike) or hasattr(features, "to_csv"):
        features = functools.partial(read_features, features, normalize=normalize)
    return _read(table, payments, horizon, initial, outcome).model(features, reward_noise, discount)


def _read(
    table: Sheet, payments: Sheet | None, horizon: Any, initial: Any, outcome: Any
) -> Dynamics:
    ending = [name for name in _ENDINGS if name in table.columns][:1]
    table.read_only(*_COLUMNS, *_OPTIONAL, *ending or ["done"])
    if "idoutcome" in table.columns:
        columns.keep_outcome(table, outcome, "state", "action")
    chance, paid = table.numbers("probability"), [] if payments else [table.numbers("reward")]
    states, (s, following) = columns.read_names(table, "state", "next_state")
    actions, (a,) = columns.read_names(table, "action")
    _check_spelling(table, states, s, a)
    _check_spelling(table, actions, a, s)
    ends = table.flags(*ending) if ending else np.zeros(len(s), bool)
    table.refuse((following < 0) & ~ends & (chance != 0), "next_state is blank: fill it in.")
    stage, stages = columns.read_stages(table, horizon)
    staged = "stage" in table.columns
    horizon = stages if staged else horizon
    check_model_size(table.path, stages * len(states) * len(actions))
    chance = columns.normalized(table, chance, (stage * len(states) + s) * len(actions) + a)
    stage, s, a, following, chance, ends, *paid = (
        column[chance > 0] for column in (stage, s, a, following, chance, ends, *paid)
    )
    reward = np.array(paid)
    if payments:
        names: Any = {"state": states, "action": actions, "next_state": states}
        moves = stage if staged else None, s, a, following
        reward = read_rewards(payments, names, horizon, outcome, moves)
        horizon = len(reward) if horizon is None and "stage" in payments.columns else horizon
    if horizon is None:
        raise InputError(f"{table.path} has no stages, so give the horizon, as in horizon=10.")

    # An episode can end in a state that neither pays nor leads on. Others end in an added one.
    busy = np.isin(following, s[(following != s) | reward.any(0)])
    redirected = ends & (busy | (following < 0))
    if added := bool(redirected.any()):
        following, states = np.where(redirected, len(states), following), with_end(states)
    pairs = len(states), len(actions)
    check_model_size(table.path, len(reward) * len(states) * len(actions))
    kernel = tabulated(table.path, (stages, *pairs, len(states)), (stage, s, a, following), chance)
    means = np.zeros((max(stages, len(reward)), *pairs))
    np.add.at(means, (stage + np.arange(len(reward))[:, None], s, a), chance * reward)

    start = _start(initial, states, np.isin(np.arange(len(states)), s[stage == 0]))
    entered = np.zeros((stages + 1, len(states)), bool)
    entered[0], entered[stage[~ends] + 1, following[~ends]] = start > 0, True
    return Dynamics.of(
        *(table.path, kernel, means, entered[:-1] if stages > 1 else entered.any(0)),
        initial=start,
        horizon=whole_number("horizon", horizon),
        state_names=states,
        action_names=actions,
        added_end=added,
    )


def _check_spelling(table: Sheet, names: Any, own: np.ndarray, other: np.ndarray) -> None:
    """Refuse two states that look alike unless they share an action, and likewise two actions."""
    for pair in columns.lookalikes(names, by_value=True):
        if not np.intersect1d(*(other[own == names.index(name)] for name in pair)).size:
            mend = "spell them alike, or rename one"
            raise InputError(f"{table.path}: {some(pair)} may be one name: {mend}.")


def _start(initial: Any, states: tuple[str, ...], acting: np.ndarray) -> np.ndarray:
    if initial is None:
        return acting / max(acting.sum(), 1)
    chances = initial.items() if isinstance(initial, Mapping) else [(initial, 1)]
    if any(np.asarray(name, object).ndim or real_array("initial", x).ndim for name, x in chances):
        raise InputError("initial must be a state's name, or a mapping of names to probabilities.")
    start = np.zeros(len(states))
    for name, chance in chances:
        start[columns.find(name, states, "The model has no start state")] += chance
    return start
