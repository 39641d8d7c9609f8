"""Helpers for the tests of sweeps in folders."""

import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.sweeps.execution import legs
from tests.sweep_helpers import small, snapshot

NO_RUNS = "1/1000"
"""A shard that gets none of a small sweep's runs. It signs its folder, and compiles no batch."""


def go_on(folder, arguments):
    """A sweep's results, and how many episodes it found already played."""
    seen = []
    data = jl.sweep(**arguments, out=folder, progress=lambda done, _: seen.append(done))
    return data, seen[0]


def resumed(folder, **changes):
    return go_on(folder, small(**changes))


def assert_refused(folder, message, **changes):
    before = snapshot(folder)
    with pytest.raises(jl.InputError, match=message):
        jl.sweep(**small(**changes), out=folder)
    assert snapshot(folder) == before


def interrupt_after(episodes):
    def progress(done, total):
        if done >= episodes:
            raise KeyboardInterrupt

    return progress


def watch_starts(monkeypatch):
    """A list that gains, for each run that is begun, the episodes that it has already played."""
    starts, begin = [], legs._begin

    def watched(group, job):
        *rest, carry = begin(group, job)
        starts.extend(np.asarray(carry.tally.played)[: len(job.runs)].tolist())
        return *rest, carry

    monkeypatch.setattr(legs, "_begin", watched)
    return starts
