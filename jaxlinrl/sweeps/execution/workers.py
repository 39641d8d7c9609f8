"""Who plays the legs of a sweep: this process's threads, or a Dask cluster's workers."""

import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from jaxlinrl._base.errors import InputError
from jaxlinrl.backends.devices import worker_count
from jaxlinrl.sweeps.execution.legs import Job, play_leg
from jaxlinrl.sweeps.spec.comparison import same_graph
from jaxlinrl.sweeps.spec.experiment import Experiment, Group
from jaxlinrl.sweeps.spec.fingerprints import current_graph, users_code
from jaxlinrl.sweeps.spec.record import Record, local_device, random_settings
from jaxlinrl.sweeps.spec.runs import States

if TYPE_CHECKING:
    from distributed import Client

_T = TypeVar("_T")

# A remote leg pays for a round trip, so it makes several calls.
_REMOTE_LEG_SECONDS = 2.0


class Threads:
    """Threads of this process, which share its devices."""

    def __init__(self, groups: list[Group]) -> None:
        self._groups, self._pool = groups, ThreadPoolExecutor(worker_count(), "jaxlinrl")

    def window(self) -> int:
        """How many jobs to have in hand, so that no worker idles while the leader writes."""
        return worker_count() + 1

    def submit(self, job: Job) -> Future[Job | None]:
        return self._pool.submit(play_leg, self._groups[job.group], job, 0)

    def states(self, job: Job) -> States | None:
        """Where a job's runs stand, if that is still known."""
        return job.states(self._groups[job.group])

    def close(self) -> None:
        """Drop the legs that have not begun, and wait for the others."""
        self._pool.shutdown(cancel_futures=True)


class _Host:
    """A group on one Dask worker, with the jobs whose states that worker's device holds.

    Dask frees it when the sweep ends. A copy that it sends to another worker holds no jobs.
    """

    def __init__(self, group: Group, random: Record) -> None:
        self.group, self.random = group, random
        self.jobs: dict[range, Job] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _Host, (self.group, self.random)

    def play(self, job: Job, send_states: bool) -> Job | None:
        """`play_leg`, returning without what lives on the device."""
        from distributed import get_worker

        if random_settings() != self.random:
            raise InputError(
                f"JAX's random settings are {random_settings() or 'the defaults'} on a Dask worker "
                f"and {self.random or 'the defaults'} here: start both with the same."
            )
        held = self.jobs.pop(job.runs, None)
        if job.worker is not None and held is None:  # its worker is lost
            return dataclasses.replace(job, worker=None, played=0)
        job = dataclasses.replace(job, live=held.live if held else None)
        played = play_leg(self.group, job, _REMOTE_LEG_SECONDS)
        if played is None or played.live is None:
            return played
        self.jobs[job.runs] = played
        saved = [played.states(self.group)] if send_states else []
        return dataclasses.replace(played, live=None, saved=saved, worker=get_worker().address)

    def states(self, runs: range) -> States | None:
        return self.jobs[runs].states(self.group) if runs in self.jobs else None


class Cluster:
    """The workers behind a Dask `distributed.Client`. States leave them only for checkpoints."""

    def __init__(self, groups: list[Group], client: "Client") -> None:
        self._client, random = client, random_settings()
        # As the result of a task, a group outlives the workers that hold it.
        self._hosts = [client.submit(_Host, group, random, pure=False) for group in groups]
        self._pools: dict[str | None, Any] = {}

    def window(self) -> int:
        return 2 * _threads(self._client)

    def submit(self, job: Job) -> Future[Job | None]:
        if job.worker not in self._pools:
            self._pools[job.worker] = self._client.get_executor(**self._near(job))
        sent = dataclasses.replace(job, saved=[]) if job.worker else job
        host, due = self._hosts[job.group], time.monotonic() >= job.checkpoint_due
        leg: Future[Job | None] = self._pools[job.worker].submit(_Host.play, host, sent, due)
        return leg

    def states(self, job: Job) -> States | None:
        task = _Host.states, self._hosts[job.group], job.runs
        states: States | None = self._client.submit(*task, **self._near(job)).result()
        return states

    def _near(self, job: Job) -> Record:
        place = {"workers": [job.worker], "allow_other_workers": True} if job.worker else {}
        return {"pure": False, **place}

    def close(self) -> None:
        """Cancel this sweep's tasks. The client stays open."""
        for pool in self._pools.values():
            pool.shutdown(wait=False)


def on_a_worker(client: "Client | None", function: Callable[..., _T], *arguments: object) -> _T:
    """`function(*arguments)` where the sweep computes: here, or on a worker of the cluster."""
    if client is None:
        return function(*arguments)
    if not hasattr(client, "get_executor"):
        raise InputError(f"client must be a Dask distributed.Client, not {client!r}.")
    result: _T = client.submit(function, *arguments, pure=False).result()
    return result


def check_code(client: "Client", experiment: Experiment, record: Record) -> None:
    """Refuse workers that imported a user's code before it was edited."""
    for (part, label), group in users_code(experiment, record).items():
        ours = current_graph(group, part)
        for worker, theirs in client.run(current_graph, group, part).items():
            # The last word is the kind of device, on which a trace does not depend.
            alike = theirs["under"].split()[:-1] == ours["under"].split()[:-1]
            if alike and not same_graph(theirs, ours):
                what = f"Agent {label!r}" if part == "agents" else "The model"
                raise InputError(
                    f"{what} does not compute the same here and on the Dask worker {worker}: "
                    "give the workers the edited file, and restart them."
                )


def describe_devices(client: "Client | None") -> tuple[str, int | None]:
    """The devices that will compute, in words, and a cluster's number of threads."""
    device = on_a_worker(client, local_device)
    return (device, None) if client is None else (f"{device} (Dask)", _threads(client))


def _threads(client: "Client") -> int:
    return max(int(sum(client.nthreads().values())), 1)
