"""Tables in other tools' forms: other headers, endings, several models, rewards apart."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from jaxlinrl import InputError, envs
from jaxlinrl.config.catalog import make_model
from tests.envs.models import assert_same_model, first_values, tables

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HEADER = "state,action,next_state,probability,reward"
BASE = f"{HEADER} a,stay,a,1,0.25 a,go,b,1,0 b,stay,b,1,1 b,go,a,1,0"
UNPAID = re.sub(r",[^, ]*( |$)", r"\1", BASE)
TWO_MODELS = f"{HEADER},idoutcome a,go,a,1,0.75,10 a,go,a,1,0.25,2"


@pytest.fixture
def write(tmp_path):
    def write(name, rows):
        (tmp_path / name).write_text(rows.replace(" ", "\n"))
        return str(tmp_path / name)

    return write


@pytest.fixture
def read(write):
    def read(moves=BASE, horizon=4, **options):
        for name in options.keys() & {"features", "rewards"}:
            options[name] = write(f"{name}.csv", options[name])
        return envs.from_csv(write("moves.csv", moves), horizon=horizon, **options)

    return read


def test_craam_headers_are_read_unless_ours_are_there_too(read):
    craam = BASE.replace("state,action,next_state", '"idstatefrom","idaction","idstateto"')
    assert_same_model(read(craam), read())
    with pytest.warns(UserWarning, match="remarks in 'idaction'"):
        assert read(f"{HEADER},idaction a,go,a,1,0,walk").action_names == ("go",)


@pytest.mark.parametrize(
    ("title", "yes", "no"),
    [
        ("done", "True", "False"),
        ("Terminal", "1.0", "0"),
        ("terminated", "yes", ""),
        ("is_terminal", "true", "false"),
    ],
)
@pytest.mark.parametrize("target", ["b", ""])
def test_an_episode_ends_where_a_column_says(read, title, yes, no, target):
    rows = f"a,stay,a,1,0.25,{no} a,go,{target},1,1,{yes} b,stay,b,1,1,{no} b,go,a,1,0,{no}"
    features = "state,action,done a,stay,0.1 a,go,0.2 b,stay,0.3 b,go,0.4"
    mdp = read(f"{HEADER},{title} {rows}", features=features)
    assert (mdp.state_names, first_values(mdp)) == (("a", "b", "(end)"), [1.75, 4, 0])
    assert mdp.initial.tolist() == [[0.5, 0.5, 0]]
    assert tables(mdp)[0][0, ..., 0].tolist() == [[0.2, 0.1], [0.4, 0.3], [0, 0]]


def test_no_state_is_added_where_episodes_end_in_an_idle_one(read):
    mdp = read(f"{HEADER},done a,go,goal,0.5,1,1 a,go,a,0.5,0,0", horizon=2)
    assert (mdp.state_names, first_values(mdp)) == (("a", "goal"), [0.75, 0])


@pytest.mark.parametrize("one", ["1.0", "1.00", '"1,0"'])
def test_numbers_as_names_are_compared_as_numbers(read, one):
    moves = f"{HEADER} 0,0,0.0,1,0.25 0,{one},{one},1,0 1,0,{one},1,1 1,1,0.0,1,0"
    mdp = read(moves, initial=1.0, features=f"state,action,x 0.0,0,0 0,1,0 1,0,0 {one},1,1")
    assert (mdp.state_names, first_values(mdp)) == (("0", "1"), [3, 4])
    assert (mdp.initial.tolist(), tables(mdp)[0][0, 1, 1, 0]) == ([[0, 1]], 1)


@pytest.mark.parametrize(("a", "b"), [("X", "x"), ("1.1", "1.10"), ("01", "1")])
def test_names_that_look_alike_stay_apart(read, a, b):
    moves = re.sub(r"\b[ab]\b", lambda name: {"a": a, "b": b}[name[0]], BASE)
    mdp = read(moves, initial=b)
    assert (mdp.state_names, first_values(mdp), mdp.initial.tolist()) == ((a, b), [3, 4], [[0, 1]])


def test_a_number_that_could_be_either_of_two_names_needs_quotes(read):
    moves = f"{HEADER} 01,go,01,1,0 1,go,1,1,1"
    with pytest.raises(InputError, match="1 could be any of '01', '1'"):
        read(moves, initial=1)
    assert read(moves, initial='"01"').initial.tolist() == [[1, 0]]
    assert read(f"{HEADER} 01,go,01,1,0", initial=1).state_names == ("01",)


def test_a_code_fence_makes_no_difference(read):
    assert_same_model(read(f"```csv {BASE} ```"), read())


def test_features_whose_titles_differ_in_case_are_two(read):
    assert read(f"{HEADER} a,go,a,1,0", features="state,action,t,T,to a,go,0.1,0.2,0.3").dim == 3


@pytest.mark.parametrize(
    "rewards",
    [
        "state,reward a,0 b,1",
        "next_state,state,action,reward a,a,stay,0 b,a,go,0 b,b,stay,1 a,b,go,1",
        "Action,State,Reward stay,a,0 go,a,0 stay,b,1 go,b,1 go,b,1",
        "idstatefrom,reward,idoutcome a,0,0 b,1,0",
    ],
)
def test_rewards_may_have_a_table_of_their_own(read, rewards):
    assert tables(read(UNPAID, rewards=rewards))[2][0].tolist() == [[0, 0], [1, 1]]


def test_rewards_on_arrival_by_stage_and_left_out(read):
    with pytest.warns(UserWarning, match="2 of 4 transitions have no reward here"):
        assert first_values(read(UNPAID, rewards="next_state,reward b,1")) == [4, 4]
    mdp = read(UNPAID, None, rewards="stage,action,reward 1,go,1 1,stay,2 2,go,3 2,stay,4")
    assert tables(mdp)[2][:, 0].tolist() == [[1, 2], [3, 4]]
    assert first_values(read(rewards="state,reward a,0 b,2")) == [6, 8]


def test_one_of_several_models_is_chosen(read):
    assert [first_values(read(TWO_MODELS, outcome=x)) for x in (2, 10)] == [[1], [3]]
    together = TWO_MODELS.replace("a,1,", "a,0.5,").replace("idoutcome", "#idoutcome")
    assert first_values(read(together)) == [2]


@pytest.mark.parametrize("row", ["b,go,a,1,-inf", "b,go,a,0,5"])
def test_an_action_may_be_marked_as_unavailable(read, row):
    with pytest.warns(UserWarning, match="repeat their first one: 'b'"):
        marked, left_out = (read(BASE.replace("b,go,a,1,0", last)) for last in (row, ""))
    assert_same_model(marked, left_out)


def test_text_beside_features_is_passed_over(read):
    rows = "a,stay,0.5,fine,True,2024-01-05 a,go,0,,False, b,stay,0,no.2,True, b,go,0,,False,"
    with pytest.warns(UserWarning, match="remarks in 'remarks', 'seen'|divided all"):
        mdp = read(features=f"state,action,x,remarks,y,seen {rows}", normalize=True)
    np.testing.assert_allclose(tables(mdp)[0][0, :, 1] * 1.25**0.5, [[0.5, 1], [0, 1]])


def frame(rows, **options):
    return pd.read_csv(io.StringIO(rows.replace(" ", "\n")), **options)


def test_a_dataframe_serves_as_a_file(read):
    features, rewards = "state,action,x a,stay,0.125 a,go,0 b,stay,1 b,go,0", "state,reward a,0 b,1"
    expected = read(UNPAID, features=features, rewards=rewards)
    given = frame(UNPAID)[::-1], frame(features, index_col=[0, 1])
    assert_same_model(
        envs.from_csv(*given, 4, rewards=frame(rewards, index_col=0).reward), expected
    )
    reread = pd.read_csv(io.StringIO(frame(features).to_csv()))
    assert_same_model(envs.from_csv(frame(BASE), reread, 4), read(features=features))
    with pytest.raises(InputError, match="The DataFrame, row 1: reward is blank"):
        envs.from_csv(frame(BASE.replace("b,1,0", "b,1,")), horizon=4)
    with pytest.raises(InputError, match="path or a DataFrame, not list"):
        envs.from_csv([["a", "go", "a", 1, 0]], horizon=4)


def test_the_options_reach_the_reader(write):
    rewards = write("r.csv", "state,reward,idoutcome a,0,0 b,1,0 a,0,1 b,8,1")
    options = {"horizon": 4, "rewards": rewards, "outcome": 1, "discount": 0.5}
    assert first_values(make_model(write("m.csv", UNPAID), options)) == [7, 15]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"moves": UNPAID}, "give a table of it as rewards="),
        ({"moves": f"{HEADER},done a,go,a,1,0,2"}, "row 2: done is '2': write true or false"),
        ({"moves": f"{HEADER},done a,go,,1,0,no"}, "row 2: next_state is blank"),
        ({"moves": f"{HEADER} a,go,a,0,0"}, "no state has an action"),
        ({"moves": f"{HEADER} a,go,a,1,inf"}, "reward 'inf' is not a finite number"),
        ({"moves": TWO_MODELS, "outcome": 3}, "has no idoutcome 3: it has '2', '10'"),
        ({"moves": TWO_MODELS}, "each idoutcome, '2', '10': pick one with outcome="),
        ({"moves": TWO_MODELS + " b,go,b,1,1,2", "outcome": 10}, "row 4: idoutcome 10 has no such"),
        ({"moves": UNPAID, "rewards": "state,reward,idoutcome a,0,0 a,1,1"}, "pick one with"),
        ({"moves": UNPAID, "rewards": "state,reward,cost a,0,3"}, "'cost' would not be read"),
        ({"outcome": 0}, "has no column idoutcome"),
        ({"moves": UNPAID, "rewards": "reward 1"}, "must have a column state, action or"),
        ({"moves": UNPAID, "rewards": "state,reward c,1"}, "row 2: state 'c' is not in the model"),
        ({"moves": UNPAID, "rewards": "state,reward a,1 a,2"}, "row 2: row 3 gives another reward"),
        (
            {"moves": UNPAID.replace("b,go,a", "b,go,c"), "rewards": "state,reward c,1"},
            "row 2: state 'c' has no transitions",
        ),
        ({"features": "state,action,x a,go,0.5 a,stay,half"}, "row 3: x 'half' is not a finite"),
        ({"features": "state,action,x,y a,go,0.5,$0.5"}, "row 2: y '$0.5' is not a finite"),
        ({"features": "state,action a,go"}, "one column for each feature"),
        ({"initial": {"a": [0.5, 0.5]}}, "initial must be a state's name, or"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(read, arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(**arguments)
