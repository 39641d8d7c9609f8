"""Folders in which earlier versions kept dense models still open, grow, merge and rerun."""

import json
import shutil
import zipfile

import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl._base.graphs import sketch
from jaxlinrl.sweeps.spec import hashes
from tests.envs.models import long_ring
from tests.sweep_helpers import ROOT
from tests.sweeps import released
from tests.sweeps.folders import go_on
from tests.sweeps.released_tables import MODELS, arguments, blocks, ring
from tests.sweeps.test_released_folders import assert_holds, besides, unchanged

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*played again:UserWarning"),
    pytest.mark.usefixtures("one_width"),
]


@pytest.fixture(params=["small", "large"])
def old(request, tmp_path, monkeypatch):
    """The folders, whose tables count as small, or as too large to be hashed written out."""
    if request.param == "large":
        monkeypatch.setattr(hashes, "_MOST_WRITTEN_OUT", 0)
    for version in ("0.1.0", "0.2.0"):
        with zipfile.ZipFile(ROOT / f"tests/data/folders-{version}.zip") as archive:
            archive.extractall(tmp_path / version)
    return tmp_path / "0.2.0"


def loaded(folder):
    with jl.load(folder) as data:
        return data.load()


def cases(*names):
    """One of them is played in the gate, so that one program serves."""
    return pytest.mark.parametrize("name", [n if n == "perturbed" else besides(n) for n in names])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["family", "holder", "several"])
def test_a_finished_sweep_is_recognised(old, name):
    """Nothing is computed. Where there is code of the user's, its stored fingerprints must hold."""
    before = loaded(old / name)
    rerun = [] if name == "holder" else [jl.read_experiment(old / name / "results.nc")]
    for sweep in (arguments(name), *rerun):
        data, found = go_on(old / name, sweep)
        assert found == 60 * before["ok"].size
        assert_holds(data, before)


@pytest.mark.slow
@cases(*MODELS)
def test_a_finished_sweep_is_kept_and_grows_in_seeds(old, name):
    before = loaded(old / name)
    for seeds, known, kept in ((2, 2, unchanged(before)), (3, 2, before), (3, 3, before)):
        data, found = go_on(old / name, arguments(name, seeds=seeds))
        assert found == 60 * kept["ok"].size * known // 2
        assert_holds(data, unchanged(before))
    assert_holds(data, jl.sweep(**arguments(name, seeds=3)))


@pytest.mark.slow
def test_a_sweep_with_saved_states_grows_in_episodes(old):
    data, _ = go_on(old / "fixed", arguments("fixed", episodes=90))
    assert_holds(data, jl.sweep(**arguments("fixed", episodes=90)))


@pytest.mark.slow
def test_a_sweep_grows_in_models_and_zeta(old):
    before, models = loaded(old / "perturbed"), {"new": jl.envs.Perturbed(ring(0.5))}
    sweep = arguments("perturbed", zeta=[0, 0.1, 0.25])
    data, found = go_on(old / "perturbed", sweep | {"model": models | {"old": sweep["model"]}})
    assert found == 60 * before["ok"].size
    assert_holds(data.sel(model="old"), before)


@pytest.mark.slow
@cases("perturbed", "several")
def test_shards_merge_alone_and_with_new_ones(old, name):
    first, whole = old / f"{name}-1", loaded(old / name)
    assert_holds(jl.merge(first, old / f"{name}-2", out=old / "merged"), whole)
    jl.sweep(**arguments(name), out=old / "new", shard="2/2")
    assert_holds(jl.merge(first, old / "new", out=old / "merged"), whole)
    assert_holds(jl.merge(old / "new", first, out=old / "other"), whole)
    jl.sweep(**arguments(name), out=first, shard="2/2")
    assert_holds(jl.merge(first), whole)


@pytest.mark.slow
@cases("fixed", "perturbed", "family", "several")
def test_results_rerun_in_their_own_folder_and_afresh(old, name):
    before = unchanged(loaded(old / name))
    sweep = jl.read_experiment(old / name / "results.nc")
    assert_holds(jl.sweep(**sweep, batch_size=4), before)
    shutil.rmtree(old / name / "batches")
    assert_holds(jl.sweep(**sweep, batch_size=4, out=old / name), before)


@pytest.mark.slow
def test_a_family_of_version_0_1_reruns_and_is_kept(old):
    folder = old.parent / "0.1.0/family"
    assert jl.read_experiment(folder / "results.nc")["model"] is released.random_arms
    assert go_on(folder, released.arguments("family"))[1] == 2 * 2 * 100


@pytest.mark.slow
def test_another_model_is_still_refused(old):
    other = arguments("perturbed", model=jl.envs.Perturbed(ring(0.5)))
    with pytest.raises(jl.InputError, match=r"model\.arrays is"):
        jl.sweep(**other, out=old / "perturbed")
    jl.sweep(**other, out=old / "new", shard="2/2")
    with pytest.raises(jl.InputError, match=r"model\.arrays is"):
        jl.merge(old / "perturbed-1", old / "new")


@pytest.mark.slow
def test_a_folder_writes_its_table_out_only_once(old, monkeypatch):
    jl.sweep(**arguments("perturbed"), out=old / "perturbed")
    monkeypatch.setattr("jaxlinrl.sweeps.aliases._of_stored", None)
    monkeypatch.setattr("jaxlinrl.sweeps.aliases.noting_aliases", None)
    data = jl.sweep(**arguments("perturbed"), out=old / "perturbed")
    assert "aliases" not in json.loads(data.attrs["settings"])


def test_a_large_table_is_hashed_by_its_entries(monkeypatch):
    monkeypatch.setenv("JAXLINRL_MAX_MODEL_GB", "0.02")
    models = [jl.envs.from_toolbox(*long_ring(10_000, slip), 3) for slip in (0.25, 0.25, 0.5)]
    first, same, other = map(hashes.hash_model, models)
    assert first == same != other


def test_a_form_has_the_sketch_of_its_array():
    for mdp in (ring(), blocks()):
        features, _, moves, _ = hashes.sketches(mdp)
        np.testing.assert_allclose(features, sketch(mdp.features[0]), rtol=1e-12)
        np.testing.assert_allclose(moves, sketch(mdp.dense_transitions()[0]), rtol=1e-12)
