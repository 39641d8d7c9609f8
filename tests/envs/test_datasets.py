"""A data set is the same bandit in every form, and one that is unclear is refused."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.io import arff
from typer.testing import CliRunner

import jaxlinrl as jl
from jaxlinrl import InputError
from jaxlinrl.cli import app
from jaxlinrl.config.catalog import make_model
from jaxlinrl.envs import from_dataset

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("error::UserWarning")]
TEXT = "cap,size,y\nred,1.5,y\nwhite,2.5,n\n?,3.5,n\nred,6.5,y\n"
# Missing, red and white; the size, less 3.5 and over 3; the intercept.
ROWS = np.array([[0, 1, 0, -2 / 3, 1], [0, 0, 1, -1 / 3, 1], [1, 0, 0, 0, 1], [0, 1, 0, 1, 1]])
ROWS /= 3**0.5
LONG = "label,action,payoff,probability\nn,eat,5,1\ny,eat,5,0.75\ny,eat,-35,1/4\nn,pass,0,1\n"
LONG += "y,pass,0,1\n"
WIDE = "Label;pass;eat\ny;0;5 or -35@0.25\nn;0,0;5\n"


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return str(tmp_path / name)

    return write


@jax.jit
def _at_rows(features, means, rows):
    return features(0, rows), means(rows)


def tables(model, count=4):
    """Each row's features and mean rewards."""
    return jax.device_get(_at_rows(model.features, model.means, np.arange(count)))


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeffTitle\r\n\r\n" + TEXT.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        ",Y,Size,cap\n0,y,1.5,red\n1,n,2.5,white\n2,n,3.5,NA\n3,y,6.5,red\n",
        TEXT + "cap,size,y\n",
    ],
    ids=["plain", "spreadsheet", "reordered", "header again"],
)
def test_a_file_gives_the_features_worked_by_hand(write, text):
    model = make_model(write(text), {"label": "y"})
    rows, means = tables(model)
    np.testing.assert_allclose(rows, ROWS)
    assert means.tolist() == [[0, 1], [1, 0], [1, 0], [0, 1]]
    assert (model.dim, model.blocks, model.regret_kind) == (10, 2, "exact")


def test_a_frame_is_read_as_its_file_is(write):
    frame = pd.read_csv(write(TEXT), na_values="?").set_axis([9, 7, 5, 3])
    coded = frame.assign(cap=pd.Categorical([1, 2, None, 1]))
    for model in (
        from_dataset(frame, "y"),
        from_dataset(coded, "y"),
        from_dataset(frame.assign(cap=[1, 2, 0, 1], more=1), "y", categorical="cap", ignore="more"),
        from_dataset(frame[["cap", "size"]].to_numpy(), frame["y"]),
    ):
        np.testing.assert_allclose(tables(pickle.loads(pickle.dumps(model)))[0], ROWS)


def test_an_array_keeps_its_features_and_numbers_its_labels_by_value():
    given = np.array([[3.0, 4], [0, 1], [0, 0], [1, 1]])
    rows, means = tables(from_dataset(given, [10, 2, -1, 2]))
    np.testing.assert_allclose(rows, given / 5)
    assert means.argmax(1).tolist() == [2, 1, 0, 1]
    np.testing.assert_array_equal(tables(from_dataset(given / 8, [0, 1, 0, 1]))[0], given / 8)


def test_a_missing_number_is_the_mean_and_is_marked(write):
    rows, _ = tables(from_dataset(write(TEXT.replace("3.5", "?")), "y"))
    np.testing.assert_allclose(rows, np.insert(ROWS, 4, [0, 0, 3**-0.5, 0], 1))


@pytest.mark.parametrize("title", ["refractive_index", "user_id", "row"])
def test_no_column_is_left_out_for_its_title(title):
    frame = pd.DataFrame({title: np.arange(30.0), "z": 1.0})
    rows, _ = tables(from_dataset(frame, np.arange(30) % 2), 30)
    np.testing.assert_allclose(rows[:, 0], np.linspace(-1, 1, 30) / 2**0.5, atol=1e-15)


@pytest.mark.parametrize(
    ("text", "options", "width", "classes"),
    [
        ("9,8,5,1\n7,3,6,2\n4,4,2,1\n", {"label": 3}, 4, [0, 1, 0]),
        (" 9  -8 1\n17   6 2\n", {"label": 2, "header": False}, 3, [0, 1]),
        ("9 -8 1\n7 6 0\n", {"label": 2}, 3, [1, 0]),
        ("9,8,1\n7,6,2\n5,5,1\n", {"label": 1, "header": True}, 3, [1, 0]),
        ("0,1,2,3\n9,8,5,3\n7,3,6,2\n", {"label": 3}, 4, [1, 0]),
        ("x,y\n1,4.1\n2,4.10\n3,4.2\n", {}, 2, [0, 1, 2]),
        ("x,y\n1,1\n2,01\n", {}, 2, [1, 0]),
        ("x,y\n4.1,a\n4.10,b\n", {"categorical": "x"}, 3, [0, 1]),
        ("x,y\nAA,a\nAa,a\naa,b\n", {"categorical": "x"}, 4, [0, 0, 1]),
        ("x,y\n1,NA\n2,EU\n3,AS\n", {"categorical": "y"}, 2, [2, 1, 0]),
        ("x,y\nNA,a\n,b\n-,a\n", {}, 4, [0, 1, 0]),
        ('x,y\n"(0, 2]",a\n"(2, 4]",b\n"(4, 8]",b\n', {}, 4, [0, 1, 1]),
        ("x,y\n'4',a\n'5',b\n", {}, 3, [0, 1]),
        ("p,P,to,next,y\n1,2,3,4,a\n5,6,7,8,b\n", {}, 5, [0, 1]),
        ("Y,y\n1,a\n2,b\n3,a\n", {}, 2, [0, 1, 0]),
    ],
)
def test_a_file_is_read_as_it_is_written(write, text, options, width, classes):
    model = make_model(write(text, "table.data"), {"label": "y"} | options)
    rows, means = tables(model, len(classes))
    assert (rows.shape[1], means.argmax(1).tolist()) == (width, classes)
    assert (len(model.reset.args[0]), model.actions) == (len(classes), max(classes) + 1)


@pytest.mark.parametrize("labels", [["3.1", "3.10", "3.2"], ["AS", "EU", "NA"], ["Ab", "aB", "ab"]])
def test_labels_given_in_python_are_compared_exactly(labels):
    np.testing.assert_array_equal(tables(from_dataset(np.eye(3), labels), 3)[1], np.eye(3))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", None, "b"], "label is missing"),
        ([0, np.nan, 1], "label is missing"),
        (np.ma.masked_equal([0, 1, 2], 1), "label is missing"),
        ([[0, 1], [1], [2]], "several values in a row"),
        (pd.Series([[0, 1], [1, 0], [2]]), "several values in a row"),
        (np.eye(3), "one label for each"),
    ],
)
def test_each_row_needs_one_label(labels, message):
    with pytest.raises(InputError, match=message):
        from_dataset(np.eye(3), labels)


def test_an_arff_file_is_named_and_its_array_is_read(write):
    top = "@relation r\n@attribute cap {red,white}\n@attribute size real\n@attribute y {y,n}\n@data"
    path = write(TEXT.replace("cap,size,y", top), "data.arff")
    with pytest.raises(InputError, match="is ARFF"):
        make_model(path, {"label": "y"})
    np.testing.assert_allclose(tables(from_dataset(arff.loadarff(path)[0], "y"))[0], ROWS)


def test_later_changes_to_the_arrays_do_not_reach_the_model():
    given, payoffs = np.eye(2), np.eye(2)
    model = from_dataset(given, [0, 1], payoffs=payoffs)
    given[:] = payoffs[:] = 0
    np.testing.assert_array_equal(tables(model, 2), [np.eye(2)] * 2)


def test_every_form_of_payoffs_pays_alike(write):
    data, keys = write(TEXT), jax.random.split(jax.random.key(0), 4000)
    forms = [
        "n:eat=5, y:eat=5 or -35@1/4; pass=0",
        {"y": {"pass": 0, "eat": {5: 0.75, -35: 0.25}}, "n": {"eat": 5, "pass": 0}},
        {"y": {"pass": 0, "eat": [5, -35, 5, 5]}, "n": {"eat": 5, "pass": 0}},
        write(LONG, "long.csv"),
        write(WIDE, "wide.csv"),
        pd.DataFrame({"eat": [5, "5@0.75 or -35"], "pass": 0}, ["n", "y"]),
    ]
    draws = jax.jit(jax.vmap(lambda step, key: step(key, 0, 0, 0)[1], (None, 0)))
    for form in forms:
        model = from_dataset(data, "y", payoffs=form)
        assert tables(model, 2)[1].tolist() == [[-5, 0], [5, 0]]
        paid = np.asarray(draws(model.step, keys))
        assert set(paid) == {5, -35}
        assert np.mean(paid < 0) == pytest.approx(0.25, abs=0.02)
    model = from_dataset(data, "y", payoffs=forms[0], rescale=True)
    assert tables(model, 2)[1].tolist() == [[0, 0.5], [1, 0.5]]
    assert set(np.asarray(draws(model.step, keys))) == {1, -3}
    assert tables(from_dataset(data, "y", payoffs=[[1, 2, 3], [4, 5, 6]]), 1)[1].tolist() == [
        [4, 5, 6]
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TEXT, {"label": "kind"}, "header lacks kind"),
        (TEXT, {"ignore": "sise"}, "Did you mean 'size'"),
        (TEXT, {"ignore": "size,cap"}, "no columns"),
        (TEXT, {"horizon": 3}, "option of a data set"),
        (TEXT.replace("2.5", "2.5 cm"), {}, "row 3: size '2.5 cm' is not written like"),
        (TEXT.replace("2.5", "inf"), {}, "row 3: size 'inf' is not a finite"),
        (TEXT.replace("2.5,n", "2.5,?"), {}, "row 3: y '\\?' marks a missing label"),
        (TEXT.replace("2.5,n", "2.5,"), {}, "row 3: the label is missing"),
        ("x,y\n1,NA\n2,EU\n", {}, "as a name, list the column in categorical="),
        ("x,y\n1,a\n2,b\n3+,b\n", {}, "row 4: x '3\\+' .* categorical="),
        ("x,y\n$1.50,a\n$2.00,b\n", {}, "row 2: x .* is not written like"),
        ("x,y\n120/80,a\n140/90,b\n", {}, "row 2: x '120/80' is not written like"),
        (",x,y\n0.5,1,a\n1.5,2,b\n", {}, "row 2: '0.5' is under no column title"),
        (TEXT.replace("red", "Red", 1), {}, "row 5: cap has 'Red' and 'red'"),
        ("x,y\n1,low\n2,high\n3,low.\n", {}, "row 4: y has 'low' and 'low.'"),
        ("x,y\n1,1\n2,0\n3,1.0\n", {}, "row 4: y has '1' and '1.0'"),
        ("9,8,1\n7,6,2\n", {"label": 1}, "could be data.*header=false"),
        ("9,8,cat\n7,6,dog\n5,4,cat\n", {"label": "cat"}, "could be data"),
        ("9,8,cat\n7,6,dog\n5,4,cat\n", {"label": "dog"}, "below the full row 1.*header=false"),
        ("400,410,y\n7,6,a\n5,4,b\n", {"label": 2}, "header lacks 2"),
        (TEXT, {"payoffs": "n:a=0,y:a=0.5,b=0.25,c=-1e9", "rescale": True}, "count as no regret"),
        ("cap,y\nred,n\nwhite,n\n", {}, "every label is 'n'"),
        ("x,y\n" + "".join(f"1,{i}.5\n" for i in range(30)), {}, "30 different labels"),
        ("x,y\n" + "".join(f"t{i // 2},{i % 2}\n" for i in range(600)), {}, "300 different texts"),
        (TEXT, {"payoffs": "n:eat=5"}, "'eat' has none on label 'y'"),
        (TEXT, {"payoffs": "eat=5,x:eat=1"}, "no label 'x'"),
        (TEXT, {"payoffs": "eat=5,eat=1"}, "given twice"),
        (TEXT, {"payoffs": "eat=five"}, "not a payoff"),
        (TEXT, {"payoffs": "eat=1@0.5 or 2@0.6"}, "sum to 1"),
        (TEXT, {"payoffs": [[1, 2]]}, r"must be \[2, A\]"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_unclear_data_set_is_refused(write, text, options, message):
    with pytest.raises(InputError, match=message):
        make_model(write(text), {"label": "y"} | options)


@pytest.mark.slow
def test_linucb_chooses_as_mabwiser_does_on_digits():
    from bench.mabwiser_peer import digits, disagreements

    assert disagreements(*digits(), rounds=400) == 0
    assert disagreements(*digits(), rounds=400, alpha=0.5) > 0


@pytest.mark.slow
def test_one_command_learns_a_file_with_payoffs_and_its_results_rerun(tmp_path, monkeypatch):
    from sklearn.datasets import load_breast_cancer

    monkeypatch.chdir(tmp_path)
    load_breast_cancer(as_frame=True).frame.to_csv("cancer.csv")
    command = "sweep --model cancer.csv --option label=target --agent LinUCB --agent Uniform"
    command += " --option payoffs=0:treat=4,1:treat=-1,wait=0 --seeds 4 --episodes 1000 --out a"
    for words in (command, "sweep a/results.nc --out b"):
        done = CliRunner().invoke(app, words.split(), catch_exceptions=False)
        assert done.exit_code == 0, done.output
    first, again = (jl.load(f"{x}/results.nc")["regret"].isel(episode=-1) for x in "ab")
    np.testing.assert_array_equal(first, again)
    uniform = 1000 * (212 * 4 + 357) / 569 / 2
    assert first.sel(agent="Uniform").mean() == pytest.approx(uniform, rel=0.06)
    assert first.sel(agent="LinUCB").mean() < 0.25 * uniform
