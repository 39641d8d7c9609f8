"""LinGapE (Xu, Honda and Sugiyama 2018), with the greedy choice of arm in the authors' code."""

import math

import numpy as np

from tests.reference.exact import at_least, first_best


class LinGapE:
    def __init__(self, arms, epsilon, delta, reward_noise, bound, ridge):
        self.arms, self.epsilon, self.delta = arms, epsilon, delta
        self.reward_noise, self.bound, self.ridge = reward_noise, bound, ridge
        self.gram, self.total = ridge * np.eye(arms.shape[1]), np.zeros(arms.shape[1])
        self.pulls = 0

    def decide(self):
        """The arm to play, the one to recommend, and whether it is done."""
        inverse = np.linalg.inv(self.gram)
        theta, volume = inverse @ self.total, np.linalg.det(self.gram / self.ridge)
        log = 2 * math.log(len(self.arms) ** 2 / self.delta * math.sqrt(volume))
        radius = self.reward_noise * math.sqrt(log) + math.sqrt(self.ridge) * self.bound
        i = first_best(dict(enumerate(self.arms @ theta)))
        apart = self.arms - self.arms[i]
        bounds = {j: y @ theta + radius * math.sqrt(y @ inverse @ y) for j, y in enumerate(apart)}
        if self.pulls < len(self.arms):
            return self.pulls, i, False
        if at_least(self.epsilon, max(bounds.values())):
            return i, i, True
        y = apart[first_best(bounds)]
        # How much each arm would take off ‖y‖², found by adding it.
        gains = [y @ (inverse - np.linalg.inv(self.gram + np.outer(x, x))) @ y for x in self.arms]
        return first_best(dict(enumerate(gains / max(gains)))), i, False

    def observe(self, arm, reward):
        self.gram = self.gram + np.outer(self.arms[arm], self.arms[arm])
        self.total, self.pulls = self.total + reward * self.arms[arm], self.pulls + 1
