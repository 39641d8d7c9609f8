"""`jaxlinrl inspect`, and sweeps on users' own models."""

import subprocess
import sys
from pathlib import Path

import jax
import pytest
from typer.testing import CliRunner

import jaxlinrl as jl
from jaxlinrl.cli import app
from tests.envs.models import assert_same_model

DATA = Path(__file__).parents[1] / "envs" / "data"
MACHINE = [str(DATA / "machine.csv"), "--option", "horizon=4"]
LAKE = ["gym:FrozenLake-v1", "--option", "horizon=8"]


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def test_the_chain_is_described_as_the_paper_describes_it():
    text = run("inspect", "chain", "--episodes", "1e4")
    for words in ("V* = 1 ", "Δ = 0.5", "No: ζ = 0.5.", "Yes: the inherent Bellman error I = 0,"):
        assert words in text
    assert "K = 10,000 episodes: orders without constants" in text
    assert "Cert-LSVI-UCB: d³H⁵/Δ = 5e+04. Not guaranteed here" in text


def test_a_policy_file_is_tested(tmp_path):
    (tmp_path / "split.csv").write_text("State;Action\n0;1\n1;0\n")
    assert "split.csv: no, off by 0.5." in run(
        "inspect", "TwinChains", "--policy", tmp_path / "split.csv"
    )


@pytest.mark.slow
def test_the_model_is_the_one_that_a_sweep_draws_and_is_never_saved_over_another(tmp_path):
    flags = "--zeta", 0.1, "--seed", 3, "--root-seed", 7
    assert "I is between" in run("inspect", *flags, "--save", tmp_path / "m.npz")
    with pytest.raises(jl.InputError, match="exists already"):
        run("inspect", "Chain", "--save", tmp_path / "m.npz")
    with jax.enable_x64(True):
        expected = jl.envs.RandomLinear()(jl.run_keys(7, 3)[0], 0.1)
    assert_same_model(jl.envs.load_model(tmp_path / "m.npz"), expected)


@pytest.mark.slow
@pytest.mark.parametrize("model", [MACHINE, pytest.param(LAKE, marks=pytest.mark.exhaustive)])
def test_a_sweep_on_ones_own_model_is_one_command(model, tmp_path):
    flags = "--agent", "Uniform", "--zeta", "0,0.1", "--seeds", 2, "--episodes", 20
    run("sweep", "--model", *model, *flags, "--out", tmp_path)
    data = jl.load(tmp_path / "results.nc")
    assert data["ok"].all()
    assert (data["regret"].isel(episode=-1) > 0).all()
    assert (data["gap"].sel(zeta=0) != data["gap"].sel(zeta=0.1)).all()


@pytest.mark.slow
def test_notes_and_errors_are_one_line_each(tmp_path):
    rounded = (DATA / "machine.csv").read_text().replace("0.625", "0.624")
    (tmp_path / "m.csv").write_text(rounded)
    command = [sys.executable, "-m", "jaxlinrl.cli", "inspect", tmp_path / "m.csv", *MACHINE[1:]]
    result = subprocess.run(
        [*command, "--option", "features=gone.csv"], capture_output=True, text=True
    )
    note, error = result.stderr.splitlines()
    assert "renormalised" in note
    assert (result.returncode, error) == (1, "Error: gone.csv: No such file or directory.")


@pytest.mark.slow
def test_importing_models_leaves_the_slow_libraries_alone():
    slow = {"pandas", "gymnasium", "scipy.sparse"}
    code = f"import sys, jaxlinrl.config.catalog; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
