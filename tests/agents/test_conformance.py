"""Every built-in agent passes `check_agent`, and so does the one that the docs build."""

import importlib.util
import re
import sys
from pathlib import Path

import jax
import pytest

import jaxlinrl as jl
from bench.cases import toy_text
from jaxlinrl.testing import check_agent
from tests.core.simulators import walk


@pytest.mark.slow
@pytest.mark.parametrize("name", jl.agents.ONLINE)
def test_built_in_agents_conform_and_fit_the_native_loop(name):
    assert check_agent(jl.agents.ONLINE[name]()) == []


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The one that holds the documented agent."""
    page = Path(__file__).parents[2] / "docs" / "writing-an-agent.md"
    source = re.search(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)[1]
    assert len(source.splitlines()) <= 45
    (tmp_path / "epsilon_greedy.py").write_text(source, "utf-8")
    spec = importlib.util.spec_from_file_location("epsilon_greedy", tmp_path / "epsilon_greedy.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "epsilon_greedy", module)
    spec.loader.exec_module(module)
    return module


@pytest.mark.slow
def test_the_documented_agent_conforms_and_learns_in_a_sweep(module):
    assert check_agent(module.EpsilonGreedy()) == []
    agents = {"mine": jl.grid(module.EpsilonGreedy(), epsilon=[3, 1000])}
    data = jl.sweep(agents, jl.envs.RandomLinear(), seeds=8, episodes=1000)
    learning, always_random = data["regret"].sel(episode=1000).mean(["zeta", "seed"]).values
    assert data["ok"].all()
    assert learning < 0.4 * always_random
    assert data["final_rate"][0].values == pytest.approx(3 / 1001**0.5)


@pytest.mark.slow
def test_the_documented_agent_runs_on_taxi_and_learns_on_a_simulator(module, tmp_path):
    agents, taxi = {"mine": module.EpsilonGreedy()}, toy_text("Taxi", 20)
    assert jl.sweep(agents, taxi, seeds=2, episodes=300, out=tmp_path / "taxi")["ok"].all()
    play = jax.vmap(
        lambda rate: jl.simulate(module.EpsilonGreedy(rate), walk(), jax.random.key(0), 300)
    )
    runs = play(jax.numpy.array([1.0, 1000.0]))
    learning, always_random = runs.diagnostics["returns"][:, -1]
    assert runs.ok.all()
    assert learning > 1.2 * always_random
