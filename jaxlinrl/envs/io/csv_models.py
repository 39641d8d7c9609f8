"""Models from tables of transitions, rewards and features, with named states and actions."""

import functools
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.given import real_array
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.inputs import some
from jaxlinrl.envs.io.csv_pairs import keep_outcome, read_features, read_rewards, read_stages
from jaxlinrl.envs.io.csv_tables import (
    Sheet,
    Source,
    find,
    is_table,
    lookalikes,
    misses_one,
    read_names,
)
from jaxlinrl.envs.io.dynamics import Dynamics, TableFeatures, with_end
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.structure import tabulated

_COLUMNS = ("state", "action", "next_state", "probability")
ENDINGS = ("terminated", "terminal", "done", "is_terminated", "is_terminal", "is_done")
_OPTIONAL = ("reward", "stage", "idoutcome")
_DATA_SET = " For a labelled data set, use envs.from_dataset, or the option label=COLUMN."
Start = str | float | Mapping[str, float] | Mapping[int, float] | None


def from_csv(
    transitions: Source,
    features: Source | TableFeatures = None,
    horizon: int | None = None,
    initial: Start = None,
    reward_noise: ArrayLike = 0.0,
    *,
    normalize: bool = False,
    rewards: Source | None = None,
    outcome: str | float | None = None,
    discount: ArrayLike = 1.0,
) -> MDP:
    """A model from tables with named states and actions. Each is a file's path or a DataFrame.

    A state-action's mean reward is that of its rows, weighted by probability. States, actions and
    features are ordered by name, `s2` before `s10`. Names are compared exactly, but `1.0` is `1`.
    Whatever is renormalised, filled in or passed over is reported as a warning.

    Args:
        transitions: A row for each outcome: `state`, `action`, `next_state`, `probability` and
            `reward`, and optionally `stage`, `done` and `idoutcome`. A state with no rows absorbs,
            and one with fewer actions repeats its first.
        features: A table of `state`, `action`, optionally `stage`, and a column for each feature;
            or an array `[S, A, d]`. One-hot by default.
        horizon: H. Needed unless the transitions or the rewards have stages.
        initial: The start state's name, or a mapping of names to probabilities. By default,
            uniform on the states that have rows at the first stage.
        reward_noise: As for `from_arrays`.
        normalize: Scale a table's features into the unit ball, rather than refuse them.
        rewards: A table of `reward` by any of `stage`, `state`, `action` and `next_state`, in
            place of the transitions' own column. A transition that it leaves out pays 0.
        outcome: The `idoutcome` of the model to read, needed where there are several.
        discount: As for `from_arrays`.

    Returns:
        The model, with its `state_names` and `action_names`.

    Raises:
        InputError: If a table is malformed or could mean two models. The message names the row.

    Examples:
        >>> import pandas as pd
        >>> rows = [("new", "run", "old", 1, 1.0), ("old", "run", "old", 1, 0.5)]
        >>> columns = ["state", "action", "next_state", "probability", "reward"]
        >>> mdp = jl.envs.from_csv(pd.DataFrame(rows, columns=columns), horizon=3)
        >>> dict(zip(mdp.state_names, jl.solve(mdp).v.tolist()[0]))
        {'new': 2.0, 'old': 1.5}
    """
    table = Sheet(transitions, _COLUMNS, *_OPTIONAL, *ENDINGS, advice=_DATA_SET)
    if rewards is None and "reward" not in table.columns:
        raise InputError(f"{table.path} lacks reward: add it, or give a table of it as rewards=.")
    payments = None if rewards is None else Sheet(rewards, ["reward"], *_COLUMNS, *_OPTIONAL)
    if outcome is not None and not any(x and "idoutcome" in x.columns for x in (table, payments)):
        raise InputError(f"{table.path} has no column idoutcome, so leave out outcome=.")
    if is_table(features):
        features = functools.partial(read_features, features, normalize=normalize)
    dynamics = _read(table, payments, horizon, initial, outcome)
    return dynamics.model(cast(TableFeatures, features), reward_noise, discount)


def _read(
    table: Sheet, payments: Sheet | None, horizon: int | None, initial: Start, outcome: object
) -> Dynamics:
    ending = [name for name in ENDINGS if name in table.columns][:1]
    table.read_only(*_COLUMNS, *_OPTIONAL, *ending or ["done"])
    if "idoutcome" in table.columns:
        keep_outcome(table, outcome, "state", "action")
    chance, paid = table.numbers("probability"), [] if payments else [table.numbers("reward")]
    states, (s, following) = read_names(table, "state", "next_state")
    actions, (a,) = read_names(table, "action")
    _check_spelling(table, states, s, a)
    _check_spelling(table, actions, a, s)
    ends = table.flags(*ending) if ending else np.zeros(len(s), bool)
    table.refuse((following < 0) & ~ends & (chance != 0), "next_state is blank: fill it in.")
    stage, stages = read_stages(table, horizon)
    staged = "stage" in table.columns
    horizon = stages if staged else horizon
    check_model_size(table.path, stages * len(states) * len(actions))
    chance = _normalized(table, chance, (stage * len(states) + s) * len(actions) + a)
    stage, s, a, following, chance, ends, *paid = (
        column[chance > 0] for column in (stage, s, a, following, chance, ends, *paid)
    )
    reward = np.array(paid)
    if payments:
        names = {"state": states, "action": actions, "next_state": states}
        places = stage if staged else None, s, a, following
        reward = read_rewards(payments, names, horizon, outcome, places)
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
    moves = tabulated(table.path, (stages, *pairs, len(states)), (stage, s, a, following), chance)
    means = np.zeros((max(stages, len(reward)), *pairs))
    np.add.at(means, (stage + np.arange(len(reward))[:, None], s, a), chance * reward)

    start = _start(initial, states, np.isin(np.arange(len(states)), s[stage == 0]))
    entered = np.zeros((stages + 1, len(states)), bool)
    entered[0], entered[stage[~ends] + 1, following[~ends]] = start > 0, True
    horizon = whole_number("horizon", horizon)
    dynamics = Dynamics(means, moves, start, horizon, states, actions, added)
    return dynamics.filled(table.path, entered[:-1] if stages > 1 else entered.any(0))


def _check_spelling(table: Sheet, names: Sequence[str], own: np.ndarray, other: np.ndarray) -> None:
    """Refuse two states that look alike unless they share an action, and likewise two actions."""
    for pair in lookalikes(names, by_value=True):
        if not np.intersect1d(*(other[own == names.index(name)] for name in pair)).size:
            mend = "spell them alike, or rename one"
            raise InputError(f"{table.path}: {some(pair)} may be one name: {mend}.")


def _start(initial: Start, states: tuple[str, ...], acting: np.ndarray) -> np.ndarray:
    if initial is None:
        return np.asarray(acting / max(acting.sum(), 1))
    chances = initial.items() if isinstance(initial, Mapping) else [(initial, 1)]
    if any(np.asarray(name, object).ndim or real_array("initial", x).ndim for name, x in chances):
        raise InputError("initial must be a state's name, or a mapping of names to probabilities.")
    start = np.zeros(len(states))
    for name, chance in chances:
        start[find(name, states, "The model has no start state")] += chance
    return start


def _normalized(table: Sheet, chance: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """Probabilities that sum to 1 for each pair, if rounding explains why they did not, or to 0."""
    table.refuse((chance < 0) | (chance > 1 + 1e-9), "is {}: use 0 to 1.", "probability")
    sums = np.bincount(pair, chance)[pair]
    if (wrong := misses_one(chance, pair) & (sums != 0)).any():
        rows = some(table.row_numbers[pair == pair[wrong][0]].tolist())
        state, action = (table.cells(column)[wrong][0] for column in ("state", "action"))
        cause = f"the probabilities of {state!r} and {action!r} sum to {sums[wrong][0]:.8g}"
        mend = "a row is lost or misspelt, or needs more digits"
        table.refuse(wrong, f"{cause} (rows {rows}): {mend}.")
    sums[sums == 0] = 1
    if (errors := np.abs(sums - 1)).max() > 1e-9:
        worst = f"row {table.row_numbers[errors.argmax()]}, summed to {sums[errors.argmax()]:.10g}"
        table.notice(f"renormalised rounded probabilities. The furthest from 1, at {worst}.")
    return np.asarray(chance / sums)
