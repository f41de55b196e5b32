"""A routine pause is one step, any other short one is blank rows, and a long one is a break."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import teb_deploy as teb
from teb_deploy.data.grouping import with_pauses
from teb_deploy.data.table import TableOptions
from teb_deploy.data.table.reading import read_as, read_recording
from teb_deploy.data.table.streaming import stream_as
from teb_deploy.errors import TebError
from teb_deploy.schema import Layout

START = pd.Timestamp("2021-01-04")
HOURS = pd.date_range(START, periods=2000, freq="h")
WEEKDAYS = pd.bdate_range(START, periods=800)
MINUTES = pd.date_range("2021-02-01", "2021-05-01", freq="5min", tz="America/New_York")


def table(times):
    x, y = np.random.default_rng(0).normal(size=(2, len(times)))
    return pd.DataFrame({"time": times, "x": x, "y": y})


def learned(times, **options):
    return read_recording(table(times), source="x", target="y", options=TableOptions(**options))


def after(seconds):
    return START + pd.to_timedelta(np.cumsum(seconds), "s")


ROUTINES = {
    "hours": HOURS,
    "weekdays": WEEKDAYS,
    "holidays": WEEKDAYS.delete([*range(20, 800, 100), *range(52, 800, 150)]),
    "office hours": HOURS[(HOURS.hour >= 9) & (HOURS.hour < 17) & (HOURS.day_of_week < 5)],
    "summer time": MINUTES[(MINUTES.hour >= 10) & (MINUTES.hour < 16) & (MINUTES.day_of_week < 5)],
    "twice a day": HOURS[HOURS.hour.isin([8, 16])],
    "months": pd.date_range(START, periods=200, freq="MS"),
    "whole seconds": after(np.random.default_rng(0).choice([1, 2], 900, p=[0.93, 0.07])),
    "jitter": after(np.random.default_rng(0).uniform(2, 18, 900).round(3)),
}


@pytest.mark.parametrize("times", ROUTINES.values(), ids=ROUTINES)
def test_routine_pauses_are_steps_and_many_missing_rows_are_a_break(times):
    recording = learned(times)
    assert not recording.breaks.any() and recording.is_absent is None
    layout = msgspec.json.decode(msgspec.json.encode(recording.layout), type=Layout)
    gapped = times.delete(range(101, 141))
    for rows in (read_as(table(gapped), layout), learned(gapped)):
        assert_array_equal(rows.breaks, np.arange(len(gapped)) == 101)


@pytest.mark.parametrize("name", ["hours", "weekdays", "office hours", "twice a day", "months"])
@pytest.mark.parametrize("count", [2, 3, 9, 24])
def test_a_few_missing_rows_are_put_back_where_they_were_due(name, count):
    times = ROUTINES[name][:200]
    layout = learned(ROUTINES[name]).layout
    if name == "months":  # Their lengths differ, and so do their times from even steps.
        count = min(count, 9)
    for first in range(20, 62):
        rows = read_as(table(times.delete(range(first, first + count))), layout)
        assert np.flatnonzero(rows.is_absent).tolist() == [*range(first, first + count)]
        assert abs(rows.time - times).max() <= pd.Timedelta(days=3 if name == "months" else 0)
        assert not rows.breaks.any() and with_pauses(rows) is rows


def test_missing_rows_beside_a_night_are_counted_in_summer_and_in_winter():
    times = ROUTINES["summer time"]
    mornings = np.flatnonzero((times.hour == 10) & (times.minute == 0) & (times.day_of_week > 0))
    gone = np.sort(np.r_[mornings[::2], mornings[1::2] - 6][:, None] + np.arange(6), None)
    rows = read_as(table(times.delete(gone)), learned(times).layout)
    assert_array_equal(np.flatnonzero(rows.is_absent), gone)


@pytest.mark.parametrize("share", [0.01, 0.15])
def test_rows_that_are_often_lost_are_still_missing(share):
    kept = np.flatnonzero(np.random.default_rng(0).random(len(HOURS)) > share)
    assert_array_equal(np.flatnonzero(learned(HOURS[kept]).is_own()), kept - kept[0])


def test_max_gap_replaces_the_routine():
    gapped = table(HOURS.delete(range(50, 56)))
    assert read_as(gapped, learned(HOURS, max_gap=10).layout).is_absent is None
    assert read_as(gapped, learned(HOURS).layout, TableOptions(max_gap=7)).is_absent is None
    assert learned(WEEKDAYS, max_gap=2).is_absent.sum() == 2 * 159


@pytest.mark.parametrize(("step", "words"), [("15min", "15 minutes"), ("D", "1 day")])
def test_another_rate_is_named(capsys, step, words):
    layout, rows = learned(HOURS).layout, table(pd.date_range(START, periods=50, freq=step))
    for reading in (read_as, lambda *arguments: list(stream_as(*arguments))):
        with pytest.raises(TebError, match=f"every {words}, .* every 1 hour"):
            reading(rows, layout)
    assert read_as(rows, replace(layout, routine_pauses=None)).own_count() == 50
    assert words in capsys.readouterr().err


def test_the_monitor_names_another_rate_once(capsys):
    model = teb.load(Path(__file__).parent / "fixtures/format-1/table/model.onnx")
    assert model.schema.routine_pauses is None
    model.schema = replace(model.schema, step_seconds=60.0)
    monitor = teb.Monitor(model)
    row = [np.full(signal.shape, np.nan) for signal in model.schema.signals.values()]
    for time in HOURS[:30]:
        monitor.step(*row, time=time)
    assert capsys.readouterr().err.count("every 1 hour") == 1
