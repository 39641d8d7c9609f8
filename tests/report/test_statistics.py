import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxlinrl import InputError, report
from jaxlinrl.report import intervals, slices
from tests.report.results import random_results, results

# Means 2 and 4 over a hundredfold range; the last run is not ok.
WORKED = results(
    [[[[1, 1], [2, 2], [2, 4], [3, 9], [np.nan, 1e9]]]], [1, 100], ok=[1, 1, 1, 1, 0], last=None
)


def test_summary_by_hand():
    row = report.summary(WORKED).iloc[0]
    assert (row["runs"], row["not_ok"]) == (5, 1)
    assert list(row[["mean", "median", "q25", "q75", "flat"]]) == [4, 3, 1.75, 5.25, 0.5]
    assert row["exponent"] == pytest.approx(np.log(2) / np.log(100))
    assert 1 <= row["low"] < 4 < row["high"] <= 9
    assert row["exponent_low"] == 0  # 1 resample in 16 holds flat runs only


def test_curves_by_hand():
    table = report.curves(WORKED, quantiles=[0, 0.5, 0.975])
    assert table[["episode", "mean", "q0", "median", "not_ok"]].to_numpy().tolist() == [
        [1, 2, 1, 2, 1],
        [100, 4, 1, 3, 1],
    ]
    assert table["q97.5"].tolist() == pytest.approx([2.925, 8.625])


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_exponent_reads_the_last_decade(power):
    curve = np.array([0.001, 100**power, 500**power, 1000**power])
    row = report.summary(results([[[curve, 3 * curve]]], [1, 100, 500, 1000])).iloc[0]
    assert list(row[["exponent", "exponent_low", "exponent_high"]]) == pytest.approx([power] * 3)


def test_flat_means_none_after_half_way():
    data = results(np.ones((1, 1, 3, 1)), [100], last=[0, 50, 51])
    assert report.summary(data)["flat"].item() == pytest.approx(2 / 3)


@given(st.integers(0, 60), st.integers(0, 60))
def test_share_is_wilsons(successes, failures):
    runs = successes + failures + 1
    expected = stats.binomtest(successes, runs).proportion_ci(method="wilson")
    assert intervals.share(successes, runs)[1:] == pytest.approx(tuple(expected), abs=1e-12)


def test_bootstrap_agrees_with_scipy():
    values = np.random.default_rng(1).exponential(size=100)
    expected = stats.bootstrap([values], np.mean, method="percentile").confidence_interval
    found = intervals.estimate(intervals.resampled_means(values))
    assert found[1:] == pytest.approx(tuple(expected), abs=0.03)


@pytest.mark.parametrize("runs", [200, 5003])
def test_intervals_cover_the_mean(runs):
    samples = np.random.default_rng(2).exponential(size=(runs, 600))
    mean, low, high = intervals.ends(intervals.resampled_means(samples), 0.95)
    np.testing.assert_allclose(mean, samples.mean(0))
    assert 0.92 < ((low < 1) & (high > 1)).mean() < 0.98


@pytest.mark.filterwarnings("error")
def test_one_seed_has_no_interval_and_no_ok_run_has_no_statistic():
    data = results([[[[1, 3]]], [[[1, 3]]]], [1, 10], ok=[[[True]], [[False]]])
    alone, failed = (row for _, row in report.summary(data).iterrows())
    assert alone["mean"] == alone["median"] == 3
    assert np.isnan(alone["low"])
    assert failed["not_ok"] == 1
    assert failed["mean":"exponent_high"].isna().all()
    assert report.curves(data)["median"].isna().tolist() == [False, False, True, True]
    assert report.paired_differences(data, "agent 0").loc[0, "mean":].isna().all()


def test_paired_differences_by_hand():
    final = np.array([[10, 200, 3000, 7, 5], [9, 198, 2997, 7, 1e9]])[:, None, :, None]
    data = results(final, [10], ok=[[[1, 1, 1, 1, 0]], [[1, 1, 1, 1, 1]]])
    row = report.paired_differences(data, "agent 0").iloc[0]
    assert list(row[["agent", "not_ok", "mean", "better", "worse"]]) == [
        "agent 1",
        1,
        -1.5,
        0.75,
        0,
    ]
    assert -3 <= row["low"] < row["high"] < 0


def test_best_setting_is_picked_on_some_seeds_and_reported_on_others():
    final = np.array([[1, 1, 8, 10], [2, 2, 3, 3], [0, 99, 0, 0], [5, 5, 6, 6]])[:, None, :, None]
    ok = np.ones((4, 1, 4), bool)
    ok[2, 0, 1] = False  # would win by failing on the hard seed
    data = results(final, [10], ["a1", "a2", "a3", "b"], ok=ok, name=["a", "a", "a", "b"])
    table = report.best_settings(data)[["name", "agent", "runs", "mean", "tuning_mean"]]
    assert table.to_numpy().tolist() == [["a", "a1", 2, 9, 1], ["b", "b", 2, 6, 5]]
    assert report.best_settings(data, tuning_seeds=3)["agent"].tolist() == ["a2", "b"]


@pytest.mark.parametrize("most", [1, 30, 100])
@pytest.mark.parametrize("function", [report.summary, report.curves, report.best_settings])
def test_slices_and_dimension_order_change_nothing(function, most, monkeypatch):
    data = random_results()
    whole = function(data)
    monkeypatch.setattr(slices, "MOST_VALUES", most)
    pd.testing.assert_frame_equal(function(data.transpose()), whole)


@pytest.mark.parametrize("function", [report.summary, report.curves])
@pytest.mark.parametrize("where", [{"agent": 1}, {"zeta": 1}, {"seed": 2}, {"episode": 3}])
def test_a_selected_value_counts_as_a_dimension(function, where):
    data, kept = random_results(), {name: [index] for name, index in where.items()}
    pd.testing.assert_frame_equal(function(data.isel(where)), function(data.isel(kept)))


@pytest.mark.slow
def test_a_file_is_read_in_slices(tmp_path, monkeypatch):
    regret = np.ones((1, 1, 100_000, 64))
    results(regret, np.arange(1, 65), last=1).to_netcdf(tmp_path / "r.nc", engine="h5netcdf")
    monkeypatch.setattr(slices, "MOST_VALUES", 2**19)
    intervals.resampled_means(np.ones(1000))  # the table of draws is made once
    with xr.open_dataset(tmp_path / "r.nc", engine="h5netcdf") as data:
        tracemalloc.start()
        assert report.summary(data)["mean"].item() == report.curves(data)["median"].max() == 1
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < regret.nbytes / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: report.summary(data["regret"]), "not a DataArray"),
        (lambda data: report.summary(data.drop_vars("ok")), "no 'ok'"),
        (lambda data: report.summary(data.isel(seed=[])), "leaves no seed"),
        (lambda data: report.summary(data, level=95), "level must be"),
        (lambda data: report.curves(data, quantiles=[25]), "from 0 to 1"),
        (lambda data: report.paired_differences(data, "agent0"), "Did you mean 'agent 0'"),
        (lambda data: report.paired_differences(data.isel(agent=0), "agent 0"), "two agents"),
        (lambda data: report.best_settings(data.isel(seed=[0])), "at least 2 seeds"),
        (lambda data: report.best_settings(data, tuning_seeds=9), "at most 8"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(random_results())


def test_flat_is_judged_within_the_episodes_shown():
    steps = [[1, 0, 0, 0, 0], [1, 0, 0, 0, 1], [1, 0, 0, 1, 1], [1, 1, 1, 1, 0]]
    data = results(np.cumsum(steps, -1)[None, None], [10, 50, 60, 100, 200])

    def flat(episodes):
        return report.summary(data.sel(episode=episodes))["flat"].item()

    assert flat(slice(None)) == 2 / 4
    assert flat(slice(100)) == flat([50, 100]) == flat([10, 60, 100]) == 2 / 4
    assert report.summary(data.isel(agent=0, zeta=0, episode=slice(4)))["flat"].item() == 2 / 4
    assert np.isnan([flat([10, 100]), flat([60, 100]), flat(100)]).all()
