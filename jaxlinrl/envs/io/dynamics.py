"""What a table gives a reader: a model that has no features yet."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlinrl._base.feature_forms import OneHot
from jaxlinrl._base.given import RealArray, real_array
from jaxlinrl._base.numerics import is_traced
from jaxlinrl.envs.inputs import per_pair
from jaxlinrl.envs.io.arrays import GivenFeatures, from_arrays
from jaxlinrl.envs.io.unavailable import absorbing, borrowed, find_stand_ins
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.transitions import Dense, Sparse

Names = tuple[str, ...] | None


def with_end(states: tuple[str, ...]) -> tuple[str, ...]:
    """The names, and a new one for the state that is added for episodes to end in."""
    name = "(end)"
    while name in states:
        name = f"({name})"
    return (*states, name)


class Dynamics(NamedTuple):
    """The fields that an `MDP` has too mean the same here."""

    stage_rewards: np.ndarray
    transitions: Dense | Sparse
    initial: RealArray
    horizon: int
    state_names: Names
    action_names: Names
    added_end: bool
    """Whether the last state is not the table's own."""
    stand_ins: np.ndarray = np.zeros(0, int)
    """`[T, S, A]`, once `filled`: the action whose rows each one uses, or −1 if it absorbs."""

    def filled(self, source: str, reported: ArrayLike = True) -> "Dynamics":
        """With unavailable actions filled in. `source` and `reported` are as in `absorbing`."""
        rewards, moves = self.stage_rewards, self.transitions
        states = self.state_names or range(rewards.shape[1])
        stand_ins = find_stand_ins(source, moves.probabilities, rewards, states)
        moves = absorbing(source, moves, stand_ins, states, reported)
        rewards = borrowed(rewards, stand_ins)
        return self._replace(stage_rewards=rewards, transitions=moves, stand_ins=stand_ins)

    def model(self, features: "TableFeatures", reward_noise: ArrayLike, discount: ArrayLike) -> MDP:
        """The model with these features: an array, a function of this object, or None: one-hot."""
        if features is None:
            features = OneHot.of_pairs(*self.stage_rewards.shape[1:])
        elif callable(features):
            features = features(self)
        else:
            features = self._completed("features", features, "d")
        if not isinstance(reward_noise, str) and real_array("reward_noise", reward_noise).ndim:
            reward_noise = self._completed("reward_noise", reward_noise)
        moves, rewards = self.transitions, _once(self.stage_rewards)
        table = moves if isinstance(moves, Sparse) else _once(moves.probabilities)
        mdp = from_arrays(
            *(features, table, rewards, self.horizon, self.initial, reward_noise),
            discount=discount,
            transition_axes="SAS",
            reward_axes="SA",
        )
        states, actions = self.state_names, self.action_names
        return dataclasses.replace(mdp, state_names=states, action_names=actions)

    def _completed(self, name: str, value: object, *more: str) -> RealArray:
        """A user's array, with entries for the added state and for unavailable actions."""
        array, (_, states, actions) = real_array(name, value), self.stage_rewards.shape
        short = self.added_end and array.shape[-2 - len(more) :][:1] == (states - 1,)
        array = per_pair(name, array, (self.horizon, states - short, actions), *more)
        xp = array.__array_namespace__()
        if short:
            array = xp.concatenate([array, xp.zeros_like(array[:, :1])], 1)
        own = np.where(self.stand_ins < 0, np.arange(actions), self.stand_ins)
        return _once(array if is_traced(array) else borrowed(array, own))


TableFeatures = GivenFeatures | Callable[[Dynamics], GivenFeatures] | None


def _once(array: RealArray) -> RealArray:
    return array[0] if len(array) == 1 else array
