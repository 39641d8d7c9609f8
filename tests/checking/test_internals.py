"""Every linear agent shows the same six things, and they mean what they say."""

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl import agents
from tests.core.models import case, horizon_for, random_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]

SIX = ["gram", "weights", "widths", "radius", "q", "log_det"]
LINEAR = sorted(agents.ONLINE.keys() - {"Uniform", "UCBVI", "PSRL", "PhasedElimination"})
KEEP_EVERY_SAMPLE = {"LSVIUCB", "LinUCB", "Eleanor", "RandomizedLSVI", "LSVIPHE", "LSVILeader"}
EPISODES = 30


def shown(agent, mdp):
    probes = [*SIX, "root", "policy"]
    run = jl.simulate(agent, mdp, jax.random.key(0), EPISODES, True, at=[EPISODES], probe=probes)
    return {name: np.asarray(run.diagnostics[name][0]) for name in probes}, run.history


def assert_consistent(seen, mdp):
    phi, inverse = np.asarray(mdp.features), np.linalg.inv(seen["gram"])
    widths = np.sqrt(np.einsum("hsad,hde,hsae->hsa", phi, inverse, phi))
    np.testing.assert_allclose(seen["widths"], widths, 1e-8)
    np.testing.assert_allclose(seen["root"] @ seen["root"].mT, inverse, atol=1e-8)
    np.testing.assert_allclose(seen["log_det"], np.linalg.slogdet(seen["gram"])[1], atol=1e-8)
    assert (seen["q"].shape, seen["radius"].shape) == (widths.shape, (mdp.horizon,))
    assert seen["weights"].shape == (mdp.horizon, mdp.dim)


def gram_of(mdp, history, ridge):
    stages = np.arange(mdp.horizon)[None]
    rows = np.asarray(mdp.features)[stages, history.states[:, :-1], history.actions]
    return ridge * np.eye(mdp.dim) + np.einsum("khd,khe->hde", rows, rows)


@pytest.mark.parametrize("name", LINEAR)
def test_an_agents_internals_fit_each_other_and_its_play(name):
    agent, mdp = agents.ONLINE[name](), random_model(0, 3, 3, horizon_for(name), 4)
    seen, history = shown(agent, mdp)
    assert_consistent(seen, mdp)
    if name in KEEP_EVERY_SAMPLE:
        np.testing.assert_allclose(seen["gram"], gram_of(mdp, history, agent.ridge), atol=1e-9)
    if name not in ("CertLSVIUCB", "SupLinUCB"):  # which also play the widest
        played = np.take_along_axis(seen["q"], seen["policy"][..., None], 2)[..., 0]
        np.testing.assert_allclose(played, seen["q"].max(2), atol=1e-8)
    if name in ("LSVIUCB", "RareLSVIUCB", "LinUCB", "DSOFUL", "LSVILeader", "Balancing"):
        means = np.einsum("hsad,hd->hsa", np.asarray(mdp.features), seen["weights"])
        q = means + seen["radius"][:, None, None] * seen["widths"]
        cap = mdp.horizon if "LSVI" in name else np.inf
        np.testing.assert_allclose(seen["q"], np.minimum(q, cap), atol=1e-8)


def in_blocks(mdp):
    rows = np.asarray(mdp.features)[0, :, :, None, :2] * np.eye(3)[None, :, :, None]
    return jl.envs.with_features(mdp, rows.reshape(3, 3, 6))


MODELS = {
    "one-hot": lambda: random_model(0, 3, 3, 2, 4, "one-hot"),
    "more features than pairs": lambda: random_model(0, 2, 2, 2, 6),
    "blocks": lambda: in_blocks(random_model(0, 3, 3, 2, 4)),
}


@pytest.mark.parametrize("kind", MODELS)
def test_every_representation_shows_the_same_gram(kind):
    mdp = MODELS[kind]()
    seen, history = shown(agents.LSVIUCB(growing=True), mdp)
    assert_consistent(seen, mdp)
    np.testing.assert_allclose(seen["gram"], gram_of(mdp, history, 0.1), atol=1e-9)
    np.testing.assert_allclose(seen["radius"], np.sqrt(np.log(EPISODES + 2)))


@pytest.mark.parametrize("kind", ["one-hot", "blocks"])
def test_a_kept_plans_widths_come_from_its_blocks(kind):
    mdp = MODELS[kind]()
    assert_consistent(shown(agents.RareLSVIUCB(), mdp)[0], mdp)


def running_gram(step):
    outer = step.features[:, :, None] * step.features[:, None, :]
    gram = 0.1 * np.eye(step.model.dim)[None] + step.total(outer) - outer
    return 1e-9 - abs(step.agent["gram"] - gram)


def running_log_det(step):
    return 1e-9 - abs(step.agent["log_det"] - jax.numpy.linalg.slogdet(step.agent["gram"])[1])


@pytest.mark.parametrize("kind", [case(x, usual=x != "blocks") for x in MODELS])
def test_an_inequality_reads_the_gram_that_its_episode_was_planned_with(kind):
    claims = [running_gram, running_log_det]
    checked = jl.verify({"lsvi": agents.LSVIUCB()}, MODELS[kind](), claims, seeds=2, episodes=50)
    assert checked["ok"].all()
    assert (checked["slack"] > 0).all()
