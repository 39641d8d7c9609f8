"""Models: the MDP type, exact planning, families, and readers for users' own problems."""

from jaxlinrl.envs.arrays import from_arrays
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.planning import Solution, solve
from jaxlinrl.envs.random_linear import RandomLinear

__all__ = ["MDP", "RandomLinear", "Solution", "from_arrays", "solve"]
