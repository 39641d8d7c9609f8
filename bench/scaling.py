"""`python -m bench.scaling [FIGURE.png]`: speed at 1, 3 and 10 times each default size."""

import sys
from functools import partial
from typing import Any

import jaxlinrl as jl
from bench.cases import CERT, LSVI, Case
from bench.compare import HEADER, compare, row
from jaxlinrl.benchmark.timing import in_new_process
from jaxlinrl.report.figures import legend_below, panels
from jaxlinrl.report.figures.style import finish, line_style

DEFAULTS = {"runs": 128, "episodes": 2000, "states": 4, "actions": 5, "horizon": 2, "dim": 8}
FACTORS = (1, 3, 10)


def case_of(agent: Any, sizes: dict[str, int]) -> Case:
    runs, episodes, *model = sizes.values()
    return Case(agent, "small", partial(jl.envs.RandomLinear, *model), runs, episodes, zeta=0.1)


def main() -> None:
    figure, axes = panels(len(DEFAULTS), 3, sharey=True)
    print(HEADER)
    for index, (label, agent) in enumerate({"Cert-LSVI-UCB": CERT, "LSVI-UCB": LSVI}.items()):

        def measure(name: str, sizes: dict, label: str = label, agent: Any = agent) -> dict:
            case = case_of(agent, sizes)
            timing = in_new_process(compare, case)
            print(row(f"{label}, {name}", case, timing), flush=True)
            return timing

        default = measure("default", DEFAULTS)
        for ax, (name, size) in zip(axes, DEFAULTS.items(), strict=True):
            sizes = [size * factor for factor in FACTORS]
            timings = [default, *(measure(f"{name}={n}", DEFAULTS | {name: n}) for n in sizes[1:])]
            for side, who, dashes in ("ours", "jaxlinrl", "-"), ("theirs", "peer", ":"):
                style = line_style(index, marker=True) | {"linestyle": dashes}
                ax.loglog(
                    sizes, [f[side]["median"] for f in timings], label=f"{label}, {who}", **style
                )
            ax.set_xticks(sizes, [f"{n:,}" for n in sizes])
            ax.set_xticks([], minor=True)
            finish(ax, name, "episodes per CPU second" * (ax in axes[::3]), legend=False)
    legend_below(figure, *axes[0].get_legend_handles_labels())
    jl.report.save_figure(figure, sys.argv[1] if sys.argv[1:] else "scaling.png", dpi=120)


if __name__ == "__main__":
    main()
