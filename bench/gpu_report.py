"""`python -m bench.gpu_report [AGENT ...]`: what the GPU program would cost on an H100.

It needs the `gpu-report` extra, and no GPU. XLA compiles `vmap(simulate)` for the card, and the
same program is run on the CPU, on fewer runs, to count the trips of its loops and branches. Every
kernel or copy counts as a launch, CUDA graphs or not. The host reads a value for every branch, and
for every test of a loop whose length XLA does not know. These are estimates, not timings.
"""

import argparse
import hashlib
import importlib.metadata
import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxlinrl as jl
from bench.gpu_hlo import CompiledText, Cost, Instruction
from bench.gpu_trips import measure_trips, name_sites
from jaxlinrl.backends.jaxprs import equations
from jaxlinrl.benchmark.workload import resolve

_CARD = Path(__file__).with_name("gpu_h100.txtpb").read_text()
_CACHE = Path(__file__).parents[1] / "out" / "gpu_report"
_ZETA = 0.1
_LISTED = 25
# For each model: the runs in the compiled batch, and those whose trips are counted.
_BATCHES = {"toy": (131_072, 2048), "lake": (4096, 16)}


def h100() -> NamedSharding:
    """A place on an H100 that can be compiled for. Call it before any other use of JAX."""
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc") or []
        importlib.metadata.version("jax-cuda13-plugin")
    except importlib.metadata.PackageNotFoundError as error:
        sys.exit(f"{error.name} is missing: pip install -e '.[gpu-report]', on Linux.")
    toolkit = next(Path(file.locate()) for file in files if file.name == "ptxas").parents[1]
    flags = f"--xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir={toolkit}"
    os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"
    jax.config.update("jax_platforms", "cpu")
    card = topologies.get_topology_desc(platform="cuda", target_config=_CARD, topology="1x1x1")
    return NamedSharding(Mesh(card.devices, ["runs"]), PartitionSpec())


def _remembered(compute: Callable[[], Any], *causes: str) -> Any:
    """`compute()`, kept on disk for as long as its causes, XLA and this report stay the same."""
    ours = (file.read_text() for file in sorted(Path(__file__).parent.glob("gpu_*")))
    identity = "\n".join([*causes, *ours, jax.__version__, os.environ["XLA_FLAGS"]])
    file = _CACHE / f"{hashlib.sha256(identity.encode()).hexdigest()}.json"
    if not file.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".part").write_text(json.dumps(compute()))
        file.with_suffix(".part").replace(file)
    return json.loads(file.read_text())


def analyse(
    agent: Any, model: Any, card: NamedSharding, runs: int, sample: int, episodes: int
) -> tuple[CompiledText, list[Cost], int]:
    """The program for `runs` runs, its costs by the trips of `sample` runs, and its memory."""
    model_keys, keys = jax.vmap(jl.run_keys, (None, 0))(0, np.arange(sample, dtype=np.uint32))
    axis = 0 if callable(model) else None  # all runs share a fixed model
    if callable(model):
        model = jax.jit(jax.vmap(lambda key: model(key, _ZETA)))(model_keys)
    arguments = model, keys
    leaves = jax.tree.leaves((arguments[0], jax.random.key_data(keys)))
    run = jax.vmap(lambda mdp, key: jl.simulate(agent, mdp, key, episodes), (axis, 0))
    program = jax.jit(run, keep_unused=True)

    def widened(leaf: jax.Array) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((runs, *leaf.shape[1:]), leaf.dtype, sharding=card)

    shared = partial(jax.ShapeDtypeStruct, sharding=card)
    models = jax.tree.map(widened if axis == 0 else lambda x: shared(x.shape, x.dtype), model)
    traced = program.trace(models, widened(keys))
    for step in equations(traced.jaxpr):
        if "work" in step.params:  # traced while lowering, all of it would be blamed on one line
            step.params["work"].abreast(step.params["work"].how.abreast(on_cpu=False))
    wide = traced.lower()
    narrow = program.trace(*arguments).lower(lowering_platforms=("cuda",)).compiler_ir()
    if name_sites(wide.compiler_ir()) != name_sites(narrow):
        sys.exit(f"The programs for {runs} and {sample} runs have different loops: raise --sample.")

    def compiled() -> tuple[str, int]:
        executable = wide.compile()
        memory = executable.memory_analysis()
        parts = memory.argument_size_in_bytes, memory.output_size_in_bytes
        return executable.as_text(), sum(parts) + memory.temp_size_in_bytes

    text, memory = _remembered(compiled, wide.as_text(debug_info=True))
    inputs = hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in leaves)).hexdigest()
    trips = _remembered(lambda: measure_trips(narrow, leaves), str(narrow), inputs)
    hlo = CompiledText(text)
    return hlo, hlo.costs(trips), memory


def totals(costs: list[Cost], runs: int) -> tuple[float, float, float]:
    """Launches, host reads, and kB written per run."""
    launches, reads, written = np.sum([(c.launches, c.reads, c.written) for c in costs], axis=0)
    return launches, reads, written / runs / 1e3


def detail(hlo: CompiledText, costs: list[Cost], runs: int) -> str:
    """Each loop's own costs, without those of the loops inside it, then the largest writers."""

    def where(step: Instruction) -> str:
        lines = (line for line in hlo.source(step) if not line.startswith(("_base/", "bench/")))
        return " < ".join(list(dict.fromkeys(lines))[:3])

    def label(inside: tuple[Instruction, ...]) -> str:
        return inside[-1].find(r'(site\d+)"') or inside[-1].name if inside else "top"

    loops = defaultdict(list)
    for cost in costs:
        loops[tuple(step.name for step in cost.inside)].append(cost)
    lines = [f"{'trips':>9} {'launches':>9} {'per trip':>8} {'reads':>7} {'kB/run':>9}  loop"]
    for path, own in loops.items():
        (launches, reads, written), inside = totals(own, runs), own[0].inside
        trips = own[0].trips if path else 1
        name = f"{'  ' * len(path)}{label(inside)}"
        name += f" {inside[-1].opcode} {where(inside[-1])}" if path else ""
        figures = f"{trips:9,.0f} {launches:9,.0f} {launches / max(trips, 1):8.0f} {reads:7,.0f}"
        lines.append(f"{figures} {written:9,.1f}  {name}")
    lines.append(f"\n{'kB/run':>9} {'launches':>9}  writer")
    for cost in sorted(costs, key=lambda cost: -cost.written)[:_LISTED]:
        step = cost.instruction
        shape = step.shape if len(step.shape) < 70 else f"{step.shape[:67]}..."
        name = f"{step.name} in {label(cost.inside)} {shape} {where(step)}"
        lines.append(f"{cost.written / runs / 1e3:9,.1f} {cost.launches:9,.0f}  {name}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu_report", description=__doc__)
    parser.add_argument("agents", nargs="*", default=["CertLSVIUCB", "LSVIUCB"], metavar="AGENT")
    parser.add_argument(
        "--model", choices=_BATCHES, default="toy", help="RandomLinear(), or FrozenLake 8×8"
    )
    parser.add_argument("--runs", type=int, help="runs in the compiled batch")
    parser.add_argument("--sample", type=int, help="runs whose trips are counted")
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--detail", action="store_true", help="list loops and the largest writers")
    parser.add_argument("--hlo", type=Path, help="a folder for each agent's compiled program")
    runs, sample = _BATCHES[parser.parse_args().model]
    parser.set_defaults(runs=runs, sample=sample)
    options = parser.parse_args()
    if min(options.runs, options.sample, options.episodes) < 2:
        parser.error("--runs, --sample and --episodes must be at least 2.")
    card, runs = h100(), options.runs
    jax.config.update("jax_enable_x64", True)
    from bench.cases import LAKE  # only now, as making its agents starts JAX

    try:
        workloads = resolve(options.agents, "RandomLinear", {})
    except jl.InputError as error:
        parser.error(str(error))
    rows = []
    for work in workloads:
        agent, family = work.parts()
        model = LAKE() if options.model == "lake" else family
        hlo, costs, memory = analyse(agent, model, card, runs, options.sample, options.episodes)
        if options.detail:
            print(f"{work.agent}\n{detail(hlo, costs, runs)}\n", flush=True)
        if options.hlo:
            options.hlo.mkdir(parents=True, exist_ok=True)
            (options.hlo / f"{type(agent).__name__}.hlo").write_text(hlo.text)
        launches, reads, written = totals(costs, runs)
        sizes = f"{written / 1e3:.2f} MB | {memory / runs / 1e3:.1f} kB"
        rows.append(f"| {work.agent} | {launches:,.0f} | {reads:,.0f} | {sizes} |")
    print(
        f"Estimates for an H100 on the {options.model}: {runs:,} runs × {options.episodes:,} "
        "episodes, float64, "
        f"JAX {jax.__version__}.\nTrips are those of {options.sample:,} runs. A batch waits for "
        "its slowest run, and takes a branch if any run does, so a wider one makes more.\n",
        "| agent | launches | conditions read by the host | written per run | memory per run |",
        "|---|--:|--:|--:|--:|",
        *rows,
        sep="\n",
    )


if __name__ == "__main__":
    main()
