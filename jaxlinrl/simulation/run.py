"""One run, as pure steps: `solve_and_check`, `start`, `advance` and `judge`.

Each does its work once, and `backends` decides how many runs go through it at a time.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.bits import with_parity
from jaxlinrl._base.errors import InputError
from jaxlinrl._base.faults import Fault, in_words
from jaxlinrl._base.host import check_fits
from jaxlinrl._base.loops import repeat, take, when
from jaxlinrl._base.numerics import as_real, cast_floats, project, tree_bytes
from jaxlinrl._base.parameters import within_bounds
from jaxlinrl.agents.protocol import (
    NeedsTableError,
    Problem,
    SimulatorProblem,
    columns_of,
    optional,
    stands_for,
)
from jaxlinrl.envs.checks import Model, check_playable, faults_of
from jaxlinrl.envs.matrices import kernel_stages
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.planning import check_solvable, least_gap, optimal_q, resolves_gaps
from jaxlinrl.envs.simulator import Simulator
from jaxlinrl.envs.transitions import Sparse
from jaxlinrl.simulation import play
from jaxlinrl.simulation.match import Carry, Match
from jaxlinrl.simulation.play import Lockstep
from jaxlinrl.simulation.probes import Watch, look
from jaxlinrl.simulation.sampler import Sampler
from jaxlinrl.simulation.tally import NEVER, History, Switches, Tally
from jaxlinrl.simulation.world import World


class Run(NamedTuple):
    """The result of `simulate`."""

    episode: Array
    """`[P]` episode numbers."""
    regret: Array
    """`[P]` cumulative regret after those episodes: exact, unless a `Simulator` says otherwise."""
    ok: Array
    """False if the numbers cannot be trusted. `why_not_ok` has the reason."""
    diagnostics: dict[str, Array]
    """The simulator's diagnostics and the agent's own, by name."""
    history: History | None
    """Every episode, with `record=True`."""

    @property
    def why_not_ok(self) -> str:
        """The names of the bits of `diagnostics["fault"]`, in any of its runs. Not under `jit`."""
        return in_words(int(np.bitwise_or.reduce(np.ravel(self.diagnostics["fault"]))))


class Solved(NamedTuple):
    """What depends on the model alone, and so is found once for all runs that share it."""

    world: Any
    columns: Any
    gap: Array
    fault: Array


def solve_and_check(mdp: Model, reward_range: tuple[float, float] | None) -> Solved:
    """Solve and check a model in the working precision."""
    if isinstance(mdp, Simulator):  # which is checked as it is played
        bounds = None if reward_range is None else as_real(jnp.array(reward_range))
        return Solved(Sampler(None, bounds), None, as_real(jnp.nan), jnp.int32(0))  # type: ignore[arg-type]
    q = optimal_q(mdp)
    world, columns = World.of(mdp, q), columns_of(mdp.stage_features)
    fault = faults_of(mdp, reward_range) | Fault.near_ties.unless(resolves_gaps(q, world.values))
    return Solved(world._replace(mdp=None), columns, least_gap(mdp, world.gaps), fault)  # type: ignore[arg-type]


def problem_of(model: Model, episodes: int, columns: Any = None) -> Problem:
    """What an agent is told of a model. `columns` are its survey's, if there is one."""
    if isinstance(model, Simulator):
        sizes = model.horizon, episodes, model.actions, model.dim, model.blocks
        return SimulatorProblem(model.features, *sizes)
    features, kernel = model.stage_features, model.transitions
    columns = columns_of(features) if columns is None else columns
    stationary = len(model.stage_rewards) == kernel_stages(kernel) == 1
    successors = kernel.successors.shape[-1] if isinstance(kernel, Sparse) else model.states
    return Problem(features, columns, model.horizon, episodes, stationary, successors)


def match_up(
    agent: Any, mdp: Model, found: Solved, key: Array, episodes: int, points: Array
) -> Match:
    """The fixed part of a run of a prepared agent."""
    world_key, agent_key = jax.random.split(key)
    problem = problem_of(mdp, episodes, found.columns)
    seed = with_parity(jax.random.bits(world_key, (2,), jnp.uint32))
    points = jnp.append(points, jnp.int32(NEVER))
    return Match(agent, problem, found.world._replace(mdp=mdp), seed, agent_key, points)


def _start_shapes(match: Match) -> Any:
    if match.problem.tabular:
        return jax.ShapeDtypeStruct((), jnp.int32)
    return match.world.mdp.arguments()["features"][1]


def start(match: Match, gap: Array, record: bool = False, watch: Watch = Watch()) -> Carry:  # noqa: B008
    """A run before its first episode."""
    problem, points = match.problem, len(match.points) - 1
    recorded = problem.episodes if record else 0
    tally = Tally.empty(points, problem.horizon, recorded, gap, _start_shapes(match))
    if not problem.tabular:
        tally = tally._replace(fault=jnp.int32(0))
    if watch.switches:
        if not problem.tabular:
            raise InputError("switches compares whole policies, which needs a table of states.")
        tally = tally._replace(switches=Switches.empty(problem.horizon, problem.states))
    progress = Carry(jax.tree.map(jnp.asarray, match.agent.init(problem)), tally)
    if not watch.probes:
        return progress
    seen = jax.eval_shape(functools.partial(look, probes=watch.probes), match, progress)
    return progress._replace(probed=repeat(jax.tree.map(jnp.zeros_like, seen), points + 1))


def rehearse(function: Callable[[Match, Carry], Any], agent: Any, mdp: Model, episodes: int) -> Any:
    """The shapes that a function of a run gives. Nothing is computed."""

    def at_start(agent: Any, mdp: Model) -> Any:
        found = solve_and_check(mdp, None)
        match = match_up(agent, mdp, found, jax.random.key(0), episodes, jnp.int32([episodes]))
        return function(match, start(match, found.gap))

    return jax.eval_shape(at_start, agent, mdp)


def has_events(agent: Any, mdp: Model) -> bool:
    """Whether the agent says when its plan lasts, in a model where that saves work."""
    return stands_for(agent, "absorb", "update") and isinstance(mdp, MDP)


def advance(
    match: Match, progress: Carry, stop: Array, events: bool, abreast: Lockstep | None = None
) -> Carry:
    """The run after episode `stop`. Where it pauses makes no difference to its trajectory.

    With `events` it replans only when it must. `abreast` is for runs side by side.
    """
    if abreast is None:
        return (play.on_events if events else play.every_episode)(match, progress, stop)
    return (play.in_blocks if events else play.in_lockstep)(
        match.abreast(), progress, stop, abreast
    )


def regret_kind(mdp: Model) -> str:
    """`exact`, `sampled` or `unknown`."""
    return mdp.regret_kind if isinstance(mdp, Simulator) else "exact"


def with_returns(outcome: Run, mdp: Model) -> Run:
    """Where regret is not exact: the run with its cumulative `returns`, and no unknown regret."""
    if not isinstance(mdp, Simulator) or mdp.regret_kind == "exact":
        return outcome
    if "returns" in outcome.diagnostics:
        raise InputError(
            "The name 'returns' is taken: rename the agent's diagnostic, or the probe."
        )
    best = as_real(outcome.episode) * as_real(0 if mdp.optimum is None else mdp.optimum)
    outcome = outcome._replace(diagnostics=outcome.diagnostics | {"returns": best - outcome.regret})
    if mdp.optimum is not None:
        return outcome
    history = outcome.history and outcome.history._replace(regret=outcome.history.regret * jnp.nan)
    return outcome._replace(regret=outcome.regret * jnp.nan, history=history)


def _next_losses(match: Match, progress: Carry) -> Array:
    """`[S]`, the regret that one more episode would have from each start."""
    world, number = match.world, progress.tally.played + 1
    if not optional(match.agent, "uses_start"):
        return world.losses(match.policy(match.plan(progress.state, number, jnp.int32(0))))

    def loss(s: Array) -> Array:
        policy = match.policy(match.plan(progress.state, number, s))
        return world.loss_from(policy, s, policy(jnp.int32(0), s))

    starts = jnp.arange(world.mdp.states, dtype=jnp.int32), (world.mdp.initial > 0).any(0)
    return lax.map(lambda each: when(each[1], lambda _: loss(each[0]), as_real(0)), starts)


def judge(
    match: Match, progress: Carry, abreast: Lockstep | None = None
) -> tuple[Array, dict[str, Array]]:
    """The `Fault`s that show in the agent and its episodes, and the run's diagnostics."""
    match = match if abreast is None else match.abreast()
    agent, problem, (state, tally, _) = match.agent, match.problem, progress
    first, exact = _start_shapes(match), regret_kind(match.world.mdp) == "exact"
    plan = jax.eval_shape(match.plan, state, tally.played, first)
    estimates = jax.eval_shape(optional(agent, "estimate"), problem, plan, first) is not None
    share, unknown = as_real(tally.optimistic_episodes) / as_real(tally.played), as_real(jnp.nan)
    finite, suboptimality = jnp.isfinite(tally.total.value), unknown
    if problem.tabular:
        suboptimality = project(_next_losses(match, progress), match.world.mdp.initial.mean(0))
        finite &= jnp.isfinite(suboptimality)
    diagnostics = {
        "gap": tally.gap,
        "last_regret_episode": tally.last_regret_episode if exact else unknown,
        "regret_episodes": tally.regret_episodes if exact else unknown,
        "final_suboptimality": suboptimality,
        "optimistic_share": share if estimates and exact else unknown,
    }
    own = optional(agent, "diagnostics")(problem, state)
    for name in own.keys() & {*diagnostics, "regret", "ok", "fault"}:
        raise InputError(f"{type(agent).__name__}'s diagnostic {name!r} is taken: rename it.")
    if tally.switches is not None:  # an agent's own diagnostic of this name wins
        diagnostics["policy_switches"] = jnp.maximum(tally.switches.policies - 1, 0)
    # On a sound table, only an action that does not exist has no regret.
    fault = Fault.invalid_action.unless(finite) if tally.fault is None else tally.fault
    fault |= Fault.unhealthy_agent.unless(optional(agent, "healthy")(problem, state))
    return fault | Fault.hyperparameter.unless(within_bounds(agent)), diagnostics | own


def _check_without_table(agent: Any, model: Simulator, episodes: int) -> None:
    def one_episode(match: Match, progress: Carry) -> Any:
        return match.episode(progress, take(match.luck_after(jnp.int32(0), 1), 0)).state

    name = type(agent).__name__
    try:
        optional(agent, "check")(problem_of(model, episodes))
        state = rehearse(one_episode, agent, model, episodes)
    except NeedsTableError as error:
        raise InputError(
            f"{name} needs a table of states ({error}), and this model has none: use an MDP, or an "
            "agent that works from features alone, such as LSVIUCB."
        ) from error
    except InputError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} failed on a model without a table of states, where it may use `s` only in "
            f"problem.features_at ({type(error).__name__}: {str(error).splitlines()[0]})."
        ) from error
    check_fits(f"One run of {name}", 2 * tree_bytes(state), "use fewer episodes or features")


def check_match(agent: Any, mdp: Model, episodes: int) -> None:
    """Raise `InputError` if a prepared agent cannot run on this model."""
    check_playable(mdp, optional(agent, "reward_range"))
    if isinstance(mdp, Simulator):
        _check_without_table(agent, mdp, episodes)
        return
    check_solvable(mdp)
    check = optional(agent, "check")
    jax.eval_shape(lambda mdp: check(problem_of(cast_floats(mdp), episodes)), mdp)
