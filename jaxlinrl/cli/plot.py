"""`jaxlinrl plot`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from jaxlinrl._base.errors import InputError, check_known
from jaxlinrl.cli.flags import ResultsArgument, flag, parse_list, switch

if TYPE_CHECKING:
    from xarray import Dataset

_FLAGS = {
    "regret": ("colour", "quantiles"),
    "final": ("x", "colour", "quantiles"),
    "heatmap": ("x", "y"),
    "phases": ("colour",),
    "breaks": (),
    "table": (),
}
_OF_ONE = (None, "regret", "final", "heatmap", "table")


def plot(
    results: ResultsArgument = Path("out"),
    out: Annotated[
        Path | None,
        flag(
            "PATH",
            "A .png, .pdf or .svg file (for a table .md, .tex or .csv), or a folder for the "
            "first two, named after --kind, --inequality, --of and --tuned. Default: the "
            "results' folder.",
        ),
    ] = None,
    kind: Annotated[
        str | None,
        flag(
            "NAME",
            "regret (curves, one panel per model and ζ), final (against --x), heatmap (--x by "
            "--y), phases (at one ζ), breaks (of verify) or table (agents by ζ). Default: regret, "
            "or final if --of has no curve.",
        ),
    ] = None,
    x: Annotated[
        str | None, flag("NAME", "zeta (default), a hyperparameter, model, or a size such as dim.")
    ] = None,
    y: Annotated[str | None, flag("NAME", "agent (default), or as for --x.")] = None,
    zeta: Annotated[str | None, flag("LIST", "Draw only these ζ.")] = None,
    agent: Annotated[
        list[str] | None, flag("NAME", "Draw only this agent or setting. Repeat for several.")
    ] = None,
    model: Annotated[
        list[str] | None, flag("LABEL", "Draw only this model. Repeat for several.")
    ] = None,
    inequality: Annotated[
        str | None, flag("NAME", "Draw only this one, as --of slack needs.")
    ] = None,
    of: Annotated[
        list[str] | None,
        flag(
            "NAME",
            "returns, suboptimality, a diagnostic or a probe in place of regret. A table takes "
            "several. Default: regret; returns where that is unknown, and suboptimality for "
            "offline agents.",
        ),
    ] = None,
    tuned: Annotated[
        bool, switch("--tuned", "Pick each grid's best on half of the seeds; show it on the rest.")
    ] = False,
    colour: Annotated[
        str | None, flag("NAME", "The hyperparameter on a colour bar, or agent for a full legend.")
    ] = None,
    quantiles: Annotated[
        str | None, flag("LIST", "The ends of the bands or bars, such as 0.1,0.9.")
    ] = None,
) -> None:
    """Draw a figure, or write a table, from a results file."""
    from jaxlinrl import report
    from jaxlinrl.report import quantities
    from jaxlinrl.sweeps import load

    if kind is not None:
        check_known("kind", [kind], _FLAGS)
    names = [name.strip() for each in of or [] for name in each.split(",")]
    data = _select(load(results), zeta, agent, model)
    if inequality is not None:
        if "inequality" not in data.dims:
            raise InputError("These results check no inequality: leave out --inequality.")
        check_known("inequality", [inequality], data["inequality"].values.tolist())
        data = data.sel(inequality=inequality)
    names = names or ["suboptimality"] * (quantities.is_offline(data) and kind in _OF_ONE)
    no_curve = any(name in data and "episode" not in data[name].dims for name in names)
    kind = kind or ("final" if no_curve else "regret")
    ends = None if quantiles is None else parse_list(quantiles)
    options = _options(kind, names, x=x or None, y=y or None, colour=colour, quantiles=ends)
    aim = names[0] if names[:1] in (["suboptimality"], ["final_suboptimality"]) else None
    data = report.tuned(data, of=aim) if tuned else data

    out = out or (results if results.is_dir() else results.parent)
    parts = [
        kind,
        *[inequality or ""] * bool(inequality),
        *(name for name in names if names != ["regret"]),
        *["tuned"] * tuned,
    ]
    stem = "-".join(re.sub(r"\W", "_", part) for part in parts)
    suffixes = ("md", "tex") if kind == "table" else ("png", "pdf")
    paths = [out] if out.suffix and not out.is_dir() else [out / f"{stem}.{x}" for x in suffixes]
    if kind != "table":
        draw = getattr(report, f"{kind}_figure" if kind in ("regret", "breaks") else f"plot_{kind}")
        figure = draw(data, **options).figure
    for path in paths:
        if kind == "table":
            report.write_comparison(data, path, **options)
        else:
            report.save_figure(figure, path)
        print(f"Wrote {path}")


def _options(kind: str, names: list[str], **flags: object) -> dict[str, Any]:
    """The flags that were given, as arguments of the function behind `kind`."""
    given = {name: value for name, value in flags.items() if value is not None}
    if wrong := next((name for name in given if name not in _FLAGS[kind]), None):
        others = " or ".join(other for other in _FLAGS if wrong in _FLAGS[other])
        raise InputError(f"--kind {kind} has no --{wrong}: leave it out, or use --kind {others}.")
    if names and kind == "breaks":
        raise InputError("--kind breaks has no --of: leave it out, or use --kind final.")
    if len(names) > 1 and kind != "table":
        raise InputError("A figure shows one quantity: give one --of, or use --kind table.")
    return given | ({"of": names if kind == "table" else names[0]} if names else {})


def _select(
    data: "Dataset", zeta: str | None, agents: list[str] | None, models: list[str] | None
) -> "Dataset":
    if zeta is not None:
        held = data["zeta"].values.tolist()
        if absent := [value for value in parse_list(zeta) or [zeta] if value not in held]:
            raise InputError(f"The results have no zeta {absent[0]}: choose from {held}.")
        data = data.sel(zeta=list(dict.fromkeys(parse_list(zeta))))
    if agents:
        check_known("agent", agents, data["name"].values.tolist() + data["agent"].values.tolist())
        data = data.isel(agent=(data["name"].isin(agents) | data["agent"].isin(agents)).values)
    if models:
        if "model" not in data.dims:
            raise InputError("These results are of one model: leave out --model.")
        check_known("model", models, data["model"].values.tolist())
        data = data.sel(model=list(dict.fromkeys(models)))
    return data
