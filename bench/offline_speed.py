"""The figure of `jaxlinrl offline` beside NumPy, and how its time grows with the data.

From the repository's root:

    python -m bench.offline_speed [peers|growth|tables] [SEEDS]

Each side has every core, and NumPy's seeds are divided between as many processes.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable

import jax
import numpy as np
import threadpoolctl

import jaxlinrl as jl
from bench.cases import fixed_linear, toy_text
from bench.peers import offline_batches
from jaxlinrl.agents import PEVI, VAPVI, FittedLSVI, Offline
from jaxlinrl.simulation.schedule import report_points
from tests.reference import offline as literal

AGENTS = {"FittedLSVI": FittedLSVI(), "PEVI": PEVI(), "VAPVI": VAPVI()}
CONSTANTS = [
    (getattr(each, "beta", 0.0), each.ridge, isinstance(each, VAPVI)) for each in AGENTS.values()
]
FAMILY, ZETAS, EPISODES = jl.envs.RandomLinear(), (0.0, 0.1, 0.3), 2000
SIZES = report_points(EPISODES)


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    """The least of some wall times."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def ours(seeds: int, episodes: int = EPISODES) -> np.ndarray:
    agents = {name: Offline(agent) for name, agent in AGENTS.items()}
    return jl.sweep(agents, FAMILY, zeta=ZETAS, seeds=seeds, episodes=episodes)[
        "suboptimality"
    ].values


def transcribed(features: np.ndarray, rewards: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The tests' transcription, on one data set for all agents and sizes."""
    rng, (_, _, states, actions) = np.random.default_rng(0), rewards.shape
    initial, uniform = np.full(states, 1 / states), np.full(rewards.shape[1:], 1 / actions)
    lost = np.empty((len(CONSTANTS), len(rewards), len(SIZES)))
    for run, (phi, *model) in enumerate(zip(features, rewards, moves, strict=True)):
        data = literal.collect(rng, initial, *model, uniform, EPISODES)
        for row, point in np.ndindex(len(CONSTANTS), len(SIZES)):
            policy, _ = literal.pevi(phi, [x[: SIZES[point]] for x in data], *CONSTANTS[row])
            lost[row, run, point] = literal.suboptimality(initial, *model, np.eye(actions)[policy])
    return lost


def batched(*arrays: np.ndarray) -> np.ndarray:
    """In groups of seeds that stay in the cache."""
    groups = zip(*(np.array_split(x, 1 + len(x) // 250) for x in arrays), strict=True)
    return np.concatenate([offline_batches.curves(*each, SIZES, CONSTANTS) for each in groups], 1)


def peers(seeds: int) -> None:
    with jax.enable_x64(True):
        keys = jax.vmap(lambda seed: jl.run_keys(0, seed)[0])(np.arange(seeds))
        tables = lambda mdp: (mdp.features, mdp.rewards, mdp.dense_transitions())  # noqa: E731
        drawn = [jax.vmap(lambda key, z=zeta: tables(FAMILY(key, z)))(keys) for zeta in ZETAS]
    cores, shown = os.cpu_count() or 1, np.searchsorted(SIZES, [10, 100, 2000])
    arrays = (np.concatenate(each) for each in zip(*drawn, strict=True))
    shares = list(zip(*(np.array_split(each, cores) for each in arrays), strict=True))

    def report(name: str, seconds: float, lost: np.ndarray) -> None:
        means = lost.reshape(len(AGENTS), -1, len(SIZES))[1].mean(0)[shown].round(4)
        print(f"{name:22} {seconds:7.2f} s  {seconds / warm:6.1f} times  PEVI {means}", flush=True)

    cold, warm = timed(lambda: ours(seeds)), timed(lambda: ours(seeds), 3)
    report("jaxlinrl", warm, ours(seeds))
    report("with its compilation", cold, ours(seeds))
    context = multiprocessing.get_context("spawn")
    with context.Pool(cores, threadpoolctl.threadpool_limits, (1,)) as pool:
        pool.starmap(batched, [[x[:2] for x in share] for share in shares])  # which imports
        for name, peer, repeats in (
            ("NumPy in batches", batched, 3),
            ("NumPy, literal", transcribed, 1),
        ):
            parts: list[list[np.ndarray]] = []
            seconds = timed(lambda f=peer, to=parts: to.append(pool.starmap(f, shares)), repeats)
            report(name, seconds, np.concatenate(parts[0], 1))


def growth(seeds: int) -> None:
    with jax.enable_x64(True):
        mdp, key = FAMILY(jax.random.key(0), 0.1), jax.random.key(1)
    for episodes in (EPISODES, 10 * EPISODES, 100 * EPISODES):
        sweep = timed(lambda n=episodes: ours(seeds, n), 3 if episodes < 10**5 else 2)
        data = jl.collect(None, mdp, key, 100 * episodes)
        fit = jax.jit(lambda data: jl.fit(PEVI(), mdp, data))
        fitting = timed(lambda f=fit, x=data: f(x).block_until_ready(), 3)
        print(f"figure at {episodes:,}: {sweep:.2f} s; fit to {100 * episodes:,}: {fitting:.3f} s")


def tables(seeds: int) -> None:
    models = {
        "FrozenLake 8x8, H = 50": toy_text("FrozenLake", 50, map_name="8x8"),
        "Taxi, H = 30": toy_text("Taxi", 30),
        "S = 1,000, d = 32, H = 10": fixed_linear(1000, 4, 10, 32),
    }
    sizes = {"seeds": max(seeds // 64, 2), "episodes": 10_000, "at": [10, 100, 1000, 10_000]}
    for name, mdp in models.items():
        for agent in (Offline(PEVI()), Offline(VAPVI()), jl.agents.LSVIUCB()):
            seconds = timed(lambda a=agent, m=mdp: jl.sweep({"a": a}, m, **sizes), 2)
            each = seconds / sizes["seeds"] / 10_000 * 1e6
            label = type(getattr(agent, "agent", agent)).__name__
            print(f"{name:27} {label:8} {each:8.2f} µs an episode", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:2] or ["peers", "growth", "tables"]:
        globals()[part](int((sys.argv[2:] or [1000])[0]))
