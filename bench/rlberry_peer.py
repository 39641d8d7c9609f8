"""`python -m bench.rlberry_peer`: our LSVI-UCB beside rlberry-scool's, at K = 1,000.

rlberry pins an old Gymnasium, so it gets an environment of its own, `.venv-rlberry`. It runs one
process per core. Its agent pools the stages and has another bonus, so only speed is compared.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxlinrl as jl
from jaxlinrl.backends.devices import worker_count
from jaxlinrl.benchmark.timing import rate_summary, seconds

EPISODES, SEEDS = 1000, 1536
HERE = Path(__file__).parent
VENV = HERE.parent / ".venv-rlberry"


def main() -> None:
    python = VENV / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "rlberry-scool==0.7.3"], check=True)
    family = jl.envs.RandomLinear()
    with tempfile.TemporaryDirectory() as folder, jax.enable_x64(True):
        mdp, model = family(jl.run_keys(0, 0)[0], 0.1), Path(folder, "model.npz")
        np.savez(model, phi=mdp.features[0], P=mdp.dense_transitions()[0], r=mdp.rewards[0])
        command = [python, HERE / "rlberry_worker.py", model, str(mdp.horizon), str(EPISODES)]
        workers = [
            subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder)
            for _ in range(worker_count())
        ]
        theirs = sum(EPISODES / float(worker.communicate()[0].split()[-1]) for worker in workers)

    def sweep() -> None:
        jl.sweep({"lsvi": jl.agents.LSVIUCB()}, family, zeta=0.1, seeds=SEEDS, episodes=EPISODES)

    sweep()
    ours = rate_summary([SEEDS * EPISODES / seconds(sweep) for _ in range(5)])["median"]
    print(f"episodes/s: jaxlinrl {ours:,.0f}, rlberry {theirs:.1f}, ratio {ours / theirs:,.0f}")


if __name__ == "__main__":
    main()
