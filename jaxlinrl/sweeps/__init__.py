"""Many runs: grids of settings, batches over devices and machines, and stored results."""

from jaxlinrl.sweeps.config import read_experiment
from jaxlinrl.sweeps.entry import sweep
from jaxlinrl.sweeps.keys import run_keys
from jaxlinrl.sweeps.merging import merge
from jaxlinrl.sweeps.netcdf import load
from jaxlinrl.sweeps.settings import ZETA, grid

__all__ = ["ZETA", "grid", "load", "merge", "read_experiment", "run_keys", "sweep"]
