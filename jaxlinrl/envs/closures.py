"""Letting a family return a `Simulator` whose functions close over its draws and ζ."""

from typing import NoReturn

import jax
from jax import Array
from jax.extend.core import Jaxpr
from jax.tree_util import Partial, PyTreeDef

from jaxlinrl._base.errors import InputError
from jaxlinrl.envs.simulator import Simulator


class _Traced:
    """A traced function, which takes what it closed over. Equal traces are one to `jit`."""

    def __init__(self, jaxpr: Jaxpr, results: PyTreeDef) -> None:
        self._jaxpr, self._results, self._text = jaxpr, results, f"{jaxpr} {results}"

    def __call__(self, held: list[Array], *arguments: object) -> object:
        flat = jax.core.eval_jaxpr(self._jaxpr, held, *jax.tree.leaves(arguments))
        return self._results.unflatten(flat)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Traced) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "A family's Simulator cannot send local functions to another process: define them at "
            "the top of a module, and bind their arrays with jax.tree_util.Partial."
        )


def _is_local(function: object) -> bool:
    """Whether it, or any function that it holds, was made anew by the call."""
    if not isinstance(function, Partial):
        return False
    named = getattr(function.func, "__qualname__", "<unnamed>")
    held = jax.tree.leaves((function.args, function.keywords), lambda x: isinstance(x, Partial))
    return "<" in named or hasattr(function.func, "__self__") or any(map(_is_local, held))


def opened(model: Simulator) -> Simulator:
    """The simulator, with all that its local functions close over among its leaves."""
    changes: dict[str, Partial] = {}
    own: Simulator = jax.tree.map(jax.numpy.asarray, model)
    for name, arguments in own.arguments().items():
        if _is_local(function := getattr(own, name)):
            trace = jax.make_jaxpr(lambda *xs, f=function: f(*xs), return_shape=True)
            closed, results = trace(*arguments)
            traced = _Traced(closed.jaxpr, jax.tree.structure(results))
            changes[name] = Partial(traced, list(closed.consts))
    return own.changed(**changes)
