"""The results file: written a slab at a time, and opened lazily."""

import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from jaxlinrl._base.errors import InputError, require
from jaxlinrl._base.files import replacing
from jaxlinrl.sweeps.spec.record import FOLDER_KEYS, FORMAT_VERSION, Record
from jaxlinrl.sweeps.storage.dataset import ATTRIBUTES, Layout
from jaxlinrl.sweeps.storage.locks import can_lock

if TYPE_CHECKING:
    import xarray

RESULTS = "results.nc"
FINGERPRINTS_PLACE = "fingerprints/json"

_SLAB_BYTES = 16_000_000
_READ = {"format_version", "settings"}


def require_netcdf(otherwise: str = "") -> None:
    """Raise `InputError` unless results files can be used. `otherwise` is a way to do without."""
    mend = "pip install 'h5netcdf[h5py]'" + (otherwise and f". Or else {otherwise}")
    # h5py goes first: imported without it, h5netcdf would stay broken once it is installed.
    require("A results file", ["h5py", "h5netcdf"], mend)


def write_results(path: Path, layout: Layout, attributes: dict, extras: dict[str, bytes]) -> None:
    """Replace `path` by the results, holding only two slabs of seeds in memory.

    `extras` are files to embed, as variables called `group/name`.
    """
    require_netcdf()
    import h5netcdf

    with replacing(path) as file:
        file.write(layout.dataset(attributes, {}).to_netcdf(engine="h5netcdf"))
        with h5netcdf.File(file, "r+") as results:
            for name, (dims, dtype) in layout.variables.items():
                # netCDF has no booleans. This is how xarray marks them.
                variable = results.create_variable(
                    name, dims, np.int8 if dtype.kind == "b" else dtype
                )
                variable.attrs.update({"dtype": "bool"} if dtype.kind == "b" else {})
                variable.attrs.update(ATTRIBUTES.get(name, {}))
            for place, data in extras.items():
                group_name, name = place.split("/")
                group = results.create_group(group_name)
                group.dimensions["byte"] = len(data)
                group.create_variable(name, ("byte",), data=np.frombuffer(data, np.uint8))
        _write_slabs(file, layout)


def _write_slabs(file: IO[bytes], layout: Layout) -> None:
    import h5py

    slabs = layout.slabs(_SLAB_BYTES)
    with h5py.File(file, "r+") as results, ThreadPoolExecutor(1) as reader:
        variables = {name: results[name] for name in layout.variables}
        coming = reader.submit(next, slabs, None)
        while slab := coming.result():
            coming = reader.submit(next, slabs, None)
            members, zetas, model = slab.numbering
            lead, seeds = (model,) * layout.has_models, slice(slab.seeds.start, slab.seeds.stop)
            for pair in itertools.product(_stretches(members), _stretches(zetas)):
                here, there = zip(*pair, strict=True)
                for name, values in slab.values.items():
                    stored = values[here].astype(variables[name].dtype, copy=False)
                    variables[name][(*lead, *there, seeds)] = stored
            if hasattr(os, "posix_fadvise"):  # sets the disk to work without waiting for it
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _stretches(places: tuple[int, ...]) -> list[tuple[slice, slice]]:
    """Each stretch of consecutive places, as a slice of the list and as one of the dimension.

    >>> _stretches((4, 5, 0))
    [(slice(0, 2, None), slice(4, 6, None)), (slice(2, 3, None), slice(0, 1, None))]
    """
    starts = [n for n, place in enumerate(places) if not n or place != places[n - 1] + 1]
    ends = itertools.pairwise([*starts, len(places)])
    return [(slice(a, b), slice(places[a], places[a] + b - a)) for a, b in ends]


def check_format(path: Path, attributes: Any) -> Record:
    """The experiment's record in a file's attributes, if this version can read the file."""
    try:
        version = int(attributes["format_version"])
        if version <= FORMAT_VERSION:
            record = json.loads(attributes["settings"])
            record |= {key: json.loads(attributes[key]) for key in FOLDER_KEYS if key in attributes}
            return record | {name: record[name] for name in ("agents", "seeds", "episodes")}
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} was not written by a jaxlinrl sweep, or is damaged.") from None
    raise InputError(
        f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this jaxlinrl "
        "reads: upgrade jaxlinrl."
    )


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
    return check_format(path, attributes)


def read_model(path: Path, name: str) -> bytes:
    """The `.npz` file of a fixed model that a results file embeds."""
    import h5py

    with h5py.File(path, "r", **_locking(path)) as file:
        if f"{name}/npz" not in file:
            raise InputError(f"{path} has lost its model's arrays: use the file the sweep wrote.")
        return file[f"{name}/npz"][:].tobytes()


def load(path: str | os.PathLike) -> "xarray.Dataset":
    """Open a results file, or a folder's `results.nc`. Values are read when they are used.

    It imports and runs nothing that the file names. If the file is replaced, as when its folder
    grows, the dataset keeps its numbers while it is open, and else refuses to be read. Its own
    method `load` reads all into memory, for good.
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
