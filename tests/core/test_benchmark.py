import json
import os
import time
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import numpy as np
import psutil
import pytest
from typer.testing import CliRunner

import jaxlinrl as jl
from bench import cases, peers
from bench import compare as beside_peers
from bench.peers.inputs import successor_lists
from jaxlinrl.benchmark import agreement, timing, tuning
from jaxlinrl.benchmark.agreement import compare
from jaxlinrl.benchmark.timing import in_new_process, widen
from jaxlinrl.benchmark.workload import resolve
from jaxlinrl.cli import app
from jaxlinrl.envs.transitions import Dense, Sparse

GREEDY = "tests.sweep_helpers:Greedy"
PEER_AGENTS = {
    "lsvi": cases.LSVI,
    "cert": cases.CERT,
    "greedy": jl.agents.CertLSVIUCB(gamma=0.02),
    "wary": jl.agents.CertLSVIUCB(gamma=1.0),
    "no certificate": jl.agents.CertLSVIUCB(gamma=0.02, certify=False),
    "no rounding": jl.agents.CertLSVIUCB(rounding=False),
}


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("peer", "build", "zeta", "episodes"),
    [
        ("small", jl.envs.RandomLinear, 0.25, 2000),
        ("table", partial(cases.toy_text, "FrozenLake", 6), None, 1500),
        ("table", partial(jl.envs.DeepSea, 5), 0.0, 3000),
        ("table", partial(cases.random_table, 6, 3, 3, 4), None, 3000),
        ("dense", partial(cases.fixed_linear, 70, 3, 3, 6), None, 500),
    ],
    ids=["small", "lake", "deepsea", "random table", "dense"],
)
def test_peers_compute_the_same_regret(peer, build, zeta, episodes):
    model = build()
    ours = jl.sweep(PEER_AGENTS, model, zeta=zeta, seeds=4, episodes=episodes)["regret"]
    for name, agent in PEER_AGENTS.items():
        theirs = peers.prepare(peer, agent, model, 4, episodes, zeta)()
        np.testing.assert_allclose(ours.sel(agent=name)[0, :, -1], theirs, rtol=1e-9, err_msg=name)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_comparison_fills_its_row():
    case = cases.CASES["toy-lsvi"]._replace(seeds=4, episodes=100, peer_seeds=2)
    row = beside_peers.row("toy", case, beside_peers.compare(case, repeats=1))
    assert row.count("|") == beside_peers.HEADER.splitlines()[0].count("|")
    assert "| 4 × 100 |" in row
    assert "| 2/2 |" in row


def test_peers_list_only_possible_successors():
    table = np.array([[0, 0.25, 0.75], [0, 1, 0], [0.5, 0, 0.5]]).reshape(1, 1, 3, 1, 3)
    for transitions in Dense(table), Sparse(np.broadcast_to(np.arange(3), table.shape), table):
        successors, chances = map(np.squeeze, successor_lists(transitions))
        assert successors.tolist() == [[1, 2], [1, 0], [0, 2]]
        assert chances.tolist() == [[0.25, 0.75], [1, 0], [0.5, 0.5]]


def test_agreement_allows_a_few_parted_runs_but_no_bias():
    reference = np.linspace(10, 20, 64)
    parted = reference + np.repeat([3, -2, 0, 0, 0, 0, 0, 0], 8)
    assert compare(parted, reference) == {"runs": 64, "equal_runs": 48, "agrees": True}
    assert not compare(reference + np.repeat([1, 1, 1, 0, 0, 0, 0, 0], 8), reference)["agrees"]
    assert not compare(reference + np.tile([1, -1], 32), reference)["agrees"]
    assert not compare(np.append(reference[1:], np.nan), reference)["agrees"]


def test_bandit_agents_are_measured_on_a_bandit():
    workloads = resolve(["LSVIUCB", "LinUCB"], "RandomLinear", {})
    assert [work.sample().horizon for work in workloads] == [2, 1]
    with pytest.raises(jl.InputError, match="Did you mean 'LinUCB'"):
        resolve(["LinUBC"], "RandomLinear", {})


@pytest.mark.parametrize(
    ("latency", "rate", "fewest", "most"),
    [(0.7, 1e5, 2**18, 2**20), (0.0, 4e3, 2048, 8192), (0.0, 0.1, 2, 2), (9.0, 1e12, 2**20, 2**20)],
    ids=["gpu", "cpu", "slow", "never full"],
)
def test_runs_are_added_until_throughput_stops_rising(latency, rate, fewest, most):
    def timed(runs):
        return latency + runs / rate

    assert fewest <= widen(timed, 2, timed(2), duration=1.0) <= most
    assert widen(timed, 2, timed(2), duration=0) == 2


@pytest.mark.slow
def test_a_new_process_has_its_own_variables():
    assert in_new_process(os.getenv, "JAXLINRL_BLOCK", JAXLINRL_BLOCK="7") == "7"
    assert os.getenv("JAXLINRL_BLOCK") != "7"


def test_a_process_is_ended_at_its_deadline():
    def others():
        return {p.pid for p in psutil.Process().children() if "spawn_main" in str(p.cmdline())}

    before = others()
    with pytest.raises(TimeoutError):
        in_new_process(time.sleep, 3600, deadline=time.monotonic() + 0.5)
    assert others() <= before


def test_tuning_keeps_clear_gains_with_equal_results_and_says_what_it_skipped(monkeypatch):
    def device(_, work, episodes, precision, repeats, duration, runs, width, deadline, **variables):
        flags, block = variables.get("XLA_FLAGS", ""), variables.get("JAXLINRL_BLOCK")
        if "unroll" in flags:
            raise BrokenProcessPool("It aborted.")
        if block == "128":
            raise TimeoutError
        rate = {128: 2, 32: 2.04}.get(width, 1) * (3 if "WHILE" in flags else 1)
        rate *= {"16": 1.5, "8": 9}.get(block, 1) * (2 if precision == "float32" else 1)
        speed = dict.fromkeys(("median", "min", "max"), rate)
        regret = 7.0 if block == "8" else 5.0
        return {"runs": 1024, "episodes_per_second": speed, "ok_runs": 1024, "mean_regret": regret}

    monkeypatch.setattr(tuning, "in_new_process", device)
    monkeypatch.setenv("XLA_FLAGS", "--mine")
    machine = {"platform": "gpu", "threads": 2}
    record = tuning.tune(None, 9, "float64", 1, 0, machine, deadline=0).record()
    flags = "--mine --xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"
    assert record["best"] == {
        "name": "width 128, CUDA graphs with loops, block 16",
        "precision": "float64",
        "batch_size": 128,
        "variables": {"XLA_FLAGS": flags, "JAXLINRL_BLOCK": "16"},
    }
    assert record["gain"] == 9
    assert record["trials"][-1]["precision"] == "float32"
    assert record["skipped"] == {
        "width 128, CUDA graphs with unrolled loops": "it failed (It aborted)",
        "width 128, CUDA graphs with loops, block 128": "out of time",
    }


@pytest.fixture(params=["here", pytest.param("in processes", marks=pytest.mark.exhaustive)])
def bench(request, monkeypatch, tmp_path):
    """`jaxlinrl bench` on a trivial agent. Its `asked` lists the variables of each process."""

    def here(function, *arguments, deadline=None, **variables):
        return function(*arguments)

    def noted(function, *arguments, deadline=None, **variables):
        run.asked.append(variables)
        call = here if request.param == "here" else in_new_process
        return call(function, *arguments, deadline=deadline, **variables)

    def run(*flags):
        words = ["bench", "--agent", GREEDY, "--model", "tests.sweep_helpers:bandits", *flags]
        words += ["--episodes", "300", "--seconds", "0", "--out", str(tmp_path)]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout, json.loads((tmp_path / "bench.json").read_text())

    run.asked = []
    for module in (agreement, timing, tuning):
        monkeypatch.setattr(module, "in_new_process", noted)
    return run


@pytest.mark.slow
def test_the_command_checks_measures_and_does_not_overwrite(bench, tmp_path):
    _, results = bench("--check", "--repeats", "2")
    assert bench.asked[-3:] == [{"JAX_PLATFORMS": "cpu"}, {"JAXLINRL_ONE_KERNEL": "gpu"}, {}]
    assert results["agreement"][GREEDY]["equal_runs"] == 64
    rates = results["agents"][GREEDY]["episodes_per_second"]
    assert 0 < rates["min"] <= rates["median"] <= rates["max"]
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(jl.InputError, match="--overwrite"):
        bench()


@pytest.mark.slow
def test_the_command_tunes(bench):
    with pytest.raises(jl.InputError, match="give --agent once"):
        bench("--tune", "--agent", "UCBVI")
    printed, results = bench("--tune", "--repeats", "1")
    assert results["format_version"] == 1
    assert results["agreement"][GREEDY]["agrees"]
    trials, skipped = results["tuning"]["trials"], results["tuning"]["skipped"]
    assert results["agents"][GREEDY] == trials[0]["result"]
    assert not any("failed" in reason for reason in skipped.values())
    regrets = [trial["result"]["mean_regret"] for trial in trials]
    assert len(regrets) > 1
    np.testing.assert_allclose(regrets, regrets[0], rtol=1e-4)
    assert f"Best: {results['tuning']['best']['name']}" in printed
    assert "Skipped CUDA graphs: this device is not a GPU." in printed
