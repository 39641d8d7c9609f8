"""Runs of an earlier version that this one would play otherwise, and must not be mixed with."""

from collections.abc import Iterator, Mapping

from jaxlinrl import agents
from jaxlinrl._base.classes import Classes
from jaxlinrl.agents.protocol import stands_for
from jaxlinrl.sweeps.spec.record import Record, models_of, numberings

_CORRECTED_IN_0_3 = {
    "CertLSVIUCB": "took the logarithms of Cert-LSVI-UCB's γ_l to base e, not 2",
    "PhasedElimination": "took very short features for 0 in PhasedElimination",
    "UniformLinear": "shifted and clipped the rewards of UniformLinear",
}


def release_of(record: Record) -> str:
    """Such as "0.2"."""
    return ".".join(record["jaxlinrl"].split(".")[:2])


def _errors(release: str, agent: Record, model: Record, live: object) -> Iterator[str]:
    """What a release did wrong in the runs of one setting. `live` is its agent, if at hand."""
    by_theorem = agent["type"] in ("Eleanor", "LinUCB") and agent["parameters"]["theory_scale"]
    if release == "0.1" and by_theorem:
        yield "counted the noise twice in the theorem's radius"
    if release in ("0.1", "0.2"):
        held = (base for cls in Classes.of(live).types for base in cls.__mro__)
        names = {agent["type"], model["type"]}
        names |= {cls.__name__ for cls in held if cls in agents.BUILT_IN.values()}
        yield from (error for name, error in _CORRECTED_IN_0_3.items() if name in names)
        if names & {"Eleanor", "Balancing"} and model["sizes"]["horizon"] > 1:
            yield "planned ELEANOR with a weaker solver"
        if hasattr(live, "absorb") and not stands_for(live, "absorb", "update"):
            yield "passed over a subclass's own update in some episodes"


def outdated_groups(record: Record, live: Mapping[str, object] | None = None) -> dict[int, str]:
    """The groups of a record whose runs this version does not repeat, each with the reason.

    `live` has agents by their stored types. Only they can tell what users' classes inherit.
    """
    release, settings = release_of(record), record["agents"]
    return {
        group: f"version {release} {error}"
        for group, (members, _, model) in enumerate(numberings(record))
        for agent in map(settings.__getitem__, members)
        for error in _errors(
            release, agent, models_of(record)[model], (live or {}).get(agent["type"])
        )
    }
