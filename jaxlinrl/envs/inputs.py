"""Taking in a user's arrays: their type, their digits, their sizes, and which axis is which.

A layout is a word such as "ASS": the first S is the state, and the second the next state. An H
before it is a leading axis of stages.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxlinrl._base.errors import InputError, unknown, whole_number
from jaxlinrl._base.given import RealArray, real_array
from jaxlinrl._base.numerics import is_traced
from jaxlinrl._base.types import Tree

_LAYOUTS = {"transitions": ("SAS", "ASS", "SSA"), "rewards": ("SA", "S", "AS", "SAS", "ASS", "SSA")}


def whole_array(name: str, value: object) -> RealArray:
    """`real_array`, for whole numbers."""
    array = real_array(name, value)
    if array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold whole numbers, not {array.dtype}.")
    return array


def own_copy(value: Tree) -> Tree:
    """A copy of a NumPy array, whose memory JAX would otherwise share. Anything else as it is."""
    return value.copy() if isinstance(value, np.ndarray) else value


def per_pair(name: str, value: object, sizes: Sequence[int], *more: str) -> RealArray:
    """`[T, S, A, *more]`, from an array with or without its stages. `sizes` are H, S and A."""
    array = real_array(name, value)
    leading = list(array.shape[: max(array.ndim - len(more), 0)])
    if leading not in (list(sizes), list(sizes[1:])) or array.size == 0:
        need = "be one number, or " * (not more)
        raise InputError(
            f"{name} must {need}have shape [{', '.join(map(str, (*sizes[1:], *more)))}], with or "
            f"without a leading horizon of {sizes[0]}, not {list(array.shape)}."
        )
    return array.reshape(-1, *array.shape[-2 - len(more) :])


@contextlib.contextmanager
def keeping_float64(inputs: object) -> Iterator[None]:
    """A scope in which concrete inputs give concrete float64 arrays, even under `jit`."""
    precision = contextlib.nullcontext() if is_traced(inputs) else jax.enable_x64(True)
    with precision, jax.ensure_compile_time_eval():
        yield


def some(names: Sequence[object]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def _spelt(layout: str) -> str:
    return f"[{', '.join(layout)}{'′' * (layout.count('S') == 2)}]".replace("S, A′", "S′, A")


class Sizes(NamedTuple):
    """The sizes that the features give. The horizon is None until something sets it."""

    states: int
    actions: int
    horizon: int | None

    def shape(self, layout: str) -> list[int]:
        """The shape of a layout without stages."""
        return [self.states if axis == "S" else self.actions for axis in layout]

    def readings(self, array: RealArray, layouts: tuple[str, ...]) -> list[str]:
        """Those of the layouts that fit the array, with an H if they fit only so."""
        shapes = {"": list(array.shape), "H": list(array.shape[1:]) * bool(array.size)}
        return [h + x for x in layouts for h, shape in shapes.items() if shape == self.shape(x)]

    def choose(
        self,
        name: str,
        array: RealArray,
        stated: str | None,
        usual: tuple[str, ...],
        rivals: tuple[str, ...],
    ) -> str:
        """The layout that was `stated`, or else the first of the `usual` ones that fits.

        It is refused if another of those, or of the `rivals`, fits too and means something else.
        """
        option = f"{name.removesuffix('s')}_axes"
        if stated is not None:
            layout = "".join(filter(str.isalpha, str(stated).upper())).removeprefix("H")
            if layout not in _LAYOUTS[name]:
                raise unknown(option, str(stated), _LAYOUTS[name])
            usual, rivals = (layout,), ()
        # Unless it is asked for, [H, S] is more often [A, S] by mistake.
        fits = [fit for fit in self.readings(array, usual) if fit != "HS" or stated is not None]
        if not fits:
            advice = f" For another order of axes, pass {option}=."
            raise self.misfit(name, array, self.shape(usual[0]), advice)
        taken = next((fit for fit in fits if self._agrees(array, fit)), fits[0])
        for other in fits + self.readings(array, rivals):
            if other == taken or self.states == 1 or not self._agrees(array, other):
                continue
            ours, theirs = (_arranged(array, layout) for layout in (taken, other))
            if not is_traced(array):
                sums = theirs.sum(-1) if name == "transitions" else np.ones(1)
                valid = (np.isclose(sums, 1, atol=1e-4) | (sums == 0)).all()
                if not valid or np.array_equal(ours, theirs, equal_nan=True):
                    continue
            mend = f'pass {option}="{taken}" or {option}="{other}"'
            raise InputError(f"{name} could be {_spelt(taken)} or {_spelt(other)}: {mend}.")
        return taken

    def _agrees(self, array: RealArray, layout: str) -> bool:
        return layout[0] != "H" or self.horizon in (None, len(array))

    def misfit(self, name: str, array: RealArray, shape: list[int], advice: str = "") -> InputError:
        """The error for an array of the wrong shape."""
        return InputError(
            f"{name} must have shape {shape}, with or without a leading horizon, to match "
            f"{self.states} states and {self.actions} actions in features, not {list(array.shape)}."
            + advice
        )


def sizes_of(features: RealArray, horizon: int | None) -> Sizes:
    """The sizes, if the features have a shape that gives them."""
    if features.ndim not in (3, 4) or 0 in features.shape:
        shapes = f"[S, A, d] or [H, S, A, d], with no empty axis, not {list(features.shape)}"
        raise InputError(f"features must have shape {shapes}.")
    return Sizes(features.shape[-3], features.shape[-2], horizon)


def with_stages(
    arrays: Mapping[str, RealArray], axes: Mapping[str, str | None], horizon: int | None
) -> tuple[dict[str, RealArray], tuple[int, int, int]]:
    """The arrays with their axes in order and a leading T, if they agree; and H, S and A."""
    horizons = {} if horizon is None else {"horizon=": whole_number("horizon", horizon)}
    sizes = sizes_of(arrays["features"], horizons.get("horizon="))
    pair, rank = sizes.shape("SA"), [*arrays.get("mixture", arrays["features"]).shape[-1:]] or [1]
    shapes = {"features": [*pair, arrays["features"].shape[-1]], "jumps": pair}
    shapes |= {"mixture": pair + rank, "anchors": rank + pair[:1]}
    staged, moves = {}, "SAS"
    # With as many actions as states, the layouts of pymdptoolbox and MATLAB have the shape of ours.
    rivals = ("ASS", "SSA") if axes.get("transitions") is None and pair[0] == pair[1] else ()
    for name, array in arrays.items():
        if name in shapes:
            has_stages = array.ndim > len(shapes[name])
            if list(array.shape[has_stages:]) != shapes[name] or not array.size:
                raise sizes.misfit(name, array, shapes[name])
            staged[name] = array if has_stages else array[None]
        else:
            usual = ("SAS",) if name == "transitions" else ("SA", moves, "S")
            layout = sizes.choose(name, array, axes[name], usual, rivals)
            has_stages, moves = layout[0] == "H", layout.removeprefix("H")
            staged[name] = _arranged(array, layout)
        if has_stages:
            horizons[name] = len(array)
            sizes = sizes._replace(horizon=sizes.horizon or len(array))
    if sizes.horizon is None:
        raise InputError("No array has a leading horizon axis, so pass horizon=.")
    if len(set(horizons.values())) > 1:
        counts = ", ".join(f"{count} from {name}" for name, count in horizons.items())
        raise InputError(f"The horizons disagree ({counts}): make them equal.")
    return staged, (sizes.horizon, sizes.states, sizes.actions)


def _arranged(array: RealArray, layout: str) -> RealArray:
    """`[T, S, A]`, `[T, S, 1]` or `[T, S, A, S]`, from an array with that layout."""
    if layout[0] != "H":
        array, layout = array[None], "H" + layout
    if "A" not in layout:
        return array[..., None]
    order = layout.index("S"), layout.index("A"), layout.rindex("S")
    return array.transpose(0, *order[: len(layout) - 1])
