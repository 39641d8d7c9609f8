"""The states of runs in progress, as plain arrays that can be saved and taken up again."""

import dataclasses
import warnings

import jax
import numpy as np

from jaxlinrl.backends.batches import Carry
from jaxlinrl.sweeps.spec.runs import States

# On an MDP with dense features, this agent's state began with the leaves of today's fits.
_UPGRADED = "jaxlinrl.agents.lsvi_ucb.LSVIUCB"
_ROOT_AXES = 4  # [runs, H, d, d], or more. Today's first leaf is λ.


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def capture(carry: Carry, runs: range, points: np.ndarray) -> States:
    """The states of a batch's runs, without its padding."""
    bits = [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(carry)]
    return States(runs, points, [np.asarray(leaf)[: len(runs)] for leaf in bits])


def restore(
    fresh: Carry, agents: object, runs: range, points: np.ndarray, saved: list[States]
) -> Carry:
    """A batch that has just started, with each run moved to the furthest state saved for it.

    A state saved for fewer episodes may have smaller arrays, which fill the leading corner.
    """
    structure = jax.tree.structure(fresh)
    width = len(fresh.tally.played)
    leaves = [leaf.copy() for leaf in capture(fresh, range(width), points).leaves]
    now = jax.tree.unflatten(structure, leaves)
    for each in saved:
        states = _upgraded(each, agents, now, runs)
        if not _fit(states.leaves, leaves, now):
            warnings.warn(
                "The saved states do not fit the agent's state, which has changed or depends on "
                "the number of episodes, so those runs are played again from the start.",
                stacklevel=1,
            )
            continue
        old = jax.tree.unflatten(structure, states.leaves)
        shared = np.arange(max(runs.start, states.runs.start), min(runs.stop, states.runs.stop))
        ahead = old.tally.played[shared - states.runs.start] > now.tally.played[shared - runs.start]
        rows, lanes = shared[ahead] - states.runs.start, shared[ahead] - runs.start
        old = _with_points(old, states.points, points)
        for leaf, source in zip(leaves, jax.tree.leaves(old), strict=True):
            leaf[(lanes, *map(slice, source.shape[1:]))] = source[rows]
    restored: Carry = jax.tree.map(_with_keys, now, fresh)
    return restored


def _fit(saved: list[np.ndarray], leaves: list[np.ndarray], now: Carry) -> bool:
    """Whether saved leaves can stand for those of `now`. The report points may differ."""
    curves = {id(leaf) for leaf in jax.tree.leaves((now.tally.curve, now.probed))}
    return len(saved) == len(leaves) and all(
        (old.dtype, old.ndim) == (new.dtype, new.ndim)
        and np.less_equal(old.shape, new.shape)[1 + (id(new) in curves) :].all()
        for old, new in zip(saved, leaves, strict=True)
    )


def _with_keys(bits: jax.Array, like: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(like)) if _is_key(like) else bits


def _with_points(carry: Carry, old: np.ndarray, new: np.ndarray) -> Carry:
    """The runs as if they had reported at the `new` points, of which they have skipped none."""
    tally, slots = carry.tally, np.append(np.searchsorted(old, new), len(old))
    curve, probed = jax.tree.map(lambda rows: rows[:, slots], (tally.curve, carry.probed))
    reported = np.searchsorted(new, tally.played, side="right").astype(np.int32)
    return Carry(carry.state, tally._replace(curve=curve, reported=reported), probed)  # type: ignore[arg-type]


def _upgraded(states: States, agents: object, fresh: Carry, runs: range) -> States:
    """LSVI-UCB's states from before 0.3, in the layout of a regression. Others are unchanged.

    `fresh` is the batch of these agents' `runs`. It supplies each run's design, which is the same
    in every version, and a memo that asks for a whole plan. Other runs' states are never read.
    """
    first, kind = states.leaves[0], type(agents)
    if f"{kind.__module__}.{kind.__name__}" != _UPGRADED or first.ndim < _ROOT_AXES:
        return states
    if type(fresh.state.fits).__name__ != "DenseFits" or first.shape[1] == 1:
        return states
    fits, fits_tree = jax.tree.flatten(fresh.state.fits)
    rest, rest_tree = jax.tree.flatten(fresh._replace(state=None))
    if len(states.leaves) < len(fits) + len(rest):
        return states
    old = jax.tree.unflatten(rest_tree, states.leaves[-len(rest) :])
    fitted = jax.tree.unflatten(fits_tree, states.leaves[: len(fits)])
    lanes = np.clip(np.array(states.runs) - runs.start, 0, len(runs) - 1)
    state = jax.tree.map(lambda leaf: leaf[lanes], dataclasses.replace(fresh.state, fits=None))
    if state.memo is not None:  # even if a newer state has been restored already
        memo = state.memo._replace(outdated=np.ones(len(lanes), bool))
        state = dataclasses.replace(state, memo=memo)
    state = dataclasses.replace(state, episodes=old.tally.played, fits=fitted)
    return states._replace(leaves=jax.tree.leaves(old._replace(state=state)))
