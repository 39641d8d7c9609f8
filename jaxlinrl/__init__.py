"""Exact, fast regret sweeps for exploration in misspecified linear MDPs and bandits.

Names load on first use, so importing this package starts nothing and changes no setting.
"""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxlinrl import agents, analysis, envs, kernels, lemmas, regressions, report, testing
    from jaxlinrl._base.errors import InputError
    from jaxlinrl._base.logged import Transitions
    from jaxlinrl.backends import advance, compiler_options, policy, result, simulate, start
    from jaxlinrl.envs import MDP, solve
    from jaxlinrl.envs.io.logs import read_transitions
    from jaxlinrl.learning import collect, fit, suboptimality
    from jaxlinrl.searching import read_experiment, search, tune
    from jaxlinrl.sweeps import ZETA, grid, load, merge, run_keys, sweep, verify

__version__ = "0.3.0"

_HOMES = {
    "_base.errors": ["InputError"],
    "_base.logged": ["Transitions"],
    "envs.io.logs": ["read_transitions"],
    "learning": ["collect", "fit", "suboptimality"],
    "backends": ["advance", "compiler_options", "policy", "result", "simulate", "start"],
    "envs": ["MDP", "solve"],
    "searching": ["read_experiment", "search", "tune"],
    "sweeps": ["ZETA", "grid", "load", "merge", "run_keys", "sweep", "verify"],
}

__all__ = [
    "MDP",
    "ZETA",
    "InputError",
    "Transitions",
    "advance",
    "agents",
    "analysis",
    "collect",
    "compiler_options",
    "envs",
    "fit",
    "grid",
    "kernels",
    "lemmas",
    "load",
    "merge",
    "policy",
    "read_experiment",
    "read_transitions",
    "regressions",
    "report",
    "result",
    "run_keys",
    "search",
    "simulate",
    "solve",
    "start",
    "suboptimality",
    "sweep",
    "testing",
    "tune",
    "verify",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'jaxlinrl' has no attribute {name!r}")
    paths = (f"{home}:{name}" for home, names in _HOMES.items() if name in names)
    return pkgutil.resolve_name(f"jaxlinrl.{next(paths, name + ':')}")


def __dir__() -> list[str]:
    return list(__all__)
