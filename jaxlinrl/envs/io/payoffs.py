"""What each action pays on each label of a data set: a number, or one of several at random."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.given import real_array
from jaxlinrl.envs.inputs import some
from jaxlinrl.envs.io.csv_tables import (
    Sheet,
    find,
    is_table,
    misses_one,
    natural_order,
    read_indices,
    read_names,
)

Outcomes = list[tuple[float, float | None]]
"""Payoffs and their probabilities. Those with none share what is left."""
Entry = tuple[object, str, Outcomes]
"""A label, or None for all that have no entry of their own; an action; its outcomes."""
Payoffs = tuple[np.ndarray, np.ndarray]
"""Values and their chances, each `[labels, A, outcomes]`."""

_OR = re.compile(r"\s+or\s+", re.IGNORECASE)


def read_payoffs(given: object, labels: Sequence[str]) -> Payoffs:
    """The table of any form that `from_dataset` takes, with its actions in the order of names."""
    if isinstance(given, Mapping):
        return _assembled("The payoffs", list(_of_mapping(given)), labels)
    if isinstance(given, str) and "=" in given and not os.path.exists(given):
        return _assembled("The payoffs", list(_of_text(given)), labels)
    if is_table(given):
        if not isinstance(given, str | os.PathLike):
            titled = "label" in (str(x).lower() for x in given.columns)
            given = given if titled else given.rename_axis("label")
        sheet = Sheet(given, ["label"], "action", "payoff", "reward", "probability")
        read = _of_rows if "action" in sheet.columns else _of_columns
        named = [labels[index] for index in read_indices(sheet, "label", labels)]
        return _assembled(sheet.path, list(read(sheet, named)), labels)
    table = np.eye(len(labels)) if given is None else real_array("payoffs", given).astype(float)
    if table.ndim != 2 or len(table) != len(labels) or not table.size:
        raise InputError(
            f"An array of payoffs must be [{len(labels)}, A], with a row for each of the labels "
            f"{some(labels)}, not {list(table.shape)}."
        )
    if not np.isfinite(table).all():
        raise InputError("The payoffs must be finite.")
    return np.asarray(table)[..., None], np.ones((*table.shape, 1))


def _of_mapping(given: Mapping[object, object]) -> Iterator[Entry]:
    for label, row in given.items():
        if not isinstance(row, Mapping):
            raise InputError(f"payoffs[{label!r}] must be a dict of actions' payoffs, not {row!r}.")
        yield from ((label, str(action), _outcomes(payoff)) for action, payoff in row.items())


def _of_text(text: str) -> Iterator[Entry]:
    for item in filter(str.strip, re.split("[,;]", text)):
        pair, _, payoff = item.rpartition("=")
        label, _, action = (part.strip() for part in pair.rpartition(":"))
        if not action:
            raise InputError(f"Write the payoff {item!r} as LABEL:ACTION=PAYOFF or ACTION=PAYOFF.")
        yield label or None, action, _outcomes(payoff)


def _of_rows(sheet: Sheet, labels: list[str]) -> Iterator[Entry]:
    """A table with a row for each outcome."""
    paid = next((title for title in ("payoff", "reward") if title in sheet.columns), None)
    if paid is None:
        raise InputError(f"{sheet.path} has a column action, so it needs one called payoff too.")
    sheet.read_only("label", "action", paid, "probability")
    actions, (chosen,) = read_names(sheet, "action")
    weighted = "probability" in sheet.columns
    chances = sheet.numbers("probability") if weighted else [None] * len(labels)
    pairs: dict[tuple[str, str], Outcomes] = {}
    for label, action, x, chance in zip(labels, chosen, sheet.numbers(paid), chances, strict=True):
        if (pair := (label, actions[action])) in pairs and not weighted:
            mend = "keep one, or add a column probability"
            raise InputError(f"{sheet.path}: {label!r} and {pair[1]!r} have two rows: {mend}.")
        pairs.setdefault(pair, []).append((x, chance))
    yield from ((*pair, outcomes) for pair, outcomes in pairs.items())


def _of_columns(sheet: Sheet, labels: list[str]) -> Iterator[Entry]:
    """A table with a column for each action."""
    if titles := sheet.columns.keys() & {"payoff", "reward", "probability"}:
        cause = f"{sheet.path} has a column {min(titles)}"
        raise InputError(f"{cause}, so it needs one called action too.")
    for action in (title for title in sheet.columns if title != "label"):
        random = any(map(_OR.search, sheet.texts(action)))
        payoffs = map(_outcomes, sheet.texts(action) if random else sheet.numbers(action))
        yield from ((label, action, x) for label, x in zip(labels, payoffs, strict=True))


def _outcomes(payoff: ArrayLike | Mapping[float, float]) -> Outcomes:
    try:
        if isinstance(payoff, str):
            parts = (x.partition("@") for x in _OR.split(payoff.replace("−", "-").strip()))
            return [(float(x), float(Fraction(p.strip())) if at else None) for x, at, p in parts]
        if isinstance(payoff, Mapping):
            return [(float(value), float(chance)) for value, chance in payoff.items()]
        return [(float(value), None) for value in np.ravel(payoff)]
    except (TypeError, ValueError, ZeroDivisionError):
        forms = "'5', '5 or -35' or '5 or -35@0.25'"
        raise InputError(f"{payoff!r} is not a payoff: write it like {forms}.") from None


def _assembled(name: str, entries: list[Entry], labels: Sequence[str]) -> Payoffs:
    actions = sorted({action for _, action, _ in entries}, key=lambda x: (natural_order(x), x))
    if not actions:
        raise InputError(f"{name}: there are no actions. Give each label's payoff for each.")
    paid = {}
    for label, action, outcomes in entries:
        row = None if label is None else find(label, labels, f"{name}: the data set has no label")
        where = f"{name}, action {action!r}" + f" on label {label!r}" * (label is not None)
        if (row, action) in paid:
            raise InputError(f"{where}: it is given twice. Keep one.")
        paid[row, action] = _weighed(where, outcomes)
    table = np.zeros((2, len(labels), len(actions), max(x.shape[1] for x in paid.values())))
    for row, column in np.ndindex(table.shape[1:3]):
        own = paid.get((row, actions[column]), paid.get((None, actions[column])))
        if own is None:
            pair = f"action {actions[column]!r} has none on label {labels[row]!r}"
            raise InputError(f"{name}: {pair}. Add it.")
        table[0, row, column] = own[0, -1]  # rounding may carry a draw past the last outcome
        table[:, row, column, : own.shape[1]] = own
    return table[0], table[1]


def _weighed(where: str, outcomes: Outcomes) -> np.ndarray:
    """`[2, outcomes]`: the payoffs in order, and probabilities that sum to 1."""
    stated = [chance for _, chance in outcomes if chance is not None]
    share = max(1 - sum(stated), 0) / max(len(outcomes) - len(stated), 1)
    rows = sorted((value, share if chance is None else chance) for value, chance in outcomes)
    values, chances = np.array(rows).reshape(-1, 2).T
    if not np.isfinite(values).all():
        raise InputError(f"{where}: a payoff is not finite. Give a number.")
    if not rows or not (chances >= 0).all() or misses_one(chances, np.zeros(len(rows), int))[0]:
        mend = "Make them sum to 1, with none below 0"
        raise InputError(f"{where}: the probabilities are {chances.tolist()}. {mend}.")
    return np.stack([values, chances / chances.sum()])
