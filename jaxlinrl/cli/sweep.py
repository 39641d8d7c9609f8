"""The commands that carry an experiment out: `jaxlinrl tune`, `sweep` and `merge`."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxlinrl._base.errors import InputError, require
from jaxlinrl.cli import flags
from jaxlinrl.cli.flags import draft_of, flag, parse_overrides, switch
from jaxlinrl.cli.outputs import resumable, showing_progress, write_reports
from jaxlinrl.cli.printing import print_columns

if TYPE_CHECKING:
    from distributed import Client

    from jaxlinrl.agents import Agent
    from jaxlinrl.config.experiment_files import Draft
    from jaxlinrl.searching.hyperparameters import Tuner

_CONNECT_SECONDS = 10


def sweep(
    experiment: Annotated[
        Path | None, typer.Argument(help="An experiment file (TOML), or a results.nc to run again.")
    ] = None,
    agent: flags.AgentFlag = None,
    settings: flags.SetFlag = None,
    ranges: flags.TuneFlag = None,
    budget: flags.BudgetFlag = None,
    model: flags.ModelFlag = None,
    option: flags.OptionFlag = None,
    zeta: flags.ZetaFlag = None,
    seeds: flags.SeedsFlag = None,
    episodes: flags.EpisodesFlag = None,
    at: Annotated[
        str | None, flag("LIST", "Episodes at which to report regret. Default 64 round numbers.")
    ] = None,
    probe: Annotated[
        str | None, flag("LIST", "What else to record there: weights,widths or module:function.")
    ] = None,
    switches: Annotated[bool, switch("--switches", "Count each run's changes of policy.")] = False,
    root_seed: flags.RootSeedFlag = None,
    precision: flags.PrecisionFlag = None,
    out: Annotated[Path, flag("DIR", "Folder for the results.")] = Path("out"),
    overwrite: flags.OverwriteFlag = False,
    keep_states: flags.KeepStatesFlag = False,
    dry_run: Annotated[
        bool, switch("--dry-run", "Check, print runs, memory and disk, and stop.")
    ] = False,
    batch_size: Annotated[int | None, flag("N", "Runs per batch. Default: by device.")] = None,
    shard: Annotated[str | None, flag("I/N", "Compute only this share, for `merge`.")] = None,
    scheduler: Annotated[str | None, flag("ADDRESS", "Compute on this Dask cluster.")] = None,
) -> None:
    """Run agents over seeds and ζ; write results, a summary and a figure.

    Flags override the experiment file. The same command resumes a sweep that was stopped.

    With no file, --agent, --set, --tune, --model or --option, it runs Cert-LSVI-UCB beside LSVI-UCB
    on UniSoftPair, at ζ = 0, 0.05 and 0.3, for 32 seeds of 20,000 episodes. With any of those the
    defaults are the ones below, and the agents are Cert-LSVI-UCB and its two ablations.
    """
    if scheduler is not None:  # the workers need the GPUs, and this process none
        os.environ["JAX_PLATFORMS"] = "cpu"
    from jaxlinrl.searching.hyperparameters import tuners
    from jaxlinrl.sweeps.entry import check_storable

    check_storable(out, shard)
    if scheduler is not None:
        require("--scheduler", ["distributed"], "pip install 'dask[distributed]'")
    overrides = parse_overrides(zeta=zeta, seeds=seeds, episodes=episodes, at=at, probe=probe)
    overrides |= parse_overrides(
        root_seed=root_seed, precision=precision, switches=switches or None
    )
    draft = draft_of(experiment, overrides, agent, settings, ranges, model, option, budget)
    if dry_run:
        searches = tuners(draft)
        _preview(draft, batch_size, shard, keep_states, out)
        for label, tuner in searches.items():
            print(f"Tuning:  {tuner.episodes:,} episodes first, for {label}")
        return
    options = {"overwrite": overwrite, "keep_states": keep_states, "batch_size": batch_size}
    carry_out(draft, out, scheduler, shard=shard, **options)


def carry_out(draft: "Draft", out: Path, scheduler: str | None = None, **options: Any) -> None:
    """Tune, sweep with these further arguments, and report."""
    from jaxlinrl import sweeps
    from jaxlinrl.searching.hyperparameters import tuners, with_agents

    arguments = with_agents(draft, _run_tuners(tuners(draft))) | options
    with resumable(out):
        with _connect(scheduler) as client, showing_progress() as progress:
            data = sweeps.sweep(**arguments, out=out, client=client, progress=progress)
        if data is None:
            print(
                f"Shard {options['shard']} is done. When all are, join them with `jaxlinrl merge`."
            )
        else:
            write_reports(data, out)


def tune(
    experiment: Annotated[Path | None, typer.Argument(help="An experiment file (TOML).")] = None,
    agent: flags.AgentFlag = None,
    settings: flags.SetFlag = None,
    ranges: flags.TuneFlag = None,
    budget: flags.BudgetFlag = None,
    model: flags.ModelFlag = None,
    option: flags.OptionFlag = None,
    zeta: flags.ZetaFlag = None,
    seeds: Annotated[str | None, flag("N", "Seeds for each trial. Default 32.")] = None,
    of: flags.OfFlag = None,
    episodes: flags.EpisodesFlag = None,
    root_seed: flags.RootSeedFlag = None,
    precision: flags.PrecisionFlag = None,
) -> None:
    """Find the hyperparameters with the least mean regret, and print them as flags for `sweep`.

    Every agent that has ranges gets the same budget, on seeds that no sweep uses.
    """
    from jaxlinrl.searching.hyperparameters import tuners

    overrides = parse_overrides(zeta=zeta, episodes=episodes)
    overrides |= parse_overrides(root_seed=root_seed, precision=precision)
    draft = draft_of(experiment, overrides, agent, settings, ranges, model, option, budget)
    searches = tuners(draft._replace(tuning=draft.tuning | parse_overrides(seeds=seeds, of=of)))
    if not searches:
        raise InputError("There is nothing to tune: give a range, such as --tune beta=0.01,10.")
    tuned = _run_tuners(searches)
    if tuned.keys() <= draft.ranges.keys():  # no flag can address one setting of a grid
        words = (f"{label}.{x}" for label in tuned for x in _values(tuned[label], searches[label]))
        print("For `jaxlinrl sweep`:", " ".join(f"--set {shlex.quote(word)}" for word in words))


def merge(
    folders: Annotated[
        list[Path], typer.Argument(help="The folder that the shards shared, or that of each.")
    ],
    out: Annotated[Path | None, flag("DIR", "Where to write. Default: the first folder.")] = None,
    overwrite: flags.OverwriteFlag = False,
) -> None:
    """Join the shards of a sweep into results, a summary and a figure."""
    from jaxlinrl import sweeps

    write_reports(sweeps.merge(*folders, out=out, overwrite=overwrite), out or folders[0])


def _run_tuners(searches: dict[str, "Tuner[Agent]"]) -> dict[str, "Agent"]:
    """The tuned agents by label, which are also printed."""
    tuned, rows = {}, [["tuned", "to", "in tuning"]]
    for label, tuner in searches.items():
        with showing_progress("Tuning") as progress:
            tuned[label], mean = tuner.run(progress)
        values = ", ".join(_values(tuned[label], tuner))
        rows.append([label, values, f"mean {tuner.quantity.replace('_', ' ')} {mean:,.4g}"])
    if tuned:
        print_columns(rows, right=range(2, 3))
    return tuned


def _values(agent: "Agent", tuner: "Tuner[Agent]") -> list[str]:
    return [f"{name}={value!r}" for name, value in tuner.values(agent).items()]


@contextlib.contextmanager
def _connect(address: str | None) -> Iterator["Client | None"]:
    """A Dask client, or None without an address."""
    if address is None:
        yield None
        return
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}.") from None
    try:
        with client:
            yield client
    except (KilledWorker, CancelledError):
        raise InputError(
            f"The cluster at {address} lost its scheduler, or one batch's worker again and again: "
            "see its logs. The same command resumes."
        ) from None


def _preview(
    draft: "Draft", batch_size: int | None, shard: str | None, keep: bool, out: Path
) -> None:
    from jaxlinrl._base.host import format_bytes
    from jaxlinrl.sweeps.share import Share
    from jaxlinrl.sweeps.spec.experiment import Experiment

    plan = Experiment(**draft.arguments)
    work = Share(plan, shard, batch_size, None)
    todo = [[runs] for runs in work.runs]
    needs, width = work.check_room(todo, out, keep), max(work.widths(todo))
    shape = f"{len(plan.settings):,} settings x {len(plan.zetas):,} zeta x {plan.seeds:,} seeds"
    shape = f"{len(plan.models):,} models x " * (len(plan.models) > 1) + shape
    print(f"Runs:    {plan.runs:,} ({shape}), of {plan.episodes:,} episodes each")
    if shard:
        print(f"Shard:   {sum(map(len, work.runs)):,} of those runs")
    print(f"Batches: up to {width:,} run{'s' * (width > 1)}")
    print(f"Memory:  about {format_bytes(needs.working)} for batches, besides Python and JAX")
    print(f"Disk:    about {format_bytes(needs.disk)}")
