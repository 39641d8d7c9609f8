"""The second step: deciding what becomes of a folder that has been read. It touches no file.

A folder may be empty, unfinished, or hold an experiment to which the new one adds seeds, episodes,
models, agents, settings or values of ζ. Anything else is in the way.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from jaxlinrl._base.errors import InputError
from jaxlinrl.sweeps.read_folder import Folder
from jaxlinrl.sweeps.spec.comparison import SIZES_ASIDE, Overlap, difference, lineage_hash, own_hash
from jaxlinrl.sweeps.spec.corrections import outdated_groups, release_of
from jaxlinrl.sweeps.spec.record import Record, cell_count, numberings
from jaxlinrl.sweeps.storage.folder import REPORTS, Piece

_MEND = "Choose another folder, or replace it with --overwrite (overwrite=True)."


class Request(NamedTuple):
    """What a sweep or a merge wants of a folder."""

    record: Record
    overwrite: bool = False
    parts: Mapping[str, Record] = {}
    """By the `lineage_hash` of a record that it may have grown from: its part that must equal
    that one. Any other record must equal the whole."""
    keep_states: bool = False
    fixed_length: Sequence[str] = ()
    """The labels of the agents whose behaviour may depend on the number of episodes."""
    agents: Mapping[str, object] = {}
    """An agent of each stored type, for `outdated_groups`."""


class Agenda(NamedTuple):
    """What is to be done in a folder."""

    record: Record
    """The request's, with the folder's groups first, so that files there keep their meaning."""
    clear: bool = False
    """Whether the sweep that is there is deleted first."""
    results_kept_as: str | None = None
    """The name of a copy of results that a correction has outdated."""
    warning: str | None = None
    outdated: Sequence[Piece] = ()
    """The batch files to delete for that reason."""
    pieces: Sequence[Piece] = ()
    """The batch files to go on from."""
    hashes: Sequence[str] = ()
    """Those that the new manifest vouches for."""
    keep_states: bool = False
    extends: bool = False
    """Whether runs may go on from the states of a sweep with fewer episodes."""


def reconcile(folder: Folder, request: Request) -> Agenda:
    """How a sweep goes on in a folder.

    An unfinished one resumes even under `overwrite`, so that the same command always does.

    Raises:
        InputError: If results would be lost or mixed, and the request is not to overwrite.
    """
    if request.overwrite and _is_finished(folder):
        return _go_on(Folder(folder.path), request)._replace(clear=True)
    return _or_clear(_go_on, folder, request)


def reconcile_merged(folder: Folder, request: Request) -> Agenda:
    """The same for results that are merged from shards, and need none of the folder's files."""
    return _or_clear(_replace_results, folder, request)


def _or_clear(
    decide: Callable[[Folder, Request], Agenda], folder: Folder, request: Request
) -> Agenda:
    try:
        return decide(folder, request)
    except InputError as error:
        if not request.overwrite:
            raise InputError(f"{error} {_MEND}") from None
    return decide(Folder(folder.path), request)._replace(clear=True)


def _is_finished(folder: Folder) -> bool:
    """Whether it has results, and no sweep has begun to add to them."""
    if (results := folder.results) is None or folder.unreadable:
        return False
    return all(
        cell_count(held) <= cell_count(results)
        and all(held[size] <= results[size] for size in SIZES_ASIDE)
        for held in folder.records
    )


def _replace_results(folder: Folder, request: Request) -> Agenda:
    """Refuse unless the request's results would hold all that the folder's do."""
    record, results = request.record, folder.results
    if folder.unreadable:
        raise InputError(next(iter(folder.unreadable.values())))
    for held in folder.records:
        if reason := difference(held, request.parts.get(lineage_hash(held), record), SIZES_ASIDE):
            raise InputError(f"{folder.path} holds a different experiment: {reason}.")
    reports = [name for name in REPORTS if folder.path / name in folder.stamps]
    if reports and not folder.records:
        raise InputError(f"{folder.path} holds a {reports[0]} that is not from this sweep.")
    if results is None:
        return Agenda(record)
    for size in SIZES_ASIDE:
        if results[size] > record[size]:
            raise InputError(
                f"{folder.path} holds this experiment with {results[size]:,} {size}, more than the "
                f"{record[size]:,} asked for."
            )
    errors = outdated_groups(results, request.agents)
    if not errors or outdated_groups(record):  # shards of the same old version change no number
        return Agenda(record)
    name = f"results-{release_of(results)}.nc"
    warning = f"{_played_again(folder, errors)} The earlier results are kept as {name}."
    return Agenda(record, results_kept_as=name, warning=warning)


def _go_on(folder: Folder, request: Request) -> Agenda:
    agenda, record = _replace_results(folder, request), _grown(folder, request.record)
    manifests = folder.manifests.values()
    vouched = {each for manifest in manifests for each in manifest.hashes}
    hashes = vouched | {own_hash(record)}
    ours = [p for p in folder.pieces if p.experiment in hashes and p.episodes <= record["episodes"]]
    _check_episodes(folder, request, [piece for piece in ours if piece.experiment in vouched])
    errors = {
        (each, group): error
        for manifest in manifests
        for group, error in outdated_groups(manifest.record, request.agents).items()
        for each in manifest.hashes
    }
    outdated = [piece for piece in folder.pieces if (piece.experiment, piece.group) in errors]
    pieces = [piece for piece in ours if (piece.experiment, piece.group) not in errors]
    told = {piece.group: errors[piece.experiment, piece.group] for piece in outdated}
    return agenda._replace(
        record=record,
        warning=agenda.warning or (_played_again(folder, told) if told else None),
        outdated=outdated,
        pieces=pieces,
        hashes=sorted(hashes),
        keep_states=request.keep_states or any(piece.kind == "final" for piece in pieces),
        extends=not request.fixed_length,
    )


def _played_again(folder: Folder, errors: dict[int, str]) -> str:
    told = " and ".join(sorted(set(errors.values())))
    return f"In {folder.path}, {told}, so those runs are played again."


def _grown(folder: Folder, record: Record) -> Record:
    """The record with the `groups` and `ancestors` that it has in this folder."""
    records, groups = [manifest.record for manifest in folder.manifests.values()], None
    for held in sorted(records, key=cell_count, reverse=True):
        overlap = Overlap.of(held, record)
        if overlap and groups is None:
            groups = overlap.moved(held) + overlap.added(record)
        if not (overlap and groups) or groups[: len(numberings(held))] != overlap.moved(held):
            raise InputError(
                f"{folder.path} holds shards that grew to this experiment by other steps."
            )
    ancestors = {each for r in records for each in [lineage_hash(r), *r.get("ancestors", [])]}
    ancestors -= {lineage_hash(record)}
    return (
        record
        | ({"ancestors": sorted(ancestors)} if ancestors else {})
        | ({} if groups in (None, numberings(record)) else {"groups": groups})
    )


def _check_episodes(folder: Folder, request: Request, pieces: list[Piece]) -> None:
    """Refuse more episodes unless the runs there can go on."""
    lengths = [piece.episodes for piece in pieces if piece.kind == "results"]
    lengths += [folder.results["episodes"]] if folder.results else []
    if not lengths or min(lengths) == request.record["episodes"]:
        return
    held = f"{folder.path} holds this experiment with {min(lengths):,} episodes"
    if request.fixed_length:
        raise InputError(
            f"{held}, and agent {request.fixed_length[0]!r} cannot go on from there: it is not "
            "`anytime`, so its constants may depend on the number of episodes."
        )
    if not any(piece.kind == "final" for piece in pieces):
        raise InputError(
            f"{held}, but not the final states from which more would go on: a sweep keeps them "
            "with --keep-states (keep_states=True)."
        )
