"""What value iteration gives: a policy, with the rest of what its rule says."""

import dataclasses
from typing import Any, Generic

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.loops import each_stage, take
from jaxlinrl.kernels.problem import Episode, Problem
from jaxlinrl.regressions.design import Context, Design
from jaxlinrl.regressions.representation import Fits
from jaxlinrl.regressions.rules import Decided, Estimates, Rule


@dataclasses.dataclass(frozen=True)
class Policy(Generic[Decided]):
    """A rule's decisions on a regression's estimates, as a pytree."""

    rule: Rule
    episodes: Array
    """`[]` int32, how many the regression held."""
    unread: Array
    """`[]` int32, the first group that the rule could not read; beyond all if there is none."""
    until: Array
    """`[]` int32, the episode after which one more is open."""

    def decide(self, problem: Problem, stage: Any, s: Any) -> Any:
        """The decision in one state, which need not have been met before."""
        raise NotImplementedError

    def table(self, problem: Problem) -> Any:
        """The decisions `[H, S]`, where the states can be listed."""
        stages, states = (jnp.arange(n, dtype=jnp.int32) for n in (problem.horizon, problem.states))
        each = jax.vmap(lambda stage, s: self.decide(problem, stage, s), (None, 0))
        return jax.vmap(each, (0, None))(stages, states)

    def along(self, problem: Problem, episode: Episode) -> Any:
        """The decisions `[H]` that an episode met."""
        decide = lambda stage: self.decide(problem, stage, take(episode.states, stage))  # noqa: E731
        return each_stage(problem.horizon, decide)

    def placed(self, problem: Problem, episode: Episode) -> tuple[Array, Any]:
        """The groups and the weights `[H]` of an episode's samples. Weights of None are all 1."""
        decisions, first = self.along(problem, episode), jnp.zeros(problem.horizon, jnp.int32)
        return jnp.int32(getattr(decisions, "group", first)), getattr(decisions, "weight", None)

    def survives(self, problem: Problem, episode: Episode) -> Array:
        """True if the regression can take this episode by `absorb`, and plan the same again."""
        groups, weights = self.placed(problem, episode)
        weights = jnp.bool(True) if weights is None else weights
        fitted = weights & (groups < self.unread) if weights.dtype == bool else weights != 0
        return ~fitted.any() & (episode.number != self.until)


@register_apart
@dataclasses.dataclass(frozen=True)
class Tabulated(Policy):
    """A policy that has decided in every state."""

    rows: Any
    """The decisions `[H, S]`."""
    version: Array | None
    """That of the `Memo` which it brought up to date, if any."""

    @property
    def value(self) -> Array:
        return self.rows.value

    @property
    def action(self) -> Array:
        return self.rows.action

    def decide(self, problem: Problem, stage: Any, s: Any) -> Any:
        return take(self.rows, stage, s)

    def table(self, problem: Problem) -> Any:
        return self.rows


@register_apart
@dataclasses.dataclass(frozen=True)
class OnDemand(Policy):
    """A policy that decides in a state when it is asked."""

    design: Design
    fits: Fits

    def decide(self, problem: Problem, stage: Any, s: Any) -> Any:
        context = Context.of(problem, self.design, self.episodes)
        return self.rule(Estimates.of(context, stage, self.fits.read(context, stage, None, s)))
