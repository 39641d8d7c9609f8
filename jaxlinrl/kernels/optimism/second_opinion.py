"""Seeing how often the solver falls short, by now and then solving one program again."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.loops import counted, either, put
from jaxlinrl._base.numerics import as_real, at_least, real
from jaxlinrl.kernels.optimism.program import OptimisticPlan

EVERY = 32
"""The plans of the episodes whose numbers are multiples of this get a second opinion."""

_SHARE = 0.01
# Far enough along the solver's list of starts that a search meets none of the first one's.
_OTHER_DRAW = 101


class ReviewedPlan(NamedTuple):
    """An `OptimisticPlan`, with what a second search made of it."""

    weights: Array
    value: Array
    feasible: Array
    short: Array
    """Whether it gains under 99% of that search's optimism. It is False if there was none."""


def reviewed(solve: Callable[[Array, Array], OptimisticPlan], wanted: Array) -> ReviewedPlan:
    """The plan of `solve(1, 0)`, which takes a factor of the radii and a draw of the starts.

    If `wanted`, a search from other starts follows, and one with radii of 0, from whose value
    optimism is measured. They share a loop, so that the solver is compiled once.
    """

    def attempt(number: Array, carry: tuple[OptimisticPlan, Array]) -> tuple[OptimisticPlan, Array]:
        plan = solve(as_real(number < 2), _OTHER_DRAW * number)
        value = jnp.where(plan.feasible | (number == 2), plan.value, -jnp.inf)
        return either(number == 0, plan, carry[0]), put(carry[1], value, number)

    shapes = jax.eval_shape(solve, as_real(1), jnp.int32(0))
    first = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes), jnp.zeros(3, real())
    plan, (own, other, plain) = counted(1 + 2 * jnp.int32(wanted), attempt, first)
    enough = other - _SHARE * jnp.abs(other - plain)
    return ReviewedPlan._make((*plan, wanted & (other > own) & ~at_least(own, enough)))


class Flaws(NamedTuple):
    """Counts of a run's episodes, as int32."""

    infeasible: Array
    """Those with no feasible plan."""
    short: Array
    """Those whose plan was seen to fall short."""
    unplanned: Array | None
    """Those that were logged, if any were."""

    @classmethod
    def none(cls, logged: bool) -> "Flaws":
        return cls(jnp.int32(0), jnp.int32(0), jnp.int32(0) if logged else None)

    def after(self, plan: ReviewedPlan | None) -> "Flaws":
        """One more episode, which had this plan or none."""
        if plan is None:
            return self._replace(unplanned=None if self.unplanned is None else self.unplanned + 1)
        infeasible = self.infeasible + jnp.int32(~plan.feasible)
        return self._replace(infeasible=infeasible, short=self.short + jnp.int32(plan.short))

    def shares(self, episodes: Array) -> dict[str, Array]:
        """Of the plans that were made, and of those that were reviewed, in so many episodes."""
        first = 0 if self.unplanned is None else self.unplanned
        plans = jnp.maximum(jnp.stack([episodes - first, episodes // EVERY - first // EVERY]), 1)
        shares = as_real(jnp.array(self[:2])) / as_real(plans)
        return {"infeasible_share": shares[0], "shortfall_share": shares[1]}
