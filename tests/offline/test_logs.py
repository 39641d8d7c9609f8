"""Users' own data: arrays, lists and tables, and how well they cover the optimal policy."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import jaxlinrl as jl
from jaxlinrl._base.logged import check_logged, regular
from tests.offline.instances import arrays, ragged
from tests.regressions.tables import table

MDP, SIZES = table("dense"), (3, 5, 3)
LOG = """episode,stage,state,action,reward,next_state,done
0,0,1,2,0.5,3,false
0,1,3,0,0.25,4,true
1,0,0,1,1,2,false
1,1,2,1,0,2,false
1,2,2,0,0.75,0,false
2,0,4,2,0,1,false
"""
READ = [[1, 3, -1, -1], [0, 2, 2, 0], [4, 1, -1, -1]], [[2, 0, -1], [1, 1, 0], [2, -1, -1]]


def assert_same_data(ours, theirs):
    for own, other in zip(regular(ours, SIZES), regular(theirs, SIZES), strict=True):
        np.testing.assert_array_equal(own, other)


def read(tmp_path, text, mdp=MDP):
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    return jl.read_transitions(tmp_path / "log.csv", mdp)


def test_a_table_tells_ends_from_cuts(tmp_path):
    data = read(tmp_path, LOG)
    assert (data.states.tolist(), data.actions.tolist()) == READ
    assert data.rewards.tolist() == [[0.5, 0.25, 0], [1, 0, 0.75], [0, 0, 0]]
    cut = read(tmp_path, LOG.replace("done", "done,truncated").replace("true", "true,true"))
    assert cut.states[0].tolist() == [1, 3, 4, -1]


@given(st.integers(0, 1000), st.sampled_from(["shuffled", "no episode", "no stage", "last row"]))
def test_data_come_back_from_a_table_in_any_usual_form(seed, form):
    data, rows = ragged(MDP, 8, seed), []
    for k, h in zip(*np.nonzero(data.actions >= 0), strict=True):
        following = data.states[k, h + 1]
        rows.append([k, h + 1, *(x[k, h] for x in data), max(following, 0), following < 0])
        if form == "last row" and following >= 0 and (data.actions[k, h + 1 :] < 0).all():
            rows.append([k, h + 2, following, None, None, None, False])
    titles = ["Episode", "t", "state", "action", "reward", "next state", "terminated"]
    frame = pd.DataFrame(rows, columns=titles)
    gone = {"no episode": "Episode", "no stage": "t", "last row": "next state"}.get(form, [])
    frame = frame.sample(frac=1, random_state=seed) if form == "shuffled" else frame
    assert_same_data(jl.read_transitions(frame.drop(columns=gone), MDP), data)


def test_a_models_names_are_read_and_other_columns_noted(tmp_path):
    rows = [("new", "run", "old", 1, 1.0), ("old", "run", "old", 1, 0.5)]
    columns = ["state", "action", "next_state", "probability", "reward"]
    mdp = jl.envs.from_csv(pd.DataFrame(rows, columns=columns), horizon=2)
    with pytest.warns(UserWarning, match="passed over 'user'"):
        data = read(tmp_path, "episode,user,state,action,reward\nb,7,old,run,1\na,7,new,run,1", mdp)
    assert data.states.tolist() == [[1, -1, -1], [0, -1, -1]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1,1,2,1", "1,1,7,1", "row 5: state '7' is not in the model"),
        ("1,1,2,1", "1,1,2,3", "row 5: action '3' is not in the model"),
        ("0,1,false", "0,9,false", "row 7: next_state '9' is not in the model"),
        ("1,1,2,1,0", "1,1,2,1,", "row 5: reward is ''"),
        ("1,1,2,1", "1,1,2,", "row 5: action is blank"),
        ("1,1,2,1", "1,1,3,1", "row 4: next_state is '2', but the episode's next row"),
        ("1,2,2,0", "1,3,2,0", "row 6: stage is 3, which is out of turn"),
        ("3,false", "3,true", "row 2: done says that the episode ends"),
        ("2,0,4,2,0,1", "1,3,0,2,0,1", "row 7: this episode is longer than the model's horizon"),
        ("0,1,false", "0,,false", "row 7: this episode is cut off here"),
        ("reward", "pay", "the header lacks reward"),
    ],
)
def test_a_bad_table_has_its_row_named(tmp_path, old, new, message):
    with pytest.raises(jl.InputError, match=message):
        read(tmp_path, LOG.replace(old, new))


def test_a_table_must_say_where_episodes_end(tmp_path):
    with pytest.raises(jl.InputError, match="add a column episode"):
        read(tmp_path, "state,action,reward\n0,0,1\n1,1,0\n")


def test_lists_frames_and_nan_say_the_same_as_padding():
    rewards = [[0.5, 0.25], [1, 0, 0.75], [0]]
    padded = jl.Transitions(*map(np.array, READ), np.array([[0.5, 0.25, 9], rewards[1], [0, 9, 9]]))
    lists = [[[x for x in row if x >= 0] for row in rows] for rows in READ]
    assert_same_data(jl.Transitions(*lists, rewards), padded)
    frames = (pd.DataFrame(map(pd.Series, rows)) for rows in (*lists, rewards))
    assert_same_data(jl.Transitions(*frames), padded)
    assert type(jax.tree.map(lambda x: x, padded)) is jl.Transitions


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("states", (1, 2), 5, r"In row 1 of the data, states\[1, 2\] is 5, but .* 0 to 4"),
        ("actions", (2, 0), 3, r"In row 2 .* actions are 0 to 2"),
        ("actions", (0, 1), 0.5, r"actions\[0, 1\] is 0.5"),
        ("actions", (2, 0), -1, "that episode is empty"),
        ("actions", (1, 1), -1, "its episode goes on"),
        ("states", (1, 1), np.nan, "its episode goes on"),
        ("rewards", (1, 2), np.inf, r"rewards\[1, 2\] is inf"),
    ],
)
def test_bad_arrays_have_their_row_named(name, place, value, message):
    data = jl.Transitions(*(np.array(each, float) for each in READ), np.zeros((3, 3)))
    getattr(data, name)[place] = value
    with pytest.raises(jl.InputError, match=message):
        jl.fit(jl.agents.PEVI(), MDP, data)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(4, 4), (4, 3), (5, 3)], r"They are \[4, 4\], \[4, 3\] and \[5, 3\]"),
        ([(4, 5), (4, 4), (4, 4)], r"must be \[n, 4\]"),
        ([(0, 4), (0, 3), (0, 3)], "n ≥ 1"),
        ([(4, 3), (4, 2), (4, 2)], "has 2 steps, but the model's horizon is 3"),
        ([(2, 4, 4), (2, 4, 3), (2, 4, 3)], "jax.vmap"),
    ],
)
def test_bad_shapes_are_refused(shapes, message):
    with pytest.raises(jl.InputError, match=message):
        check_logged(jl.Transitions(*map(np.zeros, shapes)), SIZES)


@pytest.mark.parametrize("kind", ["few states", "few groups", "blocks", "dense"])
def test_coverage_is_the_largest_ratio_of_second_moments(kind, x64):
    mdp = table(kind)
    data, features = ragged(mdp, 600), np.asarray(mdp.features)
    (chances, _, moves), best = arrays(mdp), np.asarray(jl.solve(mdp).q).argmax(2)
    ratios, widths, every = [], 0, np.arange(mdp.states)
    for h in range(3):
        taken = data.actions[:, h] >= 0
        met = features[h, data.states[taken, h], data.actions[taken, h]]
        used = met.any(0)
        met, optimal = met[:, used], features[h, every, best[h]][:, used]
        ratios.append(linalg.eigh(optimal.T * chances @ optimal, met.T @ met / 600)[0][-1])
        inverse = np.linalg.inv(met.T @ met + 0.5 * np.eye(used.sum()))
        widths += chances @ np.sqrt(((optimal @ inverse) * optimal).sum(1))
        chances = chances @ moves[h, every, best[h]]
    found = jl.analysis.coverage(mdp, data, 0.5)
    np.testing.assert_allclose(found.per_stage, ratios)
    assert (found.concentrability, found.widths) == pytest.approx((max(ratios), widths))


def test_coverage_is_infinite_off_the_datas_span_and_free_of_ties(x64):
    arms = jl.envs.from_arrays([[1, 0], [0.6, 0.8], [0, 0.5]], rewards=[0.1, 0.9, 0.9])

    def found(*pulls):
        data = jl.Transitions([[0]] * len(pulls), [[a] for a in pulls], [[0.0]] * len(pulls))
        return jl.analysis.coverage(arms, data)

    assert found(0).concentrability == np.inf
    assert found(0).widths == pytest.approx((0.36 / 2 + 0.64) ** 0.5)
    assert (found(2, 2).concentrability, found(1).concentrability) == pytest.approx((1, 1))
