"""Regret bound balancing and elimination (Pacchiano, Dann, Gentile and Bartlett 2020)."""

import dataclasses
from typing import ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.loops import put, take
from jaxlinrl._base.numerics import Sum, as_real, at_least, first_max, real
from jaxlinrl._base.parameters import parameter
from jaxlinrl._base.types import Index, Key, PyTree
from jaxlinrl.agents.boundary import prepare_agent
from jaxlinrl.agents.eleanor import Eleanor
from jaxlinrl.agents.linucb import LinUCB
from jaxlinrl.agents.protocol import Agent, Episode, Problem
from jaxlinrl.agents.radius import EllipsoidAgent
from jaxlinrl.agents.radius import State as LearnerState

# (c·H)² over the returns' variance. At 1, chance alone retires learners far more often than δ.
_CAUTION = 1.5


class State(NamedTuple):
    inner: LearnerState  # `[M]`, the learners' own states
    counts: Array  # `[M]`, n_i
    totals: Sum  # `[M]`, U_i
    active: Array  # `[M]`
    scatter: Sum | None  # all returns' squared distances from their mean, if `confidence` is unset


class Plan(NamedTuple):
    learner: Array  # i − 1
    inner: PyTree  # its plan


@register_apart
@dataclasses.dataclass(frozen=True)
class Balancing(Agent[State, Plan]):
    """Copies of LinUCB or ELEANOR, told ζ_i = 2^(1−i)/√d, take turns by the regret they claim.

    Regret bound balancing and elimination, after Pacchiano, Dann, Gentile and Bartlett (2020). We
    had only that paper's abstract and others' code, so this is the definition. It need not be told
    ζ. After n episodes of its own, learner i of M claims a regret of

        R_i(n) = H·min(n, C₁·d·√n + C₂·ζ_i·√d·n)

    Each episode goes to the active learner with the least claim, and only that one learns from it.
    With U_i its total reward and w_i = c·H·√(ln(M·ln(n_i)/δ)/n_i), learner i is retired once

        (U_i + R_i(n_i))/n_i + w_i  <  max over active j of (U_j/n_j − w_j)

    A learner with fewer than two episodes takes no part in the test. The diagnostics are
    `episodes_per_learner` and `active_per_learner` `[M]`. The estimate and the internals are those
    of the learner whose turn it is, and the internal `turn` is its index from 0.

    Args:
        base: "LinUCB", "Eleanor", or "auto" for LinUCB if H = 1 and ELEANOR otherwise.
        learners: M, the number of copies, up to 32.
        beta: The constant part of their radius. Their other parameters keep their defaults.
        ridge: λ, their regularisation.
        root_claim: C₁.
        linear_claim: C₂.
        confidence: c. If it is None, c·H is √1.5 times the standard deviation of all returns so
            far, which suits any noise. That is our choice.
        delta: δ, in w_i.
        constraint: ELEANOR's B_t: "ball", "box", "both" or "none".

    Examples:
        A learner that is told a smaller ζ claims less, and so gets more turns:

        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> run = jl.simulate(jl.agents.Balancing(learners=3), arms, jax.random.key(0), 100)
        >>> run.diagnostics["episodes_per_learner"].tolist()
        [20, 32, 48]
    """

    base: str = parameter(
        "auto",
        "the learners' algorithm; auto is LinUCB if H = 1",
        static=True,
        choices=("auto", "LinUCB", "Eleanor"),
    )
    learners: int = parameter(6, "M, the number of copies", static=True, at_least=1, at_most=32)
    beta: float = parameter(0.5, "the constant part of their radius", at_least=0)
    ridge: float = parameter(0.1, "λ, their regularisation", above=0)
    root_claim: float = parameter(0.05, "C₁, in the claim C₁·d·√n + C₂·ζ_i·√d·n", at_least=0)
    linear_claim: float = parameter(0.03, "C₂, in the same", at_least=0)
    confidence: float | None = parameter(
        None, "c, the scale of the test that retires one; from the returns if unset", at_least=0
    )
    delta: float = parameter(0.05, "δ, in that test", above=0, below=1)
    constraint: str = parameter(
        "ball", "ELEANOR's B_t", static=True, choices=("ball", "box", "both", "none")
    )

    anytime: ClassVar = True
    short_episodes: ClassVar = True

    @property
    def uses_start(self) -> bool:  # type: ignore[override]
        return self.base != "LinUCB"

    def check(self, problem: Problem) -> None:
        self._learner(problem, 0).check(problem)

    def init(self, problem: Problem) -> State:
        inner = jax.vmap(lambda i: self._learner(problem, i).init(problem))(self._indices())
        nothing = jnp.zeros(self.learners, real())
        active = jnp.ones(self.learners, bool)
        scatter = Sum.of(as_real(0)) if self.confidence is None else None
        return State(inner, jnp.int32(nothing), Sum.of(nothing), active, scatter)

    def plan(self, problem: Problem, state: State, start: Index, key: Key) -> Plan:
        i = first_max(jnp.where(state.active, -self._claims(problem, state.counts), -jnp.inf))[1]
        return Plan(i, self._learner(problem, i).plan(problem, take(state.inner, i), start, key))

    def act(self, problem: Problem, plan: Plan, stage: Index, s: Index) -> Array:
        return self._learner(problem, plan.learner).act(problem, plan.inner, stage, s)

    def estimate(self, problem: Problem, plan: Plan, start: Index) -> Array | None:
        return self._learner(problem, plan.learner).estimate(problem, plan.inner, start)

    def update(self, problem: Problem, state: State, plan: Plan, episode: Episode) -> State:
        i, ran = plan.learner, self._indices() == plan.learner
        counts = state.counts + jnp.int32(ran)
        totals = state.totals.plus(jnp.where(ran, episode.rewards.sum(), 0))
        own = episode._replace(number=take(counts, i))
        inner = self._learner(problem, i).update(problem, take(state.inner, i), plan.inner, own)

        n, tested = as_real(jnp.maximum(counts, 2)), state.active & (counts > 1)
        log = jnp.maximum(jnp.log(self.learners * jnp.log(n) / self.delta), 0)
        scale, scatter = self._scale(problem, state, episode.rewards.sum())
        widths = scale * jnp.sqrt(log / n)
        proven = jnp.where(tested, totals.value / n - widths, -jnp.inf).max()
        claimed = (totals.value + self._claims(problem, counts)) / n + widths
        retired = tested & ~at_least(claimed, proven)
        return State(put(state.inner, inner, i), counts, totals, state.active & ~retired, scatter)

    def diagnostics(self, problem: Problem, state: State) -> dict[str, Array]:
        return {"episodes_per_learner": state.counts, "active_per_learner": jnp.int32(state.active)}

    def internals(self, problem: Problem, state: State, plan: Plan) -> dict[str, Array]:
        learner, inner = self._learner(problem, plan.learner), take(state.inner, plan.learner)
        return learner.internals(problem, inner, plan.inner) | {"turn": plan.learner}

    def healthy(self, problem: Problem, state: State) -> Array:
        each = jax.vmap(lambda i, inner: self._learner(problem, i).healthy(problem, inner))
        return each(self._indices(), state.inner).all() & jnp.isfinite(state.totals.value).all()

    def _scale(self, problem: Problem, before: State, gain: Array) -> tuple[Array, Sum | None]:
        """c·H and the scatter, after an episode that returned `gain` (Welford's update)."""
        if self.confidence is not None:
            return as_real(self.confidence) * problem.horizon, None
        assert before.scatter is not None
        earlier = as_real(before.counts).sum()
        surprise = gain - before.totals.value.sum() / jnp.maximum(earlier, 1)
        scatter = before.scatter.plus(jnp.square(surprise) * earlier / (earlier + 1))
        return jnp.sqrt(_CAUTION * scatter.value / jnp.maximum(earlier, 1)), scatter

    def _indices(self) -> Array:
        return jnp.arange(self.learners, dtype=jnp.int32)

    def _zetas(self, problem: Problem) -> Array:
        return as_real(0.5 ** np.arange(self.learners) / problem.dim**0.5)

    def _claims(self, problem: Problem, counts: Array) -> Array:
        """`[M]`, R_i(n_i). Returns range over H."""
        n, dim = as_real(counts), problem.dim
        bias = self.linear_claim * self._zetas(problem) * dim**0.5 * n
        return problem.horizon * jnp.minimum(n, self.root_claim * dim * jnp.sqrt(n) + bias)

    def _learner(self, problem: Problem, i: Index) -> EllipsoidAgent:
        zeta = cast(float, take(self._zetas(problem), i))
        if self.base == "LinUCB" or (self.base == "auto" and problem.horizon == 1):
            return prepare_agent(LinUCB(self.beta, self.ridge, zeta))
        return prepare_agent(Eleanor(self.beta, self.ridge, zeta, constraint=self.constraint))
