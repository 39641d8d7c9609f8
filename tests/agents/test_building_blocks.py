"""What agents share: registration, the shapes that they show, and their ways in from files."""

import itertools

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import ONLINE
from jaxlinrl.agents.boundary import prepare_agent
from jaxlinrl.simulation.probes import offered
from jaxlinrl.simulation.run import rehearse

pytestmark = pytest.mark.usefixtures("x64")


def test_no_jit_can_take_one_built_in_agent_for_another():
    def seen_by_jit(cls):
        leaves, structure = jax.tree.flatten(prepare_agent(cls()))
        return structure, [leaf.dtype for leaf in leaves]

    for first, second in itertools.combinations(ONLINE.values(), 2):
        assert seen_by_jit(first) != seen_by_jit(second), (first, second)


@pytest.mark.slow
@pytest.mark.parametrize("name", ONLINE)
def test_weights_and_widths_have_one_shape_for_all_agents(name):
    mdp = jax.eval_shape(jl.envs.RandomLinear(horizon=1), jax.random.key(0), 0.0)
    shown = rehearse(offered, prepare_agent(ONLINE[name]()), mdp, 100)
    shapes = {probe: shown[probe].shape for probe in shown.keys() & {"weights", "widths"}}
    expected = {"weights": (1, 8), "widths": (1, 4, 5)}
    if name in ("UCBVI", "PSRL"):
        del expected["weights"]
    assert shapes == ({} if name in ("Uniform", "PhasedElimination") else expected)


FILE = """
seeds = 2
episodes = 60
model = { name = "UniSoftPair", both = true, horizon = 1 }
agents.balancing = { type = "balancing", base = "LinUCB", learners = 3 }
agents.sup = { type = "SupLinUCB", theory = true, norm = 2 }
"""


@pytest.mark.slow
def test_sizes_text_and_theory_come_from_files_and_survive_in_results(tmp_path):
    (tmp_path / "new.toml").write_text(FILE)
    first = jl.sweep(**jl.read_experiment(tmp_path / "new.toml"), out=tmp_path / "out")
    again = jl.sweep(**jl.read_experiment(tmp_path / "out" / "results.nc"))
    assert first["ok"].all()
    assert first["ridge"].sel(agent="sup") == 0.25
    assert first["episodes_per_learner"].sel(agent="balancing").sum() == 2 * 60
    np.testing.assert_array_equal(again["regret"], first["regret"])
