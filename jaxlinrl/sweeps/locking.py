"""Between reconciling and computing: locking a folder, and making the changes decided on."""

import contextlib
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import filelock

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.files import PARTIAL, replacing
from jaxlinrl.sweeps.read_folder import Folder, read_folder
from jaxlinrl.sweeps.reconcile import Agenda
from jaxlinrl.sweeps.spec.record import Record
from jaxlinrl.sweeps.storage.folder import BATCHES, REPORTS, Manifest, Shard, shard_files
from jaxlinrl.sweeps.storage.netcdf import RESULTS, can_lock


@contextlib.contextmanager
def locked(
    folder: Folder,
    shard: Shard,
    agenda: Agenda,
    decide: Callable[[Folder], Agenda],
    attributes: Record | None = None,
    models: Iterable[tuple[str, bytes]] = (),
) -> Iterator[Agenda]:
    """Be the only process that writes this shard of a folder, or refuse and change nothing.

    Processes come in one at a time, each when the last one's manifest says whose the folder is.

    Args:
        folder: As it was read, without a lock.
        shard: The share to write. A merge takes the whole.
        agenda: What `decide` gave for that folder.
        decide: Called again only if another process has written to the folder since.
        attributes: Those of the results, for the manifest. A merge writes none.
        models: The named files of the fixed models.

    Yields:
        The agenda that was carried out.
    """
    path = folder.path
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file: give a folder for the results.")
    (path / BATCHES).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=path / BATCHES, suffix=PARTIAL) as file:
        locks = can_lock(file)
    if not locks:
        warnings.warn(f"{path} has no file locks: start each shard only once.", stacklevel=1)
    door, lock = (
        filelock.FileLock(name) if locks else contextlib.nullcontext()
        for name in (path / BATCHES / "folder.lock", shard.file(path, ".lock"))
    )
    with contextlib.ExitStack() as writing:
        with door:
            # In this order, all that a process has written shows unless it counts as a writer.
            writers = list(_writers(path)) if locks else []
            if folder.has_changed():
                agenda = decide(folder := read_folder(path))
            for other in writers:
                if agenda.clear or other == shard or other.total != shard.total:
                    what = f"shard {other} of {path}" if other.total > 1 else f"to {path}"
                    raise InputError(
                        f"Another process is writing {what}: wait for it, or choose another folder."
                    )
            writing.enter_context(lock)
            _make_way(folder, shard, agenda)
            if attributes is not None:
                _sign(folder, shard, Manifest(agenda.record, attributes, agenda.hashes), models)
        yield agenda


def _writers(folder: Path) -> Iterator[Shard]:
    for shard, path in shard_files(folder, ".lock").items():
        try:
            with filelock.FileLock(path, timeout=0):
                pass
        except filelock.Timeout:
            yield shard


def _make_way(folder: Folder, shard: Shard, agenda: Agenda) -> None:
    """Delete a sweep's files and no others. The manifests, which say whose they are, go last."""
    path, batches = folder.path, folder.path / BATCHES
    if agenda.results_kept_as:
        shutil.copyfile(path / RESULTS, path / agenda.results_kept_as)
    if agenda.warning:
        warnings.warn(agenda.warning, stacklevel=1)
    unwanted = [piece.path for piece in agenda.outdated]
    if shard.total == 1:  # what killed processes left half written
        unwanted += [*path.glob(f"{RESULTS}.*{PARTIAL}"), *batches.glob(f"*{PARTIAL}")]
    if agenda.clear:
        unwanted += [path / name for name in (*REPORTS, RESULTS)]
        unwanted += [batches / "model.npz", *batches.glob(f"model_{'[0-9a-f]' * 12}.npz")]
        unwanted += [*(piece.path for piece in folder.pieces), *shard_files(path, ".json").values()]
    for file in unwanted:
        file.unlink(missing_ok=True)


def _sign(
    folder: Folder, shard: Shard, manifest: Manifest, models: Iterable[tuple[str, bytes]]
) -> None:
    """Record what a shard is computing, in place of any other way of splitting the sweep."""
    for name, data in models:
        with replacing(folder.path / BATCHES / f"{name}.npz") as file:
            file.write(data)
    manifest.write(shard.file(folder.path, ".json"))
    for other in folder.manifests:
        if other.total != shard.total:
            other.file(folder.path, ".json").unlink(missing_ok=True)
