"""Regret, returns or a diagnostic: at the end, along the way, and against a baseline's."""

import numbers
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from jaxlinrl._base.errors import InputError, unknown
from jaxlinrl.report import quantities, reasons, slices
from jaxlinrl.report.admission import admitted
from jaxlinrl.report.intervals import Estimate, check_level, ends, estimate, resampled_means, share

_MEAN = "mean", "low", "high"
_NO_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


def quantile_name(level: float) -> str:
    return "median" if level == 0.5 else f"q{100 * level:g}"


def check_quantiles(quantiles: Sequence[float]) -> None:
    listed = np.ndim(quantiles) == 1
    if not listed or not all(isinstance(q, numbers.Real) and 0 <= q <= 1 for q in quantiles):
        raise InputError(f"quantiles must be a list of numbers from 0 to 1, not {quantiles!r}.")


def _quantiles(values: np.ndarray, levels: Sequence[float]) -> dict[str, np.ndarray]:
    """Quantiles over runs, under the names `q25`, `median` and so on."""
    if len(values) == 0:
        values = np.full((1, *values.shape[1:]), np.nan)
    return dict(zip(map(quantile_name, levels), np.quantile(values, levels, axis=0), strict=True))


def by_model(data: xr.Dataset, rows: Callable[[xr.Dataset], pd.DataFrame]) -> pd.DataFrame:
    """Each model's `rows`, with its label if there are several."""
    with np.errstate(invalid="ignore"):  # a diagnostic may be infinite
        tables = [rows(one) for one in slices.each_model(data)]
    if "model" in data.dims:
        for label, table in zip(slices.axis(data, "model"), tables, strict=True):
            table.insert(0, "model", str(label))
    return pd.concat(tables, ignore_index=True)


def _table(
    data: xr.Dataset, words: str, rows: Callable[[xr.Dataset], pd.DataFrame]
) -> pd.DataFrame:
    """The same. Unless exact regret is the default, the column `of` holds these `words`."""
    table = by_model(data, rows)
    if not quantities.is_exact(data) or quantities.is_offline(data):
        table.insert(list(table).index("not_ok") + 1, "of", words)
    return table


def _exponent(early: np.ndarray, late: np.ndarray, ratio: float) -> np.ndarray:
    """p such that late = early·ratioᵖ. Regret that stays at 0 has p = 0."""
    if ratio == 1:
        return np.full_like(late, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(late == early, 0, np.log(late / early) / np.log(ratio))


def _flat(
    data: xr.Dataset, cell: slices.Cell, last: np.ndarray, final: np.ndarray, level: float
) -> Estimate:
    """The share of a cell's runs with no regret in the second half of the episodes in `data`.

    `last` is each run's last episode with regret. Where that is beyond them, the regret at the
    reported episodes on either side of the half decides, if it can.
    """
    episodes = slices.axis(data, "episode")
    half = episodes[-1] // 2
    flat, later = last <= half, last > episodes[-1]
    if later.any():
        at = {name: [getattr(cell, name)] for name in ("agent", "zeta") if name in data.dims}
        place = int(np.searchsorted(episodes, half, "right"))
        before, after = (
            slices.read(slices.at_episode(data["regret"], each).sel(at))[0, 0][cell.ok]
            for each in (place - 1, place)
        )
        before, since = (before, episodes[place - 1]) if place else (np.zeros_like(final), 0)
        still, rose = before >= final - 1e-9, (before if since == half else after) < final - 1e-9
        if (later & ~still & ~rose).any():
            return _NO_ESTIMATE
        flat |= later & still
    return share(int(flat.sum()), len(last), level)


def _finals(data: xr.Dataset, of: str, level: float, quantiles: Sequence[float]) -> pd.DataFrame:
    episodes = slices.axis(data, "episode")
    first = max(int(np.searchsorted(episodes, episodes[-1] / 10, "right")) - 1, 0)
    why = reasons.recorded(data)
    arrays = [why, slices.at_episode(data[of])]
    exact_regret = of == "regret" and quantities.is_exact(data)
    if exact_regret:
        arrays += [slices.at_episode(data[of], first), data["last_regret_episode"]]
    censors = quantities.is_censored(data, of)
    rows = []
    for cell in slices.cells(data, *arrays, *([data["stopped"]] if censors else [])):
        final, *more = (quantities.as_numbers(value[cell.ok]) for value in cell.values[1:])
        means = resampled_means(final)
        row = cell.counts() | estimate(means, level).columns("mean")
        row |= _quantiles(final, quantiles)
        if censors:
            row["censored"] = int((more[-1] == 0).sum())
        if exact_regret:
            early, last = more
            growth = _exponent(resampled_means(early), means, episodes[-1] / episodes[first])
            row |= _flat(data, cell, last, final, level).columns("flat")
            row |= estimate(growth, level).columns("exponent")
        elif of == "regret":
            row |= _NO_ESTIMATE.columns("flat") | _NO_ESTIMATE.columns("exponent")
        failed = cell.values[0][cell.exists & ~cell.ok]
        rows.append(row | {"why_not_ok": reasons.counted(failed, why)})
    return pd.DataFrame(rows)


def summary_with(
    data: xr.Dataset, quantiles: Sequence[float], of: str | None = None, level: float = 0.95
) -> pd.DataFrame:
    """`summary`, with these quantiles beside the median."""
    data, of = quantities.with_scalar(data, of)
    if of == "regret" and quantities.is_exact(data):
        admitted(data, "last_regret_episode")
    check_level(level)
    words = quantities.name_of(data, of)
    return _table(data, words, lambda one: _finals(one, of, level, (0.5, *quantiles)))


def summary(data: xr.Dataset, *, of: str | None = None, level: float = 0.95) -> pd.DataFrame:
    """Regret after the last reported episode K, with one row for each model, agent and ζ.

    Args:
        data: What `sweep` or `load` returns, or a selection or join of those.
        of: `"regret"`, `"returns"` (their total), a diagnostic with one number for each run, or a
            probe with one at K. By default regret, or returns where regret is unknown.
        level: The confidence of the intervals.

    Returns:
        A table with these columns. Its statistics are of the runs that are ok.

            - `agent`, `zeta`, `runs`, and `not_ok`, the runs that were left out.
            - `mean`, with the ends `low` and `high` of its bootstrap interval.
            - `median`, `q25` and `q75`.
            - Of regret only, and NaN if it is sampled: `flat`, the share of runs that add no regret
              from episode K/2 to K; and `exponent`, the p of mean regret ∝ kᵖ from the last
              reported episode up to K/10 (or else the first) to K. The columns of their intervals
              end in `_low` and `_high`.
            - Of `stopping_time` only: `censored`, the runs that had not stopped, and count as K.
            - `why_not_ok`: the runs that have each fault, as in `reward_range: 3; near_ties: 1`.

    Raises:
        InputError: If `data` cannot be read as one sweep, or has no such quantity.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> jl.report.summary(data)[["agent", "runs", "mean", "low", "high"]].round()
                      agent  runs   mean    low   high
        0  cert(gamma=0.01)     8  119.0   77.0  168.0
        1   cert(gamma=0.2)     8   23.0   21.0   25.0
        2     cert(gamma=5)     8  185.0  172.0  197.0
    """
    return summary_with(data, (0.25, 0.75), of, level)


def _per_episode(totals: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """The mean of each interval between `episodes`, from `[N, episodes]` of running totals."""
    return np.diff(totals.astype(np.float64), prepend=0) / np.diff(episodes, prepend=0)


def _curves(
    data: xr.Dataset, of: str, level: float | None, quantiles: Sequence[float]
) -> pd.DataFrame:
    episodes = slices.axis(data, "episode")
    # A quantile needs all of a cell's runs at once, so a large cell is cut along its episodes.
    step = min(max(slices.MOST_VALUES // data["seed"].size, 1), 1024)
    pieces: dict[int, list[pd.DataFrame]] = {}
    rates = quantities.is_returns(data, of)
    for start in range(0, len(episodes), step):
        overlap = int(rates and start > 0)  # a piece's first interval begins in the piece before
        span = slice(start - overlap, start + step)
        for index, cell in enumerate(slices.cells(data, slices.part(data[of], episode=span))):
            values = quantities.as_numbers(cell.values[0].reshape(len(cell.ok), -1)[cell.ok])
            if rates:
                values = _per_episode(values, episodes[span])[:, overlap:]
            columns = {"episode": episodes[span][overlap:]}
            if level is not None:
                columns.update(zip(_MEAN, ends(resampled_means(values), level), strict=True))
            piece = pd.DataFrame(cell.counts() | columns | _quantiles(values, quantiles))
            pieces.setdefault(index, []).append(piece)
    return pd.concat([piece for row in pieces.values() for piece in row], ignore_index=True)


def curves(
    data: xr.Dataset,
    *,
    of: str | None = None,
    quantiles: Sequence[float] = (0.25, 0.5, 0.75),
    level: float | None = 0.95,
) -> pd.DataFrame:
    """Cumulative regret, with one row for each model, agent, ζ and reported episode.

    Args:
        data: What `sweep` or `load` returns, or a selection or join of those.
        of: `"regret"`, `"returns"`, or a probe with one number at each reported episode. By default
            regret, or returns where regret is unknown. Returns are per episode: each run's mean
            since the reported episode before, or since the start for the first one.
        quantiles: The quantiles over runs to report, from 0 to 1.
        level: The confidence of `low` and `high`, the pointwise bootstrap interval of `mean`.
            None leaves those three out, which is quicker.

    Returns:
        A table with the columns `agent`, `zeta`, `runs`, `not_ok`, `episode`, `mean`, `low` and
            `high`, and then the quantiles as `q25`, `median` and so on.

    Raises:
        InputError: If the quantity has one number for each run, and so no curve.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> table = jl.report.curves(data.isel(agent=1).sel(episode=[100, 500]))
        >>> table[["episode", "q25", "median", "q75"]].round()
           episode   q25  median   q75
        0      100   8.0    10.0  11.0
        1      500  20.0    22.0  25.0
    """
    data, of = quantities.with_scalar(data, of)
    if "episode" in data.dims and "episode" not in data[of].dims:
        raise InputError(
            f"{of} has one number for each run, and so no curve: use summary, plot_final or "
            "plot_heatmap (--kind table, final or heatmap)."
        )
    if level is not None:
        check_level(level)
    check_quantiles(quantiles)
    words = quantities.curve_in_words if quantities.is_returns(data, of) else quantities.name_of
    return _table(data, words(data, of), lambda one: _curves(one, of, level, quantiles))


def profiles(data: xr.Dataset, of: str) -> tuple[str, pd.DataFrame]:
    """A vector's dimension, and its final mean and interval at each place on it.

    The index counts the models, agents and ζ. `recorded` says whether any run has a value.
    """
    dims = quantities.further_dims(data, of)
    if len(dims) > 1:
        raise InputError(
            f"{of} is not a vector: select, as in {quantities.selection(data, dims[1:])}."
        )
    if not dims and (of != "samples_per_phase" or "phase" not in data.coords):
        raise InputError(f"{of} is not a vector: use plot_final (--kind final).")
    pieces: list[pd.DataFrame] = []
    for one in slices.each_model(data):
        for cell in slices.cells(one, slices.at_episode(one[of])):
            values = quantities.as_numbers(cell.values[0].reshape(len(cell.ok), -1))
            with np.errstate(invalid="ignore"):
                means = dict(zip(_MEAN, ends(resampled_means(values[cell.ok]), 0.95), strict=True))
            columns = cell.counts() | means | {"recorded": ~np.isnan(values).all(0)}
            pieces.append(pd.DataFrame(columns, index=[len(pieces)] * values.shape[1]))
    return (dims or ["phase"])[0], pd.concat(pieces)


def _differences(data: xr.Dataset, baseline: int, of: str, level: float) -> pd.DataFrame:
    alone = data.isel(agent=baseline)
    reference = {cell.zeta: cell for cell in slices.cells(alone, slices.at_episode(alone[of]))}
    rows = []
    for cell in slices.cells(data, slices.at_episode(data[of])):
        other = reference[cell.zeta]
        if cell.agent == other.agent:
            continue
        pairs = cell.paired(other)
        ours, theirs = (quantities.as_numbers(each.values[0][pairs.ok]) for each in (cell, other))
        mean = estimate(resampled_means(ours - theirs), level)
        signs = np.sign(ours - theirs) * ~np.isclose(ours, theirs, rtol=1e-9, atol=1e-9)
        signs *= quantities.sign(data, of)
        better, worse = (np.nan if np.isnan(mean.value) else (signs == x).mean() for x in (-1, 1))
        rows.append(pairs.counts() | mean.columns("mean") | {"better": better, "worse": worse})
    return pd.DataFrame(rows)


def paired_differences(
    data: xr.Dataset, baseline: str, *, of: str | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Each other agent's final regret minus the baseline's, seed by seed, at each model and ζ.

    Agents share a seed's model and noise, so this interval is narrower than two separate ones.

    Args:
        data: What `sweep` or `load` returns, or a selection or join of those.
        baseline: The label of the agent to subtract.
        of: `"regret"`, `"returns"` or a diagnostic, as for `summary`.
        level: The confidence of the intervals.

    Returns:
        A table with these columns.

            - `agent`, `zeta`, and `runs`, the seeds that both agents have.
            - `not_ok`: the pairs left out because either run is not ok.
            - `mean`, `low` and `high`, which are negative where the agent has less.
            - `better` and `worse`: the shares of pairs in which it has less and more. Of returns,
              more is better.

    Raises:
        InputError: If `baseline` is not among the agents, or is the only one.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> table = jl.report.paired_differences(data, baseline="cert(gamma=0.2)")
        >>> table[["agent", "mean", "low", "high", "worse"]].round(2)
                      agent    mean     low    high  worse
        0  cert(gamma=0.01)   95.78   56.23  142.91    1.0
        1     cert(gamma=5)  161.78  151.27  172.33    1.0
    """
    data, of = quantities.with_scalar(data, of)
    check_level(level)
    labels = list(slices.settings(data).index)
    if baseline not in labels:
        raise unknown("agent", baseline, labels)
    if len(labels) < 2:
        raise InputError(f"These results hold {baseline!r} alone: a difference needs two agents.")
    place = labels.index(baseline)
    return _table(
        data, quantities.name_of(data, of), lambda one: _differences(one, place, of, level)
    )
