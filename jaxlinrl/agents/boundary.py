"""Checking an agent where it enters: the simulator, or a call of its methods outside `jit`."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.feature_forms import written_out
from jaxlinrl._base.numerics import is_traced, real
from jaxlinrl._base.parameters import check_parameters, kind_of, named_kinds
from jaxlinrl._base.types import PyTree, Tree, check_shapes
from jaxlinrl.agents.protocol import Agent, Episode, Problem, optional

_REQUIRED = ("init", "plan", "act", "update")
_OPTIONAL = ("estimate", "diagnostics", "internals", "healthy", "_actions", "recommend", "is_done")
_LASTING = ("keeps_plan", "first_change", "absorb")
_OF_UPDATE = ("_observe", "short_episodes")


def check_agent_type(agent: object) -> None:
    """Raise `InputError` unless `agent` is an instance of a class that follows the protocol."""
    if isinstance(agent, type):
        raise InputError(f"{agent.__name__} is a class: pass an instance, {agent.__name__}().")
    name = type(agent).__name__
    for method in _REQUIRED:
        if getattr(type(agent), method, None) in (None, getattr(Agent, method)):
            raise InputError(f"{name} is not an agent: give it {', '.join(_REQUIRED)} methods.")
    if not dataclasses.is_dataclass(agent) or jax.tree_util.all_leaves([agent]):
        raise InputError(
            f"{name} must be a pytree: decorate it with @jax.tree_util.register_dataclass "
            "and @dataclasses.dataclass(frozen=True)."
        )
    for field in optional(agent, "_holds"):
        if not hasattr(inner := getattr(agent, field), "plan") and field == "agent":
            raise InputError(f"{name}'s agent must be an agent, such as PEVI(), not {inner!r}.")
        if hasattr(inner, "plan"):
            check_agent_type(inner)
    test = "first_change" if hasattr(agent, "first_change") else "keeps_plan"
    if hasattr(agent, test) != hasattr(agent, "absorb"):
        raise InputError(f"{name} must define both {test} and absorb, or neither.")


def prepare_agent(agent: Tree) -> Tree:
    """The agent, checked, with each hyperparameter an array of its field's type.

    So `gamma=1` and `gamma=1.0` share a compilation, and `~certify` is a logical not.
    """
    check_agent_type(agent)
    prepared: Tree = _prepared(agent)
    return prepared


def _prepared(owner: PyTree) -> PyTree:
    check_parameters(owner)
    changes = {
        field.name: jax.tree.map(
            functools.partial(_convert, field), getattr(owner, field.name), is_leaf=_has_fields
        )
        for field in dataclasses.fields(owner)
        if not field.metadata.get("static")
    }
    return dataclasses.replace(owner, **changes)


def _has_fields(node: object) -> bool:
    return dataclasses.is_dataclass(node) and not jax.tree_util.all_leaves([node])


def _convert(field: dataclasses.Field[object], leaf: object) -> object:
    if _has_fields(leaf):
        return _prepared(leaf)
    if isinstance(leaf, str):
        raise InputError(f"The text {leaf!r} cannot be traced: declare its field static.")
    dtype = _dtype(field, leaf)
    if isinstance(leaf, jax.core.Tracer):
        return leaf.astype(dtype)
    if dtype == np.int32 and np.any((np.asarray(leaf) < -(2**31)) | (np.asarray(leaf) >= 2**31)):
        raise InputError(f"{field.name} must fit in 32 bits: declare it a float, or static.")
    return np.asarray(leaf, dtype)


def _dtype(field: dataclasses.Field[object], leaf: object) -> DTypeLike:
    """The annotation decides. Failing that an array keeps its kind, and a number is a float."""
    if kind := kind_of(field):
        return {bool: np.bool_, int: np.int32}.get(kind, real())
    is_array = hasattr(leaf, "dtype") and not getattr(leaf, "weak_type", False)
    kinds, own = named_kinds(field), np.dtype(getattr(leaf, "dtype", type(leaf)))
    if own.kind == "b" and (bool in kinds or (is_array and not kinds)):
        return own
    if own.kind in "iu" and float not in kinds and (int in kinds or is_array):
        return own if own == np.uint32 else np.int32
    return real()


def compile_methods(cls: type[Agent]) -> None:
    """Make a class's methods check their arguments, and compile once, when called outside `jit`.

    JAX would otherwise compile each loop in a method again at every call.
    """
    for name in _OF_UPDATE:  # which must lie in the same class as the `update` that they are about
        owner = next(vars(each) for each in cls.__mro__ if {name, "update"} & vars(each).keys())
        if name in owner:
            setattr(cls, name, owner[name])
    for name in _REQUIRED + _OPTIONAL + _LASTING:
        if getattr(cls, name, None) not in (None, getattr(Agent, name, None)):
            setattr(cls, name, _compiled(cls, getattr(cls, name)))


def _compiled(cls: type, method: Callable[..., object]) -> Callable[..., object]:
    compiled, signature = jax.jit(method), inspect.signature(method)

    @functools.wraps(method)
    def call(agent: Agent, *arguments: object, **keywords: object) -> object:
        # A user's subclass may do what cannot be traced.
        if type(agent) is not cls or is_traced((agent, arguments, keywords)):
            return method(agent, *arguments, **keywords)
        given = signature.bind(prepare_agent(agent), *arguments, **keywords).arguments
        problem = given["problem"]
        if not isinstance(problem, Problem):
            raise InputError("problem must come from Problem.of(features, horizon, episodes).")
        if not problem.tabular:  # which only a run makes
            return method(agent, *arguments, **keywords)
        if method.__name__ == "init":
            _check_problem(agent, problem)
        sizes = {"start": problem.states, "s": problem.states, "stage": problem.horizon}
        for name in sizes.keys() & given.keys():
            if given[name] is not None:
                given[name] = _indices(name, given[name], sizes[name], "")
        if "episode" in given:
            given["episode"] = _observed(agent, problem, given["episode"])
        return compiled(*given.values())

    call.__doc__ = inspect.getdoc(method)  # which may be a base's
    return call


def _check_problem(agent: Agent, problem: Problem) -> None:
    agent.check(problem)
    longest = np.linalg.norm(np.asarray(written_out(problem.stage_features)), axis=-1).max()
    if not longest < 1.001:
        warnings.warn(
            f"The algorithms assume ‖φ‖ ≤ 1, and these features reach {longest:.3g}: "
            "scale them with envs.normalize_features.",
            stacklevel=3,
        )


def _indices(name: str, given: ArrayLike, count: int, shape: str) -> NDArray[np.int32]:
    check_shapes(**{name: (given, shape)})
    values = np.asarray(given)
    whole = values.dtype.kind in "iuf" and (values % 1 == 0).all()
    if not whole or ((values < 0) | (values >= count)).any():
        raise InputError(f"{name} must be whole and from 0 to {count - 1}, not {values.tolist()}.")
    return values.astype(np.int32)


def _observed(agent: Agent, problem: Problem, episode: Episode) -> Episode:
    """An episode of lists or arrays, checked."""
    given, states, actions, rewards = map(np.asarray, episode)
    number = whole_number("The episode's number", given.tolist(), most=2**31 - 1)
    if agent._sized_by_budget and number > problem.episodes:
        raise InputError(
            f"{type(agent).__name__} has room for the problem's {problem.episodes:,} episodes: "
            "give Problem.of a larger number."
        )
    check_shapes(rewards=(rewards, f"{problem.horizon}"))
    if not np.isfinite(rewards := rewards.astype(real())).all():
        raise InputError(f"rewards must be finite, not {rewards.tolist()}.")
    states = _indices("states", states, problem.states, f"{problem.horizon + 1}")
    actions = _indices("actions", actions, problem.actions, f"{problem.horizon}")
    return Episode._make((np.int32(number), states, actions, rewards))
