"""UniSOFT (Papini et al. 2021): whether optimal play alone explores every feature."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxlinrl.analysis.stages import DEFAULT_SECONDS, Model, Span, prepare
from jaxlinrl.envs.mdp import MDP


class UniSoft(NamedTuple):
    """What the features φ* of the optimal policy span. It takes the lowest action on ties.

    Attributes:
        holds: Whether, at every stage, they span all the features that any policy reaches.
        eigenvalue: λ: over the stages, the least positive eigenvalue of `E[φ*φ*ᵀ]`; 0 if none is
            positive.
        optimal_ranks: `[H]`, the dimensions that they span.
        ranks: `[H]`, the dimensions that all reachable features span.
        unique: False if that policy meets a tie between unlike features. The theory assumes none.

    Examples:
        One state with a feature for each action, so that optimal play spans only one of two:

        >>> mdp = jl.envs.from_arrays(np.eye(2)[None], [[[1.0], [1.0]]], [[0.2, 0.6]], horizon=2)
        >>> spans = jl.analysis.unisoft(mdp)
        >>> spans.holds, spans.optimal_ranks.tolist(), spans.ranks.tolist()
        (False, [1, 1], [2, 2])
    """

    holds: bool
    eigenvalue: float
    optimal_ranks: np.ndarray
    ranks: np.ndarray
    unique: bool


def unisoft(mdp: MDP, *, seconds: float = DEFAULT_SECONDS) -> UniSoft:
    """Whether the features are UniSOFT (Papini et al. 2021): optimal play alone explores them all.

    That holds if, at every stage, the features that the optimal policy meets span those of all the
    state-actions that some policy reaches.

    Args:
        mdp: A concrete model.
        seconds: The time allowed.

    Returns:
        Whether it holds, with the eigenvalue λ and the ranks behind that.

    Raises:
        InputError: If even least squares at every stage would take longer than `seconds`.

    Examples:
        One state, whose two actions have the same feature but pay 0.2 and 0.6:

        >>> mdp = jl.envs.from_arrays([[[1.0], [1.0]]], [[[1.0], [1.0]]], [[0.2, 0.6]], horizon=2)
        >>> spans = jl.analysis.unisoft(mdp)
        >>> spans.holds, round(spans.eigenvalue, 3)
        (True, 1.0)
    """
    return measure_unisoft(prepare(mdp, seconds)[0])


def measure_unisoft(model: Model) -> UniSoft:
    """`unisoft`, for a prepared model."""
    chances = np.asarray(model.mdp.initial, np.float64).mean(0)
    visited, actions = chances > 0, model.mdp.actions
    optimal_ranks, eigenvalues, unique = [], [], True
    for stage, optimal in zip(model.stages, model.optimal_actions(), strict=True):
        here = np.flatnonzero(visited[stage.states])
        states, features = stage.states[here], stage.features
        rows = here * actions + optimal[states].argmax(1)
        place, action = np.nonzero(optimal[states])
        differences = features[here[place] * actions + action] - features[rows[place]]
        unique &= bool(abs(differences).max() <= model.tolerance)
        # The rank comes from unweighted rows, so that a rarely visited state still counts.
        floor = model.rank_tolerance * stage.span.sizes.max(initial=0)
        taken, roots = features[rows], sparse.diags_array(chances[states] ** 0.5)
        plain, weighted = (Span.of(x, 0, stage.width).sizes for x in (taken, roots @ taken))
        optimal_ranks.append(rank := int((plain > floor).sum()))
        eigenvalues += [float(size**2) for size in np.sort(weighted)[::-1][:rank]]
        mass, marks = np.zeros((2, len(stage.pairs)))
        mass[rows], marks[rows] = chances[states], 1
        chances, visited = stage.transitions.weighted(mass), stage.transitions.weighted(marks) > 0
    ranks = [len(stage.span.sizes) for stage in model.stages]
    least = min(eigenvalues, default=0.0)
    return UniSoft(optimal_ranks == ranks, least, np.array(optimal_ranks), np.array(ranks), unique)
