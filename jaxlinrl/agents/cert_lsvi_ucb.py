"""Cert-LSVI-UCB (Zhang, Fan, He and Gu 2024). Line numbers are the poster's."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.errors import check_theory
from jaxlinrl._base.loops import each_stage, take
from jaxlinrl._base.numerics import as_real, real
from jaxlinrl._base.parameters import parameter
from jaxlinrl.agents.protocol import Agent, Episode, Problem
from jaxlinrl.kernels import Decision, confidence_scales, phase_limit
from jaxlinrl.kernels.elimination import eliminate, phase_starts
from jaxlinrl.kernels.induction import Memo, later_values
from jaxlinrl.kernels.open_phases import OpenPhases
from jaxlinrl.kernels.phases import Phases, tabulates


class State(NamedTuple):
    phases: Any  # the samples C_{h,l}, as Phases or OpenPhases
    played: Array  # k − 1
    scales: Array  # γ_l
    steps: Array  # κ_l, or 0 without rounding
    memo: Memo  # the last plan


class Plan(NamedTuple):
    policy: Decision | State  # `[H, S]` decisions; with too many states, what makes one
    limit: Array  # L_k


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CertLSVIUCB(Agent):
    """Value iteration with phased elimination, whose certificate rejects inconsistent phases."""

    gamma: float = parameter(0.2, "γ₁, the confidence scale of phase 1", at_least=0)
    ridge: float = parameter(0.01, "λ, the regularisation", above=0)
    delta: float = parameter(0.05, "δ, which shapes γ_l over phases", above=0, below=0.25)
    certify: bool = parameter(True, "test the certificate")
    rounding: bool = parameter(True, "round weights and inverses to multiples of κ_l")

    reward_range: ClassVar = (0.0, 1.0)
    anytime: ClassVar = True
    _sized_by_budget: ClassVar = True

    @classmethod
    def theory(cls, dim: int, horizon: int, delta: float = 0.05) -> "CertLSVIUCB":
        """The theorem's constants: λ = 16, and γ₁ from `kernels.confidence_scales`."""
        check_theory(delta, most_delta=0.25, dim=dim, horizon=horizon)
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            gamma = float(confidence_scales(1, dim, horizon, delta)[0])
        return cls(gamma=gamma, ridge=16.0, delta=delta)

    def init(self, problem: Problem) -> State:
        count = max(len(phase_starts(problem.episodes - 1, problem.dim)), 1) + 1  # L_K + 1
        scales = confidence_scales(count, problem.dim, problem.horizon, self.delta)
        steps = as_real(0.01 * 16.0 ** -np.arange(1, count + 1) / problem.dim)  # line 8
        steps = jnp.where(self.rounding, steps, 0)
        samples: Any = Phases if problem.tabular else OpenPhases
        phases, row = samples.empty(problem, self.ridge, steps), None  # line 1
        if tabulates(problem):
            row = Decision(*(jnp.zeros(problem.states, x) for x in (real(), "i4", "i4", bool)))
        memo = Memo.empty(row, problem.horizon)
        return State(phases, jnp.int32(0), self.gamma * (scales / scales[0]), steps, memo)

    def plan(self, problem: Problem, state: State, start: Array, key: Array) -> Plan:
        limit = phase_limit(state.played + 1, problem.dim)  # line 3
        if not problem.tabular:
            decide = functools.partial(self._eliminate, problem, state, limit)
            state = state._replace(phases=state.phases.planned(problem, state.steps, decide))
        if not tabulates(problem):
            return Plan(state, limit)
        backup = lambda stage, values: self._cert_linucb(problem, state, limit, stage, values)  # noqa: E731
        return Plan(state.memo.replanned(backup), limit)  # lines 4 to 11

    def act(self, problem: Problem, plan: Plan, stage: Array, s: Array) -> Array:
        return self._decide(problem, plan, stage, s).action  # lines 14 and 17

    def estimate(self, problem: Problem, plan: Plan, start: Array) -> Array:
        return self._decide(problem, plan, jnp.int32(0), start).value

    def update(self, problem: Problem, state: State, plan: Plan, episode: Episode) -> State:
        found = self._along(problem, plan, episode)
        limits = plan.limit, phase_limit(state.played + 2, problem.dim)
        phases = state.phases.add(problem, episode, found, plan.limit, state.steps)  # line 15
        phases = phases.grown(problem, limits, self.ridge, state.steps)
        changed = Phases.read(found, plan.limit) | (limits[1] > plan.limit)
        memo = state.memo.after(plan.policy if tabulates(problem) else None, changed)
        return state._replace(phases=phases, played=state.played + 1, memo=memo)

    def keeps_plan(self, problem: Problem, plan: Plan, episode: Episode) -> Array:
        read = Phases.read(self._along(problem, plan, episode), plan.limit)
        return ~read.any() & (episode.number != problem.dim << 2 * plan.limit)  # L_k stays

    def absorb(
        self, problem: Problem, state: State, plan: Plan, episodes: Episode, mask: Array
    ) -> State:
        found = jax.vmap(lambda episode: self._along(problem, plan, episode))(episodes)
        phases = state.phases.defer(problem, episodes, found.certified & mask[:, None])  # line 15
        return state._replace(phases=phases, played=state.played + mask.sum(dtype=jnp.int32))

    def diagnostics(self, problem: Problem, state: State) -> dict[str, Array]:
        sizes = state.phases.sizes(phase_limit(state.played + 1, problem.dim))
        dropped = as_real(state.played - sizes.sum(1, dtype=jnp.int32)).sum()
        return {"samples_per_phase": as_real(sizes).sum(0), "failed_certificates": dropped}

    def internals(self, problem: Problem, state: State, plan: Plan) -> dict[str, Array]:
        if not problem.tabular and isinstance(plan.policy, State):
            return plan.policy.phases.shown(problem, plan.limit, state.steps)
        states = jnp.arange(problem.states, dtype=jnp.int32)
        decide = jax.vmap(lambda stage, s: self._decide(problem, plan, stage, s), (None, 0))
        found = each_stage(problem.horizon, lambda stage: decide(stage, states))
        fits = state.phases.shown(problem, plan.limit, state.steps, later_values(found.value))
        return fits | {"phases": found.phase, "certified": found.certified}

    def healthy(self, problem: Problem, state: State) -> Array:
        return state.phases.healthy(state.scales, self.ridge)

    def _heavy_episodes(self, problem: Problem) -> list[int]:
        return phase_starts(problem.episodes, problem.dim)[1:]

    def _cert_linucb(
        self,
        problem: Problem,
        state: State,
        limit: Array,
        stage: Array,
        next_values: Array | None,
        s: Array | None = None,
    ) -> Decision:
        """Lines 5 to 10, in every state of a stage or only in `s`."""

        def read_phase(index: Array) -> tuple[Array, Array]:
            weights = state.phases.weights(stage, index, state.steps, next_values)  # lines 7 and 8
            return state.phases.scores(problem, stage, index, weights, s)

        shape = (problem.actions, problem.states) if s is None else (problem.actions,)
        return self._eliminate(problem, state, limit, read_phase, shape)

    def _eliminate(
        self, problem: Problem, state: State, limit: Array, read_phase: Callable, shape: tuple
    ) -> Decision:
        scales = state.scales[: max(len(phase_starts(problem.episodes, problem.dim)), 1)]
        return eliminate(read_phase, shape, scales, limit, problem.horizon, self.certify)

    def _decide(self, problem: Problem, plan: Plan, stage: Array, s: Array) -> Decision:
        if isinstance(plan.policy, Decision):
            return take(plan.policy, stage, s)
        return self._cert_linucb(problem, plan.policy, plan.limit, stage, None, s)

    def _along(self, problem: Problem, plan: Plan, episode: Episode) -> Decision:
        """The `[H]` decisions that an episode met."""
        return each_stage(
            problem.horizon, lambda h: self._decide(problem, plan, h, take(episode.states, h))
        )
