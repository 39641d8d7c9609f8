"""`python -m bench.search_quality [ROOT_SEED ...]`: the default search, beside random models.

The random side plays as many models and runs as the search, from standard normal vectors. Its
leaders then play as many new seeds as the search's finalists, and the best gets the same fresh
ones.
"""

import sys
import time

import numpy as np

import jaxlinrl as jl
from jaxlinrl.searching import adversary
from jaxlinrl.searching.population import Arena

AGENTS = {"agent": jl.agents.CertLSVIUCB(certify=False), "versus": jl.agents.CertLSVIUCB()}
SPACE, PROBLEM = jl.envs.LinearSpace(), {"episodes": 2000, "precision": "float64"}


def best_random(root_seed: int) -> jl.MDP:
    runs, rng = adversary.POPULATION * adversary.TRIAL_SEEDS, np.random.default_rng(root_seed)
    arena = Arena(AGENTS, SPACE, runs, zeta=0.25, root_seed=root_seed, **PROBLEM)
    vectors = rng.normal(size=(adversary.GENERATIONS, adversary.POPULATION, SPACE.size))
    scores = np.ravel([adversary.excess(arena.play(each, n)) for n, each in enumerate(vectors)])
    leaders = vectors.reshape(-1, SPACE.size)[np.argsort(-scores)[:8]]
    again = sum(adversary.excess(arena.play(leaders, len(vectors) + n)) for n in range(4))
    return arena.model(leaders[np.argmax(again)])


def main() -> None:
    print("| root seed | way | seconds | without | with | change |\n|---|---|--:|--:|--:|--:|")
    for root_seed in map(int, sys.argv[1:] or ["0"]):
        ways = {
            "search": lambda n: jl.search(space=SPACE, root_seed=n, **AGENTS).model,
            "random": best_random,
        }
        for name, find in ways.items():
            began = time.perf_counter()
            model, took = find(root_seed), time.perf_counter() - began
            data = jl.sweep(AGENTS, model, seeds=adversary.SEEDS, root_seed=root_seed, **PROBLEM)
            without, with_it = data["regret"].values[:, 0, :, -1].mean(-1)
            figures = f"{took:.0f} | {without:,.0f} | {with_it:,.0f} | {with_it / without - 1:.0%}"
            print(f"| {root_seed} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
