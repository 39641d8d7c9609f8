"""One compiled program for each agent: its models have one form, and a run's length is traced."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents.boundary import prepare_agent
from tests.core.models import random_model

BUDGET = 2000
# S, A, H and d.
MDP, BANDIT = (3, 4, 3, 3), (2, 9, 1, 3)
KINDS = ["simplex", "one-hot", "unit-norm"]
# One-hot features that are kept as indices take another program, which tests/regressions covers.
FORMS = [*KINDS, pytest.param("indexed", marks=[pytest.mark.slow, pytest.mark.exhaustive])]


def written_out(mdp, **changes):
    """The model with an array for every stage, and with noise, if only of size 0."""
    arrays = {"stage_features": mdp.features, "stage_rewards": mdp.rewards}
    arrays["reward_noise"] = np.float64(mdp.noise_scale)
    return jax.device_get(dataclasses.replace(mdp, **arrays | changes))


@functools.cache
def model(kind, sizes=MDP, seed=0, noise=0.5):
    """A badly misspecified model, with features of this kind at each stage."""
    features = "one-hot" if kind == "indexed" else kind
    mdp = random_model(seed, *sizes, features, staged=True, reward_noise=noise)
    return mdp if kind == "indexed" else written_out(mdp)


@functools.cache
def exact_model(seed, sizes=MDP):
    """A linear model of the default family, in the same form."""
    drawn = jl.envs.RandomLinear(*sizes)(jax.random.key(seed), 0)
    like = model("simplex", sizes)
    moves = like.transitions if sizes[2] == 1 else type(like.transitions)(drawn.dense_transitions())
    return written_out(drawn, transitions=moves)


@jax.jit
def _play(agent, mdp, key, episodes):
    return jl.result(jl.advance(jl.start(agent, mdp, key, BUDGET, record=True), episodes))


def record(agent, mdp, episodes, seed=0):
    """A sound run's first episodes, as NumPy arrays."""
    agent = prepare_agent(agent)
    run = jax.device_get(_play(agent, mdp, jax.random.key(seed), np.int32(episodes)))
    assert run.ok
    return run._replace(history=jax.tree.map(lambda column: column[:episodes], run.history))


def assert_same_play(ours, theirs, atol):
    np.testing.assert_array_equal(ours.history.actions, theirs.history.actions)
    np.testing.assert_array_equal(ours.history.regret, theirs.history.regret)
    np.testing.assert_allclose(ours.history.estimate, theirs.history.estimate, atol=atol)


def uniform_regret(mdp):
    """What uniformly random actions lose in an episode, on average."""
    best = random = np.zeros(mdp.states)
    stages = zip(np.asarray(mdp.rewards), np.asarray(mdp.dense_transitions()), strict=True)
    for rewards, moves in reversed(list(stages)):
        best, random = (rewards + moves @ best).max(1), (rewards + moves @ random).mean(1)
    return (best - random).mean()


def assert_learns(agent, sizes):
    """On exact models, it loses far less than random actions do in the second half of a run."""
    models = [exact_model(seed, sizes) for seed in range(8)]
    runs = [record(agent, mdp, BUDGET, seed) for seed, mdp in enumerate(models)]
    late = sum(run.history.regret[BUDGET // 2 :].mean() for run in runs)
    assert late < 0.2 * sum(map(uniform_regret, models))
