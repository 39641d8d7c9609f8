"""What a sweep will take: batch widths, memory and disk, and refusing one that cannot fit."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.host import check_fits, format_bytes
from jaxlinrl.backends import devices
from jaxlinrl.sweeps.execution.placing import program_of
from jaxlinrl.sweeps.spec.experiment import Group

# Allowance per run for the simulator's diagnostics and an agent's own.
_DIAGNOSTICS = 12
_FILE_OVERHEAD = 3_000


def batch_width(group: Group, runs: int, batch_size: int | None, workers: int | None) -> int:
    """The width for `runs` runs. `workers` counts a cluster's threads, if there is one."""
    if not runs:
        return 1
    if batch_size is not None:
        return devices.fit(min(whole_number("batch_size", batch_size), runs))
    program = program_of(group)
    width = program.width(runs, remote=workers is not None)
    if workers is not None:
        width = devices.fit(min(width, math.ceil(runs / workers)))
    # The compiler's account shows what shapes do not: the arrays that an agent makes as it works.
    while width > devices.fit(1) and (needed := _batch_bytes(group, width)) > program.most_bytes():
        narrower = width // 2 ** math.ceil(math.log2(needed / program.most_bytes()))
        width = devices.fit(narrower)
    return width


def _batch_bytes(group: Group, width: int) -> int:
    """What a batch needs. One that plainly cannot fit is not compiled to find out."""
    program = program_of(group)
    if program.least_bytes(width) > devices.free_bytes():
        return program.least_bytes(width)
    with jax.enable_x64(group.x64):
        return program.steps(width).memory


class Needs(NamedTuple):
    """Estimates, in bytes."""

    working: int
    """Memory for the batches in flight."""
    results: int
    """The size of the results."""
    disk: int
    """Room for the batch files, the results file and any final states."""


def _group_needs(group: Group, batches: int, width: int) -> tuple[int, int]:
    """The memory of a group's batches in flight, unless this host lacks it, and one run's state."""
    working = _batch_bytes(group, width) * min(devices.worker_count() + 1, batches)
    if devices.on_cpu():
        mend = "use a smaller model or horizon, or if you set the batch size, a smaller one"
        check_fits("The batches", working, mend)
    return working, program_of(group).state_bytes


def _probed_bytes(groups: list[Group]) -> int:
    """What probes add to each run of the results, where every agent has room for all of them."""
    largest: dict[str, int] = {}
    for group in groups:
        for name, array in program_of(group).probed.items():
            largest[name] = max(largest.get(name, 0), 8 * array.size)
    return sum(largest.values())


def estimate(
    groups: list[Group], runs: list[int], widths: list[int], keep: bool, there: Callable
) -> Needs:
    """The needs of `runs[g]` runs of each group g in batches of `widths[g]`.

    `there(function, *arguments)` calls a function on a host that will compute.
    """
    per_run = (len(groups[0].points) + _DIAGNOSTICS) * (8 if groups[0].x64 else 4)
    per_run += _probed_bytes(groups)
    working, disk = 0, 0
    for group, count, width in zip(groups, runs, widths, strict=True):
        if batches := math.ceil(count / width):
            memory, state = there(_group_needs, group, batches, width)
            working = max(working, memory)
            disk += count * (2 * per_run + keep * state) + batches * _FILE_OVERHEAD
    return Needs(working, sum(group.runs for group in groups) * per_run, disk)


def check_disk(needs: Needs, folder: Path) -> None:
    """Refuse a sweep for which the disk has no room."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if needs.disk > free:
        raise InputError(
            f"The sweep would need about {format_bytes(needs.disk)} of disk in {folder}, and "
            f"{format_bytes(free)} is free: make room, or use fewer runs or report points."
        )
