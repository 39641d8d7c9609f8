"""Compact forms are found by every reader, and stand for the same model as dense arrays."""

import dataclasses
import io
import re
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest

from jaxlinrl import InputError, analysis, envs
from jaxlinrl._base.faults import Fault
from jaxlinrl._base.feature_forms import Blocks, OneHot
from jaxlinrl.config.catalog import make_model
from jaxlinrl.envs.checks import check_model, faults_of
from jaxlinrl.envs.io import toolbox
from jaxlinrl.envs.transitions import Dense, Sparse
from tests.envs.models import assert_same_model, draw, long_ring, tables

S, A, H = 20, 2, 3
FORMS = {"one-hot": OneHot, "groups": OneHot, "blocks": Blocks}


def arrays(kind="one-hot", seed=0, stages=(), states=S, width=3):
    random = np.random.default_rng(seed)
    shape = (*stages, states, A)
    moves = np.zeros((*shape, states))
    places = np.argsort(random.random(moves.shape))[..., :width]
    np.put_along_axis(moves, places, random.dirichlet(np.ones(width), shape), -1)
    rows = random.uniform(-0.7, 0.7, (*shape, 1, 2)) * np.eye(A)[..., None]
    groups = envs.aggregated_features(np.arange(states) % 3, A)
    features = {
        "one-hot": envs.one_hot_features(states, A),
        "groups": groups * (np.arange(states) > 0)[:, None, None],
        "blocks": rows.reshape(*shape, -1),
    }
    return features[kind], moves, random.random(shape)


def dense(mdp):
    """The same model without forms."""
    features, moves, _ = tables(mdp)
    features, moves = features[: mdp.stage_features.shape[0]], moves[: len(mdp.transitions[0])]
    with jax.enable_x64(True):
        features, moves = jax.device_put((features, moves))
    return dataclasses.replace(mdp, stage_features=features, transitions=Dense(moves))


def saved(mdp):
    envs.save_model(mdp, stream := io.BytesIO())
    return io.BytesIO(stream.getvalue())


def as_table(moves, rewards):
    """Gymnasium's form of pymdptoolbox's sparse matrices."""
    table = {s: {a: [] for a in range(len(moves))} for s in range(len(rewards))}
    for a, matrix in enumerate(moves):
        for (s, following), chance in matrix.todok().items():
            table[s][a].append((chance, following, rewards[s, a], False))
    return table


def as_frame(moves, rewards):
    rows = [
        (s, a, following, chance, reward)
        for s, actions in as_table(moves, rewards).items()
        for a, outcomes in actions.items()
        for chance, following, reward, _ in outcomes
    ]
    return pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "reward"])


@pytest.mark.parametrize("stages", [(), (H,)])
@pytest.mark.parametrize("kind", FORMS)
def test_forms_are_written_out_and_saved_as_the_arrays_that_were_given(kind, stages):
    given = arrays(kind, 1, stages)
    mdp = envs.from_arrays(*given, H, np.eye(S)[0])
    assert (type(mdp.stage_features), type(mdp.transitions)) == (FORMS[kind], Sparse)
    for ours, array in zip(
        (mdp.features, mdp.dense_transitions(), mdp.rewards), given, strict=True
    ):
        assert ours.dtype == np.float64
        np.testing.assert_array_equal(ours, np.broadcast_to(array, (H, *ours.shape[1:])))
    for model in (mdp, dense(mdp)):
        assert_same_model(envs.load_model(saved(model)), mdp)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "stages"),
    [
        ("one-hot", ()),
        ("blocks", (H,)),
        pytest.param("one-hot", (H,), marks=pytest.mark.exhaustive),
        pytest.param("blocks", (), marks=pytest.mark.exhaustive),
        pytest.param("groups", (), marks=pytest.mark.exhaustive),
        pytest.param("groups", (H,), marks=pytest.mark.exhaustive),
    ],
)
def test_forms_equal_their_arrays_in_planning_perturbing_and_saving(kind, stages, x64):
    for seed in range(4):
        forms = envs.from_arrays(*arrays(kind, seed, stages), H, np.eye(S)[0])
        plain = dense(forms)
        for width in (3, 4, 5):
            if width > 3:
                forms, plain = (draw(envs.Perturbed(x), 0.3, seed + width) for x in (forms, plain))
            assert forms.transitions.successors.shape[-1] == width
            for ours, theirs in zip(envs.solve(forms), envs.solve(plain), strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-14)
            for ours, theirs in zip(tables(forms), tables(plain), strict=True):
                np.testing.assert_array_equal(ours, theirs)
            assert_same_model(envs.load_model(saved(forms)), forms)


@pytest.mark.parametrize(
    ("states", "width", "form"), [(16, 1, Dense), (17, 4, Sparse), (20, 5, Sparse), (20, 6, Dense)]
)
def test_transitions_are_listed_past_16_states_if_lists_are_short(states, width, form):
    assert type(envs.from_arrays(*arrays(states=states, width=width), H).transitions) is form


def test_every_way_in_finds_the_forms(tmp_path):
    features, moves, rewards = arrays("blocks")
    mdp = envs.from_arrays(features, moves, rewards, H)
    np.savez(tmp_path / "own.npz", features=features, transitions=moves, rewards=rewards, horizon=H)
    assert_same_model(envs.load_model(tmp_path / "own.npz"), mdp)
    assert_same_model(envs.from_toolbox(moves.swapaxes(0, 1), rewards, H, features), mdp)
    assert_same_model(envs.with_features(envs.from_arrays(*arrays(), H), features), mdp)
    assert type(envs.from_factors(features, moves, np.eye(S), rewards, H).stage_features) is Blocks
    assert type(envs.from_arrays(np.eye(3), rewards=[0, 1, 0]).stage_features) is OneHot
    grouped = make_model(str(tmp_path / "own.npz"), {"features": "aggregated", "groups": 4})
    expected = envs.aggregated_features(np.arange(S) // 5, A)
    assert_same_model(grouped, envs.with_features(mdp, expected))
    traced = jax.jit(lambda paid: envs.from_arrays(features, moves, paid, H))(rewards)
    assert_same_model(traced, mdp, atol=1e-7)


@pytest.mark.parametrize("size", [6, 17])
def test_riverswim_and_deepsea_are_built_in_their_forms(size):
    river, sea = draw(envs.RiverSwim(size, 3)), draw(envs.DeepSea(size))
    for mdp in (river, sea, draw(envs.RiverSwim(size, 3), 0.2), draw(envs.DeepSea(size), 0.2)):
        check_model(mdp)
        assert type(mdp.transitions) is (Sparse if size > 16 else Dense)
        np.testing.assert_array_equal(tables(mdp)[0][0], envs.one_hot_features(size, 2))
    left, right = tables(river)[1][0].swapaxes(0, 1)
    np.testing.assert_array_equal(left.argmax(1), np.maximum(np.arange(size) - 1, 0))
    assert right[0, :2].tolist() == right[-1, -2:].tolist() == [0.4, 0.6]
    assert right[2, 1:4].tolist() == [0.05, 0.6, 0.35]


@pytest.mark.slow
def test_a_large_table_is_never_written_out(tmp_path):
    moves, rewards = long_ring(10_000)
    table, start = as_table(moves, rewards), np.full(10_000, 1e-4)
    as_frame(moves, rewards).to_csv(path := tmp_path / "ring.csv", index=False)
    by_transition = [(matrix > 0).multiply(rewards[:, [a]]) for a, matrix in enumerate(moves)]
    tracemalloc.start()
    try:
        mdp = envs.from_toolbox(moves, rewards, H)
        assert_same_model(envs.from_toolbox(moves, by_transition, H), mdp)
        assert_same_model(envs.from_gymnasium(table, H, initial=start), mdp)
        assert_same_model(envs.load_model(saved(mdp)), mdp)
        report = analysis.describe(mdp)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000**2
    assert (report.misspecification.zeta.upper, report.bellman_error.upper) == (0, 0)
    grouped = make_model(str(path), {"horizon": H, "features": "aggregated", "groups": 5000})
    assert (grouped.dim, grouped.stage_features.distinct) == (20_000, False)
    np.testing.assert_array_equal(envs.solve(grouped).q, envs.solve(mdp).q)
    with pytest.raises(InputError, match=r"features, written out, would need 38\.4 GB"):
        _ = mdp.features


@pytest.mark.slow
def test_716_states_and_25_actions_may_have_dense_rows():
    mdp = envs.from_toolbox(np.full((25, 716, 716), 1 / 716), np.zeros(716), H)
    assert (mdp.dim, type(mdp.transitions)) == (17_900, Dense)


def test_listed_matrices_fill_in_and_refuse_as_dense_ones_do(monkeypatch):
    monkeypatch.setattr(toolbox, "_MOST_WRITTEN_OUT", 0)
    moves, rewards = long_ring(S)
    moves, rewards[3], rewards[5, 0] = [matrix.tolil() for matrix in moves], 0, -np.inf
    for matrix in moves:
        matrix[3] = 0
    moves[1][7] = 0

    def outcome(matrices):
        with pytest.warns(UserWarning, match="lack an action|absorb") as notes:
            mdp = envs.from_toolbox(matrices, rewards, H, discount=0.9)
        return mdp, [str(note.message) for note in notes]

    (ours, said), (theirs, expected) = outcome(moves), outcome([x.toarray() for x in moves])
    assert_same_model(ours, theirs)
    assert said == expected
    moves, rewards = long_ring(S, slip=-0.25)
    for matrices in (moves, [matrix.toarray() for matrix in moves]):
        with pytest.raises(InputError, match=re.escape("transitions[0, 0, 19] is -0.25")):
            envs.from_toolbox(matrices, rewards, H)


@pytest.mark.parametrize(
    ("kind", "field", "change", "message"),
    [
        ("one-hot", "stage_features", lambda x: x + 2, r"feature_index\[19, 1\] is 41"),
        ("blocks", "stage_features", lambda x: x * 9, "has norm"),
        ("blocks", "stage_features", lambda x: x.at[0, 4, 1, 0].set(np.nan), r"\[4, 1, 2\] is nan"),
        ("groups", "transitions", lambda x: x[..., ::-1], "above the next"),
        ("groups", "transitions", lambda x: x + 1, "is 20: use a state"),
        ("groups", "transitions", lambda x: x[..., :2], "not a distribution"),
    ],
)
def test_a_broken_form_is_refused_and_not_sound(kind, field, change, message, x64):
    mdp = envs.from_arrays(*arrays(kind), H)
    broken = dataclasses.replace(mdp, **{field: jax.tree.map(change, getattr(mdp, field))})
    with pytest.raises(InputError, match=message):
        check_model(broken)
    assert not faults_of(mdp)
    assert int(faults_of(broken)) & (
        Fault.feature_norm if "norm" in message else Fault.invalid_model
    )


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("feature_index", lambda x: x.astype(np.int64) + 2**32, "whole numbers from 0 to 40"),
        ("feature_index", lambda x: x / 1, "must hold whole numbers"),
        ("feature_index", np.ravel, r"must have shape \[S, A\]"),
        ("feature_index", lambda x: x[:5], "must have shape .* to match 5 states"),
        ("dim", None, "feature_index and dim go together"),
        ("dim", lambda _: 0, "dim must be"),
        ("features", lambda _: np.ones((S, A, 1)), "both features and feature_index"),
        ("successors", None, "go together"),
        ("successors", lambda x: -x, "whole numbers from 0 to 19"),
        ("successors", lambda x: x[..., ::-1], "sort the list"),
        ("probabilities", lambda x: x[..., :2], "differ in shape"),
        ("probabilities", lambda x: x / 2, "sums to 0.5"),
        ("probabilities", lambda x: x.astype(str), "must hold real numbers"),
    ],
)
def test_damaged_forms_in_a_file_are_refused(name, change, message):
    held = dict(np.load(saved(envs.from_arrays(*arrays(), H))))
    before = held.pop(name, None)
    np.savez(stream := io.BytesIO(), **held, **({name: change(before)} if change else {}))
    with pytest.raises(InputError, match=message):
        envs.load_model(stream)


@pytest.mark.slow
@pytest.mark.parametrize("kind", FORMS)
def test_the_analysis_finds_the_same_in_forms_and_arrays(kind, x64):
    mdp = envs.from_arrays(*arrays(kind), H, np.eye(S)[0])

    def figures(model):
        report = analysis.describe(model)
        fits = *report.misspecification, *report.policy_errors.values()
        spans, ends = report.unisoft, (report.value, report.gap, report.bellman_error.upper)
        ranks = spans.ranks, spans.optimal_ranks, [spans.eigenvalue, spans.unique]
        return np.concatenate([*fits, ends, *ranks, report.approximant.residuals[-1:]])

    np.testing.assert_allclose(figures(mdp), figures(dense(mdp)), atol=1e-7)
    low_rank = (envs.low_rank_features(model, 4) for model in (mdp, dense(mdp)))
    np.testing.assert_array_equal(*low_rank)
