"""The product's noise: Threefry-2x32 of an episode's number and a slot, under the run's seed.

Slot 0 draws the start, and slot h the state of stage h. Nothing reads the state after the last.
"""

import numpy as np
from numpy import ndarray as Array
from numpy import uint32

from bench.peers.native import compiled, inlined, viewing

CHUNK = 256
_MOST_SCANNED = 64


@inlined
def _mix(left: int, right: int, turns: tuple) -> tuple[int, int]:
    for turn in turns:
        left = uint32(left + right)
        right = uint32(uint32(uint32(right << turn) | uint32(right >> (32 - turn))) ^ left)
    return left, right


@compiled
def draw_chunk(seed: Array, first: int, noise: Array) -> None:
    """Fill `[H, CHUNK]` with the uniform draws of the episodes from number `first` on."""
    a, b = seed[0], seed[1]
    c = uint32(a ^ b ^ 0x1BD11BDA)
    odd, even = (13, 15, 26, 6), (17, 29, 16, 24)
    for slot in range(len(noise)):
        for i in range(CHUNK):
            left, right = _mix(uint32(first + i + a), uint32(slot + b), odd)
            left, right = _mix(uint32(left + b), uint32(right + c + 1), even)
            left, right = _mix(uint32(left + c), uint32(right + a + 2), odd)
            left, right = _mix(uint32(left + a), uint32(right + b + 3), even)
            left, right = _mix(uint32(left + b), uint32(right + c + 4), odd)
            noise[slot, i] = (uint32(left + c) + 0.5) * 2.0**-32


@viewing
def noise_of(seed: Array, played: int, noise: Array) -> Array:
    """The `[H]` draws of the next episode. Episodes must ask in order."""
    place = np.uint64(played % CHUNK)
    if place == 0:
        draw_chunk(seed, played + 1, noise)
    return noise[:, place]


@inlined
def draw(cumulative: Array, uniform: float) -> int:
    """The first index whose cumulative probability is above `uniform`."""
    low, size = 0, len(cumulative)
    if size <= _MOST_SCANNED:
        for i in range(size - 1):
            low += cumulative[i] <= uniform
        return np.uint64(low)
    while size > 1:
        half = size // 2
        low += half * (cumulative[low + half - 1] <= uniform)
        size -= half
    return np.uint64(low)
