"""What a caller's `vmap`, derivative or `jit` may do to a run.

`jax.enable_x64` holds only while a function is traced. A transformation around it is applied later,
and would narrow what it adds. So a run in another precision than its caller's becomes one
primitive, each of whose rules enters the run's own again.

Forward-mode derivatives pass through. Reverse mode is refused in our own words.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive
from jax.interpreters import ad, batching, mlir

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.types import Tree
from jaxlinrl.backends.jaxprs import Flat, bare, evaluate

Tangents = Sequence[Array | ad.Zero]

_NARROWER = {"float64": np.float32, "int64": np.int32, "uint64": np.uint32}


def _refuse_reverse() -> NoReturn:
    raise InputError(
        "A run has no reverse-mode derivative. Its regret is a step function of the agent's "
        "hyperparameters, so use jaxlinrl.tune for those. For the slope in the model's numbers "
        "with the actions held fixed, use jax.jacfwd."
    )


def _is_float(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def narrowed(tree: Tree, x64: bool) -> Tree:
    """A pytree without 64-bit numbers, unless `x64`."""

    def narrow(leaf: Array) -> Array:
        return leaf.astype(_NARROWER[leaf.dtype.name]) if leaf.dtype.name in _NARROWER else leaf

    return tree if x64 else jax.tree.map(narrow, tree)


def moving(tangents: Tangents) -> dict[int, Array]:
    """The tangents that are not known to be 0, by their places."""
    return {i: tangent for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}


def with_slopes(
    function: Flat, primals: Sequence[Array], tangents: dict[int, Array]
) -> tuple[list[Array], list[Array | None]]:
    """`jax.jvp` in the operands that are `moving`. A result that is no float has no slope."""

    def of_moving(values: dict[int, Array]) -> list[Array]:
        return function(*(dict(enumerate(primals)) | values).values())

    results, slopes = jax.jvp(of_moving, [{i: primals[i] for i in tangents}], [tangents])
    return results, [slope if _is_float(slope) else None for slope in slopes]


def as_tangents(results: Sequence[Array], slopes: Sequence[Array | None]) -> Tangents:
    """The slopes as a primitive's rule must give them."""
    pairs = zip(map(jax.typeof, results), slopes, strict=True)
    return [ad.Zero(aval.to_tangent_aval()) if slope is None else slope for aval, slope in pairs]


_sealed = Primitive("jaxlinrl_in_precision")
_sealed.multiple_results = True


def in_precision(x64: bool, function: Callable[..., Tree], *arguments: object) -> Tree:
    """`function(*arguments)` with `jax.enable_x64(x64)`, whatever is later done to the program."""
    with jax.enable_x64(x64):
        if jax.config.values["jax_disable_jit"]:
            return function(*arguments)
        # A new function, whose traces JAX cannot mistake for those of another class of agent.
        closed, shapes = jax.make_jaxpr(functools.partial(function), return_shape=True)(*arguments)
        leaves = jax.tree.leaves(arguments)
        # What it closes over may be traced, and so must be an operand too.
        whole = jax.make_jaxpr(functools.partial(jax.core.eval_jaxpr, bare(closed)))
        flat = _sealed.bind(*closed.consts, *leaves, jaxpr=whole(closed.consts, *leaves), x64=x64)
    results: Tree = jax.tree.unflatten(jax.tree.structure(shapes), flat)
    return results


def _now(*operands: Array, jaxpr: ClosedJaxpr, x64: bool) -> list[Array]:
    with jax.enable_x64(x64):
        return evaluate(jaxpr, *operands)


def _batch(
    operands: list[Array], dims: list[int | None], *, jaxpr: ClosedJaxpr, x64: bool
) -> tuple[list[Array], list[int]]:
    mapped = jax.vmap(functools.partial(evaluate, jaxpr), tuple(dims))
    return in_precision(x64, mapped, *operands), [0] * len(jaxpr.out_avals)


def _jvp(
    primals: Sequence[Array], tangents: Tangents, *, jaxpr: ClosedJaxpr, x64: bool
) -> tuple[list[Array], Tangents]:
    """The slopes come from a call of their own, which reverse mode then meets and refuses."""
    results = _sealed.bind(*primals, jaxpr=jaxpr, x64=x64)
    both = functools.partial(with_slopes, functools.partial(evaluate, jaxpr))
    slopes = in_precision(x64, lambda *given: both(*given)[1], primals, moving(tangents))
    return results, as_tangents(results, slopes)


def _lower(
    context: mlir.LoweringRuleContext, *operands: object, jaxpr: ClosedJaxpr, x64: bool
) -> Any:
    with jax.enable_x64(x64):
        return mlir.lower_fun(functools.partial(evaluate, jaxpr))(context, *operands)


_sealed.def_impl(_now)
_sealed.def_effectful_abstract_eval(lambda *_, jaxpr, x64: (jaxpr.out_avals, jaxpr.effects))
batching.primitive_batchers[_sealed] = _batch
ad.primitive_jvps[_sealed] = _jvp
ad.primitive_transposes[_sealed] = lambda *_, **params: _refuse_reverse()
mlir.register_lowering(_sealed, _lower)

# The identity, which has no transpose.
_one_way = Primitive("jaxlinrl_forward_only")
_one_way.def_impl(lambda x: x)
_one_way.def_abstract_eval(lambda x: x)
mlir.register_lowering(_one_way, lambda _, x: [x])
batching.primitive_batchers[_one_way] = lambda xs, dims: (_one_way.bind(*xs), dims[0])
ad.deflinear2(_one_way, lambda *_: _refuse_reverse())


@jax.custom_jvp
def _tied(value: Array, cause: Array) -> Array:
    return value


@_tied.defjvp
def _tied_slope(primals: tuple[Array, Array], slopes: tuple[Array, Array]) -> tuple[Array, Array]:
    # Without this idle dependence, `grad` would pass over a slope that is known to be 0.
    return _tied(*primals), _one_way.bind(jnp.where(False, slopes[1], slopes[0]))


def forward_only(values: Tree, causes: object) -> Tree:
    """The values, of which `grad` with respect to any of `causes` raises `InputError`."""
    cause = sum(jnp.float32(x.sum()) for x in jax.tree.leaves(causes) if _is_float(x))
    tie = lambda x: _tied(x, jnp.asarray(cause, x.dtype)) if _is_float(x) else x  # noqa: E731
    tied: Tree = jax.tree.map(tie, values)
    return tied
