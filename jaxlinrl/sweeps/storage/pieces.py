"""The batch files of a sweep: results and states of ranges of runs, as `.npz` files."""

import ast
import collections
import contextlib
import functools
import io
import time
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO

import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.files import replacing
from jaxlinrl.sweeps.spec.comparison import own_hash
from jaxlinrl.sweeps.spec.record import Record, group_runs
from jaxlinrl.sweeps.spec.runs import States, Values
from jaxlinrl.sweeps.storage.folder import BATCHES, Piece, Shard, common, missing_runs

_MEMBER = "runs.npy"
# Waiting for the disk may cost this many bytes a second, with a head start of one second and a
# charge for each file. Past that the system writes results when it will: a power cut then loses
# the last few, which their checksums show.
_SYNCED_BYTES, _FILE_CHARGE = 20e6, 1e6
_WRITERS = 2
# A wide batch is cut into files that stay in the processor's cache.
_FILE_BYTES = 2_000_000


class Pieces:
    """One experiment's batch files: those that were listed, and those that it writes to `folder`.

    With `extends`, runs may go on from the states of a sweep with fewer episodes.
    """

    def __init__(
        self, folder: Path, record: Record, listed: Iterable[Piece], extends: bool = False
    ) -> None:
        self.folder, self.record, self._runs = folder, record, group_runs(record)
        self._experiment, self._episodes = own_hash(record), record["episodes"]
        self._whole: dict[Piece, bool | None] = dict.fromkeys(listed)
        """Whether each file passes its checksums, once that is known."""
        states = (piece for piece in self._whole if piece.kind != "results")
        self._states = [piece for piece in states if extends or piece.episodes == self._episodes]
        self._writers = ThreadPoolExecutor(_WRITERS)
        self._writes = collections.deque[Future[None]]()
        self._synced_until = time.monotonic() - 1

    def _is_whole(self, piece: Piece) -> bool:
        if self._whole[piece] is None:
            self._whole[piece] = False
            with _unless_damaged(piece.path), zipfile.ZipFile(piece.path) as archive:
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
                self._whole[piece] = True
        return bool(self._whole[piece])

    def missing(self, shard: Shard, keep_states: bool = False) -> list[list[range]]:
        """`missing_runs`, with those whose files are damaged."""
        return missing_runs(self._whole, self.record, shard, keep_states, self._is_whole)

    def samples(self, group: int) -> list[Values]:
        """A run from each writer of the files, for releases may differ in what they report."""
        samples: dict[str, Values] = {}
        for piece in self._results(group):
            if piece.experiment not in samples and (values := load_runs(piece.path)):
                samples[piece.experiment] = {name: x[:1].copy() for name, x in values.items()}
        if not samples:
            raise self._lost()
        return list(samples.values())

    def read(self, group: int) -> Iterator[tuple[range, Values]]:
        """A group's results in order, each file read once. All of its runs have finished."""
        left = self._runs[group]
        for piece in self._results(group):
            if left and left.start in piece.runs and (values := load_runs(piece.path)):
                runs = common(left, piece.runs)
                rows = slice(runs.start - piece.runs.start, runs.stop - piece.runs.start)
                yield runs, {name: value[rows] for name, value in values.items()}
                left = left[len(runs) :]
        if left:
            raise self._lost()

    def _results(self, group: int) -> list[Piece]:
        wanted = "results", group, self._episodes
        usable = (piece for piece, whole in self._whole.items() if whole is not False)
        pieces = (piece for piece in usable if (piece.kind, piece.group, piece.episodes) == wanted)
        return sorted(pieces, key=lambda piece: piece.runs.start)

    def _lost(self) -> InputError:
        batches = self.folder / BATCHES
        return InputError(f"A batch file in {batches} was damaged or lost: run it again.")

    def states(self, group: int, runs: range) -> list[States]:
        saved = []
        for piece in self._states:
            if piece.group == group and common(piece.runs, runs) and self._is_whole(piece):
                with np.load(piece.path, allow_pickle=False) as arrays:
                    leaves = [arrays[f"leaf{n}"] for n in range(len(arrays) - 1)]
                    saved.append(States(piece.runs, arrays["points"], leaves))
        return saved

    def add(self, group: int, runs: range, values: Values, final: States | None) -> None:
        """Begin to write the results. `close` must follow."""
        size = sum(value.nbytes for value in values.values())
        cost = (size + _FILE_CHARGE) / _SYNCED_BYTES
        sync = self._synced_until + cost <= time.monotonic()
        self._synced_until += cost * sync
        step, paused = max(_FILE_BYTES * len(runs) // size, 1), self._piece("paused", group, runs)
        parts = {
            self._piece("results", group, runs[first : first + step]): slice(first, first + step)
            for first in range(0, len(runs), step)
        }
        self._whole |= dict.fromkeys(parts, True) | {paused: False}

        def write() -> None:
            if final is not None:
                _save_states(self._piece("final", group, runs), final)
            for piece, rows in parts.items():
                with replacing(piece.path, sync) as file:
                    _save_runs(file, {name: value[rows] for name, value in values.items()})
            paused.path.unlink(missing_ok=True)

        self._writes.append(self._writers.submit(write))
        while self._writes and (len(self._writes) > _WRITERS or self._writes[0].done()):
            self._writes.popleft().result()

    def close(self) -> None:
        """Wait until all that was added is written."""
        self._writers.shutdown()
        while self._writes:
            self._writes.popleft().result()

    def checkpoint(self, group: int, states: Callable[[], States | None]) -> None:
        if (now := states()) is not None:
            _save_states(piece := self._piece("paused", group, now.runs), now)
            self._whole[piece] = True

    def drop_superseded(self) -> None:
        """Delete from the folder what finished results make useless: pauses, and shorter runs."""
        for piece in self._whole:
            unfinished = piece.kind == "paused" or piece.episodes < self._episodes
            covered = piece.runs.stop <= self._runs[piece.group].stop
            if unfinished and covered and piece.folder == self.folder:
                piece.path.unlink(missing_ok=True)

    def _piece(self, kind: str, group: int, runs: range) -> Piece:
        return Piece(self.folder, self._experiment, kind, group, self._episodes, runs)


def _save_states(piece: Piece, states: States) -> None:
    leaves = {f"leaf{n}": leaf for n, leaf in enumerate(states.leaves)}
    with replacing(piece.path) as file:
        np.savez(file, points=states.points, **leaves)  # type: ignore[arg-type]


def _save_runs(file: IO[bytes], values: Values) -> None:
    """What `np.savez(file, runs=table)` would write, without the copies that it makes."""
    row = np.dtype([(name, value.dtype, value.shape[1:]) for name, value in values.items()])
    table = np.empty(len(values["ok"]), row)
    for name, value in values.items():
        table[name] = value
    with zipfile.ZipFile(file, "w") as archive, archive.open(_MEMBER, "w") as member:
        member.write(_header(row, len(table)))
        member.write(table.view(np.uint8).data)


@functools.lru_cache(maxsize=64)
def _header(row: np.dtype[np.void], runs: int) -> bytes:
    file = io.BytesIO()
    np.save(file, np.zeros(runs, row))
    return file.getvalue()[: -runs * row.itemsize]


def load_runs(path: Path) -> Values:
    """A file's results, or none if it is lost or fails its checksum."""
    with _unless_damaged(path), zipfile.ZipFile(path) as archive, archive.open(_MEMBER) as member:
        major, _ = np.lib.format.read_magic(member)
        header = member.read(int.from_bytes(member.read(2 if major == 1 else 4), "little"))
        row = _row_type(header.decode("utf-8" if major > 2 else "latin-1"))
        table = np.frombuffer(member.read(), row)
        return {name: table[name] for name in row.names or ()}
    return {}


@functools.lru_cache(maxsize=64)
def _row_type(header: str) -> np.dtype[np.generic]:
    return np.lib.format.descr_to_dtype(ast.literal_eval(header)["descr"])


@contextlib.contextmanager
def _unless_damaged(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass
    except (zipfile.BadZipFile, EOFError, KeyError, SyntaxError, ValueError):
        warnings.warn(f"{path} is damaged, so it is left out.", stacklevel=1)
