"""Writing a file whole or not at all."""

import contextlib
import os
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

from jaxlinrl._base.errors import InputError


@contextlib.contextmanager
def replacing(path: str | os.PathLike, suffixes: Collection[str]) -> Iterator[Path]:
    """A draft to write, with `path`'s suffix in lower case, that then takes `path`'s place."""
    target = Path(path)
    suffix = target.suffix.lower()
    if suffix not in suffixes:
        choices = ", ".join(suffixes)
        raise InputError(f"Cannot tell a format from {str(path)!r}: end the name in {choices}.")
    if target.is_dir():
        raise InputError(f"{target} is a folder: name a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}{suffix}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
