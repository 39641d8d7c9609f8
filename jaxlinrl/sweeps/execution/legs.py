"""Advancing one batch for a short time: the task that a thread or a Dask worker is given."""

import dataclasses
import re
import time
from collections.abc import Iterable

import jax
import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl.backends import devices
from jaxlinrl.backends.batches import Batch, Carry, Steps
from jaxlinrl.sweeps.execution.placing import batch_of, program_of
from jaxlinrl.sweeps.execution.states import capture, restore
from jaxlinrl.sweeps.spec.experiment import Group
from jaxlinrl.sweeps.spec.runs import PROBED, RESERVED, States, Values

_CALL_SECONDS = 0.5
# Each call copies its batch, so on a CPU a large one's calls last longer, up to a limit.
_BYTES_PER_SECOND, _MOST_SECONDS = 1e8, 4.0
_MOST_GROWTH = 64
# The first call, of unknown cost, plays about as many episodes as the batch fits into this.
_FIRST_CALL_BYTES = 256_000_000
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")


def _paced(step: int, episodes: int, seconds: float, memory: int = 0) -> int:
    """How many episodes a call should play, after one that played `episodes` of `step`."""
    wanted = max(_CALL_SECONDS, min(memory / _BYTES_PER_SECOND, _MOST_SECONDS))
    if episodes < step and seconds < wanted:  # the run's end cut the call short
        return step
    return max(int(episodes * min(wanted / max(seconds, 1e-9), _MOST_GROWTH)), 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A range of a group's runs, on its way to being finished."""

    group: int
    runs: range
    width: int
    keep: bool
    """Whether their final states are wanted."""
    saved: list[States]
    """Where the runs stood when last saved. After a leg: only what that leg captured."""
    checkpoint_due: float
    """On the monotonic clock of the process that leads."""
    pace: int | None = None
    """Episodes per call."""
    live: tuple[Steps, Batch, Carry] | None = None
    """What stays on the device between the legs of one process."""
    worker: str | None = None
    """The address of the Dask worker that holds `live`."""
    played: int = 0
    """Episodes, summed over the runs."""
    values: Values | None = None
    """The results, once the runs have finished."""

    def states(self, group: Group) -> States:
        """Where the runs stand after a leg."""
        assert self.live is not None
        return capture(self.live[2], self.runs, group.points)


def play_leg(group: Group, job: Job, seconds: float) -> Job | None:
    """The job after at least one call, and as many more as `seconds` allow.

    One that runs out of memory gives None: an exception's traceback would keep it on the device.
    """
    try:
        return _play(group, job, seconds)
    except (MemoryError, RuntimeError, ValueError) as error:  # JAX raises each of these for it
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            return None
        raise


def _play(group: Group, job: Job, seconds: float) -> Job:
    with jax.enable_x64(group.x64):
        steps, batch, carry = job.live or _begin(group, job)
        deadline = time.monotonic() + seconds
        pace = job.pace or min(max(_FIRST_CALL_BYTES // steps.memory, 1), _MOST_GROWTH)
        played = np.asarray(carry.tally.played)[: len(job.runs)]
        stops = np.zeros(len(batch.keys), np.int32)
        while True:
            began, first = time.monotonic(), int(played.min())
            stop = stops[: len(job.runs)] = min(first + pace, group.episodes)
            carry = steps.advance(batch, carry, stops.copy())
            played = np.asarray(carry.tally.played)[: len(job.runs)]
            copied = steps.memory * devices.on_cpu()
            pace = _paced(pace, stop - first, time.monotonic() - began, copied)
            if stop == group.episodes or time.monotonic() >= deadline:
                break
        values = None
        if stop == group.episodes:
            run = steps.result(batch, carry)
            named = {"regret": run.regret, "ok": run.ok, **run.diagnostics}
            probed, count = program_of(group).probed, len(job.runs)
            values = {PROBED * (n in probed) + n: np.asarray(x)[:count] for n, x in named.items()}
        return dataclasses.replace(
            job,
            saved=[capture(carry, job.runs, group.points)] if values and job.keep else [],
            pace=pace,
            live=None if values else (steps, batch, carry),
            played=int(played.sum(dtype=np.int64)),
            values=values,
        )


def _check_names(diagnostics: Iterable[object]) -> None:
    """Raise `InputError` for a diagnostic that results could not hold under its name."""
    for name in diagnostics:
        if not isinstance(name, str) or not name.isidentifier() or name in RESERVED:
            raise InputError(
                f"A diagnostic cannot be called {name!r}: use letters, digits and underscores, "
                f"and none of {', '.join(RESERVED)}."
            )


def check_probes(groups: list[Group]) -> None:
    """Raise `InputError` if the results could not hold what these groups' probes give."""
    forms: dict[str, tuple[bool, int]] = {}
    for group in groups if any(group.watch.probes for group in groups) else ():
        program = program_of(group)
        with jax.enable_x64(group.x64):
            diagnostics = program.diagnostics()
        _check_names(diagnostics)
        for name, array in diagnostics.items():
            form = name in program.probed, array.ndim
            if forms.setdefault(name, form) != form:
                raise InputError(
                    f"Agents give {name!r} different dimensions, as a probe or a diagnostic: "
                    "rename one, or give probe= a dict by agents' names."
                )


def _begin(group: Group, job: Job) -> tuple[Steps, Batch, Carry]:
    width = devices.fit(job.width)
    steps, batch = program_of(group).steps(width), batch_of(group, job.runs, width)
    _check_names(steps.result.out_info.diagnostics)  # type: ignore[attr-defined]
    solved, carry = steps.start(batch)
    if job.saved:
        carry = restore(carry, batch.agents, job.runs, group.points, job.saved)
        carry = jax.device_put(carry, devices.sharding())
    return steps, batch._replace(model=(batch.model[0], solved)), carry
