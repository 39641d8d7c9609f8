"""Observed rewards: Gaussian noise, the same everywhere or not, and Bernoulli draws."""

import dataclasses
import io
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl import analysis, envs
from jaxlinrl.config.catalog import make_model
from jaxlinrl.envs.checks import check_model
from tests.envs.models import assert_same_model, draw, random_arrays

FEATURES, TRANSITIONS, REWARDS = random_arrays(0)
EXACT = envs.from_arrays(FEATURES, TRANSITIONS, REWARDS, 2)
WORDS = np.linspace(0, 2**32 - 1, 20_001)[1::2].astype(np.uint32)


@pytest.mark.parametrize(
    ("change", "deviation"),
    [
        ({}, 0),
        ({"reward_noise": jnp.array(0.3)}, 0.3),
        ({"reward_noise": jnp.arange(12.0).reshape(2, 3, 2)}, 10),
        ({"prizes": jnp.ones(1)}, (REWARDS[2, 0] * (1 - REWARDS[2, 0])) ** 0.5),
    ],
)
def test_an_observed_reward_has_its_mean_and_deviation(change, deviation):
    mdp = dataclasses.replace(EXACT, **change)
    seen = np.asarray(jax.jit(jax.vmap(lambda word: mdp.observe(1, 2, 0, word)))(WORDS), float)
    assert mdp.noisy == bool(change)
    assert (seen.mean(), seen.std()) == pytest.approx((REWARDS[2, 0], deviation), 1e-3, 1e-4)


KINDS = {
    "bernoulli": "bernoulli",
    "by pair": REWARDS / 2,
    "by stage": np.stack([REWARDS, 0 * REWARDS]),
}


def noisy(kind, **options):
    return envs.from_arrays(FEATURES, TRANSITIONS, REWARDS, 2, None, KINDS[kind], **options)


@pytest.mark.parametrize("discount", [1, 0.5])
@pytest.mark.parametrize("kind", KINDS)
def test_such_a_model_is_saved_and_read_from_format_2(kind, discount):
    envs.save_model(mdp := noisy(kind, discount=discount), stream := io.BytesIO())
    assert_same_model(envs.load_model(stream), mdp)
    arrays = dict(np.load(io.BytesIO(stream.getvalue())))
    assert arrays.pop("format_version") == 3
    np.savez(older := io.BytesIO(), **arrays, format_version=2)
    assert_same_model(envs.load_model(older), mdp)


@pytest.mark.parametrize("noise", [0.3, *KINDS.values()])
def test_discounting_scales_what_is_observed(noise):
    plain, weighted = (
        envs.from_arrays(FEATURES, TRANSITIONS, REWARDS, 2, None, noise, discount=discount)
        for discount in (1, 0.5)
    )
    for stage in 0, 1:
        seen = [jax.vmap(partial(m.observe, stage, 2, 0))(WORDS[::99]) for m in (plain, weighted)]
        np.testing.assert_allclose(seen[1], 0.5**stage * seen[0], atol=1e-6)


def test_perturbed_bernoulli_means_stay_payable():
    mdp = draw(envs.Perturbed(noisy("bernoulli", discount=0.1)), 1)
    check_model(mdp)
    assert np.asarray(mdp.stage_rewards)[1].max() == 0.1


def test_rescaling_divides_each_deviation_and_leaves_bernoulli_rewards():
    mdp = envs.from_arrays(FEATURES, TRANSITIONS, [0, 4, 2], 2, None, REWARDS)
    np.testing.assert_allclose(np.asarray(envs.rescale_rewards(mdp).reward_noise)[0], REWARDS / 4)
    assert_same_model(envs.rescale_rewards(noisy("bernoulli")), noisy("bernoulli"))


@pytest.mark.parametrize(
    ("kind", "words", "scale"),
    [("bernoulli", "as Bernoulli draws", 0.5), ("by pair", "noise of up to", REWARDS.max() / 2)],
)
def test_the_noise_is_described_and_reaches_the_theory(kind, words, scale, tmp_path):
    assert words in str(analysis.describe(noisy(kind), seconds=1))
    envs.save_model(noisy(kind), tmp_path / "m.npz")
    table = {"model": str(tmp_path / "m.npz"), "agents": {"Eleanor": {"theory": True}}}
    assert f"reward_noise={scale}" in repr(jl.read_experiment(table)["agents"])


def test_options_rescale_before_they_draw_and_discount_last(tmp_path):
    np.savez(tmp_path / "m.npz", features=FEATURES, transitions=TRANSITIONS, rewards=[-2, 0, 2])
    options = {"horizon": 2, "rescale": True, "reward_noise": "bernoulli", "discount": 0.5}
    mdp = make_model(str(tmp_path / "m.npz"), options)
    assert np.asarray(mdp.rewards)[..., 0].tolist() == [[0, 0.5, 1], [0, 0.25, 0.5]]
    assert mdp.prizes.tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("rewards", "noise", "message"),
    [
        ([0, 2, 0], "bernoulli", r"rewards\[1, 0\] is 2, which is no probability"),
        (REWARDS, "poisson", 'a standard deviation or "bernoulli"'),
        (REWARDS, REWARDS.T, r"be one number, or have shape \[3, 2\]"),
        (REWARDS, -np.eye(3, 2), r"reward_noise\[0, 0\] is -1"),
    ],
)
def test_bad_noise_gets_one_message(rewards, noise, message):
    with pytest.raises(jl.InputError, match=message):
        envs.from_arrays(FEATURES, TRANSITIONS, rewards, 2, None, noise)


def observed(noise):
    """The states, actions and rewards of a long run."""
    mdp = envs.from_arrays(FEATURES, TRANSITIONS, REWARDS, 2, None, noise)
    history = jl.simulate(jl.agents.Uniform(), mdp, jax.random.key(0), 20_000, record=True).history
    states, actions, rewards = map(np.asarray, (history.states, history.actions, history.rewards))
    return states[:, :2], actions, rewards


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bernoulli", "by stage"])
def test_a_run_observes_each_pair_with_its_own_noise(kind):
    states, actions, rewards = observed(KINDS[kind])
    deviations = (
        np.stack([(REWARDS * (1 - REWARDS)) ** 0.5] * 2) if kind == "bernoulli" else KINDS[kind]
    )
    assert (set(rewards.ravel()) == {0, 1}) == (kind == "bernoulli")
    for (stage, s, a), deviation in np.ndenumerate(deviations):
        seen = rewards[(states[:, stage] == s) & (actions[:, stage] == a), stage].astype(float)
        assert seen.mean() == pytest.approx(
            REWARDS[s, a], abs=4 * deviation / len(seen) ** 0.5 + 1e-6
        )
        assert seen.std() == pytest.approx(deviation, abs=0.03)


@pytest.mark.slow
def test_a_sweep_tells_a_bernoulli_model_from_its_means_and_can_run_it_again(tmp_path):
    def sweep(mdp, **options):
        return jl.sweep({"uniform": jl.agents.Uniform()}, mdp, seeds=2, episodes=200, **options)

    data = sweep(noisy("bernoulli"), out=tmp_path)
    assert data["ok"].all()
    assert_same_model(jl.read_experiment(tmp_path / "results.nc")["model"], noisy("bernoulli"))
    with pytest.raises(jl.InputError, match=r"model\.arrays"):
        sweep(EXACT, out=tmp_path)
