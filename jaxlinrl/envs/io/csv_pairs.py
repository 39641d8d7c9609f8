"""Tables about the states and actions of a known model: its features, its rewards, or a policy."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.given import first_true
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.features import normalize_features
from jaxlinrl.envs.inputs import some
from jaxlinrl.envs.io.csv_tables import Sheet, Source, find, plain, read_indices, read_names
from jaxlinrl.envs.io.dynamics import Dynamics
from jaxlinrl.envs.mdp import MDP

_ROUNDING = 0.0005 + 1e-12
"""The most that rounding to three decimals moves a number."""
Named = Mapping[str, Sequence[str]]
"""The names that each column may hold."""
Moves = tuple[np.ndarray | None, np.ndarray, np.ndarray, np.ndarray]
"""`[n]` each: stages, or None for every stage; and places of states, actions and next states."""


def labels_of(mdp: MDP | Dynamics) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of its states and of its actions, which are numbers if it has none."""
    states, actions = (tuple(map(str, range(size))) for size in mdp.stage_rewards.shape[1:])
    return mdp.state_names or states, mdp.action_names or actions


def _locate(
    table: Sheet, names: Named, horizon: int | None, values: np.ndarray, clash: str
) -> np.ndarray:
    """The row for each stage and each name in these columns, or −1.

    A column that the table lacks gives an axis of length 1. Rows may repeat if their `values` do.
    """
    stage, stages = read_stages(table, horizon)
    places, shape = [stage], [stages]
    for column, known in names.items():
        given = column in table.columns
        places.append(read_indices(table, column, known) if given else 0 * stage)
        shape.append(len(known) if given else 1)
    check_model_size(table.path, np.prod(shape, dtype=float) * values[0].size)
    rows = np.full(shape, -1)
    rows[tuple(places)] = np.arange(len(values))
    differ = (values != values[last := rows[tuple(places)]]).reshape(len(values), -1).any(1)
    table.refuse(differ, f"row {table.row_numbers[last[differ.argmax()]]} {clash}: keep one.")
    return rows


def read_rewards(
    table: Sheet, names: Named, horizon: int | None, outcome: object, moves: Moves
) -> np.ndarray:
    """`[T, n]`: the rewards of n transitions. T is 1 if the transitions have stages."""
    if not table.columns.keys() & names:
        raise InputError(f"{table.path} must have a column state, action or next_state too.")
    table.read_only(*names, "stage", "reward", "idoutcome")
    if "idoutcome" in table.columns:
        keep_outcome(table, outcome, *names)
    values = table.numbers("reward")
    grid = _locate(table, names, horizon, values, "gives another reward for the same")
    stage, *places = moves
    index = np.arange(len(grid))[:, None] if stage is None else stage[None], *places
    rows = grid[tuple(place % size for place, size in zip(index, grid.shape, strict=True))]
    if "next_state" in table.columns:
        rows = np.where(places[2] < 0, -1, rows)
    if "state" in table.columns:
        idle = ~np.isin(read_indices(table, "state", names["state"]), places[0])
        mend = "Give it some, or list rewards by next_state to pay on arrival"
        message = f"{{!r}} has no transitions, so this reward would never be paid. {mend}."
        table.refuse(idle & np.isfinite(values) & (values != 0), message, "state")
    if missing := int((rows < 0).any(0).sum()):
        table.notice(f"{missing} of {rows.shape[1]} transitions have no reward here, and pay 0.")
    return np.where(rows < 0, 0, values[rows])


def read_features(path: Source, mdp: MDP | Dynamics, normalize: bool) -> np.ndarray:
    """A table's features for a model. Its states and actions are numbers if they have no names."""
    table = Sheet(path, ("state", "action"), "stage")
    is_model = "next_state" in map(plain, table.columns)
    if is_model or not (columns := table.others("state", "action", "stage")):
        raise InputError(f"{table.path} must have state, action and one column for each feature.")
    values = np.column_stack([table.numbers(column) for column in columns])
    states, actions = labels_of(mdp)
    names = {"state": states, "action": actions}
    rows = _locate(table, names, mdp.horizon, values, "gives this pair other features")
    each = " at each stage" * (len(rows) > 1)
    own = mdp.stand_ins if isinstance(mdp, Dynamics) else range(len(actions))
    rows, stand_ins = np.broadcast_arrays(rows, own)
    borrowed = np.take_along_axis(rows, np.maximum(stand_ins, 0), -1)
    rows = np.where(rows >= 0, rows, borrowed)
    if at := first_true((rows < 0) & (stand_ins >= 0)):
        pair = f"state {states[at[1]]!r} and action {actions[at[2]]!r}"
        raise InputError(f"{table.path} has no row for {pair}: add one{each}.")
    features = np.where(rows[..., None] >= 0, _in_unit_ball(table, values, normalize)[rows], 0)
    return features[0] if (features == features[:1]).all() else features


def _in_unit_ball(table: Sheet, values: np.ndarray, normalize: bool) -> np.ndarray:
    if (norm := (norms := np.linalg.norm(values, axis=-1)).max()) <= 1 + 1e-10:
        return values
    if not normalize and norm > 1 + _ROUNDING * values.shape[1] ** 0.5:
        mend = "set normalize=true to divide all features by that"
        table.refuse(norms == norm, f"the features have norm {norm:.6g}, above 1: {mend}.")
    table.notice(f"divided all features by their largest norm, {norm:.6g}.")
    return np.asarray(normalize_features(values))


def read_policy(path: Source, mdp: MDP) -> np.ndarray:
    """`[H, S]` actions, from a table of state, action and optionally stage."""
    table = Sheet(path, ("state", "action"), "stage")
    table.read_only("state", "action", "stage")
    states, actions = labels_of(mdp)
    chosen = read_indices(table, "action", actions)
    rows = _locate(table, {"state": states}, mdp.horizon, chosen, "gives this state another action")
    policy = np.where(rows < 0, -1, chosen[rows])
    moves = [array for array in mdp.transitions if array.shape[1:3] == (mdp.states, mdp.actions)]
    for array in map(np.asarray, (mdp.stage_rewards, *moves)):
        matters = (array != array[:, :, :1]).reshape(*array.shape[:2], -1).any(-1)
        if at := first_true((policy < 0) & matters):
            state = states[at[1]]
            raise InputError(f"{table.path} lacks the action of state {state!r}: add its row.")
    return np.broadcast_to(np.maximum(policy, 0), (mdp.horizon, mdp.states))


def keep_outcome(table: Sheet, outcome: object, *columns: str) -> None:
    """Keep the rows of one `idoutcome`. `columns` say what a row is about."""
    names, (listed,) = read_names(table, "idoutcome")
    if outcome is None and len(names) > 1:
        mend = "pick one with outcome=. If together they make one model, call it '#idoutcome'"
        raise InputError(f"{table.path} has a model for each idoutcome, {some(names)}: {mend}.")
    chosen = 0 if outcome is None else find(outcome, names, f"{table.path} has no idoutcome")
    about = [read_names(table, column)[1][0] for column in columns if column in table.columns]
    rows = np.column_stack([read_stages(table, None)[0], *about])
    group, kept = np.unique(rows, axis=0, return_inverse=True)[1].ravel(), listed == chosen
    lacking = ~np.isin(group, group[kept])
    table.refuse(lacking, f"idoutcome {names[chosen]} has no such row: add it.")
    table.rows, table.row_numbers = table.rows[kept], table.row_numbers[kept]


def read_stages(table: Sheet, horizon: int | None) -> tuple[np.ndarray, int]:
    """Each row's stage, from 0, and how many stages there are: 1 without a stage column."""
    if "stage" not in table.columns:
        return np.zeros(len(table.rows), int), 1
    distinct, stage = np.unique(table.numbers("stage"), return_inverse=True)
    if at := first_true(distinct != np.arange(len(distinct)) + (start := distinct[0] != 0)):
        message = f"is {{}}, but no row has stage {at[0] + start}: count them from 0 or 1."
        table.refuse(stage == at[0], message, "stage")
    if horizon is not None and whole_number("horizon", horizon) != len(distinct):
        cause = f"{len(distinct)} stages, but the horizon is {horizon}"
        raise InputError(f"{table.path} has {cause}: make them equal.")
    return stage, len(distinct)
