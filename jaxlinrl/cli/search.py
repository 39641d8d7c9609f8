"""`jaxlinrl search`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxlinrl.cli import flags
from jaxlinrl.cli.flags import flag
from jaxlinrl.cli.outputs import resumable, showing_progress, write_breaks
from jaxlinrl.cli.printing import print_columns, with_reasons

if TYPE_CHECKING:
    from pandas import DataFrame

    from jaxlinrl.searching.found import Found


def search(
    agent: Annotated[
        str | None, flag("TYPE", "The agent to break: a built-in type, or module:Class.")
    ] = None,
    versus: Annotated[str | None, flag("TYPE", "An agent whose regret is subtracted.")] = None,
    breaks: Annotated[
        str | None, flag("NAME", "An inequality to break instead: a lemma, or module:function.")
    ] = None,
    of: flags.OfFlag = None,
    settings: Annotated[
        list[str] | None,
        flag("[agent.|versus.]NAME=VALUE", "A hyperparameter of one, or all with it.", "--set"),
    ] = None,
    space: Annotated[str, flag("NAME", "A space, module:name, or a model.")] = "LinearSpace",
    option: Annotated[list[str] | None, flag("KEY=VALUE", "An option of the space.")] = None,
    zeta: Annotated[float, flag("Z", "The most misspecification.")] = 0.25,
    episodes: flags.EpisodesFlag = None,
    generations: Annotated[int | None, flag("N", "Populations to play. Default 300.")] = None,
    population: Annotated[int | None, flag("N", "Models in each. Default 96.")] = None,
    seeds: Annotated[int | None, flag("N", "Fresh seeds for the finding. Default 256.")] = None,
    root_seed: flags.RootSeedFlag = None,
    precision: flags.PrecisionFlag = None,
    survival: Annotated[
        bool, typer.Option(help="Try other constants, a longer run and retuned agents.")
    ] = True,
    out: Annotated[Path, flag("DIR", "Folder for the finding.")] = Path("found"),
    overwrite: flags.OverwriteFlag = False,
) -> None:
    """Find the model on which an agent has the most regret, or the most beyond another's.

    Without --agent, it is Cert-LSVI-UCB without its certificate, versus the whole algorithm. The
    same command resumes a search that was stopped.

    With --breaks, find a model on which an inequality fails, and shrink it. The agent is then
    Cert-LSVI-UCB by default.
    """
    from jaxlinrl import searching
    from jaxlinrl.config.lookup import find_inequality
    from jaxlinrl.config.searches import find_space, one_agent
    from jaxlinrl.searching.population import read_space

    tables: flags.Tables = {"agent": [{"type": agent or "CertLSVIUCB"}]}
    if agent is None and breaks is None:
        tables["agent"] = [{"type": "CertLSVIUCB", "certify": False}]
        versus = versus or "CertLSVIUCB"
    tables |= {"versus": [{"type": versus}]} if versus else {}
    flags.set_values(tables, settings, Path())
    length = flags.parse_value(episodes or "2000")
    models = read_space(find_space(space, flags.parse_options(option), root_seed or 0))
    given: dict[str, Any] = {"zeta": zeta, "episodes": length, "out": out, "overwrite": overwrite}
    given |= {label: one_agent(label, table, models, length) for label, (table,) in tables.items()}
    given |= {"generations": generations, "population": population, "seeds": seeds}
    given |= {"root_seed": root_seed, "precision": precision, "of": of}
    given["breaks"] = None if breaks is None else find_inequality(breaks, Path())
    given = {name: value for name, value in given.items() if value is not None}
    with resumable(out):
        with showing_progress("Searching") as progress:
            finding = searching.search(space=models, progress=progress, **given)
        _report(finding, out, survival)


def _report(finding: "Found", folder: Path, survival: bool) -> None:
    from jaxlinrl import report
    from jaxlinrl.report.figures import panels
    from jaxlinrl.report.figures.style import finish
    from jaxlinrl.searching.journal import FIGURES, SURVIVAL

    print(*(f"{name}: {agent}" for name, agent in finding.agents.items()), "", finding, sep="\n")
    if "inequality" in finding.data.dims:
        names = ("model.npz", "results.nc", *write_breaks(finding.data, folder))
        print(f"Wrote {', '.join(names)} in {folder}")
        return
    figure, (climb, fresh) = panels(2, 2, (3.8, 2.8))
    climb.plot(range(1, len(finding.scores) + 1), finding.scores)
    words = "excess " * ("versus" in finding.agents) + finding.of
    finish(climb, "generation", f"median {words}", legend=False).set_title("the search")
    report.plot_regret(finding.data, fresh, of=finding.of)
    fresh.set_title("the model found, on fresh seeds")
    for name in FIGURES:
        report.save_figure(figure, folder / name)
    if survival:
        with showing_progress("Other conditions", "steps") as progress:
            table = finding.survival(progress)
        report.write_table(table, folder / SURVIVAL)
        _print_survival(table, finding.of)
    names = ("model.npz", "results.nc", *[SURVIVAL] * survival, *FIGURES)
    print(f"\nWrote {', '.join(names)} in {folder}")


def _print_survival(table: "DataFrame", of: str) -> None:
    from jaxlinrl.report.tables import number, with_interval

    means, last = (["agent", "versus"], "excess") if "versus" in table else ([], "agent")
    rows = [["condition", *means, f"{last} [95% interval]", "not ok"]]
    for row in table.to_dict("records"):
        interval = with_interval(row[last], row[f"{last}_low"], row[f"{last}_high"])
        shown = [number(row[name]) for name in means]
        rows.append([row["condition"], *shown, interval, f"{row['not_ok']:,}"])
    print(f"\nMean {of} under other conditions")
    print_columns(with_reasons(rows, table), right=range(1, len(rows[0])), indent="  ")
