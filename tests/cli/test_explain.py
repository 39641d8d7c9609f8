"""`jaxlinrl explain`."""

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxlinrl as jl
from jaxlinrl.cli import app
from jaxlinrl.explanation.replay import replay
from tests import sweep_helpers
from tests.sweep_helpers import small

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "agent",
    [
        jl.agents.CertLSVIUCB(),
        pytest.param(jl.agents.RandomizedLSVI(), marks=pytest.mark.exhaustive),
    ],
    ids=type,
)
def test_regret_is_booked_where_it_arose(agent, tmp_path):
    family, experiment = jl.envs.RandomLinear(horizon=3), {"zeta": 0.2, "episodes": 150}
    data = jl.sweep({"a": agent}, {"m": family}, seeds=3, out=tmp_path, **experiment)
    replayed, final = replay(tmp_path / "results.nc", {}), data["regret"][0, 0, 0, :, -1].values
    assert replayed.which == {"model": "m", "agent": "a", "zeta": 0.2, "seed": final.argmax()}
    with jax.enable_x64(True):
        model_key, key = jl.run_keys(0, final.argmax())
        mdp = jax.jit(family)(model_key, 0.2)
        run = jl.simulate(
            agent, mdp, key, 150, True, at=range(1, 151), probe=["policy", "estimate"]
        )
        first = jl.policy(jl.start(agent, mdp, key, 150))
        run, moves, (q, v, _) = jax.device_get((run, mdp.dense_transitions(), jl.solve(mdp)))
    lost, states, starts = np.zeros((150, 3, 4)), np.arange(4), run.history.states[:, 0]
    for k, policy in enumerate([np.asarray(first), *run.diagnostics["policy"][:-1]]):
        here = np.eye(4)[starts[k]]
        for h, actions in enumerate(policy):
            lost[k, h] = here * (v[h] - q[h, states, actions])
            here = here @ moves[h, states, actions]
    np.testing.assert_allclose(
        replayed.seen["lost"], lost.cumsum(0)[replayed.episodes - 1], atol=1e-9
    )
    assert replayed.seen["lost"][-1].sum() == pytest.approx(final.max())
    early = replayed.episodes[:-1]
    above = run.diagnostics["estimate"][early - 1] - v[0, starts[early]]
    np.testing.assert_allclose(replayed.seen["estimate"][:-1], above, atol=1e-9)
    assert ("phases" in replayed.seen) == isinstance(agent, jl.agents.CertLSVIUCB)
    done = CliRunner().invoke(app, ["explain", str(tmp_path)], catch_exceptions=False)
    assert f"seed {final.argmax()}: regret {final.max():.4g} after 150" in done.stdout
    assert (tmp_path / "explain.png").stat().st_size > 50_000


def test_a_users_agent_is_chosen_by_name_and_an_edit_is_noticed(tmp_path, monkeypatch):
    data, path = jl.sweep(**small(), out=tmp_path), tmp_path / "results.nc"
    flags = ["--agent", "greedy(noise=1)", "--zeta", "0.25", "--seed", "3"]
    done = CliRunner().invoke(app, ["explain", str(path), *flags, "--out", f"{tmp_path}/a.svg"])
    assert f"regret {float(data['regret'][1, 1, 3, -1]):.4g} " in done.stdout
    assert (tmp_path / "a.svg").exists()
    for wanted, message in [
        ({"agent": "gredy"}, "Did you mean"),
        ({"zeta": 0.3}, "Choose from: 0.0, 0.25"),
        ({"seed": 5}, "at most 4"),
        ({"model": "a"}, "leave out --model"),
    ]:
        with pytest.raises(jl.InputError, match=message):
            replay(path, wanted)

    @jax.tree_util.register_dataclass
    class Edited(sweep_helpers.Greedy):
        def act(self, problem, plan, stage, s):
            return (plan[s] + 1) % 3

    monkeypatch.setattr(sweep_helpers, "Greedy", Edited)
    with pytest.warns(UserWarning, match="code has changed"):
        replay(path, {"agent": "greedy"})
