"""Hints that say how a run may be compiled.

Each is the one primitive `HINT`, which gives back its first operand. Only `backends` reads more
into it, so a hint changes nothing anywhere else.
"""

import enum
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike

from jaxlinrl._base.types import Tree


class Hint(enum.Enum):
    """The kinds of hint. The function of the same name says what each means."""

    KEPT = enum.auto()
    LEAST_AMONG_RUNS = enum.auto()
    OR_MORE = enum.auto()
    REORDERS = enum.auto()
    SELDOM = enum.auto()
    WORTHWHILE = enum.auto()


HINT = Primitive("jaxlinrl_hint")
HINT.def_impl(lambda value, *_, **params: jnp.asarray(value))
HINT.def_abstract_eval(lambda value, *_, **params: value)
mlir.register_lowering(HINT, lambda context, value, *_, **params: [value])
batching.primitive_batchers[HINT] = lambda xs, dims, **params: (HINT.bind(*xs, **params), dims[0])
ad.primitive_jvps[HINT] = lambda xs, slopes, **params: (HINT.bind(*xs, **params), slopes[0])


def _hint(hint: Hint, *operands: ArrayLike, most: int | None = None) -> Array:
    value: Array = HINT.bind(*operands, hint=hint, most=most)
    return value


def hint_of(equation: JaxprEqn) -> Hint | None:
    """The kind of hint that a traced equation is, if it is one."""
    return Hint(equation.params["hint"]) if equation.primitive is HINT else None


def kept(array: Array) -> Array:
    """An array that a CPU should store, rather than compute anew at each use."""
    return _hint(Hint.KEPT, array)


def least_among_runs(number: Array) -> Array:
    """The least of the numbers of the runs that advance side by side; for a run alone, its own."""
    return _hint(Hint.LEAST_AMONG_RUNS, number)


def or_more(number: Array, most: int) -> Array:
    """A number for which any up to `most` would do, so that runs side by side can share `most`."""
    return _hint(Hint.OR_MORE, jnp.minimum(number, most), most=most)


def reorders(terms: Array) -> Array:
    """Whether the device may add these scattered terms in any order, as a GPU does."""
    return _hint(Hint.REORDERS, terms.size > 0, terms)


def seldom(work: Callable[[Tree], Tree]) -> Callable[[Tree], Tree]:
    """Work so rare that its size should not decide how the rest is compiled."""

    def marked(carry: Tree) -> Tree:
        _hint(Hint.SELDOM, True)  # of the whole call that holds it
        return work(carry)

    return jax.jit(marked)


def worthwhile(condition: Array, done: Array, most: int) -> Array:
    """The test of a loop that may stop early, but that a GPU had better run `most` times."""
    return _hint(Hint.WORTHWHILE, condition, most=most) & (done < most)
