"""A model from your own arrays

A machine is good, worn or broken, and each day we run it or repair it. The features cannot tell
worn from broken. What does that cost an agent that trusts them, beside one that ignores them?
"""

import matplotlib.pyplot as plt
import numpy as np

import jaxlinrl as jl


def main(seeds=64, episodes=5000):
    running = [[0.7, 0.3, 0.0], [0.0, 0.6, 0.4], [0.0, 0.0, 1.0]]
    repairing = [[1.0, 0.0, 0.0]] * 3
    transitions = np.stack([running, repairing], axis=1)  # [S, A, S]
    rewards = [[1.0, 0.1], [0.6, 0.1], [0.0, 0.1]]  # [S, A]
    features = jl.envs.aggregated_features(groups=[0, 1, 1], actions=2)  # [S, A, d]
    machine = jl.envs.from_arrays(features, transitions, rewards, horizon=4)
    print(jl.analysis.describe(machine))  # its gap, its ζ, and which guarantees apply

    agents = {
        "LSVI-UCB": jl.grid(jl.agents.LSVIUCB(), beta=[0.0, 0.3, 1.0, 3.0, 10.0]),
        "tabular UCBVI": jl.grid(jl.agents.UCBVI(), beta=[0.0, 0.3, 1.0, 3.0, 10.0]),
    }
    data = jl.sweep(agents, machine, seeds=seeds, episodes=episodes)
    best = jl.report.tuned(data)  # chosen on half of the seeds, and reported on the others

    table = jl.report.summary(best)
    print(table[["agent", "not_ok", "mean", "low", "high"]].round(1))
    figure, axes = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
    jl.report.plot_regret(best, axes)
    jl.report.save_figure(figure, "own_arrays.png")
    return table


if __name__ == "__main__":
    main()
