"""What a GPU would be given, checked without one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlinrl as jl
from jaxlinrl._base.numerics import HIGHEST
from jaxlinrl.agents import ONLINE
from jaxlinrl.agents.boundary import prepare_agent
from jaxlinrl.backends.jaxprs import equations
from jaxlinrl.config.catalog import FAMILIES
from jaxlinrl.simulation import Lockstep, run
from tests.core.models import case, horizon_for

LOWERED = ("CertLSVIUCB", 4), ("LSVIUCB", 70)


def faults(function, *arguments, platform="cuda"):
    """The lines of the CUDA program that call the host, or contract at reduced precision."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    host = re.compile(r"callback|stablehlo\.(infeed|outfeed|send|recv)\b")
    contraction = re.compile(r"stablehlo\.(dot|dot_general|convolution)\b")
    return [
        line
        for line in text.splitlines()
        if host.search(line) or (contraction.search(line) and "[HIGHEST, HIGHEST]" not in line)
    ]


def traced_faults(function, *arguments):
    """The same, a few times sooner, from the traced program: the primitives that are at fault."""
    return [
        step.primitive.name
        for step in equations(jax.make_jaxpr(function)(*arguments))
        if "callback" in step.primitive.name
        or step.effects
        or step.params.get("precision", (HIGHEST, HIGHEST)) != (HIGHEST, HIGHEST)
    ]


def test_the_checks_find_both_faults():
    both = jax.jit(lambda x: jax.pure_callback(np.sin, x, x @ x))
    assert traced_faults(both, jnp.eye(3)) == ["dot_general", "pure_callback"]
    assert faults(lambda x: x @ x, jnp.eye(3))
    # Without a GPU, JAX refuses to lower a callback for one, which would fail the tests below too.
    assert faults(lambda x: jax.pure_callback(np.sin, x, x), jnp.eye(3), platform="cpu")


@pytest.mark.slow
@pytest.mark.parametrize("name", ONLINE)
def test_every_agent_traces_cleanly(name):
    def steps(agent, mdp):
        (match, carry), manner = run.at_start(100, agent, mdp), Lockstep(block=30, passes=1)
        carry = run.advance(match, carry, jnp.int32(100), run.has_events(agent, mdp), manner)
        return run.judge(match, carry, manner)

    family = jl.envs.RandomLinear(states=70, horizon=horizon_for(name), reward_noise=0.1)
    mdp = jax.eval_shape(family, jax.random.key(0), 0.1)
    assert traced_faults(steps, prepare_agent(ONLINE[name]()), mdp) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lemmas"),
    [
        ("LSVIUCB", ["coverage", "optimism", "potential"]),
        ("CertLSVIUCB", ["phase_size", "value_error", "certificate"]),
        ("Eleanor", ["feasibility", "start_optimism"]),
    ],
)
def test_every_lemma_traces_cleanly(name, lemmas):
    def steps(agent, mdp):
        match, carry = run.at_start(
            100, agent, mdp, tuple((x, getattr(jl.lemmas, x)) for x in lemmas)
        )
        return run.advance(match, carry, jnp.int32(100), False, Lockstep(block=30, passes=1))

    mdp = jax.eval_shape(jl.envs.RandomLinear(), jax.random.key(0), 0.1)
    assert traced_faults(steps, prepare_agent(ONLINE[name]()), mdp) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "states"),  # transitions are dense at 4 states, and factored at 70
    [case(name, n, usual=(name, n) in LOWERED) for name in ONLINE for n in (4, 70)],
)
def test_every_agent_lowers_cleanly(name, states):
    family = jl.envs.RandomLinear(states=states, horizon=horizon_for(name), reward_noise=0.1)

    def one(key):
        return jl.simulate(ONLINE[name](), family(key, 0.1), key, 100)

    assert faults(jax.vmap(one), jax.random.split(jax.random.key(0))) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [case(name, usual=name == "CertLSVIUCB") for name in ONLINE if horizon_for(name) > 1],
)
def test_every_agent_lowers_cleanly_on_indices(name):
    def one(key):
        return jl.simulate(ONLINE[name](), jl.envs.DeepSea(40)(key, 0.0), key, 100)

    assert faults(jax.vmap(one), jax.random.split(jax.random.key(0))) == []


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_lowers_cleanly(name):
    assert faults(FAMILIES[name](), jax.random.key(0), 0.1) == []
