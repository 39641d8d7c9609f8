"""How much of the attainable optimism ELEANOR's solver gains, along real runs and at random.

From the repository's root:

    python -m bench.solver_quality [runs] [larger] [random] [--seed 0] [--starts N] [--steps N]

Optimism is the objective less that of the plain ridge fit. The yardsticks are:

- runs: enumeration of action tables, at S = 3, A = 2 and H = 3;
- larger: our own search at 32 times the starts and 8 times the steps, along runs on larger models;
- random: enumeration without a constraint, and SLSQP from 30 starts with one.
"""

import argparse
import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

import jaxlinrl as jl
from jaxlinrl import kernels
from tests.core.models import random_model
from tests.reference.eleanor import Program, enumerate_tables, search_with_scipy

CONSTRAINTS = ("none", "ball", "box", "both")
FEATURES = ("signed", "simplex", "one-hot")
LARGEST = 3
# "tabular" is one-hot with a feature for each state and action; "one-hot" pairs share d features.
RUN_FEATURES = ("tabular", "one-hot", "unit-norm", "simplex")
# S, A, H and d.
SMALL, LARGER = (3, 2, 3, 6), ((4, 5, 2, 8), (10, 4, 5, 8), (50, 4, 3, 16))
EPISODES, JUDGED = 300, (1, 2, 4, 7, 12, 20, 35, 60, 100, 170, 299)


def draw_problem(rng: np.random.Generator, kind: str, constraint: str, horizon: int) -> Program:
    """A problem with 2 or 3 states, actions and features, whose constraint, if any, is tight."""
    states, actions, dim = rng.choice([2, 3, 3], 3)
    shape = horizon, states, actions
    if kind == "signed":
        features = rng.normal(size=(*shape, dim))
        features *= rng.uniform(0.5, 1, (*shape, 1)) / np.linalg.norm(features, axis=-1)[..., None]
    elif kind == "simplex":
        features = rng.dirichlet(np.full(dim, 0.5), shape)
    else:
        features = np.eye(dim)[rng.integers(dim, size=shape)]
    moves, means = rng.dirichlet(np.full(states, 0.5), shape), rng.uniform(size=shape)
    episodes = int(np.exp(rng.uniform(np.log(2), np.log(200))))
    played = rng.integers(actions, size=(episodes, horizon))
    visited, rewards = rng.integers(states, size=(episodes, horizon + 1)), np.zeros(played.shape)
    for t in range(horizon):
        pair = t, visited[:, t], played[:, t]
        visited[:, t + 1] = rng.multinomial(1, moves[pair]).argmax(1)
        rewards[:, t] = means[pair] + 0.1 * rng.normal(size=episodes)
    radii = np.full(horizon, np.exp(rng.uniform(np.log(0.1), np.log(10))))
    ridge = rng.choice([0.1, 1.0])
    problem = Program(features, visited, played, rewards, rng.integers(states), ridge, radii)
    # Bounds lie between what the plain fit needs and what optimism could use, or a little below.
    theta = problem.weights(np.zeros((horizon, dim)))
    reach = radii[0] / np.sqrt(ridge + episodes / dim) * rng.uniform(-0.2, 1, 2)
    ball = max(np.linalg.norm(theta, axis=1).max() + reach[0], 0.3)
    box = max(np.abs(np.einsum("hsad,hd->hsa", features, theta)).max() + reach[1], 0.3)
    return dataclasses.replace(
        problem,
        ball=np.full(horizon, ball) if constraint in ("ball", "both") else None,
        box=box if constraint in ("box", "both") else None,
    )


@jax.jit
def _add(fits: kernels.RidgeFit, *samples: np.ndarray) -> kernels.RidgeFit:
    return jax.vmap(kernels.ridge_update)(fits, *samples)


def solve(problem: Program, **effort: int) -> kernels.OptimisticPlan:
    """Our plan. Small problems are padded to one size, so that they share a compilation."""
    horizon, *_, dim = problem.features.shape
    states, actions, dims = ((0, max(LARGEST - size, 0)) for size in problem.features.shape[1:])
    features = np.pad(problem.features, [(0, 0)] * 3 + [dims])
    features = np.pad(features, [(0, 0), states, actions, (0, 0)], "edge")
    empty = kernels.ridge_init(features.shape[3], features.shape[1], problem.ridge)
    fits = jax.tree.map(lambda leaf: np.stack([leaf] * horizon), empty)
    for visited, played, rewards in zip(
        problem.states, problem.actions, problem.rewards, strict=True
    ):
        rows = features[range(horizon), visited[:-1], played]
        fits = _add(fits, rows, rewards, visited[1:].astype(np.int32))
    plan = kernels.optimistic_plan(
        features, problem.start, fits, problem.radii, ball=problem.ball, box=problem.box, **effort
    )
    weights = np.asarray(plan.weights, np.float64)[:, :dim]
    return kernels.OptimisticPlan(weights, float(plan.value), bool(plan.feasible))


def search(problem: Program, rng: np.random.Generator) -> float | None:
    """The independent search's objective, or None if it finds no feasible plan."""
    if problem.ball is None and problem.box is None:
        return enumerate_tables(problem)
    return search_with_scipy(problem, rng)


def reaches(problem: Program, plan: kernels.OptimisticPlan, target: float) -> bool:
    """Whether a plan is feasible, and gains at least 99% of the optimism that `target` does."""
    gain = abs(target - problem.plain_value())
    return bool(plan.feasible and problem.objective(plan.weights) >= target - 0.01 * gain - 1e-6)


class Score(NamedTuple):
    reached: int
    """Problems in which the solver gained 99% of the search's optimism."""
    unsolvable: int
    """Further problems, not counted, in which the search found no feasible plan."""
    violation: float
    """The most by which a plan left B_t, or a plan that was called feasible left an ellipsoid."""


def score(
    constraint: str, problems: int, seed: int, horizons: tuple[int, ...] = (2, 3), **effort: int
) -> Score:
    """The solver's score on `problems` feasible problems, in float64."""
    rng = np.random.default_rng([seed, CONSTRAINTS.index(constraint)])
    outcomes, unsolvable, violation = [], 0, 0.0
    while len(outcomes) < problems:
        kind, horizon = FEATURES[len(outcomes) % 3], horizons[len(outcomes) % len(horizons)]
        problem = draw_problem(rng, kind, constraint, horizon)
        with jax.enable_x64(True):
            plan = solve(problem, **effort)
        violation = max(
            violation,
            problem.outside_bounds(plan.weights),
            plan.feasible * problem.outside_ellipsoids(plan.weights),
        )
        target = search(problem, rng)
        if target is None:
            unsolvable += 1
        else:
            outcomes.append(reaches(problem, plan, target))
    return Score(sum(outcomes), unsolvable, violation)


def draw_model(seed: int, kind: str, sizes: tuple[int, int, int, int]) -> jl.envs.MDP:
    """A model with one of `RUN_FEATURES`, whose rewards and transitions ignore them."""
    states, actions, horizon, _ = sizes
    mdp = random_model(seed, *sizes, kind, staged=True)
    features = np.asarray(mdp.features)
    if kind == "tabular":
        features = np.stack([np.eye(states * actions).reshape(states, actions, -1)] * horizon)
    options: dict = {"reward_noise": 0.1, "transition_axes": "SAS", "reward_axes": "SA"}
    return jl.envs.from_arrays(features, mdp.dense_transitions(), mdp.rewards, **options)


@jax.jit
def _play(agent: jl.agents.Eleanor, mdp: jl.envs.MDP, key: jax.Array) -> tuple:
    return jl.simulate(agent, mdp, key, EPISODES, record=True).history


def along_runs(
    kind: str, sizes: tuple[int, int, int, int], runs: int, seed: int, **effort: int
) -> Iterator[tuple[Program, float]]:
    """The programs after `JUDGED` episodes of real runs, and the objectives that were reached.

    Each run has its own model. They alternate between the default radius and four times that.
    """
    for number in range(seed * runs, (seed + 1) * runs):
        agent = jl.agents.Eleanor((0.5, 2.0)[number % 2], constraint="none", **effort)
        mdp = draw_model(number, kind, sizes)
        history = jax.device_get(_play(agent, mdp, jax.random.key(number)))
        features, radii = np.asarray(mdp.features), np.full(mdp.horizon, agent.beta)
        for k in JUDGED:
            samples = history.states[:k], history.actions[:k], history.rewards[:k]
            program = Program(features, *samples, history.states[k, 0], agent.ridge, radii)
            yield program, history.estimate[k]


def shortfalls(
    plans: Iterator[tuple[Program, float]], yardstick: Callable[[Program], float]
) -> np.ndarray:
    """The share of the yardstick's optimism that each plan misses; negative if it gains more."""
    reached, target, plain = np.transpose(
        [(value, yardstick(program), program.plain_value()) for program, value in plans]
    )
    return (target - reached) / np.maximum(np.abs(target - plain), 1e-4)


def search_at_length(program: Program) -> float:
    """Our own search's objective, with 32 times the starts and 8 times the steps."""
    return solve(program, starts=1024, steps=128).value


def _print_runs(
    cases: list[tuple[str, tuple]], runs: int, yardstick: Callable, **options: int
) -> None:
    print("S, A, H, d      features   gained 99%          mean shortfall  worst")
    for kind, sizes in cases:
        with jax.enable_x64(True):
            missed = shortfalls(along_runs(kind, sizes, runs, **options), yardstick)
        share = f"{(missed <= 0.01).sum()}/{len(missed)} ({(missed <= 0.01).mean():.1%})"
        print(
            f"{sizes!s:16}{kind:11}{share:20}{missed.mean():<16.2%}{missed.max():.1%}", flush=True
        )


def _print_random(problems: int, **options: int) -> None:
    print("constraint  gained 99%        worst violation  left out as infeasible")
    for constraint in CONSTRAINTS:
        reached, unsolvable, violation = score(constraint, problems, **options)
        share = f"{reached}/{problems} ({reached / problems:.1%})"
        print(f"{constraint:11} {share:18}{violation:<17.1e}{unsolvable}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help="runs, larger or random; all by default")
    parser.add_argument("--problems", type=int, default=200, help="at random, for each constraint")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--starts", type=int, default=argparse.SUPPRESS)
    parser.add_argument("--steps", type=int, default=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    wanted, problems = options.pop("tables"), options.pop("problems")
    small = [(kind, SMALL) for kind in RUN_FEATURES]
    larger = [(kind, sizes) for sizes in LARGER for kind in RUN_FEATURES[1:]]
    tables = {
        "runs": lambda: _print_runs(small, 100, enumerate_tables, **options),
        "larger": lambda: _print_runs(larger, 10, search_at_length, **options),
        "random": lambda: _print_random(problems, **options),
    }
    if not set(wanted) <= set(tables):
        parser.error(f"the tables are {', '.join(tables)}")
    for name in wanted or tables:
        tables[name]()


if __name__ == "__main__":
    main()
