"""Every measurement of a model at once, and the papers' regret rates at its sizes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl.analysis.bellman import bound_bellman_error, checked_bound
from jaxlinrl.analysis.description import Description, Rate
from jaxlinrl.analysis.fits import Bounds, Clock, largest
from jaxlinrl.analysis.span import UniSoft, measure_unisoft, optimal_actions
from jaxlinrl.analysis.stages import DEFAULT_SECONDS, Model
from jaxlinrl.analysis.values import Approximant, checked_policy, measure_policy, run_approximant
from jaxlinrl.analysis.zeta import measure_zeta
from jaxlinrl.envs.mdp import MDP

_RANDOM_POLICIES = 8


def describe(
    mdp: MDP,
    episodes: int = 2000,
    policies: Mapping[str, Any] | None = None,
    value_bound: float | None = None,
    *,
    seconds: float = DEFAULT_SECONDS,
) -> Description:
    """Measure everything about a model. `print` the result, or read its fields.

    Args:
        mdp: The model.
        episodes: The K at which to state regret rates.
        policies: Named policies, as `policy_value_error` takes them, to measure beside the optimal
            one, the uniform one, and a few random deterministic ones.
        value_bound: The D of `inherent_bellman_error`. By default, H.
        seconds: About how long to take at most. Less time gives wider bounds.
    """
    model, clock = Model(mdp), Clock(seconds)
    given = {name: checked_policy(mdp, policy) for name, policy in (policies or {}).items()}
    basics = Description(
        mdp,
        whole_number("episodes", episodes),
        checked_bound(mdp, value_bound),
        float(np.asarray(mdp.initial).mean(0) @ np.asarray(model.best.v)[0]),
        float(model.best.gap),
        int(model.reached.any(0).sum()),
    )
    try:
        model.check_cost(clock)
    except InputError as refusal:
        return dataclasses.replace(basics, skipped=str(refusal))
    unisoft = measure_unisoft(model)
    measured = measure_zeta(model, clock.share(0.4))
    approximant = run_approximant(model, clock.share(0.3))
    policy_errors = _policy_errors(model, clock.share(0.4), given)
    error = bound_bellman_error(model, clock, basics.value_bound)
    # That paper's distance between distributions is the whole L1 norm: twice the total variation.
    theirs = largest([measured.rewards, Bounds(*(2 * end for end in measured.transitions))])
    ratio = Bounds(*(zeta * mdp.dim**0.5 * mdp.horizon**2 / basics.gap for zeta in theirs))
    norms = _norm_bounds(model, clock, approximant, basics.value_bound)
    return dataclasses.replace(
        basics,
        misspecification=measured,
        ratio=ratio,
        bellman_error=error,
        approximant=approximant,
        policy_errors=policy_errors,
        unisoft=unisoft,
        rates=_rates(basics, measured.zeta, ratio, error, unisoft, norms),
    )


def _policy_errors(model: Model, clock: Clock, given: dict[str, np.ndarray]) -> dict[str, Bounds]:
    mdp = model.mdp
    uniform = np.broadcast_to(1 / mdp.actions, (mdp.horizon, mdp.states, mdp.actions))
    usual = {"the optimal policy": optimal_actions(model).argmax(-1), "the uniform policy": uniform}
    errors = {
        name: measure_policy(model, clock, rule) for name, rule in (given | usual | given).items()
    }
    random, drawn = np.random.default_rng(0), list[Bounds]()
    while len(drawn) < _RANDOM_POLICIES and clock.left:
        policy = random.integers(mdp.actions, size=(mdp.horizon, mdp.states))
        drawn.append(measure_policy(model, clock, policy))
    if drawn:
        errors[f"random deterministic policies (worst of {len(drawn)})"] = largest(drawn)
    return errors


def _norm_bounds(
    model: Model, clock: Clock, approximant: Approximant, bound: float
) -> tuple[dict[str, bool], dict[str, bool]]:
    """Whether the fits meet the bounds on parameters of a linear MDP, and those of ELEANOR.

    They are Assumption 3.1 of Zhang et al. and Assumption 1 of Zanette et al. Each fit has the
    least norm that gives its values. μ(S), the measures' total mass, is the fit of the constant 1.
    """
    slack, root = 1 + 1e-5, model.mdp.dim**0.5
    theta = (stage.reward_fit(clock).weights / stage.span.sizes for stage in set(model.stages))
    mass = (stage.span.basis.sum(0) / stage.span.sizes for stage in set(model.stages[:-1]))
    linear = {
        f"‖{name}‖ ≤ √d": all(np.linalg.norm(each) <= slack * root for each in fits)
        for name, fits in (("θ", theta), ("μ(S)", mass))
    }
    radii = bound * np.sqrt([len(stage.span.sizes) for stage in model.stages])
    inside = (np.linalg.norm(approximant.theta, axis=1) <= slack * radii).all()
    return linear, {"‖θ*_t‖ ≤ D·√d_t": bool(inside)}


def _rates(
    basics: Description,
    zeta: Bounds,
    ratio: Bounds,
    error: Bounds,
    unisoft: UniSoft,
    norms: tuple[dict[str, bool], dict[str, bool]],
) -> dict[str, Rate]:
    mdp, episodes, bound = basics.mdp, basics.episodes, basics.value_bound
    rewards = np.asarray(mdp.stage_rewards)
    plateau = mdp.dim**3 * mdp.horizon**5 / basics.gap if math.isfinite(basics.gap) else math.nan
    shared = {
        "a gap": math.isfinite(basics.gap),
        "rewards in [0, 1]": rewards.min() >= -1e-6 and rewards.max() <= 1 + 1e-6,
    } | norms[0]
    linear = shared | {"ζ = 0": zeta.upper == 0}

    def rate(formula: str, order: float, needs: dict[str, Any]) -> Rate:
        unmet = ", ".join(name for name, met in needs.items() if not met)
        return Rate(formula, float(order), unmet)

    spanning = unisoft.holds and unisoft.eigenvalue > 0
    # No policy's values pass the sum over stages of the largest |r|.
    reach = np.abs(rewards).max((1, 2)).mean() * mdp.horizon
    return {
        "Cert-LSVI-UCB": rate("d³H⁵/Δ", plateau, shared | {"ζ·√d·H²/Δ < 1": ratio.upper < 1}),
        "LSVI-UCB": rate("d³H⁵/Δ·ln K", plateau * max(1, math.log(episodes)), linear),
        "LSVI-UCB with UniSOFT": rate(
            "d³H⁵/Δ·ln(1/λ)",
            plateau * max(1, -math.log(unisoft.eigenvalue)) if spanning else math.nan,
            linear | {"UniSOFT": spanning, "one optimal action": unisoft.unique},
        ),
        "ELEANOR": rate(
            "D·Σd_t·√K + Σ√d_t·I·K",
            bound * unisoft.ranks.sum() * episodes**0.5
            + np.sqrt(unisoft.ranks).sum() * error.upper * episodes,
            {"values within ±D": reach <= bound * (1 + 1e-6)} | norms[1],
        ),
    }
