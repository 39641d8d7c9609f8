"""What this process can compute on: its devices, threads and free memory."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlinrl._base.host import free_host_bytes, usable_cores
from jaxlinrl.backends.native import batch_options

# More than this in one batch only makes a CPU's caches miss.
_CPU_BATCH_BYTES, _PER_SHARED_BYTE = 128e6, 10


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def worker_count() -> int:
    """How many threads should run batches: one XLA call on small arrays uses one core."""
    if not on_cpu():
        return 2  # one prepares a batch while the other's runs
    return max(1, usable_cores() // jax.local_device_count())


def free_bytes() -> float:
    """The memory that is free, over all local devices."""
    if on_cpu():
        return free_host_bytes()
    stats = [device.memory_stats() or {} for device in jax.local_devices()]
    free = (float(each.get("bytes_limit", 4e9) - each.get("bytes_in_use", 0)) for each in stats)
    return len(stats) * min(free)


def batch_bytes(shared: int = 0) -> float:
    """The memory that one batch may use. Each worker has one, and one more waits.

    Runs that read the same `shared` bytes of a model gain by being many.
    """
    share = free_bytes() / (worker_count() + 1)
    return min(_CPU_BATCH_BYTES + _PER_SHARED_BYTE * shared, share / 2) if on_cpu() else 0.8 * share


def fit(width: int) -> int:
    """`width`, rounded up so that each local device gets the same number of runs."""
    return math.ceil(max(width, 1) / jax.local_device_count()) * jax.local_device_count()


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("runs",))


def _spec(split: bool) -> PartitionSpec:
    return PartitionSpec("runs") if split else PartitionSpec()


def sharding(split: bool = True) -> NamedSharding | None:
    """Where an array lies: split between the local devices by its first axis, or on each."""
    return NamedSharding(_mesh(), _spec(split)) if jax.local_device_count() > 1 else None


def over_devices(
    function: Callable[..., object], split: object, results_split: object = True, width: int = 1
) -> jax.stages.Wrapped:
    """`function` under `jit`, with each device on its part of the arguments that are `split`.

    `split` and `results_split` are prefixes of those pytrees, with booleans for leaves.
    """
    if jax.local_device_count() > 1:
        ins, outs = jax.tree.map(_spec, (split, results_split))
        # Unchecked, so that each device's loops end when its own runs do.
        function = jax.shard_map(
            function, mesh=_mesh(), in_specs=ins, out_specs=outs, check_vma=False
        )
    return jax.jit(function, compiler_options=batch_options(width))
