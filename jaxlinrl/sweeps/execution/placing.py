"""Putting a range of a group's runs on the local devices, each part only where it is used."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlinrl.backends import devices
from jaxlinrl.backends.batches import Batch, BatchProgram, batch_program
from jaxlinrl.backends.mapping import over_runs
from jaxlinrl.backends.paths import Settings
from jaxlinrl.sweeps.spec.experiment import Group
from jaxlinrl.sweeps.spec.keys import run_keys
from jaxlinrl.sweeps.spec.models import draw_model


def program_of(group: Group) -> BatchProgram:
    with jax.enable_x64(group.x64):
        return batch_program(
            group.shapes, group.models.fixed, group.episodes, group.points, group.watch
        )


def _draw(how: Settings, family: Any, root_seed: Any, seed: Any, zeta: Any) -> tuple[Any, Any]:
    """A run's key, and its model unless the `family` is None."""

    def draw(family: Any, root_seed: Any, seed: Any, zeta: Any) -> tuple[Any, Any]:
        model_key, run_key = run_keys(root_seed, seed)
        return run_key, None if family is None else draw_model(family, model_key, zeta)

    return over_runs(how, draw, family, root_seed, seed, zeta)


@functools.cache
def _on_devices(how: Settings) -> Callable:
    each = jax.vmap(functools.partial(_draw, how), (None, None, 0, 0))
    return devices.over_devices(each, (False, False, True, True))


def batch_of(group: Group, runs: range, width: int) -> Batch:
    """These runs, padded to `width` with copies of the last. Each device draws its own models."""
    numbers = np.minimum(np.arange(runs.start, runs.start + width), runs.stop - 1)
    (seeds, zetas, rows), models = group.locate(numbers), group.models
    agents = jax.device_put(jax.tree.map(lambda leaf: leaf[rows], group.agents), devices.sharding())
    cells = models.cells(seeds, group.zetas[zetas])
    family = None if models.fixed else models.model
    keys, model = _on_devices(Settings.read())(family, models.root_seed, *cells)
    if models.fixed:
        model = jax.device_put(models.model, devices.sharding(split=False))
    return Batch(agents, keys, (model, None))
