"""`jaxlinrl list`."""

import dataclasses
import inspect
from typing import Annotated

import typer

from jaxlinrl._base.errors import unknown
from jaxlinrl.cli.outputs import print_columns


def listing(
    name: Annotated[
        str | None,
        typer.Argument(help="Show only this agent or family, with its full description."),
    ] = None,
) -> None:
    """Show the agents, the families of models, and their parameters."""
    from jaxlinrl.agents import BUILT_IN
    from jaxlinrl.config.catalog import ALL_FAMILIES, ModelOptions
    from jaxlinrl.config.simulator_options import DatasetOptions, GymnaxOptions
    from jaxlinrl.envs import LinearSpace

    if name is not None:
        classes: dict[str, type] = {**BUILT_IN, **ALL_FAMILIES, "LinearSpace": LinearSpace}
        found = [cls for known, cls in classes.items() if known.lower() == name.lower()]
        if not found:
            raise unknown("agent or family", name, classes)
        _show(found[0], whole=True)
        return
    print("AGENTS  (--agent TYPE --set NAME=VALUES)\n")
    for agent in BUILT_IN.values():
        _show(agent)
    print("FAMILIES  (--model NAME --option KEY=VALUE)\n")
    for family in ALL_FAMILIES.values():
        _show(family)
    print("SPACES TO SEARCH  (--space NAME --option KEY=VALUE)\n")
    _show(LinearSpace)
    print("YOUR OWN MODELS  (--model FILE.csv, FILE.npz or gym:ID --option KEY=VALUE)\n")
    print_columns(_parameters(ModelOptions), indent="  ")
    print("\nDATA SETS  (--model FILE.csv --option label=COLUMN --option KEY=VALUE)\n")
    print_columns(_parameters(DatasetOptions), indent="  ")
    print("\nGYMNAX  (--model gymnax:ID --option KEY=VALUE)\n")
    print_columns(_parameters(GymnaxOptions), indent="  ")


def _show(cls: type, whole: bool = False) -> None:
    text = (inspect.getdoc(cls) or "").split(">>>")[0].strip()
    print(f"{cls.__name__}: {text if whole else text.splitlines()[0]}" + "\n" * whole)
    rows = _parameters(cls)
    if hasattr(cls, "theory"):
        rows.append(["theory", "false", "take the paper's constants for the model's sizes"])
    print_columns(rows, indent="  ")
    print()


def _parameters(cls: type) -> list[list[str]]:
    """Each parameter's name, default and description."""
    rows = []
    for field in dataclasses.fields(cls):
        bounds = field.metadata.get("bounds", {})
        limits = [f"{word.replace('_', ' ')} {bound:g}" for word, bound in bounds.items()]
        allowed = ", ".join([*limits, *(field.metadata.get("choices") or ())])
        default = field.default
        shown = str(default).lower() if default is None or isinstance(default, bool) else default
        text = field.metadata.get("doc", "") + (f" ({allowed})" if allowed else "")
        rows.append([field.name, str(shown), text])
    return rows
