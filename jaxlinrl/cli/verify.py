"""`jaxlinrl verify`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxlinrl._base.errors import InputError
from jaxlinrl.cli import flags
from jaxlinrl.cli.flags import draft_of, flag, parse_overrides
from jaxlinrl.cli.sweep import carry_out


def verify(
    experiment: Annotated[
        Path | None, typer.Argument(help="An experiment file (TOML), or a results.nc to check.")
    ] = None,
    inequality: Annotated[
        list[str] | None,
        flag("LIST", "Lemmas by name, or module:function. `jaxlinrl list` shows the lemmas."),
    ] = None,
    agent: flags.AgentFlag = None,
    settings: flags.SetFlag = None,
    model: flags.ModelFlag = None,
    option: flags.OptionFlag = None,
    zeta: flags.ZetaFlag = None,
    seeds: flags.SeedsFlag = None,
    episodes: flags.EpisodesFlag = None,
    root_seed: flags.RootSeedFlag = None,
    precision: flags.PrecisionFlag = None,
    out: Annotated[Path, flag("DIR", "Folder for the results.")] = Path("verified"),
    overwrite: flags.OverwriteFlag = False,
) -> None:
    """Check inequalities in every episode of a sweep; write a table and a figure of their breaks.

    Flags override the experiment file, and the same command resumes. The defaults are an experiment
    file's. A break is a finding, so the exit status is 0.
    """
    from jaxlinrl.sweeps.entry import check_storable

    check_storable(out, None)
    overrides = parse_overrides(zeta=zeta, seeds=seeds, episodes=episodes)
    overrides |= parse_overrides(root_seed=root_seed, precision=precision)
    overrides |= parse_overrides(inequalities=",".join(inequality) if inequality else None)
    model = model or (None if experiment else "RandomLinear")
    draft = draft_of(experiment, overrides, agent, settings, None, model, option)
    if not draft.arguments.get("inequalities"):
        raise InputError("There is nothing to verify: give one such as --inequality optimism.")
    carry_out(draft, out, overwrite=overwrite)
