"""Models from transition tables in the form that Gymnasium's toy-text environments have."""

import inspect
import math
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError, unknown, whole_number
from jaxlinrl._base.given import ROW_SUM_TOLERANCE, RealArray, first_true
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.io.arrays import start_rows
from jaxlinrl.envs.io.dynamics import Dynamics, Names, TableFeatures, with_end
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.structure import tabulated

_FORM = "P[s][a] must be a list of (probability, next state, reward, terminated)"
_PASSIVE = {"Wrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker"}
_PASSIVE |= {"RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"}
_COLUMNS = np.dtype("i4, i4, f8, i4, f8, ?")
Places = dict[object, int]
"""The number of each state or action, by its key in the table."""
Outcome = tuple[float, int, float, bool]


def make_environment(name: str, arguments: dict[str, Any], others: Sequence[str] = ()) -> object:
    """`gymnasium.make(name, **arguments)`, with its failures as `InputError`.

    `others` are the caller's own options, which an argument may be a mistyping of.
    """
    try:
        import gymnasium
    except ImportError:
        raise InputError("Gymnasium is not installed: pip install gymnasium.") from None
    try:
        return gymnasium.make(name, **arguments)
    except (gymnasium.error.Error, ImportError, LookupError, TypeError, ValueError) as error:
        for key in arguments:
            if f"unexpected keyword argument '{key}'" in str(error):
                own = inspect.signature(type(gymnasium.make(name).unwrapped)).parameters
                raise unknown(f"option of {name}:", key, [*others, *own]) from None
        cause = str(error).split(" was raised from")[0]
        given = f" with {arguments}" if arguments else ""
        raise InputError(f"Gymnasium cannot make {name}{given}: {cause}") from None


def from_gymnasium(
    env: object,
    horizon: int | None = None,
    features: TableFeatures = None,
    initial: ArrayLike | None = None,
    reward_noise: ArrayLike = 0.0,
    *,
    discount: ArrayLike = 1.0,
) -> MDP:
    """The model of a table of outcomes, as Gymnasium's toy-text environments have.

    `P[s][a]` lists outcomes as (probability, next state, reward, terminated). Keys other than
    0, 1, … become names. A state that lacks an action repeats its first.

    A state in which episodes end absorbs, with no further reward. If the table also passes through
    such a state without ending, or ends in no state of its own (−1, say), one state is added
    instead, last, in which all episodes end.

    Args:
        env: The table; an environment or wrapper that has one; or an environment's name, which
            needs the `gymnasium` extra. `TransformReward`, `ClipReward` and `TimeLimit` are
            followed.
        horizon: H, at most the time limit. By default a limit that you set, or else 20.
        features: `[S, A, d]` or `[H, S, A, d]`. One-hot by default. An added state's are 0 if they
            are left out.
        initial: The start state, or `[S]` probabilities. By default the environment's
            `initial_state_distrib` or `isd`; a bare table starts uniformly.
        reward_noise: As for `from_arrays`.
        discount: As for `from_arrays`.

    Returns:
        The model, in the compact forms that fit it.

    Raises:
        InputError: If there is no table or no start, an entry is malformed, or a wrapper changes
            something that the table does not show.

    Examples:
        Each step pays 1, and ends the episode with probability 1/2:

        >>> table = {0: {0: [(0.5, 0, 1.0, True), (0.5, 0, 1.0, False)]}}
        >>> jl.solve(jl.envs.from_gymnasium(table, horizon=3)).v.tolist()[0]
        [1.75, 0.0]
    """
    env = make_environment(env, {}) if isinstance(env, str) else env
    source, given, own_start, layers = _find_table(env)
    table = {s: _by_key(f"P[{s!r}]", entry) for s, entry in _by_key("P", given).items()}
    (state_of, state_names), (action_of, action_names) = (
        _numbered(keys) for keys in (table, [a for entry in table.values() for a in entry])
    )
    s, a, chance, following, reward, ends = _outcomes(table, state_of, action_of)
    for wrapper in layers[1:]:
        reward = _rewards_of(wrapper, reward)
    states, actions = len(state_of), len(action_of)
    check_model_size(source, states * actions)
    if initial is None and own_start is None and hasattr(env, "reset"):
        raise InputError(f"{source} has no initial_state_distrib or isd: give its start, initial=.")
    if np.isscalar(initial) and initial in state_of:
        initial = np.arange(states) == state_of[initial]
    start = start_rows(own_start if initial is None else initial, states)

    absorbing = np.isin(np.arange(states), following[ends])
    live = _visited(start, s[~ends], following[~ends])
    idle = ~np.isin(np.arange(states), s[(following != s) | (reward != 0)])
    if added := bool((live & absorbing & ~idle).any() or (following < 0).any()):
        following, absorbing = np.where(ends, states, following), np.arange(states + 1) == states
        start, states = np.pad(start, ((0, 0), (0, 1))), states + 1

    rewards = np.zeros((states, actions))
    np.add.at(rewards, (s, a), chance * reward)
    rewards[absorbing] = 0
    end, each = np.nonzero(np.broadcast_to(absorbing[:, None], rewards.shape))
    kept, loops = ~absorbing[s], (end, each, end, np.ones(len(end)))
    *index, chance = map(np.append, (x[kept] for x in (s, a, following, chance)), loops)
    moves = tabulated(source, (1, states, actions, states), (0, *index), chance)
    sums = moves.probabilities[0].sum(-1)
    if at := first_true((sums != 0) & (np.abs(sums - 1) > ROW_SUM_TOLERANCE)):
        entry = f"P[{list(state_of)[at[0]]!r}][{list(action_of)[at[1]]!r}]"
        raise InputError(f"The probabilities of {entry} sum to {sums[at]:.8g}: make that 1.")
    horizon = _horizon(source, layers, horizon)
    state_names = with_end(state_names) if state_names and added else state_names
    dynamics = Dynamics(rewards[None], moves, start, horizon, state_names, action_names, added)
    return dynamics.filled(source).model(features, reward_noise, discount)


def _find_table(env: object) -> tuple[str, object, ArrayLike | None, list[object]]:
    """A name for messages, the table, any start, and the table's owner with its wrappers."""
    if isinstance(env, Mapping | Sequence | np.ndarray):
        return "The table", env, None, [env]
    layers: list[Any] = [env]
    name = type(core := getattr(env, "unwrapped", env)).__name__
    while (inner := getattr(layers[0], "env", core)) is not None and inner not in layers:
        layers.insert(0, inner)
    tables = [layer for layer in layers if getattr(layer, "P", None) is not None]
    if not tables:
        mend = "use an environment that has one, such as FrozenLake, or envs.from_arrays"
        raise InputError(f"{name} has no transition table, env.unwrapped.P: {mend}.")
    if any(layer.P is not tables[0].P for layer in tables):
        raise InputError(f"{name} and its wrappers have several tables P: pass the one you mean.")
    if getattr(core, "fickle_passenger", False):
        raise InputError("Taxi's table leaves out the fickle passenger: turn that option off.")
    starts = (getattr(layer, x, None) for layer in layers for x in ("initial_state_distrib", "isd"))
    start = next((start for start in starts if start is not None), None)
    return name, tables[0].P, start, layers[layers.index(tables[0]) :]


def _rewards_of(wrapper: object, rewards: np.ndarray) -> np.ndarray:
    """The table's rewards as a wrapper pays them. One that may do anything else is refused."""
    methods = (getattr(wrapper, x) for x in ("step", "reset", "reward") if hasattr(wrapper, x))
    owners = {x.__module__.startswith("gym") and x.__qualname__.split(".")[0] for x in methods}
    if owners <= _PASSIVE:
        return rewards
    if owners == {"Wrapper", "RewardWrapper", "TransformReward"} and hasattr(wrapper, "reward"):
        first, again = (np.array([*map(wrapper.reward, rewards.tolist())], float) for _ in range(2))
        if np.array_equal(first, again):
            return first
    mend = "pass env.unwrapped to leave it out, or a copy of env.unwrapped.P that has its changes"
    raise InputError(f"The table does not show what {type(wrapper).__name__} does: {mend}.")


def _horizon(source: str, layers: list[object], horizon: int | None) -> int:
    limit = min(getattr(layer, "_max_episode_steps", None) or math.inf for layer in layers)
    if horizon is None:
        registry = getattr(sys.modules.get("gymnasium"), "registry", {})
        spec = registry.get(getattr(getattr(layers[0], "spec", None), "id", None))
        usual = limit in (math.inf, getattr(spec, "max_episode_steps", None))
        return int(min(limit, 20) if usual else limit)
    if (horizon := whole_number("horizon", horizon)) > limit:
        mend = f"use horizon={limit}, or make it with max_episode_steps={horizon}"
        raise InputError(f"{source} cuts episodes off after {limit} steps: {mend}.")
    return horizon


def _by_key(name: str, entries: Any) -> Mapping[object, object]:
    if isinstance(entries, Mapping):
        return entries
    if getattr(entries, "dtype", object) != np.dtype(object):
        mend = "Give it to envs.from_arrays if it is [S, A, S], or to envs.from_toolbox"
        raise InputError(f"{name} is an array, but {_FORM}. {mend}.")
    try:
        return {key: entries[key] for key in range(len(entries))}
    except (LookupError, TypeError):
        raise InputError(f"{name} is {entries!r:.60}, but {_FORM}.") from None


def _numbered(keys: Iterable[object]) -> tuple[Places, Names]:
    """Each key's place, and their names unless they are those places."""
    order = list(dict.fromkeys(keys))
    if all(isinstance(key, numbers.Real) for key in order):
        order.sort()  # type: ignore[call-arg]
    names = None if order == list(range(len(order))) else tuple(map(str, order))
    return {key: place for place, key in enumerate(order)}, names


def _outcomes(
    table: Mapping[object, Mapping[object, Any]], state_of: Places, action_of: Places
) -> list[np.ndarray]:
    """The columns s, a, probability, s' (−1 for none), reward and ends of the possible outcomes."""
    blocks = []
    for state, s in state_of.items():
        rows = []
        for action, outcomes in table[state].items():
            try:
                read = [_outcome(state_of, *outcome) for outcome in outcomes]
            except (TypeError, ValueError) as error:
                entry = f"P[{state!r}][{action!r}] is {outcomes!r:.200}"
                fault = f": {error}" if isinstance(error, InputError) else ""
                raise InputError(f"{entry}{fault}. Each {_FORM}.") from None
            rows += [(s, action_of[action], *outcome) for outcome in read if outcome]
        blocks += [np.array(rows, _COLUMNS)] * bool(rows)
    if not blocks:
        raise InputError(f"The table has no outcomes: {_FORM}.")
    joined = np.concatenate(blocks)
    return [joined[name] for name in joined.dtype.names or ()]


def _outcome(
    state_of: Places, chance: float, following: object, reward: float, ends: bool
) -> Outcome | None:
    if chance == 0:
        return None
    following = following.item() if hasattr(following, "item") else following
    if following not in state_of and str(following) in state_of:  # as JSON leaves a table
        following = str(following)
    if following not in state_of and not ends:
        raise InputError(f"the table has no state {following!r}, and the episode does not end")
    if not -1e-9 <= float(chance) <= 1 + ROW_SUM_TOLERANCE:
        raise InputError(f"{chance} is no probability")
    if not float(reward) < math.inf:
        raise InputError(f"{reward} is no reward")
    return float(chance), state_of.get(following, -1), float(reward), bool(ends)


def _visited(starts: RealArray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`[S]`: the states in which `starts` `[C, S]` begin, and all that the edges lead to."""
    from scipy.sparse import csgraph, csr_array

    edges = csr_array((np.ones(len(sources)), (sources, targets)), starts.shape[1:] * 2)
    steps = csgraph.dijkstra(edges, indices=np.flatnonzero(starts.any(0)), min_only=True)
    return np.asarray(steps) < np.inf
