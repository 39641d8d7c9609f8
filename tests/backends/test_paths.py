"""Every way of calling gets the path that it should, and the same run."""

import dataclasses
import functools
import itertools
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl.agents import LSVIUCB, ONLINE, CertLSVIUCB
from jaxlinrl.backends import native, paths
from jaxlinrl.backends.batches import BatchProgram
from tests.core.models import case, horizon_for
from tests.sweep_helpers import Greedy, assert_same, bandits, small

pytestmark = pytest.mark.usefixtures("x64")

FAMILY, ZETAS, SEEDS, K = jl.envs.RandomLinear(), [0, 0.25], 8, 300


def is_native(compiled):
    """Whether the episodes are played in a marked call, of which no part went to a library."""
    lines = [
        line for line in compiled.as_text().splitlines() if re.search("episodes.*native_loop", line)
    ]
    marked = any(re.search("to_apply=%?native_loop.*xla_cpu_small_call", line) for line in lines)
    return marked and not any("ynn" in line for line in lines)


def final_regret(agent, family, seed, zeta):
    model_key, run_key = jl.run_keys(0, seed)
    return jl.simulate(agent, family(model_key, zeta), run_key, K).regret[-1]


def own_sweep(agent, family=FAMILY):
    """A user's own program, compiled with no options."""
    each = functools.partial(final_regret, agent, family)
    many = jax.jit(jax.vmap(jax.vmap(each, (0, None)), (None, 0)))
    arguments = np.arange(SEEDS, dtype=np.uint32), np.array(ZETAS)
    compiled = many.lower(*arguments).compile()
    return compiled, compiled(*arguments)


def sweep(agent, family=FAMILY):
    return jl.sweep({"a": agent}, family, zeta=ZETAS, seeds=SEEDS, episodes=K, batch_size=16)


def plays_with(monkeypatch):
    """A list that gets the compiled program of each batch that a sweep plays."""
    steps, seen = BatchProgram.steps, []
    watched = lambda self, width: seen.append(steps(self, width).advance) or steps(self, width)  # noqa: E731
    monkeypatch.setattr(BatchProgram, "steps", watched)
    return seen


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("agent", [CertLSVIUCB(), LSVIUCB()], ids=["cert", "lsvi"])
def test_a_sweep_and_a_users_own_jit_are_native_and_agree(agent, monkeypatch):
    programs = plays_with(monkeypatch)
    data, (compiled, regret) = sweep(agent), own_sweep(agent)
    assert all(map(is_native, [programs[0], compiled]))
    np.testing.assert_allclose(regret, data["regret"][0, ..., -1], rtol=1e-12)


# One agent for each kind of program: plans that last by `keeps_plan`, a plan for every episode,
# plans that last by `first_change`, and loops of uneven length from each start.
SHARING = [("CertLSVIUCB", "gpu"), ("LSVIUCB", "gpu")]  # with the test above
KINDS = [*SHARING, ("RareLSVIUCB", "0"), ("Eleanor", "gpu")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "path"),
    [
        case(*pair, usual=pair in KINDS, optimised=pair in SHARING)
        for pair in itertools.product(ONLINE, ["gpu", "0"])
    ],
)
def test_every_agent_sweeps_side_by_side_as_in_the_native_loop(name, path, monkeypatch):
    family = jl.envs.RandomLinear(horizon=horizon_for(name))
    expected, programs = sweep(ONLINE[name](), family), plays_with(monkeypatch)
    monkeypatch.setenv("JAXLINRL_ONE_KERNEL", path)
    assert_same(sweep(ONLINE[name](), family), expected)
    assert not is_native(programs[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "sizes",
    [(70, 2, 2, 3), (70, 2, 1, 3), (3, 2, 5, 40)],
    ids=str,
)
@pytest.mark.exhaustive
def test_large_states_bandits_and_features_sweep_as_on_a_gpu_too(sizes, monkeypatch):
    family = jl.envs.RandomLinear(*sizes, reward_noise=0.3)
    expected = sweep(CertLSVIUCB(), family)
    monkeypatch.setenv("JAXLINRL_ONE_KERNEL", "gpu")
    monkeypatch.setenv("JAXLINRL_BLOCK", "7")
    assert_same(sweep(CertLSVIUCB(), family), expected)


def agent_like_greedy(**methods):
    cls = dataclasses.dataclass(frozen=True)(type("Mine", (Greedy,), methods))
    return jax.tree_util.register_dataclass(cls)()


@functools.cache
def greedy_regret():
    return own_sweep(Greedy(), bandits)[1]


@pytest.mark.slow
@pytest.mark.optimised
def test_ordinary_jax_is_native_and_what_is_not_still_runs():
    def update(self, problem, state, plan, episode):
        pair = episode.states[0], episode.actions[0]
        sums = jnp.matmul(jnp.eye(2), state[0].at[pair].add(episode.rewards[0]))
        return sums, state[1].at[pair].add(1), state[2]

    def act(self, problem, plan, stage, s):
        return jnp.sort(jnp.stack([plan[s], plan[s] + 1]))[0]

    expected = greedy_regret()
    for methods, fused in ({"update": update}, True), ({"act": act}, False):
        compiled, regret = own_sweep(agent_like_greedy(**methods), bandits)
        assert is_native(compiled) == fused
        np.testing.assert_allclose(regret, expected, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.optimised
def test_large_arrays_leave_the_native_loop_and_play_the_same(monkeypatch):
    expected = greedy_regret()
    monkeypatch.setattr(paths, "_SMALL", 0)
    compiled, regret = own_sweep(agent_like_greedy(), bandits)
    assert not is_native(compiled)
    np.testing.assert_allclose(regret, expected, rtol=1e-12)


def test_a_jax_that_cannot_compile_a_native_loop_takes_another_path(monkeypatch):
    def refuse(function):
        raise jax.errors.JaxRuntimeError("UNIMPLEMENTED")

    assert native.works()
    monkeypatch.setattr(native, "fused", refuse)
    monkeypatch.setattr(native, "works", native.works.__wrapped__)
    assert not is_native(own_sweep(agent_like_greedy(), bandits)[0])


def test_the_path_is_chosen_when_the_program_is_lowered():
    traced = jax.jit(functools.partial(final_regret, Greedy(), bandits)).trace(np.uint32(0), 0.1)
    for platform in "cpu", "cuda":
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("xla_cpu_small_call" in text) == (platform == "cpu")


def test_compiler_options_are_accepted_and_a_refused_one_is_left_out(monkeypatch):
    good = dict(native._OPTIONS)
    assert jl.compiler_options() == good
    monkeypatch.setattr(native, "_OPTIONS", (*native._OPTIONS, ("xla_no_such_option", 1)))
    assert jl.compiler_options() == good


def test_jacfwd_gives_the_slope_of_regret():
    def regret(zeta):
        return final_regret(Greedy(0.0), bandits, np.uint32(1), zeta)

    # A greedy agent plays alike at every ζ, and ζ scales every gap by 1 − ζ.
    assert jax.jacfwd(regret)(0.5) == pytest.approx(-regret(0.0))
    assert regret(0.0) > 0


def test_an_agent_may_print(capfd):
    def update(self, problem, state, plan, episode):
        jax.debug.print("episode {}", episode.number)
        return state

    jl.simulate(
        agent_like_greedy(update=update), bandits(jax.random.key(0), 0), jax.random.key(0), 2
    )
    jax.effects_barrier()
    assert capfd.readouterr().out == "episode 1\nepisode 2\n"


def test_a_bad_block_length_is_named(monkeypatch):
    monkeypatch.setenv("JAXLINRL_BLOCK", "0")
    with pytest.raises(jl.InputError, match="JAXLINRL_BLOCK must be"):
        jl.sweep(**small())


SHARDED = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 2)
from tests.backends.test_paths import Greedy, bandits, final_regret
many = jax.vmap(lambda seed: final_regret(Greedy(), bandits, seed, 0.1))
seeds, mesh = np.arange(4, dtype=np.uint32), Mesh(np.array(jax.devices()), ("runs",))
expected, split = jax.jit(many)(seeds), jax.device_put(seeds, NamedSharding(mesh, P("runs")))
mapped = jax.shard_map(many, mesh=mesh, in_specs=P("runs"), out_specs=P("runs"), check_vma=False)
for split_up in jax.jit(many)(split), jax.jit(mapped)(split), jax.pmap(many)(seeds.reshape(2, 2)):
    np.testing.assert_allclose(np.ravel(split_up), expected, rtol=1e-5)
"""


@pytest.mark.slow
def test_a_users_own_program_may_span_devices():
    done = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
