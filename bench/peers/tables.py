"""The peer for one-hot features: Numba, with counts and lists of successors.

A replan is a backward pass over every state, and a policy is judged on the true lists. LSVI-UCB
replans in every episode. Cert-LSVI-UCB replans only when a sample joins an open phase or L grows,
from the stage that changed, and judges from the last stage whose actions changed.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array

from bench.peers import decisions
from bench.peers.counts import Counts, back_up, clear, count, empty_counts, refit
from bench.peers.decisions import ACTION, PHASE, ROWS, VALUE, keep
from bench.peers.inputs import Cert, Lsvi, Runs, cumulative, successor_lists
from bench.peers.native import (
    aligned,
    compiled,
    fill,
    fixed,
    flat,
    inlined,
    own,
    round_all,
    to_grid,
    viewing,
)
from bench.peers.noise import CHUNK, draw, noise_of


@viewing
def _model(models: tuple, run: int, S: int, A: int, H: int, B: int) -> tuple:
    rewards, successors, chances, moves, gaps, starts = models
    lists = successors.shape[1], S, A, B
    return (
        fixed(own(rewards, run), (rewards.shape[1], S, A)),
        fixed(own(successors, run), lists),
        fixed(own(chances, run), lists),
        fixed(own(moves, run), lists),
        fixed(own(gaps, run), (H, S, A)),
        fixed(own(starts, run), (S,)),
    )


@inlined
def _judge(h: int, policy: Array, model: tuple, losses: Array) -> None:
    """V* − V^π in every state of a stage, from the next stage's."""
    successors, chances, gaps, later = (
        own(model[1], h),
        own(model[2], h),
        model[4][h],
        losses[h + 1],
    )
    for s in range(len(gaps)):
        a = policy[h, s]
        loss = gaps[s, a]
        for slot in range(chances.shape[2]):
            loss += chances[s, a, slot] * later[successors[s, a, slot]]
        losses[h, s] = loss


@inlined
def _move(h: int, s: int, a: int, model: tuple, uniforms: Array) -> int:
    if h == len(uniforms) - 1:
        return s
    return np.uint64(own(model[1], h)[s, a, draw(own(model[3], h)[s, a], uniforms[h + 1])])


@functools.cache
def _lsvi(S: int, A: int, H: int, B: int) -> Callable:
    @compiled
    def play(
        models: tuple, seeds: Array, K: int, agent: Lsvi, seen: Counts, work: tuple, regrets: Array
    ) -> None:
        bases, losses = fixed(work[0], (H, A * S)), fixed(work[1], (H + 1, S))
        policy, noise = fixed(work[2], (H, S)), fixed(work[3], (H, CHUNK))
        q, search = fixed(work[4], (A, S)), fixed(work[5], (ROWS, S))
        for run in range(len(seeds)):
            model = _model(models, run, S, A, H, B)
            rewards, starts, regret = model[0], model[5], 0.0
            clear(seen)
            fill(bases, agent.beta / np.sqrt(agent.ridge))
            for played in range(K):
                fill(search[VALUE], 0.0)
                switched = played == 0
                for h in range(H - 1, -1, -1):
                    back_up(seen, h, bases[h], search[VALUE], flat(q))
                    decisions.be_greedy(q, H, search)
                    switched |= keep(search, ACTION, policy[h])
                    if switched:
                        _judge(h, policy, model, losses)
                uniforms = noise_of(seeds[run], played, noise)
                s = draw(starts, uniforms[0])
                regret += losses[0, s]
                for h in range(H):
                    a = policy[h, s]
                    cell, t = np.int64(a) * S + np.int64(s), _move(h, s, a, model, uniforms)
                    count(seen, h, cell, t)
                    share, inverse = refit(seen, h, cell, agent.ridge)
                    bases[h, cell] = share * own(rewards, h)[s, a] + agent.beta * np.sqrt(inverse)
                    s = t
            regrets[run] = regret

    return play


@inlined
def _refresh(seen: Counts, fit: int, cell: int, reward: float, ridge: float, step: float) -> tuple:
    """A cell's fit to its reward, and its width under the rounded inverse."""
    share, inverse = refit(seen, fit, cell, ridge)
    return share * reward, np.sqrt(to_grid(inverse, step))


@functools.cache
def _cert(S: int, A: int, H: int, B: int) -> Callable:
    @compiled
    def play(
        models: tuple, seeds: Array, K: int, agent: Cert, seen: Counts, work: tuple, regrets: Array
    ) -> None:
        P, ridge, steps = len(agent.scales), agent.ridge, agent.steps
        bases, losses = fixed(work[0], (P * H, A * S)), fixed(work[1], (H + 1, S))
        policy, noise = fixed(work[2], (H, S)), fixed(work[3], (H, CHUNK))
        q, search = fixed(work[4], (A, S)), fixed(work[5], (ROWS, S))
        widths, penalty = fixed(work[6], (P * H, A * S)), fixed(work[7], (A, S))
        values, joins = fixed(work[8], (H + 1, S)), fixed(work[9], (H, S))
        for run in range(len(seeds)):
            model = _model(models, run, S, A, H, B)
            rewards, starts = model[0], model[5]
            clear(seen)
            fill(bases[:H], 0.0)
            limit, changed, regret = 0, H, 0.0
            for played in range(K):
                if played == A * S << 2 * limit:
                    for h in range(H):
                        fit = limit * H + h
                        for cell in range(A * S):
                            reward = own(rewards, h)[cell % S, cell // S]
                            new = _refresh(seen, fit, cell, reward, ridge, steps[limit])
                            bases[fit, cell], widths[fit, cell] = new
                    limit, changed = limit + 1, H
                switched = played == 0
                for h in range(changed - 1, -1, -1):
                    if limit:
                        decisions.begin(H, penalty, search)
                    for p in range(max(limit, 1)):
                        back_up(seen, p * H + h, bases[p * H + h], values[h + 1], flat(q))
                        round_all(flat(q), steps[p], flat(q))
                        cached = fixed(widths[p * H + h], (A, S))
                        if limit == 0:
                            decisions.before_phases(q, H, search)
                        elif not decisions.eliminate(q, cached, p, agent, penalty, search):
                            break
                    keep(search, VALUE, values[h])
                    keep(search, PHASE, joins[h])
                    switched |= keep(search, ACTION, policy[h])
                    if switched:
                        _judge(h, policy, model, losses)
                uniforms = noise_of(seeds[run], played, noise)
                s, changed = draw(starts, uniforms[0]), 0
                regret += losses[0, s]
                for h in range(H):
                    a, p = policy[h, s], joins[h, s]
                    cell, t = np.int64(a) * S + np.int64(s), _move(h, s, a, model, uniforms)
                    if 0 <= p < P:
                        count(seen, p * H + h, cell, t)
                    if 0 <= p < max(limit, 1):
                        fit, changed = p * H + h, h + 1
                        new = _refresh(seen, fit, cell, own(rewards, h)[s, a], ridge, steps[p])
                        bases[fit, cell], widths[fit, cell] = new
                    s = t
            regrets[run] = regret

    return play


def prepare(runs: Runs, agent: Lsvi | Cert, episodes: int) -> Callable[[], Array]:
    _, H, S, A = runs.gaps.shape
    if runs.dim != S * A:
        raise ValueError("The peer for tables needs a feature for each state-action.")
    successors, chances = successor_lists(runs.transitions)
    models = runs.rewards, successors, chances, cumulative(chances), runs.gaps, runs.starts
    B, fits = chances.shape[-1], H * (len(agent.scales) if isinstance(agent, Cert) else 1)
    seen = empty_counts(fits, A * S, min(episodes, A * S * B))
    work = aligned((fits, A, S)), aligned((H + 1, S)), aligned((H, S), np.uint32)
    work += aligned((H, CHUNK)), aligned((A, S)), aligned((ROWS, S))
    if isinstance(agent, Cert):
        work += aligned((fits, A, S)), aligned((A, S))
        work += aligned((H + 1, S)), aligned((H, S), np.int32)
    loop = (_cert if isinstance(agent, Cert) else _lsvi)(S, A, H, B)

    def play() -> Array:
        regrets = np.empty(len(runs.seeds))
        loop(models, runs.seeds, episodes, agent, seen, work, regrets)
        return regrets

    return play
