"""gymnax's environments keep their dynamics, and absorb where they would start again."""

import importlib.util
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl import InputError
from jaxlinrl.config.catalog import make_model
from jaxlinrl.envs import from_gymnax

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("gymnax"), reason="needs the gymnax extra"),
]


def plain(stage, observation):
    return observation / 100


def holding(model, action):
    """The features `[H, m]` and rewards `[H]` of an episode with one action throughout."""

    def step(s, key):
        following, reward = model.move(key, 0, s, jnp.int32(action))
        return following, (model.features(0, s), reward)

    key = jax.random.key(0)
    keys = jax.random.split(key, model.horizon)
    return jax.device_get(jax.jit(lambda: jax.lax.scan(step, model.begin(key), keys)[1])())


def test_a_fallen_pole_stays_down():
    import gymnax

    (env, params), key = gymnax.make("CartPole-v1"), jax.random.key(0)
    with jax.numpy_dtype_promotion("standard"):
        (observation, state), seen, fallen = env.reset(key, params), [], False
        while not fallen:
            seen.append(observation)
            observation, state, _, fallen, *_ = env.step(key, state, 1, params)
    steps = len(seen)
    with jax.enable_x64(True):
        model = from_gymnax(env, plain, 30)
        rows, rewards = holding(pickle.loads(pickle.dumps(model)), 1)
    np.testing.assert_allclose(100 * rows[:steps], seen, atol=1e-5)
    assert not rows[steps:].any()
    assert rewards.tolist() == [1] * steps + [0] * (30 - steps)

    rows, rewards = holding(from_gymnax(env, plain, 6, repeat=4, rescale=[-1, 1]), 1)
    paid = np.clip(steps - 4 * np.arange(6), 0, 4) / 4
    np.testing.assert_allclose(rewards, (paid + 1) / 2)
    np.testing.assert_array_equal(rows[:, -1], paid == 0)


def test_wrappers_and_a_time_limit_that_was_set_are_followed():
    import gymnax
    from gymnax.wrappers.purerl import GymnaxWrapper

    class Halved(GymnaxWrapper):
        def step(self, *arguments):
            seen, state, reward, *rest = self._env.step(*arguments)
            return seen, state, reward / 2, *rest

    env, params = gymnax.make("CartPole-v1")
    model = from_gymnax(Halved(env), plain, 5, params=params.replace(max_steps_in_episode=3))
    assert holding(model, 1)[1].tolist() == [0.5, 0.5, 0.5, 0, 0]
    with pytest.raises(InputError, match="can pay is not known"):
        from_gymnax(Halved(env), plain, rescale=True)


def test_continuous_actions_are_a_grid_and_options_reach_the_environment():
    options = {"actions": 5, "rescale": True, "features": "tile", "max_torque": 1.0, "horizon": 4}
    model = make_model("gymnax:Pendulum-v1", options)
    assert (model.actions, model.dim) == (5, 5 * (2 * 27 + 1))
    key = jax.random.key(0)
    moved = jax.jit(jax.vmap(lambda a: model.move(key, 0, model.begin(key), a)))(jnp.arange(5))
    np.testing.assert_allclose(moved[0].inner.last_u, [-1, -0.5, 0, 0.5, 1])
    assert ((moved[1] > 0) & (moved[1] < 1)).all()


def test_lsvi_ucb_learns_to_balance():
    model = make_model("gymnax:CartPole-v1", {"horizon": 8, "repeat": 3, "dim": 9, "optimum": 8})
    assert repr(model) == "Simulator(actions=2, horizon=8, dim=18)"
    agents = {"ucb": jl.agents.LSVIUCB(beta=0.3, ridge=0.01), "uniform": jl.agents.Uniform()}
    data = jl.sweep(agents, model, seeds=4, episodes=200)
    final = data["regret"].isel(episode=-1).mean("seed")
    assert data["ok"].all()
    assert final.sel(agent="ucb") < 0.6 * final.sel(agent="uniform")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Cartpole-v0", {}, "Did you mean 'CartPole-v1'"),
        ("CartPole-v1", {"gravty": 3}, "Did you mean 'gravity'"),
        ("CartPole-v1", {"gravity": "low"}, "real numbers"),
        ("CartPole-v1", {"actions": 3}, "actions are 0 to 1"),
        ("CartPole-v1", {"features": "tile", "dim": 8}, "option of tile features"),
        ("CartPole-v1", {"repeat": 26}, "max_steps_in_episode=520"),
        ("CartPole-v1", {"rescale": [1, 0]}, "LOW,HIGH"),
        ("Pendulum-v1", {}, "continuous"),
        ("Pendulum-v1", {"actions": [0, 3]}, "must lie from"),
        ("MountainCarContinuous-v0", {"actions": 2, "rescale": True}, "not known"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        make_model(f"gymnax:{name}", options)
