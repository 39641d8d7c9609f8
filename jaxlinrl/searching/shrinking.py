"""Making a counterexample small and round, while it still breaks its inequality.

Each new size costs a compilation. So a size is tried once, on many random cuts at a time, and the
smallest sizes come first.
"""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl.agents import Agent
from jaxlinrl.config.searches import Space
from jaxlinrl.envs import MDP
from jaxlinrl.searching.population import Arena
from jaxlinrl.searching.sketches import EXACT, Sketch, Tables

MOST_NUMBERS = 100_000
"""A model with more features and transitions than this is left as it is."""

_CANDIDATES, _SEEDS = 32, 8
_RUNS = _CANDIDATES * _SEEDS
# A candidate must keep this much of the share of runs that broke at first.
_KEPT = 0.8
_RECHECKED, _MOST_SIZES, _MOST_ROUNDS = 3, 16, 200
# Rounds are numbered from here, so that their seeds are not the climb's.
_FIRST_ROUND = 2**21


class _Shrinker:
    def __init__(
        self, agents: Mapping[str, Agent], sketch: Sketch, like: MDP, problem: dict[str, Any]
    ) -> None:
        self.sketch, self._agents, self._problem = sketch, agents, problem
        published = like.published_range
        self._published = None if published is None else tuple(np.asarray(published).tolist())
        self._arenas: dict[tuple[Tables, int], Arena] = {}
        self._rounds = itertools.count(_FIRST_ROUND)
        self._rng = np.random.default_rng(problem["root_seed"])
        self.episodes = int(problem["episodes"])
        self.most_errors, self.least_gap = np.full(2, np.inf), 0.0
        share, self._firsts = (x[0] for x in self._play([sketch], self.episodes)[:2])
        allowed = self._allowed
        self.breaks = bool(share > allowed)
        self._needed = allowed + _KEPT * (share - allowed)

    def _play(self, sketches: list[Sketch], episodes: int) -> tuple[np.ndarray, np.ndarray]:
        """For sketches of one size: the share of runs that break, and each run's first break."""
        space = Tables(tuple(part.shape for part in sketches[0]), self._published)
        vectors = np.array([each.vector() for each in sketches])
        if (space, episodes) not in self._arenas:
            problem = self._problem | {"episodes": episodes, "zeta": 0}
            self._arenas[space, episodes] = Arena(
                self._agents, space, _RUNS, vectors[0], None, **problem
            )
        if len(vectors) > 1:
            vectors = np.resize(vectors, (_CANDIDATES, space.size))
        names = "broken", "first_episode", "allowed"
        found = self._arenas[space, episodes].outcomes(vectors, next(self._rounds), names)[:, 0]
        broken, firsts, allowed = found[:, : len(sketches)]
        self._allowed = float(np.nan_to_num(allowed).max())
        return np.nan_to_num(broken.mean(1)), np.where(broken == 1, firsts, np.inf)

    def _admits(self, sketch: Sketch) -> bool:
        """Whether it is a model, and keeps the promises of the space."""
        distributions = np.concatenate([sketch.moves.sum(-1).ravel(), sketch.initial.sum(-1)])
        return bool(
            np.allclose(distributions, 1, 0, 1e-6)
            and np.linalg.norm(sketch.features, axis=-1).max() <= 1 + EXACT
            and (sketch.errors() <= self.most_errors).all()
            and sketch.gap() >= self.least_gap - EXACT
        )

    def _took(self, candidates: list[Sketch], episodes: int, in_order: bool = False) -> bool:
        """Whether one of them still breaks, on two sets of seeds. It then becomes the sketch."""
        try:
            shares, firsts = self._play(candidates, episodes)
        except InputError:  # the agent or the inequality refuses these sizes
            return False
        order = np.arange(len(shares)) if in_order else np.lexsort((firsts.min(1), -shares))
        # Of a few seeds, a rare break takes one or none.
        hopeful = order[shares[order] >= max(np.floor(self._needed * _SEEDS), 1) / _SEEDS]
        for sketch in (candidates[place] for place in hopeful[:_RECHECKED]):
            (share,), (own,) = self._play([sketch], episodes)
            if share >= self._needed:
                self.sketch, self.episodes, self._firsts = sketch, episodes, own
                return True
        return False

    def _first(self, sketches: Iterable[Sketch]) -> list[Sketch]:
        """The first distinct ones that it admits, for one round."""
        seen: dict[bytes, Sketch] = {}
        for sketch in filter(self._admits, sketches):
            seen[sketch.vector().round(9).tobytes()] = sketch
            if len(seen) == _CANDIDATES:
                break
        return list(seen.values())

    def cut(self, axis: str) -> bool:
        """Whether it could be made smaller along an axis."""
        count = self.sketch.sizes[axis]
        for size in (n for n in (1, 2, 3, 4, 6, *2 ** np.arange(3, 17)) if n < count):
            cuts = (self.sketch.cut(axis, size, self._rng) for _ in range(8 * _CANDIDATES))
            candidates = self._first(cuts) if len(self._arenas) < _MOST_SIZES else []
            if candidates and self._took(candidates, self.episodes):
                return True
        return False

    def round(self) -> None:
        """Take the roundest change that keeps the break, again and again."""
        refused: set[bytes] = set()

        def key(sketch: Sketch) -> bytes:
            return sketch.vector().round(9).tobytes()

        for _ in range(_MOST_ROUNDS):
            now = self.sketch.roughness()
            rounder = [(x.roughness(), x) for x in self.sketch.roundings() if key(x) not in refused]
            rounder.sort(key=lambda pair: pair[0])
            if not (candidates := self._first(x for roughness, x in rounder if roughness < now)):
                return
            if not self._took(candidates, self.episodes, in_order=True):
                refused |= {*map(key, candidates)}

    def shorten(self) -> None:
        """Try as few episodes as the breaks have needed."""
        firsts = np.sort(self._firsts[np.isfinite(self._firsts)])
        enough = int(firsts[len(firsts) * 19 // 20])
        if enough < self.episodes:
            self._took([self.sketch], enough)


def shrunk(
    agents: Mapping[str, Agent], mdp: MDP, base: MDP, space: Space, zeta: float, **problem: Any
) -> tuple[MDP, int]:
    """A smaller model that breaks an inequality about as often, and the episodes that it needs.

    `base` is the same point of the space at ζ = 0. `problem` has `sweep`'s episodes, root_seed,
    precision and one inequality. Rewards or transitions that were linear stay so, and others stay
    within ζ, or as near as they were. A model that breaks no more often than is allowed is kept.
    """
    if mdp.horizon * mdp.states * mdp.actions * (mdp.states + mdp.dim) > MOST_NUMBERS:
        return mdp, problem["episodes"]
    shrinker = _Shrinker(agents, Sketch.of(mdp, base), mdp, problem)
    if not shrinker.breaks:
        return mdp, problem["episodes"]
    errors = shrinker.sketch.errors()
    exact = errors < (EXACT if problem["precision"] == "float64" else 1e-5)
    shrinker.most_errors = np.where(exact, errors, np.maximum(errors, zeta)) + EXACT
    shrinker.least_gap = getattr(space, "gap", None) or 0.0
    shrinker.round()  # which costs no compilation, and makes cuts likelier
    while sum(map(shrinker.cut, ("states", "actions", "dim", "horizon"))):
        shrinker.round()
    shrinker.shorten()
    return shrinker.sketch.model(mdp), shrinker.episodes
