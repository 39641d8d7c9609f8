"""Computing in float64 inside a caller's program that is in JAX's default float32.

`jax.enable_x64` holds only while a function is traced. A `vmap`, derivative or compilation around
it is applied later, and would narrow what it adds. So the function becomes one primitive, each of
whose rules enters the function's own precision again.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive
from jax.interpreters import ad, batching, mlir

from jaxlinrl.backends.forward_mode import refuse_reverse
from jaxlinrl.backends.jaxprs import evaluate, opened

Tree = TypeVar("Tree")

_sealed = Primitive("jaxlinrl_in_precision")
_sealed.multiple_results = True


def in_precision(x64: bool, function: Callable[..., Tree], *arguments: Any) -> Tree:
    """`function(*arguments)` with `jax.enable_x64(x64)`, whatever is later done to the program."""
    with jax.enable_x64(x64):
        if jax.config.values["jax_disable_jit"]:
            return function(*arguments)
        # A new function, whose traces JAX cannot mistake for those of another class of agent.
        closed, results = jax.make_jaxpr(functools.partial(function), return_shape=True)(*arguments)
        operands = [*closed.consts, *jax.tree.leaves(arguments)]
        # What it closes over may be traced, and so must be an operand too.
        whole = jax.make_jaxpr(
            lambda *xs: jax.core.eval_jaxpr(
                opened(closed), xs[: len(closed.consts)], *xs[len(closed.consts) :]
            )
        )(*operands)
        flat = _sealed.bind(*operands, jaxpr=whole, x64=x64)
    return jax.tree.unflatten(jax.tree.structure(results), flat)


def _now(*operands: Array, jaxpr: ClosedJaxpr, x64: bool) -> list[Array]:
    with jax.enable_x64(x64):
        return evaluate(jaxpr, *operands)


def _batch(
    operands: list[Array], dims: list[int | None], *, jaxpr: ClosedJaxpr, x64: bool
) -> tuple:
    results = in_precision(
        x64, jax.vmap(functools.partial(evaluate, jaxpr), tuple(dims)), *operands
    )
    return results, [0] * len(results)


def _jvp(primals: tuple, tangents: tuple, *, jaxpr: ClosedJaxpr, x64: bool) -> tuple:
    """The slopes come from a call of their own, which reverse mode then meets and refuses."""
    moving = {i: tangent for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}

    def slopes(primals: tuple, moving: dict[int, Array]) -> list[Array | None]:
        def function(values: dict[int, Array]) -> list[Array]:
            return evaluate(jaxpr, *(dict(enumerate(primals)) | values).values())

        _, moved = jax.jvp(function, [{i: primals[i] for i in moving}], [moving])
        return [x if jnp.issubdtype(x.dtype, jnp.floating) else None for x in moved]

    results = _sealed.bind(*primals, jaxpr=jaxpr, x64=x64)
    pairs = zip(in_precision(x64, slopes, primals, moving), jaxpr.out_avals, strict=True)
    return results, [ad.Zero(aval.to_tangent_aval()) if x is None else x for x, aval in pairs]


def _lower(context: Any, *operands: Any, jaxpr: ClosedJaxpr, x64: bool) -> Any:
    with jax.enable_x64(x64):
        return mlir.lower_fun(functools.partial(evaluate, jaxpr))(context, *operands)


_sealed.def_impl(_now)
_sealed.def_effectful_abstract_eval(lambda *_, jaxpr, x64: (jaxpr.out_avals, jaxpr.effects))
batching.primitive_batchers[_sealed] = _batch
ad.primitive_jvps[_sealed] = _jvp
ad.primitive_transposes[_sealed] = lambda *_, **params: refuse_reverse()
mlir.register_lowering(_sealed, _lower)
