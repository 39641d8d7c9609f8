"""The table of agents by ζ."""

import numpy as np
import pandas as pd
import pytest

from jaxlinrl import InputError, report
from tests.report.results import RUN, finals, growing_with_dim


@pytest.fixture
def data():
    """One seed, so no intervals. The two tie at ζ = 0.1 once they are rounded."""
    found = finals([[[1234.5], [5.001]], [[20], [5.004]]], agents=["a_1", "b|*"])
    return found.assign(switches=(RUN, [[[100], [300]], [[200], [np.nan]]]))


@pytest.fixture
def lines(tmp_path):
    def write(data, suffix="md", **options):
        report.write_comparison(data, tmp_path / f"t.{suffix}", **options)
        return (tmp_path / f"t.{suffix}").read_text("utf-8").splitlines()

    return write


def test_the_most_optimistic_is_in_bold(data, lines):
    shares = data.assign(optimistic_share=(RUN, [[[0.25], [1]], [[0.75], [0.5]]]))
    assert "".join(lines(shares, of="optimistic_share", decimals=2)).split("**")[1::2] == [
        "1.00",
        "0.75",
    ]


def test_markdown_has_even_precision_and_the_best_in_bold(data, lines):
    assert lines(data) == [
        "| agent | ζ = 0 | ζ = 0.1 |",
        "| --- | --- | --- |",
        r"| a\_1 | 1,234.5 | **5.0** |",
        r"| b\|\* | **20.0** | **5.0** |",
    ]
    assert lines(data, decimals=3)[3] == r"| b\|\* | **20.000** | 5.004 |"
    assert lines(data, best=None)[3] == r"| b\|\* | 20.0 | 5.0 |"


def test_latex_has_a_block_for_each_quantity(data, lines):
    found = lines(data, "tex", of=["regret", "switches"], best={"switches": "most"})
    assert [line for line in found if line != r"\hline"] == [
        r"\begin{tabular}{lrr}",
        r"agent & $\zeta$ = 0 & $\zeta$ = 0.1 \\",
        r"\multicolumn{3}{l}{\textit{regret}} \\",
        r"a\_1 & 1,234.5 & \textbf{5.0} \\",
        r"b\textbar{}{*} & \textbf{20.0} & \textbf{5.0} \\",
        r"\multicolumn{3}{l}{\textit{switches}} \\",
        r"a\_1 & 100 & \textbf{300} \\",
        r"b\textbar{}{*} & \textbf{200} & n/a \\",
        r"\end{tabular}",
    ]


def test_none_is_best_by_failing(lines):
    data = finals([[[1, 1, 99]], [[2, 2, 2]]], ok=[[[1, 1, 0]], [[1, 1, 1]]])
    assert lines(data)[2:] == [
        "| agent 0 | 1.00 [1.00, 1.00] (1 not ok) |",
        "| agent 1 | **2.00** [2.00, 2.00] |",
    ]


def test_each_model_has_its_best(lines):
    assert lines(growing_with_dim(finals([[[30]], [[40]]])))[2:] == [
        "| dim=4 | agent 0 | **120** |",
        "| dim=4 | agent 1 | 160 |",
        "| dim=16 | agent 0 | **480** |",
        "| dim=16 | agent 1 | 640 |",
    ]


def test_csv_keeps_every_digit_and_no_formula(data, tmp_path):
    named = data.assign_coords(agent=["=a", "b"])
    report.write_comparison(named, tmp_path / "t.csv", of=["regret", "switches"])
    table = pd.read_csv(tmp_path / "t.csv")
    assert table["agent"].tolist() == ["'=a", "b"] * 2
    assert table["of"].tolist() == ["regret", "regret", "switches", "switches"]
    np.testing.assert_array_equal(table["mean zeta=0.1"], [5.001, 5.004, 300, np.nan])
    assert table["best zeta=0"].tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"of": []}, "of is empty"),
        ({"of": ["regret", "switch"]}, "Did you mean 'switches'"),
        ({"best": "lowest"}, "Choose from: least, most"),
        ({"best": {"switches": "most"}}, "add it to of"),
        ({"decimals": -1}, "at least 0"),
        ({"suffix": "png"}, "end the name in"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(data, lines, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        lines(data, **options)
    assert not list(tmp_path.iterdir())
