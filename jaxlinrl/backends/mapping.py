"""`over_runs`: a function of one run that, under any `vmap`s, takes the device's best path.

It is a JAX primitive. `vmap` only records its axes in it, and the path is chosen when the program
is lowered, when the platform and the number of runs are known.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive
from jax.interpreters import ad, batching, mlir

from jaxlinrl._base.numerics import is_traced
from jaxlinrl._base.types import Tree
from jaxlinrl.backends.paths import Axes, Settings, Work, take_path
from jaxlinrl.backends.transformations import Tangents, as_tangents, moving, with_slopes
from jaxlinrl.simulation import Lockstep

_runs = Primitive("jaxlinrl_runs")
_runs.multiple_results = True


def over_runs(
    how: Settings,
    alone: Callable[..., Tree],
    *arguments: object,
    abreast: Callable[..., Tree] | None = None,
    even: bool = False,
) -> Tree:
    """`alone(*arguments)`, for pytrees of arrays.

    Args:
        how: What the user has chosen of the path.
        alone: What one run does.
        *arguments: One run's.
        abreast: If runs side by side need another form of it, that one. It takes `abreast=`.
        even: Whether every run does the same work, so that a CPU gains by putting them abreast.
    """
    # A new function, whose traces JAX cannot mistake for those of another class of agent.
    jaxpr, shapes = jax.make_jaxpr(functools.partial(alone), return_shape=True)(*arguments)
    if jaxpr.effects or is_traced(jaxpr.consts) or jax.config.values["jax_disable_jit"]:
        return alone(*arguments)  # it prints, calls back, or is being debugged
    leaves = jax.tree.leaves(arguments)
    x64 = jax.enable_x64.value

    @functools.cache
    def side_by_side(manner: Lockstep) -> ClosedJaxpr:
        if abreast is None:
            return jaxpr
        with jax.enable_x64(x64):
            return jax.make_jaxpr(functools.partial(abreast, abreast=manner))(*like)

    like = jax.eval_shape(lambda: arguments)
    work = Work(jaxpr, side_by_side, even, x64, how)
    flat = _runs.bind(*leaves, work=work, axes=Axes((), ((),) * len(leaves)))
    results: Tree = jax.tree.unflatten(jax.tree.structure(shapes), flat)
    return results


def _batch(
    operands: list[Array], dims: list[int | None], *, work: Work, axes: Axes
) -> tuple[list[Array], list[int]]:
    pairs = list(zip(operands, dims, strict=True))
    size = next(x.shape[dim] for x, dim in pairs if dim is not None)
    moved = [x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in pairs]
    results = _runs.bind(*moved, work=work, axes=axes.within(size, [d is not None for d in dims]))
    return results, [0] * len(results)


def _jvp(
    primals: Sequence[Array], tangents: Tangents, *, work: Work, axes: Axes
) -> tuple[list[Array], Tangents]:
    function = functools.partial(axes.mapped, work.alone)
    results, slopes = with_slopes(function, primals, moving(tangents))
    return results, as_tangents(results, slopes)


def _lower(
    context: mlir.LoweringRuleContext, *operands: object, work: Work, axes: Axes, on_cpu: bool
) -> Any:
    split = getattr(context.module_context.axis_context, "num_devices", 1) > 1
    with jax.enable_x64(work.x64):
        function = functools.partial(take_path, work, axes, on_cpu, split)
        return mlir.lower_fun(function, multiple_results=True)(context, *operands)


_runs.def_impl(lambda *operands, work, axes: axes.mapped(work.alone, *operands))
_runs.def_abstract_eval(lambda *_, work, axes: work.results(axes.sizes))
batching.primitive_batchers[_runs] = _batch
ad.primitive_jvps[_runs] = _jvp
mlir.register_lowering(_runs, functools.partial(_lower, on_cpu=False))
mlir.register_lowering(_runs, functools.partial(_lower, on_cpu=True), platform="cpu")
