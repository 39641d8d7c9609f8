"""One sweep over shards, devices and a Dask cluster gives what one process gives."""

import errno
import fcntl
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlinrl as jl
from jaxlinrl.backends.batches import BatchProgram
from jaxlinrl.sweeps import merge
from jaxlinrl.sweeps.execution import legs, workers
from jaxlinrl.sweeps.execution.runner import Runner
from jaxlinrl.sweeps.share import Share
from jaxlinrl.sweeps.storage.folder import Shard
from tests.sweep_helpers import SMALL_FLAGS, Greedy, assert_same, small, snapshot, start_command
from tests.sweeps.folders import NO_RUNS, resumed

CHEAP = pytest.mark.usefixtures("unedited", "one_width")


@pytest.fixture(scope="module")
def expected():
    return jl.sweep(**small())


@given(st.integers(0, 50), st.integers(1, 9), st.integers(0, 1))
def test_shards_split_the_runs_whether_counted_from_0_or_1(runs, total, first):
    shards = [Shard.read(f"{number}/{total}") for number in range(first, first + total)]
    assert sorted(run for shard in shards for run in shard.share(range(runs))) == list(range(runs))


@pytest.mark.parametrize("text", ["4/3", "1/0", "1", "-1/3", "a/b"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(jl.InputError, match="shard"):
        Shard.read(text)


@CHEAP
@pytest.mark.parametrize("names", ["aaa", "abc"])
def test_merged_shards_equal_the_whole(tmp_path, expected, names):
    for number, name in enumerate(names, 1):
        assert jl.sweep(**small(), out=tmp_path / name, shard=(number, 3)) is None
    folders = [tmp_path / name for name in sorted(set(names))]
    assert_same(merge(*folders, out=tmp_path / "merged"), expected)
    assert_same(merge(*folders), expected)


@CHEAP
def test_merge_refuses_missing_and_mismatched_shards(tmp_path):
    jl.sweep(**small(), out=tmp_path / "a", shard="1/3")
    jl.sweep(**small(seeds=6), out=tmp_path / "more", shard="2/3")
    jl.sweep(**small(root_seed=1), out=tmp_path / "other", shard="2/3")
    jl.sweep(**small(), out=tmp_path / "halves", shard="2/2")
    before = snapshot(tmp_path)
    for name, message in {
        "a": "Missing or unfinished: shard 2/3, 3/3",
        "more": "Shard 2/3 .* does not match .* seeds is 6 there, and 5 here",
        "other": "does not match .* root_seed",
        "halves": "another number of shards",
        "nowhere": "holds no shards",
    }.items():
        with pytest.raises(jl.InputError, match=message):
            merge(tmp_path / "a", tmp_path / name, out=tmp_path / "merged")
    assert snapshot(tmp_path) == before
    assert not (tmp_path / "merged").exists()


@CHEAP
def test_merge_does_not_replace_other_results(tmp_path, expected):
    jl.sweep(**small(), out=tmp_path / "a", shard="1/1")
    jl.sweep(**small(root_seed=1), out=tmp_path / "b")
    with pytest.raises(jl.InputError, match="different experiment"):
        merge(tmp_path / "a", out=tmp_path / "b")
    assert_same(merge(tmp_path / "a", out=tmp_path / "b", overwrite=True), expected)


@CHEAP
def test_a_shard_has_one_writer(tmp_path, expected):
    def meanwhile(done, total):
        if done:
            return
        before = snapshot(tmp_path)
        for changes in ({"shard": "1/2"}, {}, {"shard": "2/2", "root_seed": 1, "overwrite": True}):
            with pytest.raises(jl.InputError, match="Another process is writing shard 1/2"):
                jl.sweep(**small(**changes), out=tmp_path)
        assert snapshot(tmp_path) == before
        jl.sweep(**small(), out=tmp_path, shard="2/2")

    jl.sweep(**small(), out=tmp_path, shard="1/2", progress=meanwhile)
    assert_same(merge(tmp_path), expected)


@CHEAP
@pytest.mark.parametrize("root_seed", [0, 1])
def test_what_another_process_writes_before_the_lock_is_taken_counts(
    tmp_path, expected, monkeypatch, root_seed
):
    check_room, seen = Share.check_room, []

    def overtaken(*arguments):
        monkeypatch.setattr(Share, "check_room", check_room)
        jl.sweep(**small(root_seed=root_seed), out=tmp_path, shard="1/2")
        seen.append(snapshot(tmp_path))
        return check_room(*arguments)

    monkeypatch.setattr(Share, "check_room", overtaken)
    if root_seed:
        with pytest.raises(jl.InputError, match="root_seed is 1 there"):
            jl.sweep(**small(), out=tmp_path)
        assert [snapshot(tmp_path)] == seen
    else:
        data, played = resumed(tmp_path)
        assert played == 1000
        assert_same(data, expected)
        assert [path.name for path in tmp_path.glob("batches/*.json")] == ["shard-1-of-1.json"]


@CHEAP
def test_shards_that_start_together_share_a_folder(tmp_path, expected):
    jl.sweep(**small(), out=tmp_path / "warm", shard=NO_RUNS)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: jl.sweep(**small(), out=tmp_path, shard=(n, 4)), range(4)))
    assert_same(merge(tmp_path), expected)


@CHEAP
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_serves(tmp_path, expected, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no locks")

    (tmp_path / "batches").mkdir()
    (tmp_path / "batches/shard-1-of-2.lock").write_text("1\nanother-node\n")  # a killed job's
    monkeypatch.setattr(fcntl, "flock", flock)
    for shard in ("1/2", "2/2"):
        with pytest.warns(UserWarning, match="no file locks"):
            jl.sweep(**small(), out=tmp_path, shard=shard)
    with pytest.warns(UserWarning, match="no file locks"):
        assert_same(jl.merge(tmp_path), expected)


@pytest.mark.slow
def test_four_devices_equal_one(tmp_path, expected):
    flags = os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=4"
    arguments = *SMALL_FLAGS, "--batch-size", 7, "--out", tmp_path
    process = start_command("sweep", *arguments, XLA_FLAGS=flags)
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert jl.load(tmp_path).attrs["device"] == "cpu x 4"
    assert_same(jl.load(tmp_path), expected)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.slow
def test_a_dask_cluster_keeps_states_and_compilation_on_its_workers(client, monkeypatch):
    sweep = small(seeds=2, batch_size=None)
    expected, jobs, collect = jl.sweep(**sweep | {"batch_size": 4}), [], Runner._collect
    monkeypatch.setattr(BatchProgram, "steps", None)
    monkeypatch.setattr(Runner, "_collect", lambda *x: jobs.append(x[1].result()) or collect(*x))
    client.run(lambda: setattr(workers, "_REMOTE_LEG_SECONDS", 0))
    client.run(lambda: setattr(legs, "_MOST_GROWTH", 4))
    assert_same(jl.sweep(**sweep, client=client), expected)
    assert any(job.values is None for job in jobs)
    assert not any(job.saved or job.live for job in jobs)


@pytest.mark.slow
def test_workers_that_would_compute_something_else_are_refused(client, tmp_path, monkeypatch):
    with jax.threefry_partitionable(False), pytest.raises(jl.InputError, match="random settings"):
        jl.sweep(**small(), client=client)
    monkeypatch.setattr(Greedy, "act", lambda self, problem, plan, stage, s: plan[1 - s])
    for out in (tmp_path, None):
        with pytest.raises(jl.InputError, match="edited file, and restart"):
            jl.sweep(**small(), client=client, out=out)
    assert not snapshot(tmp_path)


@pytest.mark.slow
def test_a_dask_cluster_survives_a_killed_worker(client, tmp_path, expected):
    victims = list(client.run(os.getpid).values())[:1]

    def kill_one(done, total):
        if done and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    data = jl.sweep(**small(), client=client, out=tmp_path, progress=kill_one, keep_states=True)
    assert not victims
    assert data.attrs["device"] == "cpu (Dask)"
    assert_same(data, expected)
