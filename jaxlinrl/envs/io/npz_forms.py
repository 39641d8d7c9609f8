"""The arrays in which a model file keeps each form of features and transitions."""

from typing import Any

import numpy as np

from jaxlinrl._base.errors import InputError, whole_number
from jaxlinrl._base.feature_forms import Blocks, OneHot
from jaxlinrl._base.host import check_model_size
from jaxlinrl.envs.inputs import real_array
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.transitions import Dense, Sparse

FORM_ARRAYS = ("feature_index", "dim", "feature_blocks", "successors", "probabilities")


def stored(mdp: MDP) -> dict[str, Any]:
    """The features, rewards and transitions by their names in a file, the features first."""
    features, kernel = mdp.stage_features, mdp.transitions
    arrays: dict[str, Any] = {"features": features}
    if isinstance(features, OneHot):
        arrays = {"feature_index": features.index, "dim": np.asarray(features.dim)}
    elif isinstance(features, Blocks):
        arrays = {"feature_blocks": features.rows}
    moves = {"transitions": kernel.probabilities} if isinstance(kernel, Dense) else kernel._asdict()
    return arrays | {"rewards": mdp.stage_rewards} | moves


def with_forms(arrays: dict[str, Any]) -> dict[str, Any]:
    """A file's arrays, with those of each compact form joined as `features` or `transitions`."""
    for first, second in (("feature_index", "dim"), ("successors", "probabilities")):
        if (first in arrays) != (second in arrays):
            raise InputError(f"{first} and {second} go together: give both or neither.")
    for rivals in (
        ("features", "feature_index", "feature_blocks"),
        ("transitions", "successors"),
        ("mixture", "successors"),
    ):
        if len(given := [name for name in rivals if name in arrays]) > 1:
            raise InputError(f"It has both {given[0]} and {given[1]}: keep one.")
    forms: dict[str, Any] = {}
    if "feature_index" in arrays:
        dim = whole_number("dim", arrays["dim"], most=2**31 - 2)
        check_model_size("One feature vector", dim, "Use a smaller dim")
        index = _staged(arrays, "feature_index", "S", "A")
        forms["features"] = OneHot.of(_places("feature_index", index, dim), dim)
    if "feature_blocks" in arrays:
        forms["features"] = Blocks(_staged(arrays, "feature_blocks", "S", "A", "m"))
    if "successors" in arrays:
        to, chances = (_staged(arrays, name, "S", "A", "B") for name in Sparse._fields)
        if to.shape != chances.shape:
            raise InputError("successors and probabilities differ in shape: make them equal.")
        forms["transitions"] = Sparse(_places("successors", to, to.shape[1] - 1), chances)
    return {name: array for name, array in arrays.items() if name not in FORM_ARRAYS} | forms


def _staged(arrays: dict[str, Any], name: str, *axes: str) -> Any:
    array = real_array(name, arrays[name])
    if array.ndim - len(axes) not in (0, 1) or array.size == 0:
        shape = f"[{', '.join(axes)}], with or without a leading horizon"
        raise InputError(f"{name} must have shape {shape}, not {list(array.shape)}.")
    return array.reshape(-1, *array.shape[-len(axes) :])


def _places(name: str, array: Any, most: int) -> Any:
    if array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold whole numbers, not {array.dtype}.")
    for wrong in array[(array < 0) | (array > most)][:1]:
        raise InputError(f"{name} holds {wrong}: use whole numbers from 0 to {most}.")
    return array
