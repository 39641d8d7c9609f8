"""Your own `jit` and `vmap`

`simulate` is a pure function, and models and hyperparameters are arrays. Three `vmap`s make one
program that asks how LSVI-UCB's best bonus β depends on the misspecification ζ.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxlinrl as jl


def main(seeds=32, episodes=2000):
    def final_regret(zeta, beta, key):
        model_key, run_key = jax.random.split(key)
        mdp = jl.envs.RandomLinear()(model_key, zeta)
        run = jl.simulate(jl.agents.LSVIUCB(beta=beta), mdp, run_key, episodes)
        return jnp.where(run.ok, run.regret[-1], jnp.nan)  # under jit, nothing can raise

    over_keys = jax.vmap(final_regret, (None, None, 0))
    over_betas = jax.vmap(over_keys, (None, 0, None))
    over_zetas = jax.vmap(over_betas, (0, None, None))

    zetas, betas = np.array([0, 0.1, 0.2, 0.3]), np.geomspace(0.01, 10, 10)
    keys = jax.random.split(jax.random.key(0), seeds)
    regret = np.asarray(jax.jit(over_zetas)(zetas, betas, keys))  # [ζ, β, seed]

    figure, axes = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
    for zeta, means in zip(zetas, regret.mean(-1), strict=True):
        axes.loglog(betas, means, "o-", label=f"ζ = {zeta:g}")
    axes.set(xlabel="bonus β", ylabel=f"mean regret after {episodes:,} episodes")
    figure.legend(loc="outside right center", frameon=False)
    jl.report.save_figure(figure, "own_jit.png")
    return regret


if __name__ == "__main__":
    main()
