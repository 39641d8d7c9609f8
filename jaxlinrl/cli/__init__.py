"""The `jaxlinrl` command. Each command imports JAX only when it runs, so `--help` is quick."""

import gc
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxlinrl
from jaxlinrl._base.errors import InputError
from jaxlinrl.cli.bench import bench
from jaxlinrl.cli.inspect import inspect
from jaxlinrl.cli.listing import listing
from jaxlinrl.cli.merge import merge
from jaxlinrl.cli.plot import plot
from jaxlinrl.cli.reproduce import reproduce
from jaxlinrl.cli.sweep import sweep

# Importing and tracing make many objects and little garbage: Python's default costs 0.3 s.
_OBJECTS_PER_COLLECTION = 100_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(sweep)
app.command()(plot)
app.command()(merge)
app.command()(reproduce)
app.command()(inspect)
app.command()(bench)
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
    """Keep compiled code between commands. JAX reads these variables when it is imported."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("JAXLINRL_CACHE_DIR", str(Path(home, "jaxlinrl")))
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:  # which an empty name raises too
        return
    if os.access(folder, os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("Note:", " ".join(str(message).split()), file=sys.stderr)


def main() -> None:
    """Run the command line. Bad input and failed file operations end in one line, and status 1."""
    _cache_compilations()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    warnings.showwarning = _show_warning
    # A scheduler's request to stop saves the work in progress, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="jaxlinrl")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {where}{error.strerror or error}.")
