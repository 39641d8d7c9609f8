"""The ζ of Zhang et al. (2024): how far rewards and transitions are from linear."""

from typing import NamedTuple

from jaxlinrl.analysis.fits import Bounds, Clock, largest
from jaxlinrl.analysis.stages import DEFAULT_SECONDS, Model, Stage, prepare
from jaxlinrl.envs.mdp import MDP


class Misspecification(NamedTuple):
    """The errors of the best linear model, at the worst stage and state-action."""

    rewards: Bounds
    """min over θ of max |r − φᵀθ|."""
    transitions: Bounds
    """min over signed measures μ of max ½‖P − φᵀμ‖₁. The last stage's do not count."""

    @property
    def zeta(self) -> Bounds:
        """The larger of the two."""
        return largest(self)


def misspecification(mdp: MDP, *, seconds: float = DEFAULT_SECONDS) -> Misspecification:
    """The model's measured ζ. The bounds meet unless a program is too large for `seconds`.

    >>> from jaxlinrl.envs import from_arrays
    >>> alike = from_arrays([[[1.0], [1.0]]], [[[1.0], [1.0]]], [[0.2, 0.6]], horizon=2)
    >>> print(*misspecification(alike))
    0.2 0
    """
    return measure_zeta(*prepare(mdp, seconds))


def measure_zeta(model: Model, clock: Clock) -> Misspecification:
    """`misspecification`, for a prepared model."""
    horizon, early = model.mdp.horizon, clock.share(0.5)
    rewards = largest(
        model.widest(stage, horizon).reward_fit(early).error for stage in model.stages
    )
    norms = largest(kernel_error(model, stage, clock) for stage in model.stages[:-1])
    return Misspecification(rewards, Bounds(norms.lower / 2, norms.upper / 2))


def kernel_error(model: Model, stage: Stage, clock: Clock) -> Bounds:
    """The L1 error of the transitions of this stage, or of one that includes it."""
    widest = model.widest(stage, model.mdp.horizon - 1)
    if widest.kernel_error is None:
        widest.kernel_error = widest.row_error(widest.kernel, clock)
    return widest.kernel_error
