"""LinUCB (Zanette et al. 2020, Corollary 1) and DS-OFUL (Zhang, He, Fan and Gu 2023)."""

import math

import numpy as np

from tests.reference.exact import at_least, first_best


class LinUCB:
    """`radius(k)` is √α_k."""

    def __init__(self, features, ridge, radius):
        self.phi, self.ridge, self.radius = features[0], ridge, radius
        self.samples = []

    def inverse(self):
        outer = sum(np.outer(phi, phi) for phi, _ in self.samples)
        return np.linalg.inv(self.ridge * np.eye(self.phi.shape[-1]) + outer)

    def plan(self, k):
        inverse = self.inverse()
        theta = inverse @ sum((phi * r for phi, r in self.samples), np.zeros(len(inverse)))
        bounds = [
            {a: x @ theta + self.radius(k) * math.sqrt(x @ inverse @ x) for a, x in enumerate(arms)}
            for arms in self.phi
        ]
        values = [max(bound.values()) for bound in bounds]
        return np.array([[first_best(bound) for bound in bounds]]), np.array([values])

    def observe(self, states, actions, rewards):
        self.samples.append((self.phi[states[0], actions[0]], rewards[0]))


class DSOFUL(LinUCB):
    def __init__(self, features, ridge, beta, threshold):
        super().__init__(features, ridge, lambda k: beta)
        self.threshold = threshold

    def observe(self, states, actions, rewards):
        phi = self.phi[states[0], actions[0]]
        if at_least(math.sqrt(phi @ self.inverse() @ phi), self.threshold):
            self.samples.append((phi, rewards[0]))
