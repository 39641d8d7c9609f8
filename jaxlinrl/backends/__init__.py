"""How runs go through a device: all device policy, and all that is experimental in XLA."""

from jaxlinrl.backends.api import advance, policy, result, simulate, start
from jaxlinrl.backends.native import compiler_options

__all__ = ["advance", "compiler_options", "policy", "result", "simulate", "start"]
