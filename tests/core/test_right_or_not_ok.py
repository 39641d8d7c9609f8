"""A run that says `ok` is right, however extreme its settings, in each precision, on each path."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import DSOFUL, LSVIUCB, UCBVI, CertLSVIUCB, Eleanor, LinUCB, RandomizedLSVI
from tests.core.models import case, random_model
from tests.reference import bandits, cert_lsvi_ucb, exact, lsvi_ucb, ucbvi

RUNS, K = 24, 30
PATHS = ["1", "0", "gpu"]
# Each agent once, and each precision on each path.
USUAL = {
    *[("cert", 64, "1"), ("cert", 32, "gpu"), ("lsvi", 64, "0"), ("lsvi", 32, "1")],
    *[("ucbvi", 32, "0"), ("linucb", 64, "gpu"), ("ds-oful", 32, "1"), ("eleanor", 32, "1")],
    ("randomized", 32, "1"),
}


def bandit_reference(phi, agent):
    return bandits.LinUCB(phi, agent.ridge, lambda k: getattr(agent, "beta", 0))


# An agent, the hyperparameter that scales its exploration, the horizon, and its transcription.
CASES = {
    "cert": (CertLSVIUCB(), "gamma", 2, lambda phi, a: cert_lsvi_ucb.CertLSVIUCB(phi, **vars(a))),
    "lsvi": (LSVIUCB(), "beta", 2, lambda phi, a: lsvi_ucb.LSVIUCB(phi, **vars(a))),
    "ucbvi": (UCBVI(), "beta", 2, lambda phi, a: ucbvi.UCBVI(*phi.shape[:3], a.beta)),
    "linucb": (LinUCB(), "beta", 1, bandit_reference),
    "ds-oful": (DSOFUL(), "beta", 1, lambda phi, a: bandits.DSOFUL(phi, **vars(a))),
    "eleanor": (Eleanor(constraint="none"), "beta", 1, bandit_reference),
    "randomized": (RandomizedLSVI(sigma=0.0), None, 1, bandit_reference),
}


@pytest.fixture
def many_digits(monkeypatch):
    """Lets the transcriptions compute in 80 digits, as they lose a tiny ridge in float64."""

    def invert(matrix):
        return np.array((mpmath.matrix(matrix.tolist()) ** -1).tolist())

    def nearest_multiple(x, kappa):
        return mpmath.nint(mpmath.nint(x / kappa * 10**9) / 10**9) * kappa

    monkeypatch.setattr(np.linalg, "inv", invert)
    monkeypatch.setattr(cert_lsvi_ucb, "nearest_multiple", np.vectorize(nearest_multiple))
    with mpmath.workdps(80):
        yield


def settings(name):
    """From ordinary to extreme: the ridge falls from 10 to 1e-30, in seeded steps."""
    agent, scale, *_ = CASES[name]
    random = np.random.default_rng(list(name.encode()))
    ridges = 10 ** (1 - 31 * ((np.arange(RUNS) + random.random(RUNS)) / RUNS) ** 1.5)
    drawn = {"ridge": ridges, scale: 10 ** random.uniform(-3, 2, RUNS)}
    drawn = {key: values for key, values in drawn.items() if key in vars(agent)}
    return agent, drawn


def mismatches(reference, history, tolerance):
    """In how many episodes the transcription acts or estimates otherwise."""
    count = 0
    for k, (states, actions, rewards, _, estimate) in enumerate(zip(*history, strict=True), 1):
        policy, values = reference.plan(k)
        alike = actions.tolist() == [policy[h, s] for h, s in enumerate(states[:-1])]
        close = estimate == pytest.approx(float(values[0, states[0]]), tolerance, tolerance)
        count += not (alike and close)
        reference.observe(states, actions, rewards.tolist())
    return count


@pytest.mark.slow
@pytest.mark.usefixtures("many_digits")
@pytest.mark.parametrize(
    ("name", "bits", "path"),
    [
        case(name, bits, path, usual=(name, bits, path) in USUAL)
        for name, bits, path in itertools.product(CASES, [64, 32], PATHS)
    ],
)
def test_a_run_that_is_ok_matches_its_transcription(name, bits, path, monkeypatch):
    wide = bits == 64
    monkeypatch.setenv("JAXLINRL_ONE_KERNEL", path)
    monkeypatch.setattr(exact, "TIE", 1e-9 if wide else 1e-5)
    (agent, drawn), (*_, horizon, transcribe) = settings(name), CASES[name]

    def run(values, key):
        own = dataclasses.replace(agent, **values)
        return jl.simulate(own, mdp, key, K, record=True, precision=f"float{bits}")

    with jax.enable_x64(wide):
        mdp = random_model(5, 2, 3, horizon, 3, reward_noise=0.2)
        runs = jax.device_get(jax.vmap(run)(drawn, jax.random.split(jax.random.key(0), RUNS)))
        phi = np.vectorize(mpmath.mpf)(np.asarray(mdp.features, float))
    assert runs.ok[:2].all()
    for index in np.flatnonzero(runs.ok):
        own = {key: values[index].item() for key, values in drawn.items()}
        reference = transcribe(phi, dataclasses.replace(agent, **own))
        history = [column[index] for column in runs.history]
        ordinary = wide and own.get("ridge", 1) > 1e-6
        assert not mismatches(reference, history, 1e-8 if ordinary else 0.01), own


@pytest.mark.slow
def test_lsvi_ucb_with_a_tiny_ridge_stays_right_for_long():
    def run(ridge, precision="float64"):
        mdp = jl.envs.RandomLinear()(jax.random.key(0), 0.0)
        return jl.simulate(
            LSVIUCB(ridge=ridge), mdp, jax.random.key(0), 50_000, precision=precision
        )

    with jax.enable_x64(True):
        tiny, small = run(1e-14), run(1e-8)
        assert tiny.ok
        assert tiny.regret[-1] == pytest.approx(float(small.regret[-1]), rel=0.02)
    assert not run(1e-20, "float32").ok


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NaiveUCB(jl.agents.Agent):
    """Its mean is 0/0 for an untried action, which `argmax` takes for the largest."""

    offset: int = 0
    keeps_best: bool = False

    def init(self, problem):
        return jnp.zeros(problem.actions), jnp.zeros(problem.actions), jnp.zeros(())

    def plan(self, problem, state, start, key):
        bounds = jnp.minimum(state[0] / state[1] + 0.1 / jnp.sqrt(state[1]), 0.9)
        return bounds.argmax().astype(jnp.int32), bounds.max()

    def act(self, problem, plan, stage, s):
        return plan[0] + self.offset

    def update(self, problem, state, plan, episode):
        best = jnp.where(self.keeps_best, jnp.maximum(state[2], plan[1]), 0)
        played = jax.nn.one_hot(plan[0], problem.actions)
        return state[0] + played * episode.rewards[0], state[1] + played, best


def three_arms():
    return jl.envs.from_arrays(np.eye(3)[None], np.ones((1, 3, 1)), np.array([[1, 0.1, 0.2]]), 1)


@functools.cache
def naive_runs(path):
    mdp = three_arms()
    offsets, keeps = np.array([0, 0, 1, -1] * 2, np.int32), np.array([0, 1, 0, 0] * 2, bool)
    run = lambda *each: jl.simulate(NaiveUCB(*each), mdp, jax.random.key(0), 6, True)  # noqa: E731
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXLINRL_ONE_KERNEL", path)
        return jax.vmap(run)(offsets, keeps), run(0, False), run(0, True)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("path", PATHS)
def test_nan_is_never_dropped(path):
    many, plain, keeping = naive_runs(path)
    for actions in many.history.actions[0], plain.history.actions:
        assert actions.ravel().tolist() == [0, 1, 2, 0, 0, 0]
    assert many.ok[:2].tolist() == [plain.ok, keeping.ok] == [True, False]


@pytest.mark.slow
@pytest.mark.optimised
def test_nan_is_never_dropped_under_a_sweeps_compiler_options():
    data = jl.sweep(
        {"a": NaiveUCB(), "b": NaiveUCB(keeps_best=True)}, three_arms(), seeds=8, episodes=6
    )
    np.testing.assert_allclose(data["regret"][0, 0, :, -1], 0.9 + 0.8)
    assert data["ok"].values[:, 0].tolist() == [[True] * 8, [False] * 8]


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("path", PATHS)
def test_an_action_that_does_not_exist_is_not_ok(path):
    many, *_ = naive_runs(path)
    assert not many.ok[2:4].any()
    assert np.isnan(many.regret[2:4, -1]).all()
