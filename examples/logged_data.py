"""Learning from logged data

Pessimism costs a little on wide data and pays on narrow data, also when the policy is judged on a
world that has moved by ζ. The same kind of log gives an online agent a warm start. And in a bandit,
an agent can tell when it has seen enough.
"""

import jax
import matplotlib.pyplot as plt

import jaxlinrl as jl
from jaxlinrl.agents import LSVIUCB, PEVI, LinGapE, Offline, Warm


def main(seeds=256, episodes=2000):
    figure, axes = plt.subplots(2, 2, figsize=(9, 7.5), layout="constrained")
    family, sizes = jl.envs.RandomLinear(reward_noise=0.5), {"seeds": seeds, "episodes": episodes}

    # Each seed logs its own data at ζ = 0, and the policy is judged at each ζ.
    agents = {"PEVI": jl.grid(Offline(PEVI()), expert=[0.0, 0.95], beta=[0.0, 1.0])}
    offline = jl.sweep(agents, jl.envs.Transfer(family), zeta=[0, 0.1], **sizes)
    for ax, zeta in zip(axes[0], (0, 0.1), strict=True):
        at = offline.sel(zeta=zeta)
        jl.report.plot_regret(at, ax, of="suboptimality", statistic="mean", log=True)
        ax.set_title(f"learnt offline, and judged at ζ = {zeta}")

    mdp = family(jax.random.key(0), 0.0)
    log = jl.collect(None, mdp, jax.random.key(1), episodes=500)
    print("concentrability:", jl.analysis.coverage(mdp, log).concentrability)
    print("PEVI's suboptimality:", jl.suboptimality(mdp, jl.fit(PEVI(), mdp, log)))
    online = jl.sweep({"cold": LSVIUCB(), "warm": Warm(LSVIUCB(), log)}, mdp, **sizes)
    jl.report.plot_regret(online, axes[1, 0]).set_title("online, after 500 logged episodes")

    agents = {"LinGapE": jl.grid(LinGapE(reward_noise=0.1), epsilon=[0.05, 0.1, 0.2, 0.4])}
    best_arm = jl.sweep(agents, jl.envs.LinearBandit(contexts=1), **sizes)
    print(stops := jl.report.stopping(best_arm))
    jl.report.plot_final(best_arm, axes[1, 1], x="epsilon", of="stopping_time")
    axes[1, 1].set_title("pulls until it is sure")

    jl.report.save_figure(figure, "logged_data.png")
    return offline["suboptimality"], jl.report.summary(online)["mean"], stops


if __name__ == "__main__":
    main()
