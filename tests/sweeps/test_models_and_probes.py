"""Sweeps over several models, lists of settings, and probes."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.sweeps.spec.settings import expand
from tests.sweep_helpers import Budgeted, Greedy, assert_same, bandits, small
from tests.sweeps.folders import NO_RUNS, assert_refused, watch_starts

pytestmark = pytest.mark.usefixtures("one_width")


def pulls(state, plan):
    return state[1].sum(0)


@dataclasses.dataclass(frozen=True)
class Arms:
    actions: int = 3
    gap: float = 0.5

    def __call__(self, key, zeta):
        count = self.actions
        rewards = self.gap * jax.random.uniform(key, (2, count), "float32").astype(float)
        return jl.envs.from_arrays(
            np.stack([np.eye(count)] * 2), np.full((2, count, 2), 0.5), rewards, 1
        )


@pytest.mark.slow
def test_each_model_is_its_own_sweep(tmp_path):
    arguments = small(model=jl.grid(Arms(), actions=[2, 3], gap=[0.5, 1]))
    data = jl.sweep(**arguments)
    assert data["regret"].dims == ("model", "agent", "zeta", "seed", "episode")
    assert data["dim"].values.tolist() == data["actions"].values.tolist() == [2, 2, 3, 3]
    assert data["model_gap"].values.tolist() == [0.5, 1, 0.5, 1]
    alone = jl.sweep(**small(model=Arms(2, 1.0)))
    assert "model" not in alone.dims
    part = data.sel(model="actions=2, gap=1")
    np.testing.assert_array_equal(part["regret"], alone["regret"])
    assert part["pulls_per_action"].sel(action=3).isnull().all()
    assert_same(jl.sweep(**arguments, out=tmp_path), data)


@pytest.mark.slow
def test_several_models_rerun_from_the_file_alone(tmp_path):
    fixed = [jax.device_get(bandits(jax.random.key(n), 0.0)) for n in (1, 2)]
    models = {"=a": fixed[0], "b/c": fixed[1], "drawn": jl.grid(Arms(), gap=[0.5, 1])}
    data = jl.sweep(**small(model=models, zeta=None), out=tmp_path / "a")
    assert data["model"].values.tolist() == ["=a", "b/c", "drawn(gap=0.5)", "drawn(gap=1)"]
    alone = shutil.copy(tmp_path / "a/results.nc", tmp_path)
    assert_same(jl.sweep(**jl.read_experiment(alone), batch_size=4), data)
    jl.sweep(**small(model=Arms()), out=tmp_path / "a", overwrite=True, shard=NO_RUNS)
    assert not list(tmp_path.glob("a/batches/model*"))


def test_a_list_is_labelled_by_what_differs():
    def labels(entry):
        return [setting.label for setting in expand({"a": entry})]

    lsvi = jl.agents.LSVIUCB
    assert labels([lsvi()]) == ["a"]
    assert labels([lsvi(1, 2), lsvi(3, 4)]) == ["a(beta=1, ridge=2)", "a(beta=3, ridge=4)"]
    assert labels([jl.grid(Greedy(), noise=[1, jl.ZETA]), Budgeted()]) == [
        *("a(Greedy, noise=1)", "a(Greedy, noise=zeta)", "a(Budgeted)")
    ]
    assert labels((lsvi(), lsvi())) == ["a(#1)", "a(#2)"]


@pytest.mark.slow
def test_probes_are_those_of_simulate_and_survive_a_longer_run(tmp_path, monkeypatch):
    agents = {"greedy": Greedy(), "other": Greedy(1)}
    arguments = small(agents=agents, probe={"greedy": [pulls, "policy"]}, switches=True)
    data = jl.sweep(**arguments)
    assert data["policy"].dims == ("agent", "zeta", "seed", "episode", "policy_1", "policy_2")
    assert data["pulls"].sel(agent="other").isnull().all()
    np.testing.assert_array_equal(data["pulls"][0, 1, 2].sum(axis=1), data["episode"])
    with jax.enable_x64(True):
        model_key, key = jl.run_keys(0, 2)
        run = jl.simulate(Greedy(), bandits(model_key, 0.25), key, 100, probe=pulls, switches=True)
    np.testing.assert_array_equal(data["pulls"][0, 1, 2], run.diagnostics["pulls"])
    assert data["policy_switches"][0, 1, 2] == run.diagnostics["policy_switches"] > 0
    jl.sweep(**arguments | {"episodes": 37}, out=tmp_path, keep_states=True)
    starts = watch_starts(monkeypatch)
    assert_same(jl.sweep(**arguments, out=tmp_path), data)
    assert set(starts) == {37}
    assert_same(jl.sweep(**jl.read_experiment(tmp_path / "results.nc"), batch_size=4), data)


@pytest.mark.slow
def test_an_edited_probe_is_another_experiment(tmp_path):
    first, second = (lambda state, plan, n=n: n * state[0] for n in (1, 2))
    jl.sweep(**small(probe=first), out=tmp_path, shard=NO_RUNS)
    assert_refused(tmp_path, "does not compute the same", probe=second)


@pytest.mark.slow
def test_an_agent_that_lacks_a_named_probe_has_nan():
    data = jl.sweep(**small(agents={"a": Greedy(), "b": jl.agents.LinUCB()}, probe="weights"))
    assert data["weights"].isnull().mean(data["weights"].dims[1:]).values.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {}}, "needs one or more"),
        ({"model": {"a": 3}}, "Model 'a': The model must be an MDP"),
        ({"model": {1: bandits}}, "model's name must be one line"),
        ({"model": jl.grid(Arms(), gap=[1, 1.0])}, "appears 2 times"),
        ({"model": jl.grid(Arms(), gap=[1, 50])}, "Model 'gap=50': Agent"),
        ({"agents": {"a": []}}, "list of settings is empty"),
        ({"probe": "polcy"}, "Did you mean 'policy'"),
        ({"probe": {"gredy": pulls}}, "Did you mean 'greedy'"),
        ({"probe": lambda state, plan: state.fits}, "its probe failed.*dict by agents"),
        ({"probe": lambda state, plan: {"seed": plan}}, "cannot be called 'seed'"),
        ({"probe": lambda state, plan: {"gap": plan}}, "name of a diagnostic"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_refused_before_anything_is_written(tmp_path, changes, message):
    with pytest.raises(jl.InputError, match=message):
        jl.sweep(**small(**changes), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_experiment_file_gives_models_lists_and_probes(tmp_path):
    (path := tmp_path / "a.toml").write_text("""
probe = ["weights", "tests.sweeps.test_models_and_probes:pulls"]
switches = true
[models.RandomLinear]
dim = [4, 8]
[models.river]
name = "RiverSwim"
[[agents.LSVIUCB]]
beta = [1, 2]
[[agents.LSVIUCB]]
ridge = 3
""")
    arguments = jl.read_experiment(path)
    assert (arguments["probe"], arguments["switches"], arguments["zeta"]) == (
        ["weights", pulls],
        True,
        None,
    )
    assert arguments["model"] == {
        "RandomLinear": jl.grid(jl.envs.RandomLinear(), dim=[4, 8]),
        "river": jl.envs.RiverSwim(),
    }
    assert [(s.agent.beta, s.agent.ridge) for s in expand(arguments["agents"])] == [
        *((1, 0.1), (2, 0.1), (1, 3))
    ]
    assert jl.read_experiment(path, model="DeepSea")["model"] == jl.envs.DeepSea()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"model": "Chain", "models": {"Chain": {}}}, "both a"),
        ({"models": {"name": "Chain"}}, "needs a label"),
        ({"agents": {"UCBVI": {"switches": True}}}, "move it above"),
        ({"model": {"dim": [4, 8]}, "agents": {"LSVIUCB": {"theory": True}}}, "which vary here"),
    ],
)
def test_bad_experiment_files(table, message):
    with pytest.raises(jl.InputError, match=message):
        jl.read_experiment(table)
