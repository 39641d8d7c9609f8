"""Reductions that XLA's CPU libraries do not take.

The libraries' maximum drops NaN, and their short sums are slow.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.hints import kept
from jaxlinrl._base.numerics import SHORT_REDUCTION
from jaxlinrl.backends.jaxprs import Rule

# Spelled so that XLA does not take them for its libraries' reductions. All pass a NaN on.
_REDUCERS: dict[str, tuple[float, Callable[[Array, Array], Array]]] = {
    "reduce_sum": (0, lambda a, b: lax.sub(a, lax.neg(b))),
    "reduce_max": (-np.inf, lambda a, b: lax.select((a > b) | (a != a), a, b)),
    "reduce_min": (np.inf, lambda a, b: lax.select((a < b) | (a != a), a, b)),
}


def _reduction(equation: Any) -> Callable | None:
    dtype, (start, reducer) = equation.outvars[0].aval.dtype, _REDUCERS[equation.primitive.name]
    if dtype.kind in "iu":
        if dtype.itemsize >= 4:  # no library takes these
            return None
        start = np.clip(start, np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif not jnp.issubdtype(dtype, jnp.floating):
        return None

    def reduce(array: Array) -> Array:
        axes, initial = sorted(equation.params["axes"]), np.array(start, dtype)
        for axis in axes:  # XLA would turn a long one into slow windows
            while (length := array.shape[axis]) > SHORT_REDUCTION:
                part = min(range(SHORT_REDUCTION, 3, -1), key=lambda part: -length % part)
                padding = [(0, -length % part * (i == axis), 0) for i in range(array.ndim)]
                shape = *array.shape[:axis], part, -(-length // part), *array.shape[axis + 1 :]
                array = lax.pad(array, initial, padding).reshape(shape)
                array = kept(lax.reduce(array, initial, reducer, [axis]))
        return lax.reduce(array, initial, reducer, axes)

    return reduce


REDUCTIONS: dict[str, Rule] = dict.fromkeys(_REDUCERS, _reduction)
