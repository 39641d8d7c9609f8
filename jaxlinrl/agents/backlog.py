"""Samples of a phase that Cert-LSVI-UCB does not read yet, kept as cheaply as possible.

Most samples land in phase L_k + 1. They are only added up, and fitted when L_k grows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.loops import forward, put, take
from jaxlinrl._base.numerics import Sum, as_real, real
from jaxlinrl.agents.protocol import Episode, Problem
from jaxlinrl.kernels.ridge import RidgeFit, fit_moments


class Backlog(NamedTuple):
    visits: Array
    """`[H, S, A]` int32."""
    moments: Sum
    """`[H, S + 1, d]`: row s is Σφ·1{s' = s}, and the last row is Σφr. A bandit has only that."""

    @classmethod
    def empty(cls, problem: Problem) -> "Backlog":
        return cls(
            jnp.zeros((problem.horizon, problem.states, problem.actions), jnp.int32),
            Sum.of(jnp.zeros((problem.horizon, problem.next_states + 1, problem.dim), real())),
        )

    def add(self, problem: Problem, episode: Episode, wanted: Array) -> "Backlog":
        """With those samples of one episode whose `wanted` `[H]` is True."""

        def step(stage: Array, backlog: Backlog) -> Backlog:
            visits, moments = backlog
            s, a, reward, count = take(
                (episode.states, episode.actions, episode.rewards, wanted.astype(jnp.int32)), stage
            )
            features = problem.features_at(stage, s, a) * as_real(count)
            terms = [(problem.next_states, features * reward)]
            if problem.next_states:
                terms.append((take(episode.states, stage + 1), features))
            for row, term in terms:
                moments = put(moments, take(moments, stage, row).plus(term), stage, row)
            return Backlog(put(visits, take(visits, stage, s, a) + count, stage, s, a), moments)

        return forward(problem.horizon, step, self)

    def add_block(self, problem: Problem, episodes: Episode, wanted: Array) -> "Backlog":
        """With those samples of stacked episodes whose `wanted` `[B, H]` is True."""
        if len(wanted) == 1:
            return self.add(problem, take(episodes, 0), wanted[0])
        stage = jnp.broadcast_to(jnp.arange(problem.horizon, dtype=jnp.int32), wanted.shape)
        s, a = episodes.states[:, :-1], episodes.actions
        features = jax.vmap(jax.vmap(problem.features_at))(stage, s, a)
        features *= as_real(wanted)[..., None]
        terms = jnp.zeros_like(self.moments.value)
        terms = terms.at[:, -1].set((features * episodes.rewards[..., None]).sum(0))
        if problem.next_states:
            terms = terms.at[stage, episodes.states[:, 1:]].add(features)
        visits = self.visits.at[stage, s, a].add(wanted.astype(jnp.int32))
        return Backlog(visits, self.moments.plus(terms))

    def fit(self, problem: Problem, stage: Array, ridge: float) -> RidgeFit:
        """The regression on one stage's samples."""
        visits, moments = take(self, stage)
        features = problem.features_at(stage).reshape(-1, problem.dim)
        fit = fit_moments(features, visits.ravel(), moments.value, ridge)
        return fit._replace(samples=visits.sum(dtype=jnp.int32))
