"""The search for a device's best settings: one kind at a time, each trial in a new process."""

import math
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import jax

from jaxlinrl.benchmark.timing import Machine, Measurement, in_new_process, measure
from jaxlinrl.benchmark.workload import Workload

_BLOCKS = (16, 64, 8, 128)
# XLA calls CUDA graphs command buffers. By default they hold kernels, but no loops.
_LOOPS_IN_GRAPHS = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"
_GRAPHS = {
    "with loops": _LOOPS_IN_GRAPHS,
    "with unrolled loops": f"{_LOOPS_IN_GRAPHS} --xla_gpu_command_buffer_unroll_loops=true",
    "off": "--xla_gpu_enable_command_buffer=",
}
# A setting must be this much faster to replace another, as less is often noise.
_CLEAR_GAIN = 1.05
_FAILURES = (BrokenProcessPool, MemoryError, ValueError, jax.errors.JaxRuntimeError)


class Candidate(NamedTuple):
    name: str
    precision: str
    batch_size: int | None
    variables: dict[str, str]

    def plus(self, name: str, **variables: str) -> "Candidate":
        name = name if self.name == "defaults" else f"{self.name}, {name}"
        return self._replace(name=name, variables=self.variables | variables)


class Trials(NamedTuple):
    """What was timed, the best setting and its gain, and what was skipped and why."""

    timed: list[tuple[Candidate, Measurement]]
    best: Candidate
    gain: float
    skipped: dict[str, str]

    def record(self) -> dict[str, object]:
        """As `bench.json` has it."""
        trials = [candidate._asdict() | {"result": result} for candidate, result in self.timed]
        best = self.best._asdict()
        return {"trials": trials, "best": best, "gain": self.gain, "skipped": self.skipped}


def _candidates(kind: str, best: Candidate, runs: int, threads: int) -> Iterator[Candidate]:
    if kind == "width":
        widest = max(runs // threads, 1)
        for width in dict.fromkeys(max(widest // 4**power, 1) for power in range(4)):
            yield best.plus(f"width {width}")._replace(batch_size=width)
    elif kind == "CUDA graphs":
        for name, flags in _GRAPHS.items():
            flags = f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip()
            yield best.plus(f"CUDA graphs {name}", XLA_FLAGS=flags)
    elif kind == "block":
        for block in _BLOCKS:
            yield best.plus(f"block {block}", JAXLINRL_BLOCK=str(block))
    else:
        other = "float32" if best.precision == "float64" else "float64"
        yield best.plus(other)._replace(precision=other)


def _beats(trial: Measurement, best: Measurement) -> bool:
    """Whether a trial is clearly faster, with the same results to 1%."""
    ours, theirs = trial["episodes_per_second"], best["episodes_per_second"]["median"]
    pairs = (trial["ok_runs"], best["ok_runs"]), (trial["mean_regret"], best["mean_regret"])
    same = all(math.isclose(a or 0, b or 0, rel_tol=0.01) for a, b in pairs)
    return same and ours["median"] > _CLEAR_GAIN * theirs and ours["min"] > theirs


def tune(
    work: Workload,
    episodes: int,
    precision: str,
    repeats: int,
    duration: float,
    machine: Machine,
    deadline: float,
) -> Trials:
    """The trials, of which the best is in `precision`.

    The first trial is of the defaults, and fixes the number of runs. If it misses `deadline`, by
    `time.monotonic`, `TimeoutError` is raised.
    """
    trials, skipped = [], {}

    def attempt(setting: Candidate, runs: int | None, end: float) -> Measurement:
        if time.monotonic() < end:
            print(f"Timing {setting.name}", file=sys.stderr)
        arguments = work, episodes, setting.precision, repeats, duration, runs, setting.batch_size
        result = in_new_process(measure, *arguments, deadline=end, **setting.variables)
        trials.append((setting, result))
        return result

    start, best = time.monotonic(), Candidate("defaults", precision, None, {})
    fastest = default = attempt(best, None, deadline)
    # One bad setting must not use up the time of all the others.
    patience, kinds = 2 * (time.monotonic() - start), ["width", "CUDA graphs", "block", "precision"]
    if machine["platform"] != "gpu":
        kinds.remove("CUDA graphs")
        skipped["CUDA graphs"] = "this device is not a GPU"
    for kind in kinds:
        for setting in _candidates(kind, best, default["runs"], int(machine["threads"])):
            end = min(deadline, time.monotonic() + patience)
            try:
                result = attempt(setting, default["runs"], end)
            except TimeoutError:
                skipped[setting.name] = "too slow" if time.monotonic() < deadline else "out of time"
            except _FAILURES as error:
                cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
                skipped[setting.name] = f"it failed ({cause})"
            else:
                if kind != "precision" and _beats(result, fastest):
                    best, fastest = setting, result
    gain = fastest["episodes_per_second"]["median"] / default["episodes_per_second"]["median"]
    return Trials(trials, best, gain, skipped)
