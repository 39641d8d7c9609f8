"""PEVI and VAPVI against their transcriptions, and the functions around them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlinrl as jl
from jaxlinrl.agents import LSVIUCB, PEVI, VAPVI, Offline, Uniform, Warm
from jaxlinrl.testing import check_agent
from tests.core.models import case, random_model
from tests.offline.instances import arrays, ragged, yin
from tests.reference import offline as reference
from tests.regressions.tables import KINDS, table

pytestmark = pytest.mark.usefixtures("x64")
KEY = jax.random.key(0)
USUAL = "lists", "few groups", "blocks", "dense"


def shown(agent, mdp, data):
    """The agent's policy and internals after the data."""
    warm, problem = Warm(agent, data), jl.simulation.run.problem_of(mdp, 1)
    state = warm.init(problem)
    plan = warm.plan(problem, state, 0, KEY)
    assert warm.healthy(problem, state)
    return plan.action, warm.internals(problem, state, plan)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [case(kind, usual=kind in USUAL) for kind in KINDS])
@pytest.mark.parametrize("cls", [PEVI, VAPVI])
def test_each_equals_its_transcription_on_every_form_of_features(cls, kind):
    mdp = table(kind, horizon=9)
    data, features = ragged(mdp, 400), np.asarray(mdp.features)
    for beta in (0.0, 0.3):
        policy, q = reference.pevi(features, data, beta, 0.05, cls is VAPVI)
        ours, seen = shown(cls(beta, 0.05), mdp, data)
        np.testing.assert_allclose(seen["q"], q, atol=1e-9)
        np.testing.assert_array_equal(ours, policy)
        assert 0 < q.max() < 9


@pytest.mark.slow
def test_fitted_lsvi_is_pevi_without_its_penalty():
    mdp = table("dense", horizon=9)
    policy, q = reference.pevi(np.asarray(mdp.features), data := ragged(mdp, 40), 0.0, 0.05)
    ours, seen = shown(jl.agents.FittedLSVI(0.05), mdp, data)
    np.testing.assert_allclose(seen["q"], q, atol=1e-9)
    np.testing.assert_array_equal(ours, policy)


@pytest.mark.slow
def test_variances_above_one_change_the_answer():
    """State 0 pays for ever, state 1 never does, and the first step is a gamble."""
    moves = np.tile(np.eye(3)[:, None], (1, 2, 1))
    moves[2] = [[0.5, 0.5, 0], [0.4, 0.6, 0]]
    rewards, features = np.array([[1.0, 1], [0, 0], [0, 0]]), np.eye(6).reshape(3, 2, 6)
    mdp = jl.envs.from_arrays(features, moves, rewards, 8, initial=[0, 0, 1], transition_axes="SAS")
    data = jl.collect(None, mdp, KEY, 200)
    (_, plain), (_, aware) = (shown(cls(1.0, 0.01), mdp, data) for cls in (PEVI, VAPVI))
    assert aware["variances"][0, 2].min() > 4
    assert (aware["q"][0, 2] < plain["q"][0, 2] - 0.1).all()
    expected = reference.pevi(np.asarray(mdp.features), data, 1.0, 0.01, True)[1]
    np.testing.assert_allclose(aware["q"], expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.optimised
def test_pevi_on_the_instance_of_yin_et_al():
    """An independent NumPy program gave 5.24 ± 0.04, from 2,000 data sets."""
    mdp, behaviour = yin()
    assert float(jl.solve(mdp).v[0].mean()) == pytest.approx(18)
    agents = {"pevi": Offline(PEVI(2.0, 0.01 / 9), behaviour)}
    lost = jl.sweep(agents, mdp, seeds=2000, episodes=30, at=[30])["suboptimality"].values
    assert abs(lost.mean() - 5.24) < 3 * np.hypot(0.04, lost.std() / 2000**0.5)


@pytest.mark.slow
@pytest.mark.parametrize("behaviour", [None, Uniform(), LSVIUCB()], ids=["fixed", "drawn", "keen"])
def test_a_run_is_fit_on_each_start_of_its_own_data(behaviour):
    mdp, sizes = table("dense"), (1, 7, 40)
    run = jl.simulate(Offline(PEVI(), behaviour), mdp, KEY, 40, record=True, at=sizes)
    data = jl.collect(behaviour, mdp, KEY, 40)
    np.testing.assert_array_equal(data.actions, run.history.actions)
    for size, lost in zip(sizes, run.diagnostics["suboptimality"], strict=True):
        policy, _ = reference.pevi(np.asarray(mdp.features), [x[:size] for x in data], 0.3, 0.1)
        assert lost == pytest.approx(reference.suboptimality(*arrays(mdp), np.eye(3)[policy]))
    np.testing.assert_array_equal(jl.fit(PEVI(), mdp, data), policy)
    assert run.diagnostics["final_suboptimality"] == lost


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dense", "lists", "certain"])
def test_a_fixed_behaviour_is_followed_and_charged_its_expected_regret(kind):
    mdp = table(kind)
    mdp = dataclasses.replace(mdp, initial=np.eye(mdp.states)[:1])
    chances = np.random.default_rng(0).dirichlet(np.ones(mdp.actions), (3, mdp.states))
    mixed = 0.3 * np.eye(mdp.actions)[jl.solve(mdp).q.argmax(2)] + 0.7 * chances
    run = jl.simulate(Offline(PEVI(), chances, 0.3), mdp, KEY, 20_000, record=True, at=[20_000])
    assert run.regret[0] == pytest.approx(20_000 * reference.suboptimality(*arrays(mdp), mixed))
    counts = np.zeros_like(mixed)
    np.add.at(counts, (np.arange(3), run.history.states[:, :-1], run.history.actions), 1)
    visits = counts.sum(2, keepdims=True)
    assert (abs(counts - visits * mixed) <= 4.5 * np.sqrt(visits * mixed * (1 - mixed))).all()


@given(st.integers(0, 10**6), st.sampled_from(["HSA", "SA", "A", "actions"]))
def test_suboptimality_is_exact(seed, form):
    rng = np.random.default_rng(seed)
    mdp = random_model(seed, 4, 3, 2, 3, initial=rng.dirichlet(np.ones(4)))
    if form == "actions":
        chances = np.eye(3)[policy := rng.integers(3, size=(2, 4))]
    else:
        policy = rng.dirichlet(np.ones(3), (2, 4)[3 - len(form) :])
        chances = np.broadcast_to(policy, (2, 4, 3))
    expected = reference.suboptimality(*arrays(mdp), chances)
    assert jl.suboptimality(mdp, policy) == pytest.approx(expected, abs=1e-12)
    assert jl.suboptimality(mdp, jl.solve(mdp).q.argmax(2)) == 0


def test_suboptimality_has_a_gradient():
    arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
    slope = jax.grad(lambda p: jl.suboptimality(arms, jnp.stack([p, 1 - p])))(0.3)
    assert slope == pytest.approx(0.5)


@pytest.mark.slow
def test_all_three_work_under_jit_and_vmap_and_ignore_the_truth():
    family = jl.envs.RandomLinear(reward_noise=0.3)

    def study(key, beta):
        mdp = family(key, 0.1)
        data = jl.collect(None, mdp, key, 30)
        return jl.suboptimality(mdp, jl.fit(PEVI(beta), mdp, data))

    keys, betas = jax.random.split(KEY, 3), jnp.array([0.0, 0.2, 0.4])
    together = jax.jit(jax.vmap(study))(keys, betas)
    np.testing.assert_allclose(together, [study(*each) for each in zip(keys, betas, strict=True)])
    mdp = family(KEY, 0.1)
    data, other = jl.collect(None, mdp, KEY, 30), family(keys[0], 0.1)
    other = dataclasses.replace(other, stage_features=mdp.stage_features)
    np.testing.assert_array_equal(jl.fit(PEVI(), mdp, data), jl.fit(PEVI(), other, data))


@pytest.mark.slow
def test_what_is_traced_and_bad_gives_nan():
    mdp = table("dense")
    data = ragged(mdp, 10)
    study = jax.jit(lambda data, beta: jl.suboptimality(mdp, jl.fit(PEVI(beta), mdp, data)))
    assert np.isfinite(study(data, 0.1))
    assert np.isnan(study(data, -0.1))
    assert np.isnan(study(data._replace(actions=np.where(data.actions == 0, 3, data.actions)), 0.1))
    assert np.isnan(jax.jit(jl.suboptimality)(mdp, np.array([0.5, 0.2, 0.2])))
    logged = jax.jit(lambda chances: jl.collect(chances, mdp, KEY, 3))(np.array([0.5, 0.2, 0.2]))
    assert np.isnan(logged.rewards).all()


@pytest.mark.slow
def test_a_fit_past_its_precision_is_refused():
    mdp = table("dense")
    with pytest.raises(jl.InputError, match="cannot be trusted"):
        jl.fit(PEVI(ridge=1e-6), mdp, ragged(mdp, 10), precision="float32")


@pytest.mark.slow
def test_the_share_that_is_clipped_is_reported():
    agents = {"pevi": jl.grid(Offline(PEVI()), beta=[0, 100])}
    data = jl.sweep(agents, table("dense"), seeds=2, episodes=50, at=[50])
    assert data["clipped_share"].mean(["zeta", "seed"]).values.tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [case(PEVI(), usual=False), VAPVI(), Offline(PEVI(), expert=0.5), jl.agents.LinGapE()],
    ids=["PEVI", "VAPVI", "Offline", "LinGapE"],
)
def test_each_follows_the_protocol_on_the_fast_path(agent):
    assert check_agent(agent, episodes=100) == []


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0.5, 0.4, 0.0], "policy sums to 0.9"),
        ([[0.5, 0.5, 0]] * 4 + [[1.5, -0.5, 0]], r"policy\[4, 1\] is -0.5"),
        (np.full((3, 5), 3), r"policy\[0, 0\] is 3, but the model's actions are 0 to 2"),
        (np.zeros((3, 5)), r"must be integer actions \[H, S\] = \[3, 5\]"),
        ("uniform", "must hold real numbers"),
    ],
)
def test_what_is_no_policy_is_refused(policy, message):
    with pytest.raises(jl.InputError, match=message):
        jl.suboptimality(table("dense"), policy)
    with pytest.raises(jl.InputError, match=message.replace("policy", "behaviour")):
        jl.collect(policy, table("dense"), KEY, 5)


def test_other_mistakes_are_named():
    mdp, square = table("dense"), random_model(0, 2, 2, 3, 2)
    with pytest.raises(jl.InputError, match="could be an action for each"):
        jl.suboptimality(square, [1, 0])
    with pytest.raises(jl.InputError, match="PEVI is a class"):
        jl.simulate(Offline(PEVI), mdp, KEY, 5)
    with pytest.raises(jl.InputError, match="Offline's agent must be an agent"):
        jl.simulate(Offline("PEVI"), mdp, KEY, 5)
    with pytest.raises(jl.InputError, match="not with an agent"):
        jl.collect(Uniform(), mdp, KEY, 5, expert=0.5)
    with pytest.raises(jl.InputError, match="expert must be at most 1"):
        jl.collect(None, mdp, KEY, 5, expert=1.5)
    with pytest.raises(jl.InputError, match="needs a table"):
        jl.simulate(Offline(PEVI()), jl.envs.ContextualBandit()(KEY, 0.0), KEY, 5)
