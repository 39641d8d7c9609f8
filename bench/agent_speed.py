"""`python -m bench.agent_speed [AGENT ...]`: each agent's episodes per CPU second, at its defaults.

The models are `RandomLinear` at ζ = 0.1 and FrozenLake 8×8 at H = 50. A bandit agent plays the
first with H = 1, and not the second. Rates are of whole sweeps, and leave out compilation.
"""

import sys
from typing import Any

import jaxlinrl as jl
from bench.cases import LAKE
from bench.own_code import cpu_seconds
from jaxlinrl.agents import ONLINE

BANDIT_AGENTS = ("LinUCB", "DSOFUL", "PhasedElimination", "SupLinUCB", "Balancing")
# Seeds and episodes on the toy and on the lake.
USUAL = (16, 100_000), (8, 2000)
SLOWER = {"Eleanor": ((16, 2000), (2, 20)), "PSRL": ((16, 1000), (2, 5))}


def rate(name: str, model: Any, seeds: int, episodes: int) -> str:
    """The better of two sweeps, after one that compiles."""
    agents: dict[str, Any] = {name: ONLINE[name]()}
    sizes = {"zeta": 0.1 if callable(model) else None, "seeds": seeds, "episodes": episodes}
    seconds = [cpu_seconds(lambda: jl.sweep(agents, model, **sizes)) for _ in range(3)]
    return f"{float(f'{seeds * episodes / min(seconds[1:]):.2g}'):,.12g}"


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(ONLINE):
        sys.exit(f"No agent is named {min(unknown)}. Choose from: {', '.join(ONLINE)}.")
    print("| agent | `RandomLinear` | FrozenLake 8×8 |\n|---|--:|--:|")
    for name in sys.argv[1:] or ONLINE:
        (on_toy, on_lake), bandit = SLOWER.get(name, USUAL), name in BANDIT_AGENTS
        toy = rate(name, jl.envs.RandomLinear(horizon=1 if bandit else 2), *on_toy)
        print(
            f"| `{name}` | {toy} | {'' if bandit else rate(name, LAKE(), *on_lake)} |", flush=True
        )
