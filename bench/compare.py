"""`python -m bench.compare [CASE ...]`: `sweep` beside the compiled loop, on the same cores.

Both compute the same runs in float64, and the script stops if their regret differs. Their timings
alternate, so that a noisy machine slows both. `sweep` is timed whole: drawing and solving models,
simulating, diagnostics and building the dataset.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

import jaxlinrl as jl
from bench import baseline
from jaxlinrl.benchmark.timing import machine, seconds, spread

CERT = {"cert": jl.agents.CertLSVIUCB()}
LSVI = {"lsvi": jl.agents.LSVIUCB()}
VARIANTS = CERT | {
    "no certificate": jl.agents.CertLSVIUCB(certify=False),
    "no rounding": jl.agents.CertLSVIUCB(rounding=False),
}


class Case(NamedTuple):
    agents: dict[str, Any]
    seeds: int
    episodes: int
    family: jl.envs.RandomLinear = jl.envs.RandomLinear()
    zetas: tuple[float, ...] = (0.1,)

    @property
    def runs(self) -> int:
        return len(self.agents) * len(self.zetas) * self.seeds


CASES = {
    "cert": Case(CERT, 1536, 2000),
    "ablations": Case(VARIANTS, 128, 2000, zetas=(0, 0.05, 0.15, 0.25)),
    "long": Case(CERT, 64, 200_000),
    "lsvi": Case(LSVI, 1536, 2000),
    "large": Case(CERT, 8, 2000, jl.envs.RandomLinear(40, 10, 10, 32)),
    "theory": Case({"cert": jl.agents.CertLSVIUCB.theory(8, 2)}, 1536, 2000),
    "single": Case(CERT, 1, 2000),
    "single-long": Case(CERT, 1, 1_000_000),
}


def compare(case: Case, repeats: int = 5) -> dict[str, Any]:
    """Episodes per second of both, their ratio, and our compilation time."""
    zetas, regrets = list(case.zetas), []
    theirs = baseline.prepare(case.agents, case.family, zetas, case.seeds, case.episodes)

    def ours() -> None:
        options = {"zeta": zetas, "seeds": case.seeds, "episodes": case.episodes}
        regrets.append(jl.sweep(case.agents, case.family, **options)["regret"].values[..., -1])

    first = seconds(ours)
    equal = np.isclose(regrets[0], theirs(), rtol=1e-8, atol=1e-8)
    if equal.mean() < 0.99:  # a rare near-tie may fall the other way under fast-math
        sys.exit(f"Only {equal.sum()} of {equal.size} runs have the compiled loop's regret.")
    times = np.array([(seconds(ours), seconds(theirs)) for _ in range(repeats)])
    rates = case.runs * case.episodes / times
    return {
        "ours": spread(rates[:, 0].tolist()),
        "theirs": spread(rates[:, 1].tolist()),
        "ratio": spread((rates[:, 0] / rates[:, 1]).tolist()),
        "compile": max(first - np.median(times[:, 0]), 0),
        "equal": f"{equal.sum()}/{equal.size}",
    }


HEADER = (
    "| case | runs × episodes | jaxlinrl, episodes/s | compiled loop | ratio (range) "
    "| compile (s) | equal runs |\n|---|---|--:|--:|--:|--:|--:|"
)


def row(name: str, case: Case, found: dict[str, Any]) -> str:
    """A line of the Markdown table."""
    rounded = (float(f"{found[side]['median']:.3g}") for side in ("ours", "theirs"))
    rates = (f"{rate:,.0f}" for rate in rounded)
    ratio = "{median:.1f} ({min:.1f}–{max:.1f})".format(**found["ratio"])
    cells = name, f"{case.runs:,} × {case.episodes:,}", *rates, ratio, f"{found['compile']:.1f}"
    return f"| {' | '.join(cells)} | {found['equal']} |"


def main() -> None:
    names = sys.argv[1:] or list(CASES)
    if not set(names) <= set(CASES):
        sys.exit(f"Choose cases from: {', '.join(CASES)}.")
    print(machine(), HEADER, sep="\n")
    for name in names:
        print(row(name, CASES[name], compare(CASES[name])), flush=True)


if __name__ == "__main__":
    main()
