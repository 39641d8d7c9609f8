"""Users' arrays, as they are given: taking them in, and finding the entry that is at fault."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.numerics import is_traced

RealArray = np.ndarray | Array
"""A user's numbers: in NumPy, unless they are traced."""
ROW_SUM_TOLERANCE = 1e-5
"""Wide enough for probabilities that were normalised in float32."""


def real_array(name: str, value: object) -> RealArray:
    """`value` as a real array, without copying one that is an array already."""
    if np.ma.is_masked(value):
        raise InputError(
            f"{name} has masked entries: fill them in with .filled(). For an unavailable action, "
            "use a reward of -inf or transitions of 0."
        )
    try:
        array = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    except ValueError:
        raise InputError(f"{name} must be an array, but its rows differ in length.") from None
    if array.dtype.kind not in "biuf":
        if array.size and hasattr(array.item(0), "toarray"):
            raise InputError(
                f"{name} is sparse: call .toarray(), or give a matrix for each action to "
                "envs.from_toolbox."
            )
        kind = "None" if value is None else array.dtype
        raise InputError(f"{name} must hold real numbers, not {kind}.")
    return array


def first_true(mask: ArrayLike) -> tuple[int, ...]:
    """The index of the first true entry, or () if there is none."""
    return tuple(np.argwhere(mask)[:1].ravel().tolist())
