"""Features of continuous observations, each a function `(stage, s) -> [m]` of norm 1.

A box from `low` to `high` gives each coordinate its scale. `s` is an array or a pytree of them.
"""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import as_real, project
from jaxlinrl.envs.inputs import real_array

Box = tuple[np.ndarray, np.ndarray]
"""The lowest corner, and the lengths of the sides."""


def fourier_features(
    low: Any, high: Any, dim: int = 33, *, bandwidth: float = 0.5, seed: int = 0
) -> Partial:
    """Random Fourier features: the cosines and sines of `dim // 2` random frequencies.

    φ(x)ᵀφ(y) tends to exp(−‖x − y‖²/2·bandwidth²), with the box's sides as units. An odd `dim`
    adds a constant.

    >>> fourier_features([-1, -8], [1, 8], dim=9)(0, jnp.zeros(2)).shape
    (9,)
    """
    box, dim = _box(low, high), whole_number("dim", dim)
    check_model_size("These features", dim * len(box[0]), "Use a smaller dim")
    random = np.random.RandomState(whole_number("seed", seed, 0, 2**32 - 1))  # a frozen stream
    drawn = random.standard_normal((dim // 2, len(box[0]))) / _positive("bandwidth", bandwidth)
    frequencies = np.concatenate([drawn, drawn, np.zeros((dim % 2, len(box[0])))])
    phases = np.repeat([0, -np.pi / 2, 0], [dim // 2, dim // 2, dim % 2])
    return Partial(_fourier, box, frequencies, phases)


def radial_features(low: Any, high: Any, cells: Any = 3, *, bandwidth: float = 0.5) -> Partial:
    """A Gaussian bump in each cell of a grid, whose deviation is `bandwidth` cells.

    `cells` is their number along every coordinate, or along each: 1 ignores a coordinate.

    >>> radial_features([-1, -8], [1, 8], cells=[3, 2])(0, jnp.zeros(2)).shape
    (6,)
    """
    box = _box(low, high)
    counts = _counts(cells, box, len(box[0]))
    centres = np.array(list(itertools.product(*map(range, counts)))) + 0.5
    bandwidth = _positive("bandwidth", bandwidth)
    return Partial(_radial, box, counts / bandwidth, centres / bandwidth)


def tile_features(low: Any, high: Any, cells: Any = 3, *, tilings: int = 2) -> Partial:
    """Tile coding: which cell holds `s`, in each of several shifted grids.

    `cells` is as for `radial_features`. The outer cells reach past the box.

    >>> tile_features(0, 1, cells=3, tilings=1)(0, 0.5).tolist()
    [0.0, 1.0, 0.0]
    """
    box, tilings = _box(low, high), whole_number("tilings", tilings)
    counts = _counts(cells, box, tilings + len(box[0]))
    # Odd multiples, so that the grids do not all shift along the diagonal.
    steps = np.outer(np.arange(tilings), 2 * np.arange(len(counts)) + 1) % tilings
    places = np.array(list(itertools.product(*map(range, counts))), np.int32)
    return Partial(_tiles, box, counts.astype(float), (steps + 0.5) / tilings - 0.5, places)


FEATURE_MAPS: dict[str, Any] = {
    "fourier": fourier_features,
    "radial": radial_features,
    "tile": tile_features,
}


def _fourier(box: Box, frequencies: Array, phases: Array, stage: Any, s: Any) -> Array:
    angles = project(as_real(frequencies), _within(box, s)) + as_real(phases)
    return jnp.cos(angles) / math.ceil(len(phases) / 2) ** 0.5


def _radial(box: Box, scales: Array, centres: Array, stage: Any, s: Any) -> Array:
    squares = jnp.square((_within(box, s) * as_real(scales))[None] - as_real(centres)).sum(1)
    bumps = jnp.exp((squares.min() - squares) / 2)
    return bumps / jnp.sqrt(jnp.square(bumps).sum())


def _tiles(box: Box, counts: Array, shifts: Array, places: Array, stage: Any, s: Any) -> Array:
    counts = as_real(counts)[None]
    cell = jnp.clip(jnp.floor(_within(box, s)[None] * counts + as_real(shifts)), 0, counts - 1)
    inside = as_real((cell[:, None] == as_real(places)[None]).all(-1)).ravel()
    return jnp.where(jnp.isnan(cell).any(), jnp.nan, inside / len(shifts) ** 0.5)


def flattened(s: Any) -> Array:
    """All the numbers of a pytree, in the working precision."""
    return jnp.concatenate([as_real(leaf).ravel() for leaf in jax.tree.leaves(s)])


def _within(box: Box, s: Any) -> Array:
    """The coordinates of `s`, which run from 0 to 1 in the box."""
    point, (low, sides) = flattened(s), box
    if len(point) != len(low):
        raise InputError(
            f"The features' low and high have {len(low)} coordinates, but the state has "
            f"{len(point)}: give a bound for each."
        )
    return (point - as_real(low)) / as_real(sides)


def _box(low: Any, high: Any) -> Box:
    low, high = (real_array(*x).astype(float).ravel() for x in (("low", low), ("high", high)))
    if len(low) != len(high) and 1 not in (len(low), len(high)):
        raise InputError(f"low has {len(low)} numbers and high has {len(high)}: make them equal.")
    low, high = np.broadcast_arrays(low, high)
    if not low.size or not (is_bounded(low, high) & (low < high)).all():
        raise InputError(
            f"low must be below high, and both finite, not {low.tolist()} and {high.tolist()}: "
            "give each coordinate's usual range."
        )
    return low.copy(), high - low


def is_bounded(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Which ranges are finite. Environments write the largest float32 for infinity."""
    return np.maximum(np.abs(low), np.abs(high)) < 1e30


def _counts(cells: Any, box: Box, numbers_each: int) -> np.ndarray:
    counts = [whole_number("cells", count) for count in np.ravel(cells).tolist()]
    counts *= len(box[0]) if len(counts) == 1 else 1
    if len(counts) != len(box[0]):
        raise InputError(f"cells must be one number or {len(box[0])}, not {len(counts)}.")
    size = min(math.prod(counts) * numbers_each, 10**30)
    check_model_size("This grid of features", size, "Use fewer cells, or Fourier features")
    return np.array(counts)


def _positive(name: str, value: Any) -> float:
    number = real_array(name, value)
    if number.ndim or not 0 < number < np.inf:
        raise InputError(f"{name} must be one number above 0, not {value!r}.")
    return float(number)
