"""The first step of a sweep into a folder: reading what is there. No batch file is opened."""

import contextlib
import dataclasses
from pathlib import Path

from jaxlinrl._base.errors import InputError
from jaxlinrl.sweeps.spec.record import Record
from jaxlinrl.sweeps.storage import folder as files
from jaxlinrl.sweeps.storage.netcdf import RESULTS, read_record


@dataclasses.dataclass
class Folder:
    """What a folder held when it was read. By default, nothing."""

    path: Path
    manifests: dict[files.Shard, files.Manifest] = dataclasses.field(default_factory=dict)
    results: Record | None = None
    """The record in `results.nc`."""
    pieces: list[files.Piece] = dataclasses.field(default_factory=list)
    stamps: dict[Path, files.Stamp] = dataclasses.field(default_factory=dict)
    """Those of its manifests, results and reports."""
    unreadable: dict[str, str] = dataclasses.field(default_factory=dict)
    """Why its `results` or `manifests` could not be read."""

    @property
    def records(self) -> list[Record]:
        """Those of the results and of each manifest."""
        held = [manifest.record for manifest in self.manifests.values()]
        return held if self.results is None else [self.results, *held]

    def has_changed(self) -> bool:
        """Whether another process has written to it since."""
        return (_stamps(self.path), files.list_pieces(self.path)) != (self.stamps, self.pieces)


def _stamps(folder: Path) -> dict[Path, files.Stamp]:
    paths = [folder / name for name in (RESULTS, *files.REPORTS)]
    paths += files.shard_files(folder, ".json").values()
    return {path: stamp for path in paths if (stamp := files.stamp(path))}


def read_folder(path: Path) -> Folder:
    """What is at a path, which need not exist. It takes no lock, and refuses nothing."""
    # Stamped first, so that whatever is written while the rest is read counts as a change.
    folder = Folder(path, stamps=_stamps(path), pieces=files.list_pieces(path))
    try:
        folder.results = read_record(path / RESULTS) if (path / RESULTS).exists() else None
    except InputError as error:
        folder.unreadable["results"] = str(error)
    try:
        for shard, file in files.shard_files(path, ".json").items():
            with contextlib.suppress(FileNotFoundError):  # the sweep has just been split anew
                folder.manifests[shard] = files.Manifest.read(file)
    except InputError as error:
        folder.unreadable["manifests"] = str(error)
    return folder
