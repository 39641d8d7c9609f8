"""The optimiser of a search, and the generations that it plays."""

from collections.abc import Callable

import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl.searching.journal import Journal
from jaxlinrl.searching.noisy import evolution, ranks
from jaxlinrl.searching.population import Arena

_DEVIATION = 0.6
_FINALISTS = 8
FINAL_ROUNDS = 4


def excess(regret: np.ndarray) -> np.ndarray:
    """What is maximised, from scores `[agents, models]`. A model with a run not ok loses."""
    return np.asarray(np.nan_to_num(regret[0] - regret[1:].sum(0), nan=-np.inf))


class _Climb:
    """Separable CMA-ES, whose cost is linear in the size of the space."""

    def __init__(self, arena: Arena, population: int) -> None:
        size, rng = arena.size, np.random.default_rng(arena.experiment.root_seed)
        self._refutes = bool(arena.experiment.inequalities)
        options = {"popsize": population, "CMA_diagonal": True}
        self._strategy, self._size = evolution(np.zeros(size), _DEVIATION, rng, **options), size
        self._asked = self._strategy.ask()
        self._leaders: list[tuple[float, np.ndarray]] = []
        self.scores: list[float] = []

    def members(self) -> np.ndarray:
        return np.array(self._asked)[:, : self._size]

    def tell(self, regret: np.ndarray) -> None:
        values = excess(regret)
        self._leaders.append((values.max(), self.members()[values.argmax()]))
        if self._refutes:  # a break may be rare, and must not be forgotten
            self._leaders.sort(key=lambda leader: leader[0])
        self._leaders = self._leaders[1 - _FINALISTS :]
        self.scores.append(float(np.median(values)))
        self._strategy.tell(self._asked, ranks(-values))
        # Noise can make the steps grow until every model is an extreme one, and none is better.
        self._strategy.sigma = min(self._strategy.sigma, _DEVIATION)
        self._asked = self._strategy.ask()

    @property
    def done(self) -> bool:
        """Whether most of a generation has broken the inequality, on both of its seeds."""
        return self._refutes and bool(self.scores) and self.scores[-1] >= np.pi

    def finalists(self) -> np.ndarray:
        """The population's centre, and the best members of some generations."""
        vectors = [self._strategy.mean[: self._size], *(each for _, each in self._leaders[::-1])]
        return np.resize(vectors, (_FINALISTS, self._size))


def _resumed(arena: Arena, journal: Journal, population: int, generations: int) -> _Climb:
    """The optimiser after the journal's generations, of which the last is played again.

    That shows an edit to an agent or to the space. Rounding can tip a few runs on another machine.
    """
    climb = _Climb(arena, population)
    rounds = journal.rounds[:generations]
    for number, regret in enumerate(rounds):
        if number == len(rounds) - 1:
            same = np.isclose(arena.play(climb.members(), number), regret, 1e-6, equal_nan=True)
            if same.mean(1).min() < 0.75:
                journal.refuse("a search whose space, agents' code or optimiser was different")
                return _resumed(arena, journal, population, generations)
        climb.tell(regret)
    return climb


def best_vector(
    arena: Arena, journal: Journal, population: int, generations: int, tell: Callable[[int], None]
) -> tuple[np.ndarray, np.ndarray]:
    """The winning vector, and each generation's median. `tell` is told the episodes played."""

    def play(vectors: np.ndarray, number: int) -> np.ndarray:
        return arena.play(vectors, number, lambda done, each: tell(number * each + done))

    climb = _resumed(arena, journal, population, generations)
    try:
        while (number := len(climb.scores)) < generations and not climb.done:
            journal.add(regret := play(climb.members(), number))
            climb.tell(regret)
    finally:
        journal.save()
    # A generation's best member was also lucky, so the finalists play new seeds.
    finalists = climb.finalists()
    values = sum(excess(play(finalists, generations + n)) for n in range(FINAL_ROUNDS))
    if not np.isfinite(values).any():
        raise InputError(
            "No model that was found had all its runs ok. Check that the space gives a valid model "
            "for any vector, and try a larger ridge or float64."
        )
    return finalists[np.argmax(values)], np.array(climb.scores)
