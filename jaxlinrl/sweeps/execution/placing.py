"""Putting a range of a group's runs on the local devices, each part only where it is used."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from jaxlinrl._base.types import PyTree
from jaxlinrl.backends import devices
from jaxlinrl.backends.batches import Batch, BatchProgram, batch_program
from jaxlinrl.backends.mapping import over_runs
from jaxlinrl.backends.paths import Settings
from jaxlinrl.sweeps.spec.experiment import Group
from jaxlinrl.sweeps.spec.models import Draw, draw_model, run_keys


def program_of(group: Group) -> BatchProgram:
    with jax.enable_x64(group.x64):
        return batch_program(
            group.shapes, group.models.fixed, group.episodes, group.points, group.watch
        )


def _draw(family: Draw | None, root_seed: Array, seed: Array, zeta: Array) -> tuple[Array, object]:
    """A run's key, and its model unless the `family` is None."""
    model_key, run_key = run_keys(root_seed, seed)
    return run_key, None if family is None else draw_model(family, model_key, zeta)


@functools.cache
def _on_devices(how: Settings) -> Callable[..., PyTree]:
    each = jax.vmap(functools.partial(over_runs, how, _draw), (None, None, 0, 0))
    return devices.over_devices(each, (False, False, True, True))


def batch_of(group: Group, runs: range, width: int) -> Batch:
    """These runs, padded to `width` with copies of the last. Each device draws its own models."""
    numbers = np.minimum(np.arange(runs.start, runs.start + width), runs.stop - 1)
    seeds, zetas, settings = group.numbering.locate(numbers)
    rows, models = zetas * len(group.numbering.members) + settings, group.models
    agents = jax.device_put(jax.tree.map(lambda leaf: leaf[rows], group.agents), devices.sharding())
    cells = models.cells(seeds, group.zetas[zetas])
    family = None if models.fixed else models.model
    keys, model = _on_devices(Settings.read())(family, models.root_seed, *cells)
    if models.fixed:
        model = jax.device_put(models.model, devices.sharding(split=False))
    return Batch(agents, keys, (model, None))
