"""Many runs: grids of settings, batches over devices and machines, and stored results."""

from jaxlinrl.sweeps.entry import sweep
from jaxlinrl.sweeps.merging import merge
from jaxlinrl.sweeps.spec.models import run_keys
from jaxlinrl.sweeps.spec.settings import ZETA, grid
from jaxlinrl.sweeps.storage.netcdf import load
from jaxlinrl.sweeps.verifying import verify

__all__ = ["ZETA", "grid", "load", "merge", "run_keys", "sweep", "verify"]
