"""Writing a file so that a crash leaves the old one or the new one, and never a part."""

import contextlib
import os
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from jaxlinrl._base.errors import InputError

PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` once it is whole and, with `sync`, on disk."""
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with draft.open("w+b") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def prepare_target(path: str | os.PathLike[str], suffixes: Collection[str]) -> tuple[Path, str]:
    """A file that a user named, with its folder made, and its suffix in lower case."""
    target = Path(path)
    if target.suffix.lower() not in suffixes:
        choices = ", ".join(suffixes)
        raise InputError(f"Cannot tell a format from {str(path)!r}: end the name in {choices}.")
    if target.is_dir():
        raise InputError(f"{target} is a folder: name a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target, target.suffix.lower()
