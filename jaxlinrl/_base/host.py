"""The cores and memory that this process may use, and refusing what would not fit."""

import contextlib
import functools
import math
import os
from pathlib import Path

import psutil

from jaxlinrl._base.errors import InputError

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@functools.cache
def _limits(controller: str, *names: str) -> list[list[int]]:
    """The numbers in some files of this process's control group, and of each group above it.

    `controller` is "" in version 2. A scheduler puts its limit on a job's own group.
    """
    limits = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                files = (_CGROUPS / controller / folder.relative_to("/") / name for name in names)
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append([int(n) for file in files for n in file.read_text().split()])
    return limits


def usable_cores() -> int:
    """How many threads can compute at once."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = *_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores or 1, *(math.ceil(time / period) for time, period in quotas if time > 0)])


def free_host_bytes() -> int:
    """Memory that this process could still take."""
    process = psutil.Process()
    used = process.memory_info()
    limits = *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    room = [limit - used.rss for (limit,) in limits]
    if hasattr(psutil, "RLIMIT_AS"):  # `ulimit -v` and `ulimit -d`
        caps = (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)
        room += [cap - size for kind, size in caps if (cap := process.rlimit(kind)[0]) >= 0]
    return max(0, min([psutil.virtual_memory().available, *room]))


MODEL_LIMIT_VARIABLE = "JAXLINRL_MAX_MODEL_GB"
_DEFAULT_MODEL_LIMIT_GB = 2.0


def format_bytes(size: float) -> str:
    """A size in decimal units.

    >>> format_bytes(1.5e9)
    '1.5 GB'
    """
    units = ["B", "kB", "MB", "GB", "TB", "PB"]
    power = min(int(math.log10(max(size, 1)) // 3), len(units) - 1)
    return f"{size / 1000**power:,.1f} {units[power]}"


def check_fits(what: str, size: float, mend: str) -> None:
    """Refuse what would exhaust the host, whose system kills a process without warning."""
    if size > (free := free_host_bytes()):
        raise InputError(
            f"{what} would need about {format_bytes(size)} of memory, and {format_bytes(free)} is "
            f"free: {mend}."
        )


def check_model_size(what: str, numbers: float, mend: str = "Use smaller sizes") -> None:
    """Refuse a model of `numbers` float64 values if it is past the limit. Call before making it."""
    text = os.environ.get(MODEL_LIMIT_VARIABLE, _DEFAULT_MODEL_LIMIT_GB)
    try:
        limit = float(text) * 1e9
    except ValueError:
        raise InputError(f"{MODEL_LIMIT_VARIABLE} must be a number of GB, not {text!r}.") from None
    if 8 * numbers > limit:
        raise InputError(
            f"{what} would need {format_bytes(8 * numbers)} of memory, past the limit of "
            f"{format_bytes(limit)} for one model. {mend}, or raise {MODEL_LIMIT_VARIABLE}."
        )
