"""`search(breaks=)`, and the shrinking of what it finds."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlinrl as jl
from jaxlinrl.searching.sketches import AXES, GRIDS, Sketch, rounded

UNIFORM = jl.agents.Uniform()
SPACE = jl.envs.LinearSpace(states=2, actions=3, horizon=2, dim=3)
EFFORT = {"zeta": 0.0, "episodes": 12, "population": 16, "seeds": 32}


def small_regret(step):
    """False where an arm is worse by 0.9 at the last stage, but only from episode 3."""
    gaps = step.optimal.v[-1, :, None] - step.optimal.q[-1]
    return jnp.where(step.number >= 3, 0.9 - gaps.max(), jnp.inf)


def regret_within_horizon(step):
    return 2 - step.regret


@given(st.integers(0, 10**6), st.sampled_from(GRIDS))
def test_rounding_keeps_distributions(seed, grid):
    rows = np.random.default_rng(seed).dirichlet(np.full(5, 0.5), 3)
    new = rounded(rows, grid)
    assert new.sum(1) == pytest.approx(1)
    assert (np.abs(new - rows) < 1 / grid).all()
    assert new * grid == pytest.approx(np.round(new * grid))


@given(st.integers(0, 10**6), st.sampled_from(AXES), st.sampled_from([0.0, 0.2]))
def test_a_cut_is_a_model_that_is_no_further_from_linear(seed, axis, zeta):
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        vector = rng.normal(size=SPACE.size)
        mdp, base = SPACE(vector, zeta), SPACE(vector, 0.0)
        whole = Sketch.of(mdp, base)
        cut = whole.cut(axis, whole.sizes[axis] - 1, rng)
        assert (whole.errors() <= zeta + 1e-9).all()
        assert cut.sizes == whole.sizes | {axis: whole.sizes[axis] - 1}
        if (
            axis != "dim" or not zeta
        ):  # an error may take a new row out of range, which is then seen
            assert (cut.errors() <= zeta + 1e-9).all()
        measured = jl.analysis.misspecification(cut.model(mdp)).zeta.lower
    assert measured <= cut.errors().max() + 1e-7


@pytest.mark.slow
def test_a_counterexample_is_shrunk_confirmed_and_printed_as_code(tmp_path):
    found = jl.search(UNIFORM, SPACE, breaks=small_regret, out=tmp_path, **EFFORT)
    assert found.confirmed
    assert len(found.scores) < 300
    assert found.episodes == 3
    assert repr(found.model) == "MDP(states=1, actions=2, horizon=1, dim=2)"
    assert sorted(np.ravel(found.model.rewards)) == [0, 1]
    assert found.original.actions == 3
    assert found.data["broken"].all()
    assert jl.analysis.misspecification(found.model).zeta.upper == 0
    pasted = {"jl": jl}
    exec(str(found).split("\n\n")[1], pasted)
    for model in (pasted["model"], jl.envs.load_model(tmp_path / "model.npz")):
        np.testing.assert_array_equal(model.rewards, found.model.rewards)
        np.testing.assert_array_equal(model.features, found.model.features)
    again = jl.search(UNIFORM, SPACE, breaks=small_regret, out=tmp_path, **EFFORT)
    assert str(again) == str(found)
    assert not (tmp_path / "earlier-1").exists()
    with pytest.raises(jl.InputError, match="another search"):
        jl.search(UNIFORM, SPACE, out=tmp_path, **EFFORT)


@pytest.mark.slow
def test_a_true_claim_has_no_counterexample():
    found = jl.search(UNIFORM, SPACE, breaks=regret_within_horizon, generations=5, **EFFORT)
    assert not found.confirmed
    assert found.model is found.original
    assert len(found.scores) == 5
    assert str(found).startswith("No counterexample")
    assert "from_arrays" not in str(found)


@pytest.mark.slow
def test_shrinking_keeps_a_model_within_zeta_and_leaves_exact_parts_exact():
    def linear(step):
        return 0.15 - step.truth.reward_error

    space = dataclasses.replace(SPACE, states=1, horizon=1, dim=1, misspecify="rewards")
    found = jl.search(UNIFORM, space, breaks=linear, **EFFORT | {"zeta": 0.2})
    assert found.confirmed
    assert found.model.actions == 2
    assert 0.15 < jl.analysis.misspecification(found.model).zeta.upper <= 0.2 + 1e-9


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"versus": UNIFORM}, "leave out versus"),
        ({"breaks": [small_regret, regret_within_horizon]}, "not 2"),
    ],
)
def test_a_search_breaks_one_inequality_of_one_agent(more, message):
    with pytest.raises(jl.InputError, match=message):
        jl.search(UNIFORM, SPACE, **EFFORT | {"breaks": small_regret} | more)
