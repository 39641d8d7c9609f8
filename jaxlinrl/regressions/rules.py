"""How an agent decides, given what its regressions say."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike
from typing_extensions import TypeVar

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.hints import kept
from jaxlinrl._base.numerics import first_max, real
from jaxlinrl._base.types import PyTree
from jaxlinrl.regressions.design import Context

Decided = TypeVar("Decided", covariant=True, default=PyTree)
"""A rule's decision."""
Reader = Callable[..., Array]
"""From a group's number, which is 0 by default, to a number for each action and state."""


class Estimates(NamedTuple):
    """What one stage's regressions say about some states. Nothing is computed until it is read."""

    means: Reader
    """`means(group=0)`: φᵀw, where w is the fit to r + V(s')."""
    widths: Reader
    """`widths(group=0)`: ‖φ‖ in the norm of Λ⁻¹."""
    shape: tuple[int, ...]
    """That of both: `[A]` for one state, or `[A, n]` for several."""
    stage: Array
    """`[]` int32, from 0."""
    opened: Array
    """`[]` int32, how many groups are open."""
    scales: Array
    """The design's, for the groups that open within the budget, and always the first."""

    @classmethod
    def of(
        cls, context: Context, stage: Any, readers: tuple[Reader, Reader], *states: int
    ) -> "Estimates":
        """From the readers of some fits, for so many states."""
        problem, design, episodes = context
        count = max(sum(each <= problem.episodes for each in design.opens), 1)
        means, widths = ((lambda group=0, read=read: read(group)) for read in readers)
        shape, opened = (problem.actions, *states), design.opened(episodes)
        return cls(means, widths, shape, jnp.int32(stage), opened, design.scales[:count])


class Rule(Protocol[Decided]):
    """A function from `Estimates` to a decision in each of those states.

    A decision is a named tuple of arrays with the states' shape. It starts with `value`, which is
    the V(s') of the stage before, and `action`. If it has a `group` or a `weight`, a sample from
    that state joins that group with that weight, and False or 0 drops it.

    A rule with numbers of its own must be a pytree, such as a named tuple with `__call__` or a
    `jax.tree_util.Partial`. That is how a regression sees that its last plan is out of date.
    """

    def __call__(self, estimates: Estimates, /) -> Decided:
        """The decisions."""


class Choice(NamedTuple):
    """The plainest decision."""

    value: Array
    action: Array
    """int32."""


def greedy(estimates: Estimates) -> Choice:
    """The rule of plain value iteration: the first action with the best φᵀw."""
    return Choice(*first_max(estimates.means()))


class Optimistic(NamedTuple):
    """The rule that is greedy in min(φᵀw + bonus·‖φ‖, cap)."""

    bonus: ArrayLike
    cap: ArrayLike = jnp.inf

    def __call__(self, estimates: Estimates) -> Choice:
        q = estimates.means() + self.bonus * estimates.widths()
        return Choice(*first_max(kept(jnp.minimum(q, self.cap))))


def as_pytree(rule: Rule) -> Rule:
    """The rule as a pytree, or `InputError` if it could hide numbers from one."""
    tree: Any = Partial(rule) if jax.tree_util.all_leaves([rule]) else rule
    if isinstance(tree, Partial) and (
        "<" in getattr(tree.func, "__qualname__", "<") or hasattr(tree.func, "__self__")
    ):
        raise InputError(
            f"The rule {tree.func!r} could hide numbers that change between plans. Use a named "
            "tuple with __call__, or jax.tree_util.Partial(function, *numbers) of a function that "
            "is defined at the top of its module."
        )
    return tree


def same_rule(first: Any, second: Any) -> Any:
    """Whether two rules of one kind have the same numbers. Often that is plain while tracing."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    same: Any = True
    for a, b in pairs:
        if a is not b:
            same &= jnp.array_equal(a, b)
    return same


class Habits(NamedTuple):
    """What tracing a rule shows."""

    row: Any
    """The shapes of its decision in one state."""
    reads_widths: bool
    selects: bool
    """Whether it may drop samples, or sort them into groups."""
    whole_weights: bool
    """Whether every weight that it gives is 0 or 1."""

    @classmethod
    def of(cls, context: Context, rule: Rule) -> "Habits":
        reads, maps = [], context.design.maps
        shape = (maps,) * (maps > 1) + (context.problem.actions,)

        def means(_: Any) -> Array:
            return jnp.zeros(shape, real())

        def widths(group: Any) -> Array:
            reads.append(True)
            return means(group)

        def decide() -> tuple:
            row = rule(Estimates.of(context, 0, (means, widths)))
            return row, getattr(row, "group", None), getattr(row, "weight", None)

        row, group, weight = jax.eval_shape(decide)
        if getattr(row, "_fields", ())[:2] != ("value", "action") or any(x.shape for x in row):
            raise InputError(
                "A rule must give a named tuple that starts with value and action, such as Choice, "
                f"with one number of each for a state, not {row}."
            )
        selects = group is not None or weight is not None
        return cls(row, bool(reads), selects, weight is None or weight.dtype == bool)
