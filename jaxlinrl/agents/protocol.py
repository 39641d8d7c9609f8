"""What an agent sees, and what it must do."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.loops import at_stage


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """What an agent knows in advance. It never sees the rewards or the transitions."""

    stage_features: Array
    """`[T, S, A, d]`, where T is the horizon, or 1 if features do not depend on the stage."""
    stage_columns: Array
    """`[T, d, A, S]`: the same transposed, the layout in which work on all states vectorises."""
    horizon: int = dataclasses.field(metadata={"static": True})
    episodes: int = dataclasses.field(metadata={"static": True})
    """K, the budget."""

    @classmethod
    def of(cls, stage_features: Array, horizon: int, episodes: int) -> "Problem":
        """The problem with these `[T, S, A, d]` features."""
        return cls(stage_features, stage_features.transpose(0, 3, 2, 1), horizon, episodes)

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
        return jnp.broadcast_to(self.stage_features, (self.horizon, *self.stage_features.shape[1:]))

    def features_at(self, stage: ArrayLike, *index: ArrayLike) -> Array:
        """The features of a stage `[S, A, d]`, of a state in it `[A, d]`, or of an action `[d]`."""
        return at_stage(self.stage_features, stage, *index)

    def columns_at(self, stage: ArrayLike) -> Array:
        """The features of a stage, as `[d, A, S]`."""
        return at_stage(self.stage_columns, stage)


class Episode(NamedTuple):
    """What an agent observes in one episode."""

    number: Array
    """`[]` int32, k. It counts from 1."""
    states: Array
    """`[H + 1]` int32."""
    actions: Array
    """`[H]` int32."""
    rewards: Array
    """`[H]`, with noise if the model has any."""


class Agent:
    """The base of an algorithm: a frozen dataclass of hyperparameters, registered as a pytree.

    `init`, `plan`, `act` and `update` are required; the rest have defaults. All but `check` are
    pure and written for one run. States and plans are any pytrees of arrays. Stages count from 0.

    An agent whose plan often survives an episode may also define this pair, and is then replanned
    only when it must be. Its plans must ignore `start` and `key`.

    - `keeps_plan(problem, plan, episode)`: True only if the next episode's plan would be the same.
    - `absorb(problem, state, plan, episodes, mask)`: the state after `update` with each episode of
      a stacked block `[B]` whose `mask` is True. All of those keep the plan.
    """

    reward_range: ClassVar[tuple[float, float] | None] = None
    """The mean rewards that the algorithm assumes, if it assumes any."""
    anytime: ClassVar[bool] = False
    """True if behaviour does not depend on `problem.episodes`, so that runs can be extended."""
    uses_start: ClassVar[bool] = False
    """True if the plan depends on `start`, so that judging the final policy takes one per start."""

    def init(self, problem: Problem) -> Any:
        """The state before episode 1."""
        raise NotImplementedError

    def plan(self, problem: Problem, state: Any, start: Array, key: Array) -> Any:
        """All that `act` needs for an episode from `start`. A random agent draws here."""
        raise NotImplementedError

    def act(self, problem: Problem, plan: Any, stage: Array, s: Array) -> Array:
        """The action in state `s`. Exact regret asks for it in states that are not visited too."""
        raise NotImplementedError

    def update(self, problem: Problem, state: Any, plan: Any, episode: Episode) -> Any:
        """The state after an episode that was played with `plan`."""
        raise NotImplementedError

    def estimate(self, problem: Problem, plan: Any, start: Array) -> Array | None:
        """The agent's own value of the start state, or None if it has none."""
        return None

    def diagnostics(self, problem: Problem, state: Any) -> dict[str, Array]:
        """Numbers about the finished run, which reach the results under these names."""
        return {}

    def healthy(self, problem: Problem, state: Any) -> Array:
        """False if the state's numbers cannot be trusted. By default: whether none is NaN."""
        floats = [x for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.floating)]
        return ~jnp.array([jnp.isnan(leaf).any() for leaf in floats], bool).any()

    def check(self, problem: Problem) -> None:
        """Raise `ValueError` if the problem's sizes do not suit. Arrays may be traced here."""


def optional(agent: Any, name: str) -> Any:
    """An optional member of an agent, which need not inherit its default from `Agent`."""
    if hasattr(agent, name):
        return getattr(agent, name)
    default = getattr(Agent, name)
    return default.__get__(agent) if callable(default) else default
