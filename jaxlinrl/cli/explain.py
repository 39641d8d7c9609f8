"""`jaxlinrl explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from jaxlinrl.cli.flags import ResultsArgument, flag
from jaxlinrl.cli.printing import print_columns

if TYPE_CHECKING:
    from jaxlinrl.explanation.breaches import Breach

_ROWS = 8


def explain(
    results: ResultsArgument = Path("out"),
    agent: Annotated[str | None, flag("LABEL", "A setting's label, or an agent's name.")] = None,
    zeta: Annotated[float | None, flag("VALUE", "One of the results' values of ζ.")] = None,
    seed: Annotated[int | None, flag("N", "A seed, counting from 0.")] = None,
    model: Annotated[str | None, flag("LABEL", "A model, if the results have several.")] = None,
    inequality: Annotated[str | None, flag("NAME", "One that the results check.")] = None,
    out: Annotated[
        Path | None,
        flag("PATH", "A .png, .pdf or .svg file, or a folder. Default: beside the results."),
    ] = None,
) -> None:
    """Replay one run, and draw where its regret came from and what the agent believed.

    It takes the run with the most regret among those that the flags leave; or in the results of
    `verify`, the first seed that breaks an inequality. Like `sweep`, it imports the classes and
    functions that the results name.
    """
    from jaxlinrl import report
    from jaxlinrl._base.files import prepare_target
    from jaxlinrl.explanation.account import draw, title_of
    from jaxlinrl.explanation.replay import replay, worst_cells
    from jaxlinrl.sweeps.storage.netcdf import RESULTS

    path = results / RESULTS if results.is_dir() else results
    flags = {"model": model, "agent": agent, "zeta": zeta, "seed": seed, "inequality": inequality}
    out = out or path.parent
    if out.is_dir() or not out.suffix:
        targets = [out / f"explain.{suffix}" for suffix in ("png", "pdf")]
    else:  # checked now, as the replay takes a while
        targets = [prepare_target(out, (".png", ".pdf", ".svg"))[0]]
    run = replay(path, {name: value for name, value in flags.items() if value is not None})
    lost = run.seen["lost"][-1]
    print(title_of(run))
    rows = [
        [str(stage), str(s), f"{lost[stage, s]:,.4g}", f"{lost[stage, s] / lost.sum():.1%}"]
        for stage, s in worst_cells(lost, _ROWS)
    ]
    if rows:
        print_columns([["stage", "state", "regret", "share"], *rows], right=range(4))
    if run.breach is not None:
        _print_breach(run.breach)
    figure = draw(run)
    for target in targets:
        report.save_figure(figure, target)
    print(f"Wrote {' and '.join(map(str, targets))}")


def _print_breach(breach: "Breach") -> None:
    import numpy as np

    if not breach.episode:
        print(f"{breach.name} does not break in this run.")
        return
    entries, (states, actions, rewards) = breach.entries, breach.happened
    places = np.argwhere(entries < 0)
    print(f"{breach.name} first breaks in episode {breach.episode:,}. Its least slacks there:")
    for place in sorted(places, key=lambda place: entries[*place])[:_ROWS]:
        print(f"  slack{place.tolist() or ''} = {entries[*place]:.6g}")
    steps = zip(states, actions, rewards, strict=False)
    rows = [[str(h), str(s), str(a), f"{r:.4g}"] for h, (s, a, r) in enumerate(steps)]
    print("That episode:")
    print_columns([["stage", "state", "action", "reward"], *rows], right=range(4), indent="  ")
