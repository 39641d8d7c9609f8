"""An agent of your own

This LSVI-UCB keeps each plan until the number of episodes has grown by a set share. How much regret
does it pay for changing its policy less often? It has the protocol's four methods.
"""

import dataclasses

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxlinrl as jl


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Patient(jl.agents.Agent):
    growth: float = jl.agents.parameter(0.1, "share by which k grows between plans", at_least=0)

    learner = jl.agents.LSVIUCB()

    def init(self, problem):
        empty = self.learner.init(problem)
        return {"known": empty, "planned": empty, "renewal": jnp.int32(1)}

    def plan(self, problem, state, start, key):
        return self.learner.plan(problem, state["planned"], start, key)

    def act(self, problem, plan, stage, s):
        return self.learner.act(problem, plan, stage, s)

    def update(self, problem, state, plan, episode):
        known, k = self.learner.update(problem, state["known"], plan, episode), episode.number
        wait = jnp.int32(jnp.float32(self.growth) * jnp.float32(k))
        renewed = {"known": known, "planned": known, "renewal": k + wait + 1}
        due = k == state["renewal"]
        return jax.tree.map(lambda a, b: jnp.where(due, a, b), renewed, state | {"known": known})


def main(seeds=64, episodes=2000):
    agents = {"patient": jl.grid(Patient(), growth=[0.01, 0.03, 0.1, 0.3, 1.0])}
    family = jl.envs.RandomLinear()
    data = jl.sweep(agents, family, zeta=[0, 0.1], seeds=seeds, episodes=episodes, switches=True)

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
    jl.report.plot_final(data, left, x="growth")
    jl.report.plot_final(data, right, x="growth", of="policy_switches")
    jl.report.save_figure(figure, "own_agent.png")
    return data


if __name__ == "__main__":
    main()
