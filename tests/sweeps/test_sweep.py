"""`sweep` in memory: its labels, its randomness, and what it refuses."""

import dataclasses
import gc
import json
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import CertLSVIUCB
from jaxlinrl.backends.batches import BatchProgram
from jaxlinrl.sweeps.execution import legs
from jaxlinrl.sweeps.execution.budget import batch_width
from tests.sweep_helpers import TRACES, Greedy, assert_same, bandits, small


@pytest.fixture(scope="module")
def data():
    return jl.sweep(**small())


@pytest.fixture
def no_simulation(monkeypatch):
    monkeypatch.setattr(legs, "_begin", lambda *_: pytest.fail("a run started"))


def fixed_model(scale=1.0):
    rewards = scale * np.array([[0.1, 0.9, 0.4], [0.7, 0.2, 0.3]])
    return jl.envs.from_arrays(np.eye(6).reshape(2, 3, 6), np.full((2, 3, 2), 0.5), rewards, 1)


def test_results_are_labelled(data):
    assert data["regret"].dims == ("agent", "zeta", "seed", "episode")
    assert data["agent"].values.tolist() == ["greedy(noise=0.3)", "greedy(noise=1)"]
    assert data["name"].values.tolist() == ["greedy"] * 2
    assert data["algorithm"].values.tolist() == ["Greedy"] * 2
    assert data.set_xindex("noise").sel(noise=1)["agent"] == "greedy(noise=1)"
    assert data["ok"].dtype == bool
    assert data["ok"].all()
    assert data["action"].values.tolist() == [1, 2, 3]
    assert (data["pulls_per_action"].sum("action") == 100).all()
    assert (data.attrs["dtype"], data.attrs["device"]) == ("float64", "cpu")
    assert json.loads(data.attrs["settings"])["agents"][1]["parameters"] == {"noise": 1.0}
    assert json.loads(data.attrs["versions"])["jax"] == jax.__version__
    assert not jax.config.jax_enable_x64


def test_every_run_can_be_replayed_from_its_keys(data, x64):
    for place, z, seed in np.ndindex(2, 2, 5):
        cell = data.isel(agent=place, zeta=z, seed=seed)
        model_key, run_key = jl.run_keys(0, seed)
        mdp = bandits(model_key, float(cell["zeta"]))
        run = jl.simulate(Greedy(float(cell["noise"])), mdp, run_key, 100)
        np.testing.assert_allclose(cell["regret"], run.regret, atol=1e-12)
        np.testing.assert_array_equal(cell["pulls_per_action"], run.diagnostics["pulls_per_action"])


@pytest.mark.parametrize("batch_size", [None, 8, pytest.param(3, marks=pytest.mark.exhaustive)])
def test_results_do_not_depend_on_batch_size(data, batch_size):
    assert_same(jl.sweep(**small(batch_size=batch_size)), data)


def test_a_batch_is_no_wider_than_its_runs():
    assert batch_width(None, 20, 1000, None) == 20


def test_results_do_not_depend_on_where_runs_pause(data, monkeypatch):
    monkeypatch.setattr(legs, "_MOST_GROWTH", 1)
    seen = []
    assert_same(jl.sweep(**small(), progress=lambda *pair: seen.append(pair)), data)
    assert len(seen) > 50
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == ((0, 2000), (2000, 2000))


def test_a_run_does_not_depend_on_the_rest_of_the_sweep(data):
    part = jl.sweep(**small(agents={"one": Greedy(1)}, zeta=0.25, seeds=4))
    np.testing.assert_array_equal(part["regret"], data["regret"][1:, 1:, :4])
    other = jl.sweep(**small(root_seed=2**32 - 1))
    assert (other["gap"] != data["gap"]).all()


def test_new_values_do_not_retrace(data):
    TRACES.clear()
    jl.sweep(**small(agents={"a": jl.grid(Greedy(), noise=[0, 2, 3])}, zeta=[0.5], root_seed=7))
    assert TRACES == []


def test_a_hyperparameter_follows_zeta():
    agents = {"a": jl.grid(Greedy(), noise=[0.1 + 0.2, jl.ZETA, 2 * jl.ZETA])}
    data = jl.sweep(**small(agents=agents, zeta=np.arange(4) * 0.05))
    assert data["agent"].values.tolist() == ["a(noise=0.3)", "a(noise=zeta)", "a(noise=2*zeta)"]
    np.testing.assert_allclose(data["noise_used"].sel(zeta=0.15, seed=0), [0.3, 0.15, 0.3])
    np.testing.assert_array_equal(data["noise"], [0.3, np.nan, np.nan])
    np.testing.assert_array_equal(data["noise_per_zeta"], [np.nan, 1, 2])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Certifying(Greedy):
    certify: bool = True

    def diagnostics(self, problem, state):
        return {"samples_per_phase": state[1].sum(1)}


@pytest.mark.slow
def test_agents_of_several_types_share_a_fixed_model():
    agents = {"a": Greedy(), "cert": Certifying(certify=False), "b": Greedy(1)}
    data = jl.sweep(agents, fixed_model(), seeds=4, episodes=100, batch_size=4, at=[10, 100])
    assert data["zeta"].values.tolist() == [0.0]
    assert data["episode"].values.tolist() == [10, 100]
    np.testing.assert_allclose(data["gap"], 0.4)
    np.testing.assert_array_equal(data["noise_used"][:, 0, 0], [0.3, np.nan, 1])
    np.testing.assert_array_equal(data["certify"], [np.nan, 0, np.nan])
    assert data["samples_per_phase"].sel(agent="cert").sum() == 400
    assert data["samples_per_phase"].sel(agent=["a", "b"]).isnull().all()
    assert data["phase"][0] == 1


@pytest.mark.slow
def test_float32_is_opt_in_and_meets_the_same_models(data, x64):
    narrow = jl.sweep(**small(precision="float32"))
    assert narrow["regret"].dtype == np.float32
    np.testing.assert_allclose(narrow["gap"], data["gap"], atol=1e-6)


@pytest.mark.parametrize("kind", [jax.errors.JaxRuntimeError, ValueError])
def test_a_batch_that_runs_out_of_memory_is_freed_and_retried_smaller(data, monkeypatch, kind):
    steps, widths, failed, held = BatchProgram.steps, [], [], []

    def scarce(self, width):
        def advance(batch, carry, stops):
            widths.append(width)
            if width > 4:
                failed.append(weakref.ref(carry.tally.curve))
                raise kind("RESOURCE_EXHAUSTED: Out of memory")
            return steps(self, width).advance(batch, carry, stops)

        return steps(self, width)._replace(advance=advance)

    def watch(done, total):
        if done == total:
            held.extend(batch() is not None for batch in failed)

    monkeypatch.setattr(BatchProgram, "steps", scarce)
    gc.disable()
    try:
        assert_same(jl.sweep(**small(batch_size=8), progress=watch), data)
    finally:
        gc.enable()
    assert set(widths) == {8, 4}
    assert set(held) == {False}


def test_a_run_that_never_fits_is_refused(monkeypatch):
    widths = []

    def begin(group, job):
        widths.append(job.width)
        raise MemoryError

    monkeypatch.setattr(legs, "_begin", begin)
    with pytest.raises(jl.InputError, match="One run does not fit"):
        jl.sweep(**small())
    assert set(widths) == {4, 2, 1}


def broken_at_high_zeta(key, zeta):
    mdp = bandits(key, zeta)
    return dataclasses.replace(mdp, stage_features=mdp.features * (1 + zeta))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"seeds": 2.5}, "seeds must be a whole number"),
        ({"episodes": 0}, "episodes must be at least 1"),
        ({"root_seed": -1}, "root_seed must be at least 0"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"zeta": [0, 1.5]}, r"zeta must be a number in \[0, 1\]"),
        ({"zeta": [np.nan]}, "zeta must be a number"),
        ({"zeta": "0.1"}, "zeta must be a number"),
        ({"zeta": []}, "zeta must have 1 to"),
        ({"zeta": [0.3, 0.1 + 0.2]}, "zeta has 0.3 twice"),
        ({"at": [5, 500]}, "at= must lie within"),
        ({"precision": "flaot32"}, "Did you mean 'float32'"),
        ({"seeds": 10**8}, "past the limit of 100,000,000"),
        ({"seeds": 10**7, "episodes": 10**4, "at": range(1, 10**4)}, "pass out="),
        ({"agents": {}}, "agents must be a dict"),
        ({"agents": [Greedy()]}, "agents must be a dict"),
        ({"agents": {"a": Greedy}}, "pass an instance"),
        ({"agents": {"a\nb": Greedy()}}, "one line of text"),
        ({"agents": {"a": CertLSVIUCB(ridge=0)}}, "Agent 'a': .* ridge must be above 0"),
        ({"agents": {"a": CertLSVIUCB(ridge=jl.ZETA)}}, "ridge must be above 0"),
        ({"agents": {"a": CertLSVIUCB(certify=jl.ZETA)}}, "certify cannot follow zeta"),
        ({"agents": {"a": jl.grid(Greedy(), noise=[1, 1.0])}}, "appears 2 times"),
        ({"model": "RandomLinear"}, "must be an MDP or a family"),
        ({"model": jl.envs.RandomLinear}, "pass an instance"),
        ({"model": lambda key, zeta: 3.0}, "must return an MDP"),
        ({"model": lambda key, zeta: bandits(key, float(zeta))}, "must work under jax.jit"),
        ({"model": broken_at_high_zeta}, "‖φ‖ ≤ 1"),
        ({"shard": "1/2"}, "pass out="),
        ({"client": "an address"}, "client must be a Dask"),
    ],
)
def test_bad_input_is_refused_before_any_run(changes, message, no_simulation):
    with pytest.raises(jl.InputError, match=message):
        jl.sweep(**small(**changes))


def test_a_fixed_model_is_checked_before_any_run(no_simulation):
    with pytest.raises(jl.InputError, match="Perturbed"):
        jl.sweep(**small(model=fixed_model()))
    with pytest.raises(jl.InputError, match="rescale_rewards"):
        jl.sweep(**small(model=fixed_model(2), zeta=None))


def test_grids_refuse_bad_axes():
    with pytest.raises(jl.InputError, match="Did you mean 'noise'"):
        jl.grid(Greedy(), nois=[1])
    with pytest.raises(jl.InputError, match="is empty"):
        jl.grid(Greedy(), noise=[])
    with pytest.raises(jl.InputError, match="past the limit"):
        jl.grid(CertLSVIUCB(), gamma=range(1000), ridge=range(1000))


def test_grid_values_may_be_arrays():
    settings = jl.grid(Greedy(), noise=jnp.array([0.1, 2])).settings
    assert settings == (("(noise=0.1)", Greedy(0.1)), ("(noise=2)", Greedy(2.0)))


def test_grid_labels_are_short_and_values_exact():
    assert jl.grid(Greedy(), noise=[1 / 3]).settings == (("(noise=0.3333)", Greedy(1 / 3)),)
    labels = [label for label, _ in jl.grid(Greedy(), noise=[1.00001, 1.00002]).settings]
    assert labels == ["(noise=1.00001)", "(noise=1.00002)"]


def test_a_mutable_family_is_read_anew():
    @dataclasses.dataclass
    class Shrunk:
        by: float

        def __call__(self, key, zeta):
            return bandits(key, self.by + 0 * zeta)

    family = Shrunk(0.0)
    before = jl.sweep(**small(model=family))
    family.by = 0.5
    np.testing.assert_allclose(jl.sweep(**small(model=family))["gap"], before["gap"] / 2)
