"""One run: an agent against a model, with exact regret."""

from jaxlinrl.simulation.run import Run, simulate
from jaxlinrl.simulation.tally import History

__all__ = ["History", "Run", "simulate"]
