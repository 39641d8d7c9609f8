"""`jaxlinrl sweep`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxlinrl._base.errors import InputError, require
from jaxlinrl.cli.declarations import (
    AgentFlag,
    BudgetFlag,
    EpisodesFlag,
    ModelFlag,
    OptionFlag,
    PrecisionFlag,
    RootSeedFlag,
    SetFlag,
    TuneFlag,
    ZetaFlag,
    flag,
)
from jaxlinrl.cli.options import parse_overrides
from jaxlinrl.cli.outputs import write_reports
from jaxlinrl.cli.progress import showing_progress
from jaxlinrl.cli.tune import run_tuners

_CONNECT_SECONDS = 10


def sweep(
    experiment: Annotated[
        Path | None,
        typer.Argument(help="An experiment file (TOML), or a results.nc to run again."),
    ] = None,
    agent: AgentFlag = None,
    settings: SetFlag = None,
    ranges: TuneFlag = None,
    budget: BudgetFlag = None,
    model: ModelFlag = None,
    option: OptionFlag = None,
    zeta: ZetaFlag = None,
    seeds: Annotated[str | None, flag("N", "Number of seeds. Default 64.")] = None,
    episodes: EpisodesFlag = None,
    at: Annotated[
        str | None, flag("LIST", "Episodes at which to report regret. Default 64 round numbers.")
    ] = None,
    probe: Annotated[
        str | None, flag("LIST", "What else to record there: weights,widths or module:function.")
    ] = None,
    switches: Annotated[
        bool, typer.Option("--switches", help="Count how often each run's policy changes.")
    ] = False,
    root_seed: RootSeedFlag = None,
    precision: PrecisionFlag = None,
    out: Annotated[Path, flag("DIR", "Folder for the results. Default out.")] = Path("out"),
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace what another sweep left in the folder.")
    ] = False,
    keep_states: Annotated[
        bool, typer.Option("--keep-states", help="Keep final states, to raise --episodes later.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check, print runs, memory and disk, and stop.")
    ] = False,
    batch_size: Annotated[int | None, flag("N", "Runs per batch. Default: by device.")] = None,
    shard: Annotated[str | None, flag("I/N", "Compute only this share, for `merge`.")] = None,
    scheduler: Annotated[str | None, flag("ADDRESS", "Compute on this Dask cluster.")] = None,
) -> None:
    """Run agents over seeds and ζ; write results, a summary and a figure.

    With no arguments it runs the poster's experiment: Cert-LSVI-UCB and its two ablations. Flags
    override the experiment file. The same command resumes a sweep that was stopped.
    """
    if scheduler is not None:  # the workers need the GPUs, and this process none
        os.environ["JAX_PLATFORMS"] = "cpu"
    from jaxlinrl import sweeps
    from jaxlinrl.cli.flags import draft_of
    from jaxlinrl.searching.drafts import tuners, with_agents
    from jaxlinrl.sweeps.entry import check_storable

    check_storable(out, shard)
    if scheduler is not None:
        require("--scheduler", ["distributed"], "pip install 'dask[distributed]'")
    overrides = parse_overrides(zeta=zeta, seeds=seeds, episodes=episodes, at=at, probe=probe)
    overrides |= {"root_seed": root_seed, "precision": precision, "switches": switches or None}
    draft = draft_of(
        experiment,
        overrides,
        agents=agent,
        settings=settings,
        ranges=ranges,
        model=model,
        options=option,
        budget=budget,
    )
    searches = tuners(draft)
    if dry_run:
        _preview(draft.arguments, batch_size, shard, keep_states, out)
        for label, tuner in searches.items():
            print(f"Tuning:  {tuner.episodes:,} episodes first, for {label}")
        return
    arguments = with_agents(draft, run_tuners(searches))
    try:
        with _connect(scheduler) as client, showing_progress() as progress:
            data = sweeps.sweep(
                **arguments,
                batch_size=batch_size,
                out=out,
                overwrite=overwrite,
                keep_states=keep_states,
                shard=shard,
                client=client,
                progress=progress,
            )
        if data is None:
            print(f"Shard {shard} is done. When all are, join them with `jaxlinrl merge`.")
        else:
            write_reports(data, out)
    except KeyboardInterrupt:
        print(f"Stopped. What was done is in {out}: the same command resumes.", file=sys.stderr)
        raise typer.Exit(130) from None


@contextlib.contextmanager
def _connect(address: str | None) -> Iterator[Any]:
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
    arguments: dict[str, Any], batch_size: int | None, shard: str | None, keep: bool, out: Path
) -> None:
    from jaxlinrl._base.host import format_bytes
    from jaxlinrl.sweeps.share import Share
    from jaxlinrl.sweeps.spec.experiment import Experiment

    plan = Experiment(**arguments)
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
