"""Handing batches to workers and collecting them, with checkpoints, until a sweep is done."""

import collections
import dataclasses
import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

from jaxlinrl._base.errors import InputError
from jaxlinrl.backends import devices
from jaxlinrl.sweeps.execution.legs import Job
from jaxlinrl.sweeps.execution.workers import Cluster, Threads
from jaxlinrl.sweeps.spec.runs import States, Values

CHECKPOINT_SECONDS = 20.0


def _next_checkpoint() -> float:
    return time.monotonic() + CHECKPOINT_SECONDS


class Store(Protocol):
    """Where a sweep's work goes."""

    def add(self, group: int, runs: range, values: Values, final: States | None) -> None:
        """Keep the results of finished runs."""

    def checkpoint(self, group: int, states: Callable[[], States | None]) -> None:
        """Keep the states of unfinished runs, if anything could resume from them."""

    def states(self, group: int, runs: range) -> list[States]:
        """The saved states from which any of these runs can go on."""


class Runner:
    """Hands out batches of `widths[g]` runs of each group g. `keep` stores final states too."""

    def __init__(
        self, widths: list[int], workers: Threads | Cluster, store: Store, keep: bool
    ) -> None:
        self._widths, self._workers, self._store, self._keep = widths, workers, store, keep
        self._todo = collections.deque[tuple[int, range]]()
        self._paces: dict[int, int | None] = {}
        self._pending: dict[Future[Job | None], Job] = {}

    def run(self, todo: list[list[range]], episodes: int, report: Callable[[int], None]) -> None:
        """Play the ranges `todo[g]`, and report several times a second the episodes left."""
        window, counted = self._workers.window(), time.monotonic()
        self._todo += ((group, runs) for group, ranges in enumerate(todo) for runs in ranges)
        left = sum(len(runs) for _, runs in self._todo)
        try:
            report(left * episodes)
            while self._todo or self._pending:
                if time.monotonic() > counted + 5:  # a cluster may grow
                    window, counted = self._workers.window(), time.monotonic()
                while self._todo and len(self._pending) < window:
                    self._submit(self._next_job())
                for future in wait(self._pending, 0.25, FIRST_COMPLETED).done:
                    left -= self._collect(future)
                report(left * episodes - sum(job.played for job in self._pending.values()))
        except KeyboardInterrupt:
            self._workers.close()
            self._save_pending()
            raise
        finally:
            self._workers.close()

    def _next_job(self) -> Job:
        group, runs = self._todo.popleft()
        width = self._widths[group]
        if len(runs) > width:
            self._todo.appendleft((group, runs[width:]))
        saved, pace = self._store.states(group, runs[:width]), self._paces.get(group)
        return Job(group, runs[:width], width, self._keep, saved, _next_checkpoint(), pace)

    def _submit(self, job: Job) -> None:
        self._pending[self._workers.submit(job)] = job

    def _collect(self, future: Future[Job | None]) -> int:
        """Deal with a leg that has ended, and give the number of runs that it finished."""
        before = self._pending.pop(future)
        job = future.result()
        if job is None:
            self._narrow(before)
            return 0
        self._paces[job.group] = job.pace
        if job.values is not None:
            self._save(job)
            return len(job.runs)
        # A cluster's worker sends states when they are due, and a lost job starts again from them.
        if job.saved or (job.live and time.monotonic() >= job.checkpoint_due):
            self._save(job)
            job = dataclasses.replace(job, checkpoint_due=_next_checkpoint())
        self._submit(job if job.live or job.saved else dataclasses.replace(job, saved=before.saved))
        return 0

    def _save(self, job: Job) -> None:
        """Store what a leg has just given."""
        if job.values is not None:
            self._store.add(job.group, job.runs, job.values, job.saved[0] if job.saved else None)
        elif job.played:
            fetch = lambda: job.saved[0] if job.saved else self._workers.states(job)  # noqa: E731
            self._store.checkpoint(job.group, fetch)

    def _save_pending(self) -> None:
        for future, before in self._pending.items():
            ended = future.done() and not future.cancelled() and future.exception() is None
            self._save((ended and future.result()) or dataclasses.replace(before, saved=[]))

    def _narrow(self, job: Job) -> None:
        """Queue a job that ran out of memory again, in batches of half the width."""
        if job.width <= devices.fit(1):
            raise InputError(
                "One run does not fit in the device's memory: use a smaller model, or float32."
            )
        self._widths[job.group] = min(self._widths[job.group], math.ceil(job.width / 2))
        self._todo.appendleft((job.group, job.runs))
