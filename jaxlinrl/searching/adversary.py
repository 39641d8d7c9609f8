"""`search`: the model on which an agent has the most regret, or on which an inequality breaks."""

import dataclasses
import os
from pathlib import Path

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.host import check_fits
from jaxlinrl.agents import Agent
from jaxlinrl.agents.boundary import check_agent_type
from jaxlinrl.config import Section
from jaxlinrl.config.searches import Space
from jaxlinrl.envs import MDP, LinearSpace, Perturbed, load_model, save_model
from jaxlinrl.envs.checks import check_zeta
from jaxlinrl.searching.climbing import FINAL_ROUNDS, best_vector
from jaxlinrl.searching.counterexample import Counterexample
from jaxlinrl.searching.found import Found
from jaxlinrl.searching.journal import MODEL, Journal
from jaxlinrl.searching.noisy import require_cma
from jaxlinrl.searching.population import Arena, read_space
from jaxlinrl.searching.shrinking import shrunk
from jaxlinrl.sweeps import sweep
from jaxlinrl.sweeps.share import Listener
from jaxlinrl.sweeps.spec.experiment import Inequalities
from jaxlinrl.sweeps.spec.hashes import hash_model
from jaxlinrl.sweeps.spec.record import Record, describe
from jaxlinrl.sweeps.storage.netcdf import RESULTS, require_netcdf

GENERATIONS, POPULATION, SEEDS = 300, 96, 256
TRIAL_SEEDS = 2
"""How many seeds each member of a generation plays."""


def _record(arena: Arena, space: Space, population: int) -> Record:
    """The settings that tell one search from another. `_resumed` sees to the rest."""
    record: Record = describe(arena.experiment) | {"population": population, "seeds": TRIAL_SEEDS}
    record |= {} if arena.of == "regret" else {"of": arena.of}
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
    of: str | None = None,
    breaks: Inequalities | None = None,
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

    With `breaks`, it looks for a model on which an inequality fails, and stops once most of a
    generation are such. It shrinks the winner to few states, actions, stages, features and
    episodes, and to round numbers, keeping it as near to linear as it was.

    Args:
        agent: The one to break. A hyperparameter may be `ZETA`.
        space: `envs.LinearSpace(...)`; an MDP or `envs.Perturbed`, whose perturbations are
            searched; or a JAX function `(vector, zeta) -> MDP` that gives a valid model for every
            vector `[size]`, and has an attribute `size`.
        versus: An agent that should do well on the same model and seeds.
        zeta: The most misspecification, one number in [0, 1].
        episodes: K.
        of: `"suboptimality"` maximises that of the final recommendations, in place of `"regret"`.
            It is the default if an agent recommends.
        breaks: One inequality, as `verify` takes it, whose least slack is to be made negative.
        generations: How many populations are played, at most.
        population: The models in each, rounded up to a multiple of 4. Each plays two seeds.
        seeds: How many fresh seeds confirm the finding.
        root_seed: Another gives an independent search.
        precision: `"float64"` or `"float32"`.
        out: A folder for `model.npz` and `results.nc`. The same call then resumes, and one with
            more generations goes on, and moves the finding before it to a subfolder.
        overwrite: Whether to replace the files of another search there, or of a longer one.
        progress: Called with the episodes played and the episodes in all.

    Returns:
        A `Found`, with the `model` and its sweep, `data`. Print it to read what was found. With
            `breaks`, it is a `Counterexample`.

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
    if breaks is not None and versus is not None:
        raise InputError("An inequality is about one agent: leave out versus, or breaks.")
    if breaks is not None and of is not None:
        raise InputError("A search for a break maximises nothing else: leave out of, or breaks.")
    check_zeta(zeta)
    space, seeds = read_space(space), whole_number("seeds", seeds, 2, 10**6)
    generations = whole_number("generations", generations, most=10**4)
    population = -(-whole_number("population", population, 4, 10**5) // 4) * 4
    check_fits("The population", 64 * population * space.size, "use a smaller one, or space")
    problem: Section = {"episodes": episodes, "root_seed": root_seed, "precision": precision}
    problem["inequalities"] = breaks
    arena = Arena(agents, space, population * TRIAL_SEEDS, of=of, zeta=zeta, **problem)
    if breaks is not None and (count := len(arena.experiment.inequalities)) != 1:
        raise InputError(f"breaks takes one inequality, not {count}: search for each in turn.")
    folder = None if out is None else Path(out)
    journal = Journal(folder, _record(arena, space, population), overwrite)

    length = arena.experiment.episodes
    searched = (generations + FINAL_ROUNDS) * arena.experiment.runs * length

    def tell(done: int) -> None:
        if progress is not None:
            progress(done, searched + len(agents) * seeds * length)

    vector, scores = best_vector(arena, journal, population, generations, tell)
    model = original = arena.model(vector)
    agents = {each.name: each.at(float(zeta)) for each in arena.experiment.settings}
    if breaks is not None:
        base = arena.model(vector, 0.0)
        model, problem["episodes"] = shrunk(agents, original, base, space, zeta, **problem)
    problem |= {"seeds": seeds, "progress": lambda done, _: tell(searched + done)}
    problem |= {} if arena.of == "regret" else {"probe": "suboptimality"}
    if folder is None:
        data = sweep(agents, model, **problem)
    else:
        if overwrite or _holds_another(folder / MODEL, model):
            journal.make_way(generations)
        # With neither file, all that can be here is an unfinished sweep of an earlier model.
        stale = overwrite or not any((folder / name).exists() for name in (MODEL, RESULTS))
        with sweep(agents, model, out=folder, overwrite=stale, **problem) as data:
            save_model(model, folder / MODEL)
            data.load()
    if breaks is None:
        return Found(model, data, vector, scores, agents, of=arena.of.removeprefix("final_"))
    return Counterexample(model, data, vector, scores, agents, original)
