"""`jaxlinrl offline`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxlinrl.cli import flags
from jaxlinrl.cli.flags import draft_of, flag, parse_overrides
from jaxlinrl.cli.sweep import carry_out
from jaxlinrl.config import Section

_DEFAULTS: Section = {
    "seeds": 256,
    "agents": {"FittedLSVI": {}, "PEVI": {}, "VAPVI": {}},
}


def offline(
    experiment: Annotated[Path | None, typer.Argument(help="An experiment file (TOML).")] = None,
    behaviour: Annotated[
        str | None,
        flag("WHAT", "uniform (default), probabilities, a policy's CSV file, or an agent's type."),
    ] = None,
    expert: Annotated[
        str | None, flag("LIST", "The chance of an optimal action instead: 0.95 is narrow data.")
    ] = None,
    agent: flags.AgentFlag = None,
    settings: flags.SetFlag = None,
    ranges: flags.TuneFlag = None,
    model: flags.ModelFlag = None,
    option: flags.OptionFlag = None,
    zeta: flags.ZetaFlag = None,
    seeds: Annotated[str | None, flag("N", "Data sets. Default 256, or the file's.")] = None,
    episodes: Annotated[str | None, flag("N", "The size of the largest. Default 2000.")] = None,
    at: Annotated[str | None, flag("LIST", "Sizes to report. Default 64 round numbers.")] = None,
    root_seed: flags.RootSeedFlag = None,
    precision: flags.PrecisionFlag = None,
    out: Annotated[Path, flag("DIR", "Folder for the results.")] = Path("offline"),
    overwrite: flags.OverwriteFlag = False,
    keep_states: flags.KeepStatesFlag = False,
) -> None:
    """Draw suboptimality against the size of the data, by algorithm and ζ, with intervals.

    It is `sweep`, with every agent learning from a behaviour's episodes. Without a file or --agent,
    the agents are FittedLSVI, PEVI and VAPVI. The same command resumes.
    """
    from jaxlinrl.sweeps.entry import check_storable

    check_storable(out, None)
    overrides = parse_overrides(zeta=zeta, seeds=seeds, episodes=episodes, at=at)
    overrides |= parse_overrides(root_seed=root_seed, precision=precision)
    given = {"behaviour": behaviour, "expert": expert}
    settings = [*(f"{key}={x}" for key, x in given.items() if x is not None), *(settings or [])]
    chosen = agent, settings, ranges, model, option
    draft = draft_of(experiment, overrides, *chosen, offline=_DEFAULTS)
    carry_out(draft, out, overwrite=overwrite, keep_states=keep_states)
