"""From intervals to verdicts, and to the words of their evidence."""

import enum
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlinrl.report.intervals import Estimate, ends_of
from jaxlinrl.report.tables import with_interval


class Verdict(enum.StrEnum):
    SUPPORTED = "supported"
    NOT_SUPPORTED = "not supported"
    INCONCLUSIVE = "inconclusive"
    NOT_TESTABLE = "not testable"
    MEASURED = "measured"
    """For figures that no rule judges."""


def within(estimate: Estimate, low: float = -math.inf, high: float = math.inf) -> Verdict:
    """Supported if the whole interval is between `low` and `high`; not, if none of it is."""
    if low < estimate.low and estimate.high < high:
        return Verdict.SUPPORTED
    if estimate.high <= low or high <= estimate.low:
        return Verdict.NOT_SUPPORTED
    return Verdict.INCONCLUSIVE


def _combine(verdicts: Iterable[Verdict], decisive: Verdict) -> Verdict:
    kinds = set(verdicts)
    if decisive in kinds:
        return decisive
    return kinds.pop() if len(kinds) == 1 else Verdict.INCONCLUSIVE


def every(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on "all of these hold"."""
    return _combine(verdicts, Verdict.NOT_SUPPORTED)


def some(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on "at least one of these holds"."""
    return _combine(verdicts, Verdict.SUPPORTED)


class Finding(NamedTuple):
    verdict: Verdict
    evidence: str
    """The numbers, in a sentence."""
    rows: pd.DataFrame
    """The rows that decided it, with their `runs` and `not_ok`."""


def estimates(rows: pd.DataFrame, name: str = "value") -> list[Estimate]:
    """A column with the ends of its intervals."""
    return [Estimate(*row) for row in rows[[name, *ends_of(name)]].to_numpy(float).tolist()]


def show(figure: Estimate, percent: bool = False) -> str:
    """An estimate as text.

    >>> show(Estimate(0.5, -0.0123, 1.0), percent=True)
    '50% [-1.2%, 100%]'
    """
    if not percent or np.isnan(figure).any():
        return with_interval(*figure)
    return "{}% [{}%, {}%]".format(*(f"{round(100 * each, 1) + 0.0:g}" for each in figure))


def listed(labels: Iterable[object], figures: Iterable[Estimate], percent: bool = False) -> str:
    pairs = zip(labels, figures, strict=True)
    return "; ".join(f"{label}: {show(each, percent)}" for label, each in pairs) + "."


def regrets(table: pd.DataFrame) -> str:
    """Each agent's mean in a `report.summary`, `listed`."""
    return listed(table["agent"], estimates(table, "mean"))
