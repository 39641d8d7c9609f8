"""One process's share of an experiment, and computing it in memory."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxlinrl._base.errors import whole_number
from jaxlinrl._base.host import check_fits
from jaxlinrl.sweeps.execution import budget
from jaxlinrl.sweeps.execution.legs import check_probes
from jaxlinrl.sweeps.execution.runner import Runner, Store
from jaxlinrl.sweeps.execution.workers import (
    Cluster,
    Threads,
    check_code,
    describe_devices,
    on_a_worker,
)
from jaxlinrl.sweeps.spec.experiment import Experiment
from jaxlinrl.sweeps.spec.fingerprints import trace
from jaxlinrl.sweeps.spec.record import Record, attributes, describe, group_runs, numberings
from jaxlinrl.sweeps.storage.dataset import Layout
from jaxlinrl.sweeps.storage.in_memory import Memory
from jaxlinrl.sweeps.storage.shards import Shard

Listener = Callable[[int, int], None] | None


class Share:
    """An experiment, and how this process is to compute its share."""

    def __init__(self, experiment: Experiment, shard: Any, batch_size: Any, client: Any) -> None:
        self.experiment, self.record, self.client = experiment, describe(experiment), client
        self._there = functools.partial(on_a_worker, client)
        self.shard = Shard() if shard is None else Shard.read(shard)
        self._batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        device, self._workers = describe_devices(client)
        self.attributes = attributes(self.record, device)
        self.groups = experiment.groups
        self.runs = [self.shard.share(runs) for runs in group_runs(self.record)]
        self._widths: dict[tuple[int, ...], list[int]] = {}
        check_probes(self.groups)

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
            self._widths[counts] = [
                self._there(budget.batch_width, group, count, self._batch_size, self._workers)
                for group, count in zip(self.groups, counts, strict=True)
            ]
        return list(self._widths[counts])

    def check_room(self, todo: list[list[range]], folder: Path | None, keep: bool) -> budget.Needs:
        """What these runs need, unless there is no room for it."""
        counts = [sum(map(len, ranges)) for ranges in todo]
        needs = budget.estimate(self.groups, counts, self.widths(todo), keep, self._there)
        if folder is None:
            check_fits("The results", 2 * needs.results, "pass out= to stream them to a folder")
        else:
            budget.check_disk(needs, folder)
        return needs

    def compute(self, todo: list[list[range]], store: Store, keep: bool, tell: Listener) -> None:
        groups = self.groups
        total = sum(map(len, self.runs)) * self.experiment.episodes
        client = self.client
        workers = Threads(groups, keep) if client is None else Cluster(groups, keep, client)
        runner = Runner(groups, todo, self.widths(todo), workers, store)
        runner.run(lambda left: None if tell is None else tell(total - left, total))


def in_memory(work: Share, progress: Listener) -> Any:
    """The results of a sweep that has no folder."""
    store, todo = Memory(), [[runs] for runs in work.runs]
    if work.client is not None:
        check_code(work.client, work.experiment, trace(work.experiment, work.record))
    work.check_room(todo, None, False)
    work.compute(todo, store, False, progress)
    layout = Layout(work.record, store)
    return layout.dataset(work.attributes, layout.whole())
