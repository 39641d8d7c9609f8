"""Built-in agents' methods when they are called outside `jit`: checked, and compiled once."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.feature_forms import written_out
from jaxlinrl._base.numerics import is_traced, real
from jaxlinrl._base.types import check_shapes
from jaxlinrl.agents.boundary import prepare_agent
from jaxlinrl.agents.protocol import Agent, Episode, Problem

_METHODS = (
    *("init", "plan", "act", "update", "estimate"),
    *("diagnostics", "internals", "healthy", "keeps_plan", "first_change", "absorb"),
    "_actions",
)


def compile_methods(cls: type[Agent]) -> None:
    """Without this, JAX would compile each loop in a method again at every call."""
    for name in _METHODS:
        if getattr(cls, name, None) not in (None, getattr(Agent, name, None)):
            setattr(cls, name, _compiled(cls, getattr(cls, name)))


def _compiled(cls: type, method: Callable) -> Callable:
    compiled, signature = jax.jit(method), inspect.signature(method)

    @functools.wraps(method)
    def call(agent: Any, *arguments: Any, **keywords: Any) -> Any:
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

    return call


def _check_problem(agent: Any, problem: Problem) -> None:
    agent.check(problem)
    if (
        not (
            longest := np.linalg.norm(
                np.asarray(written_out(problem.stage_features)), axis=-1
            ).max()
        )
        < 1.001
    ):
        warnings.warn(
            f"The algorithms assume ‖φ‖ ≤ 1, and these features reach {longest:.3g}: "
            "scale them with envs.normalize_features.",
            stacklevel=3,
        )


def _indices(name: str, values: Any, count: int, shape: str) -> np.ndarray:
    check_shapes(**{name: (values, shape)})
    values = np.asarray(values)
    if (
        values.dtype.kind not in "iuf"
        or ((values < 0) | (values >= count) | (values % 1 != 0)).any()
    ):
        raise InputError(f"{name} must be whole and from 0 to {count - 1}, not {values.tolist()}.")
    return values.astype(np.int32)


def _observed(agent: Any, problem: Problem, episode: Any) -> Episode:
    """An episode of lists or arrays, checked."""
    number, states, actions, rewards = episode
    number = whole_number("The episode's number", np.asarray(number).tolist(), most=2**31 - 1)
    if agent._sized_by_budget and number > problem.episodes:
        raise InputError(
            f"{type(agent).__name__} has room for the problem's {problem.episodes:,} episodes: "
            "give Problem.of a larger number."
        )
    check_shapes(rewards=(rewards, f"{problem.horizon}"))
    if not np.isfinite(rewards := np.asarray(rewards, real())).all():
        raise InputError(f"rewards must be finite, not {rewards.tolist()}.")
    states = _indices("states", states, problem.states, f"{problem.horizon + 1}")
    actions = _indices("actions", actions, problem.actions, f"{problem.horizon}")
    return Episode(np.int32(number), states, actions, rewards)  # type: ignore[arg-type]
