"""What cannot fit is refused before it is tried, by the limits that a job really has."""

import dataclasses
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import jaxlinrl as jl
from jaxlinrl._base import host
from jaxlinrl.sweeps.execution.placing import program_of
from jaxlinrl.sweeps.share import Share
from jaxlinrl.sweeps.spec.experiment import Experiment
from tests.sweep_helpers import Greedy, bandits, small

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
import jax, numpy as np, pytest, jaxlinrl as jl
from jaxlinrl.agents import LSVIUCB, Eleanor, Uniform
key, family = jax.random.key(0), jl.envs.RandomLinear()
with pytest.raises(jl.InputError, match="The history would need .* leave out record"):
    jl.simulate(LSVIUCB(), family(key, 0.0), key, 10**9, record=True)
with pytest.raises(jl.InputError, match="would need"):
    jl.sweep({"a": LSVIUCB()}, jl.envs.RiverSwim(horizon=10**8))
river = jl.envs.RiverSwim(horizon=10**8)(key, 0.0)
with pytest.raises(jl.InputError, match="would need"):
    jl.simulate(LSVIUCB(), river, key)
with pytest.raises(jl.InputError, match="would need"):
    jl.solve(river)
with pytest.raises(jl.InputError, match="starts must be at most"):
    jl.sweep({"a": Eleanor(starts=10**8)}, family)
with pytest.raises(jl.InputError, match="pairs for one sweep"):
    many = jl.grid(LSVIUCB(), beta=np.arange(10_000))
    jl.sweep({"a": many}, family, zeta=np.arange(1000) / 1000, seeds=1)
"""


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA to cover mapped memory")
def test_oversized_requests_are_refused_under_a_cap_of_2_gb():
    done = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


JOBS = {
    "version 2": (
        "0::/slurm/job_7/step_0",
        {
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/memory.max": "{bytes}",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/cpu.max": "150000 100000",
        },
    ),
    "version 1": (
        "4:memory:/slurm/job_7\n3:cpu,cpuacct:/slurm/job_7",
        {
            "memory/memory.limit_in_bytes": "9223372036854771712",
            "memory/slurm/job_7/memory.limit_in_bytes": "{bytes}",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
            "cpu/slurm/job_7/cpu.cfs_quota_us": "150000",
            "cpu/slurm/job_7/cpu.cfs_period_us": "100000",
        },
    ),
}


@pytest.mark.parametrize(("membership", "files"), JOBS.values(), ids=JOBS)
def test_a_jobs_own_control_group_limits_memory_and_cores(membership, files, tmp_path, monkeypatch):
    limit = host.psutil.Process().memory_info().rss + 10**9
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.format(bytes=limit) + "\n")
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host, "_limits", host._limits.__wrapped__)
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert host.usable_cores() == 2
    assert host.free_host_bytes() == pytest.approx(10**9, rel=0.2)
    with pytest.raises(jl.InputError, match="The results would need"):
        jl.sweep(**small(seeds=1_000_000))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sorting(Greedy):
    """Its state is small, but it sorts a million numbers as it plans."""

    def plan(self, problem, state, start, key):
        least = jnp.sort(jax.random.bits(key, (10**6,), jnp.uint32))[: problem.states]
        return (least % problem.actions).astype(jnp.int32)


@pytest.mark.slow
def test_a_budget_counts_what_an_agent_makes_as_it_plans(tmp_path, monkeypatch):
    sizes = {"zeta": None, "seeds": 1, "episodes": 10, "root_seed": 0, "at": None}
    experiment = Experiment({"a": Sorting()}, bandits, precision="float64", **sizes)
    needs = Share(experiment, None, 1, None).check_room([[range(1)]], None, False)
    assert needs.working > 4 * 10**6 > program_of(experiment.groups[0]).least_bytes(1)
    monkeypatch.setattr(host, "free_host_bytes", lambda: 10**6)
    for out, message in ((None, "The batches would need"), (tmp_path, "One run would need")):
        with pytest.raises(jl.InputError, match=message):
            jl.sweep({"a": Sorting()}, bandits, **sizes, batch_size=1, out=out)
    assert not list(tmp_path.iterdir())


def test_a_sweep_that_the_disk_cannot_hold_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(jl.InputError, match=r"of disk in .* make room"):
        jl.sweep(**small(), out=tmp_path / "out")
    assert not list(tmp_path.iterdir())
