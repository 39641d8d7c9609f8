"""The agents and space of a search, from their names and values."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlinrl import envs
from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.parameters import build, named
from jaxlinrl.config import lookup
from jaxlinrl.config.catalog import ALL_FAMILIES
from jaxlinrl.config.experiment_files import sizes_of
from jaxlinrl.config.sections import Section
from jaxlinrl.sweeps.spec.models import Models

_SPACES = {"LinearSpace": envs.LinearSpace}


def find_space(name: str, options: Section, root_seed: int = 0) -> Any:
    """A space or a model by name. A family stands for its seed 0's model at ζ = 0."""
    if space := named(_SPACES, name):
        return build(space, options)
    try:
        found = lookup.find_model(name, options, Path())
    except InputError as error:
        if not str(error).startswith("Unknown model " + repr(name)):
            raise
        raise InputError(f"A space is LinearSpace, module:name or a model. {error}") from None
    if named(ALL_FAMILIES, name) is None:
        return found
    with jax.enable_x64(True):
        mdp = Models(found, root_seed).sample(0.0)
    return envs.Perturbed(mdp, getattr(found, "misspecify", "both"))  # type: ignore[arg-type]


def one_agent(label: str, table: Section, space: Any, episodes: Any) -> Any:
    """The agent of a table, for a checked space. `theory` takes the sizes of its models."""

    def sizes() -> dict[str, float]:
        with jax.enable_x64(True):
            found = sizes_of(space(np.zeros(space.size), 0.0))
        return found | {"episodes": whole_number("episodes", episodes)}

    values = dict(table)
    cls = lookup.find_agent_class(values.pop("type"), Path())
    (_, agent), *others = lookup.make_agents(cls, values, sizes).settings
    if others:
        raise InputError(
            f"A search takes one setting of {label!r}, not a grid: give single values."
        )
    return agent
