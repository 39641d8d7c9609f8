"""Checking an agent and normalising its hyperparameters, where it enters the simulator."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.numerics import real
from jaxlinrl._base.parameters import check_parameters, kind_of
from jaxlinrl.agents.protocol import Agent

_REQUIRED = ("init", "plan", "act", "update")


def check_agent_type(agent: Any) -> None:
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
    if hasattr(agent, "keeps_plan") != hasattr(agent, "absorb"):
        raise InputError(f"{name} must define both keeps_plan and absorb, or neither.")


def prepare_agent(agent: Any) -> Any:
    """The agent, checked, with each hyperparameter an array of its field's type.

    So `gamma=1` and `gamma=1.0` share a compilation, and `~certify` is a logical not.
    """
    check_agent_type(agent)
    check_parameters(agent)
    changes = {}
    for field in dataclasses.fields(agent):
        if not field.metadata.get("static"):
            dtype = {bool: np.bool_, int: np.int32}.get(kind_of(field), real())  # type: ignore
            changes[field.name] = jax.tree.map(
                lambda leaf, dtype=dtype: _convert(leaf, dtype), getattr(agent, field.name)
            )
    return dataclasses.replace(agent, **changes)


def _convert(leaf: Any, dtype: Any) -> Any:
    if isinstance(leaf, str):
        raise InputError(f"The text {leaf!r} cannot be traced: declare its field static.")
    return leaf.astype(dtype) if isinstance(leaf, jax.core.Tracer) else np.asarray(leaf, dtype)
