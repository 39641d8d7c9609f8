"""Runs of an earlier version that this one would play otherwise, and must not be mixed with."""

import shutil
import warnings
from pathlib import Path

from jaxlinrl.sweeps.spec.record import Record, models_of, numberings
from jaxlinrl.sweeps.storage.manifests import read_manifests
from jaxlinrl.sweeps.storage.netcdf import RESULTS, read_record
from jaxlinrl.sweeps.storage.pieces import list_pieces

_KEPT = "results-0.1.nc"


def _fault(agent: Record, horizon: int) -> str | None:
    if agent["type"] == "Eleanor" and horizon > 1:
        return "version 0.1 planned ELEANOR with a weaker solver"
    if agent["type"] in ("Eleanor", "LinUCB") and agent["parameters"]["theory_scale"] != 0:
        return "version 0.1 counted the noise twice in the theorem's radius"
    return None


def outdated_groups(record: Record) -> dict[int, str]:
    """The groups of a record whose runs this version does not repeat, each with the reason."""
    if not record["jaxlinrl"].startswith("0.1."):
        return {}
    return {
        group: fault
        for group, (members, _, model) in enumerate(numberings(record))
        for place in members
        if (fault := _fault(record["agents"][place], models_of(record)[model]["sizes"]["horizon"]))
    }


def set_aside_outdated(folder: Path) -> None:
    """Delete those groups' batch files, and keep a copy of the results that hold them."""
    outdated = {
        (each, group): fault
        for manifest in read_manifests(folder).values()
        for group, fault in outdated_groups(manifest.record).items()
        for each in manifest.hashes
    }
    pieces = [p for p in list_pieces(folder) if (p.experiment, p.group) in outdated]
    if not pieces:
        return
    faults = " and ".join(sorted({outdated[piece.experiment, piece.group] for piece in pieces}))
    note = f"In {folder}, {faults}, so those runs are played again."
    if (folder / RESULTS).exists() and outdated_groups(read_record(folder / RESULTS)):
        shutil.copyfile(folder / RESULTS, folder / _KEPT)
        note += f" The earlier results are kept as {_KEPT}."
    warnings.warn(note, stacklevel=1)
    for piece in pieces:
        piece.path.unlink(missing_ok=True)
