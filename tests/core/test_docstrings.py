"""Every public name has a docstring that covers its arguments, and an example."""

import dataclasses
import inspect
import re

import pytest

import jaxlinrl as jl
from jaxlinrl.backends.api import Progress
from jaxlinrl.searching.counterexample import Counterexample
from jaxlinrl.searching.found import Found
from jaxlinrl.simulation import History, Run
from jaxlinrl.simulation.step import PolicyValues, Step, Truth

RETURNED = [Run, History, Progress, Found, Counterexample, Step, Truth, PolicyValues]
MODULES = [jl, *(x for name in jl.__all__ if inspect.ismodule(x := getattr(jl, name)))]


def ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("jaxlinrl.")


def public_names():
    """Each function and class once, by where it is defined."""
    things = [getattr(module, name) for module in MODULES for name in module.__all__]
    named = (x for x in things + RETURNED if ours(x) and hasattr(x, "__qualname__"))
    return {f"{x.__module__}.{x.__qualname__}".removeprefix("jaxlinrl."): x for x in named}


def arguments(thing):
    if inspect.isclass(thing):
        if dataclasses.is_dataclass(thing):
            return [field.name for field in dataclasses.fields(thing)]
        if hasattr(thing, "_fields"):
            return thing._fields
        return arguments(thing.__init__) if ours(thing.__init__) else []
    return [name for name in inspect.signature(thing).parameters if name not in ("self", "cls")]


def gaps(thing, example=True):
    """What a docstring lacks. A method's may be inherited, and a class's may not."""
    text = (thing.__doc__ if inspect.isclass(thing) else inspect.getdoc(thing)) or ""
    if not text:
        return ["a docstring"]
    sections = re.findall(r"^ *(?:Args|Attributes):\n((?: +.*\n?)+)", text, re.M)
    covered = re.findall(r"^ +\**(\w+): +\S", "".join(sections), re.M)
    lacking = [name for name in arguments(thing) if name not in covered and name[0] != "_"]
    return lacking + ["an example"] * (example and ">>>" not in text)


def methods(cls):
    for name in dir(cls):
        member = getattr(cls, name)
        if inspect.isroutine(member) and ours(member) and (name[0] != "_" or name == "__call__"):
            yield name, member


@pytest.mark.parametrize("name", public_names())
def test_a_public_name_is_documented(name):
    thing = public_names()[name]
    lacking = {name: gaps(thing)}
    if inspect.isclass(thing):
        lacking |= {method: gaps(member, example=False) for method, member in methods(thing)}
    assert not {name: missing for name, missing in lacking.items() if missing}


def test_gaps_are_noticed():
    def bare(x):
        pass

    def partial(x, y, *rest):
        """Mentions y.

        Args:
            x: `[n]`.
            *rest: More.

        Returns:
            y: Not the argument.
        """

    assert gaps(bare) == ["a docstring"]
    assert gaps(partial) == ["y", "an example"]
    assert len(public_names()) > 100
