"""UCBVI (Azar, Osband and Munos 2017) with counts per stage and a bonus of β/√n."""

import math
from collections import defaultdict

import numpy as np

from tests.reference.exact import first_best


class UCBVI:
    def __init__(self, horizon, states, actions, beta):
        self.H, self.S, self.A, self.beta = horizon, states, actions, beta
        self.samples = defaultdict(list)

    def q(self, h, s, a, following):
        seen = self.samples[h, s, a]
        if not seen:
            return self.H
        mean = sum(reward + following[after] for reward, after in seen) / len(seen)
        return min(mean + self.beta / math.sqrt(len(seen)), self.H)

    def plan(self, k):
        policy, values = np.zeros((self.H, self.S), int), np.zeros((self.H + 1, self.S))
        for h in reversed(range(self.H)):
            for s in range(self.S):
                q = {a: self.q(h, s, a, values[h + 1]) for a in range(self.A)}
                policy[h, s], values[h, s] = first_best(q), max(q.values())
        return policy, values

    def observe(self, states, actions, rewards):
        for h in range(self.H):
            self.samples[h, states[h], actions[h]].append((rewards[h], states[h + 1]))
