"""Runs in rlberry's environment: MODEL.npz HORIZON EPISODES. Prints the seconds that it took."""

import sys
import time

import numpy as np
from rlberry.envs.finite_mdp import FiniteMDP
from rlberry_scool.agents.features import FeatureMap
from rlberry_scool.agents.linear import LSVIUCBAgent


class Table(FeatureMap):
    def __init__(self, features: np.ndarray) -> None:
        self.features, self.shape = features, features.shape[-1:]

    def map(self, observation: int, action: int) -> np.ndarray:
        return self.features[observation, action]


if __name__ == "__main__":
    model, horizon, episodes = np.load(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    states = len(model["r"])
    env = FiniteMDP(model["r"], model["P"], np.full(states, 1 / states))
    agent = LSVIUCBAgent(env, horizon, lambda env: Table(model["phi"]), gamma=1.0)
    start = time.perf_counter()
    agent.fit(episodes)
    print(time.perf_counter() - start)
