"""Joining the shards of a sweep into one results file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from jaxlinrl._base.errors import InputError
from jaxlinrl.sweeps.aliases import with_aliases
from jaxlinrl.sweeps.locking import locked
from jaxlinrl.sweeps.publish import publish
from jaxlinrl.sweeps.read_folder import Folder, read_folder
from jaxlinrl.sweeps.reconcile import Agenda, Request, reconcile_merged
from jaxlinrl.sweeps.spec.comparison import difference, lineage_hash
from jaxlinrl.sweeps.spec.corrections import outdated_groups
from jaxlinrl.sweeps.spec.record import Record, group_runs, numberings
from jaxlinrl.sweeps.storage.folder import Manifest, Shard, common
from jaxlinrl.sweeps.storage.netcdf import load, require_netcdf
from jaxlinrl.sweeps.storage.pieces import Pieces

if TYPE_CHECKING:
    import xarray

_MOST_NAMED = 20


def merge(
    *folders: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> "xarray.Dataset":
    """Write `results.nc` from the shards that `sweep(..., shard=...)` computed.

    Nothing is simulated, and nothing that a file names is imported. Shards in separate folders
    must have grown by the same steps.

    Args:
        *folders: The folder that the shards shared, or the folder of each.
        out: The folder to write to. By default, the first of `folders`.
        overwrite: Whether to replace another experiment in `out`, unless that is one of `folders`.

    Returns:
        The results of the whole sweep, opened lazily as by `load`.

    Raises:
        InputError: If a shard is missing, unfinished or from other settings, or if `out` holds
            another experiment. The message names it, and nothing is written.

    Examples:
        >>> import tempfile
        >>> folder, agents = tempfile.TemporaryDirectory(), {"uniform": jl.agents.Uniform()}
        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=np.array([0.0, 1.0]))
        >>> for shard in ("1/2", "2/2"):
        ...     jl.sweep(agents, arms, seeds=8, episodes=100, batch_size=4, out=folder.name,
        ...              shard=shard)
        >>> with folder, jl.merge(folder.name) as data:
        ...     data["seed"].values.tolist()
        [0, 1, 2, 3, 4, 5, 6, 7]
    """
    require_netcdf()
    if not folders:
        raise InputError("Give the folder or folders that the shards wrote to.")
    sources = [read_folder(Path(folder)) for folder in folders]
    path = sources[0].path if out is None else Path(out)
    inside = next((each for each in sources if each.path.resolve() == path.resolve()), None)
    target = inside or read_folder(path)
    record, total, manifests = _agreed(sources, target)
    hashes = {each for manifest in manifests for each in manifest.hashes}
    listed = [piece for each in sources for piece in each.pieces if piece.experiment in hashes]
    pieces = Pieces(target.path, record, [p for p in listed if p.episodes <= record["episodes"]])
    _check_finished(pieces, record, total)
    ancestors = {each for manifest in manifests for each in manifest.record.get("ancestors", [])}

    def decide(folder: Folder) -> Agenda:
        # Each shard has checked its ancestors' code. Overwriting a source would delete shards.
        parts = {key: held for held in folder.records if (key := lineage_hash(held)) in ancestors}
        return reconcile_merged(folder, Request(record, overwrite and inside is None, parts))

    devices = ", ".join(dict.fromkeys(manifest.attributes["device"] for manifest in manifests))
    with locked(target, Shard(), decide(target), decide):
        publish(pieces, manifests[0].attributes | {"device": devices}, [s.path for s in sources])
    return load(path)


def _agreed(sources: list[Folder], target: Folder) -> tuple[Record, int, list[Manifest]]:
    """The record and the number of shards that all these manifests must have in common."""
    shards = []
    for source in sources:
        if not source.manifests or "manifests" in source.unreadable:
            empty = f"{source.path} holds no shards: give a folder that a sweep wrote to."
            raise InputError(source.unreadable.get("manifests", empty))
        shards += [(shard, source.path, each) for shard, each in source.manifests.items()]
    # The others are compared with the first, which should be one that can tell code apart.
    shards.sort(key=lambda each: "fingerprints" not in each[2].record)
    first, home, manifest = shards[0]
    record = with_aliases(manifest.record, [*sources, target])
    for shard, path, (other, *_) in shards[1:]:
        split = None if shard.total == first.total else "it is split into another number of shards"
        grown = None if numberings(other) == numberings(record) else "it grew by other steps"
        if reason := difference(other, record) or split or grown:
            raise InputError(
                f"Shard {shard} in {path} does not match shard {first} in {home}: {reason}. "
                "Run every shard with the same settings."
            )
    outdated = [(s, errors) for s, _, each in shards if (errors := outdated_groups(each.record))]
    if 0 < len(outdated) < len(shards):
        error = next(iter(outdated[0][1].values()))
        raise InputError(
            f"In shard {_named([shard for shard, _ in outdated])}, {error}, unlike in the others. "
            "Run each again with --shard, then merge again."
        )
    return record, first.total, [manifest for *_, manifest in shards]


def _check_finished(pieces: Pieces, record: Record, total: int) -> None:
    groups = list(zip(group_runs(record), pieces.missing(Shard()), strict=True))
    unfinished = [
        shard
        for shard in (Shard(number + 1, total) for number in range(total))
        if any(common(gap, shard.share(runs)) for runs, gaps in groups for gap in gaps)
    ]
    if unfinished:
        raise InputError(
            f"Missing or unfinished: shard {_named(unfinished)}. "
            "Run each with --shard, then merge again."
        )


def _named(shards: list[Shard]) -> str:
    more = f" and {len(shards) - _MOST_NAMED:,} more" if len(shards) > _MOST_NAMED else ""
    return ", ".join(map(str, shards[:_MOST_NAMED])) + more
