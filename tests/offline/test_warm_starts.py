"""Agents that begin from logged data, and regressions that take episodes which end early."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import LSVIUCB, ONLINE, PSRL, CertLSVIUCB, Eleanor, RareLSVIUCB, Warm
from jaxlinrl.regressions import Design
from jaxlinrl.simulation.run import has_events, problem_of
from jaxlinrl.testing import check_agent
from tests.core.models import case, horizon_for
from tests.offline.instances import ragged
from tests.reference import lsvi_ucb
from tests.reference.exact import assert_replays
from tests.reference.offline import ridge_fit, samples
from tests.regressions.tables import KINDS, table
from tests.sweep_helpers import Greedy

pytestmark = pytest.mark.usefixtures("x64")
KEY = jax.random.key(0)


@pytest.mark.slow
def test_a_warm_start_equals_its_transcription():
    mdp = table("dense")
    data = jax.device_get(jl.collect(None, mdp, jax.random.key(1), 25))
    reference = lsvi_ucb.LSVIUCB(np.asarray(mdp.features), 0.3, 0.1, growing=True)
    for episode in zip(*data, strict=True):
        reference.observe(*episode)
    plan = reference.plan
    reference.plan = lambda k: plan(k + 25)
    run = jl.simulate(Warm(LSVIUCB(0.3, growing=True), data), mdp, KEY, 40, record=True)
    assert_replays(reference, mdp, run.history)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        case(name, usual=name in ("CertLSVIUCB", "LSVIUCBPlus", "RandomizedLSVI", "SupLinUCB"))
        for name in sorted(ONLINE.keys() - {"Uniform"})
    ],
)
def test_its_own_episodes_leave_an_agent_as_if_it_had_played_them(name):
    agent, mdp = ONLINE[name](), table("dense", horizon_for(name))
    progress = jl.advance(jl.start(agent, mdp, KEY, 70, record=True), 60)
    data = jl.Transitions(*(each[:60] for each in jl.result(progress).history[:3]))
    warm, problem = jl.start(Warm(agent, data), mdp, KEY, 10), problem_of(mdp, 70)
    ours, theirs = (
        agent.internals(problem, state, agent.plan(problem, state, 0, KEY))
        for state in (warm.state, progress.state)
    )
    assert ours
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], atol=1e-8, err_msg=key)


@pytest.mark.slow
def test_plans_still_last_and_phases_open_on_time():
    mdp = table("dense", 2)
    warm = Warm(CertLSVIUCB(), ragged(mdp, 50))
    assert has_events(warm, mdp)
    assert not has_events(Warm(LSVIUCB(), warm.data), mdp)
    assert check_agent(warm, mdp, 300) == []  # which compares events with replanning always


class Waiting(NamedTuple):
    value: jax.Array
    action: jax.Array
    group: jax.Array


def waiting(estimates):
    value, action = jl.kernels.first_max(estimates.means())
    return Waiting(value, action, jnp.ones_like(action))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Late(jl.agents.RegressionAgent):
    """Its samples wait in a backlog for 30 episodes, and are then fitted one by one."""

    def design(self, problem):
        return Design(0.1, opens=(0, 30))

    def rule(self, problem, episode):
        return waiting


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        case(kind, name, usual=kind in ("moments", "lists") or (kind, name) == ("dense", "late"))
        for kind in KINDS
        for name in ("plain", "late", "lazy")
    ],
)
def test_every_regression_takes_episodes_that_end_early(kind, name):
    mdp, agent = table(kind), {"plain": LSVIUCB(), "late": Late(), "lazy": RareLSVIUCB()}[name]
    data, problem = ragged(mdp, 60), problem_of(mdp, 1)
    values = np.random.default_rng(1).random((4, mdp.states)) * [[1], [1], [1], [0]]

    @jax.jit
    def fitted(warm):
        state, roomy = warm.init(problem), jl.agents.feeding.with_room(problem, 60)
        state = state.growth.measured(roomy).samples if name == "lazy" else state
        weights = [
            state.weights(dataclasses.replace(roomy, abreast=abreast), values[:3], name == "late")
            for abreast in (False, True)
        ]
        return jnp.stack(weights), state.sizes(roomy).sum(1), state.healthy(roomy)

    weights, sizes, healthy = fitted(Warm(agent, data))
    assert healthy
    np.testing.assert_array_equal(sizes, (data.actions >= 0).sum(0))
    for h in range(3):
        phi, reward, following = samples(np.asarray(mdp.features), data, h, values[h + 1])
        for own in weights:
            np.testing.assert_allclose(
                own[h], ridge_fit(phi, reward + following, 0.1)[0], atol=1e-9
            )


@pytest.mark.slow
def test_eleanors_shares_leave_logged_episodes_out():
    mdp = table("dense", 2)
    cramped = Eleanor(beta=0.0, value_bound=1e-3)  # whose plans are never feasible
    run = jl.simulate(Warm(cramped, ragged(mdp, 40)), mdp, KEY, 5)
    assert run.diagnostics["infeasible_share"] == 1


@pytest.mark.parametrize("agent", [PSRL(), Greedy()], ids=["PSRL", "own"])
def test_an_agent_that_needs_whole_episodes_is_refused_others(agent):
    mdp = table("few states")
    with pytest.raises(jl.InputError, match="needs whole episodes"):
        jl.simulate(Warm(agent, ragged(mdp, 20)), mdp, KEY, 5)


def test_rewards_in_other_units_are_refused():
    mdp = table("dense")
    data = ragged(mdp, 400)
    with pytest.raises(jl.InputError, match=r"pays \S+ on average, but this agent assumes"):
        jl.fit(jl.agents.PEVI(), mdp, data._replace(rewards=data.rewards + 5))


@pytest.mark.slow
def test_a_log_that_misses_a_discount_or_a_paying_end_is_refused():
    """Stop for 0.6, or wait a stage for 1. State 2 is the end."""
    end = {a: [(1.0, 2, 0.0, True)] for a in (0, 1)}
    first = {0: [(1.0, 2, 0.6, True)], 1: [(1.0, 1, 0.0, False)]}
    moves = {0: first, 1: {a: [(1.0, 2, 1.0, True)] for a in (0, 1)}, 2: end}
    log = jl.Transitions([[0], [0, 1]] * 50, [[0], [1, 0]] * 50, [[0.6], [0, 1.0]] * 50)
    plain, cheap = (jl.envs.from_gymnasium(moves, 2, initial=0, discount=x) for x in (1.0, 0.3))
    agent = jl.agents.FittedLSVI()
    assert jl.fit(agent, plain, log)[0, 0] == 1
    with pytest.raises(jl.InputError, match=r"discounted by 0\.3 a stage"):
        jl.fit(agent, cheap, log)
    assert jl.fit(agent, cheap, log._replace(rewards=log.rewards * [1, 0.3]))[0, 0] == 0
    paying = dataclasses.replace(plain, stage_rewards=plain.stage_rewards.at[0, 2].set(0.5))
    with pytest.raises(jl.InputError, match=r"final state, such as 2 with 0\.5"):
        jl.fit(agent, paying, log)


def test_data_in_the_wrong_place_are_named():
    with pytest.raises(jl.InputError, match="read_transitions"):
        Warm(LSVIUCB(), "log.csv")
    with pytest.raises(jl.InputError, match="use fit or agents"):
        jl.agents.Offline(LSVIUCB(), ragged(table("dense"), 3))
