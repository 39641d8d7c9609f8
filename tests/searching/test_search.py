"""`search` and `jaxlinrl search`."""

import dataclasses
import io

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxlinrl as jl
from jaxlinrl.agents import CertLSVIUCB, LinUCB, Uniform
from jaxlinrl.cli import app
from jaxlinrl.searching.hyperparameters import FIRST_SEED
from jaxlinrl.searching.population import Arena
from tests.envs.models import assert_same_model
from tests.reference import cert_lsvi_ucb
from tests.reference.exact import assert_replays
from tests.sweep_helpers import Greedy, snapshot

BANDITS = jl.envs.LinearSpace(states=2, actions=3, horizon=1, dim=2)
SMALL = {"episodes": 40, "population": 16, "seeds": 32, "generations": 30}
GREEDY, BOLD = LinUCB(beta=0.0), LinUCB(beta=1.0)


def search(agent=GREEDY, space=BANDITS, versus=BOLD, **changes):
    return jl.search(agent, space, versus, **SMALL | changes)


def final(found):
    return found.data["regret"].isel(episode=-1, zeta=0).mean("seed").values


@pytest.fixture(scope="module")
def found():
    return search()


def test_a_round_is_each_models_runs_on_seeds_of_its_own(x64):
    problem = {"zeta": 0.25, "episodes": 40, "root_seed": 3, "precision": "float64"}
    agents = {"agent": GREEDY, "versus": LinUCB(misspecification=jl.ZETA)}
    vectors = np.random.default_rng(0).normal(size=(16, BANDITS.size))
    regret = Arena(agents, BANDITS, 32, **problem).play(vectors, 5)
    keys = [jl.run_keys(3, FIRST_SEED + 5 * 32 + seed)[1] for seed in range(2)]
    space = jax.jit(BANDITS)
    models = [space(vector, 0.25) for vector in vectors]
    for row, agent in zip(regret, (GREEDY, LinUCB(misspecification=0.25)), strict=True):
        runs = [[jl.simulate(agent, mdp, key, 40) for key in keys] for mdp in models]
        np.testing.assert_allclose(row, [(a.regret[-1] + b.regret[-1]) / 2 for a, b in runs])


def test_it_finds_the_bandit_that_traps_a_greedy_agent(found, x64):
    """No agent can lose more than 1 a round, and the greedy one can be made to lose nearly that."""
    greedy, bold = final(found)
    assert greedy > 35
    assert bold < 5
    assert found.confirmed
    assert found.scores[-1] > found.scores[0] + 20
    assert_same_model(found.model, jax.jit(BANDITS)(found.vector, 0.25), atol=1e-12)
    assert jl.analysis.misspecification(found.model).zeta.upper <= 0.25 + 1e-9
    assert "Confirmed: the agent's excess" in str(found)
    assert "Is it a linear MDP?" in str(found)


def test_the_root_seed_alone_decides_the_answer(found):
    calls = []
    again = search(progress=lambda done, total: calls.append((done, total)))
    np.testing.assert_array_equal(again.vector, found.vector)
    assert not np.array_equal(search(root_seed=1).vector, found.vector)
    assert calls == sorted(calls)
    assert calls[-1] == (2 * 40 * (34 * 32 + 32),) * 2


def test_an_agent_against_itself_finds_nothing():
    found = search(versus=GREEDY, generations=5)
    assert not found.scores.any()
    assert not found.confirmed
    assert "Nothing was found" in str(found)


def test_a_stopped_search_resumes_and_a_finished_one_goes_on(found, tmp_path):
    def stop(done, total):
        if done > 10 * 2 * 32 * 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(out=tmp_path, progress=stop)
    calls = []
    search(out=tmp_path, generations=20, progress=lambda done, _: calls.append(done))
    assert calls[0] == 10 * 2 * 32 * 40
    np.testing.assert_array_equal(search(out=tmp_path).vector, found.vector)
    assert_same_model(jl.envs.load_model(tmp_path / "model.npz"), found.model)
    with jl.load(tmp_path) as data:
        np.testing.assert_array_equal(data["regret"], found.data["regret"])


def test_no_finding_is_deleted_without_overwrite(tmp_path):
    first = search(out=tmp_path, generations=2)
    (tmp_path / "survival.csv").write_text("of the first")
    second = search(out=tmp_path, generations=20)
    earlier = tmp_path / "earlier-1"
    assert_same_model(jl.envs.load_model(earlier / "model.npz"), first.model)
    with jl.load(earlier) as data:
        np.testing.assert_array_equal(data["regret"], first.data["regret"])
    assert [path.parent for path in tmp_path.rglob("survival.csv")] == [earlier]
    assert_same_model(jl.envs.load_model(tmp_path / "model.npz"), second.model)

    (tmp_path / "survival.csv").write_text("of the second")
    before = snapshot(tmp_path)
    for changes, message in [
        ({"generations": 1}, "20 generations, not 1"),
        ({"generations": 20, "seeds": 2}, "32 seeds"),
    ]:
        with pytest.raises(jl.InputError, match=f"{message}.*overwrite"):
            search(out=tmp_path, **changes)
        assert snapshot(tmp_path) == before
    search(out=tmp_path, generations=2, overwrite=True)
    assert_same_model(jl.envs.load_model(tmp_path / "model.npz"), first.model)
    assert not (tmp_path / "survival.csv").exists()


@dataclasses.dataclass(frozen=True)
class TwoArms:
    """A user's space. The worst for uniform play has one arm that pays `most`."""

    most: float = 1.0
    size = 1

    def __call__(self, vector, zeta):
        means = jnp.array([[self.most * jax.nn.sigmoid(vector[0]), 0]])
        return jl.envs.from_arrays(jnp.eye(2)[None], None, means)


@pytest.mark.slow
def test_a_users_space_is_searched_and_an_edit_to_it_is_not_resumed(tmp_path):
    found = search(Uniform(), TwoArms(), None, out=tmp_path)
    assert np.asarray(found.model.rewards)[0, 0, 0] > 0.99
    assert found.survival()["condition"].tolist() == ["as found", "10 times the episodes"]
    with pytest.raises(jl.InputError, match=r"space, agents' code .* was different.*overwrite"):
        search(Uniform(), TwoArms(0.5), None, out=tmp_path)
    search(Uniform(), TwoArms(0.5), None, out=tmp_path, overwrite=True)
    assert np.asarray(jl.envs.load_model(tmp_path / "model.npz").rewards).max() < 0.51


@pytest.mark.slow
def test_a_model_with_runs_that_are_not_ok_never_wins():
    """Past a mean of 1, which would cost it more, the agent's assumption is broken."""
    found = search(Greedy(noise=100), TwoArms(1.8), None)
    assert 0.9 < np.asarray(found.model.rewards).max() <= 1
    assert found.data["ok"].all()


@pytest.mark.slow
def test_a_fixed_model_is_perturbed_as_far_as_zeta_allows():
    mdp = jl.envs.from_arrays(np.eye(2)[None], None, [[0.6, 0.4]])
    found = search(Uniform(), mdp, None, zeta=0.1)
    np.testing.assert_allclose(np.asarray(found.model.rewards).ravel(), [0.7, 0.3], atol=0.005)


def test_a_folder_with_anything_else_is_left_alone(tmp_path):
    search(out=tmp_path / "a", generations=2)
    before = (tmp_path / "a/search.npz").read_bytes()
    with pytest.raises(jl.InputError, match=r"another search: zeta is \[0.25\] there"):
        search(out=tmp_path / "a", zeta=0.1)
    with pytest.raises(jl.InputError, match=r"model.gap is null there, and 0.1 here"):
        search(space=dataclasses.replace(BANDITS, gap=0.1), out=tmp_path / "a")
    assert (tmp_path / "a/search.npz").read_bytes() == before
    later = io.BytesIO()
    np.savez(later, format_version=2)
    for name, content, message in [
        ("search.npz", before[:100], "a damaged search.npz"),
        ("search.npz", later.getvalue(), "a later jaxlinrl"),
        ("model.npz", b"mine", "model.npz that is not from a search"),
        ("survival.csv", b"mine", "survival.csv that is not from a search"),
    ]:
        (folder := tmp_path / message).mkdir()
        (folder / name).write_bytes(content)
        with pytest.raises(jl.InputError, match=message):
            search(out=folder)
        assert (folder / name).read_bytes() == content
        search(out=folder, generations=2, overwrite=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": jl.envs.RandomLinear()}, "not a space to search: use envs.LinearSpace"),
        ({"space": jl.envs.LinearSpace}, "is a class"),
        ({"space": jl.envs.LinearSpace()}, "LinUCB"),
        ({"zeta": [0.1, 0.2]}, "zeta must be a number"),
        ({"versus": jl.grid(BOLD, beta=[1, 2])}, "agent"),
        ({"generations": 0}, "generations must be at least 1"),
        ({"population": 10**7}, "population must be at most"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(changes, message, tmp_path):
    with pytest.raises(jl.InputError, match=message):
        search(**changes, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_command_saves_describes_and_tries_other_conditions(found, tmp_path):
    flags = [f"--{name}={value}" for name, value in SMALL.items()] + ["--out", str(tmp_path)]
    flags += ["--agent=LinUCB", "--versus=LinUCB", "--set=agent.beta=0", "--set=versus.beta=1"]
    flags += [f"--option={x}" for x in ("states=2", "actions=3", "horizon=1", "dim=2")]
    done = CliRunner().invoke(app, ["search", *flags], catch_exceptions=False)
    assert "Confirmed" in done.stdout
    assert_same_model(jl.envs.load_model(tmp_path / "model.npz"), found.model)
    assert (tmp_path / "search.png").read_bytes()[1:4] == b"PNG"
    table = pd.read_csv(tmp_path / "survival.csv", index_col="condition")
    np.testing.assert_allclose(table.loc["as found", ["agent", "versus"]], final(found))
    assert table.loc["10 times the episodes", "agent"] > 350
    halved = jl.sweep({"a": LinUCB(beta=0.5)}, found.model, seeds=32, episodes=40)["regret"]
    assert table.loc["beta halved", "versus"] == pytest.approx(halved[..., -1].mean().item())
    assert table.index[-2].startswith("agent retuned (")
    CliRunner().invoke(app, ["search", *flags, "--no-survival"], catch_exceptions=False)
    assert (tmp_path / "survival.csv").exists()
    with pytest.raises(jl.InputError, match="one setting of 'agent', not a grid"):
        CliRunner().invoke(app, ["search", "--set=gamma=1,2"], catch_exceptions=False)


def test_by_default_the_command_asks_what_the_certificate_gains(monkeypatch, tmp_path):
    asked = {}

    def stop(**arguments):
        asked.update(arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxlinrl.searching.search", stop)
    done = CliRunner().invoke(app, ["search", "--out", str(tmp_path)], catch_exceptions=False)
    assert (asked["agent"], asked["versus"]) == (CertLSVIUCB(certify=False), CertLSVIUCB())
    assert (asked["space"], asked["zeta"], asked["episodes"]) == (jl.envs.LinearSpace(), 0.25, 2000)
    assert done.exit_code == 130
    assert "the same command resumes" in done.stderr


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_transcription_confirms_the_regret_of_a_model_found_for_the_certificate(x64):
    agents = CertLSVIUCB(certify=False), CertLSVIUCB()
    found = jl.search(agents[0], jl.envs.LinearSpace(), agents[1], 0.25, 300, seeds=16)
    assert found.confirmed
    for agent, stored in zip(agents, found.data["regret"][:, 0, 0, -1].values, strict=True):
        history = jl.simulate(agent, found.model, jl.run_keys(0, 0)[1], 300, True).history
        reference = cert_lsvi_ucb.CertLSVIUCB(
            np.asarray(found.model.features), 0.2, 0.01, 0.05, agent.certify, True
        )
        assert_replays(reference, found.model, history)
        assert (reference.exits["certificate"] > 0) == agent.certify
        assert history.regret.sum() == pytest.approx(stored)
