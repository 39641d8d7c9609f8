"""The peer for many dense features: BLAS on one thread, for one factored model that all runs share.

LSVI-UCB keeps squared widths by rank one, with one product for all stages. Cert-LSVI-UCB replans on
events, and caches widths by phase: it refreshes those that got a sample when it next reads them,
and reads none while L = 0. Decisions are the compiled ones of the other peers.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy import ndarray as Array
from scipy.linalg import blas
from threadpoolctl import ThreadpoolController

from bench.peers import decisions, native
from bench.peers.decisions import ACTION, PHASE, ROWS, VALUE
from bench.peers.inputs import Cert, Lsvi, Runs, cumulative
from bench.peers.noise import CHUNK, draw_chunk
from jaxlinrl.envs.transitions import Factored

_be_greedy, _before_phases, _begin, _eliminate, _round_all = (
    native.compiled(helper.py_func)
    for helper in (
        decisions.be_greedy,
        decisions.before_phases,
        decisions.begin,
        decisions.eliminate,
        native.round_all,
    )
)


class _World:
    def __init__(self, runs: Runs) -> None:
        if not isinstance(runs.transitions, Factored) or runs.features.shape[:2] != (1, 1):
            raise ValueError("The dense peer needs one factored model, with one stage of features.")
        self.gaps, self.starts, self.features = runs.gaps[0], runs.starts[0], runs.features[0, 0]
        *stages, self.zeta = (part[0] for part in runs.transitions)
        self.rewards, self.mixture, self.anchors, self.jumps = (
            np.broadcast_to(part, (len(self.gaps), *part.shape[1:]))
            for part in (runs.rewards[0], *stages)
        )
        self.moves, self.states = cumulative(self.anchors), np.arange(len(self.starts))
        self.columns = self.features.T.reshape(runs.dim, -1).copy()
        self.rows = self.columns.T.copy()

    def noise(self, seed: Array, episodes: int) -> Iterator[Array]:
        chunk = np.empty((len(self.gaps), CHUNK))
        for played in range(0, episodes, CHUNK):
            draw_chunk(seed, played + 1, chunk)
            yield from chunk.T[: episodes - played]

    def losses(self, h: int, actions: Array, later: Array) -> Array:
        """V* − V^π in every state of a stage, from the next stage's."""
        chosen = h, self.states, actions
        linear = self.mixture[chosen] @ (self.anchors[h] @ later)
        return self.gaps[chosen] + (1 - self.zeta) * linear + self.zeta * later[self.jumps[chosen]]

    def play(self, policy: Array, uniforms: Array) -> Iterator[tuple[int, tuple]]:
        """Each stage's state, and its sample: φ, r and s'."""
        following = self.starts[:-1].searchsorted(uniforms[0], "right")
        for h in range(len(policy)):
            s, a = following, policy[h, following]
            if h < len(policy) - 1:
                sums = (1 - self.zeta) * (self.mixture[h, s, a] @ self.moves[h])
                sums[self.jumps[h, s, a] :] += self.zeta
                following = sums[:-1].searchsorted(uniforms[h + 1], "right")
            yield s, (self.features[s, a], self.rewards[h, s, a], following)


class _Fit:
    """A ridge regression on samples, with the cached widths of Cert-LSVI-UCB."""

    def __init__(self, world: _World, ridge: float, samples: list[tuple]) -> None:
        states, _, dim = world.features.shape
        self.moments, self.rewarded = np.zeros((states, dim)), np.zeros(dim)
        for sample in samples:
            self._count(*sample)
        rows = np.reshape([sample[0] for sample in samples], (-1, dim))
        self.inverse = np.linalg.inv(rows.T @ rows + ridge * np.eye(dim))
        self.cached: Array | None = None

    def _count(self, phi: Array, reward: float, following: int) -> None:
        self.moments[following] += phi
        self.rewarded += reward * phi

    def learn(self, phi: Array, reward: float, following: int) -> Array:
        """Add a sample, by Sherman–Morrison. Λ⁻¹ loses the result's outer product with itself."""
        self._count(phi, reward, following)
        shift = self.inverse @ phi
        shift /= np.sqrt(1 + shift @ phi)
        blas.dger(-1.0, shift, shift, a=self.inverse.T, overwrite_a=True)
        self.cached = None
        return shift

    def weights(self, values: Array) -> Array:
        return self.inverse @ (self.rewarded + values @ self.moments)

    def widths(self, rows: Array, step: float) -> Array:
        """‖φ‖ under the rounded inverse. Its triangle takes half of the arithmetic."""
        if self.cached is None:
            rounded = np.empty_like(self.inverse)
            _round_all(self.inverse.ravel(), step, rounded.ravel())
            rounded.flat[:: len(rounded) + 1] /= 2
            products = blas.dtrmm(2.0, rounded.T, rows.T).T
            self.cached = np.sqrt(np.maximum(np.vecdot(products, rows), 0))
        return self.cached


def _lsvi(world: _World, seed: Array, episodes: int, agent: Lsvi) -> float:
    (H, S, A), columns = world.gaps.shape, world.columns
    fits = [_Fit(world, agent.ridge, []) for _ in range(H)]
    squares = np.tile(np.square(columns).sum(0) / agent.ridge, (H, 1))
    policy, search, regret = np.zeros((H, S), int), np.zeros((ROWS, S)), 0.0
    for uniforms in world.noise(seed, episodes):
        search[VALUE], losses = 0, np.zeros(S)
        for h in reversed(range(H)):
            q = fits[h].weights(search[VALUE]) @ columns
            q += agent.beta * np.sqrt(np.maximum(squares[h], 0))
            _be_greedy(q.reshape(A, S), H, search)
            policy[h] = search[ACTION]
            losses = world.losses(h, policy[h], losses)
        states, samples = zip(*world.play(policy, uniforms), strict=True)
        regret += losses[states[0]]
        shifts = np.array([fit.learn(*sample) for fit, sample in zip(fits, samples, strict=True)])
        overlaps = shifts @ columns
        squares -= np.square(overlaps, out=overlaps)
    return regret


def _cert(world: _World, seed: Array, episodes: int, agent: Cert) -> float:
    (H, S, A), columns = world.gaps.shape, world.columns
    fits = [[_Fit(world, agent.ridge, [])] for _ in range(H)]
    waiting: list[list[tuple]] = [[] for _ in range(H)]
    (policy, joins), (values, losses) = np.full((2, H, S), -1), np.zeros((2, H + 1, S))
    search, penalty = np.zeros((ROWS, S)), np.zeros((A, S))
    limit, changed, regret = 0, H, 0.0
    for played, uniforms in enumerate(world.noise(seed, episodes)):
        if played == len(columns) * 4**limit:
            for h in range(H if limit else 0):
                fits[h].append(_Fit(world, agent.ridge, waiting[h]))
                waiting[h].clear()
            limit, changed = limit + 1, H
        switched = False
        for h in reversed(range(changed)):
            _begin(H, penalty, search)
            for p, fit in enumerate(fits[h]):
                w = fit.weights(values[h + 1])
                _round_all(w, agent.steps[p], w)
                q = (w @ columns).reshape(A, S)
                if limit == 0:
                    _before_phases(q, H, search)
                    break
                widths = fit.widths(world.rows, agent.steps[p]).reshape(A, S)
                if not _eliminate(q, widths, p, agent, penalty, search):
                    break
            switched = switched or (policy[h] != search[ACTION]).any()
            values[h], policy[h], joins[h] = search[VALUE], search[ACTION], search[PHASE]
            if switched:
                losses[h] = world.losses(h, policy[h], losses[h + 1])
        states, samples = zip(*world.play(policy, uniforms), strict=True)
        regret, changed = regret + losses[0, states[0]], 0
        for h, p in enumerate(joins[range(H), states]):
            if p == len(fits[h]):
                waiting[h].append(samples[h])
            elif p >= 0:
                fits[h][p].learn(*samples[h])
                changed = h + 1
    return regret


def prepare(runs: Runs, agent: Lsvi | Cert, episodes: int) -> Callable[[], Array]:
    world, loop = _World(runs), _cert if isinstance(agent, Cert) else _lsvi
    libraries = ThreadpoolController()

    def play() -> Array:
        with libraries.limit(limits=1):  # more threads would spend CPU time waiting
            return np.array([loop(world, seed, episodes, agent) for seed in runs.seeds])

    return play
