"""The forms in which a table of features `[T, S, A, d]` is kept, and finding the one that fits.

A form has the `shape` of the array that it stands for. T is the horizon, or 1.
"""

import dataclasses
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.loops import at_stage
from jaxlinrl._base.numerics import as_real, is_traced, keeping_digits


@register_apart
@dataclasses.dataclass(frozen=True, eq=False)
class OneHot:
    """Features that are unit vectors, or 0: a table's own, or those of groups of states."""

    index: Array
    """`[T, S, A]` int32: where φ has its 1, or d if it has none."""
    dim: int = dataclasses.field(metadata={"static": True})
    distinct: bool = dataclasses.field(metadata={"static": True})
    """Whether every state-action of a stage has a feature to itself."""

    @classmethod
    def of(cls, index: np.ndarray, dim: int) -> "OneHot":
        """From concrete places `[T, S, A]`."""
        ordered = np.sort(index.reshape(len(index), -1))
        distinct = ordered.max() < dim and (ordered[:, 1:] != ordered[:, :-1]).all()
        with jax.ensure_compile_time_eval():
            return cls(jnp.asarray(index, jnp.int32), dim, bool(distinct))

    @classmethod
    def of_groups(cls, groups: np.ndarray, actions: int) -> "OneHot":
        """Feature g·A + a, where `groups` `[S]` has each state's g."""
        index = groups[None, :, None] * actions + np.arange(actions)
        return cls.of(index, int(index.max()) + 1)

    @classmethod
    def of_pairs(cls, states: int, actions: int) -> "OneHot":
        """Feature s·A + a for each state-action."""
        return cls.of_groups(np.arange(states), actions)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.index.shape, self.dim)


@register_apart
@dataclasses.dataclass(frozen=True, eq=False)
class Blocks:
    """Features of which each action has its own m: φ(s, a) = e_a ⊗ x(s, a)."""

    rows: Array
    """`[T, S, A, m]`, x."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.rows.shape[:-1], self.rows.shape[-2] * self.rows.shape[-1])


Features = Array | OneHot | Blocks
Given = TypeVar("Given", bound=Features | np.ndarray)


def written_out(features: Features) -> Array:
    """The array that a form stands for."""
    if isinstance(features, OneHot):
        return _units(features.index, features.dim)
    if isinstance(features, Blocks):
        actions = features.rows.shape[-2]
        own = np.eye(actions, dtype=bool).reshape(*[1] * (features.rows.ndim - 2), actions, -1, 1)
        return jnp.where(own, features.rows[..., None, :], 0).reshape(features.shape)
    return features


def features_at(features: Features, stage: ArrayLike, *index: ArrayLike) -> Array:
    """Written out: those of a stage `[S, A, d]`, of a state `[A, d]`, or of an action `[d]`."""
    if isinstance(features, OneHot):
        return _units(at_stage(features.index, stage, *index), features.dim)
    if isinstance(features, Blocks):
        whole = written_out(Blocks(at_stage(features.rows, stage, *index[:1])))
        return at_stage(whole[None], 0, index[1]) if index[1:] else whole
    return at_stage(features, stage, *index)


def with_structure(features: Given) -> Given | OneHot | Blocks:
    """The most compact form of an array `[T, S, A, d]`. A traced one stays as it is."""
    if isinstance(features, OneHot | Blocks) or is_traced(features):
        return features
    array = np.asarray(features)
    used, (actions, dim) = array != 0, array.shape[-2:]
    counts = used.sum(-1)
    with keeping_digits(array), jax.ensure_compile_time_eval():
        if counts.max() == 1 and (array[used] == 1).all():
            return OneHot.of(np.where(counts, used.argmax(-1), dim), dim)
        if actions > 1 and dim % actions == 0:
            own = np.einsum("tsaam->tsam", array.reshape(*array.shape[:-1], actions, -1))
            if np.count_nonzero(own) == counts.sum():
                return Blocks(jnp.asarray(own))
    return features


def _units(index: Array, dim: int) -> Array:
    places = jax.lax.broadcasted_iota(jnp.int32, (*index.shape, dim), index.ndim)
    return as_real(index[..., None] == places)
