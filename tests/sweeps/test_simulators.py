"""Simulators in sweeps, and what they refuse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import LSVIUCB, PSRL, UCBVI, Eleanor, LSVIUCBPlus, PhasedElimination, Uniform
from tests.core.simulators import of_state, walk
from tests.sweep_helpers import Greedy, assert_same

pytestmark = pytest.mark.usefixtures("one_width")

KEY = jax.random.key(0)
SIZES = {"seeds": 3, "episodes": 80, "batch_size": 4}


@pytest.mark.parametrize("agent", [UCBVI(), PSRL(), LSVIUCBPlus(), PhasedElimination(), Greedy()])
def test_an_agent_that_needs_a_table_is_refused(agent):
    with pytest.raises(jl.InputError, match=f"{type(agent).__name__} needs a table of states"):
        jl.simulate(agent, walk(1), KEY, 10)


def paying(reward):
    return jl.envs.Simulator(walk().reset, lambda *at: (at[2], reward), of_state, 2, actions=2)


@pytest.mark.parametrize(
    ("agent", "model", "options", "message"),
    [
        (Eleanor(constraint="box"), walk, {}, 'use constraint="ball"'),
        (LSVIUCB(), walk, {"episodes": 2 * 10**9}, "use fewer episodes or features"),
        (LSVIUCB(), walk, {"switches": True}, "switches"),
        (LSVIUCB(), lambda: walk(2, lambda _, s: jnp.ones(4)), {}, "reach norm 2, "),
        (LSVIUCB(), lambda: paying(3.0), {}, r"mean reward of 3, .* \[0, 1\]"),
        (Uniform(), lambda: paying(np.nan), {}, "rewards that are not finite"),
        (Uniform(), lambda: paying(np.ones(2)), {}, "one reward"),
        (Uniform(), lambda: walk(2, lambda _, s: float(s[0])), {}, "write it with jax.numpy"),
        (Uniform(), lambda: walk(2, means=lambda s: s), {}, "for a bandit"),
    ],
)
def test_what_cannot_be_run_is_refused_with_the_mend(agent, model, options, message):
    with pytest.raises(jl.InputError, match=message):
        jl.simulate(agent, model(), KEY, **{"episodes": 10} | options)


@pytest.mark.slow
def test_a_sweep_gives_the_returns_of_simulate_and_grows(tmp_path, x64):
    agents, model = {"lsvi": LSVIUCB(0.3)}, walk(optimum=2.5)
    data = jl.sweep(agents, model, **SIZES)
    run = jl.simulate(agents["lsvi"], model, jl.run_keys(0, 2)[1], 80, True)
    assert data.attrs["regret_kind"] == "sampled"
    assert data["returns"][0, 0, 2, -1] == pytest.approx(run.history.rewards.sum())
    np.testing.assert_allclose(
        data["regret"] + data["returns"] - 2.5 * data["episode"], 0, atol=1e-9
    )

    jl.sweep(agents, model, **SIZES | {"seeds": 2, "episodes": 50}, out=tmp_path, keep_states=True)
    assert_same(jl.sweep(agents, model, **SIZES, out=tmp_path), data)
    other = walk(features=lambda stage, s: of_state(stage, -s), optimum=2.5)
    with pytest.raises(jl.InputError, match="holds a different experiment"):
        jl.sweep(agents, other, **SIZES, out=tmp_path)
    with pytest.raises(jl.InputError, match="from the code or the experiment file that defines"):
        jl.read_experiment(tmp_path / "results.nc")


def drifting(key, zeta):
    """A family whose functions close over the key's draw and ζ."""
    pay = jax.random.uniform(key, (2,), jnp.float32).astype(float) * (1 - zeta)
    step = lambda key, stage, s, a: (s, pay[a])  # noqa: E731
    return jl.envs.Simulator(walk().reset, step, of_state, 1, actions=2, means=lambda s: pay)


@pytest.mark.slow
def test_a_family_may_close_over_its_key_and_zeta(x64):
    data = jl.sweep({"uniform": Uniform()}, drifting, zeta=[0, 0.5], **SIZES)
    model_key, run_key = jl.run_keys(0, 1)
    run = jl.simulate(Uniform(), drifting(model_key, 0.5), run_key, 80)
    assert data.attrs["regret_kind"] == "exact"
    assert run.regret[-1] > 0
    np.testing.assert_allclose(data["regret"][0, 1, 1], run.regret)
    np.testing.assert_allclose(data["regret"][0, 0], 2 * data["regret"][0, 1])


@pytest.mark.slow
def test_without_an_optimum_there_are_returns_and_no_regret():
    data = jl.sweep({"uniform": Uniform()}, walk(), **SIZES)
    assert data["ok"].all()
    assert data["regret"].isnull().all()
    assert (data["returns"] > 0).all()


@pytest.mark.slow
def test_both_precisions_and_runs_side_by_side_agree(monkeypatch):
    def returns(**options):
        data = jl.sweep({"lsvi": LSVIUCB(0.3)}, walk(optimum=2.5), **SIZES, **options)
        assert data["ok"].all()
        return data["returns"]

    usual = returns()
    np.testing.assert_allclose(returns(precision="float32"), usual, rtol=1e-4)
    monkeypatch.setenv("JAXLINRL_ONE_KERNEL", "gpu")
    np.testing.assert_allclose(returns(), usual, rtol=1e-9)
