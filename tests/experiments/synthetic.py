"""Made-up results for each experiment, with knobs that move its claims either way.

With no arguments, every claim is supported.
"""

import itertools
import json

import numpy as np

from tests.report.results import RUN, results

SEEDS = 40
EPISODES = np.array([1, 100, 500, 1000])
LUCK = np.linspace(0.9, 1.1, SEEDS)
SWING = np.resize([-1.0, 1.0], SEEDS)
"""Adds nothing to a mean, and widens its interval."""


def sweep(final, agents, zetas=(0.0,), power=0.5, model=None, **options):
    """Regret ∝ k^power. `final` and `power` broadcast to `[agents, ζ, seeds]`."""
    shape = len(agents), len(zetas), SEEDS
    final, power = (np.broadcast_to(each, shape)[..., None] for each in (final * LUCK, power))
    data = results(final * (EPISODES / 1000) ** power, EPISODES, agents, list(zetas), **options)
    sizes = {"horizon": 2, "dim": 4} | (model or {})
    return data.assign_attrs(settings=json.dumps({"model": {"parameters": {}, "sizes": sizes}}))


def each_agent(*values):
    return np.stack([np.broadcast_to(value, (1, SEEDS)) for value in values])


def stopping(share):
    """Powers under which this share of the seeds has stopped."""
    return np.where(np.arange(SEEDS) < share * SEEDS, 0, 0.1)


def poster(default=0.8, theory=0.8, unrounded=1.0):
    agents = ["Cert-LSVI-UCB", "no certificate", "no rounding"]
    return {
        name: sweep(each_agent(ratio, 1, ratio * unrounded), agents, np.arange(6) / 20)
        for name, ratio in {"default": default, "theory": theory}.items()
    }


def constant_regret(cert=1.0, lsvi=1.0, growth=0.1, slope=3.0, plateaus=1.0):
    agents = ["Cert-LSVI-UCB", "anytime LSVI-UCB"]
    base = {"gap": 0.2, "dim": 8, "horizon": 2}

    def scaling(final, **sizes):
        return sweep(final, ["cert"], power=stopping(plateaus), model=base | sizes)

    return {
        "table-unisoft": sweep(1, agents, power=each_agent(0, stopping(lsvi))),
        "table-plain": sweep(1, agents, power=each_agent(stopping(cert), growth)),
        "scaling-base": scaling(100),
        "scaling-gap-0.1": scaling(200, gap=0.1),
        "scaling-dim-16": scaling(100 * 2**slope, dim=16),
        "scaling-horizon-4": scaling(400, horizon=4),
    }


def gap_map(inside=1.0, outside=0.0, measured=1.0):
    """The line is at ζ = Δ/8: the first ζ lies under it, and the second if `measured` is 2."""
    found = {}
    for gap in (0.2, 0.3):
        power = np.stack([stopping(inside), stopping(0), stopping(outside)])
        data = sweep(1, ["cert"], (0.01, 0.04, 0.16), power, {"gap": gap})
        found[f"gap-{gap}"] = data.assign(gap=(RUN, np.full(data["ok"].shape, gap * measured)))
    return found


def certificate(helps=0.9, hurts=1.1, tuned=0.9):
    """In the search, gamma 0.1 gains most at ζ = 1 and gamma 0.3 loses most there."""
    found, zetas = {}, np.array([0.1, 0.25, 0.5, 1])
    for kind, strength in {"rewards": 0.3, "transitions": 0.0, "both": 0.01}.items():
        effect = strength * zetas[:, None] * np.ones(SEEDS)
        final = np.stack([2 - 2 * effect, 2 + 0 * effect, 1 + effect, 1 + 0 * effect])
        found[f"search-{kind}"] = sweep(
            final,
            list("abcd"),
            zetas,
            model={"misspecify": kind},
            gamma=[0.1, 0.1, 0.3, 0.3],
            ridge=[1.0] * 4,
            certify=[1, 0, 1, 0],
        )
    ratios = {"helps": helps, "hurts": hurts, "tuned": tuned}
    for (kind, ratio), rank in itertools.product(ratios.items(), (1, 2)):
        found[f"{kind}-{rank}"] = sweep(
            each_agent(ratio if rank == 2 else 1, 1),
            ["with", "without"],
            model={"misspecify": "both"},
            gamma=[0.1, 0.1],
            ridge=[1.0, 1.0],
            certify=[1, 0],
        )
    return found


def eleanor(default=0.5, theory=0.5, rate=2.0, chain=1.0):
    """The bound on the extra regret per episode is H·√d·I = 4·I."""
    zetas = np.array([0, 0.05, 0.1])
    data = sweep(10, ["ELEANOR"], zetas, default)
    extra = zetas[:, None, None] * np.broadcast_to(rate, SEEDS)[:, None] * EPISODES
    data["regret"] += extra[None]
    names = ["ELEANOR", "ELEANOR", "LSVI-UCB", "LSVI-UCB"]
    return {
        "default": data,
        "theory": sweep(100, ["ELEANOR"], power=theory),
        "chain": sweep(each_agent(9, chain, 1, 9), list("abcd"), name=names),
    }


def linucb(locked=1.0, control=0.0, ball=1.2, needle=1.2, combined=1.2, random=0.5):
    """`ball`, `needle` and `combined` are multiples of the bounds, worked out here for K = 1000."""
    pair = ["corrected", "uncorrected"]
    rare, bad = sweep(1, pair, (0, 0.3)), np.zeros((2, 2, SEEDS))
    bad[1] = stopping(control) == 0, stopping(locked) == 0
    needles = sweep(needle * 100, ["a"], (0.1, 0.2))
    return {
        "rare": rare.assign(final_suboptimality=(RUN, bad)),
        "random": sweep(each_agent(random, 1), pair, (0.3,)),
        "ball-1000": sweep(ball * 4.564, ["a"]),
        "needle": needles.assign(gap=(RUN, np.full((1, 2, SEEDS), 0.2))),
        "combined": sweep(combined * (1.614 + 62.5), ["a"], model={"ball_dim": 4}),
    }


def ranking(second=2.0):
    """Agent a wins the first problem, and has regret `second` against b's 1 in the other."""
    return {
        "one": sweep(each_agent(1, 2, 9, 3), ["a", "b", "uniform", "bandits only"]),
        "two": sweep(each_agent(second, 1, 9), ["a", "b", "uniform"]),
    }
