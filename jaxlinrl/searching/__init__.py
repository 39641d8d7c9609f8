"""Optimising hyperparameters or models by simulation."""

from jaxlinrl.searching.adversary import search
from jaxlinrl.searching.hyperparameters import read_experiment, tune

__all__ = ["read_experiment", "search", "tune"]
