"""The algorithms for MDPs, against their transcriptions and their promises, on one shape."""

import dataclasses
import logging
import math

import jax
import numpy as np
import pytest
from scipy import stats

import jaxlinrl as jl
from jaxlinrl.agents import (
    LSVIPHE,
    LSVIUCB,
    PSRL,
    UCBVI,
    CertLSVIUCB,
    Episode,
    LSVILeader,
    LSVIUCBPlus,
    Problem,
    RandomizedLSVI,
    RareLSVIUCB,
    Uniform,
)
from tests.agents.runs import (
    BUDGET,
    FORMS,
    KINDS,
    MDP,
    assert_learns,
    assert_same_play,
    exact_model,
    model,
    record,
    uniform_regret,
    written_out,
)
from tests.core.models import case, random_model
from tests.reference import (
    cert_lsvi_ucb,
    lsvi_leader,
    lsvi_ucb,
    lsvi_ucb_plus,
    randomized_lsvi,
    rare_lsvi_ucb,
    ucbvi,
)
from tests.reference.exact import assert_replays

pytestmark = pytest.mark.usefixtures("x64")
slow = pytest.mark.slow

TRANSCRIPTIONS = {
    CertLSVIUCB: cert_lsvi_ucb.CertLSVIUCB,
    LSVIUCB: lsvi_ucb.LSVIUCB,
    RareLSVIUCB: rare_lsvi_ucb.RareLSVIUCB,
    LSVIUCBPlus: lsvi_ucb_plus.LSVIUCBPlus,
    UCBVI: lambda features, beta: ucbvi.UCBVI(*features.shape[:3], beta),
}


def replay(agent, mdp, episodes=200, seed=0):
    """With d = 3, 200 episodes cross the phase limits after episodes 3, 12, 48 and 192."""
    run = record(agent, mdp, episodes, seed)
    reference = TRANSCRIPTIONS[type(agent)](np.asarray(mdp.features), *dataclasses.astuple(agent))
    assert_replays(reference, mdp, run.history)
    if isinstance(agent, CertLSVIUCB):
        counts = run.diagnostics["samples_per_phase"].tolist()
        assert counts == [
            sum(len(reference.samples[h, phase]) for h in range(mdp.horizon))
            for phase in range(1, len(counts) + 1)
        ]
        assert run.diagnostics["failed_certificates"] == reference.exits["certificate"]
    if "replans" in run.diagnostics:
        reference.plan(episodes + 1)
        assert run.diagnostics["replans"] == reference.replans
    return run, reference


@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=[slow, pytest.mark.exhaustive])])
@pytest.mark.parametrize(
    "agent",
    [
        CertLSVIUCB(),
        CertLSVIUCB(gamma=0.05),
        CertLSVIUCB(gamma=0.05, certify=False),
        CertLSVIUCB(gamma=0.05, rounding=False),
        CertLSVIUCB(gamma=0.05, value_margin=0.7, action_margin=0.4, stage_cap=True),
        CertLSVIUCB.theory(dim=3, horizon=3),
        LSVIUCB(),
        LSVIUCB(beta=0, ridge=0.1),
        LSVIUCB(beta=0.3, growing=True),
    ],
    ids=str,
)
def test_lsvi_ucb_and_its_certified_form_match_their_transcriptions(agent, seed, kind):
    replay(agent, model(kind, seed=seed), seed=seed)


def test_every_exit_is_taken_and_each_ablation_matters():
    mdp, agent = model("simplex"), CertLSVIUCB(gamma=0.05)
    run, reference = replay(agent, mdp)
    assert set(reference.exits) == {"limit", "uncertain", "certificate"}
    for switch in ("certify", "rounding"):
        ablated = record(dataclasses.replace(agent, **{switch: False}), mdp, 200)
        assert np.abs(ablated.history.estimate - run.history.estimate).max() > 1e-6


AT_EDGES = {"cert": CertLSVIUCB(gamma=0.05), "lsvi": LSVIUCB(beta=0.3), "ucbvi": UCBVI(0.4)}
SIZES = {
    "H=1": (3, 4, 1, 3),
    "S=1": (1, 4, 2, 3),
    "A=1": (3, 1, 2, 3),
    "d=1": (3, 4, 2, 1),
    "S=A=d=1": (1, 1, 2, 1),
    "d above S·A": (2, 2, 2, 7),
    "many features": (3, 4, 2, 33),
    "many contexts": (70, 2, 1, 3),
    "many states": (34, 2, 2, 3),
}
USUAL = {
    ("cert", "many contexts"),
    *(("lsvi", x) for x in ("many states", "S=A=d=1", "d above S·A")),
}


@slow
@pytest.mark.parametrize(
    ("name", "edge"),
    [case(name, edge, usual=(name, edge) in USUAL) for name in AT_EDGES for edge in SIZES],
)
def test_they_match_at_edge_sizes(name, edge):
    sizes = SIZES[edge]
    replay(AT_EDGES[name], random_model(1, *sizes, "unit-norm" if sizes[3] == 1 else "simplex"))


def test_theory_constants():
    agent = CertLSVIUCB.theory(dim=8, horizon=2)
    assert agent.gamma == pytest.approx(5 * 24 * 16 * np.sqrt(10 + np.log2(5)))
    # The paper's logarithms are to base 2: ⌈log₂ 8⌉ = 3, ⌈log₂ 16⌉ = 4 and ⌈log₂ 24⌉ = 5.
    np.testing.assert_allclose(
        jl.kernels.confidence_scales(3, dim=8, horizon=2, delta=1 / 16),
        [80 * 24 * 12**0.5, 80 * 26 * 13**0.5, 80 * 28 * (12 + np.log2(3)) ** 0.5],
        rtol=1e-6,
    )
    assert agent.ridge == 16
    assert LSVIUCB.theory(8, 2, 100, 0.1).beta == pytest.approx(16 * np.sqrt(np.log(32000)))
    with pytest.raises(jl.InputError, match=r"below 0\.25"):
        CertLSVIUCB.theory(8, 2, delta=0.3)


def test_lsvi_ucb_is_optimistic_throughout_with_the_theorems_bonus_and_not_with_none():
    def throughout(agent):
        runs = [record(agent, exact_model(seed), 1000, seed) for seed in range(16)]
        return np.mean([run.diagnostics["optimistic_share"] == 1 for run in runs])

    theory = LSVIUCB.theory(dim=3, horizon=3, episodes=1000, delta=0.05)
    assert throughout(theory) >= 0.95
    assert throughout(dataclasses.replace(theory, beta=0.0)) < 0.95


@pytest.mark.parametrize("agent", [LSVIUCB(), pytest.param(CertLSVIUCB(), marks=slow)])
def test_a_loop_of_ones_own_replays_a_run_and_compiles_once(agent, caplog):
    mdp, key = exact_model(0), jax.random.key(0)
    history, problem = record(agent, mdp, 40).history, Problem.of(mdp.features, 3, episodes=40)
    state, compiled = agent.init(problem), []
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for k, (states, actions, rewards, *_) in enumerate(zip(*history, strict=True), 1):
            plan = agent.plan(problem, state, states[0], key)
            assert [agent.act(problem, plan, h, int(states[h])) for h in range(3)] == list(actions)
            episode = Episode(k, states.tolist(), actions.tolist(), rewards.tolist())
            state = agent.update(problem, state, plan, episode)
            compiled.append(caplog.text.count("Compiling"))
    assert 0 < compiled[1] == compiled[-1]


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_leader_matches_its_transcription(kind):
    maps = [np.asarray(model(kind, (3, 4, 3, 2), seed).features) for seed in (1, 2)]
    mdp = written_out(model(kind), stage_features=np.concatenate(maps, -1) / 2**0.5)
    run = record(LSVILeader(0.4, 0.5, growing=True, maps=2), mdp, 80)
    assert_replays(lsvi_leader.LSVILeader(maps, 0.4, 0.5), mdp, run.history)


def test_leader_refuses_maps_of_unequal_length():
    with pytest.raises(jl.InputError, match="cannot cut 3 features into 2 equal maps"):
        jl.simulate(LSVILeader(maps=2), model("simplex"), jax.random.key(0))


@slow
@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize("agent", [LSVILeader(0.4, 0.5), RareLSVIUCB(0.4, 0.5, eta=1)], ids=str)
def test_leader_with_one_map_and_switching_at_eta_1_are_lsvi_ucb(agent, kind):
    runs = (record(each, model(kind), BUDGET) for each in (agent, LSVIUCB(0.4, 0.5)))
    assert_same_play(*runs, atol=1e-10)


@slow
@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize("eta", [1.3, 2])  # one-hot features meet 2 exactly
def test_rare_switching_matches_its_transcription(kind, eta):
    _, reference = replay(RareLSVIUCB(0.4, 1.0, eta), model(kind), 80)
    assert reference.replans < 0.7 * 80


@slow
def test_rare_switching_matches_it_where_states_are_too_many_to_count_moves():
    mdp = random_model(6, 20, 3, 2, 3, "unit-norm", reward_noise=0.2)
    replay(RareLSVIUCB(0.4, 0.1, 1.5), mdp, 600)


@slow
@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize("eta", [1.1, 2, 8])
def test_replans_stay_within_their_bound(kind, eta):
    run = record(RareLSVIUCB(0.4, 0.1, eta), model(kind), 2000)
    bound = 3 * 3 * math.log(1 + 2000 / (3 * 0.1)) / math.log(eta)  # dH·ln(1 + K/dλ)/ln η
    assert bound / 10 < run.diagnostics["replans"] <= bound


@slow
@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize(
    "constants",
    [(0.5, 0.05, 0.1, 0.3, 0.01, 0.1), (1.0, 0.1, 0.02, 0.0, 0.6, 0.2), (1.0, 0.1, 0, 0, 0, 1.5)],
    ids=["variance", "width", "floor"],  # the term of σ̄ that is often the largest
)
def test_lsvi_ucb_plus_matches_its_transcription(kind, constants):
    _, reference = replay(LSVIUCBPlus(*constants), model(kind, noise=0.2), 80)
    assert 5 < reference.replans < 80


@slow
@pytest.mark.parametrize("beta", [0.0, 0.4, 3.0])
def test_ucbvi_matches_its_transcription(beta):
    replay(UCBVI(beta), model("simplex"), 120)


def test_ucbvi_refuses_counts_that_would_not_fit():
    features = jax.ShapeDtypeStruct((1, 10_000, 10, 2), np.float32)
    with pytest.raises(jl.InputError, match=r"counts of transitions would need 40\.0 GB"):
        UCBVI().check(Problem(features, features, horizon=5, episodes=1))


@slow
def test_randomized_lsvi_without_noise_is_greedy_in_the_ridge_fit():
    mdp, rng = model("unit-norm"), np.random.default_rng(0)
    features = np.asarray(mdp.features)
    history = record(RandomizedLSVI(sigma=0.0, ridge=0.5), mdp, 120).history
    for k in range(120):
        past = [column[:k] for column in history[:3]]
        weights = randomized_lsvi.draw_weights(features, *past, 0.0, 0.5, rng)
        q = np.einsum("had,hd->ha", features[range(3), history.states[k, :3]], weights)
        assert history.actions[k].tolist() == q.argmax(1).tolist()
        assert history.estimate[k] == pytest.approx(q[0].max(), abs=1e-9)


def test_uniform_plays_independent_uniform_actions_and_loses_what_they_should():
    mdp = model("simplex")
    histories = [record(Uniform(), mdp, BUDGET, seed).history for seed in range(10)]
    states, actions, _, regret, _ = map(np.concatenate, zip(*histories, strict=True))
    # An episode's start, its three actions, and the first action of the next.
    cells = np.c_[actions, np.roll(actions[:, 0], -1), states[:, 0]] @ 4 ** np.arange(5)
    assert stats.chisquare(np.bincount(cells, minlength=3 * 4**4)).pvalue > 1e-4
    assert stats.ttest_1samp(regret, uniform_regret(mdp)).pvalue > 1e-4


@slow
@pytest.mark.parametrize("cls", [*TRANSCRIPTIONS, LSVILeader, RandomizedLSVI, LSVIPHE, PSRL])
def test_the_defaults_learn(cls):
    assert_learns(cls(), MDP)
