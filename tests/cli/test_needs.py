"""A command checks its packages and its folder before it computes, and says why runs failed."""

import importlib.metadata
import sys

import pytest
from typer.testing import CliRunner

import jaxlinrl as jl
from jaxlinrl.benchmark import timing
from jaxlinrl.cli import app
from jaxlinrl.cli.outputs import write_reports
from jaxlinrl.sweeps.execution.runner import Runner
from tests.report.test_joins import with_faults
from tests.sweep_helpers import SMALL_FLAGS, small

TUNING = "--agent", "LSVIUCB", "--tune", "beta=0.1,1"
NETCDF, CMA = "pip install 'h5netcdf", "pip install cma"


@pytest.fixture
def idle(monkeypatch, tmp_path):
    """An empty working folder, in which to start any run is a failure."""

    def run(*arguments, **options):
        pytest.fail("It began to compute.")

    monkeypatch.setattr(Runner, "run", run)
    monkeypatch.setattr("jaxlinrl.searching.population.Arena.play", run)
    monkeypatch.setattr(timing, "in_new_process", run)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def command(*words):
    return lambda: CliRunner().invoke(app, words, catch_exceptions=False)


def search(**options):
    return lambda: jl.search(jl.agents.LSVIUCB(), jl.envs.LinearSpace(), **options)


@pytest.mark.parametrize(
    ("absent", "call", "mend"),
    [
        ("h5netcdf", lambda: jl.sweep(**small(), out="out"), NETCDF),
        ("h5py", command("sweep", *SMALL_FLAGS), NETCDF),
        ("h5netcdf", command("sweep", *TUNING), NETCDF),
        ("h5netcdf", command("sweep", *SMALL_FLAGS, "--dry-run"), NETCDF),
        ("h5netcdf", command("merge", "shards"), NETCDF),
        ("h5netcdf", command("reproduce", "poster"), NETCDF),
        ("h5netcdf", search(out="out"), NETCDF),
        ("h5py", lambda: jl.load(__file__), NETCDF),
        ("cma", search(), CMA),
        ("cma", command("tune", *TUNING), CMA),
        ("cma", command("sweep", *TUNING), CMA),
        ("cma", command("reproduce", "poster", "worst-case"), CMA),
        ("distributed", command("sweep", *TUNING, "--scheduler", "unused"), "pip install 'dask"),
    ],
)
def test_a_missing_package_is_named_before_any_work(idle, monkeypatch, absent, call, mend):
    monkeypatch.setitem(sys.modules, absent, None)
    with pytest.raises(jl.InputError, match=f"needs {absent}.*{mend}"):
        call()
    assert not list(idle.iterdir())


def test_the_benchmark_needs_no_metadata(monkeypatch):
    def version(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    assert timing.machine()["jaxlinrl"] == jl.__version__


@pytest.mark.parametrize(
    ("words", "name"),
    [(["bench"], "out/bench.png"), (["reproduce", "1"], "reproduced/quick/poster/verdicts.md")],
)
def test_what_is_left_of_earlier_results_is_not_replaced(idle, words, name):
    (idle / name).parent.mkdir(parents=True)
    (idle / name).write_text("mine")
    with pytest.raises(jl.InputError, match="--overwrite"):
        command(*words)()
    assert (idle / name).read_text() == "mine"


def test_a_sweeps_summary_prints_why_runs_are_not_ok(tmp_path, capsys):
    write_reports(with_faults([1, 5, 0], "a"), tmp_path)
    assert "  2  reward_range: 2; precision: 1\n" in capsys.readouterr().out
    assert "reward_range: 2; precision: 1" in (tmp_path / "summary.csv").read_text()
