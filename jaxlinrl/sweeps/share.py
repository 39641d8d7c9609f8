"""The third step: computing one process's share of an experiment, into a folder or in memory."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jaxlinrl._base.errors import whole_number
from jaxlinrl._base.host import check_fits
from jaxlinrl.sweeps.execution import budget, workers
from jaxlinrl.sweeps.execution.legs import check_probes
from jaxlinrl.sweeps.execution.runner import Runner, Store
from jaxlinrl.sweeps.spec.experiment import Experiment
from jaxlinrl.sweeps.spec.record import Record, attributes, describe, group_runs, numberings
from jaxlinrl.sweeps.storage.dataset import Layout
from jaxlinrl.sweeps.storage.folder import Shard
from jaxlinrl.sweeps.storage.in_memory import Memory

if TYPE_CHECKING:
    import xarray
    from distributed import Client

Listener = Callable[[int, int], None] | None

_FILE_OVERHEAD = 3_000


class Needs(NamedTuple):
    """Estimates, in bytes."""

    working: int
    """Memory for the batches in flight."""
    disk: int
    """Room for the batch files, the results file and any final states."""


class Share:
    """An experiment, and how this process is to compute its share."""

    def __init__(
        self, experiment: Experiment, shard: object, batch_size: object, client: "Client | None"
    ) -> None:
        self.experiment, self.record, self.client = experiment, describe(experiment), client
        self.shard = Shard() if shard is None else Shard.read(shard)
        self._batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        device, self._threads = workers.describe_devices(client)
        self.attributes = attributes(self.record, device)
        self.groups = experiment.groups
        self.runs = [self.shard.share(runs) for runs in group_runs(self.record)]
        self._widths: dict[tuple[int, ...], list[int]] = {}
        check_probes(self.groups)
        if client is not None:
            workers.check_code(client, experiment, self.record)

    def arrange(self, record: Record) -> None:
        """Number the runs as this record of the same experiment does."""
        if (wanted := numberings(record)) != [group.numbering for group in self.groups]:
            self.groups = [self.experiment.group(each) for each in wanted]
            self.runs = [self.shard.share(runs) for runs in group_runs(record)]
            self._widths.clear()

    def widths(self, todo: list[list[range]]) -> list[int]:
        """Each group's batch width, for these ranges of its runs."""
        counts = tuple(sum(map(len, ranges)) for ranges in todo)
        if counts not in self._widths:
            limits = self._batch_size, self._threads
            self._widths[counts] = [
                workers.on_a_worker(self.client, budget.batch_width, group, count, *limits)
                for group, count in zip(self.groups, counts, strict=True)
            ]
        return list(self._widths[counts])

    def check_room(self, todo: list[list[range]], folder: Path | None, keep: bool) -> Needs:
        """What these runs need, unless there is no room for it."""
        each, working, disk = budget.run_bytes(self.groups), 0, 0
        for group, ranges, width in zip(self.groups, todo, self.widths(todo), strict=True):
            if batches := math.ceil((count := sum(map(len, ranges))) / width):
                task = budget.group_needs, group, batches, width
                memory, state = workers.on_a_worker(self.client, *task)
                working = max(working, memory)
                disk += count * (2 * each + keep * state) + batches * _FILE_OVERHEAD
        if folder is None:
            mend = "pass out= to stream them to a folder"
            check_fits("The results", 2 * each * self.experiment.runs, mend)
        else:
            budget.check_disk(disk, folder)
        return Needs(working, disk)

    def compute(self, todo: list[list[range]], store: Store, keep: bool, tell: Listener) -> None:
        """Play these ranges of each group's runs. With `keep`, their final states are stored."""
        groups, client, episodes = self.groups, self.client, self.experiment.episodes
        total, widths = sum(map(len, self.runs)) * episodes, self.widths(todo)
        pool = workers.Threads(groups) if client is None else workers.Cluster(groups, client)
        runner = Runner(widths, pool, store, keep)
        runner.run(todo, episodes, lambda left: None if tell is None else tell(total - left, total))


def in_memory(work: Share, progress: Listener) -> "xarray.Dataset":
    """The results of a sweep that has no folder."""
    store, todo = Memory(), [[runs] for runs in work.runs]
    work.check_room(todo, None, False)
    work.compute(todo, store, False, progress)
    layout = Layout(work.record, store)
    return layout.dataset(work.attributes, layout.whole())
