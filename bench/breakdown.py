"""`python -m bench.breakdown`: where a default sweep's time goes, by leaving parts out."""

import jaxlinrl as jl
from jaxlinrl.benchmark.timing import rate_summary, seconds


def took(gamma: float, episodes: int) -> float:
    def sweep() -> None:
        agents, family = {"cert": jl.agents.CertLSVIUCB(gamma=gamma)}, jl.envs.RandomLinear()
        jl.sweep(agents, family, zeta=0.1, seeds=1536, episodes=episodes)

    sweep()
    return rate_summary([seconds(sweep) for _ in range(7)])["median"]


if __name__ == "__main__":
    # With gamma 0 nothing is uncertain, so the plan changes only when a phase opens.
    fixed, quiet, whole = took(0.2, 1), took(0.0, 2000), took(0.2, 2000)
    parts = {"per run": fixed, "playing episodes": quiet - fixed, "events": whole - quiet}
    for name, part in parts.items():
        print(f"{name}: {part:.2f} s, {part / whole:.0%}")
