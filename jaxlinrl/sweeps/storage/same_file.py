"""Tying a lazy dataset to the file that it was opened from, and not to its path.

xarray opens a path again after a dataset is closed or pickled, or when many files are open.
"""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from xarray.backends import CachingFileManager, FileManager

from jaxlinrl._base.errors import InputError
from jaxlinrl.sweeps.storage.folder import Stamp, stamp

if TYPE_CHECKING:
    import h5netcdf


def _changed(path: Path) -> InputError:
    return InputError(
        f"{path} has been replaced or removed since this dataset was opened from it. Open it again "
        "with jaxlinrl.load. To keep a dataset's numbers, call its own load() beforehand."
    )


def _open(path: Path, then: Stamp, mode: str, **options: bool) -> "h5netcdf.File":
    import h5netcdf

    if stamp(path) != then:
        raise _changed(path)
    return h5netcdf.File(str(path), mode, decode_vlen_strings=True, **options)


class SameFile(FileManager):  # type: ignore[type-arg]
    """Gives xarray the file that is at `path` now, or refuses. `options` are h5netcdf's."""

    def __init__(self, path: Path, options: dict[str, bool]) -> None:
        self._path = path.resolve()
        self._stamp = stamp(self._path)
        self._file = CachingFileManager(_open, self._path, self._stamp, mode="r", kwargs=options)

    def _checked(self) -> "CachingFileManager[h5netcdf.File]":
        """An open file outlives its replacement by another, but not a copy written into it."""
        now, then = stamp(self._path), self._stamp
        if now and then and now.inode == then.inode and now != then:
            raise _changed(self._path)
        return self._file

    def acquire(self, needs_lock: bool = True) -> "h5netcdf.File":
        return self._checked().acquire(needs_lock)

    def acquire_context(self, needs_lock: bool = True) -> "AbstractContextManager[h5netcdf.File]":
        return self._checked().acquire_context(needs_lock)

    def close(self, needs_lock: bool = True) -> None:
        self._file.close(needs_lock)
