"""`python -m bench.found_certificate MODEL.npz`: where the certificate acts, and to what end.

Each row is a stage and state, with means over seeds of the decision there after 2,000 episodes.
"""

import sys

import jax
import numpy as np
import pandas as pd

import jaxlinrl as jl

AGENTS = {"with": jl.agents.CertLSVIUCB(), "without": jl.agents.CertLSVIUCB(certify=False)}


def main() -> None:
    model = jl.envs.load_model(sys.argv[1])
    with jax.enable_x64(True):
        q, v = map(np.asarray, jl.solve(model)[:2])
    probes = ["policy", "phases", "certified", "phase_weights"]
    last = jl.sweep(AGENTS, model, seeds=256, at=[2000], probe=probes).isel(zeta=0, episode=0)
    stage, state = np.indices(v.shape)
    features = np.broadcast_to(model.features, (*q.shape, model.dim))
    columns = {"stage": stage, "state": state}
    for name in AGENTS:
        own = last.sel(agent=name)
        actions = own["policy"].values.astype(int)
        columns[f"{name}: phase"] = own["phases"].values.mean(0)
        columns[f"{name}: failed"] = 1 - own["certified"].values.mean(0)
        columns[f"{name}: loss"] = (v - q[stage, state, actions]).mean(0)
    print(pd.DataFrame({name: x.ravel() for name, x in columns.items()}).round(2).to_string())

    own = last.sel(agent="without")
    actions = own["policy"].values.astype(int)
    played = features[stage, state, actions]
    fits = np.einsum("nhld,nhsd->nhls", own["phase_weights"].values, played)
    errors = fits - q[stage, state, actions][:, :, None]
    print("Without it, each phase's fit less Q*, for the actions played. Rows are stages.")
    print(errors.mean((0, -1)).round(2))
    best = np.einsum(
        "nhld,hsd->nhls", own["phase_weights"].values, features[stage, state, q.argmax(-1)]
    )
    print("The same for the best actions.")
    print((best - v[None, :, None]).mean((0, -1)).round(2))


if __name__ == "__main__":
    main()
