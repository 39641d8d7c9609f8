"""Regret that stops

Cert-LSVI-UCB's regret stops growing while the features are nearly right. That of LSVI-UCB with an
anytime bonus does not, though with a fixed bonus it loses least. This is the default sweep.
"""

import jaxlinrl as jl


def main(seeds=32, episodes=20_000):
    agents = {
        "Cert-LSVI-UCB": jl.agents.CertLSVIUCB(),
        "LSVI-UCB, anytime bonus": jl.agents.LSVIUCB(growing=True),
        "LSVI-UCB, fixed bonus": jl.agents.LSVIUCB(),
    }
    family = jl.envs.UniSoftPair(unisoft=False)  # optimal play does not span its features
    data = jl.sweep(agents, family, zeta=[0, 0.05, 0.3], seeds=seeds, episodes=episodes)

    table = jl.report.summary(data)
    print(table[["agent", "zeta", "not_ok", "median", "flat", "exponent"]].round(2))
    jl.report.save_figure(jl.report.regret_figure(data), "regret_that_stops.png")
    return table


if __name__ == "__main__":
    main()
