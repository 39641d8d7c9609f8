"""Cert-LSVI-UCB (Zhang, Fan, He and Gu 2024). Line numbers are the poster's."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.errors import check_theory
from jaxlinrl._base.numerics import as_real
from jaxlinrl._base.parameters import Nominal, parameter
from jaxlinrl.agents.on_regression import SelectiveAgent
from jaxlinrl.agents.protocol import Problem
from jaxlinrl.kernels import Decision, confidence_scales
from jaxlinrl.kernels.elimination import eliminate, phase_starts
from jaxlinrl.regressions import Design, Estimates, Policy, Regression


class CertLinUCB(NamedTuple):
    """The auxiliary algorithm: from each phase's estimates to V̂, π, l and f (lines 9 and 10)."""

    horizon: ArrayLike
    certify: ArrayLike

    def __call__(self, phases: Estimates) -> Decision:
        read = lambda index: (phases.means(index), phases.widths(index))  # noqa: E731
        return eliminate(read, phases.shape, phases.scales, phases.opened, *self)


@register_apart
@dataclasses.dataclass(frozen=True)
class CertLSVIUCB(SelectiveAgent):
    """Value iteration with phased elimination, whose certificate rejects inconsistent phases.

    Each stage h and phase l regresses on its own samples C_{h,l}, which are group l − 1. A sample
    joins the phase at which its state's elimination stopped, unless the certificate failed there.
    """

    gamma: float = parameter(0.2, "γ₁, the confidence scale of phase 1", at_least=0)
    ridge: float = parameter(0.01, "λ, the regularisation", above=0)
    delta: float = parameter(0.05, "δ, which shapes γ_l over phases", above=0, below=0.25)
    certify: bool = parameter(True, "test the certificate")
    rounding: bool = parameter(True, "round weights and inverses to multiples of κ_l")

    reward_range: ClassVar = Nominal(0.0, 1.0)
    anytime: ClassVar = True
    _sized_by_budget: ClassVar = True

    @classmethod
    def theory(cls, dim: int, horizon: int, delta: float = 0.05) -> "CertLSVIUCB":
        """The theorem's constants: λ = 16, and γ₁ from `kernels.confidence_scales`."""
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
        return CertLinUCB(float(problem.horizon), self.certify)

    def diagnostics(self, problem: Problem, state: Regression) -> dict[str, Array]:
        sizes = state.sizes(problem)
        dropped = as_real(state.episodes - sizes.sum(1, dtype=jnp.int32)).sum()
        return {"samples_per_phase": as_real(sizes).sum(0), "failed_certificates": dropped}

    def internals(self, problem: Problem, state: Regression, plan: Policy) -> dict[str, Array]:
        last = jnp.maximum(state.design.opened(state.episodes), 1) - 1
        groups = jnp.arange(state.design.groups, dtype=jnp.int32)
        weights = jax.vmap(lambda group: state.weights(problem, plan, group), out_axes=1)(groups)
        seen = state.shown(problem, plan, last, phases="phase", certified="certified")
        return seen | {
            "phase_weights": jnp.where((groups <= last)[None, :, None], weights, jnp.nan)
        }
