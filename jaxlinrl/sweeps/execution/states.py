"""The states of runs in progress, as plain arrays that can be saved and taken up again."""

import warnings
from typing import Any

import jax
import numpy as np

from jaxlinrl.backends.batches import Carry
from jaxlinrl.sweeps.execution.earlier_states import upgraded
from jaxlinrl.sweeps.spec.products import States


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def capture(progress: Carry, runs: range, points: np.ndarray) -> States:
    """The states of a batch's runs, without its padding."""
    bits = [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(progress)]
    return States(runs, points, [np.asarray(leaf)[: len(runs)] for leaf in bits])


def restore(
    fresh: Carry, agents: Any, runs: range, points: np.ndarray, saved: list[States]
) -> Carry:
    """A batch that has just started, with each run moved to the furthest state saved for it.

    A state saved for fewer episodes may have smaller arrays, which fill the leading corner.
    """
    structure = jax.tree.structure(fresh)
    width = len(fresh.tally.played)
    leaves = [leaf.copy() for leaf in capture(fresh, range(width), points).leaves]
    now = jax.tree.unflatten(structure, leaves)
    for each in saved:
        states = upgraded(each, agents, now, runs)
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
    return jax.tree.map(_with_keys, now, fresh)


def _fit(saved: list[np.ndarray], leaves: list[np.ndarray], now: Carry) -> bool:
    """Whether saved leaves can stand for those of `now`. The report points may differ."""
    curves = {id(leaf) for leaf in jax.tree.leaves((now.tally.curve, now.probed))}
    return len(saved) == len(leaves) and all(
        (old.dtype, old.ndim) == (new.dtype, new.ndim)
        and np.less_equal(old.shape, new.shape)[1 + (id(new) in curves) :].all()
        for old, new in zip(saved, leaves, strict=True)
    )


def _with_keys(bits: Any, like: Any) -> Any:
    return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(like)) if _is_key(like) else bits


def _with_points(progress: Carry, old: np.ndarray, new: np.ndarray) -> Carry:
    """The runs as if they had reported at the `new` points, of which they have skipped none."""
    tally, slots = progress.tally, np.append(np.searchsorted(old, new), len(old))
    curve, probed = jax.tree.map(lambda rows: rows[:, slots], (tally.curve, progress.probed))
    reported = np.searchsorted(new, tally.played, side="right").astype(np.int32)
    return Carry(progress.state, tally._replace(curve=curve, reported=reported), probed)  # type: ignore[arg-type]
