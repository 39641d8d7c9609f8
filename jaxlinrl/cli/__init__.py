"""The `jaxlinrl` command. Each command imports JAX only when it runs, so `--help` is quick."""

import codecs
import gc
import io
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

import jaxlinrl
from jaxlinrl._base.errors import InputError
from jaxlinrl._base.letters import greek_name
from jaxlinrl.cli.bench import bench
from jaxlinrl.cli.cache import cache_compilations, heal
from jaxlinrl.cli.explain import explain
from jaxlinrl.cli.inspect import inspect
from jaxlinrl.cli.listing import listing
from jaxlinrl.cli.merge import merge
from jaxlinrl.cli.plot import plot
from jaxlinrl.cli.reproduce import reproduce
from jaxlinrl.cli.search import search
from jaxlinrl.cli.sweep import sweep
from jaxlinrl.cli.tune import tune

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
app.command()(tune)
app.command()(search)
app.command()(plot)
app.command()(explain)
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


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if not heal(str(message)):
        print("Note:", " ".join(str(message).split()), file=sys.stderr)


def _spell_out(error: Any) -> tuple[str, int]:
    """What stands for characters that the output's encoding lacks."""
    lacking = error.object[error.start : error.end]
    return "".join(greek_name(each) or ascii(each)[1:-1] for each in lacking), error.end


def _stop(*_: Any) -> None:
    """A scheduler's request to stop saves the work in progress, however often it is repeated."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    """Run the command line. Bad input and failed file operations end in one line, and status 1."""
    cache_compilations()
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
