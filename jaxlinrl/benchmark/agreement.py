"""Whether the default device computes the same regret as the CPU."""

from typing import TypedDict

import numpy as np

from jaxlinrl.benchmark.timing import in_new_process
from jaxlinrl.benchmark.workload import Workload, run

_SEEDS, _EPISODES = 64, 300


class Agreement(TypedDict):
    runs: int
    equal_runs: int
    agrees: bool


def _final_regret(workloads: list[Workload]) -> list[np.ndarray]:
    results = (run(*work.parts(), seeds=_SEEDS, episodes=_EPISODES) for work in workloads)
    return [data["regret"].where(data["ok"]).values[0, 0, :, -1] for data in results]


def compare(ours: np.ndarray, reference: np.ndarray) -> Agreement:
    """How many paired runs are equal to 1e-6, and whether the two agree.

    Rounding can tip a near-tie, after which two runs part for good. So they agree if most runs
    are equal, and the mean difference is within four standard errors of 0.
    """
    equal = np.isclose(ours, reference, rtol=1e-6, atol=1e-6)
    differences = np.where(equal, 0, ours - reference)
    unbiased = abs(differences.mean()) <= 4 * differences.std(ddof=1) / np.sqrt(len(ours))
    agrees = bool(unbiased and equal.mean() > 0.5)
    return {"runs": len(ours), "equal_runs": int(equal.sum()), "agrees": agrees}


def check(workloads: list[Workload], deadline: float | None = None) -> dict[str, Agreement]:
    """Each agent's agreement, in float64, between the default device and the CPU's native loop.

    On a host with only a CPU, this compares the side-by-side code that a GPU would run.
    """
    reference = in_new_process(_final_regret, workloads, deadline=deadline, JAX_PLATFORMS="cpu")
    ours = in_new_process(_final_regret, workloads, deadline=deadline, JAXLINRL_ONE_KERNEL="gpu")
    return dict(zip([work.agent for work in workloads], map(compare, ours, reference), strict=True))
