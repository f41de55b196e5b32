"""Rows on a grid: `every` and `sum`, columns with their own clocks, and changes of rate."""

import re

import numpy as np
import pandas as pd
import pytest
from grid_support import as_frame, assert_read_alike, read
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import teb_deploy as teb
from teb_deploy.data.durations import seconds_in, spelled
from teb_deploy.data.table import TableOptions
from teb_deploy.data.table.reading import read_as
from teb_deploy.errors import TebError
from teb_deploy.schema import MONTH

START = pd.Timestamp("2024-01-01")


def at_seconds(seconds, seed=0):
    values = np.random.default_rng(seed).normal(size=(len(seconds), 2)).round(3)
    time = START + pd.to_timedelta(np.round(seconds, 3), "s")
    return pd.DataFrame(values, columns=["valve", "temp"]).assign(time=time)


def advised(message):
    """The keywords that a message offers."""
    return dict(re.findall(r'(every|sum)="([^"]+)"', message))


@pytest.mark.parametrize("span", [0.25, 1, 90, 300, 3600, 14 * 86_400, 3 * MONTH, 12 * MONTH])
def test_a_duration_is_read_as_it_is_spelled(span):
    assert seconds_in(spelled(span)) == span == seconds_in(pd.Timedelta(seconds=span))


@pytest.mark.parametrize("every", ["5", 5, "1M", "0s", "-1h", "a month", "1.5mo"])
def test_a_duration_needs_a_fixed_length(every):
    with pytest.raises(TebError, match="fixed length"):
        TableOptions(every=every)


@pytest.mark.parametrize("seed", range(4))
def test_a_row_holds_the_mean_or_the_total_of_the_interval_that_it_ends(
    tmp_path, monkeypatch, seed
):
    rng = np.random.default_rng(seed)
    sites = [at_seconds(rng.choice([1, 20, 60, 900], 150).cumsum(), seed + at) for at in (0, 9)]
    frame = pd.concat([sites[0].assign(site="a"), sites[1].assign(site="b")])
    path = tmp_path / "rows.csv"
    frame.sort_values("time", kind="stable").to_csv(path, index=False)
    rows = read(path, every="5min", sum="valve", by="site")
    ended = [site.resample("5min", on="time", closed="right", label="right") for site in sites]
    expected = pd.concat([each.agg({"valve": "sum", "temp": "mean"}) for each in ended])
    assert_allclose(as_frame(rows)[["valve", "temp"]], expected, atol=1e-12)
    assert_array_equal(rows.time, expected.index)
    assert_read_alike(path, rows, monkeypatch, lines_at_once=1 + 5 * seed)


@pytest.mark.parametrize("seed", range(24))
def test_no_source_moves_earlier_and_no_target_past_a_source_that_followed_it(tmp_path, seed):
    """Each value is its own time, so a row shows the latest moment that went into it."""
    rng = np.random.default_rng(seed)
    columns = {}
    for name in ("valve", "temp"):
        ticks = 60 * np.arange(200) + rng.uniform(0, 60) + rng.uniform(0, rng.choice([0, 20]), 200)
        ticks = ticks[rng.random(200) > 0.05].round(3)
        columns[name] = pd.DataFrame({"time": START + pd.to_timedelta(ticks, "s"), name: ticks})
    data = pd.concat(columns.values()).sort_values("time")
    if seed % 3 == 1:
        data = data.melt("time", var_name="tag").dropna()
    elif seed % 3 == 2:
        data = [tmp_path / f"{name}.csv" for name in columns]
        for path, frame in zip(data, columns.values(), strict=True):
            frame.to_csv(path, index=False)
    options = [{}, {"every": "1min"}, {"every": "7min"}, {"every": "150s", "hold": "valve"}]
    rows = as_frame(read(data, **options[seed % 4]))
    ends = (rows.time - START).dt.total_seconds().to_numpy()
    source, target = rows.valve.to_numpy(), rows.temp.to_numpy()
    assert min(np.isfinite(source).mean(), np.isfinite(target).mean()) > 0.7
    assert not (source > ends + 1e-6).any()
    assert not (np.fmax.accumulate(source)[:-1] > target[1:]).any()


@pytest.mark.parametrize("late", ["valve", "temp"])
@pytest.mark.parametrize("jitter", [0, 3])
def test_readings_a_few_seconds_apart_are_paired(tmp_path, monkeypatch, capsys, late, jitter):
    wide = at_seconds(300 * np.arange(100))
    delays = pd.to_timedelta(7 + np.random.default_rng(0).uniform(0, jitter, 100).round(3), "s")
    apart = [wide.drop(columns=late), wide[[late]].assign(time=wide.time + delays)]
    pd.concat(apart).sort_values("time").to_csv(path := tmp_path / "rows.csv", index=False)
    rows = read(path)
    assert "every 5 minutes are paired" in capsys.readouterr().err
    assert_array_equal(as_frame(rows)[["valve", "temp"]], wide[["valve", "temp"]])
    assert_read_alike(path, rows, monkeypatch)


def test_clocks_are_paired_at_their_own_step_even_if_that_is_not_round():
    wide = at_seconds(59 * np.arange(200))
    late = wide[["temp"]].assign(time=wide.time + pd.Timedelta("7s"))
    rows = read(pd.concat([wide.drop(columns="temp"), late]).sort_values("time"))
    assert_array_equal(as_frame(rows)[["valve", "temp"]], wide[["valve", "temp"]])


def test_a_slow_target_is_offered_a_grid_that_keeps_all_the_rain():
    frame = at_seconds(86_400 * np.arange(3, 3 + 14 * 20 + 1))
    frame["valve"], frame["temp"] = frame.valve.clip(0), frame.temp[::14]
    with pytest.raises(TebError) as refusal:
        read(frame)
    assert advised(refusal.value.remedy) == {"every": "14d", "sum": "valve"}
    rows = read(frame, **advised(refusal.value.remedy))
    assert_array_equal(rows.time, frame.time[::14])
    assert_allclose(rows.values["source"][1:, 0], frame.valve[1:].to_numpy().reshape(-1, 14).sum(1))
    with pytest.raises(TebError, match="perfect forecasts"):
        read(frame, every="1d", hold="temp")


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize(
    "dates", ["MS", "ME", "BMS", "BME", "QS-FEB", "QE", "YE-JUN", "30D", "13W"]
)
def test_a_sum_keeps_one_row_for_each_period(tmp_path, monkeypatch, dates, zone):
    time = pd.date_range("1990-07-01", periods=40, freq=dates, tz=zone)
    frame = at_seconds(np.arange(40)).assign(time=time, temp=np.arange(1, 41))
    frame.drop(20).to_csv(path := tmp_path / "rows.csv", index=False)
    rows = read(path, sum="temp")
    assert_array_equal(rows.values["target"][:, 0], frame.temp.where(frame.index != 20, 0))
    delays = (
        rows.time - pd.to_datetime(time, utc=True).tz_convert(None).to_numpy()
    ) / np.timedelta64(1, "D")
    assert 0 <= delays.min() <= delays.max() < (5 if zone or "B" in dates else 1e-9)
    assert_read_alike(path, rows, monkeypatch)


@pytest.mark.parametrize(
    ("dates", "months"), [("MS", 1), ("QS", 3), ("30D", 0), ("31D", 0), ("13W", 0), ("365D", 0)]
)
def test_a_sum_for_a_model_without_a_grid_keeps_its_step(dates, months):
    time = pd.date_range("1970", periods=100, freq=dates)
    frame = at_seconds(np.arange(100)).assign(time=time)
    rows = read_as(frame, read(frame).layout, TableOptions(sum="temp"))
    assert rows.layout.grid.months == months
    assert_array_equal(rows.values["target"][:, 0], frame.temp)


def test_month_starts_are_paired_with_month_ends(tmp_path):
    paths = [tmp_path / "valve.csv", tmp_path / "temp.csv"]
    for path, dates in zip(paths, ["MS", "ME"], strict=True):
        time = pd.date_range("1990", periods=100, freq=dates)
        pd.DataFrame({"time": time, path.stem: np.arange(100)}).to_csv(path, index=False)
    rows = as_frame(read(paths))
    assert_array_equal(rows.time, pd.date_range("1990", periods=101, freq="MS"))
    assert_array_equal(rows.valve[:-1], np.arange(100))
    assert_array_equal(rows.temp[1:], np.arange(100))


@pytest.mark.parametrize(("dates", "every"), [("MS", "3mo"), ("D", "1mo")])
def test_a_target_that_follows_the_calendar_is_offered_its_months(dates, every):
    frame = at_seconds(np.arange(600)).assign(time=pd.date_range("1990", periods=600, freq=dates))
    is_measured = frame.index % 3 == 1 if dates == "MS" else frame.time.dt.day == 20
    frame["temp"] = frame.temp.where(is_measured)
    with pytest.raises(TebError) as refusal:
        read(frame)
    assert advised(refusal.value.remedy) == {"every": every}
    rows = as_frame(read(frame, every=every)).dropna()
    assert_array_equal(rows.time, frame.time[is_measured])
    assert_allclose(
        rows.valve, frame.valve.groupby(np.cumsum(is_measured) - is_measured).mean()[:-1]
    )


def test_angles_and_classes_are_not_averaged_as_numbers():
    frame = at_seconds(60 * np.arange(1, 401))
    middles = np.linspace(0, 360, 200, endpoint=False)
    frame["wind_dir"] = (middles.repeat(2) + np.resize([-20, 20], 400)) % 360
    frame["mode"] = np.resize(["a", "c", "b", "b"], 400)
    rows = read(frame, "mode", "wind_dir", every="2min")
    assert_allclose((rows.values["target"][:, 0] - middles + 180) % 360, 180)
    assert_array_equal(rows.values["source"][:, 0], np.resize([2, 1], 200))


def test_a_code_is_taken_out_before_the_mean():
    frame = at_seconds(60 * np.arange(1, 201))
    frame.loc[[10, 50, 90], "temp"] = -999
    assert read(frame, every="2min").values["target"][5, 0] == frame.temp[11]


def test_days_end_at_midnight_on_the_rows_own_clock():
    frame = at_seconds(3600 * np.arange(1, 241))
    rows = read(frame.assign(time=frame.time.dt.tz_localize("Asia/Tokyo")), every="1d")
    assert_allclose(rows.values["target"][:, 0], frame.temp.to_numpy().reshape(-1, 24).mean(1))


def test_a_grid_needs_dates():
    with pytest.raises(TebError, match="need dates"):
        read(at_seconds(np.arange(50)).drop(columns="time"), every="5s")


@pytest.mark.parametrize("mean", [0.4, 0.9, 2.5])
def test_days_without_sales_are_missing_until_they_are_summed(capsys, mean):
    frame = at_seconds(86_400 * np.arange(600))
    frame["temp"] = np.random.default_rng(0).poisson(mean, 600)
    frame.loc[[0, 599], "temp"] = 1
    rows = read(frame[frame.temp > 0])
    assert_array_equal(rows.values["target"][:, 0], frame.temp.where(frame.temp > 0))
    summed = read(frame[frame.temp > 0], **advised(capsys.readouterr().err))
    assert_array_equal(summed.values["target"][:, 0], frame.temp)


@pytest.mark.parametrize("mean", [0.05, 0.15])
@pytest.mark.parametrize("dates", ["D", "2h", "W", "MS"])
def test_rare_sales_are_summed_by_the_unit_of_their_clock(dates, mean):
    frame = at_seconds(np.arange(600)).assign(time=pd.date_range("1970", periods=600, freq=dates))
    frame["temp"] = np.random.default_rng(0).poisson(mean, 600)
    frame.loc[[0, 599], "temp"] = 1
    rows = read(frame[frame.temp > 0], sum="temp", hold="valve")
    assert_array_equal(rows.time, frame.time)
    assert_array_equal(rows.values["target"][:, 0], frame.temp)


def test_totals_of_a_loose_schedule_keep_their_rate():
    days = 14 * np.arange(100) + np.random.default_rng(0).integers(-2, 3, 100)
    assert read(at_seconds(86_400 * days), sum="temp").layout.grid.seconds == 14 * 86_400


@pytest.mark.parametrize(("slow", "fast"), [(100, 300), (300, 100)])
@pytest.mark.parametrize("slow_step", [600, 86_400])
def test_no_window_mixes_two_rates(capsys, slow, fast, slow_step):
    frame = at_seconds(np.repeat([slow_step, 300], [slow, fast]).cumsum())
    rows, message = read(frame), capsys.readouterr().err
    assert "5 minutes" in message
    assert ("1 day" if slow_step > 600 else "10 minutes") in message
    step = slow_step if slow > fast else 300
    assert abs(len(rows) - 300) <= 1
    for each in (rows, read_as(frame, rows.layout)):
        pauses = np.diff(each.time) / np.timedelta64(1, "s")
        assert set(pauses[~each.breaks[1:]]) == {step}
    assert read(frame, **advised(message)).layout.step_seconds == slow_step


def test_a_logger_that_is_slower_at_night_keeps_every_row_of_the_day():
    frame = at_seconds(300 * np.arange(1000))
    is_day = frame.time.dt.strftime("%H:%M").between("08:00", "20:00")
    rows = read(frame[is_day | (frame.time.dt.minute % 15 == 0)])
    assert_array_equal(rows.time, frame.time[is_day])


def test_a_series_at_another_rate_is_named_and_forgotten(capsys):
    steps = {"a": 300, "b": 600, "c": 300}
    sites = [at_seconds(step * np.arange(100)).assign(site=site) for site, step in steps.items()]
    rows = read(pd.concat(sites), by="site")
    assert "left out: 'b'" in capsys.readouterr().err
    assert rows.series_names == ("a", "c")
    assert [(name, len(own)) for name, own in rows.each_series()] == [("a", 100), ("c", 100)]


def test_a_model_of_one_rate_notes_a_later_change(capsys):
    layout = read(at_seconds(600 * np.arange(100))).layout
    rows = read_as(at_seconds(np.repeat([600, 60], [100, 50]).cumsum()), layout)
    assert "some rows come every 1 minute" in capsys.readouterr().err
    assert rows.breaks[130:].all()
    assert not rows.breaks[:100].any()


@pytest.fixture(scope="module")
def thinned(private_cache, tmp_path_factory):
    """By tag: a source that drives the target, and one that only echoes it."""
    cause, noise, blur = np.random.default_rng(0).standard_normal((3, 3000))
    target = lfilter([1], [1, -0.9], noise + 0.7 * np.roll(cause, 4))
    echo = target + 0.1 * blur
    wide = at_seconds(60 * np.arange(1, 3001))[["time"]].assign(y=target, cause=cause, echo=echo)
    long = wide.melt("time", var_name="tag")
    output = tmp_path_factory.mktemp("thinned")
    return long, teb.fit(long, source="cause", target="y", every="5min", output=output)


def test_a_true_link_survives_a_grid_and_the_model_remembers_that(thinned):
    long, fitted = thinned
    assert fitted.verdict == "transfer"
    model = teb.load(fitted.model)
    assert len(model.run(long).kl) == 600
    assert teb.evaluate(model, long).verdict == "transfer"


def test_an_echo_of_what_a_grid_hides_is_no_transfer(thinned):
    long, _ = thinned
    cause, echo = teb.scan(long, target="y", every="5min", hold="echo").ranking
    assert (cause.source, cause.verdict) == ("cause", "transfer")
    assert echo.interval[0] > 0
    assert echo.verdict == "inconclusive"
    assert "finer rows" in echo.reason


def test_a_backtest_counts_the_rows_of_the_grid(thinned):
    long, _ = thinned
    result = teb.backtest(
        long, source="cause", target="y", every="5min", initial=500, refit_every=100
    )
    assert [(period.trained_on, period.rows) for period in result.by_period] == [(500, 100)]
