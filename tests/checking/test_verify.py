"""`verify` on a user's own agent: what a step sees, the results, the folder and bad input."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import jaxlinrl as jl
from jaxlinrl.backends import engine, native
from jaxlinrl.backends.paths import Settings
from jaxlinrl.cli import app
from jaxlinrl.simulation import Watch, run
from tests.core.models import random_model
from tests.core.players import Doubling
from tests.sweep_helpers import SMALL_FLAGS, Greedy, assert_same, bandits, small, snapshot

slow = pytest.mark.slow
LIMIT = [1.5]


def little_regret(step, most=3.0):
    return step.at_most(step.total(step.regret), most)


def early(step):
    """Its second entry breaks from episode 8, and ties with 0 in episode 7."""
    return jnp.array([jnp.inf, 7 - 1e-12]) - step.number


def edited(step):
    return LIMIT[0] - step.regret


little_regret.delta = 0.25
OURS = [little_regret, early]


@functools.cache
def checked():
    return jl.verify(**small(inequalities=OURS))


def test_the_results_follow_the_runs_of_a_plain_sweep():
    data, plain = checked(), jl.sweep(**small(at=np.arange(1, 101)))
    assert data["broken"].dims == ("agent", "zeta", "seed", "inequality")
    assert data["broken"].dtype == bool
    assert data["inequality"].values.tolist() == ["little_regret", "early"]
    np.testing.assert_allclose(data["regret"], plain["regret"].sel(episode=data["episode"]))
    ours, over = data.sel(inequality="little_regret"), plain["regret"] > 3
    assert 0 < ours["broken"].mean() < 1
    np.testing.assert_array_equal(ours["broken_episodes"], over.sum("episode"))
    np.testing.assert_array_equal(ours["first_episode"], (101 - over.sum("episode")) % 101)
    np.testing.assert_allclose(ours["slack"], 3 - plain["regret"].sel(episode=100))
    np.testing.assert_allclose(ours["mean_slack"], 3 - plain["regret"].mean("episode"))
    np.testing.assert_allclose(ours["tightness"], plain["regret"].sel(episode=100) / 3)
    other = data.sel(inequality="early")
    assert (other["first_episode"] == 8).all()
    assert other["tightness"].isnull().all()
    assert data["allowed"].values[0, 0, 0].tolist() == [0.25, 0]


def test_the_table_has_shares_verdicts_and_first_breaks():
    data = checked().copy(deep=True)
    data["ok"][0, 0, 0] = False
    table = jl.report.breaks(data)
    assert len(table) == 8
    assert table["not_ok"].tolist() == [1, 0, 0, 0] * 2
    for row in table.itertuples():
        runs = data.sel(agent=row.agent, zeta=row.zeta, inequality=row.inequality)
        runs = runs.isel(seed=runs["ok"].values)
        assert row.broken_low <= row.broken == runs["broken"].mean() <= row.broken_high
        assert row.slack == runs["slack"].min()
        assert (row.verdict == "refuted") == (row.broken_low > row.allowed)
        if row.broken:
            assert row.seed == runs["seed"][runs["broken"]][0]
            assert row.episode == runs["first_episode"].sel(seed=row.seed)
    assert jl.report.breaks(data.sel(inequality="early", zeta=0))["episode"].tolist() == [8, 8]
    with pytest.raises(jl.InputError, match="check no inequality"):
        jl.report.breaks(data.drop_dims("inequality"))


def test_a_join_counts_only_the_runs_that_checked_an_inequality():
    parts = [checked().isel(agent=[n], inequality=[n]) for n in (0, 1)]
    table = jl.report.breaks(xr.merge(parts, join="outer", compat="no_conflicts"))
    assert sorted(table["runs"]) == [0] * 4 + [5] * 4
    assert set(table.query("runs == 0")["verdict"]) == {"untested"}


def test_other_reports_take_each_inequality_apart(tmp_path):
    jl.report.write_runs(checked(), tmp_path / "runs.csv")
    stored = pd.read_csv(tmp_path / "runs.csv")["slack(little_regret)"]
    np.testing.assert_allclose(stored, checked()["slack"][..., 0].values.ravel())
    assert set(jl.report.breaks(checked(), delta=1)["verdict"]) <= {"holds", "within δ"}
    with pytest.raises(jl.InputError, match=r"sel\(inequality='little_regret'\), or use --ineq"):
        jl.report.summary(checked(), of="slack")
    with pytest.raises(jl.InputError, match="never broke has no first_episode"):
        jl.report.summary(checked().sel(inequality="early"), of="first_episode")


def test_the_figure_shows_the_share_broken_by_each_episode(tmp_path):
    figure = jl.report.breaks_figure(checked().assign_coords(inequality=["$x$", "early"]))
    episodes, shares = figure.axes[1].lines[0].get_data()
    assert (shares == (episodes >= 8)).all()
    assert figure.axes[0].get_title() == "\\$x\\$\nδ = 0.25"
    assert len(figure.legends[0].get_texts()) == 4
    jl.report.save_figure(figure, tmp_path / "breaks.png")


def identities(step):
    """Each is 0, so that the slack is 0 too."""
    start, best, played = step.episode.states[0], step.optimal, step.played
    errors = [
        best.v[0, start] - played.v[0, start] - step.regret,
        step.backup(best.v) - best.q,
        step.backup(played.v) - played.q,
        step.along(step.policy) - step.episode.actions,
        step.along(step.model.rewards) - step.episode.rewards,
        step.agent["estimate"] - step.plan[:, start].max(1).sum(),
        step.state[1].sum() - 3 * (step.number - 1),
        step.algorithm.bonus - 0.5,
    ]
    return -jnp.array([jnp.abs(each).max().astype(float) for each in errors])


def third_stage(step):
    return jnp.array([[1, 1], [1, 1], [1, 5]]) * jnp.where(
        step.number < 4, 1, jnp.array([[1], [1], [-1]])
    )


def undefined(step):
    return jnp.array([jnp.where(step.number == 3, jnp.nan, 1.0), 2])


def broken_then_undefined(step):
    return step.at_most(1.5, jnp.sqrt(5 - step.number))


def equal_but_for_rounding(step):
    return step.at_most(step.total(1e7 + 0.1), step.number * (1e7 + 0.1))


@slow
@pytest.mark.parametrize("path", ["1", "gpu"])
def test_a_step_is_true_to_its_episode_even_where_plans_last(path, monkeypatch):
    monkeypatch.setenv("JAXLINRL_ONE_KERNEL", path)
    claims, mdp = [identities, third_stage, lambda step: -1], random_model(0, 4, 3, 3, 2)
    data = jl.verify({"own": Doubling()}, mdp, claims, seeds=3, episodes=40).isel(agent=0, zeta=0)
    assert data["inequality"].values[2] == "inequality_3"
    assert data["regret"].min("seed")[-1] > 0
    assert (data["slack"] == [[0, -5, -1]]).all()
    assert (data["broken_episodes"] == [[0, 37, 40]]).all()
    assert (data["first_stage"] == [[-1, 2, -1]]).all()


@slow
def test_nan_hides_no_break_and_neither_rounding_nor_overflow_makes_one():
    claims = [undefined, broken_then_undefined, equal_but_for_rounding]
    claims += [lambda step: step.number**6, lambda step: -jnp.inf]
    data = jl.verify(**small(inequalities=claims)).isel(agent=0, zeta=0)
    assert data["ok"].all()
    assert (data["undefined_episodes"] == [[1, 95, 0, 0, 0]]).all()
    table = jl.report.breaks(data)
    assert table["verdict"].tolist() == ["undefined", "refuted", "holds", "holds", "refuted"]
    assert table["slack"].tolist() == [1, -1.5, 0, 1, -np.inf]
    assert table["tightness"][1] == 1.5
    assert table["mean_slack"][4] == -np.inf


@slow
def test_a_bandit_with_fresh_contexts_has_a_true_theta_and_no_tables():
    def true_means(step):
        s = step.episode.states[0]
        return 1e-9 - abs(step.model.features(0, s) @ step.truth.theta[0] - step.model.means(s))

    agents = {"a": jl.grid(jl.agents.LinUCB(), beta=[0.01, 2])}
    arguments = {"agents": agents, "model": jl.envs.ContextualBandit(3, 2)}
    claims = [true_means, jl.lemmas.potential, jl.lemmas.coverage, jl.lemmas.start_optimism]
    data = jl.verify(**arguments, inequalities=claims, seeds=2, episodes=30).isel(zeta=0)
    assert data["ok"].all()
    assert (data["broken"].mean("seed") == [[0, 0, 1, 1], [0, 0, 0, 0]]).all()
    with pytest.raises(jl.InputError, match=r"step\.agent\['q'\] needs a table"):
        jl.verify(**arguments, inequalities=jl.lemmas.optimism)
    with pytest.raises(jl.InputError, match=r"step\.truth needs a table"):
        jl.verify(**arguments, inequalities=lambda step: step.truth.q)


@pytest.mark.parametrize(
    ("inequalities", "message"),
    [
        ([], "nothing to verify"),
        ("optimism", "a function of a step"),
        ([early, early], "Two inequalities are called 'early'"),
        ({"a\nb": early}, "one line of text"),
        ([lambda step: 0] * 65, "past the limit of 64"),
        (lambda step: step.regret < 1, "gives true or false: return its slack"),
        (lambda step: None, "gave a NoneType"),
        (lambda step: jnp.zeros(0), "gave an empty array"),
        (lambda step: 1 if step.number > 2 else 0, "must work under jax.jit"),
        (lambda step: step.optimum, "failed .AttributeError"),
        (lambda step: step.along(jnp.zeros(7)), r"step.along takes a table .* not \[7\]"),
        (lambda step: jax.vmap(step.total)(step.episode.rewards), "total keeps a record"),
        (lambda step: jax.lax.cond(True, step.at_most, jnp.add, 0.0, 1.0), "at_most keeps a"),
        (lambda step: np.random.rand(), "or an inequality, computes something else"),
        (jl.lemmas.certificate, "about CertLSVIUCB, and not Greedy"),
        (jl.lemmas.optimism, "Greedy does not show 'q'"),
    ],
)
def test_bad_inequalities_are_refused_before_any_run(inequalities, message, tmp_path):
    with pytest.raises(jl.InputError, match=message):
        jl.verify({"g": Greedy()}, bandits, inequalities, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_mistyped_internal_gets_the_nearest_name():
    with pytest.raises(jl.InputError, match="Did you mean 'widths'"):
        jl.verify({"a": jl.agents.LinUCB()}, bandits, lambda step: step.agent["width"])


def program_of(*inequalities):
    mdp, watch = random_model(0, 2, 2, 2, 6), Watch(inequalities=inequalities)
    agent = jl.agents.boundary.prepare_agent(jl.agents.LSVIUCB())
    given, points, how = run.Given(agent, mdp, jax.random.key(0)), np.int32([9]), Settings.read()
    solved, carry = jax.eval_shape(lambda x: engine.start(x, 9, points, False, watch, how), given)
    episode = lambda x, y, z: (m := x.match(y, 9, points)).episode(z, m.next_noise(z.tally.played))  # noqa: E731
    return jax.make_jaxpr(episode)(given, solved, carry), solved.checks


def test_what_is_not_read_is_not_computed(x64):
    """With more features than pairs, the weights take a singular value decomposition."""
    (plain, none), (cheap, checks) = program_of(), program_of(("early", early))
    assert none is None
    assert checks.known == {}
    assert not native.obstacles(cheap)
    assert len(plain.eqns) < len(cheap.eqns) < len(plain.eqns) + 40
    program, checks = program_of(("c", jl.lemmas.coverage))
    assert "svd" in native.obstacles(program)
    assert set(checks.known) == {"theta", "mu"}


@slow
def test_a_folder_grows_reruns_and_refuses_another_inequality(tmp_path, monkeypatch):
    folder = {"out": tmp_path, "keep_states": True}
    jl.verify(**small(inequalities=OURS, seeds=3, episodes=50, zeta=[0]), **folder).close()
    with jl.verify(**small(inequalities=OURS), **folder) as data:
        assert_same(data, checked())
    assert_same(jl.sweep(**jl.read_experiment(tmp_path / "results.nc"), batch_size=4), checked())
    before = snapshot(tmp_path)
    for others in (None, [early], [functools.partial(little_regret, most=4.0), early]):
        with pytest.raises(jl.InputError, match="different experiment"):
            jl.sweep(**small(inequalities=others), **folder)
    assert snapshot(tmp_path) == before


@slow
def test_shards_merge_into_the_same_results(tmp_path):
    for shard in ("1/2", "2/2"):
        jl.verify(**small(inequalities=OURS), out=tmp_path / shard[0], shard=shard)
    with jl.merge(tmp_path / "1", tmp_path / "2") as data:
        assert_same(data, checked())


@slow
def test_float32_gives_the_same_breaks():
    single = jl.verify(**small(inequalities=OURS), precision="float32")
    np.testing.assert_array_equal(single["first_episode"], checked()["first_episode"])
    np.testing.assert_allclose(single["slack"], checked()["slack"], atol=1e-4)


@slow
def test_an_edit_to_what_an_inequality_reads_is_seen(tmp_path):
    with jl.verify(**small(inequalities=edited), out=tmp_path) as data:
        before = data["slack"].load()
    LIMIT[0] += 1
    np.testing.assert_allclose(jl.verify(**small(inequalities=edited))["slack"], before + 1)
    with pytest.raises(jl.InputError, match="or an inequality, does not compute the same"):
        jl.verify(**small(inequalities=edited), out=tmp_path)


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


@slow
def test_the_command_reports_a_break_and_explain_replays_it(tmp_path):
    flags = [each for each in SMALL_FLAGS if each not in ("--batch-size", "4")]
    names = ",".join(f"{__name__}:{each.__name__}" for each in OURS)
    text = command("verify", *flags, "--inequality", names, "--out", tmp_path)
    assert "seed 0, episode 8" in text
    assert f"jaxlinrl explain {tmp_path}" in text
    assert {"breaks.csv", "breaks.png", "breaks.pdf"} <= {x.name for x in tmp_path.iterdir()}
    row = jl.report.breaks(checked()).query("inequality == 'little_regret' and broken > 0").iloc[-1]
    which = "--agent", row.agent, "--zeta", row.zeta, "--inequality", "little_regret"
    text = command("explain", tmp_path, *which)
    assert f"seed {row.seed:.0f}:" in text
    assert f"breaks in episode {row.episode:.0f}." in text
    assert "slack = -" in text
    command("plot", tmp_path, "--inequality", "early", "--of", "slack")
    command("plot", tmp_path, "--inequality", "early", "--kind", "breaks")
    assert {"final-early-slack.png", "breaks-early.png"} <= {x.name for x in tmp_path.iterdir()}
    with pytest.raises(jl.InputError, match="Did you mean 'coverage'"):
        command("verify", "--inequality", "coverge", "--out", tmp_path / "other")
    with pytest.raises(jl.InputError, match="nothing to verify"):
        command("verify", "--out", tmp_path / "other")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Around(jl.agents.Uniform):
    inner: Greedy = dataclasses.field(default_factory=Greedy)


def test_a_grid_reaches_an_inner_agents_parameter():
    values, expected = [0.1, 1], [("(inner.noise=0.1)", 0.1), ("(inner.noise=1)", 1)]
    ways = [{name: values} for name in ("noise", "inner__noise", "inner.noise")]
    for axes in (*ways, {"inner": jl.grid(Greedy(), noise=values)}):
        grid = jl.grid(Around(), **axes)
        assert [(label, agent.inner.noise) for label, agent in grid.settings] == expected
    data = jl.sweep({"around": grid}, bandits, seeds=2, episodes=5)
    assert data["inner.noise"].values.tolist() == values
    with pytest.raises(jl.InputError, match=r"Did you mean 'inner\.noise'"):
        jl.grid(Around(), inner__nose=values)
    with pytest.raises(jl.InputError, match="name one parameter"):
        jl.grid(Around(), noise=values, inner__noise=values)
