"""The `jaxlinrl` command, and its process. JAX is imported only when a command runs."""

import codecs
import contextlib
import gc
import glob
import io
import os
import re
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import jaxlinrl
from jaxlinrl._base.errors import InputError
from jaxlinrl._base.letters import greek_name
from jaxlinrl.cli.bench import bench
from jaxlinrl.cli.explain import explain
from jaxlinrl.cli.inspect import inspect
from jaxlinrl.cli.listing import listing
from jaxlinrl.cli.offline_curves import offline
from jaxlinrl.cli.plot import plot
from jaxlinrl.cli.reproduce import reproduce
from jaxlinrl.cli.search import search
from jaxlinrl.cli.sweep import merge, sweep, tune
from jaxlinrl.cli.verify import verify

_CACHE = "JAX_COMPILATION_CACHE_DIR"
_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
# Importing and tracing make many objects and little garbage: Python's default costs 0.3 s.
_OBJECTS_PER_COLLECTION = 100_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = sweep, offline, tune, verify, search, plot, explain, merge, reproduce, inspect, bench
for _command in _COMMANDS:
    app.command()(_command)
app.command("list")(listing)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jaxlinrl {jaxlinrl.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Exact, fast regret sweeps for exploration in misspecified linear MDPs and bandits."""


def _cache_compilations() -> None:
    """Turn JAX's cache on. It reads these variables when it is imported."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("JAXLINRL_CACHE_DIR", str(Path(home, "jaxlinrl")))
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:  # which an empty name raises too
        return
    if os.access(folder, os.W_OK):
        os.environ.setdefault(_CACHE, folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        # On some Intel processors XLA takes its own tuning flags for another machine's features,
        # and logs pages of errors for each entry that it loads. Failures still raise exceptions.
        if os.environ.get(_LOG_LEVEL, "1") == "1":  # JAX's default
            os.environ[_LOG_LEVEL] = "3"


def _heal(warning: str) -> bool:
    """If JAX warns of a damaged entry, which it would never replace, delete that function's."""
    damaged = re.match(r"Error reading persistent compilation cache entry for '(.+?)':", warning)
    if damaged and _CACHE in os.environ:
        with contextlib.suppress(OSError):
            paths = list(Path(os.environ[_CACHE]).glob(f"{glob.escape(damaged[1])}-*-cache"))
            for path in paths:
                path.unlink(missing_ok=True)
            return bool(paths)
    return False


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if not _heal(str(message)):
        text = re.sub(r"\x1b\[[\d;]*m", "", str(message))  # Gymnasium colours its own
        print("Note:", " ".join(text.split()), file=sys.stderr)


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    """What stands for characters that the output's encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(greek_name(each) or ascii(each)[1:-1] for each in lacking), error.end


def _stop(*_: object) -> None:
    """A scheduler's request to stop saves the work in progress, however often it is repeated."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    """Run the command line. Bad input and failed file operations end in one line, and status 1."""
    _cache_compilations()
    codecs.register_error("jaxlinrl.spell_out", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="jaxlinrl.spell_out")
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    warnings.showwarning = _show_warning
    signal.signal(signal.SIGTERM, _stop)
    try:
        app(prog_name="jaxlinrl")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {where}{error.strerror or error}.")
