"""Timing whole sweeps. `sweep` returns NumPy arrays, so only finished work is ever timed."""

import math
import multiprocessing
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypedDict, TypeVar

import jax
import jaxlib
import psutil

import jaxlinrl
from jaxlinrl.backends.devices import worker_count
from jaxlinrl.benchmark.workload import Workload, run

_MOST_GROWTH, _MANY_RUNS, _FIRST_RUNS_ON_ACCELERATOR = 64, 2**20, 64
# More runs must raise throughput by this factor to count as a rise.
_RISE = 1.15

Result = TypeVar("Result")
Machine = dict[str, str | int]


class Measurement(TypedDict):
    """One agent's entry in `bench.json`."""

    sizes: str
    runs: int
    episodes_per_second: dict[str, float]
    compile_seconds: float
    peak_bytes: int
    ok_runs: int
    why_not_ok: str
    mean_regret: float | None


def seconds(work: Callable[[], object]) -> float:
    """How long `work()` takes by the wall clock."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def rate_summary(rates: list[float]) -> dict[str, float]:
    """The median and the extremes."""
    return {"median": statistics.median(rates), "min": min(rates), "max": max(rates)}


def _call(variables: dict[str, str], function: Callable[..., Result], *arguments: object) -> Result:
    os.environ.update(variables)
    jax.config.update("jax_enable_compilation_cache", False)
    if "JAX_PLATFORMS" in variables:
        jax.config.update("jax_platforms", variables["JAX_PLATFORMS"])
    return function(*arguments)


def in_new_process(
    function: Callable[..., Result],
    *arguments: object,
    deadline: float | None = None,
    **variables: str,
) -> Result:
    """Call a function where nothing is compiled yet, with these environment variables.

    At `deadline`, by `time.monotonic`, the process is ended and `TimeoutError` is raised.
    """
    if deadline is not None and time.monotonic() >= deadline:
        raise TimeoutError
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        worker = psutil.Process(pool.submit(os.getpid).result())
        call = pool.submit(_call, variables, function, *arguments)
        try:
            return call.result(None if deadline is None else deadline - time.monotonic())
        finally:
            if not call.done():
                worker.kill()


def peak_bytes() -> int:
    """The most memory used so far: the device's if it has its own, else this process's."""
    if stats := jax.local_devices()[0].memory_stats():
        return int(stats["peak_bytes_in_use"])
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # getrusage would include the parent's peak
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def machine() -> Machine:
    """The hardware and the versions."""
    cpu = platform.processor() or platform.machine()
    if Path("/proc/cpuinfo").exists():
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next((line.split(":")[1].strip() for line in lines if "model name" in line), cpu)
    versions = {each.__name__: each.__version__ for each in (jaxlinrl, jax, jaxlib)}
    return {
        "device": jax.local_devices()[0].device_kind,
        "platform": jax.default_backend(),
        "devices": jax.local_device_count(),
        "cpu": cpu,
        "threads": worker_count(),
        "system": platform.system(),
        "python": platform.python_version(),
        **versions,
    }


def widen(timed: Callable[[int], float], runs: int, took: float, duration: float) -> int:
    """The fewest runs that take about `duration`, and past which throughput stops rising.

    `runs` runs are known to take `took` seconds, and `timed` gives the seconds of any number.
    A `duration` of 0 asks for a quick look, and adds no runs.
    """
    stride = 2
    while duration > 0 and (took < duration / 2 or runs < _MANY_RUNS):
        growth = max(2, min(duration / took, _MOST_GROWTH), min(stride, _MANY_RUNS / runs))
        more = runs * 2 ** round(math.log2(growth))
        longer = timed(more)
        if more / longer < _RISE * runs / took and took >= duration / 2:
            break
        # If more runs took hardly longer, the device is still nearly empty.
        stride = 16 if longer < 1.5 * took else 2
        runs, took = more, longer
    return runs


def measure(
    work: Workload,
    episodes: int,
    precision: str,
    repeats: int,
    duration: float,
    runs: int | None = None,
    batch_size: int | None = None,
) -> Measurement:
    """One agent's speed on `runs` runs, or on as many as `widen` finds."""
    # Imported first, so that xarray's import is not counted as compiling.
    from jaxlinrl.report.reasons import why_not_ok

    (agent, model), outcome = work.parts(), {}
    options = {"episodes": episodes, "precision": precision, "batch_size": batch_size}

    def timed(seeds: int) -> float:
        start = time.perf_counter()
        outcome["data"] = run(agent, model, seeds=seeds, **options)
        return time.perf_counter() - start

    def timed_warm(seeds: int) -> float:
        timed(seeds)  # a wider batch compiles again
        return timed(seeds)

    on_cpu = jax.default_backend() == "cpu"
    fewest = runs or (worker_count() if on_cpu else _FIRST_RUNS_ON_ACCELERATOR)
    first, took = timed(fewest), timed(fewest)
    times = [took] if runs else []
    runs = runs or widen(timed_warm, fewest, took, duration)
    times += [timed(runs) for _ in range(repeats - len(times))]
    peak, mdp, data = peak_bytes(), work.sample(), outcome["data"]
    regret = data["regret"].values[..., -1][data["ok"].values]
    return {
        "sizes": f"S={mdp.states} A={mdp.actions} H={mdp.horizon} d={mdp.dim}",
        "runs": runs,
        "episodes_per_second": rate_summary([runs * episodes / each for each in times]),
        "compile_seconds": first - took,
        "peak_bytes": peak,
        "ok_runs": len(regret),
        "why_not_ok": why_not_ok(data),
        "mean_regret": float(regret.mean()) if len(regret) else None,
    }
