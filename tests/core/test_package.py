"""The package's shape: what imports what, and what importing does."""

import ast
import collections
import subprocess
import sys
from pathlib import Path

import jaxlinrl as jl

ROOT = Path(jl.__file__).parent
SWEEPS = {"sweeps", "sweeps.execution", "sweeps.storage", "sweeps.spec"}
BELOW_TOOLS = {"config", "report", "analysis", "backends", "simulation", "agents", "envs"}
BELOW_TOOLS |= {"kernels", "regressions", "searching", "lemmas", *SWEEPS}
MAY_IMPORT = {
    "cli": BELOW_TOOLS | {"experiments", "explanation", "benchmark", "testing"},
    "explanation": BELOW_TOOLS,
    "experiments": BELOW_TOOLS,
    "benchmark": BELOW_TOOLS,
    "testing": BELOW_TOOLS,
    "learning": {"backends", "simulation", "agents", "envs"},
    "searching": {"config", "analysis", "report", "envs", "agents", *SWEEPS},
    "config": {"envs", "agents", "lemmas", *SWEEPS},
    "lemmas": {"simulation", "agents.protocol"},
    "sweeps": {"backends", "agents", *SWEEPS},
    "sweeps.execution": {"sweeps.spec", "backends"},
    "sweeps.storage": {"sweeps.spec"},
    "sweeps.spec": {"simulation", "envs", "agents"},
    "report": set(),
    "analysis": {"envs"},
    "backends": {"simulation"},
    "simulation": {"envs", "agents.protocol", "agents.boundary"},
    "agents": {"kernels", "regressions"},
    "regressions": {"kernels"},
    "envs": set(),
    "kernels": set(),
    "_base": set(),
}
MODULES = [path for path in ROOT.rglob("*.py") if path.parent != ROOT or path.stem in MAY_IMPORT]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def part_of(names):
    return next(part for part in (".".join(names[:2]), names[0]) if part in MAY_IMPORT)


def test_imports_point_down():
    for path in MODULES:
        part = part_of(path.relative_to(ROOT).with_suffix("").parts)
        for name in imported_names(path):
            top, *names = name.split(".")
            if top == "jaxlinrl" and names:
                allowed = MAY_IMPORT[part] | {part, "_base"}
                assert {part_of(names), ".".join(names[:2])} & allowed, (path, name)


def test_no_two_modules_or_classes_share_a_name_unless_they_are_one_idea():
    names = [path.name for path in MODULES if path.stem != "__init__"]
    nodes = (node for path in MODULES for node in ast.parse(path.read_text("utf-8")).body)
    names += [node.name for node in nodes if isinstance(node, ast.ClassDef)]
    shared = {name for name, count in collections.Counter(names).items() if count > 1}
    # An agent's state and plan, and the experiment that is named after an agent.
    assert shared == {"State", "Plan", "eleanor.py", "linucb.py"}


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_command_line_loads_without_jax():
    run_python("import sys, jaxlinrl.cli; assert not {'jax', 'xarray'} & set(sys.modules)")


def test_importing_everything_changes_nothing():
    run_python(
        "import sys, jax\n"
        "before = dict(jax.config.values)\n"
        "from jaxlinrl import *\n"
        "assert before.items() <= jax.config.values.items()\n"
        "assert 'matplotlib' not in sys.modules\n"
        "jax.config.update('jax_num_cpu_devices', 2)\n"  # refused once a backend has started
    )


def test_a_jax_that_sums_wrongly_is_refused():
    code = "import jax; jax.__version__ = '0.10.2'; import jaxlinrl; jaxlinrl.simulate"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "InputError: JAX 0.10.2 computes some large sums wrongly" in done.stderr
