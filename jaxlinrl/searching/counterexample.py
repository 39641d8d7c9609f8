"""What a search for a break of an inequality found, and the same as code to paste."""

import dataclasses

import numpy as np

from jaxlinrl.envs import MDP
from jaxlinrl.report.breaking import breaks, first_in_words, share_in_words
from jaxlinrl.searching.found import Found

_MOST_PRINTED = 400


@dataclasses.dataclass(frozen=True, eq=False)
class Counterexample(Found):
    """What `search` gives with `breaks`. `str` of it has the verdict, and the model as code.

    Attributes:
        model: The MDP, which has been shrunk unless nothing broke.
        data: What `verify` gives for it on fresh seeds.
        vector: `[size]`, the place of `original` in the space.
        scores: `[generations]`, each generation's median of arctan(−slack), with π more for a
            break.
        agents: The one of `data`, as `agent`, with a number for each value that followed ζ.
        of: Unused, as what was maximised is the break.
        original: The model before it was shrunk: `space(vector, zeta)`.
        episodes: How many episodes `data` has, which is about as few as the break needs.

    Examples:
        A false claim: no reward is above 0.9. The least model that refutes it has one arm.

        >>> def modest(step):
        ...     return 0.9 - step.episode.rewards
        >>> space = jl.envs.LinearSpace(states=1, actions=2, horizon=1, dim=1)
        >>> found = jl.search(jl.agents.Uniform(), space, zeta=0.0, episodes=5, breaks=modest)
        >>> found.confirmed, found.episodes, found.model.rewards.tolist()
        (True, 1, [[[1.0]]])
    """

    original: MDP

    @property
    def episodes(self) -> int:
        """How many episodes `data` has."""
        return int(self.data["episode"][-1])

    @property
    def confirmed(self) -> bool:
        """Whether more of the fresh seeds break it than its δ allows, by the whole 95% interval."""
        return bool(breaks(self.data)["verdict"][0] == "refuted")

    def __str__(self) -> str:
        (row,) = breaks(self.data).to_dict("records")
        verdict = "Counterexample to" if self.confirmed else "No counterexample was confirmed for"
        lines = [
            f"{verdict} {row['inequality']}: on {row['runs']:,} fresh seeds of {self.episodes:,} "
            f"episodes it breaks in {share_in_words(row)} of runs, where "
            f"{100 * row['allowed']:.3g}% may. The least slack is {row['slack']:.4g}."
        ]
        if row["not_ok"]:
            lines += [f"Left out as not ok: {row['not_ok']:,} seeds ({row['why_not_ok']})."]
        if row["broken"]:
            lines += [f"The first break is at {first_in_words(row)}."]
        if not self.confirmed:
            return "\n".join(lines)
        lines += [f"Found as {self.original}, and shrunk to {self.model}.", ""]
        return "\n".join([*lines, _as_code(self.model)])


def _literal(array: object) -> str:
    values = np.asarray(array, float).round(12) + 0.0
    if values.ndim > 2 and values[0].size > 8:
        return "[\n" + "".join(f"        {row.tolist()},\n" for row in values) + "    ]"
    return str(values.tolist())


def _as_code(mdp: MDP) -> str:
    """Python that makes the model, unless it is too large to read."""
    if mdp.horizon * mdp.states * mdp.actions * (mdp.states + mdp.dim) > _MOST_PRINTED:
        return "It is too large to print. Keep it with envs.save_model."
    noise = 0.0 if mdp.reward_noise is None else mdp.reward_noise
    tables = {
        "features": (mdp.features, "[S, A, d]"),
        "transitions": (mdp.dense_transitions(), "[S, A, S]"),
        "rewards": (mdp.rewards, "[S, A]"),
    }
    lines = ["model = jl.envs.from_arrays("]
    for name, (table, axes) in tables.items():
        same = (np.asarray(table) == np.asarray(table)[:1]).all()
        note = axes if same else axes.replace("[", "[H, ")
        lines += [f"    {name}={_literal(np.asarray(table)[0] if same else table)},  # {note}"]
    lines += [f"    horizon={mdp.horizon},", f"    initial={_literal(mdp.initial)},"]
    lines += [f"    reward_noise={_literal(noise)},"] * bool(np.any(noise))
    lines += ['    transition_axes="SAS",', '    reward_axes="SA",', ")"]
    for name in ("prizes", "published_range"):
        if (value := getattr(mdp, name)) is not None:
            lines += [f"model = dataclasses.replace(model, {name}=np.array({_literal(value)}))"]
    return "\n".join(lines)
