"""The agents and space of a search, from their names and values."""

from pathlib import Path
from typing import Protocol, cast

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxlinrl import envs
from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.parameters import build, named
from jaxlinrl.agents import Agent
from jaxlinrl.config import Section, lookup
from jaxlinrl.config.catalog import ALL_FAMILIES, SPACES, ModelOrFamily
from jaxlinrl.sweeps.spec.models import Models


class Space(Protocol):
    """A model for each vector of `size` numbers, and ζ."""

    @property
    def size(self) -> int: ...

    def __call__(self, vector: ArrayLike, zeta: ArrayLike, /) -> envs.MDP: ...


def find_space(name: str, options: Section, root_seed: int = 0) -> Space | ModelOrFamily:
    """A space or a model by name. A family stands for its seed 0's model at ζ = 0."""
    if space := named(SPACES, name):
        return cast(Space, build(space, options))
    try:
        model = lookup.find_model(name, options, Path())
    except InputError as error:
        if not str(error).startswith("Unknown model " + repr(name)):
            raise
        raise InputError(f"A space is LinearSpace, module:name or a model. {error}") from None
    if named(ALL_FAMILIES, name) is None:
        return model
    with jax.enable_x64(True):
        mdp = Models(model, root_seed).sample(0.0)
    return envs.Perturbed(mdp, getattr(model, "misspecify", "both"))  # type: ignore[arg-type]


def one_agent(label: str, table: Section, space: Space, episodes: object) -> Agent:
    """The agent of a table, for a checked space. `theory` takes the sizes of its models."""

    def model() -> envs.MDP:
        with jax.enable_x64(True):
            return space(np.zeros(space.size), 0.0)

    def sizes() -> lookup.Sizes:
        return lookup.sizes_of(model()) | {"episodes": whole_number("episodes", episodes)}

    values = dict(table)
    cls = lookup.find_agent_class(values.pop("type"), Path())
    (_, agent), *others = lookup.make_agents(cls, values, sizes, model).settings
    if others:
        raise InputError(
            f"A search takes one setting of {label!r}, not a grid: give single values."
        )
    return cast(Agent, agent)
