"""What users' code computes now, as a traced program, and dropping compiled code that is stale."""

import functools
import random
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.classes import Classes
from jaxlinrl._base.errors import InputError
from jaxlinrl._base.graphs import Graph, summarise
from jaxlinrl._base.loops import repeat, take
from jaxlinrl._base.numerics import as_real, cast_floats, real
from jaxlinrl._base.reads import digest_of_reads
from jaxlinrl.agents.protocol import one_keeps, optional
from jaxlinrl.envs.checks import Model
from jaxlinrl.envs.simulator import Simulator
from jaxlinrl.simulation import probes, run

_ANY_LENGTH = 100_000

_known: dict[int, tuple[str | None, Graph]] = {}
"""By the hash of each kind of program: what it could read when last traced, and its graph."""
_edits: list[int] = []


def edits() -> int:
    """How often users' code has been seen to change. Caches of compiled code are keyed by it."""
    return len(_edits)


def model_graph(model: Any, always: bool = False) -> Graph | None:
    """The graph of a `Simulator`, or of a family that is a pytree, with its leaves as arguments.

    It is None if no user's code is in it, and is traced again only if something that the code
    reads has changed. `always` traces it regardless.
    """
    return _graph("model", _model_program, (model,), (model,), (), always)


def agent_graph(
    agent: Any, model: Model, episodes: int, watch: probes.Watch, always: bool = False
) -> Graph | None:
    """The same for a prepared agent and its probes, on a model of these shapes."""
    program = functools.partial(_agent_program, episodes, watch.probes)
    code = agent, *filter(callable, watch.probes)
    return _graph("agent", program, (agent, model), code, (episodes, watch.probes), always)


def traced_length(agent: Any, episodes: int) -> int:
    """The K at which a sweep takes an agent's graph. A longer one has the same, if K is ignored."""
    return _ANY_LENGTH if optional(agent, "anytime") else episodes


def _graph(
    what: str, program: Callable, given: tuple, code: tuple, fixed: Hashable, always: bool
) -> Graph | None:
    if (reads := digest_of_reads(code)) is None and not always:
        return None
    leaves, structure = jax.tree.flatten(given)
    shapes = [jax.ShapeDtypeStruct(np.shape(x), jax.typeof(x).dtype) for x in leaves]
    kind = hash((structure, Classes.of(given), *shapes, fixed, real()))
    read_before, before = _known.get(kind, (None, None))
    if reads == read_before and not always:
        return before

    def trace() -> Graph:
        # A new function each time, because JAX would remember the trace of one that it had seen.
        fresh = functools.partial(program)
        return summarise(jax.make_jaxpr(fresh)(*jax.tree.unflatten(structure, shapes)))

    if (graph := trace()) != before:
        if _varies(trace, graph):
            raise InputError(
                f"The {what} computes something else each time that it is traced, as code that "
                "draws from np.random does. It is traced once, so all seeds and episodes would "
                "share one draw: draw with jax.random, from the key that it is given."
            )
        if before is not None:
            jax.clear_caches()
            _edits.append(kind)
            graph = trace()
    _known[kind] = digest_of_reads(code), graph  # as tracing has left it
    return graph


def _varies(trace: Callable[[], Graph], graph: Graph) -> bool:
    """Whether tracing gives another graph, or draws from a global generator."""
    for _ in range(2):  # once, it may have been another thread that drew
        before = _generators()
        if trace() != graph:
            return True
        if _generators() == before:
            return False
    return True


def _generators() -> tuple[Any, ...]:
    """The states of Python's and NumPy's own, whose draws may agree by chance."""
    _, words, *rest = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), *rest


def _model_program(model: Any) -> Any:
    # Traced, so that no draw is taken for a constant.
    key = jax.random.fold_in(jax.random.key(0), jnp.int32(0))
    if not isinstance(model, Model):
        model = model(key, as_real(0) + 0)
    if not isinstance(model, Simulator):
        return jax.tree.leaves(model) if isinstance(model, Model) else ()
    s, zero = model.begin(key), jnp.int32(0) + 0
    means = None if model.means is None else model.means(s)
    return s, model.move(key, zero, s, zero), model.features(zero, s), means, model.optimum


def _agent_program(episodes: int, watched: tuple, agent: Any, model: Model) -> Any:
    """One episode by each method that a run may call, and the judging of it."""
    model = cast_floats(model)
    found, points = run.solve_and_check(model, None), jnp.ones(1, jnp.int32)
    match = run.match_up(agent, model, found, jax.random.key(0), episodes, points)
    first, luck = run.start(match, found.gap), take(match.luck_after(jnp.int32(0), 1), 0)
    plan = match.plan(first.state, luck.number, luck.start)
    tally, episode = match.booked(first.tally, plan, luck, None)
    after = match.learn(first.state, tally, plan, episode)
    seen: list[Any] = [after, probes.look(match, after, watched) if watched else None]
    seen += [
        optional(agent, name)(match.problem, after.state) for name in ("healthy", "diagnostics")
    ]
    if run.has_events(agent, model):
        keeps: Array = one_keeps(agent, match.problem, first.state, plan, episode)
        seen += [
            keeps,
            agent.absorb(match.problem, first.state, plan, *repeat((episode, keeps), 2)),
        ]
    return seen, optional(agent, "uses_start"), optional(agent, "reward_range")
