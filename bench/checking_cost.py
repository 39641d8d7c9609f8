"""What checking one inequality costs, beside the same sweep replanned in every episode.

From the repository's root:

    python -m bench.checking_cost [CASE ...]
"""

import dataclasses
import sys
import time

import jax

import jaxlinrl as jl
from jaxlinrl import agents, envs, lemmas
from jaxlinrl.regressions import Policy, Regression
from jaxlinrl.simulation.step import Step

REPEATS = 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Replanned(agents.CertLSVIUCB):
    """It keeps no plan, and so makes a whole one in every episode."""

    def init(self, problem: agents.Problem) -> Regression:
        return dataclasses.replace(super().init(problem), memo=None)

    def update(
        self, problem: agents.Problem, state: Regression, plan: Policy, episode: agents.Episode
    ) -> Regression:
        return state.add(problem, episode, plan)


def above(step: Step) -> jax.Array:
    return step.agent["q"] - step.optimal.q


def widths_sum(step: Step) -> jax.Array:
    total = step.total(step.along(step.agent["widths"]))
    return 10 * (step.model.dim * step.number.astype(float)) ** 0.5 - total


LARGER = envs.RandomLinear(states=40, actions=5, horizon=10, dim=32)
LINEAR = [above, widths_sum, lemmas.optimism, lemmas.potential, lemmas.coverage]
PHASED = [above, lemmas.phase_size, lemmas.value_error, lemmas.certificate]
# The agent, the model, the seeds and the inequalities.
CASES = {
    "LSVI-UCB": (agents.LSVIUCB(), envs.RandomLinear(), 512, LINEAR),
    "LSVI-UCB, d = 32": (agents.LSVIUCB(), LARGER, 4, LINEAR),
    "LinUCB": (agents.LinUCB(), envs.LinearBandit(), 512, [*LINEAR, lemmas.start_optimism]),
    "Cert-LSVI-UCB": (Replanned(), envs.RandomLinear(), 128, PHASED),
    "ELEANOR": (agents.Eleanor(), envs.RandomLinear(), 8, [lemmas.feasibility]),
}


def seconds(agent: agents.Agent, model: envs.Family, seeds: int, inequality: object) -> float:
    """The least CPU time of a sweep that has been compiled."""
    times = []
    for _ in range(REPEATS + 1):
        began = time.process_time()
        jl.sweep({"agent": agent}, model, seeds=seeds, inequalities=inequality)
        times.append(time.process_time() - began)
    return min(times[1:])


def main() -> None:
    for name in sys.argv[1:] or CASES:
        *case, inequalities = CASES[name]
        plain = seconds(*case, None)
        print(f"{name}: {plain / case[2] / 2000 * 1e6:.3g} µs an episode", flush=True)
        for each in inequalities:
            print(f"  {each.__name__:15} {seconds(*case, each) / plain:.2f} times", flush=True)


if __name__ == "__main__":
    main()
