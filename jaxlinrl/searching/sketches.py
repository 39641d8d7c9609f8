"""A small model in NumPy, with its linear parameters, and the ways to make it simpler."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl import envs
from jaxlinrl._base.feature_forms import written_out
from jaxlinrl._base.numerics import as_real, keeping_digits
from jaxlinrl._base.types import Shape
from jaxlinrl.envs import MDP
from jaxlinrl.envs.transitions import Dense

AXES = ("horizon", "states", "actions", "dim")
GRIDS = (1, 2, 4, 10, 20, 100, 1000)
"""Numbers are rounded to multiples of one over these."""
EXACT = 1e-9
_MOST_BY_ROW = 1_000

Rows = Callable[[np.ndarray], np.ndarray]


def _fitted(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each stage's least squares: `[T, S, A, d]` and `[H, S, A, n]` give `[H, d, n]`."""
    rows = features.reshape(len(features), -1, features.shape[3])
    return np.asarray(np.linalg.pinv(rows) @ targets.reshape(len(targets), rows.shape[1], -1))


def rounded(rows: np.ndarray, grid: int) -> np.ndarray:
    """Multiples of 1/grid. A row that sums to 1 still does: the largest remainders go up.

    >>> rounded(np.array([[0.3, 0.3, 0.4], [0.3, 0.3, 0.9]]), 2).tolist()
    [[0.5, 0.0, 0.5], [0.5, 0.5, 1.0]]
    """
    low = np.floor(rows * grid + EXACT)
    ranks = np.argsort(np.argsort(low - rows * grid, -1, kind="stable"), -1)
    shared = low + (ranks < grid - low.sum(-1, keepdims=True))
    whole = np.abs(rows.sum(-1, keepdims=True) - 1) < 1e-6
    return np.asarray(np.where(whole, shared, np.round(rows * grid)) / grid + 0.0)


class Sketch(NamedTuple):
    """A model whose rewards and transitions are φᵀθ and φᵀμ, but for some error."""

    features: np.ndarray
    """`[T, S, A, d]`."""
    theta: np.ndarray
    """`[H, d, 1]`."""
    mu: np.ndarray
    """`[H, d, S]`."""
    rewards: np.ndarray
    """`[H, S, A, 1]`."""
    moves: np.ndarray
    """`[H, S, A, S]`."""
    initial: np.ndarray
    """`[C, S]`."""
    noise: np.ndarray
    """`[H, S, A, 1]`, the rewards' deviations."""
    prizes: np.ndarray
    """`[H, 1]`, or `[H, 0]` unless rewards are Bernoulli."""

    @classmethod
    def of(cls, mdp: MDP, base: MDP) -> "Sketch":
        """With the parameters of the model, or of its `base` at ζ = 0, whichever fit it better."""

        def tables(each: MDP) -> tuple[np.ndarray, np.ndarray]:
            rewards = np.asarray(each.rewards, float)[..., None]
            return rewards, np.asarray(each.dense_transitions(), float)

        with keeping_digits(mdp):
            features = np.asarray(written_out(mdp.stage_features), float)
        rewards, moves = tables(mdp)
        noise = np.asarray(0.0 if mdp.reward_noise is None else mdp.reward_noise, float)
        prizes = np.zeros((1, 0)) if mdp.prizes is None else np.asarray(mdp.prizes, float)[:, None]
        rest = [rewards, moves, np.asarray(mdp.initial, float), noise[..., None] + 0 * rewards]
        rest += [np.broadcast_to(prizes, (mdp.horizon, prizes.shape[1]))]
        fits = ([_fitted(features, table) for table in tables(each)] for each in (base, mdp))
        return min(
            (cls._make([features, *fit, *rest]) for fit in fits), key=lambda x: x.errors().max()
        )

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(AXES, (len(self.rewards), *self.features.shape[1:]), strict=True))

    def _linear(self) -> tuple[np.ndarray, np.ndarray]:
        return self.features @ self.theta[:, None], self.features @ self.mu[:, None]

    def errors(self) -> np.ndarray:
        """The most by which a reward is off, and a transition in total variation."""
        rewards, moves = self._linear()
        distances = np.abs(self.moves - moves)[:-1].sum(-1) / 2
        return np.array([np.abs(self.rewards - rewards).max(), distances.max(initial=0)])

    def gap(self) -> float:
        """The least lead of a state's best action."""
        values, least = np.zeros(self.sizes["states"]), math.inf
        for rewards, moves in zip(self.rewards[::-1, ..., 0], self.moves[::-1], strict=True):
            q = np.sort(rewards + moves @ values)
            values, least = q[:, -1], np.diff(q[:, -2:]).min(initial=least)
        return least

    def roughness(self) -> int:
        """How far from round its rows are, in all: each counts the place of its coarsest grid."""
        scaled = (part[..., None] * np.array(GRIDS) for part in self)
        return int(sum((np.abs(x - x.round()) > 1e-6).any(-2).cumprod(-1).sum() for x in scaled))

    def with_parameters(self, **changes: np.ndarray) -> "Sketch":
        """With other φ, θ or μ. Rewards and transitions follow, and keep their errors."""
        new = self._replace(**changes)
        (rewards, moves), before = new._linear(), self._linear()
        rewards, moves = rewards + (self.rewards - before[0]), moves + (self.moves - before[1])
        bounds = min(self.rewards.min(), 0), max(self.rewards.max(), 1)
        moves = np.maximum(moves.round(12), 0)
        moves /= np.maximum(moves.sum(-1, keepdims=True), EXACT)
        return new._replace(rewards=rewards.round(12).clip(*bounds) + 0.0, moves=moves)

    def cut(self, axis: str, size: int, rng: np.random.Generator) -> "Sketch":
        """With a random few of its stages, states, actions or features.

        What led to a state that goes, or weighed on a feature that goes, passes to one that stays.
        """
        count = self.sizes[axis]
        kept = np.sort(rng.choice(count, size, replace=False))
        heirs = rng.integers(size, size=count)
        heirs[kept] = np.arange(size)
        merge, pairs = np.eye(size)[heirs], ("features", "rewards", "moves", "noise")
        if axis == "horizon":
            staged = (name for name in self._fields if name != "initial")
            parts = {name: getattr(self, name) for name in staged}
            return self._replace(**{name: x[kept % len(x)][: len(x)] for name, x in parts.items()})
        if axis == "actions":
            own = rng.permuted(np.tile(np.arange(count), (self.sizes["states"], 1)), axis=1)
            own = np.sort(own[:, :size])[None, :, :, None]
            return self._replace(**{x: np.take_along_axis(getattr(self, x), own, 2) for x in pairs})
        if axis == "dim":
            parameters = {"theta": self.theta[:, kept], "mu": self.mu[:, kept]}
            return self.with_parameters(features=self.features @ merge, **parameters)
        few = self._replace(**{name: getattr(self, name)[:, kept] for name in pairs})
        return few._replace(
            moves=few.moves @ merge, mu=self.mu @ merge, initial=self.initial @ merge
        )

    def roundings(self) -> Iterator["Sketch"]:
        """Rounder ones: in all their numbers, in one array's, or if it is small in one row's."""
        yield self._replace(rewards=self._linear()[0], moves=self._linear()[1]).with_parameters()
        parameters = ("features", "theta", "mu")
        others = tuple(name for name in self._fields if name not in parameters)

        def changed(names: tuple[str, ...], change: Rows) -> Sketch:
            new = self.with_parameters(
                **{x: change(getattr(self, x)) for x in parameters if x in names}
            )
            return new._replace(**{x: change(getattr(new, x)) for x in others if x in names})

        for names in (self._fields, (*parameters, "initial"), *((name,) for name in self._fields)):
            yield from (changed(names, lambda x, g=grid: rounded(x, g)) for grid in GRIDS)  # type: ignore[misc]
        if self.vector().size > _MOST_BY_ROW:
            return
        for name, part in zip(self._fields, self, strict=True):
            for row, grid in ((r, g) for g in GRIDS for r in np.ndindex(part.shape[:-1])):
                new = part.copy()
                new[row] = rounded(part[row], grid)
                if not np.allclose(new[row], part[row], 0, EXACT):
                    yield changed((name,), lambda _, new=new: new)  # type: ignore[misc]

    def vector(self) -> np.ndarray:
        """Its place in the `Tables` of its sizes."""
        return np.concatenate([part.ravel() for part in self])

    def model(self, like: MDP) -> MDP:
        """The checked model, whose last stage leads anywhere. It keeps `like`'s published range."""
        moves = np.concatenate([self.moves[:-1], self.moves[-2:][:1]])
        tables = (x if (x != x[:1]).any() else x[:1] for x in (self.features, moves, self.rewards))
        features, moves, rewards = (x[0] if len(x) == 1 else x for x in tables)
        noise = self.noise[..., 0] if np.ptp(self.noise) else self.noise.max()
        given = features, moves, rewards[..., 0], len(self.rewards), self.initial, noise
        mdp = envs.from_arrays(*given, transition_axes="SAS", reward_axes="SA")
        prizes = cast(Array, self.prizes[:, 0]) if self.prizes.size else None
        return dataclasses.replace(mdp, prizes=prizes, published_range=like.published_range)


@dataclasses.dataclass(frozen=True)
class Tables:
    """The sketches of some sizes, as a space whose vectors hold every number."""

    shapes: tuple[Shape, ...]
    published: tuple[float, ...] | None

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def __call__(self, vector: ArrayLike, zeta: ArrayLike) -> MDP:
        pieces = jnp.split(as_real(vector), np.cumsum([*map(math.prod, self.shapes)])[:-1])
        features, _, _, rewards, moves, initial, noise, prizes = map(
            jnp.reshape, pieces, self.shapes
        )
        mdp = MDP(features, rewards[..., 0], Dense(moves), initial, noise[..., 0], len(rewards))
        if prizes.size:
            mdp = dataclasses.replace(mdp, reward_noise=None, prizes=prizes[:, 0])
        published = None if self.published is None else as_real(jnp.array(self.published))
        return dataclasses.replace(mdp, published_range=published)
