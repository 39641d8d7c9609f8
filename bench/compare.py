"""`python -m bench.compare [CASE ...]`: `sweep` beside a peer, in episodes per CPU second.

Both compute the same runs in float64, and the script stops if their regret differs. Their timings
alternate, so that a noisy machine slows both. `sweep` is timed whole, on all of its threads:
drawing and solving models, simulating, diagnostics and building the dataset.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import jaxlinrl as jl
from bench.cases import CASES, Case
from jaxlinrl.benchmark.timing import in_new_process, machine, peak_bytes, rate_summary

HEADER = (
    "| case | runs × episodes | jaxlinrl, episodes per CPU second | peer | ratio (range) "
    "| compile (CPU s) | equal runs | peak memory (MB) |\n|---|---|--:|--:|--:|--:|--:|--:|"
)


def _timed(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.process_time()
    regrets = work()
    return time.process_time() - start, regrets


def compare(case: Case, repeats: int = 3) -> dict[str, Any]:
    """Both rates and their ratio, our compilation time, and the peak memory before the peer's."""
    import xarray  # noqa: F401  (so that importing it is not counted as compilation)

    model, peer_seeds = case.build(), min(case.peer_seeds or case.seeds, case.seeds)

    def ours() -> np.ndarray:
        sizes = {"zeta": case.zeta, "seeds": case.seeds, "episodes": case.episodes}
        return jl.sweep({"agent": case.agent}, model, **sizes)["regret"].values[0, 0, :, -1]

    first, regrets = _timed(ours)
    peak = peak_bytes()
    from bench import peers  # only now, as Numba itself takes memory

    theirs = peers.prepare(case.peer, case.agent, model, peer_seeds, case.episodes, case.zeta)
    equal = np.isclose(regrets[:peer_seeds], theirs(), rtol=1e-8, atol=1e-8)
    if (~equal).sum() > case.parted:
        sys.exit(f"Only {equal.sum()} of {equal.size} runs have the peer's regret.")
    times = np.array([(_timed(ours)[0], _timed(theirs)[0]) for _ in range(repeats)])
    rates = np.array([case.seeds, peer_seeds]) * case.episodes / times
    return {
        "ours": rate_summary(rates[:, 0].tolist()),
        "theirs": rate_summary(rates[:, 1].tolist()),
        "ratio": rate_summary((rates[:, 0] / rates[:, 1]).tolist()),
        "compile": max(first - np.median(times[:, 0]), 0),
        "equal": f"{equal.sum()}/{equal.size}",
        "peak_bytes": peak,
    }


def _digits(value: float, count: int) -> str:
    return f"{float(f'{value:.{count}g}'):,.12g}"


def row(name: str, case: Case, timing: dict[str, Any]) -> str:
    """A line of the Markdown table."""
    rates = (_digits(timing[side]["median"], 3) for side in ("ours", "theirs"))
    median, least, most = (_digits(timing["ratio"][key], 2) for key in ("median", "min", "max"))
    cells = name, f"{case.seeds:,} × {case.episodes:,}", *rates, f"{median} ({least}–{most})"
    cells += f"{timing['compile']:.1f}", timing["equal"], f"{timing['peak_bytes'] / 1e6:,.0f}"
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description="Time jaxlinrl beside its peers.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=3, help="timings of each side")
    options = parser.parse_args()
    if not set(options.cases) <= set(CASES):
        parser.error(f"choose cases from: {', '.join(CASES)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    print(machine(), HEADER, sep="\n", flush=True)
    for name in options.cases or CASES:
        timing = in_new_process(compare, CASES[name], options.repeats)
        print(row(name, CASES[name], timing), flush=True)


if __name__ == "__main__":
    main()
