"""The name of the folder of batch files."""

from jaxlinrl.sweeps.storage.folder import BATCHES

__all__ = ["BATCHES"]
