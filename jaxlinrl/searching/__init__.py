"""Optimising hyperparameters or models by simulation."""

from jaxlinrl.searching.adversary import search
from jaxlinrl.searching.drafts import read_experiment
from jaxlinrl.searching.hyperparameters import tune

__all__ = ["read_experiment", "search", "tune"]
