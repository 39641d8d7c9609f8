"""Many runs: grids of settings, batches over devices and machines, and stored results."""

from jaxlinrl.sweeps.config import read_experiment
from jaxlinrl.sweeps.keys import run_keys
from jaxlinrl.sweeps.merge import merge
from jaxlinrl.sweeps.netcdf import load
from jaxlinrl.sweeps.settings import ZETA, grid
from jaxlinrl.sweeps.sweep import sweep

__all__ = ["ZETA", "grid", "load", "merge", "read_experiment", "run_keys", "sweep"]
