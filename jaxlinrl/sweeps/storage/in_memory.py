"""Holding a sweep's results in memory."""

from collections.abc import Callable, Iterator

from jaxlinrl.sweeps.spec.runs import States, Values


class Memory:
    """The store of a sweep that has no folder. Nothing can resume it, so it keeps no states."""

    def __init__(self) -> None:
        self._batches: dict[int, list[tuple[range, Values]]] = {}

    def add(self, group: int, runs: range, values: Values, final: States | None) -> None:
        # A view could keep a device's buffer alive.
        copies = {name: value.copy() for name, value in values.items()}
        self._batches.setdefault(group, []).append((runs, copies))

    def checkpoint(self, group: int, states: Callable[[], States | None]) -> None:
        pass

    def states(self, group: int, runs: range) -> list[States]:
        return []

    def samples(self, group: int) -> list[Values]:
        return [self._batches[group][0][1]]

    def read(self, group: int) -> Iterator[tuple[range, Values]]:
        yield from self._batches.pop(group)
