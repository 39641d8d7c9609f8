"""Reading a results file: its record, its models, and its values when they are used."""

import os
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from jaxlinrl._base.errors import InputError, require
from jaxlinrl.sweeps.spec.record import Record, record_in

if TYPE_CHECKING:
    import xarray

RESULTS = "results.nc"
FINGERPRINTS_PLACE = "fingerprints/json"

_READ = {"format_version", "settings"}


def require_netcdf(otherwise: str = "") -> None:
    """Raise `InputError` unless results files can be used. `otherwise` is a way to do without."""
    mend = "pip install 'h5netcdf[h5py]'" + (otherwise and f". Or else {otherwise}")
    # h5py goes first: imported without it, h5netcdf would stay broken once it is installed.
    require("A results file", ["h5py", "h5netcdf"], mend)


def can_lock(file: IO[bytes]) -> bool:
    """Whether an open file could be locked. A lock that this takes ends when the file closes."""
    if os.name == "nt":
        return True
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True


def _locking(path: Path) -> dict[str, bool]:
    """HDF5 would refuse a file that it cannot lock."""
    with path.open("rb") as file:
        return {} if can_lock(file) else {"locking": False}


def read_record(path: Path) -> Record:
    """The experiment that a results file holds. It is quicker than `load`."""
    if not path.is_file():
        raise InputError(f"There is no results file {path}: check the path, or finish its sweep.")
    require_netcdf()
    import h5py

    try:
        with h5py.File(path, "r", **_locking(path)) as file:
            attributes = {name: np.ravel(file.attrs[name])[0] for name in _READ & {*file.attrs}}
            if FINGERPRINTS_PLACE in file:
                attributes["fingerprints"] = file[FINGERPRINTS_PLACE][:].tobytes()
    except OSError as error:
        if error.errno is not None:
            raise
        raise InputError(f"{path} is not a results file, or is damaged: {error}") from None
    return record_in(path, attributes)


def read_model(path: Path, name: str) -> bytes:
    """The `.npz` file of a fixed model that a results file embeds."""
    import h5py

    with h5py.File(path, "r", **_locking(path)) as file:
        if f"{name}/npz" not in file:
            raise InputError(f"{path} has lost its model's arrays: use the file the sweep wrote.")
        return bytes(file[f"{name}/npz"][:])


def load(path: str | os.PathLike[str]) -> "xarray.Dataset":
    """Open the results that a sweep or a merge wrote. Values are read when they are used.

    It imports and runs nothing that the file names. If the file is replaced, as when its folder
    grows, the dataset keeps its numbers while it is open, and else refuses to be read. Its own
    method `load` reads all into memory, for good.

    Args:
        path: A results file, or a folder that holds `results.nc`. Any earlier release's will do.

    Returns:
        The dataset, as `sweep` describes it. It may be larger than memory.

    Raises:
        InputError: If the file is missing, damaged, not a sweep's, or of a newer format.

    Examples:
        >>> import tempfile
        >>> folder, agents = tempfile.TemporaryDirectory(), {"uniform": jl.agents.Uniform()}
        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=np.array([0.0, 1.0]))
        >>> jl.sweep(agents, arms, seeds=8, episodes=100, batch_size=4, out=folder.name).close()
        >>> with folder, jl.load(folder.name) as data:
        ...     dict(data["ok"].sizes), data["gap"].max().item()
        ({'agent': 1, 'zeta': 1, 'seed': 8}, 1.0)
    """
    import xarray

    from jaxlinrl.sweeps.storage.same_file import SameFile

    path = Path(path) / RESULTS if Path(path).is_dir() else Path(path)
    read_record(path)
    # h5py locks for itself.
    store = xarray.backends.H5NetCDFStore(SameFile(path, _locking(path)), mode="r", lock=False)
    data = xarray.open_dataset(store, engine="store", cache=False)
    # This file's widths of text and types of number would be forced on whatever it is joined to.
    for variable in data.variables.values():
        variable.encoding = {}
    return data
