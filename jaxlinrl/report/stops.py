"""When agents stopped, and whether they were right."""

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl._base.errors import InputError
from jaxlinrl.report import slices
from jaxlinrl.report.admission import admitted
from jaxlinrl.report.intervals import check_level, estimate, resampled_means, share
from jaxlinrl.report.statistics import by_model


def _rows(data: xr.Dataset, level: float) -> pd.DataFrame:
    correct, last = data.get("correct", data["stopped"]), slices.axis(data, "episode")[-1]
    rows = []
    for cell in slices.cells(data, data["stopped"], data["stopping_time"], correct):
        if np.isnan(cell.values[0].astype(np.float64)).all():  # an agent that cannot stop
            continue
        stopped, times, right = (each[cell.ok].astype(np.float64) for each in cell.values)
        stopped, times = stopped * (times <= last), np.minimum(times, last)
        count = int(stopped.sum())
        row = cell.counts() | {"censored": len(times) - count}
        row |= estimate(resampled_means(times), level).columns("mean")
        row["median"] = np.median(times) if 2 * count > len(times) else np.nan
        judged = count * ("correct" in data)
        rows.append(row | share(int((stopped > right).sum()), judged, level).columns("wrong"))
    return pd.DataFrame(rows)


def stopping(data: xr.Dataset, *, level: float = 0.95) -> pd.DataFrame:
    """Times of stopping, with one row for each model, ζ and agent that can stop.

    Args:
        data: What `sweep` or `load` returns, or a selection or join of those.
        level: The confidence of the intervals.

    Returns:
        A table with these columns. Its statistics are of the runs that are ok.

            - `agent`, `zeta`, `runs`, and `not_ok`, the runs that were left out.
            - `censored`: the runs that had not stopped by the last reported episode K.
            - `mean`, `low` and `high`: the mean of min(time, K), with its bootstrap interval. If
              any run is censored, it is only a lower bound on the mean time.
            - `median`, which is NaN unless more than half of the runs stopped.
            - `wrong`: the share of the runs that stopped whose answer was not `correct`, with the
              ends `wrong_low` and `wrong_high` of Wilson's interval.

    Raises:
        InputError: If no agent of these results has a rule for stopping.

    Examples:
        It needs 155 pulls, so 100 are too few:

        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> data = jl.sweep({"gap": jl.agents.LinGapE()}, arms, seeds=8, episodes=100)
        >>> jl.report.stopping(data)[["runs", "censored", "mean", "median"]]
           runs  censored   mean  median
        0     8         8  100.0     NaN
    """
    data = admitted(data)
    check_level(level)
    table = by_model(data, lambda one: _rows(one, level)) if "stopped" in data else pd.DataFrame()
    if table.empty:
        raise InputError("No agent of these results can stop: use one such as LinGapE.")
    return table
