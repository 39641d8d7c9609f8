"""A folder never gives one computation's results for another's, nor refuses the same one's."""

import json
import shutil
import sys
import types

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import Uniform
from tests.sweep_helpers import assert_same, bandits, small, snapshot, start_command
from tests.sweeps.folders import NO_RUNS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_width")]

CELL = """
import dataclasses, jax, jax.numpy as jnp, jaxlinrl as jl

def helper(counts):
    return 1 / counts

@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Mine(jl.agents.Agent):
    anytime = True
    # fields

    def init(self, problem):
        return jnp.zeros(3), jnp.ones(3), jnp.int32(1)

    def plan(self, problem, state, start, key):
        sums, counts, number = state
        bonus = helper(counts)
        return jnp.argmax(sums / counts + bonus).astype(jnp.int32)

    def act(self, problem, plan, stage, s):
        return plan

    def update(self, problem, state, plan, episode):
        played = jax.nn.one_hot(plan, 3, dtype=state[0].dtype)
        return state[0] + played * episode.rewards[0], state[1] + played, state[2] + 1
"""
BONUS = "bonus = helper(counts)"
LATE = "bonus = helper(counts) * jnp.where(number > {}, 900.0, 1.0)"
FUNCTION = "shape: object = jl.agents.parameter(None, static=True)"


def run_cell(old="", new=""):
    """A notebook's namespace: its classes have no source."""
    notebook = types.ModuleType("notebook")
    sys.modules["notebook"] = notebook
    exec(CELL.replace(old, new), vars(notebook))
    return notebook


MINE, DOUBLED = run_cell().Mine(), run_cell("1 / counts", "2 / counts").Mine()


def sweep(agent, out, **changes):
    return jl.sweep(**small(agents={"a": agent}, episodes=1000, seeds=4) | changes, out=out)


def assert_refused(agent, out, message="agent 'a' does not compute the same", **changes):
    before = snapshot(out)
    with pytest.raises(jl.InputError, match=message):
        sweep(agent, out, **changes)
    assert snapshot(out) == before


def found_played(agent, out, **changes):
    seen = []
    sweep(agent, out, progress=lambda done, _: seen.append(done), **changes)
    return seen[0]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    sweep(MINE, folder, keep_states=True)
    return folder


@pytest.fixture
def folder(swept, tmp_path):
    return shutil.copytree(swept, tmp_path / "copy")


def test_an_edited_operation_is_refused(folder):
    assert_refused(run_cell("argmax", "argmin").Mine(), folder)


def test_an_edited_constant_is_refused_whatever_else_grows(folder):
    assert_refused(DOUBLED, folder, seeds=6)
    assert_refused(DOUBLED, folder, episodes=2000)
    shutil.rmtree(folder / "batches")
    assert_refused(DOUBLED, folder)


def test_an_edit_that_changes_no_operation_is_accepted(folder):
    text = "sums, counts, number = state\n        bonus = helper(counts)"
    edited = "sums, counts, _ = state  # renamed\n        bonus = (lambda n: 1 / n)(counts)"
    assert found_played(run_cell(text, edited).Mine(), folder) == 8000


def test_a_late_threshold_and_a_function_valued_parameter_count(folder, tmp_path):
    late = run_cell(BONUS, LATE.format(900)).Mine()
    assert_refused(late, folder)
    sweep(late, tmp_path / "a", shard=NO_RUNS)
    assert_refused(run_cell(BONUS, LATE.format(901)).Mine(), tmp_path / "a")
    first, swapped = (
        f"{BONUS} * jnp.where(number > 900, {a}.0, 1.0) + {b}.0" for a, b in ("23", "32")
    )
    sweep(run_cell(BONUS, first).Mine(), tmp_path / "c", shard=NO_RUNS)
    assert_refused(run_cell(BONUS, swapped).Mine(), tmp_path / "c")
    old = CELL[CELL.index("# fields") : CELL.index(BONUS) + len(BONUS)]
    notebook = run_cell(old, old.replace("# fields", FUNCTION).replace("helper", "self.shape"))
    sweep(notebook.Mine(lambda n: 1 / n), tmp_path / "b", shard=NO_RUNS)
    assert_refused(notebook.Mine(lambda n: 1 / n**2), tmp_path / "b")


def test_under_another_release_behaviour_decides(folder, monkeypatch):
    monkeypatch.setattr(jl, "__version__", "99.0")
    assert_refused(DOUBLED, folder)
    late = "episode.rewards[0] * jnp.where(episode.number > 500, -900.0, 1.0)"
    assert_refused(run_cell("episode.rewards[0]", late).Mine(), folder)
    rewritten = run_cell("1 / counts", "2 / (counts + counts)").Mine()
    assert found_played(rewritten, folder) == 8000


def test_shards_of_an_edited_agent_do_not_merge(tmp_path):
    sweep(MINE, tmp_path / "a", shard="1/1000")
    sweep(DOUBLED, tmp_path / "b", shard="2/1000")
    with pytest.raises(jl.InputError, match="does not compute the same"):
        jl.merge(tmp_path / "a", tmp_path / "b")


def test_batches_that_no_manifest_vouches_for_are_not_used(folder):
    for path in [folder / "results.nc", *folder.glob("batches/*.json")]:
        path.unlink()
    assert found_played(DOUBLED, folder) == 0


def test_another_process_on_another_processor_agrees(tmp_path):
    (tmp_path / "heir.py").write_text(
        "import dataclasses, jax, jaxlinrl as jl\n"
        "@jax.tree_util.register_dataclass\n@dataclasses.dataclass(frozen=True)\n"
        "class Heir(jl.agents.CertLSVIUCB): pass\n"
    )
    (tmp_path / "a.toml").write_text("seeds = 1\nepisodes = 300\n[agents.a]\ntype = 'heir:Heir'")
    for shard, flags in (("1/1000", ""), ("2/1000", "--xla_cpu_max_isa=SSE4_2")):
        arguments = "sweep", tmp_path / "a.toml", "--shard", shard, "--out", tmp_path / "out"
        process = start_command(*arguments, XLA_FLAGS=flags)
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    assert len(list(tmp_path.glob("out/batches/*.json"))) == 2


def test_a_family_may_differ_by_rounding_and_no_more(tmp_path):
    def scaled(factor):
        return lambda key, zeta: bandits(key, 1 - (1 - zeta) * factor)

    for name, factor in {"a": 1, "b": 1 - 4e-16, "c": 1 - 1e-3, "d": 1 - 2e-7}.items():
        shard = "1/2" if name == "a" else "2/2"
        sweep(MINE, tmp_path / name, model=scaled(factor), shard=shard)
    with pytest.raises(jl.InputError, match=r"model\.draws"):
        jl.merge(tmp_path / "a", tmp_path / "c")
    with pytest.raises(jl.InputError, match="model does not compute the same"):
        jl.merge(tmp_path / "a", tmp_path / "d")
    assert jl.merge(tmp_path / "a", tmp_path / "b")["ok"].all()


@pytest.mark.parametrize(
    ("name", "value"), [("jax_threefry_partitionable", False), ("jax_random_seed_offset", 1)]
)
def test_other_random_streams_are_refused(tmp_path, name, value):
    mdp = jl.envs.from_arrays(np.eye(2), rewards=np.array([0.0, 1.0]))
    fixed = {"model": mdp, "zeta": None, "episodes": 100}
    sweep(Uniform(), tmp_path, **fixed)
    before = getattr(jax.config, name)
    jax.config.update(name, value)
    try:
        assert_refused(Uniform(), tmp_path, f"{name} is {json.dumps(before)} there", **fixed)
        with pytest.raises(jl.InputError, match=name):
            jl.read_experiment(tmp_path / "results.nc")
    finally:
        jax.config.update(name, before)


def test_closures_of_one_name_are_told_apart_and_an_edit_is_noticed_in_growing(tmp_path):
    first, second = (lambda key, zeta, n=n: bandits(key, zeta / n) for n in (1, 2))
    sweep(MINE, tmp_path, model=first)
    assert_refused(MINE, tmp_path, "model.draws", model=second)
    assert_refused(MINE, tmp_path, "model.draws", model=second, zeta=[0, 0.25, 0.5])
    assert_refused(MINE, tmp_path, agents={"b": MINE, "a": DOUBLED}, model=first)
    with pytest.raises(jl.InputError, match="<lambda>, which cannot be rebuilt by its name"):
        jl.read_experiment(tmp_path / "results.nc")


@pytest.mark.parametrize("first", [pytest.param("memory", marks=pytest.mark.exhaustive), "folder"])
def test_a_helper_that_is_edited_after_compiling_takes_effect(tmp_path, first):
    """It comes last, as the edit drops all compiled code."""
    notebook = run_cell()
    expected = sweep(run_cell("1 / counts", "50 / counts").Mine(), None)
    sweep(notebook.Mine(), tmp_path if first == "folder" else None)
    notebook.helper = lambda counts: 50 / counts
    assert_same(sweep(notebook.Mine(), tmp_path, overwrite=True), expected)
