"""`jaxlinrl reproduce`."""

import functools
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from jaxlinrl._base.errors import unknown
from jaxlinrl.cli.flags import flag, switch
from jaxlinrl.cli.outputs import resumable, showing_progress


def reproduce(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="poster, constant-regret, gap-map, certificate, eleanor, linucb, ranking, "
            "worst-case, mirror or dimension, or its number from 1 to 10. Default: all.",
        ),
    ] = None,
    full: Annotated[bool, switch("--full/--quick", "The size. The docs show the full.")] = False,
    out: Annotated[Path, flag("DIR", "Results go to DIR/SIZE/NAME.")] = Path("reproduced"),
    overwrite: Annotated[bool, switch("--overwrite", "Compute afresh what --out holds.")] = False,
) -> None:
    """Test the papers' claims; write a figure and verdicts for each experiment.

    The same command resumes, and computes nothing twice.
    """
    from jaxlinrl.experiments import STUDIES
    from jaxlinrl.experiments.running import check_needs, run_sweeps, write_findings
    from jaxlinrl.report.reasons import why_not_ok

    known = STUDIES | {str(number): study for number, study in enumerate(STUDIES.values(), 1)}
    studies = {}
    for name in names or STUDIES:
        study = known.get(name.lower().replace("_", "-"))
        if study is None:
            raise unknown("experiment", name, STUDIES)
        studies[study.name] = study
    fill = functools.partial(
        textwrap.fill, width=100, subsequent_indent=" " * 6, break_on_hyphens=False
    )
    size = "full" if full else "quick"
    for study in studies.values():
        check_needs(study, out / size / study.name, overwrite)
    for study in studies.values():
        folder = out / size / study.name
        with resumable(out):
            results = run_sweeps(study, full, folder, overwrite, showing_progress)
        verdicts = write_findings(study, results, folder)
        print(f"{study.name} ({size} size): {study.question}")
        for claim, _, verdict, evidence in verdicts.itertuples(index=False):
            for text, indent in ((f"{verdict.upper()}: {claim}", " " * 2), (evidence, " " * 6)):
                print(fill(text, initial_indent=indent))
        for name, data in results.items():
            if why := why_not_ok(data):
                print(fill(f"Not ok in {name}: {why}.", initial_indent=" " * 2))
        print(f"  Figure, rules and results: {folder}\n", flush=True)
