"""A batch of runs over the local devices, compiled. Call it in its own precision."""

import functools
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.classes import Classes
from jaxlinrl._base.numerics import real, tree_bytes
from jaxlinrl.backends import devices, engine
from jaxlinrl.backends.paths import LANES, Settings
from jaxlinrl.simulation import Carry, Match, Model, Run, Watch, run
from jaxlinrl.simulation.programs import edits

# Before compilation, a batch is taken to need this many times its models and states.
_COPIES = 3
_MOST_ON_CPU, _MOST_ON_ACCELERATOR = 512, 2**17
# Episodes times bytes of state, for which a batch takes ten times as long as its set-up.
_LEAST_WORK, _WORK_PER_BYTE = 2e9, 500


class Batch(NamedTuple):
    """What stays fixed in W runs of one type of agent. Leaves are stacked, or shared by all."""

    agents: Any
    keys: Array
    """Each the key that `simulate` would be given."""
    model: tuple[Model, run.Solved | None]


class Steps(NamedTuple):
    """The compiled steps at one width."""

    start: Callable[[Batch], tuple[run.Solved, Carry]]
    advance: Callable[[Batch, Carry, Any], Carry]
    """Plays each run up to its own stop `[W]`."""
    result: Callable[[Batch, Carry], Run]
    memory: int
    """The bytes that the batch needs at most, by the compiler's account."""


class BatchProgram:
    """Batches of one type of agent on one shape of model, which is `shared` or each run's own."""

    def __init__(
        self,
        agent: Any,
        mdp: Model,
        shared: bool,
        episodes: int,
        points: tuple,
        watch: Watch,
        how: Settings,
    ) -> None:
        reports = np.array(points, np.int32)

        def match(batch: Batch) -> Match:
            return run.match_up(batch.agents, *batch.model, batch.keys, episodes, reports)  # type: ignore[arg-type]

        def start(batch: Batch) -> tuple[run.Solved, Carry]:
            found = engine.solve_and_check(batch.agents, batch.model[0], how)
            ready = match(batch._replace(model=(batch.model[0], found)))
            return found, engine.start(ready, found, False, watch, how)

        def advance(batch: Batch, progress: Carry, stop: Array) -> Carry:
            return engine.advance(match(batch), progress, stop, False, watch, how)

        def result(batch: Batch, progress: Carry) -> Run:
            return engine.result(match(batch), batch.model[1], progress, how)  # type: ignore[arg-type]

        self._one = Batch(agent, jax.eval_shape(jax.random.key, 0), (mdp, None))
        self._split = Batch(True, True, not shared)  # type: ignore[arg-type]
        self._functions = jax.jit(start), advance, result
        self._found, self._progress = jax.eval_shape(self._functions[0], self._one)
        self._even, self._episodes = not run.has_events(agent, mdp), episodes
        self._steps: dict[int, Steps] = {}
        self._compiling = threading.Lock()
        self.state_bytes, model_bytes = tree_bytes(self._progress), tree_bytes((mdp, self._found))
        self.probed = dict(self._progress.probed or {})
        """The shapes of the diagnostics that have a value at each report point."""
        if run.regret_kind(mdp) != "exact":
            self.probed["returns"] = self._progress.tally.curve
        self._bytes = (
            (model_bytes, self.state_bytes) if shared else (0, model_bytes + self.state_bytes)
        )

    def diagnostics(self) -> dict[str, Any]:
        """The shapes of one run's, with its probes'."""
        batch = self._one._replace(model=(self._one.model[0], self._found))
        return jax.eval_shape(self._functions[2], batch, self._progress).diagnostics

    def least_bytes(self, width: int) -> int:
        """About what a batch needs, from its arrays' shapes alone."""
        return _COPIES * (self._bytes[0] + width * self._bytes[1])

    def most_bytes(self) -> float:
        """What a batch may take."""
        return devices.batch_bytes(self._bytes[0])

    def width(self, runs: int, remote: bool) -> int:
        """The batch width for `runs` runs in all: one that fills the device, and should fit."""
        most = _MOST_ON_CPU if devices.on_cpu() else _MOST_ON_ACCELERATOR
        fitting = int(self.most_bytes() / (_COPIES * self._bytes[1]))
        most = max(min(most * jax.local_device_count(), fitting), 1)
        workers = devices.worker_count()
        if not devices.on_cpu():
            return devices.fit(math.ceil(runs / math.ceil(runs / most)))
        # Cores idle while the last batch ends, so each gets many, unless they would be trifles.
        work = _LEAST_WORK * (8 if remote else 1)  # a cluster adds a round trip to the set-up
        work += _WORK_PER_BYTE * self._bytes[0]  # and each batch solves a shared model
        least = max(work / (self._episodes * self.state_bytes), LANES * self._even)
        wanted = max(runs / (16 * workers), min(least, runs / workers), 1)
        # A power of two, so that sweeps of similar size share a compilation.
        return devices.fit(2 ** min(math.ceil(math.log2(wanted)), int(math.log2(most))))

    def steps(self, width: int) -> Steps:
        with self._compiling:
            if width not in self._steps:
                self._steps[width] = self._compile(width)
        return self._steps[width]

    def _compile(self, width: int) -> Steps:
        def stacked(split: bool, tree: Any) -> Any:
            place = devices.sharding(split)
            lead = (width,) * split
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(lead + x.shape, x.dtype, sharding=place), tree
            )

        def lower(function: Callable, results: Any, *arguments: Any) -> Any:
            split = (self._split, True, True)[: len(arguments)]
            axes = jax.tree.map(lambda each: 0 if each else None, (split, results))
            whole = devices.over_devices(jax.vmap(function, *axes), split, results, width)
            return whole.lower(*jax.tree.map(stacked, split, arguments))

        start, advance, result = self._functions
        batch = self._one._replace(model=(self._one.model[0], self._found))
        with ThreadPoolExecutor() as pool:  # XLA compiles one while JAX lowers the next
            compile_ = lambda *parts: pool.submit(lower(*parts).compile)  # noqa: E731
            futures = [
                compile_(advance, True, batch, self._progress, jax.ShapeDtypeStruct((), jnp.int32)),
                compile_(result, True, batch, self._progress),
                compile_(start, (self._split.model, True), self._one),
            ]
        advance, result, start = (future.result() for future in futures)
        sizes = (step.memory_analysis() for step in (start, advance, result))  # type: ignore[attr-defined]
        memory = max(
            each.argument_size_in_bytes + each.output_size_in_bytes + each.temp_size_in_bytes
            for each in sizes
        )
        return Steps(start, advance, result, memory * jax.local_device_count())


@functools.lru_cache(maxsize=64)
def _program(structure: Any, leaves: tuple, keys: tuple, *options: Any) -> BatchProgram:
    """`keys` only tell entries of the cache apart."""
    return BatchProgram(*structure.unflatten(leaves), *options)


_building = threading.Lock()


def batch_program(
    shapes: tuple[Any, Model], shared: bool, episodes: int, points: np.ndarray, watch: Watch
) -> BatchProgram:
    """The program for the shapes of one prepared agent and one model. Equal ones share code."""
    leaves, structure = jax.tree.flatten(shapes)
    options = shared, episodes, tuple(points.tolist()), watch, Settings.read()
    with _building:
        return _program(structure, tuple(leaves), (real(), Classes.of(shapes), edits()), *options)
