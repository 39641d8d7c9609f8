"""A run is known by what it computes: no edit, class or stray generator passes for another."""

import dataclasses
import pickle
import random
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import Uniform
from jaxlinrl.simulation.programs import edits
from tests.sweep_helpers import TRACES, Greedy, snapshot

KEY = jax.random.key(0)
EDITED = {"arm": 0, "best": 0.6}
BEST = 0.6


def arms(*means):
    return jl.envs.from_arrays(np.eye(len(means)), rewards=jnp.array(means))


def always(choose, register=jax.tree_util.register_dataclass):
    @register
    @dataclasses.dataclass(frozen=True)
    class Always(jl.agents.Agent):
        def init(self, problem):
            return jnp.zeros(())

        def plan(self, problem, state, start, key):
            return state

        def act(self, problem, plan, stage, s):
            return jnp.int32(choose())

        def update(self, problem, state, plan, episode):
            return state

    return Always()


def regret(agent, model, **options):
    data = jl.sweep({"a": agent}, model, **{"seeds": 4, "episodes": 10, "batch_size": 4} | options)
    return float(data["regret"].isel(episode=-1).mean())


def played(agent, model):
    return float(jl.simulate(agent, model, KEY, 10).regret[-1])


def noisy_bandit(noise):
    def step(key, stage, s, a):
        return s, noise() * jax.random.normal(key) + jnp.where(a == 0, 0.3, 0.7)

    features, means = lambda stage, s: jnp.eye(2), lambda s: jnp.array([0.3, 0.7])
    return jl.envs.Simulator(lambda key: 0.0, step, features, horizon=1, means=means)


def at_least(least):
    return lambda key, zeta: arms(0.0, jnp.maximum(jax.random.uniform(key, (), "f4"), least))


FIRST = float(jax.random.uniform(jl.run_keys(0, 0)[0], (), "f4"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "models",
    [
        lambda: (noisy_bandit(lambda: 0.0), noisy_bandit(lambda: 3.0)),
        lambda: (at_least(0.0), at_least(FIRST)),
    ],
    ids=["a simulator's noise", "all seeds but the first"],
)
def test_a_folder_refuses_an_edited_model(tmp_path, monkeypatch, models):
    before, after = models()
    expected = regret(Uniform(), before, out=tmp_path)
    for release in (jl.__version__, "99.0"):
        monkeypatch.setattr(jl, "__version__", release)
        files = snapshot(tmp_path)
        with pytest.raises(jl.InputError, match="model does not compute the same"):
            regret(Uniform(), after, seeds=8, out=tmp_path)
        assert snapshot(tmp_path) == files
        assert regret(Uniform(), models()[0], out=tmp_path) == expected


@pytest.mark.parametrize("play", [regret, pytest.param(played, marks=pytest.mark.slow)])
def test_an_edited_global_of_an_agent_takes_effect(monkeypatch, play):
    agent, mdp = always(lambda: EDITED["arm"]), arms(0.0, 1.0)
    assert play(agent, mdp) == 10
    monkeypatch.setitem(EDITED, "arm", 1)
    assert play(agent, mdp) == 0


@pytest.mark.slow
def test_an_edited_global_of_a_family_takes_effect(tmp_path, monkeypatch):
    agent, family = always(lambda: 0), lambda key, zeta: arms(0.0, BEST)
    assert regret(agent, family, out=tmp_path / "before") == pytest.approx(6)
    monkeypatch.setitem(globals(), "BEST", 0.1)
    assert regret(agent, family) == pytest.approx(1)
    assert regret(agent, family, out=tmp_path / "after") == pytest.approx(1)


@pytest.mark.slow
def test_an_array_that_a_simulator_reads_may_be_changed_in_place():
    settings = types.SimpleNamespace(means=np.array([0.25, 0.75]))
    parts = lambda key: 0.0, lambda key, h, s, a: (s, 0.5), lambda h, s: jnp.eye(2)
    model = jl.envs.Simulator(*parts, horizon=1, means=lambda s: jnp.array(settings.means))
    agent = always(lambda: 0)
    assert played(agent, model) == 5
    settings.means[1] = 0.5
    assert played(agent, model) == 2.5


def test_a_change_that_the_program_does_not_show_compiles_nothing(monkeypatch):
    def choose():
        TRACES.append("act")
        return EDITED["arm"]

    agent, mdp = always(choose), arms(0.0, 1.0)
    played(agent, mdp)
    before = edits()
    monkeypatch.setitem(EDITED, "best", 0.1)
    played(agent, mdp)
    assert edits() == before
    TRACES.clear()
    played(agent, mdp)
    assert not TRACES


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [np.random.rand, GENERATOR.random, random.random, lambda: np.random.randint(10**6) // 10**6],
)
def test_draws_that_do_not_come_from_the_key_are_refused(draw):
    for agent, model in (
        (Uniform(), lambda key, zeta: arms(0.0, float(draw()))),
        (Uniform(), noisy_bandit(draw)),
        (always(lambda: jnp.asarray(draw()) > 0.5), arms(0.0, 1.0)),
    ):
        with pytest.raises(jl.InputError, match=r"draw with jax\.random"):
            regret(agent, model)


def listed(cls):
    return jax.tree_util.register_dataclass(cls, data_fields=[], meta_fields=[])


@pytest.mark.parametrize("register", [jax.tree_util.register_dataclass, listed])
def test_no_jit_can_take_one_class_of_agent_for_another(register):
    first, second = (always(lambda arm=arm: arm, register) for arm in (0, 1))
    assert jax.tree.structure(first) != jax.tree.structure(second)
    assert jax.tree.structure(first) == jax.tree.structure(dataclasses.replace(first))
    built_in = [jax.tree.structure(cls()) for cls in jl.agents.ONLINE.values()]
    assert all(built_in.count(each) == 1 for each in built_in)


def test_a_users_agent_is_still_its_dataclass():
    agent = Greedy(noise=0.5)
    assert isinstance(agent, Greedy)
    assert (repr(agent), dataclasses.asdict(agent)) == ("Greedy(noise=0.5)", {"noise": 0.5})
    assert pickle.loads(pickle.dumps(agent)) == jax.tree.map(lambda x: x, agent) == agent
    assert jax.tree.leaves_with_path(agent) == [((jax.tree_util.GetAttrKey("noise"),), 0.5)]
