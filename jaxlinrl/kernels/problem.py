"""What an agent knows in advance, and what it observes."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.feature_forms import Blocks, Features, OneHot, features_at, written_out
from jaxlinrl._base.loops import at_stage, gathered, take
from jaxlinrl._base.numerics import HIGHEST, as_real, combine, project


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """What an agent knows in advance. It never sees the rewards or the transitions."""

    stage_features: Features
    """`[T, S, A, d]`, where T is the horizon, or 1 if features do not depend on the stage."""
    stage_columns: Any
    """What `columns_of` gives for them."""
    horizon: int = dataclasses.field(metadata={"static": True})
    episodes: int = dataclasses.field(metadata={"static": True})
    """K, the budget."""
    stationary: bool = dataclasses.field(default=False, metadata={"static": True})
    """True if the model has one table of rewards and transitions for all stages."""
    successors: int | None = dataclasses.field(default=None, metadata={"static": True})
    """In a run: at most how many next states a state-action has, which sizes a regression."""
    abreast: bool = dataclasses.field(default=False, metadata={"static": True})
    """True while runs go side by side, where whole stages are quicker than lists of states."""

    tabular: ClassVar[bool] = True
    """False if the states cannot be listed. Then nothing that has S in its shape exists."""

    @classmethod
    def of(
        cls, stage_features: ArrayLike, horizon: int, episodes: int, stationary: bool = False
    ) -> "Problem":
        """The problem with these features: `[H, S, A, d]`, or `[S, A, d]` for every stage."""
        features, horizon = as_real(stage_features), whole_number("horizon", horizon)
        features = features[None] if features.ndim == 3 else features
        if features.ndim != 4 or len(features) not in (1, horizon) or not features.size:
            raise InputError(
                f"features must have shape [S, A, d] or [{horizon}, S, A, d], not "
                f"{list(jnp.shape(features))}."
            )
        episodes = whole_number("episodes", episodes)
        return cls(features, columns_of(features), horizon, episodes, bool(stationary))

    @property
    def states(self) -> int:
        """S."""
        return self.stage_features.shape[1]

    @property
    def actions(self) -> int:
        """A."""
        return self.stage_features.shape[2]

    @property
    def dim(self) -> int:
        """d."""
        return self.stage_features.shape[3]

    @property
    def next_states(self) -> int:
        """How many next states a backup must tell apart: S, or 0 in a bandit."""
        return self.states if self.horizon > 1 else 0

    @property
    def features(self) -> Array:
        """`[H, S, A, d]`. Inside a loop, `features_at` is cheaper."""
        features = written_out(self.stage_features)
        return jnp.broadcast_to(features, (self.horizon, *features.shape[1:]))

    def features_at(self, stage: ArrayLike, *index: ArrayLike) -> Array:
        """The features of a stage `[S, A, d]`, of a state in it `[A, d]`, or of an action `[d]`."""
        return features_at(self.stage_features, stage, *index)

    @property
    def blocks(self) -> int:
        """B: A if each action has its own block of the same m features, and otherwise 1."""
        return 1

    def rows_at(self, stage: ArrayLike, s: Any) -> Array:
        """A state's features without the blocks of zeros: `[A, d]`, or with blocks `[1, m]`."""
        return self.features_at(stage, s)

    def columns_at(self, stage: ArrayLike) -> Array:
        """The features of a stage, as `[d, A, S]`."""
        if isinstance(self.stage_features, OneHot | Blocks):
            return self.features_at(stage).T
        return at_stage(self.stage_columns, stage)

    def predict(self, stage: ArrayLike, weights: Array, s: Any = None) -> Array:
        """φᵀw for `[d]` weights: `[A]` in the state `s`, or `[A, S]` in every state."""
        form = self.stage_features
        if isinstance(form, OneHot):
            index = at_stage(form.index, stage).T if s is None else at_stage(form.index, stage, s)
            return gathered(weights if form.distinct else jnp.append(weights, 0), index)
        if isinstance(form, Blocks):
            own = weights.reshape(self.actions, -1)
            if s is None:
                return jax.vmap(combine, (0, 1))(own, at_stage(self.stage_columns, stage))
            return jax.vmap(project)(at_stage(form.rows, stage, s), own)
        if s is None:
            return combine(weights, self.columns_at(stage))
        return project(self.features_at(stage, s), weights)

    def stage_dims(self) -> Array:
        """`[H]`, d_t: each stage's number of features, less its trailing columns of zeros."""
        form = self.stage_features
        if isinstance(form, OneHot):
            dims = jnp.where(form.index < self.dim, form.index + 1, 1).max((1, 2))
        else:
            used = (written_out(form) != 0).any((1, 2))
            dims = jnp.where(used, jnp.arange(1, self.dim + 1)[None], 1).max(1)
        return jnp.broadcast_to(as_real(dims), (self.horizon,))

    def sample(self, episode: "Episode", stage: ArrayLike) -> tuple[Array, Array, Array]:
        """What an episode adds to one stage's regression: φ `[d]`, r and s'."""
        s, a, reward = take((episode.states, episode.actions, episode.rewards), stage)
        return self.features_at(stage, s, a), reward, take(episode.states, stage + 1)


def columns_of(features: Features) -> Array | None:
    """The layout in which work on all states vectorises: `[T, d, A, S]`, or m for d in blocks."""
    if isinstance(features, OneHot):
        return None
    return (features.rows if isinstance(features, Blocks) else features).transpose(0, 3, 2, 1)


class Episode(NamedTuple):
    """What an agent observes in one episode."""

    number: Array
    """`[]` int32, k. It counts from 1."""
    states: Array
    """`[H + 1]` int32; from a simulator, its states stacked."""
    actions: Array
    """`[H]` int32."""
    rewards: Array
    """`[H]`, with noise if the model has any."""


class NeedsTableError(InputError):
    """Something asked for all the states of a problem that has no list of them."""


def times(blocks: Array, rows: Array) -> Array:
    """Each action's block `[B, m, *k]` on its row `[R, m, *n]`: `[A, *k, *n]`."""
    if len(blocks) > 1:
        return jnp.tensordot(blocks, rows[0], (1, 0), precision=HIGHEST)
    return jnp.moveaxis(
        jnp.tensordot(blocks[0], rows, (0, 1), precision=HIGHEST), blocks.ndim - 2, 0
    )


def _absent(name: str) -> Any:
    def refuse(*_: Any) -> Any:
        raise NeedsTableError(f"problem.{name}")

    return property(refuse)


@jax.tree_util.register_pytree_node_class
class SimulatorProblem(Problem):
    """A `Problem` whose states are opaque: all that one can do with `s` is ask for its features."""

    tabular: ClassVar[bool] = False

    def __init__(self, function: Callable, *sizes: int) -> None:
        """`function` is a pytree that gives the rows. `sizes` are H, K, A, d, B."""
        vars(self).update(_function=function, _sizes=sizes, horizon=sizes[0], episodes=sizes[1])

    _function: Callable
    _sizes: tuple[int, ...]

    states, features = _absent("states"), _absent("features")  # type: ignore[assignment]
    stage_features, stage_columns = _absent("stage_features"), _absent("stage_columns")

    @property
    def actions(self) -> int:
        return self._sizes[2]

    @property
    def dim(self) -> int:
        return self._sizes[3]

    @property
    def blocks(self) -> int:
        return self._sizes[4]

    def rows_at(self, stage: ArrayLike, s: Any) -> Array:
        return jnp.atleast_2d(as_real(self._function(jnp.int32(stage), s)))

    def features_at(self, stage: ArrayLike, *index: Any) -> Array:
        if not index:
            raise NeedsTableError("a whole stage's features")
        rows, actions = self.rows_at(stage, index[0]), jnp.arange(self.actions, dtype=jnp.int32)
        if self.blocks == 1:
            return take(rows, *index[1:]) if index[1:] else rows
        own = lambda a: jnp.where((actions == a)[:, None], rows, 0).ravel()  # noqa: E731
        return own(jnp.int32(index[1])) if index[1:] else jax.vmap(own)(actions)

    def predict(self, stage: ArrayLike, weights: Array, s: Any = None) -> Array:
        if s is None:
            raise NeedsTableError("a whole stage's features")
        rows = self.rows_at(stage, s)
        if self.blocks > 1:
            return times(weights.reshape(self.blocks, -1), rows)
        return project(rows, weights)

    def stage_dims(self) -> Array:
        return as_real(jnp.full(self.horizon, self.dim))

    def sample(self, episode: Episode, stage: ArrayLike) -> tuple[Array, Array, Array]:
        """φ `[d]` and r, and 0 for s': only a bandit's regression can take a sample so."""
        s, a, reward = take((episode.states, episode.actions, episode.rewards), stage)
        return self.features_at(stage, s, a), reward, jnp.int32(0)

    def tree_flatten(self) -> tuple[tuple, tuple]:
        return (self._function,), self._sizes

    @classmethod
    def tree_unflatten(cls, sizes: tuple, children: tuple) -> "SimulatorProblem":
        return cls(*children, *sizes)

    def __repr__(self) -> str:
        return f"<a problem without a table, with (H, K, A, d, B) = {self._sizes}>"
