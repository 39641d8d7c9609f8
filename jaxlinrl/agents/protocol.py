"""What an agent must do."""

from typing import Any, ClassVar, Generic, Self

import jax
import jax.numpy as jnp
from jax import Array
from typing_extensions import TypeVar

from jaxlinrl._base.classes import blank_apart
from jaxlinrl._base.errors import InputError
from jaxlinrl._base.loops import repeat
from jaxlinrl._base.types import PyTree
from jaxlinrl.kernels.problem import Episode, NeedsTableError, Problem, SimulatorProblem, columns_of

__all__ = [
    "Agent",
    "Episode",
    "NeedsTableError",
    "Problem",
    "SimulatorProblem",
    "check_bandit",
    "columns_of",
    "each_keeps",
    "one_keeps",
    "optional",
    "stands_for",
]

State = TypeVar("State", default=PyTree)
Plan = TypeVar("Plan", default=PyTree)


class Agent(Generic[State, Plan]):
    """The base of an algorithm: a frozen dataclass of hyperparameters, registered as a pytree.

    `init`, `plan`, `act` and `update` are required; the rest have defaults. All but `check` are
    pure and written for one run. States and plans are any pytrees of arrays. Stages count from 0.

    An agent whose plan often survives an episode may also define this pair, and is then replanned
    only when it must be. Its plans must ignore `start` and `key`.

    - `keeps_plan(problem, plan, episode)`: True only if the next episode's plan would be the same.
    - `absorb(problem, state, plan, episodes, mask)`: the state after `update` with each episode of
      a stacked block `[B]` whose `mask` is True. All of those keep the plan.

    If that depends on what has added up since the plan was made, define this for `keeps_plan`:

    - `first_change(problem, state, plan, episodes)`: the index of the first episode of a block
      `[B]`, played in turn from `state`, after which the plan may differ; B if there is none.
    """

    reward_range: ClassVar[tuple[float, float] | None] = None
    """The mean rewards that the algorithm assumes, if it assumes any."""
    anytime: ClassVar[bool] = False
    """True if behaviour does not depend on `problem.episodes`, so that runs can be extended."""
    uses_start: ClassVar[bool] = False
    """True if the plan depends on `start`, so that judging the final policy takes one per start."""
    _sized_by_budget: ClassVar[bool] = False
    """True if the state has no room for more than `problem.episodes`."""

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        return blank_apart(cls)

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

    def internals(self, problem: Problem, state: Any, plan: Any) -> dict[str, Array]:
        """Arrays that a probe can ask for by name, of a state and the plan made from it."""
        return {}

    def healthy(self, problem: Problem, state: Any) -> Array:
        """False if the state's numbers cannot be trusted. By default: whether none is NaN."""
        floats = [x for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.floating)]
        return ~jnp.array([jnp.isnan(leaf).any() for leaf in floats], bool).any()

    def check(self, problem: Problem) -> None:
        """Raise `ValueError` if the problem's sizes do not suit. Arrays may be traced here."""

    def _heavy_episodes(self, problem: Problem) -> list[int]:
        """Those whose `update` does rare, heavy work. Runs side by side play them together."""
        return []


def optional(agent: Any, name: str) -> Any:
    """An optional member of an agent, which need not inherit its default from `Agent`."""
    if hasattr(agent, name):
        return getattr(agent, name)
    default = getattr(Agent, name)
    return default.__get__(agent) if callable(default) else default


def stands_for(agent: Any, shortcut: str, method: str) -> bool:
    """Whether an agent has a shortcut for its own method, and not for one that it overrides."""
    owners = (vars(cls).keys() & {shortcut, method} for cls in type(agent).__mro__)
    return shortcut in next(filter(None, owners), ())


def check_bandit(name: str, horizon: int) -> None:
    """Refuse a horizon above 1."""
    if horizon != 1:
        raise InputError(
            f"{name} is a bandit algorithm, but this model has horizon {horizon}: "
            "use a model with horizon 1, or Eleanor or LSVIUCB."
        )


def each_keeps(agent: Any, problem: Problem, state: Any, plan: Any, episodes: Episode) -> Array:
    """`[B]`: whether each episode of a block keeps the plan, if those before it do."""
    if not hasattr(agent, "first_change"):
        return jax.vmap(lambda episode: agent.keeps_plan(problem, plan, episode))(episodes)
    first = jnp.int32(agent.first_change(problem, state, plan, episodes))
    return jnp.arange(len(episodes.number), dtype=jnp.int32) < first


def one_keeps(agent: Any, problem: Problem, state: Any, plan: Any, episode: Episode) -> Array:
    """Whether one episode keeps the plan."""
    if not hasattr(agent, "first_change"):
        return agent.keeps_plan(problem, plan, episode)
    return each_keeps(agent, problem, state, plan, repeat(episode, 1))[0]
