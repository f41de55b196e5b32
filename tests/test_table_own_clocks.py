"""Tables with a time column beside each value column."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from grid_support import as_frame, assert_read_alike, feed, read
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from teb_deploy.data.table.open import formats
from teb_deploy.data.table.reading import read_as, read_recording
from teb_deploy.data.table.split import tables
from teb_deploy.data.table.streaming import stream_as
from teb_deploy.errors import TebError
from teb_deploy.workflow.inputs.arguments import Selection
from teb_deploy.workflow.inputs.possible_sources import read_possible_sources

HEADER = "time_valve,valve,time_temp,temp"


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_BYTES", 600)
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 20)


@pytest.fixture
def saved(tmp_path):
    def save(*tags, header=HEADER, name="export", **keywords):
        path = tmp_path / f"{name}.csv"
        rows = pd.concat(tags, axis=1).to_csv(index=False, header=False, **keywords)
        path.write_text(f"{header}\n{rows}")
        return path

    return save


def tag(name, start, rows, every="5min"):
    time = pd.date_range(f"2024-03-20 {start}", periods=rows, freq=every)
    return pd.DataFrame(
        {"time": time, name: np.random.default_rng(rows).normal(size=rows).round(3)}
    )


VALVE, TEMP = tag("valve", "00:20", 50), tag("temp", "00:00", 70)


def assert_holds(rows, valve=VALVE, temp=TEMP):
    expected, found = valve.merge(temp, "outer", "time"), as_frame(rows)
    assert_array_equal(found.time, expected.time)
    assert_array_equal(found.iloc[:, :2], expected[["valve", "temp"]])


@pytest.mark.parametrize(
    ("header", "source", "target"),
    [
        (HEADER, "valve", "temp"),
        (HEADER, 2, "4"),
        (HEADER, "v*", "temp"),
        ("Time,valve,Time,temp", "valve", "temp"),
        ("Date,valve,Timestamp,temp", "valve", "temp"),
        ("Time,valve,Time (sensor 2),temp", "valve", "temp"),
        ("time_v,valve,time_temp,temp", "valve", "temp"),
        ("t1,valve,t2,temp", "valve", "temp"),
        (",valve,,temp", "valve", "temp"),
        ("valve Time,valve Value,temp Time,temp Value", "valve Value", "temp Value"),
        ("Time,Value,Time,Value", 2, 4),
        ("valve_time,value,temp_time,value", "valve", "temp"),
        ("valve,,temp,\nTime,Value,Time,Value", "valve", "temp"),
        ("valve,,temp,\nTime,Value,Time,Value", 2, 4),
    ],
)
def test_each_value_is_read_at_its_own_time(saved, monkeypatch, capsys, header, source, target):
    path = saved(VALVE, TEMP, header=header)
    rows = read(path, source, target)
    assert "at the times beside it" in capsys.readouterr().err
    assert_holds(rows)
    assert_read_alike(path, rows, monkeypatch, lines_at_once=1)


@pytest.mark.parametrize("load", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("header", [HEADER, "Time,valve,Time,temp"])
def test_frames_are_read_as_their_files_are(saved, load, header):
    frame = load(saved(VALVE, TEMP, header=header))
    rows = read(frame)
    assert_holds(rows)
    assert_holds(read_as(frame, rows.layout))
    assert_holds(read(pd.concat([VALVE, TEMP], axis=1)))


@pytest.mark.parametrize("is_summed", [False, True])
def test_other_rates_give_the_grid_of_joined_files(saved, monkeypatch, is_summed):
    valve = tag("valve", "00:00:07", 300, "1min")
    files = [saved(each, header=",".join(each), name=each.columns[1]) for each in (valve, TEMP)]
    path = saved(valve, TEMP)
    rows = read(path, every="15min", sum=2 if is_summed else None)
    joined = read(files, every="15min", sum="valve" if is_summed else None)
    assert_frame_equal(as_frame(rows), as_frame(joined))
    if not is_summed:  # A pipe cannot know where a total's readings end.
        assert_read_alike(path, rows, monkeypatch)


def test_further_columns_stay_with_their_clock(saved, monkeypatch):
    valve = VALVE.assign(quality=["Good"] * 49 + ["Bad"], spacer=None)
    temp = TEMP.astype({"temp": object}).assign(quality="Good")
    temp.loc[3, "temp"] = "I/O Timeout"
    header = "Time,Value,Quality,,Time,Value,Time,Value,Quality"
    path = saved(valve, tag("other", "00:01", 90), temp, header=header)
    rows = read(path, 2, 8)
    assert_holds(
        rows,
        VALVE.assign(valve=VALVE.valve.mask(VALVE.index == 49)),
        TEMP.assign(temp=TEMP.temp.mask(TEMP.index == 3)),
    )
    assert_read_alike(path, rows, monkeypatch)


def test_a_date_may_stand_beside_its_time_of_day(saved, monkeypatch):
    parts = [
        each.assign(time=each.time.dt.time).set_index(each.time.dt.date.rename("day")).reset_index()
        for each in (VALVE, TEMP)
    ]
    path = saved(*parts, header="date_1,time_1,valve,date_2,time_2,temp")
    rows = read(path)
    assert_holds(rows)
    assert_read_alike(path, rows, monkeypatch, lines_at_once=1)


def test_seconds_may_be_the_time(saved):
    counted = (each.assign(time=(each.time - TEMP.time[0]).dt.seconds) for each in (VALVE, TEMP))
    rows = read(saved(*counted, header="Time [s],valve,Time [s],temp"))
    assert_array_equal(rows.cells(), VALVE.merge(TEMP, "outer", "time")[["valve", "temp"]])


def test_a_time_may_follow_the_value_that_it_is_named_after(saved):
    tags = VALVE.iloc[:, ::-1], TEMP.iloc[:, ::-1]
    assert_holds(read(saved(*tags, header="valve,valve_time,temp,temp_time")))
    indexed = pd.read_csv(saved(VALVE, TEMP), index_col=0, parse_dates=True)
    for data in (indexed, saved(*tags, header="valve,Time,temp,Time")):
        with pytest.raises(TebError, match="several columns of times"):
            read(data)


def test_one_column_alone_has_its_own_times(saved):
    for each in (VALVE, TEMP):
        rows = read_recording(saved(VALVE, TEMP), target=[each.columns[1]])
        assert_array_equal(rows.time, each.time)


def test_a_scan_reads_all_clocks(saved):
    selection = Selection.of(saved(VALVE, TEMP), None, 4, None, None, {})
    assert_holds(read_possible_sources(selection).sources["valve"])


def test_such_files_follow_one_another_or_are_sites(saved):
    early, late = ((VALVE[rows], TEMP[rows]) for rows in (slice(25), slice(25, None)))
    assert_holds(read([saved(*early, name="early"), saved(*late, name="late")]))
    rows = read([saved(VALVE, TEMP, name=name) for name in "ab"])
    assert rows.series_names == ("a", "b")
    assert_holds(rows[70:])


def test_a_column_before_the_clocks_tells_sites_apart(saved, monkeypatch):
    site = pd.concat([VALVE, TEMP], axis=1)
    sites = pd.concat([site, site], keys=["a", "b"]).reset_index(level=0).sort_index(kind="stable")
    path = saved(sites, header=f"site,{HEADER}")
    rows = read(path)
    assert rows.series_names == ("a", "b")
    assert_holds(rows[70:])
    assert_read_alike(path, rows, monkeypatch)


def test_a_pipe_is_answered_once_every_clock_has_reached_a_time(saved, monkeypatch):
    path = saved(VALVE, TEMP)
    layout, waiting = read(path).layout, feed(monkeypatch, path.read_text())
    chunks = stream_as("-", layout)
    assert_array_equal(np.concatenate([next(chunks).time for _ in range(6)]), TEMP.time[:7])
    assert len(waiting) == len(TEMP) - 7


def test_a_clock_without_dates_is_refused(saved):
    with pytest.raises(TebError, match="shows no date"):
        read(saved(VALVE, TEMP, date_format="%H:%M:%S"))


def test_a_header_alone_has_no_rows(saved):
    with pytest.raises(TebError, match="no rows of data"):
        read(saved(VALVE[:0], TEMP[:0]))


def test_a_repeated_name_is_refused_with_the_positions(saved):
    with pytest.raises(TebError, match=r"no column 'Value'.*'column_2'"):
        read(saved(VALVE, TEMP, header="Time,Value,Time,Value"), "Value", 4)


@pytest.mark.parametrize(
    ("other", "options"),
    [
        *(("due_date", {}), ("sunrise", {}), ("valve_time", {}), ("last_updated", {})),
        ("time_valve", {}),
        ("time_temp", {"time": "time"}),
    ],
)
def test_other_dates_in_a_row_time_nothing(saved, other, options):
    rows = read(saved(VALVE, TEMP[:50], header=f"time,valve,{other},temp"), **options)
    assert_holds(rows, temp=TEMP[:50].assign(time=VALVE.time))


@pytest.mark.parametrize("times", [("order_date", "ship_date"), ("inlet_date", "outlet_date")])
def test_times_that_may_be_clocks_or_events_are_refused_with_advice_that_works(saved, times):
    path = saved(VALVE, TEMP[:50], header="{},valve,{},temp".format(*times))
    with pytest.raises(TebError, match="names do not say"):
        read(path)
    assert_holds(read(path, time=times[0]), temp=TEMP[:50].assign(time=VALVE.time))
    assert_holds(read(saved(VALVE, TEMP, header="time,valve,time,temp")))


@pytest.mark.parametrize("first", ["north", 7])
def test_times_around_the_values_are_one_clock(first):
    table = VALVE.assign(temp=TEMP.temp, end_time=VALVE.time + pd.Timedelta("1min"))
    table.insert(0, "site", first)
    rows = read(table.rename(columns={"time": "start_time"}))
    assert_holds(rows, temp=table[["time", "temp"]])


def test_an_index_of_dates_is_the_clock_beside_other_dates():
    table = VALVE.assign(due_date=TEMP.time, temp=TEMP.temp)
    assert_holds(read(table.set_index("time").rename_axis(None)), temp=table[["time", "temp"]])


@pytest.mark.parametrize("unused", [[], [tag("other", "00:01", 30)]])
def test_rows_may_end_where_the_last_clock_has_no_more_readings(saved, monkeypatch, unused):
    header = "time_temp,temp,time_valve,valve" + ",time_other,other" * len(unused)
    path = saved(TEMP, VALVE, *unused, header=header)
    path.write_text("".join(line.rstrip(",") + "\n" for line in path.read_text().splitlines()))
    rows = read(path)
    assert_holds(rows)
    assert_read_alike(path, rows, monkeypatch, lines_at_once=1)


@pytest.mark.parametrize("name", ["a", "z"])
def test_a_paired_file_keeps_its_clocks_before_or_after_a_plain_one(saved, name):
    early = TEMP[:4].assign(valve=[1.0, 2, 4, 3])
    plain = saved(early, header="time,temp,valve", name=name)
    paths = [plain, saved(VALVE[2:].reset_index(drop=True), TEMP[4:].reset_index(drop=True))]
    valve = pd.concat([early[["time", "valve"]], VALVE[2:]])
    rows = read(paths)
    assert_holds(rows, valve)
    streamed = np.vstack([chunk.cells() for chunk in stream_as(paths, rows.layout)])
    assert_array_equal(streamed, rows.cells())
