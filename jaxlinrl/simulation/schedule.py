"""The episodes at which cumulative regret is reported."""

from collections.abc import Sequence

import numpy as np
from jax.typing import ArrayLike

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.numerics import is_traced

Points = Sequence[float] | ArrayLike | None
"""Episode numbers, as users give them."""

MOST_EPISODES = 2_000_000_000
_POINTS = 64
_ROUNDEST = [10, 20, 50, 30, 70, 15, 40, 60, 80, 90, 12, 25, 18, 35, 14, 16, 45, 55, 22, 28]


def _default(episodes: int) -> np.ndarray:
    """K and the 63 roundest numbers below it.

    Roundness does not depend on K, so a longer run needs no point that a shorter one skipped.
    """
    digits = _ROUNDEST + [n for n in range(10, 100) if n not in _ROUNDEST]
    ranked = [
        n * 10**power // 10 for n in digits for power in range(9, -1, -1) if power or n % 10 == 0
    ]
    chosen = [k for k in ranked if k < episodes][: _POINTS - 1]
    return np.array([*sorted(chosen), episodes])


def report_points(episodes: int, at: Points = None) -> np.ndarray:
    """`at` as increasing int32 episode numbers within 1, …, K, or the default grid."""
    episodes = whole_number("episodes", episodes, most=MOST_EPISODES)
    if at is None:
        return _default(episodes).astype(np.int32)
    if is_traced(at):
        raise InputError("at= must be known before tracing: pass a tuple or a NumPy array.")
    points = np.atleast_1d(np.asarray(at))
    numeric = points.ndim == 1 and points.size > 0 and points.dtype.kind in "iuf"
    if not numeric or (points % 1 != 0).any() or (points[1:] <= points[:-1]).any():
        raise InputError(f"at= must be a list of increasing whole numbers, not {at!r}.")
    if points[0] < 1 or points[-1] > episodes:
        raise InputError(f"at= must lie within 1 to episodes={episodes}: change one of them.")
    return points.astype(np.int32)
