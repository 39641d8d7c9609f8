"""Showing how far a sweep has come: a bar on a terminal, and plain lines in a log."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

_LINE_SECONDS = 2.0
# Lines thin out to this share of the time so far, up to one a minute, to keep logs short.
_LINE_SHARE = 0.05


@contextlib.contextmanager
def showing_progress(
    title: str = "Simulating", unit: str = "episodes"
) -> Iterator[Callable[[int, int], None]]:
    """A function to pass as a sweep's `progress`. It writes to standard error."""
    if not sys.stderr.isatty():
        yield _lines(title, unit)
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _lines(title: str, unit: str) -> Callable[[int, int], None]:
    began, last_time, last_done = time.monotonic(), -math.inf, -1

    def show(done: int, total: int) -> None:
        nonlocal last_time, last_done
        elapsed = time.monotonic() - began
        pause = min(max(_LINE_SECONDS, _LINE_SHARE * elapsed), 60)
        if done != last_done and (done == total or elapsed >= last_time + pause):
            last_time, last_done = elapsed, done
            share = done / total if total else 1
            line = f"{title}: {share:.1%} ({done:,} of {total:,} {unit}, {elapsed:.0f} s)"
            print(line, file=sys.stderr, flush=True)

    return show
