"""Each grid's best setting, picked on some seeds and reported on the others."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl.report import coordinates, quantities, slices
from jaxlinrl.report.admission import admitted
from jaxlinrl.report.statistics import summary


class Picks(NamedTuple):
    """The outcome of tuning."""

    seeds: int
    """How many seeds did the picking."""
    where: pd.DataFrame
    """The coordinates of every model, setting and ζ."""
    scores: pd.DataFrame
    """Their `summary` on the tuning seeds."""
    winners: pd.Index
    """The best row of those two for each model, name and ζ, in that order."""
    of: str


def _check_same_seeds(data: xr.Dataset) -> None:
    """Settings compete on the same seeds, and each needs some to be reported on."""
    if data["ok"].dtype.kind == "b":
        return
    for cell in (cell for one in slices.each_model(data) for cell in slices.cells(one)):
        if cell.exists.any() and not cell.exists.all():
            raise InputError(
                f"{cell.agent!r} has {cell.exists.sum():,} of the {len(cell.exists):,} seeds, and "
                "tuning needs the same seeds for all. Keep those that all have, with join='inner' "
                "or data.sel(seed=[...]), or tune each sweep before joining."
            )


def _grids(where: pd.DataFrame) -> "pd.api.typing.DataFrameGroupBy":
    return where.groupby(list(where.filter(["model", "name", "zeta"])), sort=False)


def _by_data(where: pd.DataFrame) -> pd.DataFrame:
    """With other names for offline settings that learn from other data, which do not compete."""
    offline = where.get("algorithm", where["name"]).astype(str).str.startswith("Offline(")
    names = where["name"].copy()
    for name, rows in where[offline].groupby("name"):
        if keys := coordinates.varying(rows.filter(["behaviour", "expert"])):
            words = (
                ", ".join(f"{k}={x}" for k, x in row.items()) for _, row in rows[keys].iterrows()
            )
            names[rows.index] = [f"{name}({each})" for each in words]
    return where.assign(name=names)


def _pick(data: xr.Dataset, tuning_seeds: int | None, of: str | None = None) -> Picks:
    seeds = data["seed"].size
    if seeds < 2:
        raise InputError("Picking on some seeds and reporting on others needs at least 2 seeds.")
    count = seeds // 2 if tuning_seeds is None else tuning_seeds
    count = whole_number("tuning_seeds", count, most=seeds - 1)
    of = quantities.aim(data, of)
    where, scores = _by_data(coordinates.places(data)), summary(data.isel(seed=slice(count)), of=of)
    _check_same_seeds(data)
    loss = quantities.sign(data, of) * scores["mean"]
    ranked = scores.assign(grid=_grids(where).ngroup(), absent=scores["runs"] == 0, loss=loss)
    ranked = ranked.sort_values(["grid", "absent", "not_ok", "loss"], kind="stable")
    return Picks(count, where, scores, ranked.drop_duplicates("grid").index, of)


def _edges(grid: pd.DataFrame, scores: pd.DataFrame, winner: int) -> Iterator[str]:
    """The edges of a grid, at one model and ζ, on which its winner and all that tie with it lie."""
    best = scores.loc[winner]
    level = np.isclose(scores["mean"], best["mean"], rtol=1e-9, atol=1e-9, equal_nan=True)
    tied = grid[level & (scores["not_ok"] == best["not_ok"])]
    for name in coordinates.numeric(grid):
        values = grid[name].dropna()
        if values.nunique() < 2:
            continue
        for side, edge in (("smallest", values.min()), ("largest", values.max())):
            closed = np.isinf(edge) or (side == "smallest" and edge == 0)
            if not closed and (tied[name] == edge).all():
                yield f"the {side} {name} ({edge:g})"


def _at(cells: pd.DataFrame) -> str:
    def zetas(rows: pd.DataFrame) -> str:
        return "at ζ = " + ", ".join(f"{zeta:g}" for zeta in rows["zeta"])

    if "model" not in cells:
        return zetas(cells)
    models = cells.groupby("model", sort=False)
    return " and ".join(f"{zetas(rows)} on {model!r}" for model, rows in models)


def _warn_of_edges(picks: Picks) -> None:
    """One warning for each grid that ends at its best setting, as a better one may lie beyond."""
    where = coordinates.with_switches(picks.where)
    winners_on: dict[str, dict[str, list[int]]] = {}
    for _, grid in _grids(where):
        (winner,) = grid.index.intersection(picks.winners)
        for edge in _edges(grid, picks.scores.loc[grid.index], winner):
            winners_on.setdefault(grid["name"].iloc[0], {}).setdefault(edge, []).append(winner)
    for name, edges in winners_on.items():
        sides = "; ".join(f"{edge} {_at(where.loc[rows])}" for edge, rows in edges.items())
        warnings.warn(
            f"The best setting of {name!r} is on the edge of its grid, with {sides}. "
            "A better one may lie beyond it: extend the grid, or use jaxlinrl.tune.",
            stacklevel=3,
        )


def _table(data: xr.Dataset, picks: Picks, level: float) -> pd.DataFrame:
    table = summary(data.isel(seed=slice(picks.seeds, None)), of=picks.of, level=level)
    table.insert(list(table).index("agent"), "name", picks.where["name"])
    table = table.assign(tuning_mean=picks.scores["mean"], tuning_not_ok=picks.scores["not_ok"])
    return table.loc[picks.winners].reset_index(drop=True)


def best_of_fixed_grids(data: xr.Dataset) -> pd.DataFrame:
    """`best_settings` without its warning, for a reader who cannot extend the grids."""
    return _table(data, _pick(data, None), 0.95)


def best_settings(
    data: xr.Dataset, *, of: str | None = None, tuning_seeds: int | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Pick each grid's best setting on the first seeds, and report it on the others.

    The settings of one `grid` share a `name`. At each model and ζ the best has the least mean final
    regret, or the most returns where regret is unknown, among those with the fewest runs that are
    not ok: none wins by failing on the hard seeds. Offline settings with another `behaviour` or
    `expert` have other data, and get names of their own.

    It warns if the best has a hyperparameter's smallest or largest value, since a better one may
    lie beyond. A switch, a lower edge of 0, infinity and a tie with a setting off that edge draw no
    warning.

    Args:
        data: What `sweep` or `load` returns, or a selection or join of those.
        of: What to pick by, as for `summary`. Where agents recommend a policy, the default is
            its final suboptimality.
        tuning_seeds: How many of the first seeds do the picking. By default, half.
        level: The confidence of the intervals.

    Returns:
        One row for each model, `name` and ζ: the `summary` of the chosen `agent` on the other
            seeds, with its `tuning_mean` and `tuning_not_ok` on the first.

    Raises:
        InputError: If no seed is left to report on, or the settings have different seeds.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> jl.report.best_settings(data)[["name", "agent", "runs", "mean", "tuning_mean"]].round()
           name            agent  runs  mean  tuning_mean
        0  cert  cert(gamma=0.2)     4  23.0         23.0
    """
    data = admitted(data)
    picks = _pick(data, tuning_seeds, of)
    table = _table(data, picks, level)
    _warn_of_edges(picks)
    return table


class _Gathered(BackendArray):
    """Another agent's runs at each model and ζ, read only when they are asked for.

    xarray's own lazy form holds an index for every number.
    """

    def __init__(self, source: xr.Variable, picks: xr.Variable) -> None:
        self._source, self._picks = source, picks
        self._rest = {dim: size for dim, size in source.sizes.items() if dim not in picks.dims}
        self.dims = (*picks.dims, *self._rest)
        self.shape = (*picks.shape, *self._rest.values())
        self.dtype = source.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return np.asarray(indexing.explicit_indexing_adapter(key, self.shape, support, self._read))

    def _read(self, key: tuple[int | slice | np.ndarray, ...]) -> np.ndarray:
        wanted = [np.arange(size)[each] for size, each in zip(self.shape, key, strict=True)]
        count = self._picks.ndim
        cells, rest = [np.atleast_1d(each) for each in wanted[:count]], wanted[count:]
        runs = np.empty([*map(len, cells), *(len(each) for each in rest if each.ndim)], self.dtype)
        within = dict(zip(self._rest, key[count:], strict=True))
        for index in np.ndindex(runs.shape[:count]) if runs.size else ():
            cell = tuple(int(each[i]) for each, i in zip(cells, index, strict=True))
            place = dict(zip(self._picks.dims, cell, strict=True))
            place["agent"] = int(self._picks.values[cell])
            runs[index] = self._source.isel(place | within, missing_dims="ignore").values
        return runs.reshape([len(each) for each in wanted if each.ndim])


def _gathered(source: xr.Variable, picks: xr.Variable) -> xr.Variable:
    """`source` at the positions on `agent` that `picks` holds. A large one stays unread."""
    array = _Gathered(source, picks)
    lazy = indexing.CopyOnWriteArray(indexing.LazilyIndexedArray(array))  # type: ignore[arg-type]
    variable = xr.Variable(array.dims, lazy, source.attrs)
    return variable.load() if variable.size <= slices.MOST_VALUES else variable


def _coordinate(column: pd.Series, sizes: dict[str, int]) -> xr.Variable:
    """A column along `agent`, and along the other dimensions only if it varies on them."""
    values = column.to_numpy() if column.dtype.kind in "biuf" else np.array(column.tolist(), str)
    variable = xr.Variable(list(sizes), values.reshape(list(sizes.values())))
    for dim in sizes.keys() - {"agent"}:
        if variable.broadcast_equals(first := variable.isel({dim: 0})):
            variable = first
    return variable


def tuned(
    data: xr.Dataset, *, of: str | None = None, tuning_seeds: int | None = None
) -> xr.Dataset:
    """Each grid's best setting, as `best_settings` picks it, on the seeds that did not pick it.

    Args:
        data: What `sweep` or `load` returns, or a selection or join of those.
        of: What to pick by, as for `summary`. Where agents recommend a policy, the default is
            its final suboptimality.
        tuning_seeds: How many of the first seeds do the picking. By default, half.

    Returns:
        Results that every function of `report` takes, whose `agent` labels are the grids' names.
            The coordinate `setting` holds the chosen label. It and each hyperparameter lie along
            `agent`, and along `model` and `zeta` where they vary with them. Large variables are
            read from `data` when they are used, so keep its file open.

    Raises:
        InputError: If no seed is left to report on, or the settings have different seeds.

    Examples:
        >>> agents = {"cert": jl.grid(jl.agents.CertLSVIUCB(), gamma=[0.01, 0.2, 5])}
        >>> data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=500)
        >>> best = jl.report.tuned(data)
        >>> best["agent"].item(), best["gamma"].item(), best["seed"].values.tolist()
        ('cert', 0.2, [4, 5, 6, 7])
    """
    data = admitted(data)
    picks = _pick(data, tuning_seeds, of)
    _warn_of_edges(picks)
    chosen = picks.where.loc[picks.winners]
    names = np.array(chosen["name"].unique().tolist(), str)
    kept = {**data.sizes, "agent": len(names)}
    sizes = {dim: kept[dim] for dim in coordinates.CELL if dim in kept}
    positions = picks.winners.to_numpy() // data["zeta"].size % data["agent"].size
    agents = xr.Variable(list(sizes), positions.reshape(list(sizes.values())))

    rest = data.isel(seed=slice(picks.seeds, None))
    variables = {
        name: _gathered(array.variable, agents)
        if {"agent", "seed"} & {*array.dims}
        else array.variable
        for name, array in rest.data_vars.items()
    }
    columns = chosen[coordinates.of_agents(data)]
    if "tuning_seeds" not in data.attrs or "setting" not in columns:
        columns = columns.rename(columns={"setting": "agent_setting"})
        columns.insert(1, "setting", chosen["agent"])
    labels = {name: each.variable for name, each in rest.coords.items() if "agent" not in each.dims}
    labels |= {"agent": xr.Variable("agent", names)}
    labels |= {name: _coordinate(column, sizes) for name, column in columns.items()}
    return xr.Dataset(variables, labels, data.attrs | {"tuning_seeds": picks.seeds})
