"""Several regressions of one kind, each on a part of the features: per action, or per map."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.feature_forms import written_out
from jaxlinrl.kernels.problem import Episode, Problem, SimulatorProblem, columns_of
from jaxlinrl.regressions.design import Context
from jaxlinrl.regressions.representation import Fits
from jaxlinrl.regressions.rules import Reader
from jaxlinrl.regressions.visited import Values

_AXIS = "parts"


@dataclasses.dataclass(frozen=True)
class _Stack(Fits):
    parts: Any
    """`[N]` fits."""

    @classmethod
    def each(cls, context: Context, function: Callable, parts: Any = None) -> Any:
        """`function(part, its context, its number)` for every part, stacked."""
        raise NotImplementedError

    @classmethod
    def of(cls, context: Context, empty: Callable[[Context], Fits]) -> Self:
        return cls(cls.each(context, lambda _, own, __: empty(own)))

    def _joined(self, values: Array) -> Array:
        """What the agent is shown of the parts' `[N, A', ...]` numbers."""
        raise NotImplementedError

    def _share(self, episodes: Episode, weights: Any, number: Array) -> tuple[Episode, Any]:
        """The samples as one part takes them."""
        return episodes, weights

    def _call(self, context: Context, method: str, *arguments: Any) -> Any:
        call = lambda part, own, _: getattr(part, method)(own, *arguments)  # noqa: E731
        return self.each(context, call, self.parts)

    def add(self, context: Context, episode: Episode, groups: Array, weights: Any) -> Self:
        def add(part: Fits, own: Context, number: Array) -> Fits:
            seen, shares = self._share(episode, weights, number)
            return part.add(own, seen, groups, shares)

        return type(self)(self.each(context, add, self.parts))

    def defer(self, context: Context, episodes: Episode, weights: Array) -> Self:
        def defer(part: Fits, own: Context, number: Array) -> Fits:
            return part.defer(own, *self._share(episodes, weights, number))

        return type(self)(self.each(context, defer, self.parts))

    def refitted(self, context: Context) -> Self:
        return type(self)(self._call(context, "refitted"))

    def read(
        self, context: Context, stage: Array, next_values: Array | None, s: Any = None
    ) -> tuple[Reader, Reader]:
        def reader(which: int, group: Any) -> Array:
            read = lambda part, own, _: part.read(own, stage, next_values, s)[which](group)  # noqa: E731
            return self._joined(self.each(context, read, self.parts))

        return Partial(reader, 0), Partial(reader, 1)

    def weights(self, context: Context, stage: Array, group: Any, next_values: Any) -> Array:
        each = self._call(context, "weights", stage, group, next_values)
        return each.reshape(len(each), context.problem.blocks, -1).swapaxes(0, 1).ravel()

    def widths(self, context: Context, stage: Array, group: Any) -> Array:
        return self._joined(self._call(context, "widths", stage, group))

    def roots(self, context: Context) -> Array:
        roots = jnp.moveaxis(self._call(context, "roots"), 0, 2)
        return roots.reshape(len(roots), -1, *roots.shape[3:])

    def healthy(self, context: Context) -> Array:
        return self._call(context, "healthy").all()


def _mapped(context: Context, function: Callable, parts: Any, features: Array, columns: Any) -> Any:
    """`function` on each part, whose features and columns are these, stacked."""

    def one(part: Any, features: Array, columns: Array, number: Array) -> Any:
        view = dataclasses.replace(context.problem, stage_features=features, stage_columns=columns)
        return function(part, context._replace(problem=view), number)

    return jax.vmap(one)(parts, features, columns, jnp.arange(len(features), dtype=jnp.int32))


@register_apart
@dataclasses.dataclass(frozen=True)
class BlockFits(_Stack):
    """A block-diagonal Λ: each action's regression is that of a problem with one action."""

    @classmethod
    def each(cls, context: Context, function: Callable, parts: Any = None) -> Any:
        problem: Any = context.problem
        rows = jnp.moveaxis(problem.stage_features.rows, 2, 0)[..., None, :]
        columns = jnp.moveaxis(problem.stage_columns, 2, 0)[..., None, :]
        return _mapped(context, function, parts, rows, columns)

    def _joined(self, values: Array) -> Array:
        return values[:, 0]

    def _share(self, episodes: Episode, weights: Any, number: Array) -> tuple[Episode, Any]:
        own = episodes.actions == number
        own = own if weights is None else jnp.where(own, weights, jnp.zeros_like(weights))
        return episodes._replace(actions=jnp.zeros_like(episodes.actions)), own

    def sizes(self, context: Context) -> Array:
        return self._call(context, "sizes").sum(0, dtype=jnp.int32)


@register_apart
@dataclasses.dataclass(frozen=True)
class MapFits(_Stack):
    """Feature maps that lie side by side, each divided by √N, and all see every sample."""

    @classmethod
    def each(cls, context: Context, function: Callable, parts: Any = None) -> Any:
        problem, count = context.problem, context.design.maps
        if problem.tabular:
            features = jnp.stack(jnp.split(written_out(problem.stage_features), count, 3))
            features *= count**0.5
            return _mapped(context, function, parts, features, jax.vmap(columns_of)(features))

        def rows(number: Array, stage: Array, s: Any) -> Array:
            whole = problem.rows_at(stage, s)
            return whole.reshape(len(whole), count, -1)[:, number] * count**0.5

        def one(part: Any, number: Array) -> Any:
            sizes = problem.horizon, problem.episodes, problem.actions, problem.dim // count
            view: Problem = SimulatorProblem(Partial(rows, number), *sizes, problem.blocks)
            return function(part, context._replace(problem=view), number)

        return jax.vmap(one, axis_name=_AXIS)(parts, jnp.arange(count, dtype=jnp.int32))

    def _joined(self, values: Array) -> Array:
        return values

    def sizes(self, context: Context) -> Array:
        return self._call(context, "sizes")[0]

    def planned(self, context: Context, values: Values) -> Self:
        """As `VisitedFits.planned`, with a V that reads all the maps."""

        def shared(stage: Array, readers: tuple[Reader, Reader], columns: Array) -> Array:
            means, widths = (
                (lambda group, read=read: lax.all_gather(read(group), _AXIS)) for read in readers
            )
            return values(stage, (means, widths), columns)

        return type(self)(self._call(context, "planned", shared))
