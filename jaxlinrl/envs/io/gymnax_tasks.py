"""A gymnax environment as a `Simulator`."""

import contextlib
import dataclasses
import inspect
import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError, check_known, unknown, whole_number
from jaxlinrl._base.given import RealArray, real_array
from jaxlinrl._base.numerics import as_real
from jaxlinrl._base.types import Index, Key, PyTree
from jaxlinrl.envs.feature_maps import FEATURE_MAPS, flattened, is_bounded
from jaxlinrl.envs.inputs import own_copy
from jaxlinrl.envs.simulator import Simulator

if TYPE_CHECKING:
    from gymnax.environments.environment import Environment, EnvParams
    from gymnax.environments.spaces import Space

# gymnax does not say what a step can pay. These hold for the default parameters.
_REWARD_RANGES = {
    "Acrobot-v1": (-1, 0),
    "CartPole-v1": (0, 1),
    "Catch-bsuite": (-1, 1),
    "MountainCar-v0": (-1, 0),
    "Pendulum-v1": (-(math.pi**2 + 6.404), 0),
}
_LIMIT = "max_steps_in_episode"
_MOST_ACTIONS = 1000
_RANDOM_EPISODES = 256
Bounds = tuple[np.ndarray, np.ndarray]
"""The least and the most of each coordinate."""


class Moment(NamedTuple):
    """The simulator's state. Once the episode has ended, it keeps the last one before the end."""

    observation: PyTree
    inner: PyTree
    ended: Array


@contextlib.contextmanager
def _as_written() -> Iterator[None]:
    """JAX's default modes, which gymnax assumes. Its draws are then alike in both precisions."""
    promotion = jax.numpy_dtype_promotion("standard")
    with jax.enable_x64(False), promotion, jax.numpy_rank_promotion("allow"):
        yield


def _narrowed(leaf: Array) -> Array:
    return leaf.astype(jnp.float32) if leaf.dtype == np.float64 else leaf


@dataclasses.dataclass(frozen=True)
class _Task:
    """An environment and its parameters, some of which are sizes. Copies share a compilation."""

    env: "Environment" = dataclasses.field(compare=False)
    params: "EnvParams" = dataclasses.field(compare=False)
    repeat: int
    token: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

    def __call__(self, key: Key, s: Moment | None = None, action: Array | None = None) -> PyTree:
        """A start state; or from `s`, the next state and the mean reward of the repeated steps."""
        if s is None:
            with _as_written():
                seen, inner = self.env.reset(key, self.params)
            return Moment(seen, inner, jnp.bool(False))
        s, action = jax.tree.map(_narrowed, (s, action))

        def once(s: Moment, key: Key) -> tuple[Moment, Array]:
            with _as_written():
                seen, inner, paid, *ends, _ = self.env.step(key, s.inner, action, self.params)
            ended = s.ended | jnp.any(jnp.array(ends, bool))
            kept = jax.tree.map(  # at an end, gymnax gives the start of another episode
                lambda old, new: jnp.where(ended, old, new.astype(old.dtype).reshape(old.shape)),
                (s.observation, s.inner),
                (seen, inner),
            )
            return Moment(kept[0], kept[1], ended), jnp.where(s.ended, 0, as_real(paid).reshape(()))

        s, rewards = lax.scan(once, s, jax.random.split(key, self.repeat))
        return s, rewards.mean()


def make_gymnax(
    name: str, arguments: Mapping[str, object], others: Sequence[str] = ()
) -> "tuple[Environment, EnvParams]":
    """An environment and its parameters. Each argument is for the one or the other.

    `others` are the caller's own options, which an argument may be a mistyping of.
    """
    try:
        import gymnax
    except ImportError as error:
        raise InputError(f"No gymnax ({error}): pip install gymnax.") from None
    check_known("gymnax environment", [name], gymnax.registered_envs)
    with _as_written(), jax.ensure_compile_time_eval():
        env, params = gymnax.make(name)
        sizes = inspect.signature(type(env)).parameters.keys()
        if strange := arguments.keys() - {*sizes, *vars(params)}:
            raise unknown(f"option of {name}:", min(strange), [*others, *sizes, *vars(params)])
        try:
            env, params = gymnax.make(name, **{x: arguments[x] for x in arguments.keys() & sizes})
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"gymnax cannot make {name} with {arguments}: {error}") from None
    for key in (changed := arguments.keys() - sizes):
        real_array(key, arguments[key])
    return env, params.replace(**{key: arguments[key] for key in changed})


def from_gymnax(
    env: "Environment | str",
    features: str | Callable[[Array, PyTree], ArrayLike] = "fourier",
    horizon: int = 20,
    *,
    params: "EnvParams | None" = None,
    repeat: int = 1,
    actions: ArrayLike | None = None,
    rescale: bool | Sequence[float] = False,
    optimum: float | None = None,
    **options: ArrayLike,
) -> Simulator:
    """A gymnax environment, with any wrappers, as a `Simulator` of H stages.

    An episode that ends early absorbs, with no further reward and features of 0. So does one that
    meets a `max_steps_in_episode` that you set. The environment computes in float32, and the agent
    in the run's precision. It needs the `gymnax` extra.

    Args:
        env: The environment, or its name. A wrapper's `reset` and `step` are what is played.
        features: `(stage, observation) -> [m]` or `[A, d]`. Or `"fourier"`, `"radial"` or `"tile"`,
            over the observation space's box; where that has no bounds, over what random play meets.
        horizon: H. Episodes must fit within the environment's own time limit.
        params: The environment's parameters, if not its defaults.
        repeat: A stage holds its action for this many steps, and pays their mean reward, so that H
            can stay small.
        actions: For continuous actions, how many evenly spaced values each coordinate takes. Or a
            list of the actions to offer.
        rescale: The least and most that a step pays, which become 0 and 1. `True` serves for
            Acrobot, CartPole, Catch, MountainCar and Pendulum, without wrappers. If the 0 that is
            paid after an end becomes more, one further feature marks the end.
        optimum: As for `Simulator`, in rescaled rewards.
        **options: Arguments of a feature map that is given by name, `low` and `high` included.

    Returns:
        A `Simulator`, whose regret is sampled with an `optimum`, and otherwise unknown.

    Raises:
        InputError: If gymnax is missing, or an option does not suit the environment.

    Examples:
        Two actions, each with its own block of nine Fourier features:

        >>> jl.envs.from_gymnax("CartPole-v1", horizon=8, repeat=3, dim=9)  # doctest: +SKIP
        Simulator(actions=2, horizon=8, dim=18)
    """
    if isinstance(env, str):
        env, _ = make_gymnax(env, {})
    if not all(hasattr(env, name) for name in ("default_params", "reset", "step", "action_space")):
        raise InputError(f"env must be a gymnax environment or its name, not {type(env).__name__}.")
    horizon, repeat = whole_number("horizon", horizon), whole_number("repeat", repeat)
    with _as_written():
        params = jax.tree.map(own_copy, env.default_params if params is None else params)
        limit, usual = (getattr(x, _LIMIT, math.inf) for x in (params, env.default_params))
        if limit == usual < horizon * repeat:
            mend = f"shorten the horizon, or set its parameter {_LIMIT}={horizon * repeat}"
            raise InputError(f"This environment cuts episodes off after {limit} steps: {mend}.")
        offered = _offered(env.action_space(params), actions)
    task, (low, high) = _Task(env, params, repeat), _reward_range(env, rescale)
    if isinstance(features, str):
        features = _named_map(features, options, lambda: _usual_box(task, offered, horizon))
    elif options or not callable(features):
        raise InputError(
            "features must be fourier, radial or tile, perhaps with options; or else a function "
            f"(stage, observation), without any. Not {features!r} with {list(options)}."
        )
    features = features if isinstance(features, Partial) else Partial(features)
    return Simulator(
        Partial(task),
        Partial(_step, Partial(task), offered, np.array([low, high - low])),
        Partial(_marking_end if low else _until_end, features),
        horizon,
        actions=len(offered),
        optimum=optimum,
    )


def _step(
    task: Partial, offered: Array, scale: Array, key: Key, stage: Index, s: Moment, a: Array
) -> tuple[Moment, Array]:
    following, reward = task(key, s, jnp.asarray(offered)[a])
    return following, (reward - as_real(scale)[0]) / as_real(scale)[1]


def _until_end(features: Partial, stage: Index, s: Moment) -> Array:
    return jnp.where(s.ended, 0, as_real(features(stage, s.observation)))


def _marking_end(features: Partial, stage: Index, s: Moment) -> Array:
    rows = _until_end(features, stage, s)
    return jnp.concatenate([rows, jnp.full((*rows.shape[:-1], 1), as_real(s.ended))], -1)


def _offered(space: "Space", actions: ArrayLike | None) -> RealArray:
    """`[A, ...]`, each action as the environment takes it."""
    if hasattr(space, "n"):
        every = np.arange(space.n, dtype=np.int32)
        chosen = every if actions is None else real_array("actions", actions)
        if chosen.ndim != 1 or not chosen.size or not np.isin(chosen, every).all():
            mend = f"leave out actions=, or list some of them, not {actions!r}"
            raise InputError(f"This environment's actions are 0 to {space.n - 1}: {mend}.")
        return chosen.astype(np.int32)
    if not hasattr(space, "low"):
        raise InputError(f"Actions must be Discrete or a Box, not {type(space).__name__}.")
    if actions is None:
        mend = "give actions=3, say, for that many values of each coordinate, or a list of actions"
        raise InputError(f"This environment's actions are continuous: {mend}.")
    low, high = _bounds(space)
    if np.ndim(actions):
        chosen = real_array("actions", actions)
        chosen = chosen.reshape(len(chosen), -1) if chosen.size else np.zeros((0, 0))
        if chosen.shape[1] != len(low) or not ((low <= chosen) & (chosen <= high)).all():
            raise InputError(f"Each action must lie from {low.tolist()} to {high.tolist()}.")
    else:
        levels = whole_number("actions", actions, least=2)
        if levels ** len(low) > _MOST_ACTIONS or not is_bounded(low, high).all():
            raise InputError(f"actions={levels} makes too large a grid of actions: list them.")
        chosen = np.array(list(itertools.product(*np.linspace(low, high, levels).T)))
    return chosen.reshape(-1, *space.shape).astype(float)


def _bounds(space: "Space") -> list[np.ndarray]:
    ends = (np.asarray(end, float) for end in (space.low, space.high))
    return [np.resize(end, np.prod(space.shape, dtype=int)) for end in ends]


def _reward_range(env: "Environment", rescale: bool | Sequence[float]) -> tuple[float, float]:
    """The rewards that become 0 and 1."""
    wrapped = "_env" in vars(env)  # a wrapper answers to the name of what it wraps
    if rescale is True and (wrapped or getattr(env, "name", None) not in _REWARD_RANGES):
        raise InputError("What this environment can pay is not known: give rescale=[LOW,HIGH].")
    if isinstance(rescale, bool):
        rescale = _REWARD_RANGES[env.name] if rescale else (0, 1)
    ends = np.asarray(rescale)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not 0 < ends[1] - ends[0] < np.inf:
        raise InputError(f"rescale must be true, false or [LOW,HIGH], not {rescale!r}.")
    return float(ends[0]), float(ends[1])


def _named_map(name: str, options: dict[str, ArrayLike], box: Callable[[], Bounds]) -> Partial:
    check_known("features", [name], FEATURE_MAPS)
    accepted = inspect.signature(FEATURE_MAPS[name]).parameters
    check_known(f"option of {name} features:", options, accepted)
    if not {"low", "high"} <= options.keys():
        options = dict(zip(("low", "high"), box(), strict=True)) | options
    return FEATURE_MAPS[name](**options)


def _usual_box(task: _Task, offered: RealArray, horizon: int) -> Bounds:
    """The observation space's bounds; where it has none, ± the most that random play meets."""

    def step(s: Moment, key: Key) -> tuple[Moment, Array]:
        first, second = jax.random.split(key)
        return task(first, s, jax.random.choice(second, offered))[0], flattened(s.observation)

    def episode(key: Key) -> Array:
        first, second = jax.random.split(key)
        return lax.scan(step, task(first), jax.random.split(second, horizon))[1]

    with _as_written(), jax.core.eval_context():
        key, space = jax.random.key(0, impl="threefry2x32"), task.env.observation_space(task.params)
        size = jax.eval_shape(lambda: flattened(task(key).observation)).size
        low, high = _bounds(space) if hasattr(space, "low") else np.zeros((2, 0))
        if len(low) != size:
            low = high = np.zeros(size)
        if (usable := is_bounded(low, high) & (low < high)).all():
            return low, high
        seen = jax.jit(jax.vmap(episode))(jax.random.split(key, _RANDOM_EPISODES))
    # Two digits, so that devices agree.
    reach = np.array([float(f"{x:.2g}") or 1 for x in np.abs(np.asarray(seen)).max((0, 1))])
    return np.where(usable, low, -reach), np.where(usable, high, reach)
