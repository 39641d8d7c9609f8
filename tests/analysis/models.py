"""Families' models, each family compiled once."""

import functools

import jax


@functools.cache
def _compiled(family):
    return jax.jit(lambda key, zeta: family(key, zeta))


def draw(family, zeta=0.0, seed=0):
    """One model of a family, in float64."""
    with jax.enable_x64(True):
        return _compiled(family)(jax.random.key(seed), float(zeta))
