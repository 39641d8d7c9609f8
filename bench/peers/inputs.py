"""What a peer gets free: a sweep's solved models, its runs' seeds, and the agent's constants."""

from typing import Any, NamedTuple

import jax
import numpy as np
from numpy import ndarray as Array

import jaxlinrl as jl
from bench.peers.native import TIE
from jaxlinrl.envs.transitions import Dense, Factored, Sparse


class Runs(NamedTuple):
    """R runs on M models, where M is R, or 1 if they share one. T is the horizon, or 1."""

    seeds: Array
    """`[R, 2]` uint32, for Threefry."""
    rewards: Array
    """`[M, T, S, A]`."""
    gaps: Array
    """`[M, H, S, A]`, V* − Q*."""
    starts: Array
    """`[M, S]` cumulative probabilities."""
    transitions: Any
    """The models' kernels, stacked."""
    features: Array | None
    """`[M, T, S, A, d]`."""
    dim: int


class Lsvi(NamedTuple):
    ridge: float
    beta: float


class Cert(NamedTuple):
    ridge: float
    scales: Array
    """`[P]`, γ_l for each phase that opens."""
    steps: Array
    """`[P]`, κ_l, or 0 without rounding."""
    certify: bool


def cumulative(probabilities: Array) -> Array:
    sums = probabilities.cumsum(-1)
    return sums / sums[..., -1:]


def _without_repeats(stages: Array) -> Array:
    return np.array(stages[:, :1] if (stages == stages[:, :1]).all() else stages, order="C")


def draw_runs(model: Any, zeta: float, seeds: int, with_features: bool) -> Runs:
    """The runs that `sweep` plays on a fixed model or a family, in float64."""

    def noise_seed(run_key: jax.Array) -> jax.Array:
        return jax.random.bits(jax.random.split(run_key)[0], (2,), np.uint32)

    def parts(mdp: jl.MDP) -> tuple:
        if mdp.noisy or len(mdp.initial) > 1:
            raise ValueError("Peers need rewards without noise, and one start distribution.")
        features = mdp.features if with_features else None
        return mdp.rewards, jl.solve(mdp).q, mdp.initial[0], mdp.transitions, features, mdp.dim

    with jax.enable_x64(True):
        numbers = np.arange(seeds, dtype=np.uint32)
        model_keys, run_keys = jax.vmap(lambda seed: jl.run_keys(0, seed))(numbers)
        words = np.array(jax.vmap(noise_seed)(run_keys))
        if isinstance(model, jl.MDP):
            drawn = jax.tree.map(lambda leaf: np.asarray(leaf)[None], parts(model))
        else:
            draw = jax.jit(jax.vmap(lambda key: parts(model(key, zeta))))
            drawn = jax.tree.map(np.asarray, draw(model_keys))
    rewards, q, initial, transitions, features, dims = drawn
    best = q.max(-1, keepdims=True)
    gaps = np.where(q >= best - TIE * np.maximum(1, np.abs(best)), 0, best - q)
    features = _without_repeats(features) if with_features else None
    rewards, starts = _without_repeats(rewards), cumulative(initial)
    return Runs(words, rewards, gaps, starts, transitions, features, int(dims[0]))


def constants_of(agent: Any, runs: Runs, episodes: int) -> Lsvi | Cert:
    if isinstance(agent, jl.agents.LSVIUCB) and not agent.growing:
        return Lsvi(float(agent.ridge), float(agent.beta))
    if not isinstance(agent, jl.agents.CertLSVIUCB):
        raise ValueError(f"Peers play CertLSVIUCB, and LSVIUCB with a fixed β, not {agent}.")
    horizon, dim = runs.gaps.shape[1], runs.dim
    phase = np.arange(1, 2 + sum(dim * 4**limit < episodes for limit in range(1, 16)))
    logs = np.log2(16 * phase * dim * horizon / agent.delta)
    scales = (phase + 20 + np.ceil(np.log2(phase * dim))) * np.sqrt(logs)
    steps = agent.rounding * 0.01 * 16.0**-phase / dim
    return Cert(float(agent.ridge), agent.gamma * (scales / scales[0]), steps, bool(agent.certify))


def written_out(transitions: Dense | Sparse | Factored) -> Array:
    """`[M, T, S, A, S]` probabilities, for small models."""
    if isinstance(transitions, Dense):
        return np.array(transitions.probabilities)
    if isinstance(transitions, Sparse):
        hits = transitions.successors[..., None] == np.arange(transitions.successors.shape[2])
        return (transitions.probabilities[..., None] * hits).sum(-2)
    zeta = transitions.zeta.reshape(-1, 1, 1, 1, 1)
    jumps = transitions.jumps[..., None] == np.arange(transitions.anchors.shape[-1])
    return (1 - zeta) * (transitions.mixture @ transitions.anchors[:, :, None]) + zeta * jumps


def successor_lists(transitions: Dense | Sparse | Factored) -> tuple[Array, Array]:
    """States and their probabilities `[M, T, S, A, B]`, with B as small as it can be."""
    listed = isinstance(transitions, Sparse)
    table = transitions.probabilities if listed else written_out(transitions)
    *cell, column = places = np.nonzero(table)
    rows = np.ravel_multi_index(cell, table.shape[:-1])
    slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = (*table.shape[:-1], slots.max() + 1)
    successors, probabilities = np.zeros(shape, np.uint32), np.zeros(shape)
    successors[(*cell, slots)] = transitions.successors[places] if listed else column
    probabilities[(*cell, slots)] = table[places]
    return successors, probabilities
