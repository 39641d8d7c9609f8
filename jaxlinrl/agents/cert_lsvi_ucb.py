"""Cert-LSVI-UCB (Zhang, Fan, He and Gu 2024). Line numbers are the poster's."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlinrl._base.errors import check_theory
from jaxlinrl._base.loops import forward, put, repeat, take, when
from jaxlinrl._base.numerics import as_real, combine, real
from jaxlinrl._base.parameters import parameter
from jaxlinrl.agents.backlog import Backlog
from jaxlinrl.agents.protocol import Agent, Episode, Problem
from jaxlinrl.kernels.elimination import (
    Decision,
    cert_linucb,
    confidence_scales,
    eliminate,
    phase_limit,
)
from jaxlinrl.kernels.ridge import RidgeFit, ridge_backup, ridge_healthy, ridge_init, ridge_update
from jaxlinrl.kernels.rounding import quadratic_widths, round_to_grid, rounded_inverse

# A bandit with more contexts than this decides in the one it meets, instead of in all of them.
_MOST_TABULATED_CONTEXTS = 64


class Phase(NamedTuple):
    fit: RidgeFit
    cache: Array
    """`[A·S]` widths under the rounded inverse; in a bandit with many contexts, that inverse."""


class State(NamedTuple):
    phases: Phase
    """`[H, P]`. Phases 1, …, max(L_k, 1) are open: the policy reads them."""
    backlog: Backlog
    """The samples of the first phase that is not open."""
    played: Array
    """`[]` int32, k − 1."""
    scales: Array
    """`[P]`, γ_l."""
    steps: Array
    """`[P]`, κ_l, or 0 without rounding."""
    table: Decision | None
    """`[H, S]`, an earlier plan's decisions. None in a bandit with many contexts."""
    stale: Array
    """`[]` int32: how many leading stages of `table` are out of date. A sample changes only the
    decisions of its own stage and of earlier ones."""


class Regressions(NamedTuple):
    """The arguments of `cert_linucb`."""

    weights: Array
    inverses: Array
    scales: Array


class Plan(NamedTuple):
    policy: Decision | Regressions
    """Decisions `[H, S]`; in a bandit with many contexts, what is needed to make one."""
    limit: Array
    """`[]` int32, L_k."""


def _tabulates(problem: Problem) -> bool:
    return problem.horizon > 1 or problem.states <= _MOST_TABULATED_CONTEXTS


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

    @classmethod
    def theory(cls, dim: int, horizon: int, delta: float = 0.05) -> "CertLSVIUCB":
        """The theorem's constants: λ = 16, and γ₁ from `kernels.confidence_scales`."""
        check_theory(delta, most_delta=0.25, dim=dim, horizon=horizon)
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            gamma = float(confidence_scales(1, dim, horizon, delta)[0])
        return cls(gamma=gamma, ridge=16.0, delta=delta)

    def init(self, problem: Problem) -> State:
        # L_K + 1 phases; `phase_limit` on a Python number.
        count = max(((problem.episodes - 1) // problem.dim).bit_length() + 1, 2) // 2 + 1
        scales = confidence_scales(count, problem.dim, problem.horizon, self.delta)
        steps = as_real(0.01 * 16.0 ** -np.arange(1, count + 1) / problem.dim)
        steps = jnp.where(self.rounding, steps, 0)
        fit = ridge_init(problem.dim, problem.next_states, self.ridge)
        # Later phases get their caches when they open.
        first = jax.vmap(lambda stage: _phase(problem, stage, fit, steps[0]))
        phases = jax.tree.map(
            lambda leaf: jnp.repeat(leaf[:, None], count, 1), first(jnp.arange(problem.horizon))
        )
        scales = self.gamma * (scales / scales[0])
        dtypes, shape = (real(), jnp.int32, jnp.int32, bool), (problem.horizon, problem.states)
        table = Decision(*(jnp.zeros(shape, t) for t in dtypes)) if _tabulates(problem) else None
        stale = jnp.int32(problem.horizon)
        return State(phases, Backlog.empty(problem), jnp.int32(0), scales, steps, table, stale)

    def plan(self, problem: Problem, state: State, start: Array, key: Array) -> Plan:
        limit = phase_limit(state.played + 1, problem.dim)  # line 3
        if state.table is None:
            fits, inverses = take(state.phases, 0)
            weights = jax.vmap(round_to_grid)(jax.vmap(ridge_backup)(fits), state.steps)
            return Plan(Regressions(weights, inverses, state.scales), limit)

        def step(carry: tuple[Array, Decision]) -> tuple[Array, Decision]:
            following, table = carry
            stage = following - 1
            next_values = jnp.where(following < problem.horizon, take(table.value, following), 0)

            def read_phase(index: Array) -> tuple[Array, Array]:
                fit, widths = take(state.phases, stage, index)
                weights = ridge_backup(fit, next_values)  # line 7
                weights = round_to_grid(weights, take(state.steps, index))  # line 8
                return combine(weights, problem.columns_at(stage)), widths.reshape(shape)

            shape = problem.actions, problem.states
            found = eliminate(read_phase, shape, state.scales, limit, problem.horizon, self.certify)
            return stage, put(table, found, stage)  # line 10

        _, table = lax.while_loop(lambda carry: carry[0] > 0, step, (state.stale, state.table))
        return Plan(table, limit)

    def act(self, problem: Problem, plan: Plan, stage: Array, s: Array) -> Array:
        return self._decide(problem, plan, stage, s).action  # line 14

    def estimate(self, problem: Problem, plan: Plan, start: Array) -> Array:
        return self._decide(problem, plan, jnp.int32(0), start).value

    def keeps_plan(self, problem: Problem, plan: Plan, episode: Episode) -> Array:
        found = self._along(problem, plan, episode)
        unread = ~found.certified | (found.phase > jnp.maximum(plan.limit, 1))
        return unread.all() & (phase_limit(episode.number + 1, problem.dim) == plan.limit)

    def absorb(
        self, problem: Problem, state: State, plan: Plan, episodes: Episode, mask: Array
    ) -> State:
        found = jax.vmap(lambda episode: self._along(problem, plan, episode))(episodes)
        return state._replace(
            backlog=state.backlog.add(problem, episodes, found.certified & mask[:, None]),
            played=state.played + mask.sum(dtype=jnp.int32),
        )

    def update(self, problem: Problem, state: State, plan: Plan, episode: Episode) -> State:
        found = self._along(problem, plan, episode)
        opened = jnp.maximum(plan.limit, 1)
        read = found.certified & (found.phase <= opened)  # line 15

        def step(stage: Array, phases: Phase) -> Phase:
            s, a, reward, index = take(
                (episode.states, episode.actions, episode.rewards, found.phase - 1), stage
            )

            def learn(phase: Phase) -> Phase:
                sample = problem.features_at(stage, s, a), reward, take(episode.states, stage + 1)
                fit = ridge_update(phase.fit, *sample)  # line 6
                return _phase(problem, stage, fit, take(state.steps, index))

            phase = when(take(read, stage), learn, take(phases, stage, index))
            return put(phases, phase, stage, index)

        limit = phase_limit(state.played + 2, problem.dim)
        changed = read | (limit > plan.limit)
        stale = jnp.where(changed, jnp.arange(1, len(read) + 1, dtype=jnp.int32), 0).max()
        fresh = plan.policy if _tabulates(problem) else None, stale
        table, stale = jax.tree.map(
            lambda new, old: jnp.where(changed.any(), new, old), fresh, (state.table, state.stale)
        )
        state = state._replace(
            table=table,
            stale=stale,
            phases=forward(problem.horizon, step, state.phases),
            backlog=state.backlog.add(problem, repeat(episode, 1), (found.certified & ~read)[None]),
            played=state.played + 1,
        )
        return when(limit > opened, lambda state: self._open(problem, state, opened), state)

    def diagnostics(self, problem: Problem, state: State) -> dict[str, Array]:
        opened = jnp.maximum(phase_limit(state.played + 1, problem.dim), 1)
        waiting = jnp.arange(len(state.scales), dtype=jnp.int32) == opened
        counts = as_real(state.phases.fit.samples).sum(0)
        counts += jnp.where(waiting, as_real(state.backlog.sizes()).sum(), 0)
        kept = state.phases.fit.samples.sum(1) + state.backlog.sizes()
        dropped = as_real(state.played - kept.astype(jnp.int32)).sum()
        return {"samples_per_phase": counts, "failed_certificates": dropped}

    def healthy(self, problem: Problem, state: State) -> Array:
        """Whether rounding errors are small beside the precision 2⁻ˡ of each phase with samples.

        A squared width under the explicit inverse is off by about ε‖F‖², and is compared with
        (2⁻ˡ/γ_l)². A phase that opened on n samples has values off by about ε‖F‖·n·width.
        """
        fits = state.phases.fit
        size, samples = jnp.abs(fits.root.value).max((-2, -1)), as_real(fits.samples)
        noise = jnp.where(samples > 0, jnp.finfo(real()).eps * size, 0)
        precision = as_real(0.5 ** np.arange(1, len(state.scales) + 1))[None]
        scales = state.scales[None]
        trusted_width = jnp.minimum(precision / scales, size)
        widths = noise * size * jnp.square(scales) < 0.05 * jnp.square(precision)
        values = noise * samples * trusted_width < 0.5 * precision
        return ridge_healthy(fits) & (widths & values).all()

    def _decide(self, problem: Problem, plan: Plan, stage: Array, s: Array) -> Decision:
        if isinstance(plan.policy, Decision):
            return take(plan.policy, stage, s)
        features = problem.features_at(0, s)
        return cert_linucb(
            features, *plan.policy, limit=plan.limit, horizon=1, certify=self.certify
        )

    def _along(self, problem: Problem, plan: Plan, episode: Episode) -> Decision:
        """The `[H]` decisions that an episode met."""
        if problem.horizon == 1:
            return repeat(self._decide(problem, plan, jnp.int32(0), episode.states[0]), 1)
        stages = jnp.arange(problem.horizon, dtype=jnp.int32)
        decide = jax.vmap(lambda stage, s: self._decide(problem, plan, stage, s))
        return decide(stages, episode.states[:-1])

    def _open(self, problem: Problem, state: State, index: Array) -> State:
        """The state with its backlog fitted as phase `index` + 1."""

        def step(stage: Array, phases: Phase) -> Phase:
            fit = state.backlog.fit(problem, stage, self.ridge)
            return put(phases, _phase(problem, stage, fit, take(state.steps, index)), stage, index)

        phases = forward(problem.horizon, step, state.phases)
        return state._replace(phases=phases, backlog=Backlog.empty(problem))


def _phase(problem: Problem, stage: Array, fit: RidgeFit, step: Array) -> Phase:
    inverse = rounded_inverse(fit, step)  # line 8
    if not _tabulates(problem):
        return Phase(fit, inverse)
    return Phase(fit, quadratic_widths(inverse, problem.columns_at(stage).reshape(problem.dim, -1)))
