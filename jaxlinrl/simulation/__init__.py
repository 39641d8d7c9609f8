"""One run: an agent against a model."""

from jaxlinrl.agents.boundary import prepare_agent
from jaxlinrl.agents.protocol import optional
from jaxlinrl.envs.checks import Model
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.simulator import Simulator
from jaxlinrl.envs.widening import widened
from jaxlinrl.simulation.match import Carry, Match
from jaxlinrl.simulation.play import Lockstep
from jaxlinrl.simulation.probes import Watch
from jaxlinrl.simulation.run import Run
from jaxlinrl.simulation.tally import History

__all__ = [
    "MDP",
    "Carry",
    "History",
    "Lockstep",
    "Match",
    "Model",
    "Run",
    "Simulator",
    "Watch",
    "optional",
    "prepare_agent",
    "widened",
]
