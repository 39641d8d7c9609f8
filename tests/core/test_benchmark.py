import json
import subprocess
import sys

import numpy as np
import pytest

import jaxlinrl as jl
from bench import baseline
from bench.compare import LSVI, VARIANTS
from jaxlinrl.benchmark.agreement import compare
from jaxlinrl.benchmark.workload import resolve


def test_the_compiled_loop_computes_the_same_regret():
    agents, family = VARIANTS | LSVI, jl.envs.RandomLinear()
    ours = jl.sweep(agents, family, zeta=[0, 0.25], seeds=8, episodes=2000)
    theirs = baseline.prepare(agents, family, [0, 0.25], 8, 2000)()
    np.testing.assert_allclose(ours["regret"].isel(episode=-1), theirs, rtol=1e-9)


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


def test_the_command_checks_measures_and_does_not_overwrite(tmp_path):
    command = [sys.executable, "-m", "jaxlinrl.cli", "bench", "--agent", "Uniform", "--check"]
    command += ["--episodes", "50", "--seconds", "0", "--repeats", "2", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "bench.json").read_text())
    assert results["agreement"]["Uniform"]["equal_runs"] == 64
    rates = results["agents"]["Uniform"]["episodes_per_second"]
    assert 0 < rates["min"] <= rates["median"] <= rates["max"]
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 1
    assert "--overwrite" in again.stderr
