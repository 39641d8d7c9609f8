"""How near to linear the action values are: the optimal ones, and those of given policies."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.given import real_array
from jaxlinrl.analysis.fits import Bounds, Clock, largest
from jaxlinrl.analysis.stages import DEFAULT_SECONDS, Model, prepare
from jaxlinrl.envs.mdp import MDP


class Approximant(NamedTuple):
    """The best running approximant of Zanette et al. (2020), Definition 4.

    Attributes:
        theta: `[H, d]`, each stage's best fit in the maximum norm of the backup of the next one's.
        residuals: `[H]`, the errors of those fits.
        errors: `[H]`, `max |Q* − φᵀθ*|`. By their Lemma 6, each is at most the sum of the residuals
            from its stage on.
        exact: False if some fit was cut short, and is not the best. Lemma 6's bound still holds.

    Examples:
        One state, whose two actions have the same feature but pay 0.2 and 0.6:

        >>> mdp = jl.envs.from_arrays([[[1.0], [1.0]]], [[[1.0], [1.0]]], [[0.2, 0.6]], horizon=2)
        >>> fit = jl.analysis.best_approximant(mdp)
        >>> fit.residuals.round(3).tolist(), fit.errors.round(3).tolist()
        ([0.2, 0.2], [0.4, 0.2])
    """

    theta: np.ndarray
    residuals: np.ndarray
    errors: np.ndarray
    exact: bool


def best_approximant(mdp: MDP, *, seconds: float = DEFAULT_SECONDS) -> Approximant:
    """What least-squares value iteration would tend to, if it fitted in the maximum norm.

    From the last stage back, `θ*[t]` minimises `max |φᵀθ − 𝒯Q(θ*[t + 1])|`. This is Definition 4 of
    Zanette et al. (2020), with no constraint on θ.

    Args:
        mdp: A concrete model.
        seconds: About how long to take at most. A fit that is cut short gives way to a cheaper one.

    Returns:
        The parameters, their residuals and their errors.

    Raises:
        InputError: If even least squares at every stage would take longer than `seconds`.

    Examples:
        One state, whose two actions have the same feature but pay 0.2 and 0.6:

        >>> mdp = jl.envs.from_arrays([[[1.0], [1.0]]], [[[1.0], [1.0]]], [[0.2, 0.6]], horizon=2)
        >>> jl.analysis.best_approximant(mdp).theta.round(3).tolist()
        [[0.8], [0.4]]
    """
    return run_approximant(*prepare(mdp, seconds))


def run_approximant(model: Model, clock: Clock) -> Approximant:
    """`best_approximant`, for a prepared model."""
    horizon, values, exact = model.mdp.horizon, np.zeros(model.mdp.states), True
    theta, (residuals, errors) = np.zeros((horizon, model.mdp.dim)), np.zeros((2, horizon))
    for index, stage in reversed(list(enumerate(model.stages))):
        fit, span = stage.fit(stage.backup(values), clock), stage.span
        optimal = model.q[index].ravel()[stage.pairs]
        error = np.abs(optimal - span.basis @ fit.weights).max()
        rounding = horizon * model.tolerance * max(1, np.abs(optimal).max())
        theta[index] = (fit.weights / span.sizes) @ span.directions
        residuals[index], errors[index] = fit.error.upper, error if error > rounding else 0
        values, exact = stage.greedy_values(fit.weights), exact and fit.error.exact
    return Approximant(theta, residuals, errors, exact)


def policy_value_error(mdp: MDP, policy: ArrayLike, *, seconds: float = DEFAULT_SECONDS) -> Bounds:
    """How far a policy's Q is from linear: min over θ of max |Q^π − φᵀθ|, at the worst stage.

    Args:
        mdp: A concrete model.
        policy: Whole numbers `[S]` or `[H, S]`, which are actions; or floats `[S, A]` or
            `[H, S, A]`, which are their probabilities.
        seconds: About how long to take at most. Less time gives wider bounds.

    Returns:
        Bounds on the error, which meet unless time runs out.

    Raises:
        InputError: If `policy` is none of those, or if even least squares at every stage would take
            longer than `seconds`.

    Examples:
        One state, whose two actions have the same feature but pay 0.2 and 0.6:

        >>> mdp = jl.envs.from_arrays([[[1.0], [1.0]]], [[[1.0], [1.0]]], [[0.2, 0.6]], horizon=2)
        >>> print(jl.analysis.policy_value_error(mdp, [[0.5, 0.5]]))
        0.2
    """
    model, clock = prepare(mdp, seconds)
    return measure_policy(model, clock, checked_policy(mdp, policy))


def checked_policy(mdp: MDP, policy: ArrayLike) -> np.ndarray:
    """A policy as `[H, S]` actions or `[H, S, A]` probabilities."""
    policy = np.asarray(real_array("policy", policy))
    random = policy.dtype.kind == "f"
    shape = (mdp.horizon, mdp.states, *([mdp.actions] if random else []))
    if policy.shape not in (shape, shape[1:]):
        raise InputError(
            f"A policy of {'probabilities' if random else 'whole-number actions'} must have shape "
            f"{list(shape[1:])} or {list(shape)}, not {list(policy.shape)}."
        )
    if random and not ((policy >= 0).all() and np.allclose(policy.sum(-1), 1, atol=1e-5)):
        raise InputError("Each state's action probabilities must be 0 or more, and sum to 1.")
    if not random and not 0 <= policy.min() <= policy.max() < mdp.actions:
        raise InputError(f"A policy's actions must be from 0 to {mdp.actions - 1}.")
    return np.broadcast_to(policy.astype(float if random else int), shape)


def measure_policy(model: Model, clock: Clock, policy: np.ndarray) -> Bounds:
    """`policy_value_error`, for a prepared model and a checked policy."""
    values, errors = np.zeros(model.mdp.states), []
    for stage, rule in zip(model.stages[::-1], policy[::-1], strict=True):
        q = stage.backup(values)
        errors.append(stage.fit(q, clock).error)
        q, chosen = q.reshape(len(stage.states), -1), rule[stage.states]
        own = (q * chosen).sum(1) if rule.ndim == 2 else q[np.arange(len(q)), chosen]
        values = stage.on_all_states(own)
    return largest(errors)
