"""The commands `sweep`, `merge`, `plot` and `list`, run in this process."""

import csv
import gc
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
import warnings
from typing import NamedTuple

import pytest

import jaxlinrl as jl
from jaxlinrl import cli
from jaxlinrl.agents import BUILT_IN, LSVIUCB, CertLSVIUCB, LinUCB
from jaxlinrl.cli.flags import draft_of, parse_overrides
from jaxlinrl.config.catalog import FAMILIES
from jaxlinrl.sweeps.spec.settings import expand
from tests.sweep_helpers import ROOT, SMALL_FLAGS, assert_same, small, snapshot


class Ending(NamedTuple):
    status: int | str
    """The exit status, or the message with which the process would exit with status 1."""
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jaxlinrl", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return Ending(ending.value.code, *capsys.readouterr())

    return run


def test_sweep_writes_results_a_summary_and_figures(command, tmp_path):
    ending = command("sweep", *SMALL_FLAGS)
    assert ending.status == 0
    assert "100.0%" in ending.err
    assert "greedy(noise=1)" in ending.out
    assert_same(jl.load("out"), jl.sweep(**small()))
    assert (tmp_path / "out/regret.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "out/regret.pdf").read_bytes().startswith(b"%PDF")
    assert len((tmp_path / "out/summary.csv").read_text().splitlines()) == 5

    before = snapshot(tmp_path)
    assert "different experiment" in command("sweep", *SMALL_FLAGS, "--root-seed", 1).status
    assert "are fixed" in command("sweep", "out/results.nc", "--set", "noise=2").status
    assert snapshot(tmp_path) == before
    assert command("sweep", "out/results.nc", "--out", "again", "--batch-size", 4).status == 0
    assert_same(jl.load("again"), jl.load("out"))


def test_shards_merge_and_names_stay_text(command, tmp_path):
    names = ["=A1", "a/b", "$x_", "[red]"]
    flags = [f"--agent={name}=tests.sweep_helpers:Greedy" for name in names]
    flags += [*SMALL_FLAGS[4:], "--zeta", "0"]
    assert command("sweep", *flags, "--shard", "0/2").status == 0
    assert "shard 1/2" in command("merge", "out").status
    assert command("sweep", *flags, "--shard", "1/2").status == 0
    ending = command("merge", "out")
    assert ending.status == 0
    assert all(name in ending.out for name in names)
    assert jl.load("out")["agent"].values.tolist() == names
    with open("out/summary.csv", newline="") as file:
        assert [row["agent"] for row in csv.DictReader(file)] == ["'=A1", *names[1:]]
    assert [path.name for path in tmp_path.rglob("*") if path.is_dir()] == ["out", "batches"]


def test_flags_override_the_file(tmp_path):
    file = tmp_path / "a.toml"
    file.write_text(
        "seeds = 3\nepisodes = 7\n[model]\ndim = 3\n[agents.'v1.0']\ntype = 'LSVIUCB'\nbeta = 2\n"
        "[agents.UCBVI]"
    )
    settings = ["ridge=3", "v1.0.growing=True", "misspecification=zeta,2*zeta"]
    overrides = parse_overrides(seeds="5", episodes=None)
    agents = ["v1.0", "c=CertLSVIUCB", "linucb"]
    arguments = draft_of(
        file, overrides, agents=agents, settings=settings, options=["gap=0.3"]
    ).arguments
    assert {setting.label: setting.agent for setting in expand(arguments["agents"])} == {
        "v1.0": LSVIUCB(2, 3, True),
        "c": CertLSVIUCB(ridge=3),
        "linucb(misspecification=zeta)": LinUCB(ridge=3, misspecification=jl.ZETA),
        "linucb(misspecification=2*zeta)": LinUCB(ridge=3, misspecification=2 * jl.ZETA),
    }
    assert arguments["model"] == jl.envs.RandomLinear(dim=3, gap=0.3)
    assert (arguments["seeds"], arguments["episodes"]) == (5, 7)


def test_the_default_sweep_is_the_manuals_and_other_flags_resize_it():
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    table = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    assert draft_of(None, {}).arguments == jl.read_experiment(table)
    assert draft_of(None, {"seeds": 4}).arguments == jl.read_experiment(table, seeds=4)


@pytest.mark.parametrize(
    ("flags", "table"),
    [
        ({"model": "RandomLinear"}, {}),
        ({"options": ["dim=3"]}, {"model": {"dim": 3}}),
        ({"agents": ["LSVIUCB"]}, {"agents": {"LSVIUCB": {}}}),
        ({"settings": ["no rounding.rounding=false"]}, {}),
        ({"ranges": ["gamma=0.1,1"]}, {}),
    ],
)
def test_a_command_that_names_anything_takes_the_posters_defaults(flags, table):
    arguments = draft_of(None, {}, **flags).arguments
    assert arguments == jl.read_experiment(table)
    assert isinstance(arguments["model"], jl.envs.RandomLinear)
    assert (arguments["seeds"], arguments["episodes"], len(arguments["zeta"])) == (64, 2000, 6)


def test_a_dry_run_counts_and_writes_nothing(command):
    ending = command("sweep", *SMALL_FLAGS, "--seeds", "1e3", "--shard", "1/4", "--dry-run")
    assert ending.status == 0
    assert all(word in ending.out for word in ("4,000", "1,000 of those", "Memory", "Disk"))
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seeds", "0"], "seeds must be at least 1"),
        (["--episodes", "many"], "episodes must be a whole number"),
        (["--zeta", "0,1.5"], "zeta must be a number in [0, 1]"),
        (["--zeta", "0;0.1"], "zeta must be a number"),
        (["--set", "ridge=0"], "ridge must be above 0"),
        (["--set", "gama=1"], "Did you mean 'gamma'"),
        (["--set", "gamma"], "PARAMETER=VALUES"),
        (["--set", "no roundin.gamma=1"], "Did you mean 'no rounding'"),
        (["--agent", "Elanor"], "Did you mean 'Eleanor'"),
        (["--agent", "UCBVI", "--agent", "UCBVI"], "Two agents"),
        (["--option", "gap"], "key=value"),
        (["--shard", "4/3"], "at most 3"),
        (["--seeds", "1e9"], "past the limit"),
        (["missing.toml"], "missing.toml: No such file"),
    ],
)
def test_bad_input_ends_in_one_line_and_writes_nothing(command, flags, message):
    ending = command("sweep", *flags)
    assert message in ending.status
    assert "\n" not in ending.status
    assert os.listdir() == []


def test_a_sweep_too_large_for_the_disk_is_refused(command, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "of disk in out, and 1.0 kB is free" in command("sweep", *SMALL_FLAGS).status
    assert os.listdir() == []


def test_plot_redraws_from_a_results_file(command):
    shutil.copy(ROOT / "tests/data/results-v1.nc", "old.nc")
    assert command("plot", "old.nc").status == 0
    assert command("plot", "old.nc", "--kind", "final", "--x", "beta", "--out", "a.svg").status == 0
    phases = "--kind", "phases", "--zeta", "0.1", "--agent", "cert", "--out", "b.png"
    assert command("plot", "old.nc", *phases).status == 0
    assert sorted(os.listdir()) == ["a.svg", "b.png", "old.nc", "regret.pdf", "regret.png"]
    assert "no zeta 0.3" in command("plot", "old.nc", "--zeta", "0.3").status
    assert "Did you mean 'lsvi'" in command("plot", "old.nc", "--agent", "lsv").status
    assert "has no --x" in command("plot", "old.nc", "--x", "beta").status
    assert "not a results file" in command("plot", "regret.png").status
    assert "no results file" in command("plot").status


def test_list_shows_agents_families_and_parameters(command):
    shown = command("list").out
    assert all(f"\n{name}: " in shown for name in [*BUILT_IN, *FAMILIES])
    assert "λ, the regularisation (above 0)" in shown
    alone = command("list", "lsviucb").out
    assert "λ, the regularisation (above 0)" in alone
    assert not any(text in alone for text in ("RiverSwim", "Args:", "Attributes:", ">>>"))
    assert "Did you mean 'UCBVI'" in command("list", "UCBV").status


def test_a_users_agent_is_listed_and_slips_in_its_name_are_explained(command):
    assert "scale of the noise (at least 0)" in command("list", "tests.sweep_helpers:Greedy").out
    assert "write module:Class" in command("sweep", "--agent", "Greedy").status
    assert "Leave out .py" in command("sweep", "--agent", "tests.sweep_helpers.py:Greedy").status


def test_a_note_is_one_line_without_colours(capsys):
    cli._show_warning("\x1b[33mWARN: out\n of date\x1b[0m")
    assert capsys.readouterr().err == "Note: WARN: out of date\n"


def test_heavy_libraries_load_only_when_they_are_needed():
    code = (
        "import json, sys\n"
        "names = {'jax', 'xarray', 'pandas', 'matplotlib', 'scipy'}\n"
        "heavy = lambda: sorted(names & {*sys.modules})\n"
        "import jaxlinrl.cli\nfirst = heavy()\nimport jaxlinrl.config.experiment_files\n"
        "print(json.dumps([first, heavy()]))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, cwd=ROOT)
    assert json.loads(output.stdout) == [[], ["jax"]]
