"""`jaxlinrl bench`."""

import functools
import json
import shlex
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxlinrl._base.errors import InputError, unknown
from jaxlinrl.cli.options import parse_options
from jaxlinrl.cli.outputs import print_columns

_FORMAT_VERSION = 1
# Of the 8 minutes that --tune may take, the rest is for starting and for drawing the figure.
_TUNING_SECONDS = 450
_SMALLER = "tune on a smaller model, or with fewer --episodes or --seconds"


def bench(
    agent: Annotated[
        list[str] | None,
        typer.Option(help="An agent's type, or module:Class. Repeatable. Default: the core eight."),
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
    tune: Annotated[
        bool, typer.Option("--tune", help="Check, then find one agent's best settings, in 8 min.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The folder for bench.json and its figure.")] = Path(
        "out"
    ),
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier benchmark there.")
    ] = False,
) -> None:
    """Measure each agent's speed, compilation time and peak memory on this device."""
    start = time.monotonic()
    from jaxlinrl.benchmark import agreement, timing, tuning
    from jaxlinrl.benchmark.figure import benchmark_figure
    from jaxlinrl.benchmark.workload import resolve
    from jaxlinrl.report import save_figure

    table, *figures = paths = [out / f"bench.{suffix}" for suffix in ("json", "png", "pdf")]
    if not overwrite and (held := next(filter(Path.exists, paths), None)):
        raise InputError(f"{held} exists: choose another --out, or add --overwrite.")
    names, options = agent or ["CertLSVIUCB"] * tune, parse_options(option or [])
    if tune and len(names) > 1:
        raise InputError("--tune tunes one agent: give --agent once.")
    if precision not in ("float64", "float32"):
        raise unknown("precision", precision, ("float64", "float32"))
    deadline, soon = (start + _TUNING_SECONDS / share if tune else None for share in (1, 3))
    try:
        # This process never touches the device, whose memory each measurement needs for itself.
        call = functools.partial(timing.in_new_process, deadline=soon)
        workloads = call(resolve, names, model, options, JAX_PLATFORMS="cpu")
        machine = call(timing.machine)
    except TimeoutError:
        raise InputError(f"The model or the device took minutes to start: {_SMALLER}.") from None
    out.mkdir(parents=True, exist_ok=True)
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    results: dict[str, Any] = {"format_version": _FORMAT_VERSION, "machine": machine}
    results |= {"model": model, "options": options, "episodes": episodes, "precision": precision}
    if check or tune:
        try:
            results["agreement"] = agreement.check(workloads, soon)
            _print_agreement(results["agreement"])
        except TimeoutError:
            print("Skipped the check against the CPU, which ran out of time: use --check for it.")
    effort = episodes, precision, repeats, seconds
    if deadline is None:
        results["agents"] = {}
        for work in workloads:
            print(f"Timing {work.agent}", file=sys.stderr)
            results["agents"][work.agent] = timing.in_new_process(timing.measure, work, *effort)
        _print_agents(results["agents"])
    else:
        try:
            found = results["tuning"] = tuning.tune(workloads[0], *effort, machine, deadline)
        except TimeoutError:
            raise InputError(f"Not even the defaults were timed in time: {_SMALLER}.") from None
        results["agents"] = {workloads[0].agent: found["trials"][0]["result"]}
        _print_tuning(found)
    table.write_text(json.dumps(results, indent=2) + "\n")
    figure = benchmark_figure(results)
    for path in figures:
        save_figure(figure, path)
    print(f"Wrote bench.json, bench.png and bench.pdf in {out}")


def _speed(found: dict[str, Any]) -> list[str]:
    median, least, most = (f"{rate:,.0f}" for rate in found["episodes_per_second"].values())
    return [f"{found['runs']:,}", median, f"{least} to {most}"]


def _print_agents(agents: dict[str, dict[str, Any]]) -> None:
    from jaxlinrl._base.host import format_bytes

    rows = [["agent", "model", "runs", "episodes/s", "range", "compile (s)", "peak memory"]]
    for name, found in agents.items():
        figures = f"{found['compile_seconds']:.1f}", format_bytes(found["peak_bytes"])
        rows.append([name, found["sizes"], *_speed(found), *figures])
    print_columns(rows, right=range(2, 7))
    _print_faults(agents)


def _print_faults(measured: dict[str, dict[str, Any]]) -> None:
    for name, found in measured.items():
        if failed := found["runs"] - found["ok_runs"]:
            note = f"Note: with {name}, {failed:,} runs are not ok ({found['why_not_ok']})."
            print(note, file=sys.stderr)


def _print_tuning(tuning: dict[str, Any]) -> None:
    rows = [["setting", "runs", "episodes/s", "range", "runs ok", "mean regret"]]
    for trial in tuning["trials"]:
        found = trial["result"]
        regret = "-" if found["mean_regret"] is None else f"{found['mean_regret']:.6g}"
        rows.append([trial["name"], *_speed(found), f"{found['ok_runs']:,}", regret])
    print_columns(rows, right=range(1, 6))
    _print_faults({trial["name"]: trial["result"] for trial in tuning["trials"]})
    for name, reason in tuning["skipped"].items():
        print(f"Skipped {name}: {reason}.")
    best = tuning["best"]
    print(f"Best: {best['name']}, at {tuning['gain']:.2f} times the speed of the defaults.")
    for name, value in best["variables"].items():
        print(f"  export {name}={shlex.quote(value)}")
    if width := best["batch_size"]:
        print(f"  Pass batch_size={width} to sweep(), or --batch-size {width} to jaxlinrl sweep.")
    print("Precision changes results, so it is yours to choose, with precision= or --precision.")


def _print_agreement(agreement: dict[str, dict[str, Any]]) -> None:
    for name, found in agreement.items():
        verdict = "agrees" if found["agrees"] else "DISAGREES"
        print(f"{name} {verdict} with the CPU: {found['equal_runs']} of {found['runs']} runs equal")
    if not all(found["agrees"] for found in agreement.values()):
        sys.exit("Error: this device disagrees with the CPU. Set JAX_PLATFORMS=cpu for now.")
