"""A Gymnasium table

Where does LSVI-UCB walk on the slippery FrozenLake, early and late in one run? The environment's
own table becomes the model, so regret is exact. This needs the `gymnasium` extra.
"""

import gymnasium
import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxlinrl as jl

TILES = {"S": "start\n", "F": "", "H": "hole\n", "G": "goal\n"}


def main(episodes=20_000):
    env = gymnasium.make("FrozenLake-v1")
    lake = jl.envs.from_gymnasium(env, horizon=20)
    run = jl.simulate(jl.agents.LSVIUCB(beta=0.3), lake, jax.random.key(0), episodes, record=True)
    assert run.ok, run.why_not_ok

    figure, (curve, *maps) = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
    curve.plot(run.episode, run.regret)
    curve.set(xlabel="episode", ylabel="cumulative regret")

    tiles, tenth = env.unwrapped.desc.astype(str), episodes // 10
    paths = np.asarray(run.history.states)  # [K, H + 1]
    parts = {"first": paths[:tenth], "last": paths[-tenth:]}
    for axes, (name, part) in zip(maps, parts.items(), strict=True):
        reached = (part[..., None] == np.arange(tiles.size)).any(1).mean(0).reshape(tiles.shape)
        image = axes.imshow(reached, vmin=0, vmax=1, cmap="Blues")
        axes.set(title=f"the {name} {tenth:,} episodes", xticks=[], yticks=[])
        for (row, column), tile in np.ndenumerate(tiles):
            label = f"{TILES[tile]}{reached[row, column]:.0%}"
            ink = "white" if reached[row, column] > 0.5 else "black"
            axes.text(column, row, label, ha="center", va="center", color=ink)
    figure.colorbar(image, ax=maps, label="share that reach the tile")
    jl.report.save_figure(figure, "gymnasium_table.png")
    return run


if __name__ == "__main__":
    main()
