"""Fair comparisons between agents: on the same seeds, and on seeds that did not tune them."""

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl._base.errors import InputError, unknown, whole_number
from jaxlinrl.report import slices
from jaxlinrl.report.intervals import check_level, estimate, resampled_means
from jaxlinrl.report.statistics import summary


def paired_differences(data: xr.Dataset, baseline: str, *, level: float = 0.95) -> pd.DataFrame:
    """Each other agent's final regret minus the baseline's, seed by seed, at each ζ.

    Agents share a seed's model and noise, so this interval is narrower than two separate ones.

    Returns:
        The columns `agent`, `zeta`, `runs`; `not_ok`, the pairs left out because either run is not
        ok; `mean`, `low` and `high`, which are negative where the agent beats the baseline; and
        `better` and `worse`, the shares of pairs in which it has less and more regret.
    """
    slices.check_results(data)
    check_level(level)
    labels = list(slices.settings(data).index)
    if baseline not in labels:
        raise unknown("agent", baseline, labels)
    if len(labels) < 2:
        raise InputError(f"These results hold {baseline!r} alone: a difference needs two agents.")
    alone = data.isel(agent=labels.index(baseline))
    reference = {cell.zeta: cell for cell in slices.cells(alone, slices.final_regret(alone))}
    rows = []
    for cell in slices.cells(data, slices.final_regret(data)):
        if cell.agent == baseline:
            continue
        other = reference[cell.zeta]
        ok = cell.ok & other.ok
        ours, theirs = cell.values[0][ok], other.values[0][ok]
        mean, low, high = estimate(resampled_means(ours - theirs), level)
        signs = np.sign(ours - theirs) * ~np.isclose(ours, theirs, rtol=1e-9, atol=1e-9)
        better, worse = ((signs == sign).mean() if ok.any() else np.nan for sign in (-1, 1))
        found = {"mean": mean, "low": low, "high": high, "better": better, "worse": worse}
        rows.append(cell._replace(ok=ok).counts() | found)
    return pd.DataFrame(rows)


def best_settings(
    data: xr.Dataset, *, tuning_seeds: int | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Pick each agent's best setting on the first seeds, and report it on the others.

    The settings of one `grid` share a `name`. At each ζ the best has the least mean final regret,
    among those with the fewest runs that are not ok: none wins by failing on the hard seeds.

    Args:
        data: What `sweep` or `load` returns, or a selection from it.
        tuning_seeds: How many seeds do the picking. By default, half.
        level: The confidence of the intervals.

    Returns:
        One row for each `name` and ζ: the `summary` of the chosen `agent` on the other seeds, with
        its `tuning_mean` and `tuning_not_ok`.
    """
    slices.check_results(data)
    seeds = data["seed"].size
    if seeds < 2:
        raise InputError("Picking on some seeds and reporting on others needs at least 2 seeds.")
    count = seeds // 2 if tuning_seeds is None else tuning_seeds
    count = whole_number("tuning_seeds", count, most=seeds - 1)
    tuning = summary(data.isel(seed=slice(count)))[["agent", "zeta", "mean", "not_ok"]]
    tuning = tuning.rename(columns={"mean": "tuning_mean", "not_ok": "tuning_not_ok"})
    tuning.insert(0, "name", tuning["agent"].map(slices.settings(data)["name"]))
    ranked = tuning.sort_values(["tuning_not_ok", "tuning_mean"], kind="stable")
    best = ranked.drop_duplicates(["name", "zeta"])
    chosen = tuning[["name", "zeta"]].drop_duplicates().merge(best)
    table = chosen.merge(summary(data.isel(seed=slice(count, None)), level=level))
    first, last = ["name", "agent", "zeta"], ["tuning_mean", "tuning_not_ok"]
    return table[[*first, *table.columns.drop(first + last), *last]]
