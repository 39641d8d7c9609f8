"""The random agents, against their transcriptions in distribution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxlinrl as jl
from jaxlinrl.agents import LSVIPHE, PSRL, Episode, Problem, RandomizedLSVI
from jaxlinrl.kernels.draws import log_gammas
from jaxlinrl.simulation.run import rehearse
from tests.core.models import random_model
from tests.reference import lsvi_phe, psrl, randomized_lsvi

DRAWS, H, S, A = 4000, 3, 3, 2


def past(count=12):
    rng = np.random.default_rng(0)
    states, actions = rng.integers(S, size=(count, H + 1)), rng.integers(A, size=(count, H))
    return states.astype(np.int32), actions.astype(np.int32), rng.random((count, H))


def after_the_past(agent, problem, look):
    """`look(plan)` for many plans."""

    @jax.jit
    def draw(keys):
        learn = lambda state, episode: (agent.update(problem, state, None, episode), None)  # noqa: E731
        state, _ = jax.lax.scan(learn, agent.init(problem), Episode(jnp.arange(1, 13), *past()))
        return jax.vmap(lambda key: look(agent.plan(problem, state, 0, key)))(keys)

    return jax.device_get(draw(jax.random.split(jax.random.key(1), DRAWS)))


def assert_same_law(ours, theirs):
    ours, theirs = np.reshape(ours, (DRAWS, -1)), np.reshape(theirs, (DRAWS, -1))
    size = ours.shape[1]
    mixtures = np.hstack([np.eye(size), np.random.default_rng(0).normal(size=(size, 20))])
    assert stats.ks_2samp(ours @ mixtures, theirs @ mixtures, method="asymp").pvalue.min() > 1e-5


def test_randomized_lsvi_matches_its_transcription_in_distribution(x64):
    features = np.asarray(random_model(3, S, A, H, 3, "unit-norm", staged=True).features)
    agent, problem = RandomizedLSVI(sigma=2.0, ridge=0.5), Problem.of(features, H, 12)
    rng, seen = np.random.default_rng(1), past()
    theirs = [randomized_lsvi.draw_weights(features, *seen, 2.0, 0.5, rng) for _ in range(DRAWS)]
    assert_same_law(after_the_past(agent, problem, lambda weights: weights), theirs)


@pytest.mark.slow
def test_phe_matches_its_transcription_in_distribution(x64):
    features = np.asarray(random_model(3, S, A, H, 3, "unit-norm", staged=True).features)
    agent, problem = LSVIPHE(sigma=1.0, ridge=0.5, draws=3), Problem.of(features, H, 12)

    def look(plan):
        values = [agent.estimate(problem, plan, s) for s in range(S)]
        return jnp.stack(values), jnp.stack(
            [agent.act(problem, plan, *at) for at in np.ndindex(H, S)]
        )

    values, actions = after_the_past(agent, problem, look)
    rng, seen = np.random.default_rng(1), past()
    q = np.array([lsvi_phe.draw_q(features, *seen, 1.0, 0.5, 3, rng) for _ in range(DRAWS)])
    assert 0.01 < (q[:, -1] == 1).mean() < 0.99  # the clip matters
    assert_same_law(values, q[:, 0].max(-1))
    assert_same_law(actions, q.argmax(-1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stages", "prior"), [("shared", (1.0, 1.0, 1.0, 1.0)), ("separate", (0.3, 0.2, 0.1, 3.0))]
)
def test_psrl_matches_its_transcription_in_distribution(stages, prior, x64):
    problem = Problem.of(np.ones((S, A, 1)), H, 12)
    ours = after_the_past(PSRL(*prior, stages), problem, lambda plan: plan.value)
    rng = np.random.default_rng(1)
    assert_same_law(
        ours, psrl.draw_values((H, S, A), *past(), stages == "shared", prior, rng, DRAWS)
    )


@pytest.mark.parametrize("wide", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_gamma_draws_have_their_law_from_tiny_shapes_to_huge(wide):
    shapes = np.array([1e-3, 0.5, 1, 7, 1e6])
    with jax.enable_x64(wide):
        logs = jax.jit(log_gammas)(jax.random.key(0), jnp.tile(jnp.asarray(shapes), (20_000, 1)))
    for shape, column in zip(shapes, np.asarray(logs, float).T, strict=True):
        assert stats.kstest(column, stats.loggamma(shape).cdf).pvalue > 1e-4


def test_psrl_shares_counts_only_where_the_model_is_stationary():
    def tables(family):
        mdp = jax.eval_shape(family, jax.random.key(0), 0.0)
        return len(rehearse(lambda match, progress: progress.state.visits, PSRL(), mdp, 10))

    assert tables(jl.envs.RiverSwim()) == 1
    assert tables(jl.envs.DeepSea()) == 6


def test_psrl_refuses_a_model_that_would_not_fit():
    features = jax.ShapeDtypeStruct((1, 3000, 10, 2), jnp.float32)
    PSRL().check(Problem(features, features, 5, 1, stationary=True))
    with pytest.raises(jl.InputError, match=r"PSRL's drawn model would need 3\.6 GB"):
        PSRL().check(Problem(features, features, 5, 1))
