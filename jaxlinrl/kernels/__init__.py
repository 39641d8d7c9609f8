"""The algorithms' building blocks: pure functions of plain arrays, each for one example."""

from jaxlinrl.kernels.elimination import Decision, cert_linucb, confidence_scales, phase_limit
from jaxlinrl.kernels.ridge import (
    RidgeFit,
    ridge_backup,
    ridge_healthy,
    ridge_init,
    ridge_regression,
    ridge_update,
    ridge_widths,
)
from jaxlinrl.kernels.rounding import round_to_grid, rounded_inverse

__all__ = [
    "Decision",
    "RidgeFit",
    "cert_linucb",
    "confidence_scales",
    "phase_limit",
    "ridge_backup",
    "ridge_healthy",
    "ridge_init",
    "ridge_regression",
    "ridge_update",
    "ridge_widths",
    "round_to_grid",
    "rounded_inverse",
]
