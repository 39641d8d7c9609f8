"""The ranges over which an agent is tuned, as a unit cube."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlinrl._base.errors import InputError, unknown
from jaxlinrl._base.parameters import kind_of
from jaxlinrl.agents.boundary import check_agent_type
from jaxlinrl.sweeps.spec.settings import tidy

_DIGITS = 3
_EDGE = 0.02


class Range(NamedTuple):
    """One hyperparameter's. It is logarithmic if it is positive."""

    low: float
    high: float
    whole: bool

    def at(self, share: float) -> float:
        """The value so far along, rounded so that it can be typed."""
        low, high = self.low, self.high
        value = low * (high / low) ** share if low > 0 else low + (high - low) * share
        if self.whole:
            return round(value)
        narrowness = max(math.floor(math.log10(max(abs(low), abs(high)) / (high - low))), 0)
        return min(max(float(f"{value:.{_DIGITS + narrowness}g}"), low), high)

    def share(self, value: float) -> float:
        """The inverse of `at`, for a value inside."""
        if self.low > 0:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def edge(self, value: float) -> str | None:
        """The end at which a value lies, if the range could go on there."""
        share = self.share(value)
        return "upper" if share > 1 - _EDGE else "lower" if share < _EDGE and self.low else None


def read_ranges(agent: Any, given: Mapping[str, Any]) -> dict[str, Range]:
    """Pairs (low, high) by hyperparameter, checked."""
    check_agent_type(agent)
    fields = {field.name: field for field in dataclasses.fields(agent) if field.init}
    if not given:
        raise InputError("There is nothing to tune: give a range, such as beta=(0.01, 10).")
    for name in given.keys() - fields.keys():
        raise unknown(f"parameter of {type(agent).__name__}:", name, fields)
    return {name: _range(field, given[name]) for name, field in fields.items() if name in given}


def _range(field: dataclasses.Field, ends: Any) -> Range:
    name, kind = field.name, kind_of(field)
    if field.metadata.get("static") or kind in (bool, str):
        raise InputError(f"{name} is a switch, a size or text, which has no range: use a grid.")
    pair = [tidy(end) for end in ends] if isinstance(ends, list | tuple | np.ndarray) else []
    if len(pair) != 2 or not all(_is_number(end) for end in pair) or pair[0] >= pair[1]:
        raise InputError(
            f"The range of {name} must be two finite numbers, the lower first, not {ends!r}."
        )
    if kind is int and (pair[0] % 1 or pair[1] % 1):
        raise InputError(f"{name} is a whole number, so its range must have whole ends: {ends!r}.")
    return Range(float(pair[0]), float(pair[1]), kind is int)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
