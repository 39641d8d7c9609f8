"""The last table of decisions, kept because a sample changes only a part of it.

A sample outdates its own stage and those before. On one-hot features it outdates only its own
state, and then the states whose samples led to one whose value has changed.
"""

from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.classes import Classes
from jaxlinrl._base.hints import kept
from jaxlinrl._base.loops import put, take
from jaxlinrl._base.worklists import Queue, propagated
from jaxlinrl.kernels.induction import Backup, blank_table, replanned
from jaxlinrl.regressions.indexed import IndexedFits, Links
from jaxlinrl.regressions.plans import Policy, Tabulated
from jaxlinrl.regressions.representation import Context, Fits
from jaxlinrl.regressions.rules import Decided, Row, Rule, estimates_of, same_rule

# A state on a list costs about as much as this many in a whole stage.
_LISTED_SHARE = 12


class Memo(NamedTuple, Generic[Decided]):
    rows: Decided
    """`[H, S]`."""
    rule: Rule[Decided]
    """The one that decided them."""
    changed: Array
    """`[H]` int32: the state of a sample that each stage has had since, or −1."""
    outdated: Array
    """Whether more has changed than that."""
    version: Array
    """How many times the regression has changed what a rule reads."""

    @staticmethod
    def empty(context: Context, rule: Rule[Row], row: Row) -> "Memo[Row]":
        horizon, states = context.problem.horizon, context.problem.states
        rows, rule = blank_table(row, horizon, states), jax.tree.map(_firm, rule)
        return Memo(rows, rule, jnp.full(horizon, -1, jnp.int32), jnp.bool(True), jnp.int32(0))

    def suits(self, rule: Rule) -> bool:
        """Whether a rule is of the kind that this is kept for."""
        return _kind(rule) == _kind(self.rule)

    def replanned(
        self, context: Context, fits: Fits, rule: Rule, backup: Backup[Decided]
    ) -> Decided:
        """The rows, brought up to date."""
        problem, whole = context.problem, self.outdated | ~jnp.bool(same_rule(rule, self.rule))
        if problem.abreast:  # every stage, so that no table need be kept or copied
            rows: Decided = jax.tree.map(jnp.zeros_like, self.rows)
            return replanned(rows, backup)
        if isinstance(fits, IndexedFits) and fits.lists_states(problem):
            rows, stale = self._by_lists(context, fits, rule, ~whole)
        else:
            stages = jnp.arange(1, problem.horizon + 1, dtype=jnp.int32)
            rows, stale = self.rows, jnp.where(whole | (self.changed >= 0), stages, 0).max()
        return replanned(rows, backup, stale)

    def _by_lists(
        self, context: Context, fits: IndexedFits, rule: Rule, listing: Array
    ) -> tuple[Decided, Array]:
        links = fits.links
        assert isinstance(links, Links)

        def seed(stage: Array, queue: Queue) -> Queue:
            s = take(self.changed, stage)
            return queue.push(stage, jnp.maximum(s, 0), s >= 0)

        def visit(stage: Array, s: Array, rows: Row, queue: Queue) -> tuple[Row, Queue]:
            def later(following: Array) -> Array:
                value = take(rows.value, stage + 1, following)
                return jnp.where(stage + 1 < len(rows.value), value, 0)

            new = rule(estimates_of(context, stage, fits.read_state(context, stage, s, later)))
            old = take(rows.value, stage, s)
            moved = kept(jnp.int32(new.value != old)) > 0
            new = new._replace(value=jnp.where(moved, new.value, old))
            push = lambda source, queue: queue.push(stage - 1, source)  # noqa: E731
            queue = links.sources(stage - 1, s, moved & (stage > 0), push, queue)
            return put(rows, new, stage, s), queue

        sizes = context.problem.horizon, context.problem.states
        return propagated(self.rows, sizes, sizes[1] // _LISTED_SHARE + 1, listing, seed, visit)

    def after(self, plan: Policy[Decided] | None, changed: Array, opened: Array) -> "Memo[Decided]":
        """Once stages have had samples from the states `changed`, or a group has `opened`."""
        version = self.version + jnp.int32((changed >= 0).any() | opened)
        if not isinstance(plan, Tabulated) or plan.version is None:
            return self._replace(outdated=jnp.bool(True), version=version)
        rule = jax.tree.map(_firm, plan.rule)
        return Memo(plan.rows, rule, changed, opened | (plan.version != self.version), version)


def _kind(rule: Rule) -> object:
    leaves, structure = jax.tree.flatten(rule)
    return Classes.of(rule), structure, [jax.typeof(_firm(leaf)) for leaf in leaves]


def _firm(leaf: ArrayLike) -> Array:
    """An array whose type does not give way, so that a loop can carry it."""
    return jnp.asarray(leaf, jnp.result_type(leaf))
