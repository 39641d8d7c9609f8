"""One run as users call it: whole with `simulate`, or in pieces."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlinrl._base.classes import Classes
from jaxlinrl._base.errors import InputError, unknown, whole_number
from jaxlinrl._base.host import check_fits
from jaxlinrl._base.numerics import is_float64, is_traced, real, tree_bytes
from jaxlinrl.backends import engine
from jaxlinrl.backends.forward_mode import forward_only
from jaxlinrl.backends.mapping import over_runs
from jaxlinrl.backends.paths import Settings
from jaxlinrl.backends.precision import in_precision
from jaxlinrl.simulation import (
    Carry,
    Match,
    Model,
    Run,
    Simulator,
    Watch,
    prepare_agent,
    probes,
    run,
    widened,
)
from jaxlinrl.simulation.programs import agent_graph, model_graph
from jaxlinrl.simulation.schedule import report_points

Tree = TypeVar("Tree")
Precision = Literal["float64", "float32"]


class Options(NamedTuple):
    """What is static in a run, but for its report points."""

    episodes: int
    record: bool
    plain: bool
    watch: Watch
    x64: bool
    classes: Classes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Progress:
    """A run between two episodes, as a pytree. Only `state` and `played` are public."""

    given: tuple[Any, Model, Array]
    """The agent, the model and the key."""
    found: run.Solved
    carried: Carry
    options: Options = dataclasses.field(metadata={"static": True})
    points: bytes = dataclasses.field(metadata={"static": True})
    """Static, so that runs under `vmap` go on sharing them."""

    @property
    def state(self) -> Any:
        """The agent's own state, in no higher a precision than the caller's."""
        return _narrowed(self.carried.state, jax.enable_x64.value)

    @property
    def played(self) -> Array:
        """How many episodes have been played."""
        return self.carried.tally.played

    def __repr__(self) -> str:
        agent = type(self.given[0]).__name__
        return f"<{agent} after {self.played} of {self.options.episodes:,} episodes>"


def _checked(
    agent: Any,
    mdp: Model,
    key: Array,
    episodes: int,
    record: bool,
    at: Any,
    loop: str,
    watch: Watch,
) -> tuple[tuple[Any, Model, Array], np.ndarray, Options]:
    points = report_points(episodes, at)
    if loop not in ("events", "plain"):
        raise unknown("loop", loop, ("events", "plain"))
    typed = hasattr(key, "dtype") and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    if np.shape(key) != (() if typed else (2,)):
        raise InputError("key must be one key, such as jax.random.key(0). Use vmap for several.")
    agent = prepare_agent(agent)
    if isinstance(mdp, Simulator):
        model_graph(mdp)
    run.check_match(agent, mdp, int(episodes))
    given = agent, mdp, key
    agent_graph(agent, mdp, int(episodes), watch)
    x64 = real() == np.float64
    options = Options(int(episodes), bool(record), loop == "plain", watch, x64, Classes.of(given))
    if record or watch.probes:
        _, tally, probed = _begin.eval_shape(given, points, options, Settings.read(), x64)[2]
        mend = "use fewer episodes, or leave out record=True"
        check_fits("The history", 2 * tree_bytes(tally.history), mend)
        check_fits("The probes", 2 * tree_bytes(probed), "probe less, or at fewer episodes")
    return given, points, options


def _narrowed(tree: Tree, x64: bool) -> Tree:
    """A pytree without 64-bit numbers, unless `x64`."""
    types = {"float64": np.float32, "int64": np.int32, "uint64": np.uint32}
    narrow = lambda x: x.astype(types[x.dtype.name]) if x.dtype.name in types else x  # noqa: E731
    return tree if x64 else jax.tree.map(narrow, tree)


def _within(options: Options, caller: bool, function: Callable[..., Tree], *arguments: Any) -> Tree:
    """`function(*arguments)` in the run's precision. `caller` is the caller's `jax.enable_x64`."""
    if options.x64 == caller:
        return function(*arguments)
    return in_precision(options.x64, function, *arguments)


def _match(given: tuple[Any, Model, Array], found: run.Solved, episodes: int, points: Any) -> Match:
    return run.match_up(given[0], given[1], found, given[2], episodes, points)


@jax.jit(static_argnums=(2, 3, 4))
def _begin(
    given: Any, points: Array, options: Options, how: Settings, caller: bool
) -> tuple[Any, run.Solved, Carry]:
    def begin(agent: Any, mdp: Model, key: Array, points: Array) -> tuple[Any, run.Solved, Carry]:
        given = agent, widened(mdp), key
        found = engine.solve_and_check(agent, given[1], how)
        match = _match(given, found, options.episodes, points)
        return given, found, engine.start(match, found, options.record, options.watch, how)

    return _within(options, caller, begin, *given, points)


def _guarded(outcome: Run, progress: Carry, given: Any) -> Run:
    """The run, with no reverse-mode derivative of what its loops carried."""
    names = [*(progress.probed or ()), *["returns"] * (run.regret_kind(given[1]) != "exact")]
    probed = {name: outcome.diagnostics[name] for name in names}
    regret, history, probed = forward_only((outcome.regret, outcome.history, probed), given[:2])
    return Run(outcome.episode, regret, outcome.ok, outcome.diagnostics | probed, history)


@jax.jit(static_argnums=(2, 3, 4))
def _whole_run(given: Any, points: Array, options: Options, how: Settings, caller: bool) -> Run:
    def whole(given: Any, points: Array) -> Run:
        given, found, progress = _begin(given, points, options, how, options.x64)
        match, stop = _match(given, found, options.episodes, points), jnp.int32(options.episodes)
        progress = engine.advance(match, progress, stop, options.plain, options.watch, how)
        outcome = engine.result(match, found, progress, how)
        return _narrowed(_guarded(outcome, progress, given), caller)

    return _within(options, caller, whole, given, points)


def simulate(
    agent: Any,
    mdp: Model,
    key: Array,
    episodes: int = 2000,
    record: bool = False,
    *,
    at: Any = None,
    loop: Literal["events", "plain"] = "events",
    probe: Any = None,
    switches: bool = False,
    precision: Precision = "float64",
) -> Run:
    """Run one agent on one model. Pure: `jit` and `vmap` it freely.

    Args:
        agent: An agent, such as `agents.CertLSVIUCB()`.
        mdp: The model: an `MDP`, or an `envs.Simulator`.
        key: A `jax.random.key`. With the episode's number, it fixes all that episode's luck.
        episodes: K. Static under `jit`, as are the arguments below.
        record: Whether to keep every episode in `run.history`, at O(KH) memory.
        at: Increasing episode numbers at which to report regret. By default, 64 round numbers
            that end with K.
        loop: "events" replans an agent whose plans can last only when they change. "plain"
            replans every episode. Both give the same trajectory.
        probe: What else to record at the report points, as `[P, ...]` arrays in
            `run.diagnostics`: a name such as "weights", a function of the agent's state and next
            plan that gives an array or a dict of arrays, or a list of those.
        switches: Whether to count, as the diagnostic `policy_switches`, the episodes whose policy
            differs from the one before.
        precision: That of the computation, whatever JAX's own setting. Results are in float32
            unless `jax.enable_x64` is on.
    """
    watch, caller = Watch.read(probe, switches), jax.enable_x64.value
    with jax.enable_x64(is_float64(precision)):
        checked = _checked(agent, mdp, key, episodes, record, at, loop, watch)
        return _whole_run(*checked, Settings.read(), caller)


def start(
    agent: Any,
    mdp: Model,
    key: Array,
    episodes: int = 2000,
    record: bool = False,
    *,
    at: Any = None,
    loop: Literal["events", "plain"] = "events",
    probe: Any = None,
    switches: bool = False,
    precision: Precision = "float64",
) -> Progress:
    """The run that `simulate` would play, before its first episode.

    It is a pytree for `advance`, `result` and `policy`, which are all pure. Its `state` is the
    agent's own, and `played` counts its episodes.
    """
    watch, caller = Watch.read(probe, switches), jax.enable_x64.value
    with jax.enable_x64(is_float64(precision)):
        given, points, options = _checked(agent, mdp, key, episodes, record, at, loop, watch)
        given, found, carried = _begin(given, points, options, Settings.read(), caller)
    return Progress(given, found, carried, options, points.tobytes())


def _check_one(progress: Any) -> None:
    if not isinstance(progress, Progress):
        raise InputError(f"Expected what jaxlinrl.start returns, not a {type(progress).__name__}.")
    if np.ndim(progress.played):
        raise InputError("These are several runs, from vmap: call this under jax.vmap too.")


def _step(function: Callable[..., Tree], progress: Progress, *arguments: Any) -> Tree:
    """`function(progress, *arguments, how, caller)`, compiled, in the run's precision."""
    caller = jax.enable_x64.value
    with jax.enable_x64(progress.options.x64):
        return _compiled_step(function, Settings.read(), caller, progress, *arguments)


@jax.jit(static_argnums=(0, 1, 2))
def _compiled_step(
    function: Callable[..., Tree], how: Settings, caller: bool, progress: Progress, *arguments: Any
) -> Tree:
    step = lambda *given: function(*given, how, caller)  # noqa: E731
    return _within(progress.options, caller, step, progress, *arguments)


def _resumed(progress: Progress) -> Match:
    points = np.frombuffer(progress.points, np.int32)
    return _match(progress.given, progress.found, progress.options.episodes, points)


def _integer(name: str, value: Any, most: int | None = None) -> Any:
    if not is_traced(value):
        return whole_number(name, np.asarray(value).tolist(), 0, most)
    if np.ndim(value) or not jnp.issubdtype(value.dtype, jnp.integer):
        raise InputError(f"{name} must be one integer, not {value.dtype}{list(value.shape)}.")
    return value


def _advance(progress: Progress, count: Array, how: Settings, caller: bool) -> Carry:
    episodes, _, plain, watch, *_ = progress.options
    most = min(episodes, jnp.iinfo(count.dtype).max)
    count = jnp.minimum(jnp.int32(jnp.clip(count, 0, most)), episodes - progress.played)
    stop = progress.played + count
    return engine.advance(_resumed(progress), progress.carried, stop, plain, watch, how)


def advance(progress: Progress, episodes: ArrayLike) -> Progress:
    """The run after so many more episodes, or at its end. The count may be traced.

    Where a run pauses makes no difference to its trajectory.
    """
    _check_one(progress)
    count = _integer("episodes", episodes)
    count = count if is_traced(count) else np.int32(min(count, progress.options.episodes))
    return dataclasses.replace(progress, carried=_step(_advance, progress, count))


def _result(progress: Progress, how: Settings, caller: bool) -> Run:
    match, carried, watch = _resumed(progress), progress.carried, progress.options.watch
    passed, tally = match.points <= progress.played, carried.tally

    def so_far(rows: Array, now: Array) -> Array:
        return jnp.where(lax.expand_dims(passed, range(1, rows.ndim)), rows, now[None])

    seen = engine.look(match, carried, watch, how) if watch.probes else None
    curve, probed = jax.tree.map(so_far, (tally.curve, carried.probed), (tally.total.value, seen))
    carried = Carry(carried.state, tally._replace(curve=curve), probed)
    match = match._replace(points=so_far(match.points, progress.played))
    outcome = engine.result(match, progress.found, carried, how)
    return _narrowed(_guarded(outcome, carried, progress.given), caller)


def result(progress: Progress) -> Run:
    """The run so far, in the shapes of `simulate`'s.

    Report points that lie ahead stand at the present episode, so `regret[-1]` is the regret so
    far. In a history, the episodes that lie ahead are zeros.
    """
    _check_one(progress)
    return _step(_result, progress)


def _policy(progress: Progress, start: Array | None, how: Settings, caller: bool) -> Array:
    carried = progress.carried._replace(probed=None)
    start = None if start is None else jnp.int32(start)
    return over_runs(how, probes.next_policy, _resumed(progress), carried, start)


def policy(progress: Progress, start: ArrayLike | None = None) -> Array:
    """`[H, S]`, the actions of the next episode.

    An agent such as ELEANOR has a plan for each start state. This gives the one for `start`, or by
    default for the state in which the next episode will start.
    """
    _check_one(progress)
    if (states := progress.given[1].states) is None:
        raise InputError("A Simulator has no table of states, so there is no whole policy to give.")
    if start is not None:
        start = _integer("start", start, states - 1)
    return _step(_policy, progress, start)
