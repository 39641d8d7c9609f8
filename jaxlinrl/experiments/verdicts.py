"""Claims, and the logic that turns intervals into verdicts."""

import dataclasses
import enum
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import pandas as pd
import xarray as xr

from jaxlinrl.report.intervals import Estimate

Results = dict[str, xr.Dataset]
"""An experiment's sweeps, by name."""

MOST_NOT_OK = 0.05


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
    found = set(verdicts)
    if decisive in found:
        return decisive
    return found.pop() if len(found) == 1 else Verdict.INCONCLUSIVE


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


@dataclasses.dataclass(frozen=True)
class Claim:
    statement: str
    rule: str
    measure: Callable[[Results], Finding]

    def judge(self, results: Results) -> Finding:
        """The finding, which is inconclusive if it rests on too many runs that are not ok."""
        verdict, evidence, rows = self.measure(results)
        if rows["not_ok"].any():
            evidence += f" Left out as not ok: {rows['not_ok'].sum():,} of {rows['runs'].sum():,}."
        if (rows["not_ok"] > MOST_NOT_OK * rows["runs"]).any():
            verdict = Verdict.INCONCLUSIVE
        return Finding(verdict, evidence, rows)
