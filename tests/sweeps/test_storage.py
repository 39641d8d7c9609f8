"""Sweeps in a folder: resuming, growing, refusing, and the results file."""

import dataclasses
import errno
import json
import os
import shutil

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.sweeps import publish, read_folder
from jaxlinrl.sweeps.execution import legs, runner
from jaxlinrl.sweeps.storage import pieces
from jaxlinrl.sweeps.storage.folder import Manifest
from tests.sweep_helpers import ROOT, Budgeted, Greedy, assert_same, bandits, small, snapshot
from tests.sweeps.folders import NO_RUNS, assert_refused, interrupt_after, resumed, watch_starts

pytestmark = pytest.mark.usefixtures("unedited")


@pytest.fixture(scope="module")
def expected():
    return jl.sweep(**small())


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    jl.sweep(**small(), out=(folder := tmp_path_factory.mktemp("swept"))).close()
    return folder


@pytest.fixture
def folder(swept, tmp_path):
    return shutil.copytree(swept, tmp_path / "copy")


def test_the_file_holds_what_memory_does(tmp_path, expected, monkeypatch):
    monkeypatch.setattr(publish, "_SLAB_BYTES", 5000)
    data = jl.sweep(**small(), out=tmp_path)
    assert not data["regret"].variable._in_memory
    assert data.attrs == expected.attrs
    assert data.attrs["format_version"] == 2
    assert_same(data, expected)
    assert_same(jl.load(tmp_path / "results.nc"), expected)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Greek(Greedy):
    def diagnostics(self, problem, state):
        return {"ν": state[1].sum(1)}


def test_a_folder_is_read_once(folder, monkeypatch):
    reads, manifest, record = [], Manifest.read, read_folder.read_record
    monkeypatch.setattr(Manifest, "read", lambda path: reads.append(path) or manifest(path))
    monkeypatch.setattr(read_folder, "read_record", lambda path: reads.append(path) or record(path))
    assert resumed(folder, seeds=6)[1] == 2000
    assert [path.name for path in reads] == ["results.nc", "shard-1-of-1.json"]


@pytest.mark.slow
@pytest.mark.usefixtures("one_width")
@pytest.mark.filterwarnings("ignore:Stored array in format 3")
def test_publishing_reads_each_file_once(tmp_path, monkeypatch):
    arguments = small(agents={"a": Greedy(), "b": Greek(), "c": Greedy(1)})
    monkeypatch.setattr(publish, "_SLAB_BYTES", 5000)
    monkeypatch.setattr(pieces, "_FILE_BYTES", 2000)
    reads, load = [], pieces.load_runs

    monkeypatch.setattr(pieces, "load_runs", lambda path: reads.append(path) or load(path))
    assert_same(jl.sweep(**arguments, out=tmp_path), jl.sweep(**arguments))
    del reads[:2]  # a file of each group first tells its variables
    assert sorted(reads) == sorted(tmp_path.glob("batches/*.npz"))
    sizes = [len(np.load(path)["runs"]) for path in reads]
    assert (max(sizes), sum(sizes)) == (3, 30)


def test_a_batch_that_is_damaged_before_publishing_is_not_published(tmp_path, expected):
    jl.sweep(**small(seeds=3), out=tmp_path)
    path = sorted(tmp_path.glob("batches/*-results-*"))[1]
    whole = path.read_bytes()

    def damage(done, total):
        path.write_bytes(whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:])

    with pytest.warns(UserWarning, match="damaged"), pytest.raises(jl.InputError, match="again"):
        jl.sweep(**small(), out=tmp_path, progress=damage)
    with pytest.warns(UserWarning, match="damaged"):
        assert_same(jl.sweep(**small(), out=tmp_path), expected)


def test_the_same_call_computes_nothing(folder, expected):
    data, found = resumed(folder, batch_size=7)
    assert found == 2000
    assert_same(data, expected)


def test_more_seeds_compute_only_the_new_ones(tmp_path, expected):
    still_open = jl.sweep(**small(seeds=3), out=tmp_path)
    data, found = resumed(tmp_path)
    np.testing.assert_array_equal(still_open["regret"], expected["regret"][:, :, :3])
    assert found == 3 * 4 * 100
    assert_same(data, expected)


@pytest.mark.parametrize("damage", ["truncated", "empty", "flipped"])
def test_a_damaged_batch_is_computed_again(folder, expected, damage):
    path = sorted(folder.glob("batches/*-results-*"))[1]
    whole = path.read_bytes()
    flipped = whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]
    path.write_bytes({"truncated": whole[:999], "empty": b"", "flipped": flipped}[damage])
    with pytest.warns(UserWarning, match="damaged"):
        data, found = resumed(folder)
    assert found == 1600
    assert_same(data, expected)


@pytest.mark.parametrize("writes", [0, 3, 6])
def test_a_full_disk_loses_nothing(tmp_path, expected, monkeypatch, writes):
    room = iter(range(writes))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=f"No space left.*{tmp_path.name}"):
            jl.sweep(**small(), out=tmp_path)
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.glob("results.nc")]
    data, found = resumed(tmp_path)
    assert found == 400 * max(writes - 1, 0)
    assert_same(data, expected)


def test_interrupted_runs_go_on_from_their_states(tmp_path, expected, monkeypatch):
    monkeypatch.setattr(legs, "_MOST_GROWTH", 1)
    with pytest.raises(KeyboardInterrupt):
        jl.sweep(**small(), out=tmp_path, progress=interrupt_after(200))
    assert list(tmp_path.glob("batches/*-paused-*"))
    finished = sum(len(np.load(path)["runs"]) for path in tmp_path.glob("batches/*-results-*"))
    starts = watch_starts(monkeypatch)
    # Overwriting spares an unfinished sweep of the same experiment, at any batch size.
    assert_same(jl.sweep(**small(batch_size=8), out=tmp_path, overwrite=True), expected)
    assert sum(starts) + 100 * finished >= 200
    assert not list(tmp_path.glob("batches/*-paused-*"))


def test_long_runs_are_saved_along_the_way(tmp_path, expected, monkeypatch):
    monkeypatch.setattr(legs, "_MOST_GROWTH", 1)
    monkeypatch.setattr(runner, "CHECKPOINT_SECONDS", 0)

    def crash(done, total):
        if done >= 40:
            raise SystemError

    with pytest.raises(SystemError):
        jl.sweep(**small(), out=tmp_path, progress=crash)
    assert list(tmp_path.glob("batches/*-paused-*"))
    monkeypatch.setattr(legs, "_MOST_GROWTH", 64)
    assert_same(jl.sweep(**small(), out=tmp_path), expected)
    assert not list(tmp_path.glob("batches/*-paused-*"))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Phased(Greedy):
    """Its state has a place for each doubling of the episode's number, so it grows with K."""

    def init(self, problem):
        return super().init(problem), jnp.zeros(problem.episodes.bit_length(), jnp.int32)

    def plan(self, problem, state, start, key):
        return super().plan(problem, state[0], start, key)

    def update(self, problem, state, plan, episode):
        phase = 31 - jax.lax.clz(jnp.int32(episode.number))
        return super().update(problem, state[0], plan, episode), state[1].at[phase].add(1)

    def diagnostics(self, problem, state):
        return {"samples_per_phase": state[1]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "model"),
    [
        (Phased(), bandits),
        pytest.param(jl.agents.CertLSVIUCB(), jl.envs.RandomLinear(), marks=pytest.mark.exhaustive),
    ],
)
def test_more_episodes_go_on_from_kept_states(tmp_path, monkeypatch, agent, model):
    same = {"agents": {"a": agent}, "model": model}
    short = jl.sweep(**small(**same, seeds=2, episodes=37), out=tmp_path, keep_states=True).load()
    whole = jl.sweep(**small(**same, seeds=4, episodes=3000))
    starts = watch_starts(monkeypatch)
    assert_same(jl.sweep(**small(**same, seeds=4, episodes=3000), out=tmp_path), whole)
    assert whole.sizes["phase"] > short.sizes["phase"]
    assert sorted(starts) == [0] * 4 + [37] * 4  # the new seeds, and the old
    assert {path.name.split("-")[3] for path in tmp_path.glob("batches/*.npz")} == {"k3000"}
    assert list(tmp_path.glob("batches/*-final-*"))


@pytest.mark.slow
def test_more_episodes_need_states_and_an_anytime_agent(folder, tmp_path):
    assert_refused(folder, "100 episodes, but not the final states", episodes=200)
    jl.sweep(**small(), out=folder, keep_states=True)
    assert len(list(folder.glob("batches/*-final-*"))) == 5
    agents = {"fixed": Budgeted()}
    jl.sweep(**small(agents=agents, seeds=2), out=tmp_path / "b", keep_states=True)
    assert_refused(tmp_path / "b", "'fixed' cannot go on", agents=agents, episodes=200)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"root_seed": 1}, "different experiment: root_seed is 0 there, and 1 here"),
        ({"seeds": 4}, "5 seeds, more than the 4"),
    ],
)
def test_other_results_are_not_replaced(folder, changes, message):
    assert_refused(folder, f"{message}.*--overwrite", **changes)
    shutil.rmtree(folder / "batches")
    assert_refused(folder, message, **changes)
    assert os.listdir(folder) == ["results.nc"]


def test_an_unfinished_sweep_owns_its_folder(tmp_path):
    jl.sweep(**small(agents={"a": Greedy(1)}), out=tmp_path, shard=NO_RUNS)
    assert_refused(tmp_path, "agents.a.noise is 1.0 there, and 2.0 here", agents={"a": Greedy(2)})


def test_a_file_is_not_taken_for_a_folder(tmp_path):
    (tmp_path / "out").write_text("mine")
    assert_refused(tmp_path / "out", "is a file: give a folder", overwrite=True)
    assert (tmp_path / "out").read_text() == "mine"


def test_a_damaged_manifest_is_refused_or_overwritten(folder, expected):
    (folder / "batches/shard-1-of-1.json").write_text("{")
    assert_refused(folder, r"shard-1-of-1\.json .* is damaged")
    with pytest.raises(jl.InputError, match="is damaged"):
        jl.merge(folder)
    assert_same(jl.sweep(**small(), out=folder, overwrite=True), expected)


def test_overwrite_deletes_only_the_sweeps_files(tmp_path, expected):
    jl.sweep(**small(root_seed=1), out=tmp_path, keep_states=True)
    mine = [tmp_path / "notes.txt", tmp_path / "batches" / "mine.npz"]
    for path in mine:
        path.write_text("mine")
    assert_same(jl.sweep(**small(), out=tmp_path, overwrite=True), expected)
    assert [path.read_text() for path in mine] == ["mine"] * 2
    assert len(list(tmp_path.glob("batches/*.npz"))) == 6
    assert resumed(tmp_path, overwrite=True)[1] == 0


def test_overwriting_deletes_a_finished_sweep_before_it_computes(folder):
    with pytest.raises(KeyboardInterrupt):
        jl.sweep(**small(), out=folder, shard="1/2", overwrite=True, progress=interrupt_after(0))
    assert [path.name for path in snapshot(folder)] == ["shard-1-of-2.json"]


@pytest.mark.parametrize("name", ["results.nc", "summary.csv"])
def test_a_strangers_file_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert_refused(tmp_path, name)
    assert os.listdir(tmp_path) == [name]


def test_a_newer_format_is_refused(folder):
    with h5py.File(folder / "results.nc", "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(jl.InputError, match=r"format version 3.*upgrade"):
        jl.load(folder)
    assert_refused(folder, "format version 3")


def test_load_names_a_missing_or_truncated_file(tmp_path):
    with pytest.raises(jl.InputError, match="no results file"):
        jl.load(tmp_path)
    (tmp_path / "results.nc").write_bytes((ROOT / "tests/data/results-v1.nc").read_bytes()[:3000])
    with pytest.raises(jl.InputError, match="damaged"):
        jl.load(tmp_path)


@pytest.mark.slow
@pytest.mark.usefixtures("one_width")
def test_results_can_be_rerun_from_the_file_alone(tmp_path):
    rewards = np.random.default_rng(0).uniform(size=(2, 3))
    mdp = jl.envs.from_arrays(np.eye(6).reshape(2, 3, 6), np.full((2, 3, 2), 0.5), rewards, 1)
    agents = {"=A1": jl.grid(Greedy(), noise=[1 / 3, 2 * jl.ZETA]), "a/b": Greedy(1 / 7)}
    models = [{"model": mdp, "zeta": None}, {"model": jl.envs.Perturbed(mdp, "rewards")}, {}]
    for number, model in enumerate(models):
        data = jl.sweep(**small(agents=agents, root_seed=3, **model), out=tmp_path / str(number))
        alone = shutil.copy(tmp_path / str(number) / "results.nc", tmp_path / f"{number}.nc")
        assert_same(jl.sweep(**jl.read_experiment(alone), batch_size=4), data)


def test_format_1_stays_readable():
    data = jl.load(ROOT / "tests/data/results-v1.nc")
    assert data.attrs["format_version"] == 1
    assert dict(data["regret"].sizes) == {"agent": 3, "zeta": 2, "seed": 2, "episode": 2}
    assert data["ok"].dtype == bool
    np.testing.assert_array_equal(data["beta"], [np.nan, 0.5, 1])
    assert (data["samples_per_phase"][0].sum("phase") + data["failed_certificates"][0] == 40).all()
    assert json.loads(data.attrs["settings"])["episodes"] == 20
    assert len(jl.report.summary(data)) == 6
    assert jl.read_experiment(ROOT / "tests/data/results-v1.nc")["model"] == jl.envs.RandomLinear()
