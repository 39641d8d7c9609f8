"""The error raised for bad input, and the checks that most entry points share."""

import difflib
import importlib
import numbers
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the mend.

    It is a `ValueError`, and is raised before any work starts wherever that is possible.

    Examples:
        >>> try:
        ...     jl.sweep({"floor": jl.agents.Uniform()}, jl.envs.RandomLinear(), episodes=0)
        ... except jl.InputError as error:
        ...     print(error)
        episodes must be at least 1, not 0.
    """


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`, suggesting the nearest that is."""
    by_case = {choice.lower(): choice for choice in valid}
    if not by_case:
        return InputError(f"Unknown {kind} {name!r}: there are none to set, so leave it out.")
    nearest = difflib.get_close_matches(str(name).lower(), by_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_case[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(by_case.values())}.")


def check_known(kind: str, names: Iterable[str], valid: Collection[str]) -> None:
    """Raise `InputError` for the first of `names` that is not among `valid`."""
    if wrong := [name for name in names if name not in valid]:
        raise unknown(kind, wrong[0], valid)


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """`value` as an int, if it is a whole number in [least, most]. 1e6 counts as whole."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or float(value) % 1 != 0:
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    number: int = int(value)  # type: ignore[call-overload]
    if number < least:
        raise InputError(f"{name} must be at least {least}, not {number}.")
    if most is not None and number > most:
        raise InputError(f"{name} must be at most {most:,}, not {number:,}.")
    return number


def check_theory(delta: float, most_delta: float = 1.0, **sizes: object) -> None:
    """Check the arguments of an agent's `.theory`: a failure probability, and sizes."""
    if not isinstance(delta, numbers.Real) or not 0 < delta < most_delta:
        raise InputError(f"delta must be above 0 and below {most_delta:g}, not {delta!r}.")
    for name, size in sizes.items():
        whole_number(name, size)


def require(purpose: str, modules: Iterable[str], mend: str) -> None:
    """Raise `InputError` unless the modules can be imported. Call it before any work starts."""
    for name in modules:
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise InputError(
                f"{purpose} needs {name}, which cannot be imported ({error}): {mend}."
            ) from None
