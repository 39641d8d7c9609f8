"""`over_runs`: a function of one run that, under any `vmap`s, takes the device's best path.

It is a JAX primitive. `vmap` only records its axes in it, and the path is chosen when the program
is lowered, when the platform and the number of runs are known.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxlinrl._base.numerics import is_traced
from jaxlinrl.backends import paths
from jaxlinrl.backends.paths import Axes, Settings, Work

_spread = Primitive("jaxlinrl_runs")
_spread.multiple_results = True


def over_runs(
    how: Settings,
    alone: Callable,
    *arguments: Any,
    abreast: Callable | None = None,
    even: bool = False,
) -> Any:
    """`alone(*arguments)`, for pytrees of arrays.

    Args:
        abreast: If runs side by side need another form of it, that one. It takes `abreast=`.
        even: Whether every run does the same work, so that a CPU gains by putting them abreast.
    """
    # A new function, whose traces JAX cannot mistake for those of another class of agent.
    jaxpr, results = jax.make_jaxpr(functools.partial(alone), return_shape=True)(*arguments)
    if jaxpr.effects or is_traced(jaxpr.consts) or jax.config.values["jax_disable_jit"]:
        return alone(*arguments)  # it prints, calls back, or is being debugged
    leaves = jax.tree.leaves(arguments)
    x64 = jax.enable_x64.value

    @functools.cache
    def side_by_side(manner: Any) -> Any:
        if abreast is None:
            return jaxpr
        with jax.enable_x64(x64):
            return jax.make_jaxpr(functools.partial(abreast, abreast=manner))(*like)

    like = jax.eval_shape(lambda: arguments)
    work = Work(jaxpr, side_by_side, even, x64, how)
    flat = _spread.bind(*leaves, work=work, axes=Axes((), ((),) * len(leaves)))
    return jax.tree.unflatten(jax.tree.structure(results), flat)


def _plainly(*operands: Array, work: Work, axes: Axes) -> list[Array]:
    return axes.mapped(work.alone, *operands)


def _shapes(*_: Any, work: Work, axes: Axes) -> list[Any]:
    return [jax.core.ShapedArray(axes.sizes + x.shape, x.dtype) for x in work.alone.out_avals]


def _batch(operands: list[Array], dims: list[int | None], *, work: Work, axes: Axes) -> tuple:
    pairs = list(zip(operands, dims, strict=True))
    size = next(x.shape[dim] for x, dim in pairs if dim is not None)
    moved = [x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in pairs]
    results = _spread.bind(*moved, work=work, axes=axes.within(size, [d is not None for d in dims]))
    return results, [0] * len(results)


def _jvp(primals: tuple, tangents: tuple, **params: Any) -> tuple:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def function(*values: Array) -> list[Array]:
        operands = dict(enumerate(primals)) | dict(zip(moving, values, strict=True))
        return _plainly(*operands.values(), **params)

    results, slopes = jax.jvp(function, [primals[i] for i in moving], [tangents[i] for i in moving])
    zero = lambda slope: ad.Zero(jax.typeof(slope))  # noqa: E731
    return results, [zero(x) if x.dtype == jax.dtypes.float0 else x for x in slopes]


def _lower(context: Any, *operands: Any, work: Work, axes: Axes, on_cpu: bool) -> Any:
    split = getattr(context.module_context.axis_context, "num_devices", 1) > 1
    with jax.enable_x64(work.x64):
        function = functools.partial(paths.take_path, work, axes, on_cpu, split)
        return mlir.lower_fun(function, multiple_results=True)(context, *operands)


_spread.def_impl(_plainly)
_spread.def_abstract_eval(_shapes)
batching.primitive_batchers[_spread] = _batch
ad.primitive_jvps[_spread] = _jvp
mlir.register_lowering(_spread, functools.partial(_lower, on_cpu=False))
mlir.register_lowering(_spread, functools.partial(_lower, on_cpu=True), platform="cpu")
