"""Every representation gives the runs of the papers' transcriptions, and of dense features."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import LSVIUCB, ONLINE, CertLSVIUCB, Uniform
from jaxlinrl.regressions.dense import DenseFits, GroupedFits
from jaxlinrl.regressions.indexed import IndexedFits, Links, Moves
from jaxlinrl.regressions.stacked import BlockFits
from jaxlinrl.simulation.run import problem_of
from tests.core.models import case, horizon_for
from tests.reference import cert_lsvi_ucb, lsvi_ucb
from tests.reference.exact import assert_replays
from tests.regressions.tables import table, written_out

pytestmark = pytest.mark.usefixtures("x64")

KEY = jax.random.key(0)
AGENTS = {"cert": CertLSVIUCB(gamma=0.05), "lsvi": LSVIUCB(beta=0.3)}
REFERENCES = {"cert": cert_lsvi_ucb.CertLSVIUCB, "lsvi": lsvi_ucb.LSVIUCB}


def fits_of(agent, kind):
    return jax.eval_shape(lambda mdp: agent.init(problem_of(mdp, 100)), table(kind)).fits


def test_each_model_takes_the_representation_that_it_is_named_for():
    links = {"lists": Links, "aggregated": Links, "few states": Moves, "few groups": Moves}
    for kind, expected in links.items():
        fits = fits_of(LSVIUCB(), kind)
        assert (type(fits), type(fits.links)) == (IndexedFits, expected)
    assert type(fits_of(LSVIUCB(), "blocks")) is BlockFits
    assert type(fits_of(LSVIUCB(), "dense")) is DenseFits
    assert fits_of(LSVIUCB(), "moments").moments is not None
    screened = fits_of(CertLSVIUCB(), "screened")
    assert type(screened) is GroupedFits
    assert screened.cached.squares is not None


@pytest.mark.parametrize(
    "kind",
    [
        "lists",
        *(pytest.param(k, marks=pytest.mark.slow) for k in ("aggregated", "blocks", "screened")),
        *(case(kind, usual=False) for kind in ("certain", "few states", "moments")),
    ],
)
@pytest.mark.parametrize("name", AGENTS)
def test_matches_the_transcription(name, kind):
    agent, mdp = AGENTS[name], table(kind)
    run = jl.simulate(agent, mdp, KEY, 4 * mdp.dim + 20 if mdp.dim < 50 else 120, record=True)
    reference = REFERENCES[name](np.asarray(mdp.features), **dataclasses.asdict(agent))
    assert_replays(reference, mdp, run.history)
    assert run.ok


@pytest.mark.slow
@pytest.mark.parametrize("gamma", [0.3, 3.0])
def test_screened_widths_decide_as_rounded_ones_where_actions_nearly_tie(gamma):
    mdp, agent = table("screened", horizon=2), CertLSVIUCB(gamma=gamma)
    phi = np.array(mdp.features[0])
    twins = slice(1) if gamma < 1 else slice(None)  # settled one by one, or all at once
    phi[twins, 1] = phi[twins, 0] + 1e-7 * np.random.default_rng(0).normal(size=mdp.dim)
    mdp = jl.envs.with_features(mdp, phi)
    reference = cert_lsvi_ucb.CertLSVIUCB(np.asarray(mdp.features), **dataclasses.asdict(agent))
    assert_replays(reference, mdp, jl.simulate(agent, mdp, KEY, 120, record=True).history)


def assert_same_run(first, second):
    np.testing.assert_array_equal(first.history.actions, second.history.actions)
    for ours, theirs in zip(*map(jax.tree.leaves, (first, second)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8)


USUAL = {"Eleanor", "RandomizedLSVI", "RareLSVIUCB", "LSVIUCBPlus"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        case(name, kind, usual=kind == "lists" and name in USUAL)
        for name in ONLINE
        for kind in ("lists", "aggregated", "few groups", "blocks")
    ],
)
def test_a_compact_form_gives_the_run_and_probes_of_the_arrays(name, kind):
    agent, mdp = ONLINE[name](), table(kind, horizon_for(name))
    linear = name not in ("UCBVI", "Uniform", "PSRL", "PhasedElimination")
    options = {"record": True, "at": [40, 100], "probe": ["weights", "widths"] * linear}
    assert_same_run(*(jl.simulate(agent, m, KEY, 100, **options) for m in (mdp, written_out(mdp))))


@pytest.mark.slow
@pytest.mark.parametrize("name", [case("cert", usual=True), case("lsvi", usual=False)])
def test_a_gpus_program_gives_the_same_run_on_lists_and_hands_it_over(name, monkeypatch):
    agent, mdp, keys = AGENTS[name], table("lists"), jax.random.split(KEY)
    whole = jax.vmap(lambda key: jl.simulate(agent, mdp, key, 250, True))(keys)
    begun = jax.vmap(lambda key: jl.start(agent, mdp, key, 250, True))(keys)
    with monkeypatch.context() as patch:
        patch.setenv("JAXLINRL_ONE_KERNEL", "gpu")
        begun = jax.vmap(lambda run: jl.advance(run, 220))(begun)
    assert_same_run(jax.vmap(lambda run: jl.result(jl.advance(run, 30)))(begun), whole)


@pytest.mark.slow
def test_runs_that_share_large_features_go_side_by_side_with_the_same_regret():
    mdp = jl.envs.RandomLinear(400, 10, 2, 40)(KEY, 0.1)
    regrets = (
        jl.sweep({"a": LSVIUCB()}, mdp, seeds=8, episodes=30, batch_size=width)["regret"]
        for width in (1, 8)
    )
    np.testing.assert_allclose(*regrets, rtol=1e-9)


@pytest.mark.slow
def test_kept_states_on_lists_go_on_to_more_episodes(tmp_path):
    agents, mdp, seen = {"cert": AGENTS["cert"]}, table("lists"), []
    jl.sweep(agents, mdp, seeds=2, episodes=60, out=tmp_path, keep_states=True)
    longer = {"seeds": 2, "episodes": 400}
    data = jl.sweep(agents, mdp, **longer, out=tmp_path, progress=lambda n, _: seen.append(n))
    assert 0 not in seen[1:]
    np.testing.assert_allclose(data["regret"], jl.sweep(agents, mdp, **longer)["regret"])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lasting(Uniform):
    """A random policy for each ten episodes, and after `sound` of them an action that is none."""

    sound: int = 10**6

    def init(self, problem):
        return np.int32(0)

    def plan(self, problem, state, start, key):
        return jax.random.bits(jax.random.key(state // 10), (2,), np.uint32), state

    def act(self, problem, plan, stage, s):
        return jax.numpy.where(plan[1] < self.sound, super().act(problem, plan[0], stage, s), 7)

    def update(self, problem, state, plan, episode):
        return state + 1

    def keeps_plan(self, problem, plan, episode):
        return episode.number % 10 != 0

    def absorb(self, problem, state, plan, episodes, mask):
        return state + mask.sum(dtype=np.int32)


@pytest.mark.parametrize("states", [24, 130], ids=["backward", "forward, then backward"])
def test_regret_on_lists_of_successors_is_that_on_the_dense_table(states):
    mdp = table("lists", horizon=4, states=states)
    assert_same_run(*(jl.simulate(Lasting(), m, KEY, 200, True) for m in (mdp, written_out(mdp))))
    broken = jl.simulate(Lasting(sound=100), mdp, KEY, 200, True)
    assert np.isnan(broken.history.regret).tolist() == [False] * 100 + [True] * 100
    assert not broken.ok
