"""What computing and storage share: how a group's runs are numbered, and what they give."""

from typing import NamedTuple

import numpy as np

Values = dict[str, np.ndarray]
"""The results of consecutive runs by name, each `[runs, ...]`."""

PROBED = "@"
"""What starts the name of a probe's values, whose first axis after the runs is `episode`."""

RESERVED = ("agent", "zeta", "seed", "episode", "name", "algorithm", "model")
"""Names that results use for other things than variables."""

CHECKED = (
    *("broken", "slack", "mean_slack", "tightness", "allowed"),
    *("first_episode", "first_stage", "broken_episodes", "checked_episodes", "undefined_episodes"),
)
"""The variables that have the dimension `inequality`, where there is one."""


class States(NamedTuple):
    """A range of a group's runs, each as it was after its own number of episodes."""

    runs: range
    points: np.ndarray
    """The report points of the sweep that saved them."""
    leaves: list[np.ndarray]
    """Those of the agents' states and the tallies, stacked, with random keys as their bits."""


class Numbering(NamedTuple):
    """Run (seed·Z + z)·G + g is setting g at the z-th ζ, so more seeds only append runs."""

    members: tuple[int, ...]
    """The G settings' places on the `agent` dimension."""
    zetas: tuple[int, ...]
    """The Z values' places on `zeta`."""
    model: int = 0
    """The place on `model`, if there is such a dimension."""

    def runs(self, seeds: range) -> range:
        """Every run of these seeds."""
        each = len(self.members) * len(self.zetas)
        return range(seeds.start * each, seeds.stop * each)

    def locate(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each run: its seed, z and g."""
        cells, settings = np.divmod(runs, len(self.members))
        return *np.divmod(cells, len(self.zetas)), settings
