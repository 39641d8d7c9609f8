"""`python -m bench.own_code`: the speed of a user's own `jit(vmap(simulate))` in one call."""

import jax

import jaxlinrl as jl
from jaxlinrl.benchmark.timing import seconds, spread

RUNS, EPISODES = 64, 2000


def measure(options: dict) -> float:
    def final_regret(key: jax.Array) -> jax.Array:
        model_key, run_key = jax.random.split(key)
        mdp = jl.envs.RandomLinear()(model_key, 0.1)
        return jl.simulate(jl.agents.CertLSVIUCB(), mdp, run_key, EPISODES).regret[-1]

    many = jax.jit(jax.vmap(final_regret), compiler_options=options)
    keys = jax.random.split(jax.random.key(0), RUNS)
    times = [seconds(lambda: many(keys).block_until_ready()) for _ in range(6)]
    return spread([RUNS * EPISODES / took for took in times[1:]])["median"]


if __name__ == "__main__":
    with jax.enable_x64(True):
        for name, options in ("XLA's defaults", {}), ("compiler_options()", jl.compiler_options()):
            print(f"{name}: {measure(options):,.0f} episodes/s")
