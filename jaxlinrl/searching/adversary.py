"""`search`: the model on which an agent has the most regret, or the most beyond another's."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.host import check_fits
from jaxlinrl.agents import Agent
from jaxlinrl.agents.boundary import check_agent_type
from jaxlinrl.config import Section
from jaxlinrl.config.searches import Space
from jaxlinrl.envs import MDP, LinearSpace, Perturbed, load_model, save_model
from jaxlinrl.envs.checks import check_zeta
from jaxlinrl.searching.found import Found
from jaxlinrl.searching.journal import MODEL, Journal
from jaxlinrl.searching.noisy import evolution, ranks, require_cma
from jaxlinrl.searching.population import Arena, read_space
from jaxlinrl.sweeps import sweep
from jaxlinrl.sweeps.share import Listener
from jaxlinrl.sweeps.spec.hashes import hash_model
from jaxlinrl.sweeps.spec.record import Record, describe
from jaxlinrl.sweeps.storage.netcdf import RESULTS, require_netcdf

GENERATIONS, POPULATION, SEEDS = 300, 96, 256
TRIAL_SEEDS = 2
"""How many seeds each member of a generation plays."""

_DEVIATION = 0.6
_FINALISTS = 8
_FINAL_ROUNDS = 4


def excess(regret: np.ndarray) -> np.ndarray:
    """What is maximised, from regrets `[agents, models]`. A model with a run not ok loses."""
    return np.asarray(np.nan_to_num(regret[0] - regret[1:].sum(0), nan=-np.inf))


class _Climb:
    """Separable CMA-ES, whose cost is linear in the size of the space."""

    def __init__(self, size: int, population: int, root_seed: int) -> None:
        rng = np.random.default_rng(root_seed)
        options = {"popsize": population, "CMA_diagonal": True}
        self._strategy, self._size = evolution(np.zeros(size), _DEVIATION, rng, **options), size
        self._asked = self._strategy.ask()
        self._leaders: list[np.ndarray] = []
        self.scores: list[float] = []

    def members(self) -> np.ndarray:
        return np.array(self._asked)[:, : self._size]

    def tell(self, regret: np.ndarray) -> None:
        values = excess(regret)
        self._leaders.append(self.members()[values.argmax()])
        self._leaders = self._leaders[1 - _FINALISTS :]
        self.scores.append(float(np.median(values)))
        self._strategy.tell(self._asked, ranks(-values))
        # Noise can make the steps grow until every model is an extreme one, and none is better.
        self._strategy.sigma = min(self._strategy.sigma, _DEVIATION)
        self._asked = self._strategy.ask()

    def finalists(self) -> np.ndarray:
        """The population's centre, and the last generations' best members."""
        vectors = [self._strategy.mean[: self._size], *self._leaders[::-1]]
        return np.resize(vectors, (_FINALISTS, self._size))


def _resumed(arena: Arena, journal: Journal, population: int, generations: int) -> _Climb:
    """The optimiser after the journal's generations, of which the last is played again.

    That shows an edit to an agent or to the space. Rounding can tip a few runs on another machine.
    """
    climb = _Climb(arena.size, population, arena.experiment.root_seed)
    rounds = journal.rounds[:generations]
    for number, regret in enumerate(rounds):
        if number == len(rounds) - 1:
            same = np.isclose(arena.play(climb.members(), number), regret, 1e-6, equal_nan=True)
            if same.mean(1).min() < 0.75:
                journal.refuse("a search whose space, agents' code or optimiser was different")
                return _resumed(arena, journal, population, generations)
        climb.tell(regret)
    return climb


def _best(
    arena: Arena, journal: Journal, population: int, generations: int, tell: Callable[[int], None]
) -> tuple[np.ndarray, np.ndarray]:
    """The winning vector, and each generation's median. `tell` is told the episodes played."""

    def play(vectors: np.ndarray, number: int) -> np.ndarray:
        return arena.play(vectors, number, lambda done, each: tell(number * each + done))

    climb = _resumed(arena, journal, population, generations)
    try:
        for number in range(len(climb.scores), generations):
            journal.add(regret := play(climb.members(), number))
            climb.tell(regret)
    finally:
        journal.save()
    # A generation's best member was also lucky, so the finalists play new seeds.
    finalists = climb.finalists()
    values = sum(excess(play(finalists, generations + n)) for n in range(_FINAL_ROUNDS))
    if not np.isfinite(values).any():
        raise InputError(
            "No model that was found had all its runs ok. Check that the space gives a valid model "
            "for any vector, and try a larger ridge or float64."
        )
    return finalists[np.argmax(values)], np.array(climb.scores)


def _record(arena: Arena, space: Space, population: int) -> Record:
    """The settings that tell one search from another. `_resumed` sees to the rest."""
    record: Record = describe(arena.experiment) | {"population": population, "seeds": TRIAL_SEEDS}
    options = dataclasses.asdict(space) if type(space) is LinearSpace else {}
    sizes = record["model"]["sizes"] | {"vector": arena.size}
    return record | {"model": {"type": "space", "parameters": options, "sizes": sizes}}


def _holds_another(path: Path, model: MDP) -> bool:
    """Whether there is a file, with another model than this."""
    return path.exists() and hash_model(load_model(path)) != hash_model(model)


def search(
    agent: Agent,
    space: Space | MDP | Perturbed,
    versus: Agent | None = None,
    zeta: float = 0.25,
    episodes: int = 2000,
    *,
    generations: int = GENERATIONS,
    population: int = POPULATION,
    seeds: int = SEEDS,
    root_seed: int = 0,
    precision: str = "float64",
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Listener = None,
) -> Found:
    """The model of a space with the most mean regret for `agent`, less that of `versus`.

    It maximises E[Regret(K) of `agent` − Regret(K) of `versus`] over the vectors of a space, by
    separable CMA-ES. A model with a run that is not `ok` loses. The winner is then swept on seeds
    that the search did not play. The same call finds the same model. It is a local search, so
    finding nothing proves nothing.

    Args:
        agent: The one to break. A hyperparameter may be `ZETA`.
        space: `envs.LinearSpace(...)`; an MDP or `envs.Perturbed`, whose perturbations are
            searched; or a JAX function `(vector, zeta) -> MDP` that gives a valid model for every
            vector `[size]`, and has an attribute `size`.
        versus: An agent that should do well on the same model and seeds.
        zeta: The most misspecification, one number in [0, 1].
        episodes: K.
        generations: How many populations are played.
        population: The models in each, rounded up to a multiple of 4. Each plays two seeds.
        seeds: How many fresh seeds confirm the finding.
        root_seed: Another gives an independent search.
        precision: `"float64"` or `"float32"`.
        out: A folder for `model.npz` and `results.nc`. The same call then resumes, and one with
            more generations goes on, and moves the finding before it to a subfolder.
        overwrite: Whether to replace the files of another search there, or of a longer one.
        progress: Called with the episodes played and the episodes in all.

    Returns:
        A `Found`, with the `model` and its sweep, `data`. Print it to read what was found.

    Raises:
        InputError: If `space` is not one, if no finalist had all its runs `ok`, if `out` holds
            something else, or if the package `cma` is missing.

    Examples:
        Rewards that may be off by ζ = 0.1 cost uniform play most when they move the arms apart.

        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.6, 0.4])
        >>> effort = {"episodes": 20, "generations": 30, "population": 16, "seeds": 32}
        >>> found = jl.search(jl.agents.Uniform(), arms, zeta=0.1, **effort)
        >>> [round(float(mean), 2) for mean in np.ravel(found.model.rewards)]
        [0.7, 0.3]
    """
    require_cma()
    if out is not None:
        require_netcdf()
    agents = {"agent": agent} | ({} if versus is None else {"versus": versus})
    for each in agents.values():
        check_agent_type(each)
    check_zeta(zeta)
    space, seeds = read_space(space), whole_number("seeds", seeds, 2, 10**6)
    generations = whole_number("generations", generations, most=10**4)
    population = -(-whole_number("population", population, 4, 10**5) // 4) * 4
    check_fits("The population", 64 * population * space.size, "use a smaller one, or space")
    problem: Section = {"episodes": episodes, "root_seed": root_seed, "precision": precision}
    arena = Arena(agents, space, population * TRIAL_SEEDS, zeta=zeta, **problem)
    folder = None if out is None else Path(out)
    journal = Journal(folder, _record(arena, space, population), overwrite)

    length = arena.experiment.episodes
    searched = (generations + _FINAL_ROUNDS) * arena.experiment.runs * length

    def tell(done: int) -> None:
        if progress is not None:
            progress(done, searched + len(agents) * seeds * length)

    vector, scores = _best(arena, journal, population, generations, tell)
    model = arena.model(vector)
    agents = {each.name: each.at(float(zeta)) for each in arena.experiment.settings}
    problem["progress"] = lambda done, _: tell(searched + done)
    if folder is None:
        return Found(model, sweep(agents, model, seeds=seeds, **problem), vector, scores, agents)
    if overwrite or _holds_another(folder / MODEL, model):
        journal.make_way(generations)
    # With neither file, all that can be here is an unfinished sweep of an earlier model.
    stale = overwrite or not any((folder / name).exists() for name in (MODEL, RESULTS))
    with sweep(agents, model, seeds=seeds, out=folder, overwrite=stale, **problem) as data:
        save_model(model, folder / MODEL)
        return Found(model, data.load(), vector, scores, agents)
