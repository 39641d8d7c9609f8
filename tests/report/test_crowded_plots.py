"""Plots of many settings, of several models and of diagnostics."""

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from jaxlinrl import InputError, report
from tests.report.results import (
    finals,
    grid_results,
    growing_with_dim,
    over_models,
    with_diagnostics,
)

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::RuntimeWarning", "ignore:The best setting"
)

BETAS, RIDGES = [0, 0.03, 0.1, 0.3, 1, 3], [0.01, 0.1, 1, 10]
CROWD = with_diagnostics(grid_results(beta=BETAS, ridge=RIDGES))
FEW = with_diagnostics(grid_results(beta=[0.1, 1]))
MODELS = with_diagnostics(growing_with_dim(grid_results(beta=[0.1, 1, 3])))
CROWDED = {
    report.plot_regret: CROWD.isel(zeta=0, episode=[-1]),
    report.plot_final: CROWD,
    report.plot_phases: CROWD.isel(zeta=0),
}
SELECTIONS = [{}, {"model": 1}, {"model": [1]}, {"agent": 0}, {"seed": 0}, {"episode": 2}]


@pytest.fixture
def ax():
    yield Figure().subplots()
    pyplot.close("all")


def texts(artists):
    return [each.get_text() for each in artists]


def legend(ax):
    return texts(ax.get_legend().get_texts())


def test_24_settings_get_a_colour_bar_and_dashes(ax):
    data = CROWD.sel(zeta=0).copy(deep=True)
    data["ok"][1, 0] = False
    report.plot_regret(data, ax)
    _, bar = ax.figure.axes
    assert (bar.get_ylabel(), texts(bar.get_yticklabels())) == ("β", [f"{x:g}" for x in BETAS])
    failing = "lsvi, λ=0.1 (1 of 24 not ok)"
    assert legend(ax) == ["lsvi, λ=0.01", failing, "lsvi, λ=1", "lsvi, λ=10", "uniform"]
    assert (len(ax.lines), len(ax.collections)) == (25, 0)
    (line,) = (line for line in ax.lines if line.get_label() == "lsvi(β=0.3, λ=1)")
    expected = data["regret"].sel(agent="lsvi(beta=0.3, ridge=1)").median("seed")
    np.testing.assert_allclose(line.get_ydata(), expected)
    assert line.get_color() == bar.collections[-1].to_rgba(BETAS.index(0.3))
    assert line.get_linestyle() == ax.get_legend().get_lines()[2].get_linestyle() == "-."


@pytest.mark.slow
def test_the_colour_can_be_chosen(ax):
    report.plot_final(CROWD, ax, colour="ridge")
    assert ax.figure.axes[1].get_ylabel() == "λ"
    assert legend(ax) == [*(f"lsvi, β={beta:g}" for beta in BETAS), "uniform"]
    listed = report.plot_final(CROWD, Figure().subplots(), colour="agent")
    assert (len(listed.figure.axes), len(legend(listed))) == (1, 25)


def test_agents_with_names_of_their_own_share_a_chosen_colour(ax):
    report.plot_final(finals(np.ones((3, 1, 2)), beta=[2, 1, 2]), ax, colour="beta")
    first, second, third = (line.get_color() for line in ax.lines)
    assert first == third != second


def test_each_grid_has_its_own_bar(ax):
    gaps = [np.nan] * 5
    values = {"beta": [1, 2, 3, 4, 5, *gaps], "gamma": [*gaps, 1, 2, 3, 4, 5]}
    report.plot_final(finals(np.ones((10, 1, 2)), name=[*"aaaaabbbbb"], **values), ax)
    assert {bar.get_ylabel() for bar in ax.figure.axes[1:]} == {"a: β", "b: γ"}
    assert len({line.get_color() for line in ax.lines}) == 10


def test_quantiles_are_the_ends_of_bands_and_bars(ax):
    data = finals([[np.arange(11)]])
    report.plot_regret(data, ax, quantiles=(0.1, 0.3, 0.5, 0.7, 0.9))
    bands = [set(band.get_paths()[0].vertices[:, 1].round(9)) for band in ax.collections]
    assert bands == [{1, 9}, {3, 7}]
    (bars,) = report.plot_final(data, Figure().subplots(), quantiles=[0, 0.8]).collections
    assert bars.get_segments()[0].tolist() == [[0, 0], [0, 8]]
    assert not report.plot_regret(data, Figure().subplots(), quantiles=()).collections


def test_a_diagnostic_is_drawn_for_the_agents_that_have_it(ax):
    final = FEW["regret"].values[..., -1].mean(-1)
    report.plot_final(FEW, ax, of="switches")
    assert (ax.get_ylabel(), legend(ax)) == ("mean switches", ["lsvi(β=0.1)", "lsvi(β=1)"])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), 2 * final[1])
    cells = report.plot_heatmap(FEW, Figure().subplots(), of="width").images[0].get_array()
    np.testing.assert_allclose(cells, -final[:2])
    vector = report.plot_phases(FEW.sel(zeta=0), Figure().subplots(), of="weights")
    np.testing.assert_allclose(vector.lines[0].get_ydata(), final[0, 0] * np.array([1, 2, 3]))


def test_an_agent_keeps_its_colour_when_another_is_not_drawn(ax):
    data = FEW.isel(agent=[2, 0], zeta=0)
    regret = report.plot_regret(data, ax).lines[1]
    (width,) = report.plot_regret(data, Figure().subplots(), of="width").lines
    assert width.get_color() == regret.get_color()
    np.testing.assert_allclose(width.get_ydata(), -regret.get_ydata())


def test_regret_against_a_size_has_a_line_for_each_other_size(ax):
    each = [finals([[[value]]]) for value in (1, 2, 3, 4)]
    data = over_models(each, dim=[8, 8, 4, 4], horizon=[2, 3, 2, 3])
    report.plot_final(data, ax, x="dim")
    assert legend(ax) == ["agent 0, horizon=2", "agent 0, horizon=3"]
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[4, 3], [8, 1]], [[4, 4], [8, 2]]]
    assert (ax.get_xlabel(), ax.get_xticks().tolist()) == ("dimension d", [4, 8])


def test_a_tuned_agent_is_one_line_whatever_was_chosen(ax):
    each = [
        finals(x, name=[*"aa"], beta=[1, 2]) for x in ([[[1, 5]], [[2, 6]]], [[[2, 7]], [[1, 8]]])
    ]
    report.plot_final(report.tuned(over_models(each, dim=[4, 8])), ax, x="dim")
    assert (legend(ax), ax.lines[0].get_xydata().tolist()) == (["a"], [[4, 5], [8, 8]])


def test_models_keep_their_order(ax):
    data = growing_with_dim(finals([[[1]], [[3]]]))
    report.plot_heatmap(data, ax)
    assert texts(ax.get_yticklabels())[:2] == ["agent 0, dim=4", "agent 0, dim=16"]
    assert ax.images[0].get_array().ravel().tolist() == [4, 16, 12, 48]
    lines = report.plot_final(data, Figure().subplots(), x="model")
    assert texts(lines.get_xticklabels()) == ["dim=4", "dim=16"]
    assert lines.lines[1].get_ydata().tolist() == [12, 48]


@pytest.mark.slow
def test_the_figure_has_a_panel_for_each_model_and_zeta():
    data = report.tuned(MODELS)
    figure = report.regret_figure(data, of="width", quantiles=(0.1, 0.9))
    assert [ax.get_title() for ax in figure.axes[1:3]] == ["dim=4\nζ = 0.1", "dim=16\nζ = 0"]
    expected = data["width"].sel(model="dim=16", agent="lsvi", zeta=0).median("seed")
    np.testing.assert_allclose(figure.axes[2].lines[0].get_ydata(), expected)
    assert figure.legends[0].get_title().get_text() == "median and 10–90% of 2 held-out seeds"
    assert texts(figure.legends[0].get_texts()) == ["lsvi"]


def test_a_legend_keeps_what_was_drawn_before(ax):
    ax.plot([0, 1], label="bound")
    report.plot_final(FEW.isel(agent=0), ax)
    height = ax.get_position().height
    report.plot_final(FEW.isel(agent=2), ax)
    assert legend(ax) == ["bound", "lsvi(β=0.1)", "uniform"]
    assert ax.get_position().height == pytest.approx(height, abs=0.01)


def cases(usual, *choices):
    """Every combination. Those that are not `usual`, by their places in `choices`, are repeats."""
    for places in np.ndindex(*map(len, choices)):
        values = (each[place] for each, place in zip(choices, places, strict=True))
        yield pytest.param(*values, marks=() if places in usual else pytest.mark.exhaustive)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plot", "colour", "layout"),
    [
        *cases(
            {(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 2), (2, 0, 2), (2, 1, 0)},
            [*CROWDED],
            [None, "agent"],
            ["own", "constrained", None],
        )
    ],
)
def test_legends_cover_nothing_and_markers_are_whole(ax, plot, colour, layout):
    given = None if layout == "own" else Figure(layout=layout).subplots()
    drawn = plot(CROWDED[plot], given, colour=colour)
    figure = drawn.figure
    figure.draw_without_rendering()
    box = drawn.get_legend().get_window_extent()
    assert all(figure.bbox.contains(*corner) for corner in box.corners())
    parts = [drawn.xaxis.get_tightbbox(), *(each.bbox for each in figure.axes)]
    assert not any(box.overlaps(part) for part in parts)
    for line in drawn.lines:
        inside = drawn.bbox.padded(-line.get_markersize() / 2 * figure.dpi / 72)
        assert all(inside.contains(*at) for at in drawn.transData.transform(line.get_xydata()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "change"),
    [
        *cases(
            {(0, 1), (1, 1), (2, 0), (3, 0), (4, 0), (5, 1)},
            SELECTIONS,
            [lambda x: x, report.tuned],
        )
    ],
)
def test_every_plot_takes_every_selection(ax, change, where):
    data = change(MODELS).isel(where)
    agents, models = data["agent"].size, data["model"].size
    having = max(agents - 1, 1)
    panels = report.regret_figure(data, of="width").axes
    assert [len(each.lines) for each in panels] == [having] * (2 * models)
    assert len(report.plot_regret(data.isel(zeta=0)).lines) == agents * models
    assert len(report.plot_phases(data.isel(zeta=0)).lines) == having * models
    assert len(report.plot_final(data, of="switches").lines) == having * models
    assert report.plot_heatmap(data).images[0].get_array().shape == (agents * models, 2)
    if "model" in data.dims:
        assert len(report.plot_final(data, x="dim").lines) == agents * 2


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        (report.plot_regret, {"colour": "betta"}, "Did you mean 'beta'"),
        (report.plot_regret, {"colour": "name"}, "Choose from: agent, beta"),
        (report.plot_final, {"x": "beta", "colour": "beta"}, "differs from line to line"),
        (report.plot_regret, {"quantiles": [0.1]}, "give pairs"),
        (report.plot_regret, {"quantiles": [10, 90]}, "from 0 to 1"),
        (report.plot_regret, {"of": "switches"}, "no curve"),
        (report.plot_final, {"statistic": "flat", "quantiles": [0, 1]}, "has no quantiles"),
        (report.plot_final, {"statistic": "flat", "of": "width"}, "describes regret only"),
        (report.plot_final, {"x": "dim"}, "Unknown axis 'dim'"),
        (report.plot_phases, {"of": "switches"}, "not a vector"),
    ],
)
def test_bad_input_is_named_before_a_figure_is_opened(plot, options, message):
    before = pyplot.get_fignums()
    with pytest.raises(InputError, match=message):
        plot(FEW.sel(zeta=0), **options)
    assert pyplot.get_fignums() == before


def test_a_quantity_that_no_agent_has_is_named():
    with pytest.raises(InputError, match="NaN for every agent"):
        report.regret_figure(FEW.sel(agent="uniform"), of="width")
