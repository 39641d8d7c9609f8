"""Value iteration on weights that are drawn about their fits: once a stage, or M times."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.bits import threefry, to_normal
from jaxlinrl._base.classes import register_apart
from jaxlinrl._base.loops import take
from jaxlinrl._base.numerics import as_real, first_max
from jaxlinrl._base.parameters import parameter
from jaxlinrl._base.types import Index, Key
from jaxlinrl.agents.protocol import Agent, Episode, Problem
from jaxlinrl.kernels.draws import normals
from jaxlinrl.regressions import Design, Regression, regression
from jaxlinrl.regressions.regression import check_draws


@dataclasses.dataclass(frozen=True)
class DrawingAgent(Agent[Regression, Array]):
    """An agent whose plan is weights, drawn from N(ŵ, σ²Λ⁻¹)."""

    sigma: float = parameter(0.3, "σ, the scale of the draws; 0 is greedy", at_least=0)
    ridge: float = parameter(0.1, "λ, the regularisation", above=0)

    anytime: ClassVar = True

    def init(self, problem: Problem) -> Regression:
        return regression(problem, Design(self.ridge, self.sigma))

    def update(
        self, problem: Problem, state: Regression, plan: Array, episode: Episode
    ) -> Regression:
        return state.add(problem, episode)

    def healthy(self, problem: Problem, state: Regression) -> Array:
        return state.healthy(problem)


@register_apart
@dataclasses.dataclass(frozen=True)
class RandomizedLSVI(DrawingAgent):
    """Value iteration with no bonus: each stage's weights are drawn from N(ŵ, σ²Λ⁻¹).

    Randomised least-squares value iteration, which at H = 1 is linear Thompson sampling. In each
    episode, from the last stage back and with fresh draws,

        ŵ   = Λ⁻¹ Σ φ·(r + max_a φ(s′, a)ᵀw_(h+1))        Λ = λI + Σ φφᵀ
        w_h ~ N(ŵ, σ²Λ⁻¹)

    and it is greedy in φᵀw_h. Nothing is clipped, and the estimate is the drawn value. Its plan is
    the drawn `weights` `[H, d]`, which are among its internals with `widths` `[H, S, A]`.

    Args:
        sigma: σ, the scale of the draws. 0 is greedy.
        ridge: λ, the regularisation.

    Examples:
        Without draws it never leaves the first arm, which is worse by 0.5:

        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> for sigma in (0.0, 0.3):
        ...     agent = jl.agents.RandomizedLSVI(sigma)
        ...     print(jl.simulate(agent, arms, jax.random.key(0), 100).regret[-1])
        ?
    """

    def plan(self, problem: Problem, state: Regression, start: Index, key: Key) -> Array:
        counters = jnp.arange(problem.horizon * problem.dim, dtype=jnp.uint32)
        words, _ = threefry(jax.random.bits(key, (2,), jnp.uint32), counters, 0)
        noise = self.sigma * to_normal(words).reshape(problem.horizon, 1, problem.dim)
        return state.perturbed(problem, noise, lambda _, means: means[0].max(0))[:, 0]

    def act(self, problem: Problem, plan: Array, stage: Index, s: Index) -> Array:
        return first_max(problem.predict(stage, take(plan, stage), s))[1]

    def estimate(self, problem: Problem, plan: Array, start: Index) -> Array:
        return problem.predict(0, plan[0], start).max()

    def internals(self, problem: Problem, state: Regression, plan: Array) -> dict[str, Array]:
        return state.shown(problem) | {"weights": plan}


@register_apart
@dataclasses.dataclass(frozen=True)
class LSVIPHE(DrawingAgent):
    """Value iteration with no bonus: Q is the largest of M fits drawn from N(ŵ, σ²Λ⁻¹), clipped.

    Perturbed-history exploration, after Ishfaq et al. (2021). We had only that paper's abstract and
    a public neural version, so this is the definition. It assumes mean rewards in [0, 1]. In each
    episode and stage, ŵ is the ridge fit to r + max_a Q_(h+1)(s′, a), and

        w_1, …, w_M ~ N(ŵ, σ²Λ⁻¹)
        Q_h = clip(max_m φᵀw_m, 0, stages left)

    That is the law of fits to perturbed targets. It is greedy in Q. Its internals are the plan,
    `drawn` `[H, M, d]`; `weights` `[H, d]`, their mean; and `widths` `[H, S, A]`.

    Args:
        sigma: σ, the scale of the draws. 0 is greedy.
        ridge: λ, the regularisation.
        draws: M, the draws in each stage.

    Examples:
        It tries the worse arm, which costs 0.5, only a few times:

        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> run = jl.simulate(jl.agents.LSVIPHE(), arms, jax.random.key(0), 100)
        >>> float(run.regret[-1])
        ?
    """

    sigma: float = parameter(0.2, "σ, the scale of the draws; 0 is greedy", at_least=0)
    draws: int = parameter(4, "M, the draws in each stage", static=True, at_least=1)

    reward_range: ClassVar = (0.0, 1.0)

    def check(self, problem: Problem) -> None:
        check_draws(problem, self.draws)

    def plan(self, problem: Problem, state: Regression, start: Index, key: Key) -> Array:
        stages, shape = jnp.arange(problem.horizon, dtype=jnp.int32), (self.draws, problem.dim)
        noise = jax.vmap(lambda stage: normals(jax.random.fold_in(key, stage), shape))(stages)
        value = lambda stage, means: _q(problem, stage, means).max(0)  # noqa: E731
        return state.perturbed(problem, self.sigma * noise, value)

    def act(self, problem: Problem, plan: Array, stage: Index, s: Index) -> Array:
        return _decide(problem, plan, stage, s)[1]

    def estimate(self, problem: Problem, plan: Array, start: Index) -> Array:
        return _decide(problem, plan, jnp.int32(0), start)[0]

    def internals(self, problem: Problem, state: Regression, plan: Array) -> dict[str, Array]:
        return state.shown(problem) | {"weights": plan.mean(1), "drawn": plan}


def _q(problem: Problem, stage: Index, means: Array) -> Array:
    """clip(max_m φᵀw_m, 0, stages left), from each draw's φᵀw `[M, ...]`."""
    return jnp.clip(means.max(0), 0, as_real(problem.horizon - stage))


def _decide(problem: Problem, plan: Array, stage: Index, s: Index) -> tuple[Array, Array]:
    means = jax.vmap(lambda weights: problem.predict(stage, weights, s))(take(plan, stage))
    return first_max(_q(problem, stage, means))
