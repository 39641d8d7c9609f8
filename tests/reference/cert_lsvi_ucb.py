"""Cert-LSVI-UCB and Cert-LinUCB as the poster prints them: every sample stored, all refitted."""

import math
from collections import Counter

import numpy as np

from tests.reference.exact import at_least, first_best


def phase_limit(k, d):
    limit = 0
    while d * 4**limit < k:
        limit += 1
    return limit


def g(phase, d, horizon, delta):
    log = math.log2(16 * phase * d * horizon / delta)
    return 5 * (phase + 20 + math.ceil(math.log2(phase * d))) * d * horizon * math.sqrt(log)


def nearest_multiple(x, kappa):
    """Half to even, where a quotient within 1e-9 of a half is a half."""
    return kappa * np.rint(np.round(x / kappa, 9))


def cert_linucb(phi, w, inverse, gamma, limit, horizon, certify, margins=(3, 4), tests=None):
    """Returns V̂, π, l, f and the exit taken. `w`, `inverse` and `gamma` are keyed by phase.

    The list `tests` gets each phase that reaches line 11: l, its actions' Q, and V̂_l − V̌_l.
    """
    actions = list(range(len(phi)))
    lower, upper, policy = {0: 0.0}, {0: float(horizon)}, {}
    for l in range(1, limit + 2):  # noqa: E741
        q = {a: phi[a] @ w[l] for a in actions}
        policy[l] = first_best(q)
        policy.setdefault(0, policy[1])
        value = q[policy[l]]
        widths = {a: math.sqrt(max(phi[a] @ inverse[l] @ phi[a], 0)) for a in actions}
        new_lower = max(value - margins[0] * 2.0**-l, lower[l - 1])
        new_upper = min(value + margins[0] * 2.0**-l, upper[l - 1])
        if l > limit:
            return upper[l - 1], policy[l - 1], l, 1, "limit"
        if at_least(gamma[l] * max(widths.values()), 2.0**-l):
            return upper[l - 1], first_best(widths), l, 1, "uncertain"
        if tests is not None:
            tests.append((l, q, new_upper - new_lower))
        if certify and not at_least(new_upper, new_lower):
            return upper[l - 1], policy[l - 1], l, 0, "certificate"
        upper[l], lower[l] = new_upper, new_lower
        actions = [a for a in actions if at_least(q[a], value - margins[1] * 2.0**-l)]
    raise AssertionError("phase L + 1 always returns")


class CertLSVIUCB:
    def __init__(
        self,
        features,
        gamma,
        ridge,
        delta,
        certify,
        rounding,
        value_margin=3,
        action_margin=4,
        stage_cap=False,
    ):
        self.margins, self.stage_cap = (value_margin, action_margin), stage_cap
        self.phi = features
        self.H, self.S, _, self.d = features.shape
        self.ridge, self.certify, self.rounding = ridge, certify, rounding
        scale = gamma / g(1, self.d, self.H, delta)
        self.gamma = {phase: scale * g(phase, self.d, self.H, delta) for phase in range(1, 20)}
        self.samples = {(h, phase): [] for h in range(self.H) for phase in range(1, 20)}
        self.exits = Counter()

    def plan(self, k):
        """The policy [H, S] and values [H, S] of episode k."""
        limit = phase_limit(k, self.d)
        values, self.decisions, self.tests = np.zeros((self.H + 1, self.S)), {}, {}
        for h in reversed(range(self.H)):
            w, inverse = {}, {}
            for phase in range(1, limit + 2):
                gram, target = self.ridge * np.eye(self.d), np.zeros(self.d)
                for phi, reward, following in self.samples[h, phase]:
                    gram = gram + np.outer(phi, phi)
                    target = target + phi * (reward + values[h + 1, following])
                inverse[phase] = np.linalg.inv(gram)
                w[phase] = inverse[phase] @ target
                if self.rounding:
                    kappa = 0.01 * 2.0 ** (-4 * phase) / self.d
                    inverse[phase] = nearest_multiple(inverse[phase], kappa)
                    w[phase] = nearest_multiple(w[phase], kappa)
            for s in range(self.S):
                cap, tests = self.H - h * self.stage_cap, self.tests.setdefault((h, s), [])
                self.decisions[h, s] = cert_linucb(
                    self.phi[h, s],
                    w,
                    inverse,
                    self.gamma,
                    limit,
                    cap,
                    self.certify,
                    self.margins,
                    tests,
                )
                values[h, s] = self.decisions[h, s][0]
        policy = [[self.decisions[h, s][1] for s in range(self.S)] for h in range(self.H)]
        return np.array(policy), values

    def observe(self, states, actions, rewards):
        for h in range(self.H):
            _, _, phase, flag, exit_taken = self.decisions[h, states[h]]
            self.exits[exit_taken] += 1
            if flag:
                sample = self.phi[h, states[h], actions[h]], rewards[h], states[h + 1]
                self.samples[h, phase].append(sample)
