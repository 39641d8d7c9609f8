"""Reading and editing traced programs, in ways that every supported JAX shares."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import Literal

Rule = Callable[[Any], Callable | None]
"""From an equation to a function of its operands that replaces it, or None to keep it."""


def shapes(variables: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    """What to trace a replacement with."""
    return [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in variables]


def size(variable: Any) -> int:
    return math.prod(variable.aval.shape)


def opened(jaxpr: Any) -> Any:
    """A jaxpr without its constants' values."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def evaluate(jaxpr: Any, *operands: Any) -> list[Any]:
    return jax.core.eval_jaxpr(opened(jaxpr), getattr(jaxpr, "consts", ()), *operands)


def inner(equation: Any) -> list[Any]:
    """The programs that an equation holds: loop bodies, branches and callees."""
    values = equation.params.get("branches", equation.params.values())
    return [value for value in values if hasattr(value, "eqns")]


def equations(jaxpr: Any, but: str = "") -> Iterator[Any]:
    """Every equation, at any depth, `but` for those inside functions of one name."""
    for equation in jaxpr.eqns:
        yield equation
        for program in inner(equation) if equation.params.get("name") != but else ():
            yield from equations(program, but)


def scan_counts(equation: Any) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are its carry."""
    body = opened(equation.params["jaxpr"])

    def whole(outside: Sequence[Any], inside: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outside, inside, strict=True))

    carried = whole(equation.outvars, body.outvars)
    return whole(equation.invars, body.invars) - carried, carried


def passed_on(jaxpr: Any) -> list[int | None]:
    """For each result, which operand it merely is."""
    jaxpr = opened(jaxpr)
    places = {variable: place for place, variable in enumerate(jaxpr.invars)}
    return [None if isinstance(v, Literal) else places.get(v) for v in jaxpr.outvars]


def idle_places(equation: Any) -> list[int] | None:
    """If a `cond` either acts or leaves some of its operands as they are: which those are."""
    branches = equation.params["branches"]
    places: Any = passed_on(branches[0])
    idles = len(branches) == 2 and None not in places and len(set(places)) == len(places)
    return places if idles else None


def rewritten(jaxpr: Any, rules: dict[str, Rule], again: bool = True) -> Any:
    """The program with its equations replaced, at any depth, by the rules for their primitives.

    With `again`, the rules apply to what they make too.
    """

    def visit(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(visit, value))
        if not hasattr(value, "eqns"):
            return value
        if opened(value) is not value:
            return value.map_jaxpr(visit)
        return value.replace(eqns=[replace(equation) for equation in value.eqns])

    def replace(equation: Any) -> Any:
        rule = rules.get(equation.primitive.name)
        if function := rule and rule(equation):
            (call,) = jax.make_jaxpr(jax.jit(function))(*shapes(equation.invars)).eqns
            equation = call.replace(
                invars=equation.invars, outvars=equation.outvars, source_info=equation.source_info
            )
            if not again:
                return equation
        return equation.replace(params={name: visit(v) for name, v in equation.params.items()})

    return visit(jaxpr)
