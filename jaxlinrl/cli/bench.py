"""`jaxlinrl bench`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxlinrl._base.errors import InputError
from jaxlinrl.cli.options import parse_options
from jaxlinrl.cli.outputs import print_columns

_FORMAT_VERSION = 1


def bench(
    agent: Annotated[
        list[str] | None,
        typer.Option(help="An agent's type, or module:Class. Repeatable. Default: all built-in."),
    ] = None,
    model: Annotated[str, typer.Option(help="A family, a model file or gym:ID.")] = "RandomLinear",
    option: Annotated[
        list[str] | None, typer.Option(help="KEY=VALUE, an option of the model. Repeatable.")
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, help="Episodes per run.")] = 2000,
    precision: Annotated[str, typer.Option(help="float64 or float32.")] = "float64",
    repeats: Annotated[int, typer.Option(min=1, help="How many sweeps to time.")] = 5,
    seconds: Annotated[float, typer.Option(min=0, help="About how long each should take.")] = 1.0,
    check: Annotated[
        bool, typer.Option("--check", help="First check that this device agrees with the CPU.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The folder for bench.json and its figure.")] = Path(
        "out"
    ),
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier benchmark there.")
    ] = False,
) -> None:
    """Measure each agent's speed, compilation time and peak memory on this device."""
    from jaxlinrl._base.memory import format_bytes
    from jaxlinrl.benchmark import agreement, timing
    from jaxlinrl.benchmark.figure import benchmark_figure
    from jaxlinrl.benchmark.workload import resolve
    from jaxlinrl.report import save_figure

    if (out / "bench.json").exists() and not overwrite:
        raise InputError(f"{out / 'bench.json'} exists: choose another --out, or add --overwrite.")
    options = parse_options(option or [])
    # This process never touches the device, whose memory each measurement needs for itself.
    workloads = timing.in_new_process(resolve, agent or [], model, options, JAX_PLATFORMS="cpu")
    out.mkdir(parents=True, exist_ok=True)
    machine = timing.in_new_process(timing.machine)
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    results: dict[str, Any] = {"format_version": _FORMAT_VERSION, "machine": machine}
    results |= {"model": model, "options": options, "episodes": episodes, "precision": precision}
    if check:
        results["agreement"] = agreement.check(workloads)
        _print_agreement(results["agreement"])
    results["agents"] = {}
    rows = [["agent", "model", "runs", "episodes/s", "range", "compile (s)", "peak memory"]]
    for work in workloads:
        print(f"Timing {work.agent}", file=sys.stderr)
        found = timing.in_new_process(timing.measure, work, episodes, precision, repeats, seconds)
        results["agents"][work.agent] = found
        median, least, most = (f"{rate:,.0f}" for rate in found["episodes_per_second"].values())
        figures = f"{found['compile_seconds']:.1f}", format_bytes(found["peak_bytes"])
        cells = found["sizes"], f"{found['runs']:,}", median, f"{least} to {most}", *figures
        rows.append([work.agent, *cells])
    print_columns(rows, right=range(2, 7))
    (out / "bench.json").write_text(json.dumps(results, indent=2) + "\n")
    figure = benchmark_figure(results)
    for suffix in ("png", "pdf"):
        save_figure(figure, out / f"bench.{suffix}")
    print(f"Wrote bench.json, bench.png and bench.pdf in {out}")


def _print_agreement(agreement: dict[str, dict[str, Any]]) -> None:
    for name, found in agreement.items():
        verdict = "agrees" if found["agrees"] else "DISAGREES"
        print(f"{name} {verdict} with the CPU: {found['equal_runs']} of {found['runs']} runs equal")
    if not all(found["agrees"] for found in agreement.values()):
        sys.exit("Error: this device disagrees with the CPU. Set JAX_PLATFORMS=cpu for now.")
