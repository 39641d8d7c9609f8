"""LSVI-UCB (Jin, Yang, Wang and Jordan 2020)."""

import dataclasses
import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.errors import check_theory
from jaxlinrl._base.loops import backward, forward, put, repeat, take
from jaxlinrl._base.numerics import as_real, combine, first_max, project, real
from jaxlinrl._base.parameters import parameter
from jaxlinrl.agents.protocol import Agent, Episode, Problem
from jaxlinrl.kernels import (
    RidgeFit,
    ridge_backup,
    ridge_healthy,
    ridge_init,
    ridge_update,
    ridge_widths,
)


class State(NamedTuple):
    fits: RidgeFit
    """`[H]`."""
    squares: Array | None
    """`[H, A, S]` squared widths, kept up to date. None in a bandit, which needs one state's."""


class Table(NamedTuple):
    values: Array
    """`[H, S]`."""
    actions: Array
    """`[H, S]`."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LSVIUCB(Agent):
    """Least-squares value iteration with a bonus: Q = min(φᵀw + β‖φ‖_{Λ⁻¹}, H)."""

    beta: float = parameter(1.0, "size of the bonus; 0 is plain LSVI", at_least=0)
    ridge: float = parameter(0.1, "λ, the regularisation", above=0)
    growing: bool = parameter(False, "use the anytime schedule β_k = β·√ln(k + 1)")

    reward_range: ClassVar = (0.0, 1.0)
    anytime: ClassVar = True

    @classmethod
    def theory(cls, dim: int, horizon: int, episodes: int, delta: float = 0.05) -> "LSVIUCB":
        """The paper's constants, with its open factor c = 1: λ = 1, β = dH·√ln(2dKH/δ)."""
        check_theory(delta, dim=dim, horizon=horizon, episodes=episodes)
        log = math.log(2 * dim * episodes * horizon / delta)
        return cls(beta=dim * horizon * math.sqrt(log), ridge=1.0)

    def init(self, problem: Problem) -> State:
        fits = repeat(ridge_init(problem.dim, problem.next_states, self.ridge), problem.horizon)
        if problem.horizon == 1:
            return State(fits, None)
        squares = jnp.square(problem.stage_columns).sum(1) / self.ridge
        return State(fits, jnp.broadcast_to(squares, (problem.horizon, *squares.shape[1:])))

    def plan(self, problem: Problem, state: State, start: Array, key: Array) -> Table | State:
        if state.squares is None:
            return state
        beta, all_squares = self._beta(state), state.squares

        def step(stage: Array, carry: tuple[Array, Table]) -> tuple[Array, Table]:
            next_values, table = carry
            fit, squares = take((state.fits, all_squares), stage)
            means = combine(ridge_backup(fit, next_values), problem.columns_at(stage))
            q = means + beta * jnp.sqrt(jnp.maximum(squares, 0))
            best = Table(*first_max(jnp.minimum(q, problem.horizon)))
            return best.values, put(table, best, stage)

        blank = Table(jnp.zeros(problem.states, real()), jnp.zeros(problem.states, jnp.int32))
        return backward(problem.horizon, step, (blank.values, repeat(blank, problem.horizon)))[1]

    def act(self, problem: Problem, plan: Table | State, stage: Array, s: Array) -> Array:
        return self._decide(problem, plan, stage, s).actions

    def estimate(self, problem: Problem, plan: Table | State, start: Array) -> Array:
        return self._decide(problem, plan, jnp.int32(0), start).values

    def update(self, problem: Problem, state: State, plan: Table, episode: Episode) -> State:
        def step(stage: Array, state: State) -> State:
            s, a, reward = take((episode.states, episode.actions, episode.rewards), stage)
            features = problem.features_at(stage, s, a)
            before, squares = take(state, stage)
            fit = ridge_update(before, features, reward, take(episode.states, stage + 1))
            if squares is not None and real() == np.float64:
                # Sherman–Morrison, in O(SAd). In float32 its cancellation would drift.
                whitened = combine(features, before.root.value)
                overlaps = combine(project(before.root.value, whitened), problem.columns_at(stage))
                squares -= jnp.square(overlaps) * (1 / (1 + project(whitened, whitened)))
            elif squares is not None:
                squares = jnp.square(ridge_widths(fit, problem.features_at(stage))).T
            return put(state, State(fit, squares), stage)

        return forward(problem.horizon, step, state)

    def healthy(self, problem: Problem, state: State) -> Array:
        return ridge_healthy(state.fits)

    def _beta(self, state: State) -> Array:
        episode = as_real(state.fits.samples[0]) + 1
        return self.beta * jnp.where(self.growing, jnp.sqrt(jnp.log(episode + 1)), 1)

    def _decide(self, problem: Problem, plan: Table | State, stage: Array, s: Array) -> Table:
        if isinstance(plan, Table):
            return take(plan, stage, s)
        fit, features = take(plan.fits, 0), problem.features_at(0, s)
        q = project(features, ridge_backup(fit)) + self._beta(plan) * ridge_widths(fit, features)
        return Table(*first_max(jnp.minimum(q, 1)))
