"""Playing agents on many models of a space at once, through the sweep's engine."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.tree_util import Partial

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.types import Key
from jaxlinrl.agents import Agent
from jaxlinrl.config.searches import Space
from jaxlinrl.envs import MDP, Perturbed
from jaxlinrl.envs.families.spaces import Perturbations
from jaxlinrl.searching.hyperparameters import FIRST_SEED, objective
from jaxlinrl.sweeps.share import Listener, Share
from jaxlinrl.sweeps.spec.experiment import Experiment
from jaxlinrl.sweeps.spec.models import Models
from jaxlinrl.sweeps.storage.in_memory import Memory

MOST_SIZE = 1_000_000


def read_space(space: object) -> Space:
    """A space, checked. A fixed model stands for its perturbations."""
    space = Perturbed(space) if isinstance(space, MDP) else space
    space = Perturbations(space) if isinstance(space, Perturbed) else space
    if isinstance(space, type):
        raise InputError(f"{space.__name__} is a class: pass an instance, {space.__name__}().")
    if not callable(space) or not hasattr(space, "size"):
        raise InputError(
            f"{space!r} is not a space to search: use envs.LinearSpace(), one MDP to perturb, or a "
            "function (vector, zeta) -> MDP whose attribute `size` is the vector's length."
        )
    whole_number("The space's size", space.size, most=MOST_SIZE)
    return cast(Space, space)


def _at(space: Space, vector: jax.Array, key: Key, zeta: jax.Array) -> MDP:
    """The family whose every draw is one model of a space."""
    mdp = space(vector, zeta)
    if not isinstance(mdp, MDP):
        raise InputError(f"A space must return an MDP, not {type(mdp).__name__}.")
    return mdp


def _at_cell(space: Space, key: Key, cell: tuple[jax.Array, jax.Array]) -> MDP:
    return _at(space, cell[0], key, cell[1])


class _Members(Models):
    """Models by vector. Each gets `seeds` consecutive runs, and all get the same noise."""

    def __init__(
        self, space: Space, root_seed: int, first_seed: int, vectors: np.ndarray, seeds: int
    ) -> None:
        self.fixed, self.model = False, Partial(_at_cell, space)
        self.root_seed, self.first_seed = np.uint32(root_seed), first_seed
        self._vectors, self._seeds = vectors, seeds

    def cells(
        self, seeds: np.ndarray, zetas: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        members, own = np.divmod(seeds, self._seeds)
        numbers, zetas = super().cells(own, zetas)
        return numbers, (self._vectors[members].astype(zetas.dtype), zetas)


class Arena:
    """Rounds of `runs` runs for each agent. Making it checks the input, and simulates nothing."""

    def __init__(
        self,
        agents: Mapping[str, Agent],
        space: Space,
        runs: int,
        example: np.ndarray | None = None,
        of: str | None = None,
        **problem: Any,
    ) -> None:
        """`problem` has `sweep`'s zeta, episodes, root_seed, precision and any one inequality.

        `example` is a vector whose model is checked, in place of 0.
        """
        self.size, self._runs = int(space.size), runs
        self._x64 = problem["precision"] == "float64"
        with jax.enable_x64(self._x64):
            self._space = Models(space, 0).model
        family = Partial(_at, self._space, np.zeros(self.size) if example is None else example)
        self.experiment = Experiment(
            agents, family, seeds=runs, at=[problem["episodes"]], based=False, **problem
        )
        self.of = objective(of, self.experiment)
        self._work = Share(self.experiment, None, None, None)

    def model(self, vector: np.ndarray, zeta: float | None = None) -> MDP:
        """One of the space's, on the host. By default it is at the arena's ζ."""
        with jax.enable_x64(self._x64):
            models = Models(Partial(_at, self._space, vector), 0)
            return cast(MDP, models.sample(self.experiment.zetas[0] if zeta is None else zeta))

    def outcomes(
        self, vectors: np.ndarray, number: int, names: Sequence[str], progress: Listener = None
    ) -> np.ndarray:
        """Some results of a round, `[names, agents, vectors, seeds]`; NaN where a run is not ok.

        The vectors share the runs equally, and each round has seeds of its own.
        """
        work, experiment, runs = self._work, self.experiment, self._runs
        first = FIRST_SEED + number * runs
        models = _Members(self._space, experiment.root_seed, first, vectors, runs // len(vectors))
        work.groups = [dataclasses.replace(group, models=models) for group in experiment.groups]
        store, todo = Memory(), [[each] for each in work.runs]
        work.check_room(todo, None, False)
        work.compute(todo, store, False, progress)
        found = np.empty((len(names), len(experiment.settings), runs))
        for index, group in enumerate(work.groups):
            for batch, values in store.read(index):
                seeds, _, settings = group.numbering.locate(np.asarray(batch))
                places = np.array(group.numbering.members)[settings]
                for row, name in zip(found, names, strict=True):
                    row[places, seeds] = np.where(values["ok"], values[name].ravel(), np.nan)
        return found.reshape(*found.shape[:2], len(vectors), -1)

    def play(self, vectors: np.ndarray, number: int, progress: Listener = None) -> np.ndarray:
        """Each agent's mean score `[agents, vectors]` in a round. It is NaN if a run is not ok.

        A score is `of`. With an inequality it is arctan(−slack), which is finite even where
        nothing is claimed, and π more for a break, so that any outranks a near miss.
        """
        if not self.experiment.inequalities:
            return np.asarray(self.outcomes(vectors, number, [self.of], progress)[0].mean(-1))
        slack, broken = self.outcomes(vectors, number, ["slack", "broken"], progress)
        return np.asarray((np.arctan(-slack) + np.pi * broken).mean(-1))
