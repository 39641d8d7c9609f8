"""An agent's samples, behind the one interface that it sees."""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.errors import InputError
from jaxlinrl._base.feature_forms import Blocks, OneHot
from jaxlinrl._base.hints import kept
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.loops import take
from jaxlinrl._base.numerics import as_real, project
from jaxlinrl._base.types import check_shapes
from jaxlinrl.kernels.determinants import root_log_det
from jaxlinrl.kernels.induction import backward_induction, later_values
from jaxlinrl.kernels.optimism.program import OptimisticPlan
from jaxlinrl.kernels.problem import Episode, Problem, times
from jaxlinrl.regressions.dense import DenseFits
from jaxlinrl.regressions.design import NEVER, Context, Design
from jaxlinrl.regressions.ellipsoids import most_optimistic
from jaxlinrl.regressions.grouped import GroupedFits
from jaxlinrl.regressions.indexed import IndexedFits
from jaxlinrl.regressions.memo import Memo
from jaxlinrl.regressions.plans import OnDemand, Policy, Tabulated
from jaxlinrl.regressions.representation import Fits, Wants
from jaxlinrl.regressions.rules import Decided, Estimates, Habits, Reader, Rule, as_pytree
from jaxlinrl.regressions.stacked import BlockFits, MapFits
from jaxlinrl.regressions.support import PAGE
from jaxlinrl.regressions.visited import VisitedFits

# With more contexts than this, a bandit decides only in the one that it meets.
_MOST_TABULATED_CONTEXTS = 64


@register_apart
@dataclasses.dataclass(frozen=True)
class Regression(Generic[Decided]):
    """Ridge regressions of r + V(s') on φ(s, a), one for each stage and group of samples.

    Make one with `regression`. It is a pytree of fixed shapes, so it can be an agent's state, and
    its methods are pure. No sample is replayed, unless the states cannot be listed.
    """

    design: Design
    episodes: Array
    """`[]` int32, how many have been added."""
    fits: Any
    memo: Memo | None
    tabulates: bool = dataclasses.field(metadata={"static": True})

    def value_iteration(self, problem: Problem, rule: Rule) -> Policy:
        """From the last stage back: fit w = Λ⁻¹Σφ(r + V(s')), and let the rule give V."""
        context, rule, memo = self.context(problem), as_pytree(rule), self.memo
        unread = jnp.where(context.readable() < self.design.groups, context.readable(), NEVER)
        shared = rule, self.episodes, unread, self.design.next_opening(self.episodes)

        def values(stage: Array, readers: tuple[Reader, Reader], _: Array) -> Array:
            return rule(Estimates.of(context, stage, readers, PAGE)).value

        def backup(stage: Array, next_values: Array) -> Any:
            return rule(self.estimates(problem, stage, next_values))

        if not problem.tabular:
            return OnDemand(*shared, self.design, self.fits.planned(context, values))
        if not self.tabulates:
            return OnDemand(*shared, self.design, self.fits)
        if memo is None or not memo.suits(rule):
            rows = backward_induction(backup, problem.horizon, problem.states)
            return Tabulated(*shared, rows, None)
        return Tabulated(*shared, memo.replanned(context, self.fits, rule, backup), memo.version)

    def add(
        self,
        problem: Problem,
        episode: Episode,
        plan: Policy | None = None,
        weights: ArrayLike | None = None,
    ) -> "Regression":
        """With an episode's samples.

        Args:
            plan: The policy from this regression's `value_iteration` that played it, if one did.
                Its decisions give the samples' groups and weights, and the next plan reuses it.
            weights: `[H]`, in place of the decisions'. By default, 1.
        """
        context, memo = self.context(problem), self.memo
        groups, shares = jnp.zeros(problem.horizon, jnp.int32), None
        if plan is not None:
            groups, shares = plan.placed(problem, episode)
        if weights is not None:
            check_shapes(weights=(weights, f"{problem.horizon}"))
            if any(self.design.opens[1:]):
                raise InputError("With groups that open late, only the rule can weigh samples.")
            shares = as_real(weights)
        readable = context.readable()
        groups = jnp.minimum(groups, jnp.minimum(readable, self.design.groups - 1))
        if memo is not None and problem.abreast:  # where every plan is made whole
            memo = memo._replace(outdated=jnp.bool(True))
        elif memo is not None:
            read = (groups < readable) & (shares is None or shares.astype(bool))
            opened = self.episodes + 1 == self.design.next_opening(self.episodes)
            memo = memo.after(plan, jnp.where(read, episode.states[:-1], -1), opened)
        fits = self.fits.add(context, episode, groups, shares)
        return dataclasses.replace(self, episodes=self.episodes + 1, fits=fits, memo=memo)

    def absorb(
        self, problem: Problem, episodes: Episode, plan: Policy, mask: Array
    ) -> "Regression":
        """With those stacked episodes whose `mask` `[B]` is True, each of which `plan.survives`."""
        weights = jax.vmap(lambda episode: plan.placed(problem, episode)[1])(episodes)
        wanted = jnp.broadcast_to(mask[:, None], episodes.actions.shape)
        fits = self.fits
        if any(self.design.opens[1:]) and (weights is None or weights.dtype == bool):
            wanted = wanted if weights is None else wanted & weights
            fits = fits.defer(self.context(problem), episodes, wanted)
        return self.with_fits(fits, mask.sum(dtype=jnp.int32))

    def estimates(
        self, problem: Problem, stage: Any, next_values: Array | None = None, s: Any = None
    ) -> Estimates:
        """One stage's fit to r + `next_values`(s') `[S]`, in every state or only in `s`.

        This is one step of `value_iteration`, for an agent that backs up values of its own. Where
        the states cannot be listed, give `s` and no `next_values`. The last stage's must be 0.
        """
        context = self.context(problem)
        if next_values is not None:
            check_shapes(next_values=(next_values, f"{problem.states}"))
        states = () if s is not None else (problem.states,)
        readers = self.fits.read(context, stage, next_values if problem.horizon > 1 else None, s)
        return Estimates.of(context, stage, readers, *states)

    def perturbed(
        self, problem: Problem, noise: Array, value: Callable[[Array, Array], Array]
    ) -> Array:
        """Value iteration on `[H, M, d]` weights, each its stage's fit plus Λ^(−1/2)·`noise`.

        `value(stage, means)` gives V `[n]` of some states from their φᵀw `[M, A, n]`. Act on the
        result with `problem.predict`. The fits are the first group's.
        """
        context, (horizon, draws, _) = self.context(problem), noise.shape
        check_draws(problem, draws)
        check_shapes(noise=(noise, f"{problem.horizon} M {context.problem.dim}"))
        roots = self.fits.roots(context)
        parts = kept(noise).reshape(horizon, draws, roots.shape[1], -1)
        shifts = kept(jax.vmap(jax.vmap(jax.vmap(project), (None, 0)))(roots, parts))

        def values(stage: Array, readers: tuple[Reader, Reader], columns: Array) -> Array:
            more = jax.vmap(times, (0, None))(take(shifts, stage), columns)
            return value(stage, readers[0](0)[None] + more)

        def backup(stage: Array, later: Array) -> tuple[Array, Array]:
            weights = self.fits.weights(context, stage, 0, later if horizon > 1 else None)
            weights = weights[None] + take(shifts, stage).reshape(draws, -1)
            if horizon > 1:
                later = value(stage, jax.vmap(context.problem.predict, (None, 0))(stage, weights))
            return later, weights

        if problem.tabular:
            return backward_induction(backup, horizon, problem.next_states)[1]
        weights = _weights(context, self.fits.planned(context, values), 0, None)
        return weights[:, None] + shifts.reshape(noise.shape)

    def most_optimistic(
        self, problem: Problem, start: Any, radii: Array, **options: Any
    ) -> OptimisticPlan:
        """ELEANOR's program on the first group's fits. See `kernels.optimistic_plan`."""
        return most_optimistic(self.context(problem), self.fits, start, radii, **options)

    def weights(self, problem: Problem, plan: Any = None, group: Any = 0) -> Array:
        """`[H, d]`: a group's fit to r + V(s'). V is a `Policy`'s, a table `[H, S]`, or 0."""
        if isinstance(plan, OnDemand):
            return _weights(self.context(problem), plan.fits, group, None)
        values = plan.value if isinstance(plan, Tabulated) else plan
        later = None if values is None or problem.horizon == 1 else later_values(values)
        return _weights(self.context(problem), self.fits, group, later)

    def widths(self, problem: Problem, group: Any = 0) -> Array:
        """`[H, S, A]`: ‖φ‖ in the norm of a group's Λ⁻¹, not rounded. It needs a table."""
        context, _ = self.context(problem), problem.states
        stages = jnp.arange(problem.horizon, dtype=jnp.int32)
        return jax.vmap(lambda stage: self.fits.widths(context, stage, group))(stages).mT

    def log_det(self, problem: Problem) -> Array:
        """`[H]`, ln det Λ of the first group."""
        return jax.vmap(jax.vmap(root_log_det))(self.fits.roots(self.context(problem))).sum(1)

    def sizes(self, problem: Problem) -> Array:
        """`[H, P]` int32, how many samples each regression holds."""
        return self.fits.sizes(self.context(problem))

    def healthy(self, problem: Problem, heaviest: ArrayLike = 1.0) -> Array:
        """False if the fits are not finite, or rounding errors could have changed a decision.

        Give the `heaviest` weight that a sample may have had, if that is above 1.
        """
        # Weights of up to w are as hard on the precision as a ridge of λ/w.
        design = dataclasses.replace(self.design, ridge=self.design.ridge / heaviest)
        return self.fits.healthy(self.context(problem)._replace(design=design))

    def shown(
        self, problem: Problem, plan: Policy | None = None, group: Any = 0, **fields: str
    ) -> dict[str, Array]:
        """For an agent's `internals`: a group's `weights`, and all that needs a table, if any.

        That is its `widths`, and under each keyword that field of the plan's decisions `[H, S]`.
        """
        seen = {"weights": self.weights(problem, plan, group)}
        if not problem.tabular:
            return seen
        seen["widths"] = self.widths(problem, group)
        decisions = plan and fields and plan.table(problem)
        return seen | {name: getattr(decisions, field) for name, field in fields.items()}

    def context(self, problem: Problem) -> Context:
        """What `fits` are told."""
        return Context.of(problem, self.design, self.episodes)

    def with_fits(self, fits: Fits, more: Any = 0) -> "Regression":
        """With other `fits`, which hold so many more episodes, and change no plan that is kept."""
        return dataclasses.replace(self, episodes=self.episodes + more, fits=fits)


def _weights(context: Context, fits: Fits, group: Any, later: Array | None) -> Array:
    stages = jnp.arange(context.problem.horizon, dtype=jnp.int32)
    return jax.vmap(lambda stage, values: fits.weights(context, stage, group, values))(
        stages, later
    )


def check_draws(problem: Problem, draws: int) -> None:
    """Refuse more draws than `Regression.perturbed` has room for."""
    states = max(problem.next_states, 1) if problem.tabular else PAGE
    each = problem.horizon * problem.dim + states * problem.actions
    check_model_size(f"{draws:,} draws", draws * each, "Lower draws")


def check_maps(problem: Problem, maps: int) -> None:
    """Refuse features that are not so many maps of one length."""
    if (size := problem.dim // problem.blocks) % maps:
        raise InputError(
            f"The agent cannot cut {size} features into {maps} equal maps: "
            "change maps, or pad the shorter maps with zeros."
        )


def regression(
    problem: Problem, design: Design | ArrayLike, rule: Rule | None = None
) -> Regression:
    """A regression with no samples, in the representation that suits the problem.

    Args:
        design: What to fit, or just the ridge λ.
        rule: One of the kind that `value_iteration` will be given. Widths and plans are then kept
            up to date as it needs them. Any other rule gives the right plan, more slowly.

    After one sample of reward 1 from the second arm, with λ = 1, that arm's estimate is ½:

    >>> from jaxlinrl.regressions import greedy
    >>> problem = Problem.of(jnp.eye(2)[None], horizon=1, episodes=10)
    >>> seen = Episode(1, jnp.int32([0, 0]), jnp.int32([1]), jnp.ones(1))
    >>> plan = regression(problem, 1.0, greedy).add(problem, seen).value_iteration(problem, greedy)
    >>> [round(float(each), 4) for each in plan.decide(problem, 0, 0)]
    [0.5, 1.0]
    """
    return empty_regression(problem, design, rule, lazy=False)


def empty_regression(problem: Problem, design: Any, rule: Rule | None, lazy: bool) -> Regression:
    """`regression`. If `lazy`, samples come by `Fits.defer`, and count once they are `refitted`."""
    design = (design if isinstance(design, Design) else Design(design)).checked()
    context = Context.of(problem, design, jnp.int32(0))
    rule = None if rule is None else as_pytree(rule)  # a named tuple with no fields is false
    check_maps(context.problem, design.maps)
    habits = None if rule is None else Habits.of(context, rule)
    selects = bool(habits and habits.selects)
    table = problem.tabular and (
        problem.horizon > 1 or lazy or (selects and problem.states <= _MOST_TABULATED_CONTEXTS)
    )
    whole = bool(habits and habits.whole_weights)
    fits = _empty_fits(context, Wants(bool(habits and habits.reads_widths), table, whole, lazy))
    lists = isinstance(fits, IndexedFits) and fits.lists_states(context.problem)
    memo = None
    if rule is not None and habits and table and not lazy and (selects or lists):
        memo = Memo.empty(context, rule, habits.row)
    return Regression(design, context.episodes, fits, memo, table)


def _empty_fits(context: Context, wants: Wants) -> Fits:
    """The one place that asks what the problem is like."""
    problem, design, _ = context

    def plain(context: Context) -> Fits:
        if not problem.tabular:
            return VisitedFits.empty(context, wants)
        single = design.groups == 1 and design.grid is None
        return (DenseFits if single else GroupedFits).empty(context, wants)

    if design.maps > 1:
        return MapFits.of(context, plain)
    if problem.tabular and isinstance(problem.stage_features, OneHot):
        return IndexedFits.empty(context, wants)
    if problem.tabular and isinstance(problem.stage_features, Blocks):
        return BlockFits.of(context, plain)
    return plain(context)
