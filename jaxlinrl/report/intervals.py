"""Confidence intervals, at a cost that does not grow with the number of runs."""

import functools
import numbers
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxlinrl._base.errors import InputError

_RESAMPLES = 4000
_MOST_GROUPS = 512


class Estimate(NamedTuple):
    """A statistic and the ends of its interval, which are NaN where there is none."""

    value: float
    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        return dict(zip((name, *ends_of(name)), self, strict=True))


def ends_of(name: str) -> tuple[str, str]:
    """The columns of a table that hold the interval of the column `name`."""
    return ("low", "high") if name == "mean" else (f"{name}_low", f"{name}_high")


def check_level(level: float) -> None:
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise InputError(f"level must be above 0 and below 1, such as 0.95, not {level!r}.")


@functools.lru_cache(maxsize=4)
def _draws(groups: int) -> np.ndarray:
    """`[1 + resamples, groups]`: how often each group is drawn. Row 0 is the sample itself."""
    picks = np.random.default_rng(0).integers(groups, size=(_RESAMPLES, groups))
    picks += groups * np.arange(_RESAMPLES)[:, None]
    drawn = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
    return np.vstack([np.ones(groups), drawn])


def resampled_means(values: np.ndarray) -> np.ndarray:
    """The mean of `[N, ...]` over its runs in row 0, and its bootstrap replicates below.

    Past 512 runs, the units drawn are 512 groups of consecutive runs. Runs are independent, so
    groups are too, and the mean's distribution is the same. Equal N gives equal draws, so a
    function of several means is resampled in pairs. Under two runs, the replicates are NaN.
    """
    runs = len(values)
    if runs < 2:
        means = np.full((1 + _RESAMPLES, *values.shape[1:]), np.nan)
        means[:runs] = values
        return means
    groups = min(runs, _MOST_GROUPS)
    edges = np.arange(groups + 1) * runs // groups
    sums = np.add.reduceat(values, edges[:-1], axis=0, dtype=np.float64)
    draws = _draws(groups)
    return np.transpose((draws @ sums).T / (draws @ np.diff(edges)))


def ends(replicates: np.ndarray, level: float) -> np.ndarray:
    """`[3, ...]`: row 0 of `replicates`, then the percentile interval of the other rows."""
    ordered = np.sort(replicates[1:], axis=0)
    outside = int(len(ordered) * (1 - level) / 2)
    return np.stack([replicates[0], ordered[outside], ordered[-1 - outside]])


def estimate(replicates: np.ndarray, level: float = 0.95) -> Estimate:
    """`ends` for one statistic."""
    return Estimate(*ends(replicates, level).tolist())


def share(successes: int, runs: int, level: float = 0.95) -> Estimate:
    """A proportion with Wilson's interval, which keeps its width at 0 and at 1."""
    if runs == 0:
        return Estimate(np.nan, np.nan, np.nan)
    z, value = NormalDist().inv_cdf((1 + level) / 2), successes / runs
    centre = (successes + z**2 / 2) / (runs + z**2)
    half = z * float(np.sqrt(successes * (1 - value) + z**2 / 4)) / (runs + z**2)
    return Estimate(value, min(max(centre - half, 0), value), max(min(centre + half, 1), value))
