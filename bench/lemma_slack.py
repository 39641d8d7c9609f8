"""How loose each lemma is on the default models, and what Cert-LSVI-UCB's constants cost it.

From the repository's root:

    python -m bench.lemma_slack [lemmas] [constants]
"""

import dataclasses
import sys

import pandas as pd

import jaxlinrl as jl
from jaxlinrl import agents, envs, lemmas

K = 2000
BANDIT, MDP = envs.LinearBandit(), envs.RandomLinear()
LINEAR = [lemmas.coverage, lemmas.optimism, lemmas.potential]
PHASED = [lemmas.phase_size, lemmas.value_error, lemmas.certificate]
LINUCB = agents.LinUCB.theory(episodes=K, reward_noise=0.1)
CERT = agents.CertLSVIUCB()
# The agents, the model, the lemmas, the seeds and the episodes.
CHECKS = [
    (
        {
            "LinUCB.theory": LINUCB,
            "a tenth of its radius": dataclasses.replace(LINUCB, theory_scale=0.1),
            "LinUCB": agents.LinUCB(),
        },
        *(BANDIT, LINEAR, 1024, K),
    ),
    (
        {"LSVIUCB.theory": agents.LSVIUCB.theory(8, 2, K), "LSVIUCB": agents.LSVIUCB()},
        *(MDP, LINEAR, 1024, K),
    ),
    (
        {
            "Eleanor.theory": agents.Eleanor.theory(horizon=2, episodes=K),
            "Eleanor": agents.Eleanor(),
        },
        *(MDP, [lemmas.feasibility, lemmas.start_optimism], 32, K),
    ),
    ({"CertLSVIUCB.theory": CERT.theory(8, 2), "CertLSVIUCB": CERT}, MDP, PHASED, 1024, K),
    (
        {"CertLSVIUCB": jl.grid(CERT, gamma=13, stage_cap=[False, True])},
        *(MDP, PHASED, 64, 200_000),
    ),
]
CHANGES = {
    "none": {},
    "value_margin=0.3": {"value_margin": 0.3},
    "action_margin=0.4": {"action_margin": 0.4},
    "both margins": {"value_margin": 0.3, "action_margin": 0.4},
    "gamma=0.02": {"gamma": 0.02},
    "gamma=2": {"gamma": 2},
    "stage_cap": {"stage_cap": True},
}


def looseness() -> None:
    columns = ["inequality", "agent", "not_ok", "broken", "broken_low", "broken_high", "verdict"]
    for named, model, claims, seeds, episodes in CHECKS:
        table = jl.report.breaks(jl.verify(named, model, claims, seeds=seeds, episodes=episodes))
        print(f"{seeds:,} seeds of {episodes:,} episodes on {type(model).__name__}")
        print(table[[*columns, "slack", "mean_slack", "tightness"]].to_string(), flush=True)


def constants() -> None:
    named = {name: dataclasses.replace(CERT, **change) for name, change in CHANGES.items()}
    data = jl.sweep(named, MDP, zeta=[0, 0.1], seeds=256, episodes=100_000, at=[K, 100_000])
    for episodes in data["episode"].values:
        table = jl.report.summary(data.sel(episode=[episodes]))
        print(f"Regret after {episodes:,} episodes")
        print(table[["agent", "zeta", "not_ok", "mean", "low", "high", "median"]].to_string())


if __name__ == "__main__":
    pd.set_option("display.float_format", "{:.4g}".format)
    for part in sys.argv[1:] or ["lemmas", "constants"]:
        {"lemmas": looseness, "constants": constants}[part]()
