"""Models as NumPy .npz files. Nothing in a file is ever unpickled."""

import dataclasses
import math
import os
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxlinrl._base.errors import InputError, unknown, whole_number
from jaxlinrl._base.files import replacing
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import as_real
from jaxlinrl.envs.checks import check_model
from jaxlinrl.envs.inputs import keeping_float64, real_array
from jaxlinrl.envs.io.arrays import from_arrays, from_factors
from jaxlinrl.envs.io.npz_forms import FORM_ARRAYS, stored, with_forms
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.rewards import discounted
from jaxlinrl.envs.structure import structured

File = str | os.PathLike | IO[bytes]

_FORMAT = 3
_NAMES = ("state_names", "action_names")
_SAVED = ("horizon", "initial", "prizes", "published_range", *_NAMES)
_OPTIONAL = (*_SAVED, "reward_noise", "discount", "reward_axes")
_DENSE = ("transitions", "transition_axes")
_FACTORED = ("mixture", "anchors", "jumps", "zeta")
DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, RuntimeError, ValueError)


def save_model(mdp: MDP, file: File) -> None:
    """Write a model to a path or a binary file. A path is replaced only once all is written."""
    check_model(mdp)
    staged = stored(structured(mdp))
    if mdp.reward_noise is not None:
        staged["reward_noise"] = np.asarray(mdp.reward_noise)
    # The arrays that no model can lack go last, so that a file that lost its end is refused.
    arrays = {name: getattr(mdp, name) for name in _SAVED if getattr(mdp, name) is not None}
    for name, array in reversed(staged.items()):
        arrays[name] = np.asarray(array)[0] if array.shape[:1] == (1,) else array
    arrays = {"format_version": _FORMAT} | arrays
    if not isinstance(file, str | os.PathLike):
        np.savez_compressed(file, **arrays)
        return
    with replacing(Path(file)) as stream:
        np.savez_compressed(stream, **arrays)


def load_model(
    file: File,
    horizon: int | None = None,
    *,
    transition_axes: str | None = None,
    reward_axes: str | None = None,
) -> MDP:
    """Read a model that `save_model` wrote, or `numpy.savez` with the arguments of `from_arrays`.

    Args:
        file: A path or a binary file.
        horizon: H, in place of the file's, for a model that does not depend on the stage.
        transition_axes, reward_axes: As for `from_arrays`, in place of the file's.
    """
    given = {"horizon": horizon, "transition_axes": transition_axes, "reward_axes": reward_axes}
    options = {name: value for name, value in given.items() if value is not None}
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else "The model file"
    try:
        with zipfile.ZipFile(file) as archive:
            return _build(read_arrays(archive) | options)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except DAMAGE as error:
        mend = "write it again with envs.save_model"
        raise InputError(f"{name} is not a whole .npz file ({error}): {mend}.") from None


def read_arrays(archive: zipfile.ZipFile) -> dict[str, Any]:
    """Every array, once their headers show that they are safe to read and small enough."""
    npy, numbers = np.lib.format, 0
    for member in archive.namelist():
        with archive.open(member) as stream:
            old = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            cause = f"{member[:-4]} holds pickled Python objects, which are never loaded"
            raise InputError(f"{cause}: save it as an array of numbers or of text.")
        numbers += math.prod(shape) * max(1, dtype.itemsize // 8)
    check_model_size("This model", numbers)
    arrays = {}
    for member in archive.namelist():
        with archive.open(member) as stream:
            arrays[member.removesuffix(".npy")] = npy.read_array(stream, allow_pickle=False)[()]
    return arrays


def _build(arrays: dict[str, Any]) -> MDP:
    factored = "mixture" in arrays or "anchors" in arrays
    if "format_version" in arrays:
        version = whole_number("format_version", arrays.pop("format_version"))
        if version > _FORMAT:
            cause = f"It has model format {version}, newer than the {_FORMAT} that is known here"
            raise InputError(f"{cause}: upgrade jaxlinrl.")
        arrays = {"reward_axes": "SA"} | ({} if factored else {"transition_axes": "SAS"}) | arrays
    valid = ("features", "rewards", *(_FACTORED if factored else _DENSE), *_OPTIONAL, *FORM_ARRAYS)
    for name in arrays:
        if name not in valid:
            raise unknown("array", name, valid)
    arrays, required = with_forms(arrays), valid[: 4 if factored else 2]
    for name in required:
        if name not in arrays:
            raise InputError(f"It has no array {name!r}: a model needs {', '.join(required)}.")
    fields = {name: arrays.pop(name) for name in _NAMES if name in arrays}
    prizes, discount = arrays.pop("prizes", None), arrays.pop("discount", 1)
    published = arrays.pop("published_range", None)
    mdp = from_factors(**arrays) if factored else from_arrays(**arrays)
    for name, labels in fields.items():
        count = mdp.states if name == "state_names" else mdp.actions
        if np.shape(labels) != (count,):
            raise InputError(f"{name} must have shape [{count}], not {list(np.shape(labels))}.")
        fields[name] = tuple(labels.astype(str).tolist())
    if prizes is not None:
        if np.shape(prizes) not in ((1,), (mdp.horizon,)) or mdp.noisy:
            raise InputError(f"prizes must have shape [1] or [{mdp.horizon}], and no reward_noise.")
        with keeping_float64(prizes):
            fields["prizes"] = as_real(real_array("prizes", prizes))
    published = None if published is None else real_array("published_range", published).reshape(2)
    check_model(mdp := dataclasses.replace(mdp, published_range=published, **fields))
    return discounted(mdp, discount)
