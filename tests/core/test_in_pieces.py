"""`start`, `advance`, `result` and `policy`; probes; switches; derivatives."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlinrl as jl
from jaxlinrl import agents
from tests.core.models import case
from tests.core.players import Doubling, PlaysItsStart
from tests.sweep_helpers import Greedy, bandits

pytestmark = pytest.mark.usefixtures("x64")
KEY = jax.random.key(3)
slow = pytest.mark.slow


@functools.cache
def model():
    return jl.envs.RandomLinear()(jax.random.key(1), 0.1)


def assert_same_run(run, expected):
    assert jax.tree.structure(run) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(run), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)


def loss(mdp, policy):
    """V* − V^π, averaged over the start, by plain dynamic programming."""
    rewards, moves = np.asarray(mdp.rewards), np.asarray(mdp.dense_transitions())
    states, values = np.arange(mdp.states), np.zeros(mdp.states)
    for h in reversed(range(mdp.horizon)):
        values = rewards[h, states, policy[h]] + moves[h, states, policy[h]] @ values
    return np.asarray(mdp.initial).mean(0) @ (np.asarray(jl.solve(mdp).v[0]) - values)


def pulls(state, plan):
    return state[1].sum(0)


@given(st.lists(st.integers(0, 70), max_size=6))
def test_any_pieces_make_the_whole(counts):
    arguments = Greedy(), bandits(KEY, 0.0), KEY, 100, True
    options = {"probe": (pulls, "policy"), "switches": True}
    progress = jl.start(*arguments, **options)
    for count in counts:
        progress = jl.advance(progress, count)
    whole, played = jax.device_get(jl.simulate(*arguments, **options)), min(sum(counts), 100)
    so_far = jax.device_get(jl.result(progress))
    assert (
        so_far.episode[-1]
        == int(progress.played)
        == so_far.diagnostics["pulls"][-1].sum()
        == played
    )
    assert so_far.regret[-1] == pytest.approx(float(whole.history.regret[:played].sum()))
    assert_same_run(jl.result(jl.advance(progress, 10**12)), whole)


@slow
@pytest.mark.parametrize(
    ("agent", "probe", "path"),
    [
        case(agent, probe, path, usual=path == usual)
        for agent, probe, usual in [
            (Doubling(), "estimate", "1"),
            (Greedy(), pulls, "gpu"),
            (agents.CertLSVIUCB(), "weights", None),
            (agents.RandomizedLSVI(), "weights", None),
        ]
        for path in ["1", "gpu"]
    ],
)
def test_uneven_pieces_under_vmap_and_scan(agent, probe, path, monkeypatch):
    mdp, keys = model(), jax.random.split(KEY, 3)
    options = {"episodes": 300, "probe": probe, "switches": True}
    expected = jax.vmap(lambda key: jl.simulate(agent, mdp, key, **options))(keys)
    monkeypatch.setenv("JAXLINRL_ONE_KERNEL", path)

    def in_pieces(key, counts):
        step = lambda now, count: (after := jl.advance(now, count), after.played)  # noqa: E731
        progress, played = jax.lax.scan(step, jl.start(agent, mdp, key, **options), counts)
        return jl.result(progress), played, jl.policy(progress)

    counts = np.int32([[1, 0, 31, 200, 500], [300, 1, 1, 1, 1], [7, 8, 100, 184, 1]])
    runs, played, policies = jax.jit(jax.vmap(in_pieces))(keys, counts)
    assert_same_run(runs, expected)
    np.testing.assert_array_equal(played, np.minimum(counts.cumsum(1), 300))
    losses = [loss(mdp, np.asarray(policy)) for policy in policies]
    np.testing.assert_allclose(losses, runs.diagnostics["final_suboptimality"], atol=1e-12)
    assert max(losses) > 0


@slow
@pytest.mark.parametrize(
    "agent", [case(PlaysItsStart(), usual=True), case(agents.Eleanor(), usual=False)], ids=type
)
def test_a_policy_that_depends_on_the_start_evaluates_to_the_final_suboptimality(agent):
    mdp = model()
    progress = jl.advance(jl.start(agent, mdp, KEY, 50), 20)
    each = [
        loss(dataclasses.replace(mdp, initial=np.eye(4)[[s]]), np.asarray(jl.policy(progress, s)))
        for s in range(4)
    ]
    expected = jl.result(progress).diagnostics["final_suboptimality"]
    assert np.mean(each) == pytest.approx(float(expected), abs=1e-12)
    assert expected > 0


@slow
@pytest.mark.parametrize("agent", [agents.CertLSVIUCB(), agents.LSVIUCB()], ids=type)
def test_probes_and_switches_agree_with_the_history(agent):
    mdp, at = model(), range(1, 201)
    probe = ["policy", "weights", "widths", "estimate"]
    run = jl.simulate(agent, mdp, KEY, 200, True, at=at, probe=probe, switches=True)
    seen, history = jax.device_get((run.diagnostics, run.history))
    first = jl.policy(jl.start(agent, mdp, KEY, 200))
    policies = np.concatenate([first[None], seen["policy"][:-1]])  # of episodes 1 to K
    taken = policies[np.arange(200)[:, None], [[0, 1]], history.states[:, :2]]
    np.testing.assert_array_equal(taken, history.actions)
    assert 0 < seen["policy_switches"] == (np.diff(policies, axis=0) != 0).any((1, 2)).sum()
    np.testing.assert_allclose(seen["estimate"][:-1], history.estimate[1:])
    if isinstance(agent, agents.LSVIUCB):
        every = np.asarray(mdp.features[1])
        met = every[history.states[:, 1], history.actions[:, 1]]
        inverse = np.linalg.inv(agent.ridge * np.eye(8) + met.T @ met)
        np.testing.assert_allclose(seen["weights"][-1, 1], inverse @ met.T @ history.rewards[:, 1])
        widths = np.einsum("sai,ij,saj->sa", every, inverse, every) ** 0.5
        np.testing.assert_allclose(seen["widths"][-1, 1], widths)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda begin: begin(probe="wieghts"), "Unknown probe of Greedy"),
        (lambda begin: begin(probe=3), "A probe is a name"),
        (lambda begin: begin(probe=lambda state, plan: state), "gave a tuple"),
        (lambda begin: begin(probe=lambda state, plan: int(plan[0])), "under jax.jit"),
        (lambda begin: begin(switches="yes"), "true or false"),
        (lambda begin: jl.advance(begin(), -1), "at least 0"),
        (lambda begin: jl.advance(begin(), 1.5), "whole number"),
        (lambda begin: jl.policy(begin(), 2), "start must be at most 1"),
        (lambda begin: jl.result(begin().state), "what jaxlinrl.start returns"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jl.InputError, match=message):
        call(lambda **options: jl.start(Greedy(), bandits(KEY, 0.0), KEY, 100, **options))


def test_a_name_that_the_results_use_is_refused():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Counting(agents.Uniform):
        def diagnostics(self, problem, state):
            return {"policy_switches": jnp.int32(0)}

    def shapes(**options):
        return jax.eval_shape(lambda: jl.simulate(Counting(), bandits(KEY, 0.0), KEY, 2, **options))

    assert "policy_switches" in shapes().diagnostics
    with pytest.raises(jl.InputError, match="diagnostic 'policy_switches' is taken: rename it"):
        shapes(switches=True)
    with pytest.raises(jl.InputError, match="probe 'gap' has the name of a diagnostic"):
        shapes(probe=lambda state, plan: {"gap": 0.0})


def test_grad_of_regret_is_refused():
    def by_noise(noise):
        return jl.simulate(Greedy(noise), bandits(KEY, 0.0), KEY, 20).regret[-1]

    def by_zeta(zeta):
        return jl.simulate(Greedy(), bandits(KEY, zeta), KEY, 20).regret[-1]

    for function in (by_noise, by_zeta):
        with pytest.raises(jl.InputError, match=r"jaxlinrl\.tune.*jax\.jacfwd"):
            jax.grad(function)(0.3)


@slow
def test_classes_with_the_same_fields_keep_their_own_code():
    """JAX alone gives some of these another class's trace."""

    def made(number):
        @jax.tree_util.register_dataclass
        @dataclasses.dataclass(frozen=True)
        class Mine(agents.Uniform):
            def diagnostics(self, problem, state):
                return {"mark": jnp.zeros(number)}

        return Mine()

    mdp = bandits(KEY, 0.0)
    for number in range(40):
        shapes = jax.eval_shape(lambda n=number: jl.simulate(made(n), mdp, KEY, 2))
        assert shapes.diagnostics["mark"].shape == (number,)
