"""An inequality of your own

Here is an optimistic agent whose bonus is c times a width. Does its regret stay within twice the
sum of the bonuses that it met, as the usual proof has it? Only where c is large.
"""

import dataclasses

import jax

import jaxlinrl as jl


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hopeful(jl.agents.RegressionAgent):
    c: float = 1.0

    def design(self, problem):
        return jl.regressions.Design(ridge=0.1, scales=self.c)

    def rule(self, problem, episode):
        return jl.regressions.Optimistic(self.c)


def regret_within_bonuses(step):
    bonuses = step.agent["radius"] * step.along(step.agent["widths"])
    return step.at_most(step.total(step.regret), 2 * step.total(bonuses.sum()))


def main(seeds=256, episodes=2000):
    agents = {"hopeful": jl.grid(Hopeful(), c=[0.1, 0.3, 1.0])}
    claims = [regret_within_bonuses, jl.lemmas.optimism]
    checked = jl.verify(agents, jl.envs.RandomLinear(), claims, seeds=seeds, episodes=episodes)
    print(jl.report.breaks(checked)[["inequality", "agent", "broken", "verdict", "tightness"]])
    jl.report.save_figure(jl.report.breaks_figure(checked), "own_inequality.png")
    return checked


if __name__ == "__main__":
    main()
