"""What users' agents and models compute, which their names and parameters do not say.

Each is examined twice. The graph of its traced program shows any edit, however late or rarely it
would matter, but only under the same versions. A few short runs, or the draws of the first seeds,
show most edits, and hold across machines and versions.
"""

import math
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxlinrl
from jaxlinrl._base.classes import Classes
from jaxlinrl._base.graphs import sketch, tolerant
from jaxlinrl._base.loops import take
from jaxlinrl._base.numerics import as_real, real, tree_bytes
from jaxlinrl.agents.protocol import Episode, Problem, columns_of, optional
from jaxlinrl.envs.simulator import Simulator
from jaxlinrl.envs.structure import Form
from jaxlinrl.envs.trials import observed
from jaxlinrl.simulation import run
from jaxlinrl.simulation.programs import agent_graph, traced_length
from jaxlinrl.sweeps.spec.experiment import Experiment, Group
from jaxlinrl.sweeps.spec.hashes import as_array, sketches
from jaxlinrl.sweeps.spec.record import Record, digest, evidence, is_users, models_of

_RUNS = 8
_CONSECUTIVE = 256
_SUCCESSORS = 3
_FEW_FEATURES, _MOST_WRITTEN_OUT = 64, 250_000_000
_SEEDS, _MOST_DRAWN_BYTES = 64, 64_000_000


def trace(experiment: Experiment, record: Record) -> Record:
    """The graphs of users' `agents` and `models`, by label. A kind of agent has its first label."""
    graphs: Record = {"agents": {}, "models": {}}
    for group in experiment.groups:
        for part, label in parts_of(experiment, group):
            members = (record["agents"][place] for place in group.numbering.members)
            model = models_of(record)[group.numbering.model]
            theirs = any(map(is_users, members)) if part == "agents" else "draws" in model
            if theirs and label not in graphs[part]:
                graphs[part][label] = current_graph(group, part)
    return graphs


def parts_of(experiment: Experiment, group: Group) -> list[tuple[str, str]]:
    """Where `trace` has the graphs of a group, if they are of users' code."""
    model = list(experiment.models)[group.numbering.model]
    return [("models", model), ("agents", experiment.label_of(group))]


def current_graph(group: Group, part: str) -> Record:
    """The graph of the "agents" or the "models" with which this process will compute a group."""
    with jax.enable_x64(group.x64):
        if part == "agents":
            episodes = traced_length(group.shapes[0], group.episodes)
            graph = agent_graph(*group.shapes, episodes, group.watch, always=True)
        else:
            graph = group.models.graph(always=True)
    assert graph is not None
    held = jax.tree.leaves(group.models.model) if part == "models" else ()
    constants = graph.constants + [tolerant(x) for x in held if isinstance(x, np.ndarray)]
    under = jaxlinrl.__version__, jax.__version__, version("optax"), jax.default_backend()
    return {"under": " ".join(under), "graph": graph.operations, "constants": constants}


def fingerprint(experiment: Experiment, record: Record, graphs: Record) -> Record:
    """The `fingerprints` of a record, as JSON data."""
    agents, models = {}, {}
    for group in experiment.groups:
        (_, model), (_, agent) = parts_of(experiment, group)
        with jax.enable_x64(group.x64):
            if agent in graphs["agents"] and agent not in agents:
                seen = _known(next(experiment.samples(0)))
                agents[agent] = graphs["agents"][agent] | _behaviour(group, seen)
            if model in graphs["models"] and model not in models:
                models[model] = graphs["models"][model] | {"seeds": _first_seeds(group)}
    draws = fingerprint_draws(experiment, record)
    return {"agents": agents} | ({"draws": draws, "models": models} if draws else {})


def _first_seeds(group: Group) -> list[list[float]]:
    """A sketch of each of the first seeds' models at the largest ζ, or of what a simulator did."""
    most = int(np.clip(_MOST_DRAWN_BYTES // max(tree_bytes(group.shapes[1]), 1), 1, _SEEDS))
    found = []
    for seed in range(1 if group.models.fixed else most):
        model = group.models.sample(group.zetas.max(), seed)
        found.append(
            sketch(list(sketches(observed(model) if isinstance(model, Simulator) else model)))
        )
    return found


def fingerprint_draws(experiment: Experiment, record: Record) -> list[list[float]]:
    """A sketch of each array that users' families draw for seed 0."""
    places = (place for place, model in enumerate(models_of(record)) if "draws" in model)
    samples = (mdp for place in places for mdp in evidence(experiment, place))
    return [each for mdp in samples for each in sketches(mdp)]


def _known(model: Any) -> Any:
    """What an agent's problem is made from."""
    return model if isinstance(model, Simulator) else model.stage_features


def _world(known: Any, horizon: int, episodes: int) -> tuple[Problem, Callable]:
    """A problem, and what plays an episode of it: the simulator, or made-up moves on features."""
    if not isinstance(known, Simulator):
        problem = Problem(known, columns_of(known), horizon, episodes, successors=_SUCCESSORS)
        return problem, _episode
    match = run.match_up(
        None,
        known,
        run.solve_and_check(known, None),
        jax.random.key(0),
        episodes,
        jnp.ones(1, jnp.int32),
    )

    def episode(agent: Any, problem: Problem, state: Any, number: Array, key: Array) -> tuple:
        own = match._replace(agent=agent, key=key, seed=jax.random.bits(key, (2,), jnp.uint32))
        luck = take(own.luck_after(number - 1, 1), 0)
        played = own.play(plan := own.plan(state, number, luck.start), luck).episode
        return agent.update(problem, state, plan, played), plan, played

    return match.problem, episode


def _functions(group: Group) -> tuple[Callable, ...]:
    return tuple(filter(callable, group.watch.probes))


def _episode(agent: Any, problem: Problem, state: Any, number: Array, key: Array) -> tuple:
    """One episode in a made-up world, with the state that follows it."""
    keys = jax.random.split(jax.random.fold_in(key, number))
    luck = jax.random.bits(keys[0], (problem.horizon + 1,), jnp.uint32) >> 16
    luck = luck.astype(jnp.int32)
    start = luck[-1] % problem.states
    plan = agent.plan(problem, state, start, keys[1])

    def step(s: Array, stage: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        action = jnp.asarray(agent.act(problem, plan, stage, s)).astype(jnp.int32)
        following = (s + action + luck[stage] % _SUCCESSORS) % problem.states
        # Sixty-fourths are exact in either precision.
        reward = as_real((17 * s + 29 * action + 11 * stage) % 48 + luck[stage] % 17) / 64
        return following, (following, action, reward)

    met: Any = lax.scan(step, start, jnp.arange(problem.horizon, dtype=jnp.int32))
    states, actions, rewards = met[1]
    episode = Episode(number, jnp.append(start, states), actions, rewards)
    return agent.update(problem, state, plan, episode), plan, episode


def _seen(
    agent: Any, problem: Problem, state: Any, plan: Any, episode: Episode, probes: tuple
) -> tuple:
    """The actions, and one number for the estimate and for each diagnostic and probe."""
    estimate = optional(agent, "estimate")(problem, plan, take(episode.states, 0))
    own = optional(agent, "diagnostics")(problem, state)
    numbers = {str(name): value for name, value in own.items()} | {"(estimate)": estimate}
    probed = jax.tree.leaves([probe(state, plan) for probe in probes])
    numbers |= {f"(probe {n})": value for n, value in enumerate(probed)}
    flat = jax.tree.map(lambda leaf: as_real(leaf).ravel(), numbers)
    weighted = jax.tree.map(lambda x: (x / as_real(jnp.arange(len(x)) + 1)).sum(), flat)
    return episode.actions, {name: x for name, x in weighted.items() if x is not None}


@jax.jit(static_argnums=(0, 1, 2, 3))
def _play(
    _: Classes,
    horizon: int,
    episodes: int,
    probes: tuple,
    agents: Any,
    features: Array,
    numbers: Array,
) -> Any:
    problem, play = _world(features, horizon, episodes)

    def one(lane: tuple[Any, Array]) -> Any:
        agent, key = lane

        def step(state: Any, number: Array) -> tuple[Any, Any]:
            state, plan, episode = play(agent, problem, state, number, key)
            return state, _seen(agent, problem, state, plan, episode, probes)

        return lax.scan(step, jax.tree.map(jnp.asarray, agent.init(problem)), numbers)[1]

    return lax.map(one, (agents, jax.random.split(jax.random.key(0, impl="threefry2x32"), _RUNS)))


def _needs_form(group: Group, features: Any) -> bool:
    """Whether the features, or an agent's fits to them, would be too large if written out."""
    agent, mdp = group.shapes

    def size(known: Any) -> int:
        init = lambda agent, known: agent.init(_world(known, mdp.horizon, group.episodes)[0])  # noqa: E731
        return tree_bytes(jax.eval_shape(init, agent, known))

    if math.prod(features.shape) > _MOST_WRITTEN_OUT:
        return True
    array = jax.ShapeDtypeStruct(features.shape, real())
    return mdp.dim > _FEW_FEATURES and size(features) != size(array)


def _behaviour(group: Group, features: Any) -> Record:
    """What runs of some of the settings have done by each of a few episodes.

    After the first episodes their numbers double up to K, to reach what depends on them.
    """
    last, rows = group.episodes, len(group.numbering.runs(range(1)))
    marks = sorted({min(2**power, last) for power in range(32)})
    numbers = np.union1d(np.arange(min(_CONSECUTIVE, last)) + 1, marks).astype(np.int32)
    chosen = np.arange(_RUNS) * (rows - 1) // (_RUNS - 1)
    agents = jax.tree.map(lambda leaf: leaf[chosen], group.agents)
    compact = isinstance(features, Form) and _needs_form(group, features)
    if not compact and not isinstance(features, Simulator):
        features = as_array(features, real())  # unequal lengths leave rounding few ties to break
        lengths = 0.85 + 0.15 * np.cos(np.arange(features[..., 0].size))
        features = (features * lengths.reshape(*features.shape[:-1], 1)).astype(real())
    fixed = Classes.of(agents), group.shapes[1].horizon, last, _functions(group)
    actions, seen = jax.device_get(_play(*fixed, agents, features, numbers))
    names = [f"{mark} compact" if compact else str(mark) for mark in marks]
    ends = dict(zip(names, np.searchsorted(numbers, marks).tolist(), strict=True))
    return {
        "runs": [
            {
                mark: {"actions": digest(actions[run, : end + 1].tolist())}
                | {"numbers": {name: sketch(x[run, end])[1] for name, x in seen.items()}}
                for mark, end in ends.items()
            }
            for run in range(_RUNS)
        ]
    }
