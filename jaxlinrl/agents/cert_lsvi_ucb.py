"""Cert-LSVI-UCB (Zhang, Fan, He and Gu 2024). Line numbers are the poster's."""

import dataclasses
from typing import ClassVar, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.errors import check_theory
from jaxlinrl._base.numerics import as_real
from jaxlinrl._base.parameters import Nominal, parameter
from jaxlinrl.agents.cert_linucb import CertLinUCB
from jaxlinrl.agents.on_regression import SelectiveAgent
from jaxlinrl.agents.protocol import Problem
from jaxlinrl.kernels import Decision, confidence_scales
from jaxlinrl.kernels.elimination import phase_starts
from jaxlinrl.regressions import Design, Policy, Regression


@register_apart
@dataclasses.dataclass(frozen=True)
class CertLSVIUCB(SelectiveAgent[Decision]):
    """Value iteration with phased elimination, whose certificate rejects inconsistent phases.

    From Zhang, Fan, He and Gu, *Achieving Constant Regret in Linear Markov Decision Processes*
    (NeurIPS 2024), as its poster prints it. It assumes mean rewards in [0, 1].

    Each stage keeps a ridge regression for each phase l, on that phase's own samples. In a state,
    Cert-LinUCB (`kernels.cert_linucb`) goes through the phases with the actions that survive:

        V_l = max φᵀw_l
        V̂_l = min(V_l + 3·2⁻ˡ, V̂_(l−1))        V̌_l = max(V_l − 3·2⁻ˡ, V̌_(l−1))

    The actions within 4·2⁻ˡ of V_l go on. It returns V̂_(l−1) at the first of these exits:

    1. l passes L_k, the least L ≥ 0 with d·4^L ≥ k. It plays the previous phase's best action.
    2. A survivor has γ_l·‖φ‖ ≥ 2⁻ˡ, in the norm of the phase's Λ⁻¹. It plays the widest.
    3. The certificate fails: V̌_l > V̂_l. It plays the previous phase's best, and drops the sample.

    Otherwise the sample joins only the phase where the search stopped, which can be L_k + 1, and
    takes effect in the next episode. The estimate is V̂ of the start state.

    Where the poster is silent or surprising:

    - It omits γ_l. We use `gamma`·g(l)/g(1), where the theorem's
      g(l) = 5(l + 20 + ⌈log₂(ld)⌉)·dH·√log₂(16·l·dH/δ). The paper's notation sets the base.
    - It leaves π₀ undefined, which is needed when L_k = 0 or phase 1 fails its certificate. We play
      phase 1's greedy action.
    - L_k is found in integers, so that no boundary is misrounded.
    - Entries of w and Λ⁻¹ go to the nearest multiple of κ_l = 0.01·2⁻⁴ˡ/d, with halves to even. The
      weights are computed before the inverse is rounded. Rounding can make the inverse indefinite,
      so a negative squared width counts as 0. A κ_l finer than the float leaves the entry alone.
    - V̂₀ is H at every stage, as printed. A backup can pass that, so the certificate can fail on an
      exact model.
    - V̌₀ is 0, as printed. So on `UniformLinear` a value below −3·2⁻ˡ fails it, whatever ζ is.

    Its diagnostics are `samples_per_phase` `[L]` and `failed_certificates`, summed over stages. Its
    internals are those of `Regression.shown` for the last open phase, with unrounded `widths`, and:

    - each decision's `phases` and `certified` `[H, S]`;
    - `phase_weights` `[H, L, d]` and `phase_q` `[H, L, S, A]`, which are NaN until a phase opens;
    - `phase_sizes` `[H, L]`, and γ_l as `phase_radii` `[L]`;
    - `contenders` `[H, L, S, A]`, the survivors of each phase that gets as far as exit 3, and that
      phase's V̂_l and V̌_l as `upper` and `lower` `[H, L, S]`.

    Args:
        gamma: γ₁, the confidence scale of phase 1.
        ridge: λ, the regularisation.
        delta: δ, below ¼. It only shapes γ_l over the phases.
        certify: False removes exit 3 (line 11), and changes nothing else.
        rounding: False removes the rounding, and changes nothing else.
        value_margin: The 3 in V̂_l and V̌_l.
        action_margin: The 4 within which actions go on.
        stage_cap: True makes V̂₀ the number of stages left. The certificate then holds on an exact
            model, as the paper claims.

    Examples:
        Its regret stops, once the worse arm is eliminated:

        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> run = jl.simulate(jl.agents.CertLSVIUCB(), arms, jax.random.key(0), 9000)
        >>> float(run.regret[-1]), int(run.diagnostics["last_regret_episode"])
        (4.0, 37)
    """

    gamma: float = parameter(0.2, "γ₁, the confidence scale of phase 1", at_least=0)
    ridge: float = parameter(0.01, "λ, the regularisation", above=0)
    delta: float = parameter(0.05, "δ, which shapes γ_l over phases", above=0, below=0.25)
    certify: bool = parameter(True, "test the certificate")
    rounding: bool = parameter(True, "round weights and inverses to multiples of κ_l")
    value_margin: float = parameter(3.0, "V̂ and V̌ lie this many 2⁻ˡ from V_l", at_least=0)
    action_margin: float = parameter(4.0, "actions within this many 2⁻ˡ go on", at_least=0)
    stage_cap: bool = parameter(False, "start V̂ from the stages left, and not from H")

    reward_range: ClassVar = Nominal(0.0, 1.0)
    anytime: ClassVar = True
    _sized_by_budget: ClassVar = True

    @classmethod
    def theory(cls, dim: int, horizon: int, delta: float = 0.05) -> Self:
        """The agent with its theorem's constants: λ = 16, and γ₁ = g(1), which is in the thousands.

        Args:
            dim: d, the number of features.
            horizon: H.
            delta: δ, the probability with which the theorem may fail, between 0 and ¼.

        Examples:
            >>> round(jl.agents.CertLSVIUCB.theory(dim=8, horizon=2).gamma)
            6740
        """
        check_theory(delta, most_delta=0.25, dim=dim, horizon=horizon)
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            gamma = float(confidence_scales(1, dim, horizon, delta)[0])
        return cls(gamma=gamma, ridge=16.0, delta=delta)

    def design(self, problem: Problem) -> Design:
        dim, reached = problem.dim, len(phase_starts(problem.episodes - 1, problem.dim))
        phases = np.arange(1, max(reached, 1) + 2)  # to L_K + 1
        scales = confidence_scales(len(phases), dim, problem.horizon, self.delta)
        return Design(
            self.ridge,
            scales=self.gamma * (scales / scales[0]),  # γ_l
            grid=jnp.where(self.rounding, as_real(0.01 * 16.0**-phases / dim), 0),  # κ_l, line 8
            precisions=0.5**phases,
            opens=tuple(dim * 4 ** int(phase - 1) for phase in phases),  # L_k, line 3
        )

    def rule(self, problem: Problem, episode: Array) -> CertLinUCB:
        margins = self.value_margin, self.action_margin
        return CertLinUCB(float(problem.horizon), self.certify, margins, self.stage_cap)

    def diagnostics(self, problem: Problem, state: Regression) -> dict[str, Array]:
        sizes = state.sizes(problem)
        dropped = as_real(state.episodes - sizes.sum(1, dtype=jnp.int32)).sum()
        return {"samples_per_phase": as_real(sizes).sum(0), "failed_certificates": dropped}

    def internals(self, problem: Problem, state: Regression, plan: Policy) -> dict[str, Array]:
        return cast(CertLinUCB, plan.rule).shown(problem, state, plan)
