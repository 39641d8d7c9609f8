"""The files in a sweep's folder: what they are called, and which runs each stands for."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.files import replacing
from jaxlinrl.sweeps.spec.comparison import own_hash
from jaxlinrl.sweeps.spec.record import FOLDER_KEYS, Record, group_runs, record_in

BATCHES = "batches"
OF_REGRET = ("summary.csv", "regret.png", "regret.pdf")
OF_BREAKS = ("breaks.csv", "breaks.png", "breaks.pdf")
OF_SUBOPTIMALITY = ("suboptimality.csv", "suboptimality.png", "suboptimality.pdf")
STOPPING = "stopping.csv"
REPORTS = (*OF_REGRET, *OF_BREAKS, *OF_SUBOPTIMALITY, STOPPING)
"""What the command line makes from the results, and so what belongs to the same sweep."""

MOST_SHARDS = 100_000

_PIECE = re.compile(r"([0-9a-f]{12})-(results|final|paused)-g(\d+)-k(\d+)-(\d+)-(\d+)\.npz")


class Shard(NamedTuple):
    """Share `number` of `total`, counting from 1. Shards do not talk to each other."""

    number: int = 1
    total: int = 1

    @classmethod
    def read(cls, value: object) -> "Shard":
        """The shard `"I/N"` or `(I, N)`. Job arrays count from 0 or 1, so 0 is the same as N."""
        if isinstance(value, str) and (parts := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", value)):
            value = int(parts[1]), int(parts[2])
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise InputError(f"shard must be I/N, such as 2/8, not {value!r}.")
        total = whole_number("The number of shards", value[1], most=MOST_SHARDS)
        return cls(whole_number("The shard's number", value[0], 0, total) or total, total)

    def share(self, runs: range) -> range:
        """This shard's part of a group's runs."""
        first, last = (len(runs) * n // self.total for n in (self.number - 1, self.number))
        return runs[first:last]

    def file(self, folder: Path, suffix: str) -> Path:
        """Its manifest (`.json`) or its lock (`.lock`)."""
        return folder / BATCHES / f"shard-{self.number}-of-{self.total}{suffix}"

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def shard_files(folder: Path, suffix: str) -> dict[Shard, Path]:
    """Every manifest or lock in a folder."""
    return {
        Shard(int(parts[1]), int(parts[2])): path
        for path in sorted((folder / BATCHES).glob(f"shard-*{suffix}"))
        if (parts := re.fullmatch(r"shard-(\d+)-of-(\d+)", path.stem))
    }


class Manifest(NamedTuple):
    """What a shard says that it computes, and which batch files hold that."""

    record: Record
    attributes: Record
    """Those of its results."""
    hashes: Sequence[str]
    """The starts of its batch files' names: its own, and those of the sweeps that it took over."""

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            stored = json.loads(path.read_bytes())
        except ValueError:
            stored = {}
        record = record_in(path, stored)
        hashes = stored.pop("hashes", [own_hash(record)])
        return cls(record, {key: stored[key] for key in stored if key not in FOLDER_KEYS}, hashes)

    def write(self, path: Path) -> None:
        more = {key: json.dumps(self.record[key]) for key in FOLDER_KEYS if key in self.record}
        stored = self.attributes | more | {"hashes": self.hashes}
        with replacing(path) as file:
            file.write(json.dumps(stored, indent=1).encode())


class Piece(NamedTuple):
    """One batch file."""

    folder: Path
    experiment: str
    """The hash of the record of the sweep that wrote it."""
    kind: str
    """`results` of finished runs, their `final` states, or the states of `paused` ones."""
    group: int
    episodes: int
    runs: range

    @property
    def path(self) -> Path:
        runs = f"g{self.group}-k{self.episodes}-{self.runs.start}-{self.runs.stop}"
        return self.folder / BATCHES / f"{self.experiment}-{self.kind}-{runs}.npz"


def list_pieces(folder: Path) -> list[Piece]:
    """Every batch file in a sweep's folder, of whichever experiment."""
    pieces = []
    for name in sorted(path.name for path in (folder / BATCHES).glob("*.npz")):
        if parts := _PIECE.fullmatch(name):
            group, episodes, start, stop = map(int, parts.groups()[2:])
            pieces.append(Piece(folder, parts[1], parts[2], group, episodes, range(start, stop)))
    return pieces


def common(first: range, second: range) -> range:
    """The runs that lie in both."""
    return range(max(first.start, second.start), min(first.stop, second.stop))


def uncovered(runs: range, covered: Iterable[range]) -> list[range]:
    """The parts of `runs` that lie in none of `covered`.

    >>> uncovered(range(10), [range(6, 8), range(0, 2), range(1, 3)])
    [range(3, 6), range(8, 10)]
    """
    gaps, reached = [], runs.start
    for part in [*sorted(covered, key=lambda part: part.start), range(runs.stop, runs.stop)]:
        if gap := range(reached, min(part.start, runs.stop)):
            gaps.append(gap)
        reached = max(reached, part.stop)
    return gaps


def missing_runs(
    pieces: Iterable[Piece],
    record: Record,
    shard: Shard,
    keep_states: bool,
    is_whole: Callable[[Piece], bool] = lambda _: True,
) -> list[list[range]]:
    """For each group, a shard's runs that have no results, or no final states if those are kept."""
    shares = [shard.share(runs) for runs in group_runs(record)]
    kinds = ["results", "final"] if keep_states else ["results"]
    covered: list[dict[str, list[range]]] = [{kind: [] for kind in kinds} for _ in shares]
    for piece in pieces:
        wanted = piece.kind in kinds and piece.episodes == record["episodes"]
        if wanted and common(piece.runs, shares[piece.group]) and is_whole(piece):
            covered[piece.group][piece.kind].append(piece.runs)
    todo = []
    for runs, by_kind in zip(shares, covered, strict=True):
        gaps = [gap for parts in by_kind.values() for gap in uncovered(runs, parts)]
        todo.append(uncovered(runs, uncovered(runs, gaps)))  # in order, and each run once
    return todo


class Stamp(NamedTuple):
    """What changes when a file is replaced or written to."""

    inode: int
    size: int
    modified: int


def stamp(path: Path) -> Stamp | None:
    """None if there is no such file."""
    with contextlib.suppress(OSError):  # a network file system then forgets what it had cached
        path.open("rb").close()
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)
