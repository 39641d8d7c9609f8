"""Turning a fixed model into a family, by perturbing it."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.numerics import as_real, cast_floats
from jaxlinrl._base.parameters import check_parameters, parameter
from jaxlinrl._base.types import Key
from jaxlinrl.envs.checks import check_zeta
from jaxlinrl.envs.families import sampling
from jaxlinrl.envs.matrices import stored_stages
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.planning import reachable
from jaxlinrl.envs.transitions import Dense, Sparse, TransitionForm

TARGETS = ("both", "rewards", "transitions")
Pick = Callable[[Array], Array]
"""From the number of states `[T, 1]` that a jump may reach, to each jump's place among them."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Perturbed:
    """A fixed model as a family: moved at random by up to ζ, and at ζ = 0 the model itself.

    Each mean reward moves by ζ·U[−1, 1]. It is clipped to the least interval that holds [0, 1] and
    the model's rewards, or to what a Bernoulli reward can pay. With probability ζ, each
    state-action jumps to a state of its own, drawn from those that the model can reach. Lists of
    successors gain a slot for it. What does not depend on the stage still does not.

    ζ is the distance from `mdp`. It bounds the distance from a linear MDP only if `mdp` is one.
    With one-hot features the perturbed model is still exactly linear.

    Args:
        mdp: The base model. The family is a pytree, and these arrays are its data.
        misspecify: What ζ perturbs: `"rewards"`, `"transitions"` or `"both"`.

    Examples:
        >>> arms = jl.envs.from_arrays(np.eye(3), rewards=[0.5, 0.5, 0.5])
        >>> moved = jl.envs.Perturbed(arms)(jax.random.key(0), 0.1)
        >>> [0 < abs(mean - 0.5) <= 0.1 for mean in moved.rewards.ravel().tolist()]
        [True, True, True]
    """

    mdp: MDP
    misspecify: str = parameter("both", "what ζ perturbs", static=True, choices=TARGETS)

    def __post_init__(self) -> None:
        check_parameters(self)
        if not isinstance(self.mdp, MDP):
            raise InputError(f"Perturbed takes one MDP, not {type(self.mdp).__name__}.")

    def __call__(self, key: Key, zeta: ArrayLike) -> MDP:
        """Draws one model. It works under `jit` and `vmap`.

        Args:
            key: A random key. It gives the same shifts and jumps at any ζ and precision.
            zeta: ζ, one number in [0, 1].

        Returns:
            The model, in the caller's precision.
        """
        check_zeta(zeta)
        return perturb(cast_floats(self.mdp), key, as_real(zeta), self.misspecify)


def _perturb(mdp: MDP, key: Key, zeta: Array, misspecify: str = "both") -> MDP:
    reward_key, jump_key = jax.random.split(key)
    shifts = 2 * sampling.uniform(reward_key, mdp.stage_rewards.shape) - 1
    pick = functools.partial(sampling.integers, jump_key, jump_shape(mdp))
    return moved(mdp, zeta, misspecify, shifts, pick)


perturb: Callable[..., MDP] = jax.jit(_perturb, static_argnames="misspecify")
"""The draw of `Perturbed`, for a model in the working precision."""


def jump_shape(mdp: MDP) -> tuple[int, int]:
    """That of the choice of a jump for each stage and state-action."""
    return stored_stages(mdp.transitions), mdp.states * mdp.actions


def moved(mdp: MDP, zeta: Array, misspecify: str, shifts: Array, pick: Pick) -> MDP:
    """A model with ζ·`shifts` added to its rewards, and jumps that `pick(counts)` chooses."""
    rewards, moves = mdp.stage_rewards, mdp.transitions
    if misspecify != "transitions":
        most = jnp.maximum(rewards.max(), 1) if mdp.prizes is None else mdp.prizes[:, None, None]
        rewards = jnp.clip(rewards + zeta * shifts, jnp.minimum(rewards.min(), 0), most)
    if misspecify != "rewards" and mdp.horizon > 1:
        moves = _with_jumps(mdp, pick, zeta)
    return dataclasses.replace(mdp, stage_rewards=rewards, transitions=moves)


def _with_jumps(mdp: MDP, pick: Pick, zeta: Array) -> TransitionForm:
    moves = mdp.transitions
    visited = reachable(mdp)
    # Rolling sends the last stage to the start states. Where it leads makes no difference.
    allowed = jnp.roll(visited, -1, 0) if stored_stages(moves) > 1 else visited.any(0)[None]
    picks = pick(allowed.sum(-1, dtype=jnp.int32)[:, None])
    jumps = jnp.take_along_axis(jnp.argsort(~allowed, axis=-1), picks, -1)
    jumps = jumps.astype(jnp.int32).reshape(-1, mdp.states, mdp.actions)
    if isinstance(moves, Dense):
        masses = as_real(jax.nn.one_hot(jumps, mdp.states))
        return Dense((1 - zeta) * moves.probabilities + zeta * masses)
    if isinstance(moves, Sparse):
        return _listed_with(moves, jumps[..., None], zeta)
    # The factored form holds one jump per state-action, so jumps in use keep their targets.
    return moves._replace(
        jumps=jnp.where(moves.zeta > 0, moves.jumps, jumps),
        zeta=moves.zeta + zeta * (1 - moves.zeta),
    )


def _listed_with(moves: Sparse, jumps: Array, zeta: Array) -> Sparse:
    """Lists with a slot for the jump. Its ζ joins any chance that its state has, as in a table."""
    slots = jnp.arange(moves.successors.shape[-1] + 1, dtype=jnp.int32).reshape(1, 1, 1, -1)
    first, new = (
        before.sum(-1, jnp.int32, keepdims=True)
        for before in (moves.successors < jumps, moves.successors <= jumps)
    )

    def widened(lists: Array, value: ArrayLike) -> Array:
        early, late = (jnp.pad(lists, [(0, 0)] * 3 + [ends]) for ends in ((0, 1), (1, 0)))
        return jnp.where(slots == new, value, jnp.where(slots < new, early, late))

    chances = (1 - zeta) * widened(moves.probabilities, 0) + zeta * as_real(slots == first)
    return Sparse(widened(moves.successors, jumps), chances)
