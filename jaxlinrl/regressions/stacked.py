"""Several regressions of one kind, each on a part of the features: per action, or per map."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxlinrl._base.feature_forms import Blocks, written_out
from jaxlinrl._base.types import Index, PyTree, Tree
from jaxlinrl.kernels.problem import Episode, SimulatorProblem, columns_of
from jaxlinrl.regressions.representation import Context, Fits, Readers, Values

_AXIS = "parts"

_OnPart = Callable[..., Tree]
_Samples = tuple[Episode, Array | None]


class _Parts(Fits):
    parts: Fits
    """`[N]` fits."""

    @classmethod
    def each(cls, context: Context, function: _OnPart[Tree], parts: Fits | None = None) -> Tree:
        """`function(part, its context, its number)` for every part, stacked."""
        raise NotImplementedError

    @classmethod
    def of(cls, context: Context, empty: Callable[[Context], Fits]) -> Self:
        return cls(cls.each(context, lambda _, own, __: empty(own)))

    def _joined(self, values: Array) -> Array:
        """What the agent is shown of the parts' `[N, A', ...]` numbers."""
        raise NotImplementedError

    def _share(self, episodes: Episode, weights: Array | None, number: Array) -> _Samples:
        """The samples as one part takes them."""
        return episodes, weights

    def _call(self, context: Context, method: Callable[[Fits, Context], Tree]) -> Tree:
        return self.each(context, lambda part, own, _: method(part, own), self.parts)

    def add(self, context: Context, episode: Episode, groups: Array, weights: Array | None) -> Self:
        def add(part: Fits, own: Context, number: Array) -> Fits:
            seen, shares = self._share(episode, weights, number)
            return part.add(own, seen, groups, shares)

        return type(self)(self.each(context, add, self.parts))

    def defer(self, context: Context, episodes: Episode, weights: Array) -> Self:
        def defer(part: Fits, own: Context, number: Array) -> Fits:
            seen, shares = self._share(episodes, weights, number)
            assert shares is not None
            return part.defer(own, seen, shares)

        return type(self)(self.each(context, defer, self.parts))

    def refitted(self, context: Context) -> Self:
        return type(self)(self._call(context, lambda part, own: part.refitted(own)))

    def read(self, context: Context, stage: Index, next_values: Array | None, s: PyTree) -> Readers:
        def reader(which: int, group: Index) -> Array:
            read = lambda part, own: part.read(own, stage, next_values, s)[which](group)  # noqa: E731
            return self._joined(self._call(context, read))

        return Partial(reader, 0), Partial(reader, 1)

    def weights(self, context: Context, stage: Index, group: Index, later: Array | None) -> Array:
        each = self._call(context, lambda part, own: part.weights(own, stage, group, later))
        return each.reshape(len(each), context.problem.blocks, -1).swapaxes(0, 1).ravel()

    def widths(self, context: Context, stage: Index, group: Index) -> Array:
        return self._joined(self._call(context, lambda part, own: part.widths(own, stage, group)))

    def roots(self, context: Context, group: Index = 0) -> Array:
        roots = jnp.moveaxis(self._call(context, lambda part, own: part.roots(own, group)), 0, 2)
        return roots.reshape(len(roots), -1, *roots.shape[3:])

    def healthy(self, context: Context) -> Array:
        return self._call(context, lambda part, own: part.healthy(own)).all()


def _mapped(
    context: Context,
    function: _OnPart[Tree],
    parts: Fits | None,
    features: Array,
    columns: Array | None,
) -> Tree:
    """`function` on each part, whose features and columns are these, stacked."""

    def one(part: Fits | None, features: Array, columns: Array | None, number: Array) -> Tree:
        view = dataclasses.replace(context.problem, stage_features=features, stage_columns=columns)
        return function(part, context._replace(problem=view), number)

    return jax.vmap(one)(parts, features, columns, jnp.arange(len(features), dtype=jnp.int32))


class BlockFits(_Parts):
    """A block-diagonal Λ: each action's regression is that of a problem with one action."""

    @classmethod
    def each(cls, context: Context, function: _OnPart[Tree], parts: Fits | None = None) -> Tree:
        form = context.problem.stage_features
        assert isinstance(form, Blocks)
        rows = jnp.moveaxis(form.rows, 2, 0)[..., None, :]
        columns = jnp.moveaxis(context.problem.columns, 2, 0)[..., None, :]
        return _mapped(context, function, parts, rows, columns)

    def _joined(self, values: Array) -> Array:
        return values[:, 0]

    def _share(self, episodes: Episode, weights: Array | None, number: Array) -> _Samples:
        own = episodes.actions == number
        own = own if weights is None else jnp.where(own, weights, jnp.zeros_like(weights))
        return episodes._replace(actions=jnp.zeros_like(episodes.actions)), own

    def sizes(self, context: Context) -> Array:
        return self._call(context, lambda part, own: part.sizes(own)).sum(0, dtype=jnp.int32)


class MapFits(_Parts):
    """Feature maps that lie side by side, each divided by √N, and all see every sample."""

    @classmethod
    def each(cls, context: Context, function: _OnPart[Tree], parts: Fits | None = None) -> Tree:
        problem, count = context.problem, context.design.maps
        root: float = count**0.5
        if problem.tabular:
            features = jnp.stack(jnp.split(written_out(problem.stage_features), count, 3))
            features *= root
            return _mapped(context, function, parts, features, jax.vmap(columns_of)(features))

        def rows(number: Array, stage: Array, s: PyTree) -> Array:
            whole = problem.rows_at(stage, s)
            return whole.reshape(len(whole), count, -1)[:, number] * root

        def one(part: Fits | None, number: Array) -> Tree:
            sizes = problem.horizon, problem.episodes, problem.actions, problem.dim // count
            view = SimulatorProblem(Partial(rows, number), *sizes, problem.blocks)
            return function(part, context._replace(problem=view), number)

        return jax.vmap(one, axis_name=_AXIS)(parts, jnp.arange(count, dtype=jnp.int32))

    def _joined(self, values: Array) -> Array:
        return values

    def sizes(self, context: Context) -> Array:
        return self._call(context, lambda part, own: part.sizes(own))[0]

    def planned(self, context: Context, values: Values) -> Self:
        """As `VisitedFits.planned`, with a V that reads all the maps."""

        def shared(stage: Array, readers: Readers, columns: Array) -> Array:
            gather = lambda which, group: lax.all_gather(readers[which](group), _AXIS)  # noqa: E731
            return values(stage, (Partial(gather, 0), Partial(gather, 1)), columns)

        return type(self)(self._call(context, lambda part, own: part.planned(own, shared)))
