"""Tuning hyperparameters over ranges, for one agent or for those of an experiment."""

import dataclasses
import itertools
import math
import numbers
import os
import warnings
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from jaxlinrl._base.errors import InputError, check_known, whole_number
from jaxlinrl._base.parameters import kind_of
from jaxlinrl.agents import Agent
from jaxlinrl.agents.boundary import check_agent_type
from jaxlinrl.config import Section
from jaxlinrl.config.catalog import ModelOrFamily
from jaxlinrl.config.experiment_files import Draft, read_draft
from jaxlinrl.report.reasons import why_not_ok
from jaxlinrl.searching.noisy import LEAST_ROUNDS, WIDTH, minimise, require_cma
from jaxlinrl.sweeps.share import Listener, Share, in_memory
from jaxlinrl.sweeps.spec.experiment import Experiment
from jaxlinrl.sweeps.spec.settings import Grid, by_path, changed, fields_of, short_name, tidy

Tuned = TypeVar("Tuned", bound=Agent)

BUDGET, SEEDS = 256, 32
FIRST_SEED = 2**31
"""No sweep has so many seeds, so every sweep is held out."""

_DIGITS = 3
_EDGE = 0.02
_PROBLEM = ("model", "zeta", "episodes", "root_seed", "precision")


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


def _read_ranges(agent: Agent, given: Mapping[str, object]) -> dict[str, Range]:
    """Pairs (low, high) by each hyperparameter's path, checked."""
    check_agent_type(agent)
    if not given:
        raise InputError("There is nothing to tune: give a range, such as beta=(0.01, 10).")
    given, fields = by_path(agent, given), fields_of(agent).items()
    return {path: _range(field, given[path]) for path, (field, _) in fields if path in given}


def objective(of: str | None, experiment: Experiment) -> str:
    """The variable that `of` names. By default it is suboptimality, if an agent recommends."""
    usual = "returns" if experiment.regret_kind == "unknown" else "regret"
    if of is None:
        return "final_suboptimality" if experiment.recommending else usual
    check_known("value of of:", [of], [usual, "suboptimality"])
    if of != usual and any(model.states is None for model in experiment.shapes):
        raise InputError("Suboptimality needs a table of states, and a Simulator has none.")
    return usual if of == usual else "final_suboptimality"


def _range(field: dataclasses.Field[object], ends: object) -> Range:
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


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


class Tuner(Generic[Tuned]):
    """One agent's search. Making it checks the input, and simulates nothing."""

    def __init__(
        self,
        agent: Tuned,
        ranges: Mapping[str, object],
        problem: Section,
        budget: int = BUDGET,
        seeds: int = SEEDS,
        of: str | None = None,
    ) -> None:
        """`problem` has `sweep`'s model, zeta, episodes, root_seed and precision."""
        require_cma()
        self._agent, self.ranges = agent, _read_ranges(agent, ranges)
        self._name, self._problem = type(agent).__name__, problem
        self._rounds = -(-whole_number("budget", budget, WIDTH * LEAST_ROUNDS, 10**5) // WIDTH)
        self._seeds = whole_number("The number of tuning seeds", seeds, most=10**5)
        ends = self._experiment(np.outer([0, 1], np.ones(len(self.ranges))), 0)
        self.episodes = ends.runs // 2 * WIDTH * self._rounds * ends.episodes
        """How many the search plays."""
        self.quantity = objective(of, ends)
        self._sign = -1 if self.quantity == "returns" else 1

    def _at(self, point: np.ndarray) -> Tuned:
        pairs = zip(self.ranges.items(), point.tolist(), strict=True)
        return changed(self._agent, {path: r.at(x) for (path, r), x in pairs})

    def values(self, agent: Tuned) -> dict[str, float]:
        """Those of the hyperparameters that are tuned, by name."""
        return {short_name(agent, path): attrgetter(path)(agent) for path in self.ranges}

    def _experiment(self, points: np.ndarray, block: int) -> Experiment:
        agents = {self._name: Grid.of([self._at(point) for point in points])}
        first, last = FIRST_SEED + block * self._seeds, [self._problem["episodes"]]
        return Experiment(agents, seeds=self._seeds, at=last, first_seed=first, **self._problem)

    def _guess(self) -> np.ndarray | None:
        """The agent as it was given, if it lies inside the ranges."""
        pairs = list(zip(self.values(self._agent).values(), self.ranges.values(), strict=True))
        inside = all(isinstance(x, numbers.Real) and r.low <= float(x) <= r.high for x, r in pairs)
        return np.array([each.share(value) for value, each in pairs]) if inside else None

    def run(self, progress: Listener = None) -> tuple[Tuned, float]:
        """The best agent, and its mean `quantity` in the last rounds."""
        rounds, reasons = itertools.count(), []

        def score(points: np.ndarray, block: int) -> np.ndarray:
            before = next(rounds)
            data = in_memory(
                Share(self._experiment(points, block), None, None, None),
                progress and (lambda done, each: progress(before * each + done, self.episodes)),
            )
            reasons.append(why_not_ok(data))
            loss = (self._sign * data[self.quantity]).where(data["ok"], np.inf)
            return np.asarray(loss.transpose("agent", ...).values.reshape(len(points), -1).mean(1))

        rng = np.random.default_rng(int(self._problem["root_seed"]))
        point, least = minimise(score, len(self.ranges), self._rounds, rng, self._guess())
        if not math.isfinite(least):
            raise InputError(
                f"No setting of {self._name} that was tried had all its runs ok "
                f"({next(filter(None, reversed(reasons)), '')}): narrow the ranges, such as to a "
                "larger ridge, or use float64."
            )
        best = self._at(point)
        values = self.values(best).items()
        for (name, value), each in zip(values, self.ranges.values(), strict=True):
            if side := each.edge(value):
                warnings.warn(
                    f"{self._name}'s best {name}, {value:g}, is at the {side} edge of its range: "
                    "a wider one may do better.",
                    stacklevel=3,
                )
        return best, self._sign * least


def tune(
    agent: Tuned,
    model: ModelOrFamily | Grid | Sequence[ModelOrFamily] | Mapping[str, ModelOrFamily],
    ranges: Mapping[str, Sequence[float]] | None = None,
    *,
    of: str | None = None,
    zeta: float | Sequence[float] | np.ndarray | None = None,
    episodes: int = 2000,
    budget: int = BUDGET,
    seeds: int = SEEDS,
    root_seed: int = 0,
    precision: str = "float64",
    progress: Listener = None,
    **more_ranges: Sequence[float],
) -> Tuned:
    """The agent with the hyperparameters that give the least mean regret, within ranges.

    It minimises the mean of Regret(K) over seeds, models and ζ, by a Latin hypercube and then
    CMA-ES. Where regret is unknown, it maximises returns. It plays seeds that no sweep does, and
    the same ones for every agent. The same call gives the same agent.

    A positive range is searched on a log scale. Values have three digits, so that they can be
    typed. A trial in which any run is not `ok` loses.

    Args:
        agent: What is not tuned stays as it is here. If it lies within the ranges, it is one of
            the trials and one of the finalists.
        model: As in `sweep`. Over several models or ζ, one setting minimises the mean.
        ranges: Pairs `(low, high)` by name, for hyperparameters that are named like an argument.
        of: `"suboptimality"` minimises that of the final recommendation, in place of `"regret"`.
            It is the default for an agent that recommends, and on an `envs.Transfer`.
        zeta: One value or several. By default, 0.
        episodes: K.
        budget: How many trials, at least 24, rounded up to a multiple of 8. A trial plays one
            setting.
        seeds: How many seeds a trial plays.
        root_seed: Another gives an independent search.
        precision: `"float64"` or `"float32"`.
        progress: Called with the episodes played and the episodes in all.
        **more_ranges: A pair `(low, high)` for each hyperparameter to tune, as `beta=(0.01, 10)`.
            Switches, text and static sizes have no range. An inner agent's are named as in `grid`.

    Returns:
        A copy of `agent` with the best values.

    Raises:
        InputError: If a range is not two numbers that the agent allows, if no setting had all its
            runs `ok`, or if the package `cma` is missing.

    Warns:
        UserWarning: If a best value is within 2% of its range's end, other than a lower end of 0.

    Examples:
        Where rewards have no noise, a bonus that is far too large is tuned away.

        >>> arms = jl.envs.from_arrays(np.eye(3), rewards=[0.2, 0.5, 0.8])
        >>> wary = jl.agents.UCBVI(beta=10.0)
        >>> tuned = jl.tune(wary, arms, beta=(0, 10), episodes=100, budget=24, seeds=1)
        >>> tuned.beta < 2
        True
    """
    if not isinstance(ranges, Mapping | None):
        raise InputError(f"Name each range, as in beta=(0.01, 10), not {ranges!r}.")
    problem = dict(zip(_PROBLEM, (model, zeta, episodes, root_seed, precision), strict=True))
    tuner = Tuner(agent, {**(ranges or {}), **more_ranges}, problem, budget, seeds, of)
    return tuner.run(progress)[0]


def tuners(draft: Draft) -> dict[str, Tuner[Agent]]:
    """A search for each setting that has ranges, by its label. All of the draft is checked."""
    problem, searches = {name: draft.arguments[name] for name in _PROBLEM}, {}
    for name, each in draft.ranges.items():
        settings = draft.arguments["agents"][name].settings
        for (suffix, agent), ranges in zip(settings, each, strict=True):
            try:
                if ranges:
                    searches[name + suffix] = Tuner(agent, ranges, problem, **draft.tuning)
            except InputError as error:
                raise InputError(f"Tuning {name + suffix!r}: {error}") from error
    if searches:
        Experiment(**draft.arguments)
    return searches


def with_agents(draft: Draft, tuned: Mapping[str, Agent]) -> dict[str, Any]:
    """The arguments of `sweep`, with these agents in place of the settings of their labels."""
    agents = {
        name: Grid(tuple((end, tuned.get(name + end, agent)) for end, agent in grid.settings))
        for name, grid in draft.arguments["agents"].items()
    }
    return draft.arguments | {"agents": agents}


def read_experiment(
    source: str | os.PathLike[str] | Mapping[str, object], **overrides: object
) -> dict[str, Any]:
    """The arguments of `sweep` that an experiment file describes.

    Use it as `sweep(**read_experiment("a.toml", seeds=8))`. Agents that have ranges are tuned here.

    Args:
        source: A TOML file, its contents as a dict, or a `results.nc` to rerun. Any of them may
            name a user's classes, which are then imported: read only files that you trust.
        **overrides: Top-level keys to replace. None leaves a key as it is.

    Returns:
        `agents`, `model`, `zeta`, `seeds`, `episodes`, `root_seed`, `at` and `precision`, and
        `probe` and `switches` if they are set. Each entry of `agents` is a grid.

    Raises:
        InputError: If a key is unknown or misplaced, or an agent or a model cannot be made.

    Examples:
        >>> table = {"model": {"dim": 4}, "agents": {"LSVIUCB": {"beta": [0.1, 1]}}, "seeds": 256}
        >>> arguments = jl.read_experiment(table, seeds=8)
        >>> arguments["model"].dim, arguments["seeds"]
        (4, 8)
        >>> arguments["agents"]["LSVIUCB"] == jl.grid(jl.agents.LSVIUCB(), beta=[0.1, 1])
        True
    """
    draft = read_draft(source, **overrides)
    return with_agents(draft, {label: tuner.run()[0] for label, tuner in tuners(draft).items()})
