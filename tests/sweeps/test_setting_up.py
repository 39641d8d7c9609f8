"""What a sweep does before its first run: hyperparameters' types, large grids, and imports."""

import dataclasses
import subprocess
import sys
from typing import Any, Optional, Union

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import parameter
from jaxlinrl.agents.boundary import prepare_agent
from tests.sweep_helpers import ROOT, Greedy, assert_same, small


def holding(annotation, value, **bounds):
    field = "held", annotation, parameter(None, **bounds)
    cls = dataclasses.make_dataclass("Holder", [field], bases=(Greedy,), frozen=True)
    return jax.tree_util.register_dataclass(cls)(held=value)


INTEGERS = [
    (int | None, 3),
    (None | int, 3),
    (Optional[int], 3),  # noqa: UP045
    (Union[None, int], 3),  # noqa: UP007
    ("Optional[int]", 3),
    (tuple[int, ...], (1, 3)),
    (jax.Array, np.array([1, 3])),
    (Any, np.array([1, 3], np.int32)),
]


@pytest.mark.parametrize(("annotation", "value"), INTEGERS)
def test_integers_stay_integers_and_keep_their_bounds(annotation, value):
    held = prepare_agent(holding(annotation, value, at_most=3)).held
    assert {leaf.dtype for leaf in jax.tree.leaves(held)} == {np.dtype(np.int32)}
    np.testing.assert_array_equal(held, value)
    with pytest.raises(jl.InputError, match="held must be at most 2, not 3"):
        prepare_agent(holding(annotation, value, at_most=2))


@pytest.mark.parametrize(
    ("annotation", "value", "kind"),
    [
        (int | float, 0.5, "f"),
        (tuple[float, ...], (1,), "f"),
        (Any, 1, "f"),
        (jax.Array, np.array([True]), "b"),
        (Any, holding(int, 1), "i"),
    ],
)
def test_other_values_get_the_type_that_is_meant(annotation, value, kind):
    assert jax.tree.leaves(prepare_agent(holding(annotation, value)))[-1].dtype.kind == kind


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Cycling(Greedy):
    order: jax.Array | None = None

    def act(self, problem, plan, stage, s):
        return self.order[s]


@pytest.mark.slow
def test_an_integer_array_indexes_and_reruns(tmp_path):
    agents = {"a": Cycling(order=np.array([2, 0]))}
    data = jl.sweep(**small(agents=agents), out=tmp_path)
    assert not data["pulls_per_action"].sel(action=2).any()
    assert_same(jl.sweep(**jl.read_experiment(tmp_path / "results.nc"), batch_size=4), data)


def test_an_integer_is_never_wrapped():
    with pytest.raises(jl.InputError, match="32 bits"):
        prepare_agent(holding(jax.Array, np.array([2**32 + 1])))


def test_a_traced_array_that_breaks_its_bounds_is_not_ok():
    agent = holding(jax.Array, jnp.array([[1, 2], [1, 3]]), at_most=2)
    mdp = small()["model"](jax.random.key(0), 0.0)

    def ok(held):
        return jl.simulate(dataclasses.replace(agent, held=held), mdp, jax.random.key(0), 1).ok

    assert jax.vmap(ok)(agent.held).tolist() == [True, False]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Counted(Greedy):
    def __post_init__(self):
        MADE.append(1)
        assert len(MADE) < 20_000, "the agent is rebuilt for each value of zeta"


MADE = []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"), [(10_000, "1,000,000 pairs"), (1_000, "pass out=")]
)
def test_a_huge_grid_is_refused_without_visiting_its_cells(settings, message):
    MADE.clear()
    agents = {"a": jl.grid(Counted(), noise=[n * jl.ZETA for n in range(settings)])}
    sizes = {"seeds": 100_000 // settings, "episodes": 10**4, "at": range(1, 10**4)}
    with pytest.raises(jl.InputError, match=message):
        jl.sweep(**small(agents=agents, zeta=np.arange(1000) / 1000, **sizes))


def test_a_value_that_follows_zeta_is_checked_at_both_ends():
    agent = dataclasses.replace(holding(float, 0, at_most=1), held=4 * jl.ZETA)
    with pytest.raises(jl.InputError, match="at most 1, not 2"):
        jl.sweep(**small(agents={"a": agent}, zeta=[0.1, 0.5, 0]))


@pytest.mark.slow
def test_a_sweep_in_memory_needs_no_optional_package():
    code = """
from importlib import machinery, metadata
absent = ("h5netcdf", "h5py", "dask", "distributed", "gymnasium")
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
named = metadata.Distribution.from_name
metadata.Distribution.from_name = lambda name: named("absent-" * (name in absent) + name)
import jaxlinrl as jl
from tests.sweep_helpers import small
assert "h5netcdf" not in jl.sweep(**small()).attrs["versions"]
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
