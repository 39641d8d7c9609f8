"""Logged steps in a table, one to a row."""

from collections.abc import Sequence

import numpy as np

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.logged import Transitions
from jaxlinrl.envs.checks import check_model
from jaxlinrl.envs.io.csv_models import ENDINGS
from jaxlinrl.envs.io.csv_pairs import labels_of
from jaxlinrl.envs.io.csv_tables import Sheet, Source, number, read_indices, read_names
from jaxlinrl.envs.mdp import MDP

_REQUIRED = ("state", "action", "reward")
_EPISODES = ("episode", "episode_id", "trajectory", "trajectory_id")
_STAGES = ("stage", "step", "timestep", "time_step", "t", "h")
_CUTS = ("truncated", "is_truncated", "timeout")
_KNOWN = (*_EPISODES, *_STAGES, "next_state", *ENDINGS, *_CUTS)


def read_transitions(table: Source, mdp: MDP) -> Transitions:
    """Logged episodes from a CSV file or a DataFrame that has a row for each step.

    The columns are `state`, `action` and `reward`, and any of these:

    - `episode`: rows with the same label form one. Without it, an episode ends where a flag says
      so, or before the next row at the first `stage`. In a bandit, each row is one.
    - `stage`: counted from 0 or 1. Without it, an episode's rows are in order.
    - `next_state`: where the step led. A last row with a state and no action says the same.
    - `done` or `terminated`: true where nothing more could be earned. An episode that ends early
      without a next state is taken to be so.
    - `truncated`: true where it was only cut off, even if it is `done`.

    States and actions are the model's names, or else numbers from 0. Other columns are passed over,
    with a notice.

    Args:
        table: A path or a pandas DataFrame.
        mdp: The model, for its names and sizes.

    Returns:
        `Transitions`, in the order of the episodes' numbers, or else of their first rows.

    Raises:
        InputError: If the model lacks a state or an action, or an episode does not hang together.
            The message names the row.

    Examples:
        >>> import pandas as pd
        >>> arms = jl.envs.from_arrays(np.eye(2), rewards=[0.25, 0.75])
        >>> log = pd.DataFrame({"state": [0, 0], "action": [1, 0], "reward": [1.0, 0.0]})
        >>> jl.read_transitions(log, arms).actions.tolist()
        [[1], [0]]
    """
    check_model(mdp)
    sheet, (states, actions) = Sheet(table, _REQUIRED, *_KNOWN), labels_of(mdp)
    titles = [_first(sheet, each) for each in (_EPISODES, _STAGES, ENDINGS, _CUTS)]
    used = {*_REQUIRED, "next_state", *titles}
    if unread := [x for x in sheet.columns if x not in used and not x.startswith("#")]:
        sheet.notice(f"passed over {', '.join(map(repr, unread))}.")
    done, cut = (sheet.flags(x) if x else np.zeros(len(sheet.rows), bool) for x in titles[2:])
    acts = sheet.cells("action") != ""
    episode, stage = _arranged(sheet, titles[0], titles[1], done | cut, acts, mdp.horizon)
    count = episode.max() + 1
    check_model_size(sheet.path, 3.0 * count * mdp.horizon, "Use fewer episodes")

    steps = np.bincount(episode, acts)[episode]
    blank = "is blank: fill it in. Only an episode's last state may stand alone."
    sheet.refuse(~acts & ((stage != steps) | (stage == 0)), blank, "action")
    too_long = f"this episode is longer than the model's horizon, {mdp.horizon}: raise that."
    sheet.refuse(acts & (stage >= mdp.horizon), too_long)
    going = "says that the episode ends, but it goes on: correct it, or number the episodes apart."
    for title, flags in zip(titles[2:], (done, cut), strict=True):
        sheet.refuse(flags & (stage < steps - 1), going, title)

    paid = sheet.numbers("reward", gaps=True)
    sheet.refuse(acts & ~np.isfinite(paid), "is {!r}: write a finite number.", "reward")
    met, played = np.full((count, mdp.horizon + 1), -1), np.full((count, mdp.horizon), -1)
    rewards, taken = np.zeros(played.shape), (episode[acts], stage[acts])
    met[episode, stage] = read_indices(sheet, "state", states)
    played[taken], rewards[taken] = read_indices(sheet, "action", actions, acts)[acts], paid[acts]
    following, last = (episode, np.minimum(stage + 1, mdp.horizon)), acts & (stage == steps - 1)
    over, cut = (np.bincount(episode, flags)[episode] > 0 for flags in (done, cut))
    if "next_state" in sheet.columns:
        given = acts & (sheet.cells("next_state") != "")
        said = read_indices(sheet, "next_state", states, given)
        clash = (
            "is {!r}, but the episode's next row is in another state: is a row lost or misplaced?"
        )
        sheet.refuse(given & (met[following] >= 0) & (met[following] != said), clash, "next_state")
        met[episode[given], stage[given] + 1] = said[given]
    unfinished = last & (steps < mdp.horizon) & (cut | (~over & bool(titles[2])))
    mend = "give its next_state, or blank its action and reward"
    sheet.refuse(unfinished & (met[following] < 0), f"this episode is cut off here: {mend}.")
    ended = last & over & ~cut & (steps < mdp.horizon)
    met[episode[ended], stage[ended] + 1] = -1
    return Transitions(met.astype(np.int32), played.astype(np.int32), rewards)


def _first(sheet: Sheet, titles: Sequence[str]) -> str | None:
    return next((title for title in titles if title in sheet.columns), None)


def _arranged(
    sheet: Sheet,
    label: str | None,
    count: str | None,
    ends: np.ndarray,
    acts: np.ndarray,
    most: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's episode and stage, both from 0."""
    given = None if count is None else sheet.numbers(count)
    if label is not None:
        episode = _numbered(sheet, label)
    elif most == 1:
        episode, given = np.cumsum(acts) - 1, None
    elif given is not None or ends.any():
        begins = (
            np.append(False, ends[:-1] | ~acts[:-1]) & acts
            if given is None
            else given == given.min()
        )
        episode = np.cumsum(np.append(False, begins[1:]))
    else:
        raise InputError(f"{sheet.path} does not say where episodes end: add a column episode.")
    episode = np.maximum(episode, 0)
    order = np.lexsort((np.zeros(len(episode)) if given is None else given, episode))
    stage = np.empty_like(episode)
    stage[order] = np.arange(len(order)) - np.searchsorted(episode[order], episode[order])
    if given is not None:
        first = int(given.min() != 0)
        wrong = given != stage + first
        mend = "count each episode's from 0 or from 1, with none left out or repeated"
        # The first fault in an episode, and not those that follow from it.
        wrong &= stage == stage[wrong].min(initial=len(stage))
        sheet.refuse(wrong, f"is {{}}, which is out of turn: {mend}.", count)
    return episode, stage


def _numbered(sheet: Sheet, title: str) -> np.ndarray:
    """Episodes by their numbers, or by their first rows if some label is no number."""
    names, (places,) = read_names(sheet, title)
    values = np.array(list(map(number, names)))
    if np.isnan(values).any():
        values = np.unique(places, return_index=True)[1]
    return np.asarray(np.argsort(np.argsort(values, kind="stable"))[places])
