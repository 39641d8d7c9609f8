"""What a sweep will take: batch widths, memory and disk, and refusing one that cannot fit."""

import math
import shutil
from pathlib import Path

import jax

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.host import check_fits, format_bytes
from jaxlinrl.backends import devices
from jaxlinrl.sweeps.execution.placing import program_of
from jaxlinrl.sweeps.spec.experiment import Group

# Allowance per run for the simulator's diagnostics and an agent's own.
_DIAGNOSTICS = 12


def batch_width(group: Group, runs: int, batch_size: int | None, workers: int | None) -> int:
    """The width for `runs` runs. `workers` counts a cluster's threads, if there is one."""
    if not runs:
        return 1
    if batch_size is not None:
        return devices.fit(min(batch_size, runs))
    program = program_of(group)
    width = program.width(runs, remote=workers is not None)
    if workers is not None:
        width = devices.fit(min(width, math.ceil(runs / workers)))
    # The compiler's account shows what shapes do not: the arrays that an agent makes as it works.
    while width > devices.fit(1) and (needed := _batch_bytes(group, width)) > program.most_bytes():
        width = devices.fit(width // 2 ** math.ceil(math.log2(needed / program.most_bytes())))
    return width


def _batch_bytes(group: Group, width: int) -> int:
    """What a batch needs. One that plainly cannot fit is not compiled to find out."""
    program = program_of(group)
    if program.least_bytes(width) > devices.free_bytes():
        return program.least_bytes(width)
    with jax.enable_x64(group.x64):
        return program.steps(width).memory


def group_needs(group: Group, batches: int, width: int) -> tuple[int, int]:
    """The memory of a group's batches in flight, unless this host lacks it, and one run's state."""
    working = _batch_bytes(group, width) * min(devices.worker_count() + 1, batches)
    if devices.on_cpu():
        mend = "use a smaller model or horizon, or if you set the batch size, a smaller one"
        check_fits("The batches", working, mend)
    return working, program_of(group).state_bytes


def run_bytes(groups: list[Group]) -> int:
    """The size of one run in the results, where every agent has room for all probes."""
    largest: dict[str, int] = {}
    for group in groups:
        for name, array in program_of(group).probed.items():
            largest[name] = max(largest.get(name, 0), 8 * array.size)
    numbers = len(groups[0].points) + _DIAGNOSTICS
    return numbers * (8 if groups[0].x64 else 4) + sum(largest.values())


def check_disk(size: int, folder: Path) -> None:
    """Refuse a sweep for which the disk has no room."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if size > free:
        raise InputError(
            f"The sweep would need about {format_bytes(size)} of disk in {folder}, and "
            f"{format_bytes(free)} is free: make room, or use fewer runs or report points."
        )
