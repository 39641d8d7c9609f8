"""The algorithms for bandits, against their transcriptions and their promises, on one shape."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import (
    DSOFUL,
    Balancing,
    Eleanor,
    LinUCB,
    PhasedElimination,
    Problem,
    SupLinUCB,
)
from jaxlinrl.kernels.designs import Basis
from tests.agents.runs import BANDIT, BUDGET, FORMS, assert_learns, assert_same_play, model, record
from tests.core.models import random_model
from tests.reference import balancing, bandits, phased_elimination, sup_linucb
from tests.reference.exact import assert_replays

pytestmark = pytest.mark.usefixtures("x64")
slow = pytest.mark.slow


def bandit(kind):
    return model(kind, BANDIT, seed=1, noise=0.1)


@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize(("beta", "misspecification"), [(0.7, 0.0), (0.2, 0.1), (0.0, 0.0)])
def test_linucb_matches_its_transcription(kind, beta, misspecification):
    mdp = bandit(kind)
    reference = bandits.LinUCB(
        np.asarray(mdp.features), 0.5, lambda k: beta + np.sqrt(k) * misspecification
    )
    assert_replays(reference, mdp, record(LinUCB(beta, 0.5, misspecification), mdp, 120).history)


def test_linucb_theory_uses_the_corollarys_radius():
    def radius(k):
        root_beta = 1 + np.sqrt(3 * np.log(1 + k / 3) + 2 * np.log(2 * 120 / 0.1))
        return 0.3 * root_beta + np.sqrt(3) + np.sqrt(k) * 0.05

    mdp = bandit("simplex")
    agent = LinUCB.theory(episodes=120, delta=0.1, reward_noise=0.3, misspecification=0.05)
    reference = bandits.LinUCB(np.asarray(mdp.features), 1.0, radius)
    assert_replays(reference, mdp, record(agent, mdp, 120).history)


@slow
@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize(
    "settings",
    [{"beta": 0.7}, {"beta": 0.0}, {"misspecification": 0.1, "ridge": 2}, {"theory_scale": 1.0}],
)
def test_eleanor_without_a_constraint_is_linucb_in_a_bandit(kind, settings):
    agents = Eleanor(constraint="none", **settings), LinUCB(**settings)
    assert_same_play(*(record(agent, bandit(kind), 120) for agent in agents), atol=1e-12)


@slow
@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize("threshold", [0.0, 0.25])  # one-hot widths meet 0.25 exactly
def test_ds_oful_matches_its_transcription(kind, threshold):
    mdp = bandit(kind)
    reference = bandits.DSOFUL(np.asarray(mdp.features), 1.0, 0.7, threshold)
    run = record(DSOFUL(0.7, 1.0, threshold), mdp, 120)
    assert_replays(reference, mdp, run.history)
    assert run.diagnostics["samples_kept"] == len(reference.samples)
    assert (len(reference.samples) < 120) == (threshold > 0)


@slow
@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize("scale", [0.0, 0.03])
def test_phased_elimination_matches_its_transcription_in_each_context(kind, scale):
    mdp = bandit(kind)
    run = record(PhasedElimination(scale, length=6), mdp, 300)
    players = [
        phased_elimination.play(arms, BUDGET, scale, 6) for arms in np.asarray(mdp.features[0])
    ]
    due = [next(player) for player in players]
    for (s, _), (action,), (reward,) in zip(*run.history[:3], strict=True):
        assert action == due[s]
        due[s] = players[s].send(reward)
    assert run.diagnostics["surviving_actions"] < 9


@slow
@pytest.mark.parametrize(
    ("wide", "short"), [(True, 1e-9), (True, 1e-200), (False, 1e-5), (False, 1e-30)]
)
def test_phased_elimination_finds_the_best_arm_however_short_its_feature(wide, short):
    arms = [[1, 0], [0, short]], [[0.6, 0.8], [short, -short]], [[0.5, 0], [0.5, short]]
    with jax.enable_x64(wide):
        for features in arms:
            mdp = jl.envs.from_arrays(np.array(features), rewards=[0.3, 0.9])
            mdp = dataclasses.replace(mdp, stage_features=mdp.features)  # in one form
            precision = "float64" if wide else "float32"
            run = jl.simulate(PhasedElimination(), mdp, jax.random.key(0), 100, precision=precision)
            assert run.ok
            assert run.regret[-1] == pytest.approx(8 * 0.6)  # half of a first phase of 16


@slow
def test_a_short_member_adds_no_rounding_noise_to_the_long_actions():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(6, 2)) @ rng.normal(size=(2, 3))
    features[5] = 1e-30 * rng.normal(size=3)
    means = np.append(features[:5] @ rng.normal(size=3), 0.9)
    basis = Basis.of(features, np.ones(6, bool))
    counts = np.int32(basis.members)
    assert (counts.sum(), counts[5]) == (3, 1)
    np.testing.assert_allclose(basis.fitted(counts, counts * means), means)


@slow
def test_a_design_is_near_optimal_in_the_span_of_the_chosen_actions():
    rng, find = np.random.default_rng(0), jax.jit(lambda *given: Basis.of(*given).design())
    improved = 0
    for rank in [0, 1, 2, 3, 5, *[8] * 15]:
        features = rng.normal(size=(60, rank)) @ rng.normal(size=(rank, 8))
        features /= np.linalg.norm(features, axis=1, keepdims=True).clip(1e-9)
        chosen = rng.random(60) < 0.8
        rho = np.asarray(find(features, chosen))
        expected = phased_elimination.design({a: features[a] for a in np.flatnonzero(chosen)})
        np.testing.assert_allclose(rho, [expected.get(a, 0) for a in range(60)], atol=1e-9)
        inverse = np.linalg.pinv(features.T * rho @ features, 1e-12)
        assert (features @ inverse * features).sum(1)[chosen].max() <= 2 * rank + 1e-6
        assert (rho > 0).sum() <= 2 * rank + 1
        improved += (rho > 0).sum() > max(rank, 1)
    assert improved > 5


@slow
@pytest.mark.parametrize("kind", FORMS)
def test_sup_linucb_matches_its_transcription(kind):
    mdp = bandit(kind)
    reference = sup_linucb.SupLinUCB(np.asarray(mdp.features), 1.0, lambda level: 0.05)
    run = record(SupLinUCB(beta=0.05, ridge=1.0), mdp, 300)
    assert_replays(reference, mdp, run.history)
    stored = [len(reference.samples[level]) for level in range(1, 6)]
    assert run.diagnostics["samples_per_phase"].tolist() == stored
    assert stored[2] > 0


@slow
def test_sup_linucb_theory_uses_the_theorems_radius():
    mdp = bandit("simplex")
    reference = sup_linucb.SupLinUCB(
        np.asarray(mdp.features),
        1 / 4,
        lambda level: sup_linucb.theory_radius(level, 3, 0.1, 0.3, 2),
    )
    agent = SupLinUCB.theory(dim=3, delta=0.1, reward_noise=0.3, norm=2)
    assert_replays(reference, mdp, record(agent, mdp, 300).history)


@slow
@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize("confidence", [0.02, 1.0])
def test_balancing_matches_its_transcription(kind, confidence):
    mdp, constants = bandit(kind), (0.003, 0.05, confidence, 0.1)
    features = np.asarray(mdp.features)
    learner = lambda zeta: bandits.LinUCB(features, 0.5, lambda k: 0.1 + k**0.5 * zeta)  # noqa: E731
    reference = balancing.Balancing(learner, 4, 3, 1, *constants)
    run = record(Balancing("LinUCB", 4, 0.1, 0.5, *constants), mdp, 150)
    assert_replays(reference, mdp, run.history)
    assert run.diagnostics["episodes_per_learner"].tolist() == reference.n
    assert set(np.flatnonzero(run.diagnostics["active_per_learner"])) == reference.active
    assert (len(reference.active) < 4) == (confidence < 1)


class ByHand:
    """An agent behind a transcription's two methods."""

    def __init__(self, agent, problem):
        self.agent, self.problem, self.state = agent, problem, agent.init(problem)

    def plan(self, k):
        self.k, self.made = k, self.agent.plan(self.problem, self.state, 0, jax.random.key(0))
        cells = np.ndindex(self.problem.horizon, self.problem.states)
        policy = [self.agent.act(self.problem, self.made, h, s) for h, s in cells]
        value = self.agent.estimate(self.problem, self.made, 0)
        return np.reshape(policy, (self.problem.horizon, -1)), np.array([[value]])

    def observe(self, *seen):
        self.state = self.agent.update(self.problem, self.state, self.made, (self.k, *seen))


@slow
def test_balancing_plays_copies_of_eleanor_beyond_one_stage():
    mdp = random_model(2, 4, 3, 2, 3, reward_noise=0.1, initial=np.eye(4)[0])
    problem, constants = Problem.of(mdp.features, 2, 60), (0.003, 0.05, 0.02, 0.1)
    learner = lambda zeta: ByHand(Eleanor(0.1, 0.5, zeta, constraint="none"), problem)  # noqa: E731
    reference = balancing.Balancing(learner, 3, 3, 2, *constants)
    run = record(Balancing("auto", 3, 0.1, 0.5, *constants, constraint="none"), mdp, 60)
    assert_replays(reference, mdp, run.history)
    assert run.diagnostics["episodes_per_learner"].tolist() == reference.n


@slow
def test_balancing_takes_its_widths_from_the_returns_as_its_transcription_does():
    mdp = jl.envs.RareContextBandit(rare=0.2, reward_noise=0.1)(jax.random.key(0), 0.9)
    # The learners' own steps are replayed above, so here they only take turns.
    idle = types.SimpleNamespace(plan=lambda k: None, observe=lambda *seen: None)
    reference = balancing.Balancing(lambda zeta: idle, 6, 1, 1, 0.05, 0.03, None, 0.05)
    run = jax.device_get(jl.simulate(Balancing(), mdp, jax.random.key(0), 8000, record=True))
    assert run.ok
    for k, seen in enumerate(zip(*run.history[:3], strict=True)):
        reference.plan(k + 1)
        reference.observe(*seen)
    assert run.diagnostics["episodes_per_learner"].tolist() == reference.n
    active = set(np.flatnonzero(run.diagnostics["active_per_learner"]))
    assert active == reference.active != set(range(6))


@slow
@pytest.mark.parametrize(
    "agent",
    # 18 is the default first length at d = 3.
    [LinUCB(), DSOFUL(), PhasedElimination(length=18), SupLinUCB(), Balancing()],
    ids=lambda agent: type(agent).__name__,
)
def test_the_defaults_learn(agent):
    assert_learns(agent, BANDIT)


@pytest.mark.parametrize(
    "agent", [LinUCB(), DSOFUL(), PhasedElimination(), SupLinUCB(), Balancing("LinUCB")]
)
def test_longer_horizons_are_refused(agent):
    with pytest.raises(jl.InputError, match=r"bandit algorithm.*horizon 3"):
        jl.simulate(agent, model("simplex"), jax.random.key(0))


def _wide_results(jaxpr, size):
    """The operations that make an array with an axis of `size`, other than by writing in place."""
    for equation in jaxpr.eqns:
        inner = [value for value in jax.tree.leaves(equation.params) if hasattr(value, "eqns")]
        for part in inner:
            yield from _wide_results(part, size)
        wide = any(size in result.aval.shape for result in equation.outvars)
        if wide and not inner and equation.primitive.name != "dynamic_update_slice":
            yield equation.primitive.name


TABULATING = {"CertLSVIUCB", "LSVILeader", "LSVIUCBPlus", "RareLSVIUCB", "PSRL"}


@slow
@pytest.mark.parametrize("name", sorted(jl.agents.ONLINE.keys() - TABULATING))
def test_a_bandits_round_touches_one_context(name):
    agent = jl.agents.ONLINE[name]()
    problem = Problem.of(np.ones((1, 1009, 3, 2)), 1, 120)

    def play(problem, state, s):
        plan = agent.plan(problem, state, s, jax.random.key(0))
        action = agent.act(problem, plan, jnp.int32(0), s)
        episode = jl.agents.Episode(s, jnp.stack([s, s]), action[None], jnp.ones(1))
        return agent.estimate(problem, plan, s), agent.update(problem, state, plan, episode)

    jaxpr = jax.make_jaxpr(play)(problem, jax.eval_shape(agent.init, problem), np.int32(5))
    assert list(_wide_results(jaxpr, 1009)) == []
