"""The loops that an expert would write for LSVI-UCB and Cert-LSVI-UCB, one for each kind of model.

Each plays the runs of `jaxlinrl.sweep`, with the same models and noise, and gives the same regret.
"""

from collections.abc import Callable
from typing import Any

from numpy import ndarray as Array

from bench.peers import dense, small, tables
from bench.peers.inputs import constants_of, draw_runs

PEERS = {"small": small.prepare, "table": tables.prepare, "dense": dense.prepare}


def prepare(
    peer: str, agent: Any, model: Any, seeds: int, episodes: int, zeta: float | None = None
) -> Callable[[], Array]:
    """A function that plays a sweep's runs on one core, and gives their final regret `[seeds]`.

    Models are drawn and solved here, so a peer is not charged for that. `sweep` is.
    """
    runs = draw_runs(model, zeta or 0.0, seeds, with_features=peer != "table")
    return PEERS[peer](runs, constants_of(agent, runs, episodes), episodes)
