"""Models: the MDP type, exact planning, families, and readers for users' own problems."""

from jaxlinrl.envs.arrays import from_arrays, from_factors, with_features
from jaxlinrl.envs.bandits import LinearBandit, RareContextBandit
from jaxlinrl.envs.chains import Chain, SignChain, TwinChains
from jaxlinrl.envs.csv_models import from_csv
from jaxlinrl.envs.features import (
    aggregated_features,
    low_rank_features,
    normalize_features,
    one_hot_features,
    rescale_rewards,
)
from jaxlinrl.envs.gym import from_gymnasium
from jaxlinrl.envs.lower_bounds import LowerBoundMDP, NeedleBandit, UnitBallBandit
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.npz import load_model, save_model
from jaxlinrl.envs.perturbed import Perturbed
from jaxlinrl.envs.planning import Solution, solve
from jaxlinrl.envs.random_linear import RandomLinear
from jaxlinrl.envs.tabular import DeepSea, RiverSwim
from jaxlinrl.envs.unisoft import UniSoftPair

__all__ = [
    "MDP",
    "Chain",
    "DeepSea",
    "LinearBandit",
    "LowerBoundMDP",
    "NeedleBandit",
    "Perturbed",
    "RandomLinear",
    "RareContextBandit",
    "RiverSwim",
    "SignChain",
    "Solution",
    "TwinChains",
    "UniSoftPair",
    "UnitBallBandit",
    "aggregated_features",
    "from_arrays",
    "from_csv",
    "from_factors",
    "from_gymnasium",
    "load_model",
    "low_rank_features",
    "normalize_features",
    "one_hot_features",
    "rescale_rewards",
    "save_model",
    "solve",
    "with_features",
]
