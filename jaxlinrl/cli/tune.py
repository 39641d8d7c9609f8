"""`jaxlinrl tune`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxlinrl._base.errors import InputError
from jaxlinrl.cli import declarations as shared
from jaxlinrl.cli.options import parse_overrides
from jaxlinrl.cli.outputs import print_columns
from jaxlinrl.cli.progress import showing_progress


def tune(
    experiment: Annotated[Path | None, typer.Argument(help="An experiment file (TOML).")] = None,
    agent: shared.AgentFlag = None,
    settings: shared.SetFlag = None,
    ranges: shared.TuneFlag = None,
    budget: shared.BudgetFlag = None,
    model: shared.ModelFlag = None,
    option: shared.OptionFlag = None,
    zeta: shared.ZetaFlag = None,
    seeds: Annotated[str | None, shared.flag("N", "Seeds for each trial. Default 32.")] = None,
    episodes: shared.EpisodesFlag = None,
    root_seed: shared.RootSeedFlag = None,
    precision: shared.PrecisionFlag = None,
) -> None:
    """Find the hyperparameters with the least mean regret, and print them as flags for `sweep`.

    Every agent that has ranges gets the same budget, on seeds that no sweep uses.
    """
    from jaxlinrl.cli.flags import draft_of
    from jaxlinrl.searching.drafts import tuners

    overrides = parse_overrides(
        zeta=zeta, episodes=episodes, root_seed=root_seed, precision=precision
    )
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
    searches = tuners(draft._replace(tuning=draft.tuning | parse_overrides(seeds=seeds)))
    if not searches:
        raise InputError("There is nothing to tune: give a range, such as --tune beta=0.01,10.")
    tuned = run_tuners(searches)
    if tuned.keys() <= draft.ranges.keys():  # no flag can address one setting of a grid
        words = (f"{label}.{x}" for label in tuned for x in _values(tuned[label], searches[label]))
        print("For `jaxlinrl sweep`:", " ".join(f"--set {shlex.quote(word)}" for word in words))


def run_tuners(searches: dict[str, Any]) -> dict[str, Any]:
    """The tuned agents by label, which are also printed."""
    tuned, rows = {}, [["tuned", "to", "in tuning"]]
    for label, tuner in searches.items():
        with showing_progress("Tuning") as progress:
            tuned[label], regret = tuner.run(progress)
        rows.append(
            [label, ", ".join(_values(tuned[label], tuner)), f"mean {tuner.quantity} {regret:,.4g}"]
        )
    if tuned:
        print_columns(rows, right=range(2, 3))
    return tuned


def _values(agent: Any, tuner: Any) -> list[str]:
    return [f"{name}={getattr(agent, name)!r}" for name in tuner.ranges]
