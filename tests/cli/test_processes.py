"""The command as a process: signals, a narrow encoding, a damaged cache, and Slurm."""

import os
import signal
import subprocess
import sys
import time

import pytest

import jaxlinrl as jl
from tests.sweep_helpers import ROOT, SMALL_FLAGS, assert_same, small, start_command


@pytest.mark.slow
def test_a_killed_sweep_resumes(tmp_path):
    arguments = "sweep", *SMALL_FLAGS, "--seeds", 200, "--out", tmp_path
    for batches in (1, 60):
        with start_command(*arguments) as process:
            while process.poll() is None and len(list(tmp_path.glob("batches/*.npz"))) < batches:
                time.sleep(0.005)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert_same(jl.sweep(**small(seeds=200), out=tmp_path), jl.sweep(**small(seeds=200)))
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "request_to_stop", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.exhaustive)]
)
def test_a_very_long_run_shows_progress_and_stops_when_asked(tmp_path, request_to_stop):
    arguments = "sweep", *SMALL_FLAGS, "--seeds", 1, "--episodes", "2e9", "--out", tmp_path / "out"
    with start_command(*arguments) as process:
        try:
            assert "(0 of" in process.stderr.readline()
            assert "(0 of" not in process.stderr.readline()
            process.send_signal(request_to_stop)
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "the same command resumes" in errors
    assert "Traceback" not in errors
    assert list(tmp_path.glob("out/batches/*-paused-*"))


@pytest.mark.parametrize("arguments", [["--help"], ["sweep", "--help"], ["list", "LSVIUCB"]])
def test_output_in_cp1252_spells_greek_out(arguments):
    done = subprocess.run(
        [sys.executable, "-m", "jaxlinrl.cli", *arguments],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        cwd=ROOT,
    )
    assert done.returncode == 0, done.stderr
    assert (b"lambda, the" if "list" in arguments else b"seeds and zeta") in done.stdout


@pytest.mark.slow
def test_a_truncated_compilation_cache_heals(tmp_path, monkeypatch):
    def dry_run():
        cache = {"JAXLINRL_CACHE_DIR": str(tmp_path)}
        process = start_command("sweep", *SMALL_FLAGS, "--dry-run", **cache)
        _, errors = process.communicate()
        assert (process.returncode, errors) == (0, "")

    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", raising=False)
    dry_run()
    entries = list(tmp_path.glob("*-cache"))
    assert entries
    for path in entries:
        path.write_bytes(path.read_bytes()[:40])
    dry_run()
    assert all(path.stat().st_size > 40 for path in entries)


@pytest.mark.parametrize(
    ("sent", "after"), [(signal.SIGUSR1, "saved\nrequeue 7_3\n"), (signal.SIGTERM, "saved\n")]
)
def test_the_slurm_script_saves_and_requeues_itself_before_its_time_limit(tmp_path, sent, after):
    script = ROOT / "docs/slurm.sh"
    assert "#SBATCH --signal=B:USR1@" in script.read_text().partition("\nshards=")[0]
    mocks = {
        "jaxlinrl": "trap 'sleep 0.2; echo saved; exit 130' TERM; sleep 0.2; echo $6\n"
        "for _ in {1..300}; do sleep 0.1; done",
        "scontrol": "echo $@",
    }
    for name, body in mocks.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}
    variables = job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with subprocess.Popen(
        ["bash", script], env=variables, stdout=subprocess.PIPE, text=True
    ) as task:
        assert task.stdout.readline() == "3/16\n"
        task.send_signal(sent)
        assert task.stdout.read() == after
    assert task.returncode == 130
