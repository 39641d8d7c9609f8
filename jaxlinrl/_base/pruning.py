"""Tracing a function, and keeping only the operations that its results need.

XLA drops the others too, but only after their sizes and kinds have chosen a run's path.
"""

from collections.abc import Callable

import jax
from jax.extend.core import JaxprEqn, Var

from jaxlinrl._base.types import Tree


def pruned(function: Callable[[], Tree]) -> Tree:
    """`function()`, whose unused work leaves no trace in the caller's program."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    needed = {each for each in closed.jaxpr.outvars if isinstance(each, Var)}
    kept: list[JaxprEqn] = []
    for equation in reversed(closed.jaxpr.eqns):
        if equation.effects or needed.intersection(equation.outvars):
            kept.append(equation)
            needed.update(each for each in equation.invars if isinstance(each, Var))
    leaves = jax.core.eval_jaxpr(closed.jaxpr.replace(eqns=kept[::-1]), closed.consts)
    results: Tree = jax.tree.unflatten(jax.tree.structure(shapes), leaves)
    return results
