"""Looking inside a run: its policy, and any function of the agent's state and plan."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlinrl._base.errors import InputError, unknown
from jaxlinrl._base.loops import take
from jaxlinrl._base.numerics import as_real
from jaxlinrl.agents.protocol import optional
from jaxlinrl.simulation.match import Carry, Match

Probe = str | Callable[[Any, Any], Any]
"""A name that the agent offers, or a function of its state and plan."""


class Watch(NamedTuple):
    """What a run records besides its regret."""

    probes: tuple[Probe, ...] = ()
    switches: bool = False

    @classmethod
    def read(cls, probe: Any, switches: Any) -> "Watch":
        """From the arguments `probe=` and `switches=`."""
        probes = () if probe is None else probe if isinstance(probe, list | tuple) else (probe,)
        for each in probes:
            if not isinstance(each, str) and not callable(each):
                raise InputError(
                    'A probe is a name such as "weights", a function of (state, plan), or a list '
                    f"of those, not {each!r}."
                )
        if not isinstance(switches, int) or switches not in (0, 1):
            raise InputError(f"switches must be true or false, not {switches!r}.")
        return cls(tuple(dict.fromkeys(probes)), bool(switches))


def _next_plan(match: Match, progress: Carry, start: Array | None = None) -> tuple[Array, Any]:
    """The next episode's start, unless another is given, and its plan."""
    luck = take(match.luck_after(progress.tally.played, 1), 0)
    start = luck.start if start is None else start
    return start, match.plan(progress.state, luck.number, start)


def next_policy(match: Match, progress: Carry, start: Array | None = None) -> Array:
    """`[H, S]`, the next episode's actions. In a bandit each context's is planned for it."""
    if start is None and match.problem.horizon == 1 and optional(match.agent, "uses_start"):

        def action(s: Array) -> Array:
            return match.policy(_next_plan(match, progress, s)[1])(jnp.int32(0), s)

        return jax.lax.map(action, jnp.arange(match.problem.states, dtype=jnp.int32))[None]
    return match.table(_next_plan(match, progress, start)[1])


def offered(match: Match, progress: Carry) -> dict[str, Array]:
    """All that can be probed by name. What is not used is not computed."""
    start, plan = _next_plan(match, progress)
    named = {"policy": next_policy(match, progress)} if match.problem.tabular else {}
    if (estimate := optional(match.agent, "estimate")(match.problem, plan, start)) is not None:
        named["estimate"] = as_real(estimate)
    return named | optional(match.agent, "internals")(match.problem, progress.state, plan)


def look(match: Match, progress: Carry, probes: tuple[Probe, ...]) -> dict[str, Array]:
    """What the probes see between two episodes: the state, and the plan for the second."""
    named = offered(match, progress) if any(isinstance(each, str) for each in probes) else {}
    seen: dict[str, Array] = {}
    for probe in probes:
        if not isinstance(probe, str):
            found = _call(probe, progress.state, _next_plan(match, progress)[1])
        elif probe in named:
            found = {probe: named[probe]}
        else:
            raise unknown(f"probe of {type(match.agent).__name__}:", probe, named)
        for name, value in found.items():
            if name in seen:
                raise InputError(f"Two probes are called {name!r}: return dicts with other names.")
            seen[name] = _numbers(name, value)
    return seen


def _call(function: Callable, state: Any, plan: Any) -> Mapping:
    try:
        found = function(state, plan)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            "A probe must work under jax.jit, where the state and plan are traced: write it with "
            f"jax.numpy. {str(error).splitlines()[0]}"
        ) from error
    name = getattr(function, "__name__", "")
    return (
        found if isinstance(found, Mapping) else {name if name.isidentifier() else "probe": found}
    )


def _numbers(name: Any, value: Any) -> Array:
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"A probe cannot be called {name!r}: use letters, digits and underscores.")
    kind = getattr(getattr(value, "dtype", None), "kind", "")
    if not isinstance(value, int | float) and kind not in ("b", "i", "u", "f"):
        raise InputError(
            f"The probe {name!r} gave a {type(value).__name__}: return one array of numbers, or a "
            "dict of them."
        )
    return jnp.asarray(value)
