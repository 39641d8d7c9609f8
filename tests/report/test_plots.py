import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from jaxlinrl import InputError, report
from jaxlinrl.report.figures import line_style
from tests.report.results import AWKWARD, RUN, random_results

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def tuned():
    """A 2 × 2 grid and an agent without its hyperparameters. One run is not ok."""
    data = random_results(
        (5, 2, 4),
        name=[*"aaaab"],
        beta=[10, 10, 0.1, 0.1, np.nan],
        constraint=["ball", "box", "ball", "box", ""],
    )
    data["ok"][0, 0, 0] = False
    return data


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.slow
def test_importing_leaves_matplotlib_alone():
    code = "import sys, jaxlinrl.report; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_regret_curves_leave_out_and_show_runs_that_are_not_ok(ax, tuned, statistic):
    assert report.plot_regret(tuned.sel(zeta=0), ax, statistic=statistic, log=True) is ax
    expected = getattr(np, statistic)(tuned["regret"].values[0, 0, 1:], axis=0)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)
    assert legend(ax)[:2] == ["agent 0 (1 of 4 not ok)", "agent 1"]


def test_final_regret_against_zeta(tuned):
    ax = report.plot_final(tuned)
    pyplot.close(ax.figure)
    final = tuned["regret"].values[4, :, :, -1].mean(1)
    np.testing.assert_allclose(ax.lines[4].get_xydata(), np.c_[[0, 0.1], final])


def test_final_regret_against_a_hyperparameter(ax, tuned):
    report.plot_final(tuned.sel(zeta=0), ax, x="beta")
    assert legend(ax) == ["a, constraint=ball (1 of 8 not ok)", "a, constraint=box"]
    final = tuned["regret"].values[[3, 1], 0, :, -1].mean(1)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), np.c_[[0.1, 10], final])
    assert ax.get_xscale() == "log"


def test_heat_map(ax, tuned):
    report.plot_heatmap(tuned.sel(zeta=0), ax, x="beta", y="constraint")
    final = tuned["regret"].where(tuned["ok"]).mean("seed").values[:, 0, -1]
    np.testing.assert_allclose(ax.images[0].get_array(), final[[[2, 0], [3, 1]],])
    assert ["1 not ok" in text.get_text() for text in ax.texts] == [False, True, False, False]


def test_phase_use_skips_agents_without_phases(ax):
    data = random_results((2, 1, 2)).assign_coords(phase=[1, 2])
    data["samples_per_phase"] = (*RUN, "phase"), [[np.full((2, 2), np.nan)], [[[2, 10], [4, 30]]]]
    report.plot_phases(data, ax)
    assert legend(ax) == ["agent 1"]
    assert ax.lines[0].get_xydata().tolist() == [[1, 3], [2, 20]]


def test_names_stay_text_and_no_setting_changes(tmp_path):
    before = dict(matplotlib.rcParams)
    figure = report.regret_figure(random_results((6, 1, 1), agents=AWKWARD))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        report.save_figure(figure, tmp_path / "f.svg")
    drawn = (tmp_path / "f.svg").read_text("utf-8").replace("\N{ZERO WIDTH SPACE}", "")
    assert all(f">{name.replace('&', '&amp;')}</text>" in drawn for name in AWKWARD)
    assert dict(matplotlib.rcParams) == before


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(40, 1, 3), (2, 5, 3)])
def test_figure_has_a_panel_for_each_zeta_and_clips_nothing(shape, tmp_path):
    names = [f"an agent with a long label (beta={index})" for index in range(shape[0])]
    data = random_results(shape, agents=names)
    data["ok"][1, 0] = False
    figure = report.regret_figure(data)
    report.save_figure(figure, tmp_path / "f.pdf")
    figure.draw_without_rendering()
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
    assert len(figure.axes) == shape[1]
    assert figure.axes[0].get_title() == f"ζ = 0 (3 of {3 * shape[0]} not ok)"
    assert all(figure.bbox_inches.contains(*point) for point in figure.get_tightbbox().corners())
    below = figure.legends[0].get_window_extent()
    assert not any(below.overlaps(ax.get_tightbbox()) for ax in figure.axes)


def test_dozens_of_lines_all_differ():
    assert len({str(line_style(index)) for index in range(42)}) == 42


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        (report.plot_regret, {}, r"data\.sel\(zeta=0\)"),
        (report.plot_phases, {}, "no 'samples_per_phase'"),
        (report.plot_final, {"x": "betta"}, "Did you mean 'beta'"),
        (report.plot_final, {"statistic": "average"}, "Unknown statistic"),
        (report.plot_heatmap, {"y": "beta"}, "Several results share"),
        (report.plot_heatmap, {"y": "zeta"}, "both 'zeta'"),
    ],
)
def test_bad_input_is_named(ax, tuned, plot, options, message):
    with pytest.raises(InputError, match=message):
        plot(tuned, ax, **options)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("kind", ["regret_figure", "plot_regret", "plot_final", "plot_heatmap"])
def test_names_in_any_script_are_legible(kind, tmp_path):
    # One of matplotlib's other fonts has the first. The second is a Tangut ideograph.
    data = random_results((2, 1, 3), agents=["の", "\U00017000"])
    with pytest.warns(UserWarning, match="No installed font"):
        figure = getattr(report, kind)(data).figure
    report.save_figure(figure, tmp_path / "names.png")
    shown = {text.get_text() for text in figure.findobj(lambda x: hasattr(x, "get_text"))}
    assert {"の", "[U+17000]"} <= shown
