"""What was measured about a model, and the plain words that `jaxlinrl inspect` puts it in."""

import dataclasses
import math
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlinrl.analysis.fits import Bounds
from jaxlinrl.analysis.span import UniSoft
from jaxlinrl.analysis.values import Approximant
from jaxlinrl.analysis.zeta import Misspecification
from jaxlinrl.envs.mdp import MDP


class Rate(NamedTuple):
    """A paper's regret bound as an order: without its constants, or its hidden logarithms."""

    formula: str
    order: float
    """The formula at this model's sizes, with upper bounds for ζ and I. NaN if it has no value."""
    unmet: str
    """The assumption that the model is not shown to meet, or "" if it meets all."""


@dataclasses.dataclass(frozen=True, eq=False)
class Description:
    """What `describe` measured, which `str` puts in words. What it skipped is None or empty."""

    mdp: MDP
    episodes: int
    value_bound: float
    value: float
    """V* at the first stage, averaged over the start states."""
    gap: float
    reachable_states: int
    """How many states some policy visits at some stage."""
    skipped: str = ""
    """Why the measurements below were skipped, or "" if they were not."""
    misspecification: Misspecification | None = None
    ratio: Bounds | None = None
    """ζ·√d·H²/Δ, with transitions in the L1 norm. Cert-LSVI-UCB's guarantee needs it small."""
    bellman_error: Bounds | None = None
    approximant: Approximant | None = None
    policy_errors: dict[str, Bounds] = dataclasses.field(default_factory=dict)
    unisoft: UniSoft | None = None
    rates: dict[str, Rate] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        blocks = [_model(self), ["Skipped: everything that depends on the features", self.skipped]]
        if self.misspecification and self.bellman_error and self.approximant and self.unisoft:
            blocks[1:] = [
                _zeta(self, self.misspecification),
                _bellman(self, self.bellman_error, self.approximant),
                _policies(self),
                _unisoft(self.unisoft),
                _rates(self),
            ]
        wrap = textwrap.TextWrapper(100, initial_indent="  ", subsequent_indent="    ").fill
        return "\n\n".join("\n".join([heading, *map(wrap, lines)]) for heading, *lines in blocks)


def _equals(name: str, bounds: Bounds | None) -> str:
    text = str(bounds)
    return f"{name} is {text}" if text.startswith("between") else f"{name} = {text}"


def _noise(mdp: MDP) -> str:
    if mdp.prizes is not None:
        return "as Bernoulli draws"
    if mdp.reward_noise is None:
        return "with no noise"
    return f"with noise of {'up to ' * bool(np.ndim(mdp.reward_noise))}{mdp.noise_scale:.4g}"


def _model(found: Description) -> Iterator[str]:
    mdp, rewards = found.mdp, np.asarray(found.mdp.stage_rewards)
    yield "The model"
    yield (
        f"States S = {mdp.states:,} ({found.reachable_states:,} reachable), actions "
        f"A = {mdp.actions:,}, stages H = {mdp.horizon:,}, features d = {mdp.dim:,}."
    )
    yield f"Mean rewards are {rewards.min():.4g} to {rewards.max():.4g}, observed {_noise(mdp)}."
    yield f"The best policy earns V* = {found.value:.6g} an episode."
    if math.isfinite(found.gap):
        yield f"The minimal gap is Δ = {found.gap:.4g}: no mistake costs less."
    else:
        yield "There is no gap: every action is optimal, so no agent has regret."


def _zeta(found: Description, measured: Misspecification) -> Iterator[str]:
    rewards, transitions = measured
    yield "Is it a linear MDP?"
    if measured.zeta.upper == 0:
        yield "Yes: rewards and transitions are exactly linear in the features, so ζ = 0."
        return
    yield f"{'No' if measured.zeta.lower > 0 else 'Not shown'}: {_equals('ζ', measured.zeta)}."
    yield f"The best linear fit of the rewards is off by {rewards}."
    if found.mdp.horizon > 1:
        yield f"That of the transitions is off by {transitions}, in total variation."
    if not (rewards.exact and transitions.exact):
        yield "Skipped: a linear program that was too large for the time, so these are bounds."
    if math.isfinite(found.gap):
        yield (
            f"{_equals('ζ·√d·H²/Δ', found.ratio)}, where transitions count in the L1 norm, "
            "twice their variation. Constant regret is guaranteed only below a small constant."
        )


def _bellman(found: Description, error: Bounds, fit: Approximant) -> Iterator[str]:
    yield "Do backups stay linear?"
    verdict = "Yes" if error.upper == 0 else "No" if error.lower > 0 else "Not shown"
    yield (
        f"{verdict}: the inherent Bellman error {_equals('I', error)}, "
        f"for values within ±D = {found.value_bound:.4g}."
    )
    if not error.exact:
        yield "The lower bound is the worst case that a search found; the upper bound is proved."
    if not fit.errors.any():
        yield "Fitting each backup in turn (the best running approximant) gives Q* exactly."
    else:
        yield (
            "Fitting each backup in turn (the best running approximant) comes within "
            f"{fit.errors.max():.4g} of Q*. Its residuals sum to {fit.residuals.sum():.4g}."
        )
    if not fit.exact:
        yield "Skipped: the best fit at some stages, which use a cheaper one."


def _policies(found: Description) -> Iterator[str]:
    yield "Are policies' values linear?"
    for name, error in found.policy_errors.items():
        yield f"For {name}: {'yes' if error.upper == 0 else f'no, off by {error}'}."


def _unisoft(spans: UniSoft) -> Iterator[str]:
    yield "Are the features UniSOFT?"
    if spans.holds:
        yield f"Yes: optimal play spans every reachable feature, with λ = {spans.eigenvalue:.4g}."
    else:
        stage = int(np.argmax(spans.optimal_ranks != spans.ranks))
        yield (
            f"No: at stage {stage} (from 0), optimal play spans {spans.optimal_ranks[stage]} of "
            f"the {spans.ranks[stage]} dimensions that can be reached."
        )
    if not spans.unique:
        yield "Some optimal actions tie. This is for the policy that takes the first of them."


def _rates(found: Description) -> Iterator[str]:
    yield f"Regret after K = {found.episodes:,} episodes: orders without constants, not predictions"
    for name, rate in found.rates.items():
        order = "" if math.isnan(rate.order) else f" = {rate.order:.2g}"
        verdict = (
            f"Not guaranteed here: needs {rate.unmet}" if rate.unmet else "Its assumptions hold"
        )
        yield f"{name}: {rate.formula}{order}. {verdict}."
    most = np.ptp(np.asarray(found.mdp.stage_rewards), (1, 2)).mean() * found.mdp.horizon
    yield f"For scale, no agent's regret can pass {most * found.episodes:.2g}."
