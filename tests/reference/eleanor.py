"""ELEANOR's program (Zanette et al. 2020, Definition 2) in NumPy, and two searches for its optimum.

Nothing is summarised: every fit is made again from the list of samples.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize


def theory_radius(k, dim, next_dim, *, horizon, episodes, delta, bound, noise=0.0):
    """Eq. 5 without its misspecification term, for λ = 1 and values within ±`bound`."""
    norm, next_norm = np.sqrt(dim), np.sqrt(next_dim)
    root_beta = 1 + np.sqrt(
        dim * np.log(1 + k / dim)
        + 2 * next_dim * np.log(1 + 4 * next_norm * np.sqrt(k))
        + 2 * np.log(2 * episodes * horizon / delta)
    )
    return (bound * (next_dim > 0) + noise) * root_beta + bound * norm


@dataclass
class Program:
    features: np.ndarray  # [H, S, A, d]
    states: np.ndarray  # [k - 1, H + 1]
    actions: np.ndarray  # [k - 1, H]
    rewards: np.ndarray  # [k - 1, H]
    start: int
    ridge: float
    radii: np.ndarray  # [H]
    ball: np.ndarray | None = None  # [H]
    box: float | None = None

    def __post_init__(self):
        self.horizon, _, _, self.dim = self.features.shape
        self.seen = [
            self.features[t, self.states[:, t], self.actions[:, t]] for t in range(self.horizon)
        ]
        self.grams = [x.T @ x + self.ridge * np.eye(self.dim) for x in self.seen]
        self.solvers = [np.linalg.solve(g, x.T) for g, x in zip(self.grams, self.seen, strict=True)]

    def fit(self, t, following):
        """θ̂_t, given θ̄_{t+1} (eq. 4)."""
        targets = self.rewards[:, t]
        if t + 1 < self.horizon:
            targets = targets + (self.features[t + 1] @ following).max(1)[self.states[:, t + 1]]
        return self.solvers[t] @ targets

    def weights(self, shifts):
        """θ̄ `[H, d]` for the perturbations ξ `[H, d]`."""
        theta = np.zeros((self.horizon + 1, self.dim))
        for t in reversed(range(self.horizon)):
            theta[t] = self.fit(t, theta[t + 1]) + shifts[t]
        return theta[:-1]

    def objective(self, theta):
        return (self.features[0, self.start] @ theta[0]).max()

    def plain_value(self):
        """The objective with no optimism."""
        return self.objective(self.weights(np.zeros((self.horizon, self.dim))))

    def distances(self, theta):
        """`[H]`, ‖θ̄_t − θ̂_t‖ in the norm of Σ_t."""
        shifts = [
            theta[t] - self.fit(t, theta[(t + 1) % self.horizon]) for t in range(self.horizon)
        ]
        return np.sqrt([xi @ gram @ xi for xi, gram in zip(shifts, self.grams, strict=True)])

    def outside_ellipsoids(self, theta):
        return max(0.0, (self.distances(theta) - self.radii).max())

    def outside_bounds(self, theta):
        excess = [0.0]
        if self.ball is not None:
            excess.append((np.linalg.norm(theta, axis=1) - self.ball).max())
        if self.box is not None:
            excess.append(np.abs(np.einsum("hsad,hd->hsa", self.features, theta)).max() - self.box)
        return max(excess)


def enumerate_tables(program):
    """The best objective without B_t over the perturbations that suit some table of actions."""
    p = program
    _, states, actions, _ = p.features.shape
    tables = np.array(list(itertools.product(range(actions), repeat=states)))
    slopes, shifts = p.features[0, p.start], []  # a row for each choice of actions so far
    for t in range(p.horizon):
        directions = np.linalg.solve(p.grams[t], slopes.T).T
        widths = np.sqrt((slopes * directions).sum(1, keepdims=True))
        shifts.append(p.radii[t] * directions / np.where(widths > 0, widths, 1))
        if t + 1 < p.horizon:
            masses = directions @ p.seen[t].T @ np.eye(states)[p.states[:, t + 1]]
            chosen = p.features[t + 1, range(states), tables]
            slopes = np.einsum("ns,msd->nmd", masses, chosen).reshape(-1, p.dim)
    values = np.zeros((len(slopes), states))
    for t in reversed(range(p.horizon)):
        fitted = (p.rewards[:, t] + values[:, p.states[:, t + 1]]) @ p.solvers[t].T
        theta = fitted + shifts[t].repeat(len(slopes) // len(shifts[t]), 0)
        values = np.einsum("sad,nd->nsa", p.features[t], theta).max(2)
    return values[:, p.start].max()


def search_with_scipy(program, rng, starts=30):
    """The best feasible objective that SLSQP finds from random starts, or None if it finds none."""
    p, size = program, program.horizon * program.dim
    roots = [np.linalg.inv(np.linalg.cholesky(gram)).T for gram in p.grams]
    last = {}

    def unroll(x):
        """θ̄ and its Jacobian `[H, d, Hd]`, where ξ_t = roots[t]·x_t."""
        if last.get("x") != x.tobytes():
            rows = x.reshape(p.horizon, p.dim)
            theta = p.weights([root @ row for root, row in zip(roots, rows, strict=True)])
            jacobian = np.zeros((p.horizon, p.dim, size))
            for t in reversed(range(p.horizon)):
                if t + 1 < p.horizon:
                    after = p.states[:, t + 1]
                    greedy = (p.features[t + 1] @ theta[t + 1]).argmax(1)[after]
                    jacobian[t] = p.solvers[t] @ p.features[t + 1, after, greedy] @ jacobian[t + 1]
                jacobian[t, :, t * p.dim : (t + 1) * p.dim] = roots[t]
            last.update(x=x.tobytes(), result=(theta, jacobian))
        return last["result"]

    def slacks(x):
        (theta, jacobian), rows = unroll(x), x.reshape(p.horizon, p.dim)
        values = [p.radii**2 - (rows**2).sum(1)]
        slopes = [-2 * np.eye(p.horizon).repeat(p.dim, 1) * x]
        if p.ball is not None:
            values.append(p.ball**2 - (theta**2).sum(1))
            slopes.append(-2 * np.einsum("hd,hdn->hn", theta, jacobian))
        if p.box is not None:
            flat = p.features.reshape(p.horizon, -1, p.dim)
            q, q_slopes = (flat @ theta[..., None]).ravel(), (flat @ jacobian).reshape(-1, size)
            values += [p.box - q, p.box + q]
            slopes += [-q_slopes, q_slopes]
        return np.concatenate(values), np.concatenate(slopes)

    objectives = []
    for number in range(starts):
        phi = p.features[0, p.start, number % p.features.shape[2]]
        guess = rng.normal(size=(p.horizon, p.dim))
        guess *= (rng.uniform() * p.radii / np.linalg.norm(guess, axis=1))[:, None]
        result = minimize(
            lambda x, phi=phi: (-phi @ unroll(x)[0][0], -phi @ unroll(x)[1][0]),
            guess.ravel(),
            jac=True,
            method="SLSQP",
            constraints={
                "type": "ineq",
                "fun": lambda x: slacks(x)[0],
                "jac": lambda x: slacks(x)[1],
            },
            options={"maxiter": 60, "ftol": 1e-9},
        )
        theta = unroll(result.x)[0]
        if max(p.outside_ellipsoids(theta), p.outside_bounds(theta)) <= 1e-6:
            objectives.append(p.objective(theta))
    return max(objectives, default=None)
