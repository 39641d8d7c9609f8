"""Spaces of models to search. Each maps any vector of `size` numbers, and ζ, to a model.

A standard normal vector gives an ordinary model, and entries past ±2 give extreme ones.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import HIGHEST, as_real, cast_floats, project, real
from jaxlinrl._base.parameters import check_parameters, parameter
from jaxlinrl._base.types import Shape
from jaxlinrl.envs.checks import check_zeta
from jaxlinrl.envs.families.base import assemble, check_gap
from jaxlinrl.envs.families.perturbed import TARGETS, Perturbed, jump_shape, moved
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.transitions import Dense

_SHARPNESS = 2.0
Tables = tuple[Array, Array]
"""Rewards and transitions."""


def _parts(vector: ArrayLike, shapes: list[Shape]) -> list[Array]:
    """The vector, cut into arrays of these shapes."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    if np.shape(vector) != (ends[-1],):
        raise InputError(
            f"This space takes a vector of its size, {ends[-1]:,}, not shape {np.shape(vector)}."
        )
    pieces = jnp.split(as_real(vector), ends[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _simplex(logits: Array) -> Array:
    return jax.nn.softmax(_SHARPNESS * logits)


@dataclasses.dataclass(frozen=True)
class LinearSpace:
    """Linear MDPs with simplex features and any error of up to ζ, as a space for `search`.

    A vector sets φ, μ_h, θ_h, a shift u in [−1, 1] of each reward, and a distribution q of next
    states for each pair. Then r = clip(φθ + ζ·u, 0, 1) and P = (1 − ζ)·φμ + ζ·q. Starts are
    uniform.

    Args:
        states: S.
        actions: A.
        horizon: H. 1 gives bandits.
        dim: d.
        gap: If set, the best action of every state leads by at least this, at any ζ. It is at
            most 0.5, and needs A ≥ 2 and d ≥ 2.
        misspecify: What ζ perturbs: `"rewards"`, `"transitions"` or `"both"`.
        reward_noise: The standard deviation of Gaussian noise on observed rewards.

    Examples:
        >>> space = jl.envs.LinearSpace()
        >>> mdp = space(np.zeros(space.size), 0.25)
        >>> space.size, mdp, np.unique(mdp.rewards).tolist()
        (328, MDP(states=4, actions=5, horizon=2, dim=8), [0.5])
    """

    states: int = parameter(4, "number of states, S", at_least=1)
    actions: int = parameter(5, "number of actions, A", at_least=1)
    horizon: int = parameter(2, "number of stages, H", at_least=1)
    dim: int = parameter(8, "number of features, d", at_least=1)
    gap: float | None = parameter(None, "least gap at any ζ, if set", above=0, at_most=0.5)
    misspecify: str = parameter("both", "what ζ perturbs", choices=TARGETS)
    reward_noise: float = parameter(0.0, "standard deviation of observed rewards", at_least=0)

    def __post_init__(self) -> None:
        check_parameters(self)
        check_gap(self.gap, self.actions, self.dim)
        pairs = self.horizon * self.states * self.actions
        check_model_size(repr(self), pairs * (self.dim + self.states))

    @property
    def size(self) -> int:
        """The length of its vectors."""
        return sum(map(math.prod, self._shapes()))

    def __call__(self, vector: ArrayLike, zeta: ArrayLike) -> MDP:
        """The model at one point of the space. It works under `jit` and `vmap`.

        Args:
            vector: `[size]`, any numbers. A standard normal vector gives an ordinary model, and
                entries past ±2 give extreme ones.
            zeta: ζ, one number in [0, 1].

        Returns:
            The model, in the caller's precision.
        """
        check_zeta(zeta)
        mdp: MDP = _linear(self, as_real(zeta), *_parts(vector, self._shapes()))
        return mdp

    def _shapes(self) -> list[Shape]:
        """Where the last stage leads makes no difference, so it has no μ or q."""
        pairs, early = (self.states, self.actions), self.horizon - 1
        return [
            (*pairs, self.dim),
            (early, self.dim, self.states),
            (self.horizon, self.dim),
            (self.horizon, *pairs),
            (early, *pairs, self.states),
        ]


@jax.jit(static_argnums=0)
def _linear(space: LinearSpace, zeta: Array, *parts: Array) -> MDP:
    features, theta, shifts = _simplex(parts[0]), (1 + jnp.tanh(parts[2])) / 2, jnp.tanh(parts[3])
    anchors, detours = (
        _simplex(jnp.pad(x, [(0, 1)] + [(0, 0)] * (x.ndim - 1))) for x in (parts[1], parts[4])
    )
    if space.gap is not None:
        anchors = anchors.at[:, 1].set(anchors[:, 0])
        theta = theta.at[:, 0].set(1).at[:, 1].set(0)
    chance = zeta * float(space.misspecify != "rewards")
    anchors *= 1 - chance
    rewards = jnp.einsum("sad,hd->hsa", features, theta, precision=HIGHEST)
    rewards = jnp.clip(rewards + zeta * float(space.misspecify != "transitions") * shifts, 0, 1)
    moves = jnp.einsum("sad,hdt->hsat", features, anchors, precision=HIGHEST) + chance * detours
    features = features[None]
    if space.gap is not None:
        corners = theta, anchors + chance / space.states
        features, rewards, moves = _keep_apart(features[0], (rewards, moves), corners, space.gap)
    return assemble(features, rewards, Dense(moves), space.horizon, space.reward_noise)


def _keep_apart(features: Array, pairs: Tables, corners: Tables, gap: float) -> tuple[Array, ...]:
    """Features, rewards and transitions under which each best action leads by `gap` or more.

    `pairs` and `corners` are the rewards and transitions of the state-actions, and of the d unit
    features. Two corners share their transitions and pay 1 and 0, so their values span at least 1.
    A pair that is mixed with a corner reaches any value needed, and is no further from linear.
    """

    def step(values: Array, stage: tuple[Tables, Tables]) -> tuple[Array, tuple[Array, ...]]:
        (rewards, moves), (pays, leads) = stage
        q, ends = rewards + project(moves, values), pays + project(leads, values)
        top = jnp.maximum(q.max(-1, keepdims=True), ends.min() + gap)
        best = jnp.arange(q.shape[1])[None] == q.argmax(-1, keepdims=True)
        wanted = jnp.where(best, top, jnp.minimum(q, top - gap))
        corner = jnp.where(wanted > q, ends.argmax(), ends.argmin())
        share = jnp.clip((wanted - q) / jnp.where(ends[corner] == q, 1, ends[corner] - q), 0, 1)
        unit, each = jax.nn.one_hot(corner, len(ends), dtype=real()), share[..., None]
        return top[:, 0], (
            (1 - each) * features + each * unit,
            (1 - share) * rewards + share * pays[corner],
            (1 - each) * moves + each * leads[corner],
        )

    return lax.scan(step, jnp.zeros(len(features), real()), (pairs, corners), reverse=True)[1]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Perturbations:
    """All that a `Perturbed` family can draw. The vector chooses each shift and each jump."""

    family: Perturbed

    @property
    def size(self) -> int:
        """The length of its vectors."""
        return sum(map(math.prod, self._shapes()))

    def __call__(self, vector: ArrayLike, zeta: ArrayLike) -> MDP:
        shifts, places = _parts(vector, self._shapes())

        def pick(counts: Array) -> Array:
            place = jax.scipy.special.ndtr(places) * as_real(counts)
            return jnp.minimum(place.astype(jnp.int32), counts - 1)

        mdp = cast_floats(self.family.mdp)
        return moved(mdp, as_real(zeta), self.family.misspecify, jnp.tanh(shifts), pick)

    def _shapes(self) -> list[Shape]:
        mdp, target = self.family.mdp, self.family.misspecify
        return [
            (0,) if target == "transitions" else mdp.stage_rewards.shape,
            (0,) if target == "rewards" or mdp.horizon == 1 else jump_shape(mdp),
        ]
