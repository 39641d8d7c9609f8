import numpy as np
import pandas as pd
import pytest

from jaxlinrl import InputError, report
from jaxlinrl.report import tables
from tests.report.results import AWKWARD, random_results, results


def write_summary(data, path):
    report.write_table(report.summary(data), path)


def test_summary_csv_keeps_every_digit(tmp_path):
    write_summary(random_results(), tmp_path / "new" / "summary.CSV")
    found = pd.read_csv(tmp_path / "new" / "summary.CSV", keep_default_na=False)
    pd.testing.assert_frame_equal(found, report.summary(random_results()), rtol=1e-14)


@pytest.mark.parametrize("write", [write_summary, report.write_runs])
def test_names_stay_text_in_csv(write, tmp_path):
    names = [*AWKWARD, "-1+2", " @x", 'a,"b"\r=c']
    write(random_results((9, 1, 1), agents=names), tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv")
    expected = ["'=A1", *AWKWARD[1:], "'-1+2", "' @x", names[-1]]
    assert table["agent"].tolist() == table.get("name", table["agent"]).tolist() == expected


def test_names_stay_text_in_markdown_and_latex(tmp_path):
    data = random_results((6, 1, 2), agents=AWKWARD)
    write_summary(data, tmp_path / "t.md")
    write_summary(data, tmp_path / "t.tex")
    markdown = [line.split(" | ")[0][2:] for line in (tmp_path / "t.md").read_text().splitlines()]
    assert markdown[2:] == ["=A1", "a/b", r"\_x", r"\$x\_", r"\$a^\$ \& {b}\|c", r"\[1\]\*%#\~\\"]
    latex = [line.split(" & ")[0] for line in (tmp_path / "t.tex").read_text().splitlines()]
    assert latex[4:-2] == [
        "=A1",
        "a/b",
        r"\_x",
        r"\$x\_",
        r"\$a\textasciicircum{}\$ \& \{b\}\textbar{}c",
        r"{[}1{]}{*}\%\#\textasciitilde{}\textbackslash{}",
    ]


def test_an_interval_stands_beside_its_statistic(tmp_path):
    row = {"zeta": 0.1234, "not_ok": 2, "mean": 1234.5678, "low": 1.0, "high": 2e3, "q25": np.nan}
    report.write_table(pd.DataFrame([row]), tmp_path / "t.md")
    assert (tmp_path / "t.md").read_text("utf-8").splitlines() == [
        "| ζ | not ok | mean | q25 |",
        "| --- | --- | --- | --- |",
        "| 0.1234 | 2 | 1,235 [1, 2,000] | n/a |",
    ]


@pytest.mark.parametrize("rows", [4, 20, 10_000])
@pytest.mark.parametrize("every_episode", [False, True])
def test_runs_are_tidy_in_any_number_of_pieces(rows, every_episode, tmp_path, monkeypatch):
    data = random_results((3, 2, 5), beta=[0.5, 1, np.nan], ok=np.arange(5) != 3)
    monkeypatch.setattr(tables, "_ROWS", rows)
    report.write_runs(data, tmp_path / "runs.csv", every_episode=every_episode)
    shown = data if every_episode else data.isel(episode=[-1])
    expected = shown.to_dataframe(["agent", "zeta", "seed", "episode"]).reset_index()
    found = pd.read_csv(tmp_path / "runs.csv")
    pd.testing.assert_frame_equal(found, expected, check_like=True, check_dtype=False)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    (tmp_path / "runs.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", full_disk)
    with pytest.raises(OSError, match="No space"):
        report.write_runs(random_results(), tmp_path / "runs.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"end the name in \.csv, \.md, \.tex"):
        write_summary(results([[[[1]]]], [1]), tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_pivot_table_keeps_its_labels(tmp_path):
    summary = report.summary(random_results((2, 2, 3), agents=["=a", "b"]))
    pivot = summary.pivot(index="agent", columns="zeta", values=["runs", "not_ok"])
    for suffix in ("csv", "md", "tex"):
        report.write_table(pivot, tmp_path / f"t.{suffix}")
    assert (tmp_path / "t.csv").read_text().splitlines() == [
        "agent,runs 0.0,runs 0.1,not_ok 0.0,not_ok 0.1",
        "'=a,3,3,0,0",
        "b,3,3,0,0",
    ]
    assert "| b | 3 | 3 | 0 | 0 |" in (tmp_path / "t.md").read_text()
    assert "b & 3 & 3 & 0 & 0" in (tmp_path / "t.tex").read_text()


@pytest.mark.parametrize(
    ("change", "header"),
    [
        (lambda table: table.set_index(["agent", "zeta"]), "agent,zeta,runs"),
        (lambda table: table.set_index("agent", drop=False), "agent,zeta,runs"),
        (lambda table: table.iloc[[3, 0]], "agent,zeta,runs"),
        (lambda table: table.describe(), "index,zeta,runs"),
        (lambda table: table.groupby("agent")["runs"].sum(), "agent,runs"),
    ],
)
def test_an_index_is_written_if_it_says_something(change, header, tmp_path):
    table = change(report.summary(random_results())[["agent", "zeta", "runs"]])
    report.write_table(table, tmp_path / "t.csv")
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert (lines[0], len(lines)) == (header, 1 + len(table))


def test_latex_spells_greek_and_guards_other_scripts(tmp_path):
    write_summary(random_results((3, 1, 2), agents=["αΩΑ", "é", "ж中"]), tmp_path / "t.tex")
    lines = (tmp_path / "t.tex").read_text("utf-8").splitlines()
    assert lines[0].startswith(r"\providecommand{\glyph}")
    names = [line.split(" & ")[0] for line in lines[5:-2]]
    assert names == [r"$\alpha$$\Omega$A", "é", r"\glyph{0436}{ж}\glyph{4E2D}{中}"]
