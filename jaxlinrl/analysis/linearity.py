"""How far a model is from linear: the ζ of Zhang et al. (2024), the I of Zanette et al. (2020)."""

import itertools
import math
import numbers
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxlinrl._base.errors import InputError
from jaxlinrl.analysis.fits import Bounds, Clock, Rows, largest
from jaxlinrl.analysis.stages import DEFAULT_SECONDS, Model, Stage, prepare
from jaxlinrl.envs.mdp import MDP

_STARTS = 8
_MOST_STEPS = 10
_MOST_ASCENT_ENTRIES = 100_000


class Misspecification(NamedTuple):
    """The errors of the best linear model, at the worst stage and state-action.

    Attributes:
        rewards: Bounds on min over θ of max |r − φᵀθ|.
        transitions: Bounds on min over signed measures μ of max ½‖P − φᵀμ‖₁. The last stage's
            transitions do not count.

    Examples:
        One state, whose two actions have the same feature but pay 0.2 and 0.6:

        >>> mdp = jl.envs.from_arrays([[[1.0], [1.0]]], [[[1.0], [1.0]]], [[0.2, 0.6]], horizon=2)
        >>> measured = jl.analysis.misspecification(mdp)
        >>> print(measured.rewards, measured.transitions, measured.zeta)
        0.2 0 0.2
    """

    rewards: Bounds
    transitions: Bounds

    @property
    def zeta(self) -> Bounds:
        """Bounds on ζ, the larger of the two."""
        return largest(self)


def misspecification(mdp: MDP, *, seconds: float = DEFAULT_SECONDS) -> Misspecification:
    """The model's measured ζ: how far its rewards and transitions are from linear in its features.

    ζ = max(min over θ of max |r − φᵀθ|, min over signed μ of max ½‖P − φᵀμ‖₁), at the worst stage.
    It is the ζ of Zhang, Fan, He and Gu (2024), Assumption 3.1, except that transitions count in
    total variation, which is half of their L1 norm. Both parts are linear programs.

    Args:
        mdp: A concrete model.
        seconds: About how long to take at most. Less time gives wider bounds.

    Returns:
        Bounds on both parts, which meet unless a program is too large for `seconds`.

    Raises:
        InputError: If even least squares at every stage would take longer than `seconds`.

    Examples:
        One state, whose two actions have the same feature but pay 0.2 and 0.6:

        >>> mdp = jl.envs.from_arrays([[[1.0], [1.0]]], [[[1.0], [1.0]]], [[0.2, 0.6]], horizon=2)
        >>> print(jl.analysis.misspecification(mdp).zeta)
        0.2
    """
    return measure_zeta(*prepare(mdp, seconds))


def measure_zeta(model: Model, clock: Clock) -> Misspecification:
    """`misspecification`, for a prepared model."""
    horizon, early = model.mdp.horizon, clock.share(0.5)
    rewards = largest(
        model.widest(stage, horizon).reward_fit(early).error for stage in model.stages
    )
    norms = largest(stage.transition_error(clock) for stage in model.stages[:-1])
    return Misspecification(rewards, Bounds(norms.lower / 2, norms.upper / 2))


def inherent_bellman_error(
    mdp: MDP, value_bound: float | None = None, *, seconds: float = DEFAULT_SECONDS
) -> Bounds:
    """I: how far from linear the backup of a linear Q can be, at the worst stage.

    I = max over t, and θ′ with |φᵀθ′| ≤ D at t + 1, of min over θ of max |φᵀθ − 𝒯Q(θ′)|. This is
    Definition 1 of Zanette, Lazaric, Kochenderfer and Brunskill (2020), with no constraint on θ.

    Args:
        mdp: A concrete model.
        value_bound: D, above 0. By default, H.
        seconds: About how long to take at most. Less time gives wider bounds.

    Returns:
        Bounds, as the outer maximum is not a convex problem. The lower is the error of the worst θ′
            that a search finds. The upper is the rewards' error plus D times the transitions' L1
            error.

    Raises:
        InputError: If even least squares at every stage would take longer than `seconds`.

    Examples:
        One state, whose two actions have the same feature but pay 0.2 and 0.6:

        >>> mdp = jl.envs.from_arrays([[[1.0], [1.0]]], [[[1.0], [1.0]]], [[0.2, 0.6]], horizon=2)
        >>> print(jl.analysis.inherent_bellman_error(mdp))
        0.2
    """
    return bound_bellman_error(*prepare(mdp, seconds), checked_bound(mdp, value_bound))


def checked_bound(mdp: MDP, value_bound: float | None) -> float:
    """D."""
    if value_bound is None:
        return float(mdp.horizon)
    if not isinstance(value_bound, numbers.Real) or not 0 < value_bound < math.inf:
        raise InputError(f"value_bound must be a finite number above 0, not {value_bound!r}.")
    return float(value_bound)


def bound_bellman_error(model: Model, clock: Clock, bound: float) -> Bounds:
    """`inherent_bellman_error`, for a prepared model."""
    early = clock.share(0.6)
    # θ' = 0 backs up to the rewards, and is all there is at the last stage.
    lower = max(stage.reward_fit(early).error.lower for stage in model.stages)
    uppers = {
        (stage, following): stage.reward_fit(early).error.upper
        + bound * _visible_error(stage, following, early)
        for stage, following in dict.fromkeys(itertools.pairwise(model.stages))
    }
    upper = max([model.stages[-1].reward_fit(early).error.upper, *uppers.values()])
    random = np.random.default_rng(0)
    for _, (stage, following) in itertools.product(range(_STARTS), uppers):
        if clock.left and not Bounds(lower, uppers[stage, following]).exact:
            direction = random.normal(size=len(following.span.sizes))
            lower = max(lower, _search(stage, following, direction, bound, clock))
    return Bounds(min(lower, upper), upper)


def _visible_error(stage: Stage, following: Stage, clock: Clock) -> float:
    """A bound on the L1 error of the transitions, as far as a linear Q can tell states apart.

    States with the same set of features have the same V, so they merge. Where all features are 0,
    so is V, and the state drops out.
    """
    error = stage.transition_error(clock).upper
    if error == 0 or not clock.left:
        return error
    features = following.features
    if not isinstance(features, np.ndarray):
        # A row is known by its block, and by its entries within that.
        (row, column), width = features.nonzero(), following.width
        blocks = np.zeros((features.shape[0], width + 1))
        blocks[row, column % width], blocks[row, -1] = features.data, column // width
        features = blocks
    kinds: dict[frozenset[bytes], int] = {}
    states, groups = [], []
    by_state = features.reshape(len(following.states), -1, features.shape[1]) + 0.0
    for state, rows in zip(following.states, by_state, strict=True):
        if rows.any():
            states.append(state)
            groups.append(kinds.setdefault(frozenset(map(bytes, rows)), len(kinds)))
    if len(kinds) == len(following.states):
        return error
    if not kinds:
        return 0.0
    left, right, rest = stage.transitions
    merge = sparse.csr_array((np.ones(len(states)), (states, groups)), (rest.shape[1], len(kinds)))
    return min(error, stage.row_error(Rows(left, right @ merge, rest @ merge), clock).upper)


def _search(
    stage: Stage, following: Stage, weights: np.ndarray, bound: float, clock: Clock
) -> float:
    """The largest error found by turns of fitting the backup, and then making that fit worse."""
    best = 0.0
    for step in range(_MOST_STEPS):
        size = np.abs(following.span.basis @ weights).max()
        if size > bound or (step == 0 and size > 0):
            weights = weights * bound / size
        fit = stage.fit(stage.backup(following.greedy_values(weights)), clock)
        if fit.error.lower <= best * (1 + 1e-4):
            return max(best, fit.error.lower)
        best = fit.error.lower
        gains = stage.transitions.weighted(fit.witness)[following.states]
        weights = _ascend(following, gains, weights, bound, clock)
    return best


def _ascend(
    stage: Stage, gains: np.ndarray, weights: np.ndarray, bound: float, clock: Clock
) -> np.ndarray:
    """Weights within the box at which Σ gains(s)·V(s) is no smaller.

    Where the gain is positive V is held to its present action, which understates it. Where the
    gain is negative V is a variable above every action's value. That makes a linear program.
    """
    basis, states = stage.span.basis, len(stage.states)
    (count, rank), stretch = basis.shape, basis.shape[0] ** 0.5
    if rank == 0 or basis.size > _MOST_ASCENT_ENTRIES:
        return weights
    actions, rows = count // states, sparse.csr_array(basis * stretch)
    greedy = np.arange(states) * actions + (basis @ weights).reshape(states, actions).argmax(1)
    capped = np.flatnonzero(gains < -1e-12)
    pairs = (capped[:, None] * actions + np.arange(actions)).ravel()
    caps = sparse.kron(sparse.eye(len(capped)), np.ones((actions, 1)))
    solved = clock.minimize(
        -np.concatenate([np.maximum(gains, 0) @ rows[greedy], gains[capped]]),
        A_ub=sparse.bmat([[rows, None], [-rows, None], [rows[pairs], -caps]]),
        b_ub=np.concatenate([np.full(2 * count, bound), np.zeros(len(pairs))]),
        bounds=(None, None),
    )
    return weights if solved is None else solved.x[:rank] * stretch
