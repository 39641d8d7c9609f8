"""`jaxlinrl plot`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxlinrl._base.errors import InputError, unknown
from jaxlinrl.cli.options import parse_list

_AXES = {"regret": (), "final": ("x",), "heatmap": ("x", "y"), "phases": ()}


def plot(
    results: Annotated[Path, typer.Argument(help="A results.nc, or its folder.")] = Path("out"),
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="A .png, .pdf or .svg file, or a folder for KIND.png and KIND.pdf. "
            "Default: the results' folder.",
        ),
    ] = None,
    kind: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="regret (curves, one panel per ζ), final (against --x), heatmap (--x by --y) "
            "or phases (at one ζ).",
        ),
    ] = "regret",
    x: Annotated[
        str | None, typer.Option(metavar="NAME", help="zeta (default) or a hyperparameter.")
    ] = None,
    y: Annotated[
        str | None, typer.Option(metavar="NAME", help="agent (default), zeta or a hyperparameter.")
    ] = None,
    zeta: Annotated[str | None, typer.Option(metavar="LIST", help="Draw only these ζ.")] = None,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Draw only this agent or setting. Repeat for several."),
    ] = None,
) -> None:
    """Draw a figure from a results file."""
    from jaxlinrl import report
    from jaxlinrl.sweeps import load

    if kind not in _AXES:
        raise unknown("kind", kind, _AXES)
    axes: dict[str, Any] = {name: value for name, value in (("x", x), ("y", y)) if value}
    for name in axes.keys() - _AXES[kind]:
        raise InputError(f"--kind {kind} has no --{name}: leave it out, or use --kind heatmap.")
    data = _select(load(results), zeta, agent)
    if kind == "regret":
        figure = report.regret_figure(data)
    else:
        figure = getattr(report, f"plot_{kind}")(data, **axes).figure
    out = out or (results if results.is_dir() else results.parent)
    is_file = out.suffix and not out.is_dir()
    for path in [out] if is_file else [out / f"{kind}.png", out / f"{kind}.pdf"]:
        report.save_figure(figure, path)
        print(f"Wrote {path}")


def _select(data: Any, zeta: str | None, agents: list[str] | None) -> Any:
    if zeta is not None:
        held = data["zeta"].values.tolist()
        for value in parse_list(zeta) or [zeta]:
            if value not in held:
                raise InputError(f"The results have no zeta {value}: choose from {held}.")
        data = data.sel(zeta=list(dict.fromkeys(parse_list(zeta))))
    if agents:
        valid = [*data["name"].values.tolist(), *data["agent"].values.tolist()]
        for name in agents:
            if name not in valid:
                raise unknown("agent", name, valid)
        data = data.isel(agent=(data["name"].isin(agents) | data["agent"].isin(agents)).values)
    return data
