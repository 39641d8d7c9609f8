"""`sweep`: every agent, at every ζ, on many seeds."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.types import Numeric
from jaxlinrl.agents.protocol import optional
from jaxlinrl.sweeps.aliases import with_aliases
from jaxlinrl.sweeps.locking import locked
from jaxlinrl.sweeps.publish import publish
from jaxlinrl.sweeps.read_folder import Folder, read_folder
from jaxlinrl.sweeps.reconcile import Agenda, Request, reconcile
from jaxlinrl.sweeps.share import Listener, Share, in_memory
from jaxlinrl.sweeps.spec.comparison import SIZES_ASIDE, Overlap, difference, lineage_hash
from jaxlinrl.sweeps.spec.experiment import Experiment, Inequalities, Probes
from jaxlinrl.sweeps.spec.fingerprints import fingerprinted
from jaxlinrl.sweeps.spec.record import Record, describe, model_files
from jaxlinrl.sweeps.spec.settings import Agents, ModelEntry
from jaxlinrl.sweeps.storage.folder import missing_runs
from jaxlinrl.sweeps.storage.netcdf import RESULTS, load, require_netcdf
from jaxlinrl.sweeps.storage.pieces import Pieces

if TYPE_CHECKING:
    import xarray
    from distributed import Client


def check_storable(out: str | os.PathLike[str], shard: str | tuple[int, int] | None) -> None:
    """Refuse a sweep whose results file could not be written or read. A shard writes none."""
    if shard is None:
        require_netcdf(
            "sweep in memory, from Python and without out=, or with --shard 1/1 to merge elsewhere"
        )
    elif (Path(out) / RESULTS).exists():
        require_netcdf("give the shard a new folder")


def sweep(
    agents: Agents,
    model: ModelEntry | Mapping[str, ModelEntry],
    *,
    zeta: Numeric | Sequence[float] | None = None,
    seeds: int = 64,
    episodes: int = 2000,
    root_seed: int = 0,
    at: Sequence[int] | np.ndarray | None = None,
    precision: str = "float64",
    probe: Probes | Mapping[str, Probes] | None = None,
    switches: bool = False,
    inequalities: Inequalities | None = None,
    batch_size: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    keep_states: bool = False,
    shard: str | tuple[int, int] | None = None,
    client: "Client | None" = None,
    progress: Listener = None,
) -> "xarray.Dataset | Any":
    """Run every agent at every ζ on the same seeds, on all local devices.

    Agents share each seed's model and environment noise, so their differences are paired. A run's
    randomness depends on the root seed, its seed and the episode's number alone. Settings of one
    type compile once, unless a static field varies, and new values do not recompile.

    Args:
        agents: Agents by name. An entry may be a `grid`, or a list, whose labels name what differs
            in it. A hyperparameter may be `ZETA`.
        model: One fixed MDP, or a family `(key, zeta) -> MDP` that works under `jax.jit` and is
            drawn once for each seed and ζ. A `Simulator` may stand for an MDP. A `grid`, list or
            dict of those gives the results a leading dimension `model`.
        zeta: One value or several, in [0, 1]. By default 0, which is all that a fixed model allows.
        seeds: How many seeds. `run_keys` gives the keys of each.
        episodes: K, the length of each run.
        root_seed: Another root seed gives independent runs.
        at: Increasing episode numbers at which to report regret. By default, 64 round numbers
            that end with K.
        precision: `"float64"` or `"float32"`, whatever JAX's own setting.
        probe: What else to record at the report points, as in `simulate`, or a dict of that by
            agents' names. An agent that lacks a named probe has NaN.
        switches: Whether to count `policy_switches`.
        inequalities: Functions to check in every episode, as in `verify`.
        batch_size: Runs per batch. By default, chosen from the device and its free memory. A batch
            that runs out of memory is tried again at half the size.
        out: A folder to which results stream as they finish. The same call then resumes, and one
            with more seeds, agents, settings, models or ζ computes only those.
        overwrite: Whether to delete another experiment, or a finished one, from `out`.
        keep_states: Whether to keep final states in `out`, from which more episodes can go on.
        shard: `"I/N"` or `(I, N)`, to compute only that share into `out`, for `merge`.
        client: A Dask `distributed.Client`, whose workers then do the computing.
        progress: Called several times a second with the episodes played and the episodes in all.

    Returns:
        An xarray dataset. Its `regret` is cumulative, `[agent, zeta, seed, episode]`. `ok`, `fault`
        and the diagnostics are `[agent, zeta, seed, ...]`, and each hyperparameter is a coordinate
        along `agent`. With `out` it is opened lazily, as by `load`. A shard returns None.

    Raises:
        InputError: Before any run starts, if an argument is wrong, a model breaks an agent's
            assumptions, code draws from `np.random`, the sweep cannot fit in memory or on disk,
            or `out` holds results that it would lose or mix. The folder is then unchanged.

    Examples:
        Uniform play on two arms that pay 0 and 1 loses about half of what it could earn.

        >>> agents = {"uniform": jl.agents.Uniform()}
        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=np.array([0.0, 1.0]))
        >>> data = jl.sweep(agents, arms, seeds=8, episodes=100, batch_size=4)
        >>> data["regret"].dims
        ('agent', 'zeta', 'seed', 'episode')
        >>> round(data["regret"].sel(episode=100).mean().item() / 100, 1)
        0.5
    """
    if out is None and (shard is not None or keep_states):
        raise InputError("shard= and keep_states= need a folder to write to: pass out= too.")
    if out is not None:
        check_storable(out, shard)
    sizes: Record = {"zeta": zeta, "seeds": seeds, "episodes": episodes, "at": at}
    sizes |= {"probe": probe, "switches": switches, "inequalities": inequalities}
    # A cluster's leader computes next to nothing, and leaves its host's GPU to a worker.
    with contextlib.nullcontext() if client is None else jax.default_device("cpu"):
        experiment = Experiment(agents, model, root_seed=root_seed, precision=precision, **sizes)
        work = Share(experiment, shard, batch_size, client)
        if out is None:
            return in_memory(work, progress)
        _in_folder(work, Path(out), overwrite, keep_states, shard is None, progress)
    return load(out) if shard is None else None


def _in_folder(
    work: Share, path: Path, overwrite: bool, keep_states: bool, whole: bool, progress: Listener
) -> None:
    """Read, reconcile and compute, and if this share is the `whole`, publish."""
    folder = read_folder(path)
    decide = _reconciler(work.experiment, work.record, folder, overwrite, keep_states)
    agenda = decide(folder)
    work.arrange(agenda.record)
    listed = missing_runs(agenda.pieces, agenda.record, work.shard, agenda.keep_states)
    work.check_room(listed, path, agenda.keep_states)
    models = model_files(work.experiment, work.record)
    with locked(folder, work.shard, agenda, decide, work.attributes, models) as agenda:
        work.arrange(agenda.record)
        pieces = Pieces(path, agenda.record, agenda.pieces, agenda.extends)
        with contextlib.closing(pieces):
            todo = pieces.missing(work.shard, agenda.keep_states)
            work.compute(todo, pieces, agenda.keep_states, progress)
        if whole:
            publish(pieces, work.attributes, [path])


def _reconciler(
    experiment: Experiment, record: Record, first: Folder, overwrite: bool, keep_states: bool
) -> Callable[[Folder], Agenda]:
    """`reconcile` for this sweep. The fingerprints that it needs are taken here, each once."""
    record, settings = with_aliases(record, [first], experiment), experiment.settings
    whole = fingerprinted(experiment, record)
    fixed = [setting.label for setting in settings if not optional(setting.agent, "anytime")]
    agents = {each["type"]: s.at(0.0) for each, s in zip(record["agents"], settings, strict=True)}
    parts = {lineage_hash(whole): whole}

    def part(held: Record) -> Record:
        if (overlap := Overlap.of(held, record)) and difference(held, record, SIZES_ASIDE):
            with contextlib.suppress(InputError):  # no sweep could have been just that part
                ours = overlap.part(held, experiment)
                return fingerprinted(ours, describe(ours)) | {"aliases": record.get("aliases", {})}
        return whole

    def decide(folder: Folder) -> Agenda:
        for held in folder.records:
            if (key := lineage_hash(held)) not in parts:
                parts[key] = part(held)
        return reconcile(folder, Request(whole, overwrite, parts, keep_states, fixed, agents))

    return decide
