"""Features of continuous observations, each a function `(stage, s) -> [m]` of norm 1.

A box from `low` to `high` gives each coordinate its scale. `s` is an array or a pytree of them.
"""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.given import real_array
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import as_real, project
from jaxlinrl._base.types import Index

Box = tuple[np.ndarray, np.ndarray]
"""The lowest corner, and the lengths of the sides."""


def fourier_features(
    low: ArrayLike, high: ArrayLike, dim: int = 33, *, bandwidth: float = 0.5, seed: int = 0
) -> Partial:
    """Random Fourier features of a `Simulator`'s state: cosines and sines of random frequencies.

    With the box's sides as units, φ(x)ᵀφ(y) tends to exp(−‖x − y‖²/(2·bandwidth²)) as `dim` grows.

    Args:
        low: `[n]`, the least usual value of each of the state's n numbers; or one for all.
        high: `[n]`, the greatest. With `low`, it sets each coordinate's scale.
        dim: The number of features: two for each frequency, and a constant if it is odd.
        bandwidth: The distance over which states look alike, as a share of the box's sides.
        seed: It draws the frequencies.

    Returns:
        A function `(stage, s) -> [dim]` of norm 1. `s` is an array or a pytree of them.

    Examples:
        States one bandwidth apart have an inner product near exp(−1/2):

        >>> features = jax.jit(jl.envs.fourier_features(low=0, high=1, dim=2000))
        >>> round(float(np.dot(features(0, 0.0), features(0, 0.5))), 1)
        0.6
    """
    box, dim = _box(low, high), whole_number("dim", dim)
    check_model_size("These features", dim * len(box[0]), "Use a smaller dim")
    random = np.random.RandomState(whole_number("seed", seed, 0, 2**32 - 1))  # a frozen stream
    drawn = random.standard_normal((dim // 2, len(box[0]))) / _positive("bandwidth", bandwidth)
    frequencies = np.concatenate([drawn, drawn, np.zeros((dim % 2, len(box[0])))])
    phases = np.repeat([0, -np.pi / 2, 0], [dim // 2, dim // 2, dim % 2])
    return Partial(_fourier, box, frequencies, phases)


def radial_features(
    low: ArrayLike, high: ArrayLike, cells: ArrayLike = 3, *, bandwidth: float = 0.5
) -> Partial:
    """Features of a `Simulator`'s state: a Gaussian bump in each cell of a grid.

    φ_i(x) is proportional to exp(−‖x − c_i‖²/(2·bandwidth²)), for the centre c_i of cell i.

    Args:
        low: `[n]`, the least usual value of each of the state's n numbers; or one for all.
        high: `[n]`, the greatest. With `low`, it sets each coordinate's scale.
        cells: The number of cells along every coordinate, or `[n]`. 1 ignores a coordinate.
        bandwidth: The bumps' standard deviation, in cells.

    Returns:
        A function `(stage, s) -> [Π cells]` of norm 1. `s` is an array or a pytree of them.

    Examples:
        >>> features = jax.jit(jl.envs.radial_features(low=0, high=1, cells=3))
        >>> [round(x, 2) for x in features(0, 0.5).tolist()]
        [0.13, 0.98, 0.13]
    """
    box = _box(low, high)
    counts = _counts(cells, box, len(box[0]))
    centres = np.array(list(itertools.product(*map(range, counts)))) + 0.5
    bandwidth = _positive("bandwidth", bandwidth)
    return Partial(_radial, box, counts / bandwidth, centres / bandwidth)


def tile_features(
    low: ArrayLike, high: ArrayLike, cells: ArrayLike = 3, *, tilings: int = 2
) -> Partial:
    """Tile coding of a `Simulator`'s state: which cell holds it, in each of several shifted grids.

    The outer cells reach past the box.

    Args:
        low: `[n]`, the least usual value of each of the state's n numbers; or one for all.
        high: `[n]`, the greatest. With `low`, it sets each coordinate's scale.
        cells: The number of cells along every coordinate, or `[n]`. 1 ignores a coordinate.
        tilings: The number of grids.

    Returns:
        A function `(stage, s) -> [tilings·Π cells]` of norm 1. `s` is an array or a pytree of them.

    Examples:
        >>> features = jax.jit(jl.envs.tile_features(low=0, high=1, cells=3, tilings=1))
        >>> features(0, 0.5).tolist()
        [0.0, 1.0, 0.0]
    """
    box, tilings = _box(low, high), whole_number("tilings", tilings)
    counts = _counts(cells, box, tilings + len(box[0]))
    # Odd multiples, so that the grids do not all shift along the diagonal.
    steps = np.outer(np.arange(tilings), 2 * np.arange(len(counts)) + 1) % tilings
    places = np.array(list(itertools.product(*map(range, counts))), np.int32)
    return Partial(_tiles, box, counts.astype(float), (steps + 0.5) / tilings - 0.5, places)


FEATURE_MAPS: dict[str, Callable[..., Partial]] = {
    "fourier": fourier_features,
    "radial": radial_features,
    "tile": tile_features,
}


def _fourier(box: Box, frequencies: Array, phases: Array, stage: Index, s: object) -> Array:
    angles = project(as_real(frequencies), _within(box, s)) + as_real(phases)
    return jnp.cos(angles) / math.pow(math.ceil(len(phases) / 2), 0.5)


def _radial(box: Box, scales: Array, centres: Array, stage: Index, s: object) -> Array:
    squares = jnp.square((_within(box, s) * as_real(scales))[None] - as_real(centres)).sum(1)
    bumps = jnp.exp((squares.min() - squares) / 2)
    return bumps / jnp.sqrt(jnp.square(bumps).sum())


def _tiles(box: Box, counts: Array, shifts: Array, places: Array, stage: Index, s: object) -> Array:
    counts = as_real(counts)[None]
    cell = jnp.clip(jnp.floor(_within(box, s)[None] * counts + as_real(shifts)), 0, counts - 1)
    inside = as_real((cell[:, None] == as_real(places)[None]).all(-1)).ravel()
    return jnp.where(jnp.isnan(cell).any(), jnp.nan, inside / len(shifts) ** 0.5)


def flattened(s: object) -> Array:
    """All the numbers of a pytree, in the working precision."""
    return jnp.concatenate([as_real(leaf).ravel() for leaf in jax.tree.leaves(s)])


def _within(box: Box, s: object) -> Array:
    """The coordinates of `s`, which run from 0 to 1 in the box."""
    point, (low, sides) = flattened(s), box
    if len(point) != len(low):
        raise InputError(
            f"The features' low and high have {len(low)} coordinates, but the state has "
            f"{len(point)}: give a bound for each."
        )
    return (point - as_real(low)) / as_real(sides)


def _box(low: ArrayLike, high: ArrayLike) -> Box:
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
    return np.asarray(np.maximum(np.abs(low), np.abs(high)) < 1e30)


def _counts(cells: ArrayLike, box: Box, numbers_each: int) -> np.ndarray:
    counts = [whole_number("cells", count) for count in np.ravel(cells).tolist()]
    counts *= len(box[0]) if len(counts) == 1 else 1
    if len(counts) != len(box[0]):
        raise InputError(f"cells must be one number or {len(box[0])}, not {len(counts)}.")
    size = min(math.prod(counts) * numbers_each, 10**30)
    check_model_size("This grid of features", size, "Use fewer cells, or Fourier features")
    return np.array(counts)


def _positive(name: str, value: float) -> float:
    number = real_array(name, value)
    if number.ndim or not 0 < number < np.inf:
        raise InputError(f"{name} must be one number above 0, not {value!r}.")
    return float(number)
