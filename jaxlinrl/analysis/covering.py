"""How well a data set covers the optimal policy, in the features."""

import numbers
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.logged import Transitions, check_logged, regular
from jaxlinrl._base.numerics import is_traced
from jaxlinrl.analysis.fits import Matrix
from jaxlinrl.analysis.stages import DEFAULT_SECONDS, Model, Span, Stage, prepare
from jaxlinrl.envs.mdp import MDP


class Coverage(NamedTuple):
    """What `coverage` finds.

    Attributes:
        concentrability: C*, the largest of `per_stage`. Data from the optimal policy give about 1,
            and it is infinite if that policy takes a direction in which the data have nothing.
        per_stage: `[H]`, the most of xᵀΣ*x / xᵀΣx over x.
        widths: Σ_h E*[‖φ‖_{Λ⁻¹}]. If β is large enough for its estimates to be pessimistic, PEVI's
            suboptimality is at most 2β times this.

    Examples:
        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> jl.analysis.coverage(arms, jl.Transitions([[0]], [[0]], [[0.25]])).concentrability
        inf
    """

    concentrability: float
    per_stage: np.ndarray
    widths: float


def coverage(
    mdp: MDP, data: Transitions, ridge: float = 1.0, *, seconds: float = DEFAULT_SECONDS
) -> Coverage:
    """A data set's concentrability in the features, for the optimal policy.

    At each stage, Σ is Σφφᵀ over the data's steps, divided by its n episodes, and Σ* is E[φφᵀ]
    under the optimal policy. On one-hot features their largest ratio is the usual max d*/d.

    Among optimal actions that tie, it takes the one that the data has most often. If some episodes
    end early, states from which nothing can be earned are left out.

    Args:
        mdp: A concrete model. Of a draw of `envs.Transfer`, it is the one that is played.
        data: Its `Transitions`.
        ridge: λ, in the Λ = λI + nΣ of `widths`.
        seconds: About how long to take at most.

    Returns:
        The concentrability, by stage and in all, and the widths along the optimal policy.

    Raises:
        InputError: If the data has a state or action that the model lacks, or the features would
            take longer than `seconds`.

    Examples:
        The best arm has a quarter of the pulls:

        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> data = jl.Transitions([[0]] * 4, [[0], [0], [0], [1]], [[0.25]] * 3 + [[0.75]])
        >>> round(jl.analysis.coverage(arms, data).concentrability, 6)
        4.0
    """
    model, _ = prepare(mdp, seconds)
    check_logged(data, sizes := (mdp.horizon, mdp.states, mdp.actions))
    if is_traced(data):
        raise InputError("The analysis needs concrete data: call it outside jit and vmap.")
    if not isinstance(ridge, numbers.Real) or not 0 < ridge < np.inf:
        raise InputError(f"ridge must be a number above 0, not {ridge!r}.")
    states, actions, _ = map(np.asarray, regular(data, sizes))
    chances, ratios, widths = np.asarray(mdp.initial, np.float64).mean(0), [], 0.0
    for index, (stage, optimal) in enumerate(
        zip(model.stages, model.optimal_actions(), strict=True)
    ):
        pairs = (states[:, index] * mdp.actions + actions[:, index])[actions[:, index] >= 0]
        visits = np.bincount(pairs, minlength=optimal.size)
        choices = np.where(optimal, visits.reshape(optimal.shape), -1).argmax(1)
        mass = np.zeros(optimal.shape)
        mass[np.arange(mdp.states), choices] = chances
        chances = stage.transitions.weighted(mass.ravel()[stage.pairs])
        if (actions < 0).any():
            mass[~model.q[index].any(1)] = 0
        ratio, width = _compared(model, stage, visits, mass.ravel(), ridge)
        ratios.append(ratio * len(actions))
        widths += width
    return Coverage(max(ratios), np.array(ratios), widths)


def _squares(rows: Matrix) -> np.ndarray:
    return np.asarray((rows * rows).sum(1))


def _compared(
    model: Model, stage: Stage, visits: np.ndarray, mass: np.ndarray, ridge: float
) -> tuple[float, float]:
    """The most of xᵀΣ*x / xᵀ(nΣ)x, and E*[‖φ‖], from `[S·A]` counts and optimal chances."""
    features, seen, wanted = model.features[stage.span_key[0]], visits > 0, mass > 0
    rows, mass = features[np.flatnonzero(wanted)], mass[wanted]
    lengths = _squares(rows)
    if not lengths.any():
        return 0.0, 0.0
    met = sparse.diags_array(visits[seen] ** 0.5) @ features[np.flatnonzero(seen)]
    if not _squares(met).any():
        return np.inf, float(mass @ np.sqrt(lengths / ridge))
    span = Span.of(met, model.rank_tolerance, stage.width)
    inside = rows @ span.directions.T
    outside = np.maximum(lengths - _squares(inside), 0)
    outside *= outside > model.tolerance * lengths
    shrunk = _squares(inside @ sparse.diags_array((span.sizes**2 + ridge) ** -0.5))
    width = float(mass @ np.sqrt(shrunk + outside / ridge))
    if outside.any():
        return np.inf, width
    whitened = sparse.diags_array(mass**0.5) @ inside @ sparse.diags_array(1 / span.sizes)
    if stage.width == 1:  # whose columns share no row
        return float(_squares(whitened.T).max()), width
    check_model_size("The optimal policy's features", np.prod(whitened.shape, dtype=float))
    whitened = whitened.toarray() if sparse.issparse(whitened) else whitened
    return float(np.linalg.norm(whitened, 2) ** 2), width
