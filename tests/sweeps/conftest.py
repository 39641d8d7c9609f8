"""Fixtures that spare the tests of storage what other tests are about."""

import json

import pytest

from jaxlinrl.sweeps import entry
from jaxlinrl.sweeps.execution import budget

_FINGERPRINTS = {}


@pytest.fixture
def unedited(monkeypatch):
    """Take each experiment's fingerprints once, in tests that edit no code."""
    fingerprinted = entry.fingerprinted

    def remembered(experiment, record):
        if (key := json.dumps(record | {"seeds": None})) not in _FINGERPRINTS:
            _FINGERPRINTS[key] = fingerprinted(experiment, record)["fingerprints"]
        return record | {"fingerprints": _FINGERPRINTS[key]}

    monkeypatch.setattr(entry, "fingerprinted", remembered)


@pytest.fixture
def one_width(monkeypatch):
    """Pad a few runs to a batch of four, as another width would be another compilation."""
    monkeypatch.setattr(budget, "batch_width", lambda *_: 4)
