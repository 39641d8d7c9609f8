"""`python -m bench.endurance`: one run of up to 10⁸ episodes, and compilation as H grows."""

import jaxlinrl as jl
from jaxlinrl.benchmark.timing import in_new_process, peak_bytes, seconds


def one_run(episodes: int, horizon: int = 2) -> str:
    family, results = jl.envs.RandomLinear(horizon=horizon), []
    agents = {"cert": jl.agents.CertLSVIUCB()}

    def sweep() -> None:
        results.append(jl.sweep(agents, family, zeta=0.1, seeds=1, episodes=episodes))

    took = seconds(sweep)
    return (
        f"{took:.1f} s with compilation, ok {results[0]['ok'].item()}, {peak_bytes() / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    for power in (4, 6, 8):
        print(f"K = 1e{power}:", in_new_process(one_run, 10**power), flush=True)
    for horizon in (2, 6, 20, 100):
        print(f"K = 100, H = {horizon}:", in_new_process(one_run, 100, horizon), flush=True)
