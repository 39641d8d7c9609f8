"""Folders that jaxlinrl 0.1.0 wrote open, resume, grow, merge and rerun."""

import dataclasses
import json
import shutil
import zipfile

import jax
import numpy as np
import pytest
import xarray as xr

import jaxlinrl as jl
from jaxlinrl.sweeps.read_folder import read_folder
from jaxlinrl.sweeps.reconcile import Request, reconcile
from jaxlinrl.sweeps.spec.comparison import difference
from jaxlinrl.sweeps.spec.corrections import outdated_groups
from jaxlinrl.sweeps.storage.netcdf import read_record
from tests.sweep_helpers import ROOT, assert_same
from tests.sweeps import folders, released
from tests.sweeps.released import arguments

# These folders' states still fit, so none is played again.
pytestmark = [
    pytest.mark.filterwarnings("error:.*states:UserWarning", "ignore:.*base e:UserWarning"),
    pytest.mark.usefixtures("one_width"),
]


def besides(*values):
    """A case that repeats what the others test."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.fixture
def old(tmp_path):
    with zipfile.ZipFile(ROOT / "tests/data/folders-0.1.0.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def loaded(folder):
    with jl.load(folder) as data:
        assert json.loads(data.attrs["settings"])["jaxlinrl"] == "0.1.0"
        assert data.attrs["format_version"] == 1
        return data.load()


def assert_holds(data, part):
    """`data` has the numbers of `part`, though either may have more variables."""
    for name in part.keys() & data.keys():
        known = data[name].sel({dim: part[dim] for dim in part[name].dims})
        xr.testing.assert_allclose(known.variable, part[name].variable, rtol=1e-9, atol=1e-9)


def unchanged(data):
    """Without Cert-LSVI-UCB, whose γ_l has been corrected."""
    return data.drop_sel(agent="cert", errors="ignore")


def go_on(folder, model="built-in", **changes):
    """The results, and the episodes found already played."""
    data, found = folders.go_on(folder, sweep := arguments(model, **changes))
    assert_holds(data, jl.sweep(**sweep))
    return data, found


@pytest.mark.slow
@pytest.mark.parametrize("model", ["built-in", "family", "fixed"])
def test_a_finished_sweep_is_kept_and_grows_in_seeds(old, model):
    folder = old / {"built-in": "finished"}.get(model, model)
    before = loaded(folder)
    for seeds, known, kept in ((2, 2, unchanged(before)), (3, 2, before), (3, 3, before)):
        data, found = go_on(folder, model, seeds=seeds)
        assert found == known * 2 * 100 * kept.sizes["agent"]
        assert before.keys() <= data.keys()
        assert_holds(data, unchanged(before))
    assert (folder / "results-0.1.nc").exists() == (model == "built-in")


@pytest.mark.slow
def test_outdated_results_are_kept_even_without_their_batches(old):
    before = loaded(old / "finished")
    shutil.rmtree(old / "finished/batches")
    with pytest.warns(UserWarning, match="base e.*played again"):
        go_on(old / "finished")
    assert_same(loaded(old / "finished/results-0.1.nc"), before)


def test_what_a_users_class_inherits_can_outdate_its_runs(old):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Costs(jl.agents.RareLSVIUCB):
        def update(self, problem, state, plan, episode):
            return state

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Heir(jl.agents.CertLSVIUCB):
        pass

    record = read_record(old / "family/results.nc")
    name = record["agents"][0]["type"]
    assert not outdated_groups(record, {name: released.Optimist()})
    assert "own update" in outdated_groups(record, {name: Costs()})[0]
    assert "base e" in outdated_groups(record, {name: Heir()})[0]
    record["model"]["type"] = "UniformLinear"
    assert "clipped" in outdated_groups(record)[0]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "model"), [("family", "family"), besides("finished", "built-in")])
def test_a_finished_sweep_grows_in_episodes(old, name, model):
    before = unchanged(loaded(old / name))
    data, _ = go_on(old / name, model, episodes=150)
    regret = unchanged(data)["regret"].sel(episode=100)
    np.testing.assert_allclose(regret, before["regret"][..., -1])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["family", besides("fixed")])
def test_a_finished_sweep_grows_in_agents_and_zeta(old, model):
    before, agents = loaded(old / model), {"new": jl.agents.Uniform(), "mine": released.Optimist()}
    data, found = go_on(old / model, model, agents=agents, zeta=[0.1, 0.25, 0])
    assert found == 2 * 2 * 100
    assert_holds(data, before)


def test_eleanors_runs_are_outdated_and_the_others_kept(old):
    folder = read_folder(old / "planned")
    agenda = reconcile(folder, Request(folder.results | {"jaxlinrl": jl.__version__}))
    assert [[piece.group for piece in each] for each in (agenda.pieces, agenda.outdated)] == [
        [0],
        [1],
    ]
    assert "weaker solver" in agenda.warning
    assert agenda.results_kept_as == "results-0.1.nc"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_eleanors_runs_are_played_again_and_the_old_results_kept(old):
    before = loaded(old / "planned")
    with pytest.warns(UserWarning, match="weaker solver.*played again"):
        data, found = go_on(old / "planned", "planned")
    assert found == 2 * 2 * 100
    assert not np.allclose(*(each["regret"].sel(agent="eleanor") for each in (data, before)))
    assert_same(loaded(old / "planned/results-0.1.nc"), before)
    assert go_on(old / "planned", "planned")[1] == 2 * found

    shards = old / "planned-shards"
    assert_same(jl.merge(shards, out=old / "merged"), before)
    with pytest.warns(UserWarning, match="weaker solver"):
        jl.sweep(**arguments("planned"), out=shards, shard="2/2")
    with pytest.raises(jl.InputError, match=r"shard 1/2, version 0\.1 .* Run each again"):
        jl.merge(shards)
    jl.sweep(**arguments("planned"), out=shards, shard="1/2")
    assert_holds(jl.merge(shards), data)


@pytest.mark.slow
def test_a_paused_sweep_resumes(old):
    assert len(list(old.glob("paused/batches/*-paused-*"))) == 3
    data, _ = go_on(old / "paused")
    assert_holds(data, unchanged(loaded(old / "finished")))
    assert not list(old.glob("paused/batches/*-paused-*"))


@pytest.mark.slow
@pytest.mark.parametrize("change", [lambda x: x[..., None], lambda x: x.astype(np.float32)])
def test_states_of_another_layout_are_played_again(old, change):
    for path in old.glob("family/batches/*-final-*"):
        with np.load(path) as arrays:
            changed = dict(arrays) | {"leaf0": change(arrays["leaf0"])}
        np.savez(path, **changed)
    with pytest.warns(UserWarning, match="played again"):
        go_on(old / "family", "family", episodes=150)


@pytest.mark.slow
def test_shards_merge_alone_and_with_new_ones(old):
    assert_same(merged := jl.merge(old / "shards", out=old / "merged"), loaded(old / "finished"))
    assert merged.attrs["format_version"] == 2
    for pattern in ("shard-2-*", "*-2-4.npz", "*-4-8.npz"):
        for path in old.glob(f"shards/batches/{pattern}"):
            path.unlink()
    jl.sweep(**arguments(), out=old / "second", shard="2/2")
    with pytest.raises(jl.InputError, match=r"shard 1/2, version 0\.1 .* base e.* Run each again"):
        jl.merge(old / "shards", old / "second")
    jl.sweep(**arguments(), out=old / "shards", shard="1/2")
    assert_holds(jl.merge(old / "shards", old / "second"), unchanged(loaded(old / "finished")))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["finished", "family", "fixed"])
def test_results_rerun(old, name):
    again = jl.sweep(**jl.read_experiment(old / name / "results.nc"), batch_size=4)
    assert_holds(again, unchanged(loaded(old / name)))


@pytest.mark.slow
def test_another_experiment_is_still_refused(old, monkeypatch):
    with pytest.raises(jl.InputError, match="root_seed is 0 there"):
        jl.sweep(**arguments("family", root_seed=1), out=old / "family")

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Edited(released.Optimist):
        pass

    Edited.__module__, Edited.__qualname__ = released.__name__, "Optimist"
    monkeypatch.setattr("inspect.getsource", lambda _: "edited")
    with pytest.raises(jl.InputError, match=r"agents\.mine\.source"):
        jl.sweep(**arguments("family", agents={"mine": Edited()}), out=old / "family")


def test_a_parameter_that_a_release_adds_may_be_at_its_default(old):
    there, here = (read_record(old / "finished/results.nc") for _ in range(2))
    del there["agents"][2]["parameters"]["ridge"], there["model"]["parameters"]["gap"]
    assert difference(there, here) is None
    here["agents"][2]["parameters"]["ridge"] = 7.0
    assert "ridge" in difference(there, here)


@pytest.mark.slow
def test_a_variable_that_a_release_adds_is_nan_for_older_runs(old, monkeypatch):
    added = {"added": np.int32(3)}
    monkeypatch.setattr(released.Optimist, "diagnostics", lambda *_: added, raising=False)
    try:
        data = jl.sweep(**arguments("family", seeds=3), out=old / "family")
    finally:
        jax.clear_caches()
    np.testing.assert_array_equal(data["added"][0, 0], [np.nan, np.nan, 3])


@pytest.mark.parametrize(("scale", "outdated"), [(0.0, False), (1.0, True)])
def test_linucbs_runs_are_outdated_only_with_the_theorems_radius(old, scale, outdated):
    record = read_record(old / "finished/results.nc")
    record["agents"][-1] |= {"type": "LinUCB", "parameters": {"theory_scale": scale}}
    assert any("noise twice" in each for each in outdated_groups(record).values()) == outdated
    assert not outdated_groups(record | {"jaxlinrl": jl.__version__})
