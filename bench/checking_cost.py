"""What checking one inequality costs, beside the same sweep replanned in every episode.

From the repository's root:

    python -m bench.checking_cost [CASE ...]
"""

import dataclasses
import sys
import time

import jax

import jaxlinrl as jl
from examples.own_inequality import Hopeful, regret_within_bonuses
from jaxlinrl import agents, envs, lemmas
from jaxlinrl.regressions import Policy, Regression
from jaxlinrl.simulation.step import Step
from jaxlinrl.sweeps.spec.settings import ModelEntry

K, REPEATS = 10_000, 3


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
    return 10 * (step.model.dim * step.number) ** 0.5 - total


LARGER = envs.RandomLinear(states=40, actions=5, horizon=10, dim=32)
LINEAR = [above, widths_sum, lemmas.optimism, lemmas.potential, lemmas.coverage]
PHASED = [above, lemmas.phase_size, lemmas.value_error, lemmas.certificate]
# The agent, the model, the seeds and the inequalities.
CASES = {
    "own": (Hopeful(), envs.RandomLinear(), 512, [regret_within_bonuses]),
    "LSVI-UCB": (agents.LSVIUCB(), envs.RandomLinear(), 512, LINEAR),
    "LSVI-UCB, d = 32": (agents.LSVIUCB(), LARGER, 2, LINEAR),
    "LinUCB": (agents.LinUCB(), envs.LinearBandit(), 256, [*LINEAR, lemmas.start_optimism]),
    "Cert-LSVI-UCB": (agents.CertLSVIUCB(), envs.RandomLinear(), 128, PHASED),
    "ELEANOR": (agents.Eleanor(), envs.RandomLinear(), 4, [lemmas.feasibility]),
}


def seconds(agent: agents.Agent, model: ModelEntry, seeds: int, inequality: object) -> float:
    """The least CPU time of a sweep that has been compiled."""
    times = []
    for _ in range(REPEATS + 1):
        began = time.process_time()
        jl.sweep({"agent": agent}, model, seeds=seeds, episodes=K, inequalities=inequality)
        times.append(time.process_time() - began)
    return min(times[1:])


def main() -> None:
    for name in sys.argv[1:] or CASES:
        agent, model, seeds, inequalities = CASES[name]
        replanned = Replanned() if isinstance(agent, agents.CertLSVIUCB) else agent
        plain = seconds(replanned, model, seeds, None)
        print(f"{name}: {plain / seeds / K * 1e6:.3g} µs an episode", flush=True)
        for each in inequalities:
            ratio = seconds(agent, model, seeds, each) / plain
            print(f"  {each.__name__:21} {ratio:.2f} times", flush=True)


if __name__ == "__main__":
    main()
