"""A search's scores so far, and the file from which it resumes."""

import itertools
import json
import time
import zipfile
from pathlib import Path

import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.files import replacing
from jaxlinrl.sweeps.spec.comparison import difference
from jaxlinrl.sweeps.spec.record import Record
from jaxlinrl.sweeps.storage.folder import BATCHES, REPORTS
from jaxlinrl.sweeps.storage.netcdf import RESULTS

JOURNAL, MODEL = "search.npz", "model.npz"
SURVIVAL, FIGURES = "survival.csv", ("search.png", "search.pdf")
"""What the command line adds."""
FORMAT_VERSION = 1

_FINDING = (MODEL, RESULTS, BATCHES, SURVIVAL, *FIGURES, *REPORTS)
_SECONDS = 5.0
_MEND = "Choose another folder, or replace it with --overwrite (overwrite=True in Python)."


class Journal:
    """Each generation's regrets. They decide the optimiser's state, so nothing else is stored."""

    def __init__(self, folder: Path | None, record: Record, overwrite: bool) -> None:
        self.rounds: list[np.ndarray] = []
        """For each generation, the mean regrets `[agents, population]`."""
        self._folder, self._record, self._overwrite = folder, record, overwrite
        self._saved, self._due = 0, time.monotonic() + _SECONDS
        if folder is None:
            return
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file: give a folder for the search.")
        if (folder / JOURNAL).exists():
            self._read(folder / JOURNAL)
        elif others := [name for name in _FINDING if (folder / name).exists()]:
            self.refuse(f"a {others[0]} that is not from a search")
        folder.mkdir(parents=True, exist_ok=True)

    def _read(self, path: Path) -> None:
        try:
            with np.load(path, allow_pickle=False) as file:
                known = file["format_version"] <= FORMAT_VERSION
                held = json.loads(str(file["settings"])) if known else None
                rounds = list(file["regret"]) if known else []
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            self.refuse(f"a damaged {JOURNAL}")
            return
        if held is None:
            self.refuse("a search from a later jaxlinrl")
        elif reason := difference(held, self._record):
            self.refuse(f"another search: {reason}")
        else:
            self.rounds, self._saved = rounds, len(rounds)

    def refuse(self, what: str) -> None:
        """Raise `InputError` for what the folder holds, or start again if it may be replaced."""
        if not self._overwrite:
            raise InputError(f"{self._folder} holds {what}. {_MEND}")
        self.rounds, self._saved = [], 0

    def make_way(self, generations: int) -> None:
        """Free the folder for another model than it holds, found after so many generations.

        Without `overwrite`, an earlier finding moves to a subfolder, and a later one is refused.
        """
        assert self._folder is not None
        if self._overwrite:  # the new model's sweep replaces the rest
            for name in (SURVIVAL, *FIGURES):
                (self._folder / name).unlink(missing_ok=True)
            return
        if generations < len(self.rounds):
            self.refuse(f"a search of {len(self.rounds):,} generations, not {generations:,}")
        # The model moves last, so a move that is cut short goes on into the same subfolder.
        places = (self._folder / f"earlier-{number}" for number in itertools.count(1))
        names = [name for name in _FINDING[::-1] if (self._folder / name).exists()]
        place = next(each for each in places if not any((each / x).exists() for x in names))
        place.mkdir(exist_ok=True)
        for name in names:
            (self._folder / name).rename(place / name)

    def add(self, regret: np.ndarray) -> None:
        self.rounds.append(regret)
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        if self._folder is not None and len(self.rounds) > self._saved:
            with replacing(self._folder / JOURNAL) as file:
                settings, regret = json.dumps(self._record), np.array(self.rounds)
                np.savez(file, format_version=FORMAT_VERSION, settings=settings, regret=regret)
            self._saved, self._due = len(self.rounds), time.monotonic() + _SECONDS
