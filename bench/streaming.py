"""Stream a million runs to disk and summarise them: throughput, and peak memory.

    python bench/streaming.py [--runs 1000000] [--episodes 200]

Each measurement is a process of its own, and leaves compilation out. A tenth of the runs is swept
in memory and on disk, for comparison. It needs about 1.3 kB of temporary disk per run.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

ZETAS = [0.0, 0.1]
VARIANTS = [True, False]
# Enough runs for the widest batch, so that this compiles what the measured sweep uses.
WARM_UP_RUNS = 20_000


def measure(runs: int, episodes: int, on_disk: bool) -> tuple[float, float, float, float]:
    """The sweep's wall and CPU seconds, the summary's seconds, and peak memory in bytes."""
    import jaxlinrl as jl

    agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), certify=VARIANTS)}

    def sweep(runs: int, out: str | None) -> object:
        seeds = runs // (len(ZETAS) * len(VARIANTS))
        family = jl.envs.RandomLinear()
        return jl.sweep(agents, family, zeta=ZETAS, seeds=seeds, episodes=episodes, out=out)

    sweep(min(runs, WARM_UP_RUNS), None)
    with tempfile.TemporaryDirectory() as folder:
        wall, cpu = time.perf_counter(), time.process_time()
        data = sweep(runs, folder if on_disk else None)
        swept, cpu = time.perf_counter(), time.process_time() - cpu
        table = jl.report.summary(data)
        jl.report.regret_figure(data)
        summarised = time.perf_counter()
    if table["not_ok"].any():
        raise SystemExit("Some runs are not ok.")
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return swept - wall, cpu, summarised - swept, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--episodes", type=int, default=200)
    options = parser.parse_args()
    print("     runs  results  runs/s  of memory's  runs/CPU s  summary and figure  peak memory")
    in_memory = None
    for runs, on_disk in (
        (options.runs // 10, False),
        (options.runs // 10, True),
        (options.runs, True),
    ):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            task = process.submit(measure, runs, options.episodes, on_disk)
            wall, cpu, summary, peak = task.result()
        in_memory = in_memory or runs / wall
        print(
            f"{runs:9,}  {'disk' if on_disk else 'memory':7}  {runs / wall:6,.0f}"
            f"  {runs / wall / in_memory:11.0%}  {runs / cpu:10,.0f}  {summary:16.1f} s"
            f"  {peak / 1e6:8,.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
