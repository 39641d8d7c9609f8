"""One run: an agent against a model."""

from jaxlinrl.agents.protocol import Agent
from jaxlinrl.envs.checks import Model
from jaxlinrl.simulation.play import Carry, Lockstep, Match
from jaxlinrl.simulation.probes import Watch
from jaxlinrl.simulation.run import Run
from jaxlinrl.simulation.tally import History

__all__ = ["Agent", "Carry", "History", "Lockstep", "Match", "Model", "Run", "Watch"]
