"""A regression that tells how far each stage's ln det Λ has grown, at almost no cost per sample.

A sample adds ln(1 + ‖φ‖²), which is at most its squared width at any earlier time, as widths only
shrink. So samples are merely counted, and those squares added up. Only when that bound reaches a
limit need the regressions be fitted and their determinants taken, which makes it exact again.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.loops import each_stage, take
from jaxlinrl._base.numerics import Sum, real
from jaxlinrl.kernels.problem import Episode, Problem, taken
from jaxlinrl.regressions.design import Design
from jaxlinrl.regressions.regression import Regression, empty_regression
from jaxlinrl.regressions.rules import Rule


class Growth(NamedTuple):
    samples: Regression
    """Up to date just after `measured`."""
    bound: Sum
    """`[H]`, at least the growth since the mark."""
    mark: Array
    """`[H]`, ln det Λ at the mark."""

    @classmethod
    def empty(cls, problem: Problem, design: Design, rule: Rule) -> "Growth":
        mark = jnp.full(problem.horizon, problem.dim * jnp.log(design.ridge), real())
        samples = empty_regression(problem, design, rule, lazy=True)
        return cls(samples, Sum.of(jnp.zeros_like(mark)), mark)

    def first_to_reach(self, problem: Problem, limit: Array, episodes: Episode) -> Array:
        """The index of the first of `[B]` episodes that takes the bound to `limit`, or B."""
        steps, count = self._steps(problem, episodes), len(episodes.number)
        steps = jnp.cumsum(steps, 0) if count > 1 else steps
        reached = (self.bound.value[None] + steps >= limit).any(1)
        return jnp.where(reached, jnp.arange(count, dtype=jnp.int32), count).min()

    def add(self, problem: Problem, episodes: Episode, mask: Array) -> "Growth":
        """With those of `[B]` episodes whose `mask` is True."""
        wanted, samples = jnp.broadcast_to(mask[:, None], episodes.actions.shape), self.samples
        wanted = taken(problem, episodes, wanted)
        bound = self.bound.plus(jnp.where(wanted, self._steps(problem, episodes), 0).sum(0))
        fits = samples.fits.defer(samples._context(problem), episodes, wanted)
        return Growth(samples._with_fits(fits, mask.sum(dtype=jnp.int32)), bound, self.mark)

    def measured(self, problem: Problem) -> "Growth":
        """With the fits up to date, and the bound exact."""
        samples = self.samples._with_fits(
            self.samples.fits.refitted(self.samples._context(problem))
        )
        return Growth(samples, Sum.of(samples.log_det(problem) - self.mark), self.mark)

    def roots(self, problem: Problem) -> Array:
        """As `Fits.roots`, when it was last measured."""
        return self.samples.fits.roots(self.samples._context(problem))

    def marked(self) -> "Growth":
        """With the mark moved to now. It must have just been measured."""
        nothing = jax.tree.map(jnp.zeros_like, self.bound)
        return Growth(self.samples, nothing, self.mark + self.bound.value)

    def _steps(self, problem: Problem, episodes: Episode) -> Array:
        """`[B, H]`, what each sample adds to the bound."""

        def along(episode: Episode) -> Array:
            def width(stage: Array) -> Array:
                s, a = take((episode.states, episode.actions), stage)
                return take(self.samples.estimates(problem, stage, s=s).widths(), a)

            return each_stage(problem.horizon, width)

        return jnp.square(jax.vmap(along)(episodes))
