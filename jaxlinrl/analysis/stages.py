"""A model as the analysis sees it: stage by stage, on its reachable state-actions."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxlinrl._base.errors import InputError
from jaxlinrl._base.feature_forms import Blocks, Features, OneHot
from jaxlinrl._base.host import check_model_size
from jaxlinrl._base.numerics import is_traced
from jaxlinrl.analysis.fits import Bounds, Clock, Fit, Matrix, Rows, fit_maximum, fit_rows
from jaxlinrl.envs.checks import check_model
from jaxlinrl.envs.matrices import stage_factors, stage_of, stored_stages
from jaxlinrl.envs.mdp import MDP
from jaxlinrl.envs.planning import reachable, solve
from jaxlinrl.envs.structure import entries

DEFAULT_SECONDS = 60.0

# Rough speeds of the work that no time limit can cut short.
_SVD_PRODUCTS_PER_SECOND = 5e8
_FITTED_ENTRIES_PER_SECOND = 3e7
_STAGES_PER_SECOND = 500


class Span(NamedTuple):
    """A feature matrix `[n, d]` as basis·diag(sizes)·directions, less its null space."""

    basis: Matrix
    """`[n, k]`, orthonormal columns."""
    sizes: np.ndarray
    """`[k]`, positive."""
    directions: Matrix
    """`[k, d]`, orthonormal rows."""

    @classmethod
    def of(cls, features: Matrix, tolerance: float, width: int) -> "Span":
        """The decomposition. Each row of sparse features is within one block of `width` columns."""
        if isinstance(features, np.ndarray):
            basis, sizes, directions = np.linalg.svd(features, full_matrices=False)
            rank = int((sizes > tolerance * sizes[0]).sum())
            return cls(basis[:, :rank], sizes[:rank], directions[:rank])
        if width > 1:
            return cls._of_blocks(sparse.csr_array(features), tolerance, width)
        sizes = np.sqrt(features.power(2).sum(0))
        kept = np.flatnonzero(sizes > tolerance * sizes.max())
        basis = sparse.csr_array(features[:, kept].multiply(1 / sizes[kept]))
        return cls(basis, sizes[kept], sparse.eye_array(len(sizes), format="csr")[kept])

    @classmethod
    def _of_blocks(cls, features: sparse.csr_array, tolerance: float, width: int) -> "Span":
        blocks = np.zeros(features.shape[0], int)
        rows, columns = features.nonzero()
        blocks[rows] = columns // width
        parts = [
            np.linalg.svd(features[blocks == n][:, start : start + width].toarray(), False)
            for n, start in enumerate(range(0, features.shape[1], width))
        ]
        bases, each, turns = zip(*parts, strict=True)
        sizes, places = np.concatenate(each), np.argsort(np.argsort(blocks, kind="stable"))
        kept = np.argsort(-sizes)[: (sizes > tolerance * sizes.max()).sum()]
        basis, directions = (
            sparse.block_diag(list(map(sparse.coo_array, x)), "csr") for x in (bases, turns)
        )
        return cls(basis[places][:, kept], sizes[kept], directions[kept])


class Stage:
    """One stage. Stages that are alike, reachable states included, share one object."""

    def __init__(self, model: "Model", index: int) -> None:
        self.model, self.index = model, index
        self.states = np.flatnonzero(model.reached[index])
        actions = model.mdp.actions
        self.pairs = (self.states[:, None] * actions + np.arange(actions)).ravel()
        self.rewards = stage_of(model.mdp.stage_rewards, index).ravel()[self.pairs]
        self.span_key = index % len(model.features), self.states.tobytes()
        self.width = model.widths[self.span_key[0]]
        self._transition_error: Bounds | None = None
        self._reward_fit: Fit | None = None

    @property
    def features(self) -> Matrix:
        """`[n, d]`, sparse if each row is within one block of `width` columns."""
        return self.model.features[self.span_key[0]][self.pairs]

    @property
    def span(self) -> Span:
        """The span of the features, which stages with the same features and states share."""
        if self.span_key not in self.model.spans:
            span = Span.of(self.features, self.model.rank_tolerance, self.width)
            self.model.spans[self.span_key] = span
        return self.model.spans[self.span_key]

    @functools.cached_property
    def transitions(self) -> Rows:
        """`[n, S]` transition probabilities."""
        left, right, rest = self.model.factors(self.index % self.model.stored_transitions)
        return Rows(left[self.pairs], right, rest[self.pairs])

    def backup(self, values: np.ndarray) -> np.ndarray:
        """`[n]`: r + P·values."""
        return np.asarray(self.rewards + self.transitions.times(values))

    def on_all_states(self, values: np.ndarray) -> np.ndarray:
        """Values of the reachable states as `[S]`, with 0 for the rest."""
        padded = np.zeros(self.model.mdp.states)
        padded[self.states] = values
        return padded

    def greedy_values(self, weights: np.ndarray) -> np.ndarray:
        """`[S]`: V for the Q that has these weights in the basis."""
        return self.on_all_states((self.span.basis @ weights).reshape(len(self.states), -1).max(1))

    def fit(self, target: np.ndarray, clock: Clock) -> Fit:
        """The best linear fit of `[n]` values."""
        return fit_maximum(self.span.basis, target, self.model.tolerance, clock)

    def reward_fit(self, clock: Clock) -> Fit:
        """The best linear fit of the rewards."""
        if self._reward_fit is None:
            self._reward_fit = self.fit(self.rewards, clock)
        return self._reward_fit

    def row_error(self, rows: Rows, clock: Clock) -> Bounds:
        """How far, in L1, rows of probabilities are from linear."""
        return fit_rows(self.span.basis, rows, self.model.tolerance, clock)

    def transition_error(self, clock: Clock) -> Bounds:
        """The L1 error of the transitions of this stage, or of one that includes it."""
        widest = self.model.widest(self, self.model.mdp.horizon - 1)
        if widest._transition_error is None:
            widest._transition_error = widest.row_error(widest.transitions, clock)
        return widest._transition_error


class Model:
    """A concrete model with its optimal values and stages."""

    def __init__(self, mdp: MDP) -> None:
        check_model(mdp)
        if is_traced(mdp):
            raise InputError("The analysis needs a concrete model: call it outside jit and vmap.")
        leaves = jax.tree.leaves((mdp.stage_features, mdp.stage_rewards))
        wide = next(x.dtype for x in leaves if x.dtype.kind == "f") == np.float64
        self.mdp = mdp
        self.tolerance, self.rank_tolerance = (1e-9, 1e-10) if wide else (1e-5, 1e-6)
        with jax.enable_x64(wide):
            self.q, self.v, self.gap = (np.asarray(part, np.float64) for part in solve(mdp))
            self.reached = np.asarray(_reachable(mdp))
        self.factors = functools.cache(functools.partial(stage_factors, mdp.transitions))
        self.features, self.widths = zip(*_matrices(mdp.stage_features), strict=True)
        self.stored_transitions = stored_stages(mdp.transitions)
        self.stationary = (
            len(self.features) == len(mdp.stage_rewards) == self.stored_transitions == 1
        )
        self.spans: dict[tuple[int, bytes], Span] = {}
        self.widest = functools.cache(self._widest)
        alike: dict[bytes | int, Stage] = {}
        self.stages: list[Stage] = []
        for index, states in enumerate(self.reached):
            key = states.tobytes() if self.stationary else index
            if key not in alike:
                alike[key] = Stage(self, index)
            self.stages.append(alike[key])

    def optimal_actions(self) -> np.ndarray:
        """`[H, S, A]`: whether the action ties with the best."""
        v = self.v[..., None]
        return self.q >= v - self.tolerance * np.maximum(1, np.abs(v))

    def check_cost(self, clock: Clock) -> "Model":
        """This model, if least squares at every stage fits in the time and memory allowed."""
        shapes = {stage.span_key: (len(stage.pairs), stage.width) for stage in self.stages}
        numbers = sum(rows * dim for rows, dim in shapes.values())
        check_model_size("The spans of these features", numbers, "Use fewer features")
        products = sum(rows * dim * (min(rows, dim) + 50) for rows, dim in shapes.values())
        fitted = sum(rows * (dim + 50) for rows, dim in (shapes[s.span_key] for s in self.stages))
        needed = (
            products / _SVD_PRODUCTS_PER_SECOND
            + fitted / _FITTED_ENTRIES_PER_SECOND
            + len(self.stages) / _STAGES_PER_SECOND
        )
        if needed > max(clock.left, 1):
            raise InputError(
                f"Fitting these features would take about {needed:,.0f} s: allow more seconds."
            )
        return self

    def _widest(self, stage: Stage, last: int) -> Stage:
        """The stage before `last` with the most state-actions that has all of this one's.

        Its errors bound this one's, so it is the only one that needs measuring.
        """
        if not self.stationary:
            return stage
        holding = np.flatnonzero(self.reached[:last, stage.states].all(1))
        return self.stages[int(holding[self.reached[holding].sum(1).argmax()])]


_reachable = jax.jit(reachable)


def _matrices(features: Features) -> Iterator[tuple[Matrix, int]]:
    """Each stored stage's `[S·A, d]`, and the width of the blocks that its rows are within."""
    stages, states, actions, dim = features.shape
    for stage in range(stages):
        if isinstance(features, OneHot | Blocks):
            places, values = entries(jax.tree.map(lambda x, h=stage: np.asarray(x)[h], features))
            index = np.divmod(places, dim)
            rows = sparse.csr_array((values.astype(float), index), (states * actions, dim))
            yield rows, 1 if np.diff(rows.indptr).max() <= 1 else dim // actions
        else:
            rows = stage_of(features, stage).reshape(-1, dim)
            single = np.count_nonzero(rows, axis=1).max() <= 1
            yield (sparse.csr_array(rows), 1) if single else (rows, dim)


def prepare(mdp: MDP, seconds: float) -> tuple[Model, Clock]:
    """The model and the clock with which each public function starts."""
    model, clock = Model(mdp), Clock(seconds)
    return model.check_cost(clock), clock
