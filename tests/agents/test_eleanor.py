"""ELEANOR's plans in recorded runs, judged by the transcription of its program."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from bench.solver_quality import reaches, search
from jaxlinrl.agents import Eleanor
from jaxlinrl.kernels.optimism.second_opinion import reviewed
from tests.agents import runs
from tests.core.models import case
from tests.reference.eleanor import Program, theory_radius
from tests.reference.exact import first_best, regret

pytestmark = pytest.mark.usefixtures("x64")

K, H = 40, 3
SIZES = 3, 3, H, 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Recording(Eleanor):
    """ELEANOR, with every plan among its diagnostics."""

    def init(self, problem):
        count = problem.episodes
        plans = jnp.zeros((count, H, problem.dim)), jnp.zeros(count), jnp.zeros(count, bool)
        return super().init(problem), jl.kernels.OptimisticPlan(*plans)

    def plan(self, problem, state, start, key):
        return super().plan(problem, state[0], start, key)

    def update(self, problem, state, plan, episode):
        latest = jl.kernels.OptimisticPlan(plan.weights, plan.value, plan.feasible)
        plans = jax.tree.map(lambda old, new: old.at[episode.number - 1].set(new), state[1], latest)
        return super().update(problem, state[0], plan, episode), plans

    def diagnostics(self, problem, state):
        return super().diagnostics(problem, state[0]) | {"plans": state[1]}

    def healthy(self, problem, state):
        return super().healthy(problem, state[0])


def replay(agent, mdp, radii, dims=(3, 3, 3), seed=0):
    """Each episode's program and plan, once the run is seen to be greedy in its plans."""
    recording = Recording(**dataclasses.asdict(agent))
    run = runs.record(recording, mdp, K, seed)
    history, plans = run.history, run.diagnostics["plans"]
    features, bound = np.asarray(mdp.features), agent.value_bound or H
    rewards, transitions = np.asarray(mdp.rewards), np.asarray(mdp.dense_transitions())
    assert run.diagnostics["infeasible_share"] == pytest.approx(1 - plans.feasible[:K].mean())
    pairs = []
    for k, (states, actions, _, lost, estimate) in enumerate(zip(*history, strict=True)):
        program = Program(
            features,
            *(column[:k] for column in history[:3]),
            start=states[0],
            ridge=agent.ridge,
            radii=np.broadcast_to(radii(k + 1), H),
            ball=bound * np.sqrt(dims) if agent.constraint in ("ball", "both") else None,
            box=bound if agent.constraint in ("box", "both") else None,
        )
        plan = jl.kernels.OptimisticPlan(*(column[k] for column in plans))
        q = np.einsum("hsad,hd->hsa", features, plan.weights)
        policy = np.array([[first_best(dict(enumerate(row))) for row in stage] for stage in q])
        assert actions.tolist() == policy[range(H), states[:H]].tolist()
        assert estimate == pytest.approx(program.objective(plan.weights), abs=1e-9)
        assert lost == pytest.approx(regret(rewards, transitions, policy)[states[0]], abs=1e-8)
        assert program.outside_bounds(plan.weights) < 1e-6
        assert (program.outside_ellipsoids(plan.weights) < 1e-6) == plan.feasible
        pairs.append((program, plan))
    return pairs


def model(seed, kind):
    return runs.model(kind, SIZES, seed, noise=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("constraint", ["none", "ball", case("box", usual=False), "both"])
def test_plans_are_feasible_and_nearly_optimal(constraint):
    agent = Eleanor(1.5, 0.5, 0.05, value_bound=1.5, constraint=constraint)
    rng, outcomes, bound = np.random.default_rng(0), [], 0
    for seed, kind in enumerate(["unit-norm", "simplex", "one-hot"]):
        pairs = replay(agent, model(seed, kind), lambda k: 1.5 + 0.05 * np.sqrt(k))
        for program, plan in pairs[::6]:
            outcomes.append(reaches(program, plan, search(program, rng)))
            bound += program.outside_bounds(1.001 * plan.weights) > 0
    assert np.mean(outcomes) >= 0.95
    assert bound > len(outcomes) / 2 or constraint == "none"


@pytest.mark.slow
def test_an_empty_feasible_set_is_counted_and_the_plan_stays_within_its_bounds():
    agent = Eleanor(0.05, 0.5, value_bound=0.6, constraint="both")
    pairs = replay(agent, model(0, "simplex"), lambda k: 0.05)
    assert pairs[0][1].feasible
    assert not any(plan.feasible for _, plan in pairs[10:])
    assert search(pairs[10][0], np.random.default_rng(0)) is None


@pytest.mark.slow
@pytest.mark.parametrize("constraint", ["none", "both"])
def test_stages_that_cannot_raise_the_objective_are_not_perturbed(constraint):
    """Before any data, the first stage's fit does not depend on the later ones."""
    agent = Eleanor(5.0, 0.5, value_bound=1.5, constraint=constraint)
    _, plan = replay(agent, model(0, "simplex"), lambda k: 5.0)[0]
    assert plan.weights[0].any()
    assert not plan.weights[1:].any()


def theory_radii(dims):
    sizes = {"horizon": H, "episodes": K, "delta": 0.1, "bound": H, "noise": 0.1}
    return lambda k: theory_radius(k, np.array(dims), np.array([*dims[1:], 0]), **sizes)


THEORY = Eleanor.theory(horizon=H, episodes=K, delta=0.1, reward_noise=0.1, value_bound=3.0)


@pytest.mark.slow
def test_radii_and_balls_use_each_stages_own_dimension():
    dims, mdp = (2, 3, 1), model(0, "simplex")
    used = np.arange(3) < np.c_[list(dims)]
    mdp = runs.written_out(mdp, stage_features=np.asarray(mdp.features) * used[:, None, None])
    free = dataclasses.replace(THEORY, constraint="none")
    for program, plan in replay(free, mdp, theory_radii(dims), dims)[5:]:
        np.testing.assert_allclose(program.distances(plan.weights), program.radii, rtol=1e-9)
    balled = dataclasses.replace(THEORY, constraint="ball")
    _, plan = replay(balled, mdp, theory_radii(dims), dims)[-1]
    assert np.linalg.norm(plan.weights[0]) == pytest.approx(H * np.sqrt(2))


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1.0, 0.0])
def test_the_true_parameters_are_feasible_with_the_theorems_radius_and_not_with_none(scale):
    agent, radii = dataclasses.replace(THEORY, theory_scale=scale), theory_radii((3, 3, 3))
    feasible, optimistic = [], []
    for seed in range(10):
        mdp = runs.written_out(runs.exact_model(seed, SIZES), reward_noise=np.float64(0.1))
        q = np.asarray(jl.solve(mdp).q)
        rows = np.asarray(mdp.features[0]).reshape(9, 3)
        truth = np.linalg.lstsq(rows, q.reshape(H, 9).T)[0].T
        pairs = replay(agent, mdp, lambda k: scale * radii(k), seed=seed)
        excess = [max(p.outside_ellipsoids(truth), p.outside_bounds(truth)) for p, _ in pairs]
        feasible.append(max(excess) == 0)
        optimistic.append(all(plan.value >= q[0, p.start].max() for p, plan in pairs))
    assert (np.mean(feasible) >= 0.9) == (np.mean(optimistic) >= 0.9) == (scale == 1)


@pytest.mark.parametrize(
    ("values", "wanted", "short"),
    [
        ((1.98, 2, 1), True, True),
        ((1.995, 2, 1), True, False),
        ((2.5, 2, 1), True, False),
        ((1.5, 2, 1), False, False),
    ],
)
def test_a_plan_is_short_of_99_percent_of_a_second_searchs_optimism(values, wanted, short):
    def solve(scale, draw):
        value = jnp.where(scale == 0, values[2], jnp.where(draw == 0, *values[:2]))
        return jl.kernels.OptimisticPlan(jnp.zeros((1, 1)), jnp.float64(value), jnp.bool(True))

    plan = reviewed(solve, jnp.bool(wanted))
    assert (plan.value, plan.short) == (values[0], short)


@pytest.mark.slow
def test_a_weak_solver_is_seen_to_fall_short_more_often():
    named = {"weak": Eleanor(starts=1, steps=1), "usual": Eleanor()}
    data = jl.sweep(named, jl.envs.RandomLinear(), seeds=8, episodes=320)
    weak, usual = data["shortfall_share"].mean(["zeta", "seed"])
    assert usual < 0.05 < 0.1 < weak


@pytest.mark.slow
def test_the_defaults_learn():
    runs.assert_learns(Recording(value_bound=H), SIZES)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Eleanor(constraint="bal"), "Did you mean 'ball'"),
        (lambda: Eleanor(starts=0), "starts must be at least 1"),
        (lambda: Eleanor(starts=10**8), "starts must be at most"),
        (lambda: Eleanor(starts=10**6), "Use fewer starts"),
        (lambda: Eleanor(steps=10**10), "steps must be at most"),
        (lambda: Eleanor(value_bound=0), "value_bound must be above 0"),
        (lambda: Eleanor(misspecification=-1), "misspecification must be at least 0"),
        (lambda: Eleanor.theory(horizon=2, episodes=9, delta=1), "delta must be above 0"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(jl.InputError, match=message):
        jl.simulate(make(), model(0, "simplex"), jax.random.key(0))
