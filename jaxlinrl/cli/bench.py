"""`jaxlinrl bench`."""

import json
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxlinrl._base.errors import InputError, check_known
from jaxlinrl.cli.flags import OverwriteFlag, flag, parse_options, switch
from jaxlinrl.cli.printing import print_columns

if TYPE_CHECKING:
    from jaxlinrl.benchmark.agreement import Agreement
    from jaxlinrl.benchmark.timing import Measurement
    from jaxlinrl.benchmark.tuning import Trials

_FORMAT_VERSION = 1
# Of the 8 minutes that --tune may take, the rest is for starting and for drawing the figure.
_TUNING_SECONDS = 450
_SMALLER = "tune on a smaller model, or with fewer --episodes or --seconds"


def bench(
    agent: Annotated[
        list[str] | None,
        flag("TYPE", "An agent, or module:Class. Repeatable. Default: the core 8."),
    ] = None,
    model: Annotated[str, flag("NAME", "A family, a model file or gym:ID.")] = "RandomLinear",
    option: Annotated[list[str] | None, flag("KEY=VALUE", "An option of the model.")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="Episodes per run.")] = 2000,
    precision: Annotated[str, flag("TYPE", "float64 or float32.")] = "float64",
    repeats: Annotated[int, typer.Option(min=1, help="How many sweeps to time.")] = 5,
    seconds: Annotated[float, typer.Option(min=0, help="About how long each should take.")] = 1.0,
    check: Annotated[bool, switch("--check", "First compare this device with the CPU.")] = False,
    tune: Annotated[
        bool, switch("--tune", "Check, then find one agent's best settings, in 8 min.")
    ] = False,
    out: Annotated[Path, flag("DIR", "Folder for bench.json and its figure.")] = Path("out"),
    overwrite: OverwriteFlag = False,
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
    check_known("precision", [precision], ("float64", "float32"))
    deadline, soon = (start + _TUNING_SECONDS / share if tune else None for share in (1, 3))
    try:
        # This process never touches the device, whose memory each measurement needs for itself.
        call = timing.in_new_process
        workloads = call(resolve, names, model, options, deadline=soon, JAX_PLATFORMS="cpu")
        machine = call(timing.machine, deadline=soon)
    except TimeoutError:
        raise InputError(f"The model or the device took minutes to start: {_SMALLER}.") from None
    out.mkdir(parents=True, exist_ok=True)
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    results: dict[str, object] = {"format_version": _FORMAT_VERSION, "machine": machine}
    results |= {"model": model, "options": options, "episodes": episodes, "precision": precision}
    if check or tune:
        try:
            results["agreement"] = agreements = agreement.check(workloads, soon)
            _print_agreement(agreements)
        except TimeoutError:
            print("Skipped the check against the CPU, which ran out of time: use --check for it.")
    effort = episodes, precision, repeats, seconds
    agents = {}
    if deadline is None:
        for work in workloads:
            print(f"Timing {work.agent}", file=sys.stderr)
            agents[work.agent] = call(timing.measure, work, *effort)
        _print_agents(agents)
    else:
        try:
            trials = tuning.tune(workloads[0], *effort, machine, deadline)
        except TimeoutError:
            raise InputError(f"Not even the defaults were timed in time: {_SMALLER}.") from None
        results["tuning"], agents[workloads[0].agent] = trials.record(), trials.timed[0][1]
        _print_tuning(trials)
    table.write_text(json.dumps(results | {"agents": agents}, indent=2) + "\n")
    figure = benchmark_figure(agents, machine, precision)
    for path in figures:
        save_figure(figure, path)
    print(f"Wrote bench.json, bench.png and bench.pdf in {out}")


def _speed(result: "Measurement") -> list[str]:
    median, least, most = (f"{rate:,.0f}" for rate in result["episodes_per_second"].values())
    return [f"{result['runs']:,}", median, f"{least} to {most}"]


def _print_agents(agents: dict[str, "Measurement"]) -> None:
    from jaxlinrl._base.host import format_bytes

    rows = [["agent", "model", "runs", "episodes/s", "range", "compile (s)", "peak memory"]]
    for name, result in agents.items():
        figures = f"{result['compile_seconds']:.1f}", format_bytes(result["peak_bytes"])
        rows.append([name, result["sizes"], *_speed(result), *figures])
    print_columns(rows, right=range(2, 7))
    _print_faults(agents)


def _print_faults(measured: dict[str, "Measurement"]) -> None:
    for name, result in measured.items():
        if failed := result["runs"] - result["ok_runs"]:
            note = f"Note: with {name}, {failed:,} runs are not ok ({result['why_not_ok']})."
            print(note, file=sys.stderr)


def _print_tuning(trials: "Trials") -> None:
    rows = [["setting", "runs", "episodes/s", "range", "runs ok", "mean regret"]]
    results = {candidate.name: result for candidate, result in trials.timed}
    for name, result in results.items():
        regret = "-" if result["mean_regret"] is None else f"{result['mean_regret']:.6g}"
        rows.append([name, *_speed(result), f"{result['ok_runs']:,}", regret])
    print_columns(rows, right=range(1, 6))
    _print_faults(results)
    for name, reason in trials.skipped.items():
        print(f"Skipped {name}: {reason}.")
    print(f"Best: {trials.best.name}, at {trials.gain:.2f} times the speed of the defaults.")
    for name, value in trials.best.variables.items():
        print(f"  export {name}={shlex.quote(value)}")
    if width := trials.best.batch_size:
        print(f"  Pass batch_size={width} to sweep(), or --batch-size {width} to jaxlinrl sweep.")
    print("Precision changes results, so it is yours to choose, with precision= or --precision.")


def _print_agreement(agreements: dict[str, "Agreement"]) -> None:
    for name, each in agreements.items():
        verdict = "agrees" if each["agrees"] else "DISAGREES"
        print(f"{name} {verdict} with the CPU: {each['equal_runs']} of {each['runs']} runs equal")
    if not all(each["agrees"] for each in agreements.values()):
        sys.exit("Error: this device disagrees with the CPU. Set JAX_PLATFORMS=cpu for now.")
