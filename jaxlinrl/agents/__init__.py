"""The algorithms, and the protocol for writing another."""

from jaxlinrl._base.parameters import parameter
from jaxlinrl.agents.cert_lsvi_ucb import CertLSVIUCB
from jaxlinrl.agents.lsvi_ucb import LSVIUCB
from jaxlinrl.agents.protocol import Agent, Episode, Problem

BUILT_IN: dict[str, type[Agent]] = {cls.__name__: cls for cls in (CertLSVIUCB, LSVIUCB)}

__all__ = ["LSVIUCB", "Agent", "CertLSVIUCB", "Episode", "Problem", "parameter"]
