"""Experiment files."""

import sys

import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import LSVIUCB, CertLSVIUCB, LinUCB
from jaxlinrl.sweeps.spec.experiment import Experiment
from jaxlinrl.sweeps.spec.settings import expand

FILE = """\
zeta = [0, 0.1]
seeds = 8
episodes = 1e3

[model]
name = "RandomLinear"
horizon = 1

[agents.lsvi]
type = "LSVIUCB"
beta = [0.5, 1]
ridge = 2

[agents.LinUCB]
misspecification = "2 * zeta"

[agents."=A1"]
type = "cert-lsvi-ucb"
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **overrides):
        (tmp_path / "experiment.toml").write_bytes(text.encode(encoding))
        return jl.read_experiment(tmp_path / "experiment.toml", **overrides)

    return read


def agents_of(arguments):
    return {setting.label: setting.agent for setting in expand(arguments["agents"])}


def test_a_file_gives_the_arguments_of_sweep(read):
    arguments = read(FILE, seeds=3, zeta=None)
    assert agents_of(arguments) == {
        "lsvi(beta=0.5)": LSVIUCB(0.5, 2),
        "lsvi(beta=1)": LSVIUCB(1, 2),
        "LinUCB": LinUCB(misspecification=2 * jl.ZETA),
        "=A1": CertLSVIUCB(),
    }
    assert arguments["model"] == jl.envs.RandomLinear(horizon=1)
    assert (arguments["zeta"], arguments["seeds"], arguments["episodes"]) == ([0, 0.1], 3, 1000)
    assert Experiment(**arguments).runs == 4 * 2 * 3


def test_a_byte_order_mark_and_crlf_change_nothing(read):
    assert read(FILE.replace("\n", "\r\n"), "utf-8-sig") == read(FILE)
    with pytest.raises(jl.InputError, match="save it as UTF-8"):
        read(FILE, "utf-16")


def test_the_defaults_are_the_posters_experiment(read):
    with pytest.raises(jl.InputError, match="sets nothing"):
        read("")
    arguments = read("root_seed = 0")
    assert list(agents_of(arguments).values()) == [
        CertLSVIUCB(),
        CertLSVIUCB(certify=False),
        CertLSVIUCB(rounding=False),
    ]
    assert arguments["zeta"] == [0, 0.05, 0.1, 0.15, 0.2, 0.25]
    assert (arguments["seeds"], arguments["episodes"]) == (64, 2000)


def test_theory_takes_the_models_sizes_and_the_tables_values(read):
    text = "episodes = 500\n[model]\nhorizon = 1\n[agents.LSVIUCB]\ntheory = true\n"
    text += "delta = [0.1, 0.2]\n[agents.LinUCB]\ntheory = true\nmisspecification = 'zeta'"
    agents = agents_of(read(text))
    assert agents["LSVIUCB(delta=0.2)"] == LSVIUCB.theory(8, 1, 500, 0.2)
    assert agents["LinUCB"].misspecification == jl.ZETA
    assert agents["LinUCB"].risk == LinUCB.theory(episodes=500).risk


def test_files_and_modules_are_found_beside_the_experiment(read, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    mdp = jl.envs.from_arrays(np.ones((1, 2, 1)), np.ones((1, 2, 1)), [[0.2, 0.7]], 1)
    jl.envs.save_model(mdp, tmp_path / "model.npz")
    (tmp_path / "beside.py").write_text("from tests.sweep_helpers import Greedy as Mine")
    text = 'model = "model.npz"\n[agents.mine]\ntype = "beside:Mine"'
    arguments = read(text)
    assert type(agents_of(arguments)["mine"]).__name__ == "Greedy"
    np.testing.assert_array_equal(arguments["model"].rewards, mdp.rewards)
    assert isinstance(read(text, zeta=[0, 0.1])["model"], jl.envs.Perturbed)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "sedes", "Did you mean 'seeds'"),
        ("[model]", "[modle]", "Did you mean 'model'"),
        ("horizon", "horizen", "Did you mean 'horizon'"),
        ("name =", "nmae =", "Did you mean 'name'"),
        ("RandomLinear", "RandomLiner", "Did you mean 'RandomLinear'"),
        ("ridge", "rigde", "Agent 'lsvi'.* Did you mean 'ridge'"),
        ('type = "LSVIUCB"', 'typ = "LSVIUCB"', "Did you mean 'type'"),
        ('"LSVIUCB"', '"LSVIUBC"', "Did you mean 'LSVIUCB'"),
        ('"LSVIUCB"', "3", "type must be text"),
        ('"LSVIUCB"', '"no_such_module:Agent"', "Cannot import no_such_module"),
        ('"LSVIUCB"', '"os:getcwd"', "not an agent's class"),
        ("seeds = 8", 'seeds = "many"', "seeds must be a whole number"),
        ("seeds = 8", "seeds = true", "seeds must be a whole number"),
        ("seeds = 8", "precision = 64", "Unknown precision 64"),
        ("seeds = 8", "seeds = ", "not valid TOML.*line 2"),
        ("[0, 0.1]", '["low"]', "zeta must be a number"),
        ("horizon = 1", 'horizon = "one"', "horizon must be a whole number"),
        ("ridge = 2", 'ridge = "big"', "ridge must be one finite number"),
        ("ridge = 2", "ridge = {a = 1}", "ridge must be one finite number"),
        ("ridge = 2", "growing = 2", "growing must be true or false"),
        ("ridge = 2", "theory = 1", "theory must be true or false"),
        ("ridge = 2", "delta = 0.1", "delta.*theory = true"),
        ("ridge = 2", "seeds = 2", "move it above"),
        ("ridge = 2", "theory = true\nepisodes = 2", "move it above"),
        ("[0.5, 1]", "[]", "grid over beta is empty"),
        ("[agents.lsvi]", "[agents]", "agents.type must be a table"),
        ("horizon = 1", "horizon = 2", "Agent 'LinUCB'"),
    ],
)
def test_mistakes_are_named(read, old, new, message):
    with pytest.raises(jl.InputError, match=message):
        Experiment(**read(FILE.replace(old, new, 1)))


def test_a_family_may_have_episodes_of_its_own():
    arguments = jl.read_experiment({"model": {"name": "UnitBallBandit", "episodes": 500}})
    assert arguments["model"] == jl.envs.UnitBallBandit(episodes=500)
    with pytest.raises(jl.InputError, match="move it above"):
        jl.read_experiment({"model": {"name": "RiverSwim", "episodes": 500}})
