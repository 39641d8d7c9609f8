"""The papers' lemmas on an exact model, from a recorded run, with every regression done afresh.

Each function gives one lemma's least slack in every episode and stage, as `[K, H]`.
"""

import numpy as np


class Linear:
    """A model's tables, with its exact parameters and Q*."""

    def __init__(self, mdp):
        self.phi, self.r = np.asarray(mdp.features), np.asarray(mdp.rewards)
        self.p = np.asarray(mdp.dense_transitions())
        self.H, self.S, self.A, self.d = self.phi.shape
        self.q = np.zeros((self.H + 1, self.S, self.A))
        for h in reversed(range(self.H)):
            self.q[h] = self.backup(h, self.q[h + 1].max(1))

    def backup(self, h, values):
        return self.r[h] + self.p[h] @ values

    def true_weights(self, h, values):
        rows, targets = self.phi[h].reshape(-1, self.d), self.backup(h, values).ravel()
        weights = np.linalg.lstsq(rows, targets, rcond=None)[0]
        assert np.allclose(rows @ weights, targets, atol=1e-10), "the model is not linear"
        return weights

    def regression(self, history, k, h, ridge, values):
        """Λ and the fit to r + V(s'), before episode k."""
        rows = self.phi[h, history.states[: k - 1, h], history.actions[: k - 1, h]]
        gram = ridge * np.eye(self.d) + rows.T @ rows
        targets = history.rewards[: k - 1, h] + values[history.states[: k - 1, h + 1]]
        return gram, np.linalg.solve(gram, rows.T @ targets)


def coverage_and_optimism(model, history, ridge, radius, cap=np.inf):
    """For LSVI-UCB, or LinUCB, with the radius `radius(k)`."""
    slacks = np.zeros((2, len(history.actions), model.H))
    for k in range(1, len(history.actions) + 1):
        values = np.zeros(model.S)
        for h in reversed(range(model.H)):
            gram, fit = model.regression(history, k, h, ridge, values)
            error = fit - model.true_weights(h, values)
            squares = np.einsum("sad,de,sae->sa", model.phi[h], np.linalg.inv(gram), model.phi[h])
            q = np.minimum(model.phi[h] @ fit + radius(k) * np.sqrt(squares), cap)
            slacks[:, k - 1, h] = radius(k) - np.sqrt(error @ gram @ error), (q - model.q[h]).min()
            values = q.max(1)
    return slacks


def potential(model, history, ridge, constant):
    slacks = np.zeros(history.actions.shape)
    for h in range(model.H):
        gram, total = ridge * np.eye(model.d), 0.0
        for k, (s, a) in enumerate(zip(history.states[:, h], history.actions[:, h], strict=True)):
            phi = model.phi[h, s, a]
            total += min(1, phi @ np.linalg.solve(gram, phi))
            gram = gram + np.outer(phi, phi)
            slacks[k, h] = constant * np.linalg.slogdet(gram / ridge)[1] - total
    return slacks


def feasibility(model, history, ridge, radius):
    """θ*'s room in ELEANOR's ellipsoids."""
    slacks = np.zeros(history.actions.shape)
    for k, h in np.ndindex(slacks.shape):
        values = model.q[h + 1].max(1)
        gram, fit = model.regression(history, k + 1, h, ridge, values)
        offset = model.true_weights(h, values) - fit
        slacks[k, h] = radius(k + 1) - np.sqrt(offset @ gram @ offset)
    return slacks


def of_phases(model, history, agent):
    """Lemmas D.2, C.6 and C.8, for the transcription of Cert-LSVI-UCB."""
    slacks = np.full((3, *history.actions.shape), np.inf)
    for k, (states, actions, rewards) in enumerate(zip(*history[:3], strict=True)):
        policy, values = agent.plan(k + 1)
        assert actions.tolist() == [policy[h, s] for h, s in enumerate(states[:-1])]
        for h in range(model.H):
            size, error, certificate = slacks[:, k, h : h + 1]
            for phase, gamma in agent.gamma.items():
                bound = 16 * phase * 4**phase * gamma**2 * model.d
                size[0] = min(size[0], bound - len(agent.samples[h, phase]))
            true = model.backup(h, values[h + 1])
            for s in range(model.S):
                for phase, q, room in agent.tests[h, s]:
                    worst = max(abs(q[a] - true[s, a]) for a in q)
                    error[0] = min(error[0], 2 * 2.0**-phase - worst)
                    certificate[0] = min(certificate[0], room if s == states[h] else np.inf)
        agent.observe(states, actions, rewards)
    return slacks
