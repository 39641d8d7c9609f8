"""Results datasets made from given numbers."""

import numpy as np
import xarray as xr

RUN = ("agent", "zeta", "seed")
AWKWARD = ["=A1", "a/b", "_x", "$x_", "$a^$ & {b}|c", "[1]*%#~\\"]


def results(regret, episodes, agents=None, zetas=None, ok=True, last=None, **coordinates):
    """`regret` is `[agents, ζ, seeds, episodes]`; `coordinates` lie on `agent`."""
    regret, episodes = np.asarray(regret, float), np.asarray(episodes)
    shape = regret.shape[:3]
    agents = agents or [f"agent {index}" for index in range(shape[0])]
    if last is None:
        last = np.where(np.diff(regret, prepend=0) > 0, episodes, 0).max(-1)
    return xr.Dataset(
        {
            "regret": ((*RUN, "episode"), regret),
            "ok": (RUN, np.broadcast_to(ok, shape).copy()),
            "last_regret_episode": (RUN, np.broadcast_to(last, shape).copy()),
        },
        {
            "agent": agents,
            "zeta": np.arange(shape[1]) / 10 if zetas is None else zetas,
            "seed": np.arange(shape[2]),
            "episode": episodes,
        }
        | {name: ("agent", values) for name, values in ({"name": agents} | coordinates).items()},
    )


def random_results(shape=(3, 2, 9), **options):
    steps = np.random.default_rng(0).exponential(size=(*shape, 5))
    return results(steps.cumsum(-1), [1, 10, 20, 50, 100], **options)
