"""Models from transition tables in the form that Gymnasium's toy-text environments have."""

import inspect
import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlinrl._base.errors import InputError, unknown, whole_number
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.checks import ROW_SUM_TOLERANCE
from jaxlinrl.envs.io.arrays import start_rows
from jaxlinrl.envs.io.dynamics import Dynamics, Names, with_end
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.structure import tabulated

_FORM = "P[s][a] must be a list of (probability, next state, reward, terminated)"
_PASSIVE = {"Wrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker"}
_PASSIVE |= {"RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"}
_COLUMNS = np.dtype("i4, i4, f8, i4, f8, ?")


def make_environment(name: str, arguments: dict[str, Any], others: Sequence[str] = ()) -> Any:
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
    env: Any,
    horizon: int | None = None,
    features: Any = None,
    initial: Any = None,
    reward_noise: Any = 0.0,
    *,
    discount: Any = 1.0,
) -> MDP:
    """The model of a table `P[s][a]` of outcomes, as Gymnasium's toy-text environments have.

    A state in which episodes end absorbs, with no further reward. If the table also passes through
    such a state without ending, or ends in no state of its own (−1, say), one state is added
    instead, last, in which all episodes end. A state that lacks an action repeats its first.
    `TransformReward`, `ClipReward` and `TimeLimit` are followed, and wrappers that change anything
    else are refused. The other arguments are those of `from_arrays`.

    Args:
        env: The environment, its name, or the table itself.
        horizon: H, at most the time limit. By default a limit that you set, or else 20.
        features: `[S, A, d]` or `[H, S, A, d]`. One-hot by default. An added state's are 0 if they
            are left out.
        initial: The start state, or a distribution. By default the environment's, or uniform.
    """
    env = make_environment(env, {}) if isinstance(env, str) else env
    source, table, own_start, layers = _find_table(env)
    table = {s: _by_key(f"P[{s!r}]", entry) for s, entry in _by_key("P", table).items()}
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
    live = _visited(start.any(0), s[~ends], following[~ends])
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
    for i, j in np.argwhere((sums != 0) & (np.abs(sums - 1) > ROW_SUM_TOLERANCE)):
        entry = f"P[{list(state_of)[i]!r}][{list(action_of)[j]!r}]"
        raise InputError(f"The probabilities of {entry} sum to {sums[i, j]:.8g}: make that 1.")
    return Dynamics.of(
        *(source, moves, rewards[None], True),
        initial=start,
        horizon=_horizon(source, layers, horizon),
        state_names=with_end(state_names) if state_names and added else state_names,
        action_names=action_names,
        added_end=added,
    ).model(features, reward_noise, discount)


def _find_table(env: Any) -> tuple[str, Any, Any, list]:
    """A name for messages, the table, any start, and the table's owner with its wrappers."""
    if isinstance(env, Mapping | Sequence | np.ndarray):
        return "The table", env, None, [env]
    layers, name = [env], type(core := getattr(env, "unwrapped", env)).__name__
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


def _rewards_of(wrapper: Any, rewards: np.ndarray) -> np.ndarray:
    """The table's rewards as a wrapper pays them. One that may do anything else is refused."""
    methods = (getattr(wrapper, x) for x in ("step", "reset", "reward") if hasattr(wrapper, x))
    owners = {x.__module__.startswith("gym") and x.__qualname__.split(".")[0] for x in methods}
    if owners <= _PASSIVE:
        return rewards
    if owners == {"Wrapper", "RewardWrapper", "TransformReward"}:
        first, again = (np.array([*map(wrapper.reward, rewards.tolist())], float) for _ in range(2))
        if np.array_equal(first, again):
            return first
    mend = "pass env.unwrapped to leave it out, or a copy of env.unwrapped.P that has its changes"
    raise InputError(f"The table does not show what {type(wrapper).__name__} does: {mend}.")


def _horizon(source: str, layers: list, horizon: int | None) -> int:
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


def _by_key(name: str, entries: Any) -> Mapping:
    if isinstance(entries, Mapping):
        return entries
    if getattr(entries, "dtype", object) != np.dtype(object):
        mend = "Give it to envs.from_arrays if it is [S, A, S], or to envs.from_toolbox"
        raise InputError(f"{name} is an array, but {_FORM}. {mend}.")
    try:
        return {key: entries[key] for key in range(len(entries))}
    except (LookupError, TypeError):
        raise InputError(f"{name} is {entries!r:.60}, but {_FORM}.") from None


def _numbered(keys: Any) -> tuple[dict[Any, int], Names]:
    """Each key's place, and their names unless they are those places."""
    order = list(dict.fromkeys(keys))
    if all(isinstance(key, numbers.Real) for key in order):
        order.sort()
    names = None if order == list(range(len(order))) else tuple(map(str, order))
    return {key: place for place, key in enumerate(order)}, names


def _outcomes(table: Mapping, state_of: dict, action_of: dict) -> list[np.ndarray]:
    """The columns s, a, probability, s' (−1 for none), reward and ends of the possible outcomes."""
    blocks = []
    for state, s in state_of.items():
        rows = []
        for action, outcomes in table[state].items():
            try:
                found = [_outcome(state_of, *outcome) for outcome in outcomes]
            except (TypeError, ValueError) as error:
                entry = f"P[{state!r}][{action!r}] is {outcomes!r:.200}"
                fault = f": {error}" if isinstance(error, InputError) else ""
                raise InputError(f"{entry}{fault}. Each {_FORM}.") from None
            rows += [(s, action_of[action], *outcome) for outcome in found if outcome]
        blocks += [np.array(rows, _COLUMNS)] * bool(rows)
    if not blocks:
        raise InputError(f"The table has no outcomes: {_FORM}.")
    joined = np.concatenate(blocks)
    return [joined[name] for name in joined.dtype.names or ()]


def _outcome(state_of: dict, chance: Any, following: Any, reward: Any, ends: Any) -> tuple | None:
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


def _visited(seen: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The states that the edges lead to from those in `seen`, which are included."""
    from scipy.sparse import csgraph, csr_array

    edges = csr_array((np.ones(len(sources)), (sources, targets)), (len(seen),) * 2)
    return np.isfinite(csgraph.dijkstra(edges, indices=np.flatnonzero(seen), min_only=True))
