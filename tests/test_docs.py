"""Every example in the manual runs, and every link in it leads somewhere.

Sweeps and tuning are cut to `SMALL`, which also lets pages share compiled programs. The Python of a
page that asserts something runs as written, and so does every page in the exhaustive tests.
"""

import inspect
import itertools
import re
import shlex
import sys
import types
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import jaxlinrl as jl
from jaxlinrl.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {
    str(page.relative_to(ROOT)).removeprefix("docs/"): page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
SMALL = {"seeds": 8, "episodes": 200, "budget": 24}
# These take minutes, or need a cluster or a download. They have tests of their own.
LONG_COMMANDS = {"reproduce", "bench", "search"}
ONLY_PARSED = {"--scheduler", "1024", "mushroom.csv", "docs/cartpole.toml", "lake"}


def examples(name):
    return re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text("utf-8"), re.S | re.M)


def commands(name):
    blocks = re.findall(r"^```sh\n(.*?)^```", PAGES[name].read_text("utf-8"), re.S | re.M)
    lines = (
        shlex.split(x, comments=True) for x in "".join(blocks).replace("\\\n", "").splitlines()
    )
    return [words[1:] for words in lines if words[:1] in (["jaxlinrl"], ["scripts/run"])]


def small_function(function):
    signature = inspect.signature(function)

    def small(*arguments, **options):
        if options.get("at") is None:
            for name in SMALL.keys() & signature.parameters.keys():
                wanted = options.get(name, signature.parameters[name].default)
                options[name] = min(wanted, SMALL[name])
        return function(*arguments, **options)

    return small


def small_command(command, arguments):
    """The last of a repeated flag counts. A command that names a file has that file's sizes."""
    has_file = arguments and not arguments[0].startswith("-")
    if (
        command not in ("sweep", "offline", "tune", "verify")
        or has_file
        or {"--at", "--dry-run"} & {*arguments}
    ):
        return arguments
    given, caps = dict(itertools.pairwise(arguments)), []
    for name in ["seeds", "episodes", *["budget"] * ("--tune" in given)]:
        if float(given.get(f"--{name}", "inf")) > SMALL[name]:
            caps += [f"--{name}", str(SMALL[name])]
    return arguments + caps


@pytest.mark.slow
@pytest.mark.parametrize("size", ["small", pytest.param("full", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", [name for name in PAGES if examples(name) or commands(name)])
def test_examples_run(name, size, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    if size == "small" and not re.search(r"^ *assert ", "".join(examples(name)), re.M):
        for function in ("sweep", "tune"):
            monkeypatch.setitem(vars(jl), function, small_function(getattr(jl, function)))
    for code in examples(name):
        exec(compile(code, name, "exec"), vars(module))
    for command, *arguments in commands(name):
        if command in LONG_COMMANDS or ONLY_PARSED & {*arguments}:
            typer.main.get_command(app).commands[command].make_context(command, arguments)
        else:
            arguments = small_command(command, arguments) if size == "small" else arguments
            done = CliRunner().invoke(app, [command, *arguments], catch_exceptions=False)
            assert done.exit_code == 0, done.output


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", PAGES[name].read_text("utf-8")):
        assert (PAGES[name].parent / target).exists(), target


def test_the_command_reference_has_every_command_and_flag():
    page = PAGES["commands.md"].read_text("utf-8")
    for name, command in typer.main.get_command(app).commands.items():
        assert f"| `{name}" in page
        for flag in (flag for p in command.params for flag in p.opts if flag.startswith("--")):
            assert f"`{flag}`" in page, (name, flag)
