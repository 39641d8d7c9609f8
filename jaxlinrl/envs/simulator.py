"""The model type for states that cannot be listed."""

import copy
import math
import numbers
from collections.abc import Callable, Hashable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.numerics import as_real, cast_floats, is_traced
from jaxlinrl._base.types import Key, PyTree, Tree
from jaxlinrl.envs.inputs import own_copy

_SIGNATURES = {
    "reset": "reset(key)",
    "step": "step(key, stage, s, a)",
    "features": "features(stage, s)",
    "means": "means(s)",
}
_DATA = (*_SIGNATURES, "optimum")
_STATIC = ("horizon", "actions", "dim", "blocks", "origin", "_widened")


class Simulator:
    """A model made of pure JAX functions, for states that cannot be listed.

    A state is any pytree of arrays. It keeps what `step` gives it: if `reset` gives an integer and
    `step` a float, both are floats. The simulator is a pytree too. A function may be a
    `jax.tree_util.Partial`, whose arrays are then data: new values of them compile nothing.

    Args:
        reset: `(key) -> s`, the start state.
        step: `(key, stage, s, a) -> (next s, reward)`. An episode that ends early must absorb.
        features: `(stage, s) -> [A, d]`, with norms at most 1. Or `[m]`, features of the state
            alone: each action then gets its own block of them, never written out, and d is A·m.
        horizon: H.
        actions: A, which is needed for features of the state alone.
        means: For a bandit, `(s) -> [A]` mean rewards. Regret is then exact.
        optimum: The best policy's expected return. Regret is then sampled: this, less each
            episode's return. With neither, regret is NaN and runs give their `returns`.

    Attributes:
        dim: d.
        blocks: A if each action has its own block of features, and otherwise 1.
        origin: The name and options that a command or an experiment file made it from, as JSON.

    Raises:
        InputError: If a function cannot be traced, or returns the wrong shapes.

    Examples:
        >>> walk = jl.envs.Simulator(
        ...     lambda key: jax.random.normal(key),
        ...     lambda key, stage, s, a: (jnp.where(a == 0, s - 0.5, s + 0.5), jnp.exp(-s * s)),
        ...     lambda stage, s: jnp.array([jnp.cos(s), jnp.sin(s)]),
        ...     horizon=5,
        ...     actions=2,
        ... )
        >>> walk, walk.regret_kind
        (Simulator(actions=2, horizon=5, dim=4), 'unknown')
    """

    states = None
    noise_scale = 0.0
    actions = dim = blocks = 0  # until the functions have been traced
    origin: str | None = None
    _widened: tuple[tuple[int, type], ...] = ()
    """The leaves of the state that `reset` gives too narrow for `step`, and the type of each."""

    def __init__(
        self,
        reset: Callable[[Key], Tree],
        step: Callable[[Key, Array, Tree, Array], tuple[Tree, ArrayLike]],
        features: Callable[[Array, Tree], ArrayLike],
        horizon: int,
        *,
        actions: int | None = None,
        means: Callable[[Tree], ArrayLike] | None = None,
        optimum: float | Array | None = None,
    ) -> None:
        self.reset, self.step = _as_pytree("reset", reset), _as_pytree("step", step)
        self.features = _as_pytree("features", features)
        self.means = None if means is None else _as_pytree("means", means)
        self.optimum = optimum
        self.horizon = whole_number("horizon", horizon)
        if means is not None and (self.horizon > 1 or optimum is not None):
            raise InputError("means= is for a bandit, with horizon=1 and no optimum=.")
        if optimum is not None and not is_traced(optimum):
            number = np.asarray(optimum).tolist()
            if not isinstance(number, numbers.Real) or not math.isfinite(number):
                raise InputError(f"optimum must be one finite number, not {optimum!r}.")
            self.optimum = float(number)
        self.actions, self.dim, self.blocks = self._sizes(actions)
        while narrow := self._too_narrow():
            self._widened += narrow

    @property
    def regret_kind(self) -> str:
        """`exact` with `means`, `sampled` with an `optimum`, and otherwise `unknown`."""
        if self.means is not None:
            return "exact"
        return "unknown" if self.optimum is None else "sampled"

    def begin(self, key: Key) -> PyTree:
        """`reset`, as a run calls it.

        Args:
            key: A random key.

        Returns:
            A start state, whose types hold what `step` gives. Floats have the run's precision.
        """
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, self.reset(key)))
        types = dict(enumerate(leaf.dtype for leaf in leaves)) | dict(self._widened)
        return cast_floats(jax.tree.unflatten(structure, map(jnp.astype, leaves, types.values())))

    def move(self, key: Key, stage: ArrayLike, s: Tree, a: Array) -> tuple[Tree, Array]:
        """`step`, as a run calls it.

        Args:
            key: A random key.
            stage: The stage, from 0.
            s: A state from `begin` or `move`.
            a: The action, an int32.

        Returns:
            The next state, with the types of `s`, and the reward.
        """
        following, reward = self.step(key, jnp.int32(stage), s, a)
        following = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), following, s)
        return following, as_real(reward)

    def changed(self, **parts: object) -> "Simulator":
        """A copy with some parts replaced. They are not checked.

        Args:
            **parts: Other `Partial` functions of the same shapes, an `optimum`, or an `origin`.
        """
        other = copy.copy(self)
        vars(other).update(parts)
        return other

    def arguments(self) -> dict[str, tuple[PyTree, ...]]:
        """The shapes and types of what each function is called with, by the function's name."""
        key, number = jax.eval_shape(jax.random.key, 0), jax.ShapeDtypeStruct((), np.int32)
        s = _shapes("reset", Partial(Simulator.begin, self), key)
        shapes = {"reset": (key,), "step": (key, number, s, number), "features": (number, s)}
        return shapes | ({} if self.means is None else {"means": (s,)})

    def _too_narrow(self) -> tuple[tuple[int, type], ...]:
        """The leaves of the state whose types would truncate what `step` gives, with wider ones."""
        given = self.arguments()["step"]
        if all(jnp.issubdtype(x.dtype, jnp.floating) for x in jax.tree.leaves(given[2])):
            return ()
        before, after = map(jax.tree.leaves, (given[2], _shapes("step", self.step, *given)[0]))
        wider = (_wider(old.dtype, new.dtype) for old, new in zip(before, after, strict=True))
        return tuple((place, kind) for place, kind in enumerate(wider) if kind)

    def _sizes(self, actions: int | None) -> tuple[int, int, int]:
        given = self.arguments()
        stepped = _shapes("step", self.step, *given["step"])
        if not isinstance(stepped, tuple | list) or len(stepped) != 2 or np.shape(stepped[1]):
            raise InputError("step must return a pair: the next state, and one reward.")
        before, after = (jax.tree.map(np.shape, s) for s in (given["step"][2], stepped[0]))
        if repr(before) != repr(after):
            raise InputError(f"step must keep the shapes of reset's state, {before}, not {after}.")
        shape = _shapes("features", Partial(_as_array, self.features), *given["features"]).shape
        if len(shape) not in (1, 2) or 0 in shape:
            raise InputError(f"features must return an array [A, d] or [m], not {list(shape)}.")
        if len(shape) == 1 and actions is None:
            raise InputError("These features are of the state alone: give actions= too.")
        count = shape[0] if actions is None else whole_number("actions", actions)
        if len(shape) == 2 and count != shape[0]:
            raise InputError(f"features has {shape[0]} rows, not one for each of {count} actions.")
        if self.means is not None:
            means = _shapes("means", Partial(_as_array, self.means), *given["means"])
            if means.shape != (count,):
                raise InputError(f"means must return [{count}], not {list(means.shape)}.")
        blocks = count if len(shape) == 1 else 1
        return count, blocks * shape[-1], blocks

    def __repr__(self) -> str:
        return f"Simulator(actions={self.actions}, horizon={self.horizon}, dim={self.dim})"


def _flatten(model: Simulator) -> tuple[tuple[object, ...], tuple[object, ...]]:
    data, static = (tuple(getattr(model, name) for name in names) for names in (_DATA, _STATIC))
    return data, static


def _unflatten(static: Iterable[object], data: Iterable[object]) -> Simulator:
    model = object.__new__(Simulator)
    vars(model).update(zip(_DATA + _STATIC, (*data, *static), strict=True))
    return model


jax.tree_util.register_pytree_node(Simulator, _flatten, _unflatten)


def _wider(held: np.dtype, given: np.dtype) -> type | None:
    if jnp.issubdtype(given, jnp.floating):
        return None if jnp.issubdtype(held, jnp.floating) else float
    short = jnp.issubdtype(given, jnp.integer) and held.kind in "biu" and held.itemsize < 4
    return np.int32 if short and not np.can_cast(given, held) else None


def _as_pytree(name: str, function: object) -> Partial:
    if not callable(function):
        raise InputError(f"{name} must be a function, {_SIGNATURES[name]}, not {function!r}.")
    if isinstance(function, Partial):
        copied: Partial = jax.tree.map(own_copy, function)
        return copied
    return Partial(function if isinstance(function, Hashable) else function.__call__)


def _as_array(function: Partial, *arguments: object) -> Array:
    return as_real(function(*arguments))


def _shapes(name: str, function: Partial, *arguments: object) -> PyTree:
    try:
        return jax.eval_shape(lambda function, *given: function(*given), function, *arguments)
    except (TypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"{_SIGNATURES[name]} must work under jax.jit, where its arguments are traced, and "
            f"return arrays: write it with jax.numpy. {str(error).splitlines()[0]}"
        ) from error
