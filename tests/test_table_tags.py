"""Tables with a row for each tag and time, and files that are joined on their times."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from grid_support import as_frame, assert_read_alike, feed, read
from numpy.testing import assert_array_equal

from teb_deploy.data.table.open import formats
from teb_deploy.data.table.pivot import exports, readings
from teb_deploy.data.table.reading import read_as
from teb_deploy.data.table.split import tables
from teb_deploy.data.table.streaming import stream_as
from teb_deploy.errors import TebError


def plant(rows=120, seed=0, zone="UTC"):
    values = np.random.default_rng(seed).normal(size=(rows, 3)).round(3)
    time = pd.date_range("2024-03-30 22:00", periods=rows, freq="5min", tz=zone)
    return pd.DataFrame(values, columns=["valve", "temp", "other"]).assign(time=time)


def by_tag(wide, tag="tag", value="value"):
    return wide.melt([name for name in ("time", "site") if name in wide], None, tag, value)


def assert_holds(rows, wide, names=("valve", "temp")):
    found = as_frame(rows)
    assert_array_equal(found.iloc[:, :2], wide[list(names)])
    assert_array_equal(found.time, wide.time.dt.tz_convert(None))


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="export", **keywords):
        path = tmp_path / f"{name}.csv"
        path.write_text(frame if isinstance(frame, str) else frame.to_csv(index=False, **keywords))
        return path

    return save


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_BYTES", 600)
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 20)
    monkeypatch.setattr(readings, "_PIECE", 7)
    monkeypatch.setattr(readings, "_MERGED", 25)


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris"])
@pytest.mark.parametrize("order", ["tag", "time"])
@pytest.mark.usefixtures("small_chunks")
def test_each_tag_is_a_column_however_it_is_read(saved, monkeypatch, order, zone):
    wide = plant(zone=zone)  # In Paris the clocks change within these rows.
    path = saved(by_tag(wide).sort_values(order, kind="stable"))
    rows = read(path)
    assert_holds(rows, wide)
    assert_array_equal(rows.utc_offset, [time.utcoffset().total_seconds() for time in wide.time])
    assert_read_alike(path, rows, monkeypatch, lines_at_once=1)


@pytest.mark.usefixtures("small_chunks")
def test_readings_may_come_in_any_order(saved):
    wide = plant()
    shuffled = by_tag(wide).sample(frac=1, random_state=0)
    rows = read(shuffled)
    assert_holds(rows, wide)
    assert as_frame(*stream_as(saved(shuffled), rows.layout)).equals(as_frame(rows))


def influx(wide):
    long = by_tag(wide, "_field", "_value").rename(columns={"time": "_time"})
    long = long.assign(_measurement="boiler", _start=wide.time[0], table=0, result="")
    long = long[["result", "table", "_start", "_time", "_value", "_field", "_measurement"]]
    notes = "#group,false,false,true,false,false,true,true\n#default,_result,,,,,,\n"
    parts = (part.set_axis([""] * len(part)).to_csv() for _, part in long.groupby("_field"))
    return "\n".join(notes + part for part in parts)


def typed_columns(wide):
    long = by_tag(wide, "tagpath", "floatvalue")
    is_whole = long.tagpath == "valve"
    long["intvalue"] = long.floatvalue.where(is_whole)
    return long.assign(floatvalue=long.floatvalue.mask(is_whole), quality=192)


FORMS = {
    "influx": (influx, "valve", "temp"),
    "influx with its measurement": (influx, "boiler.valve", "boiler.temp"),
    "grafana": (
        lambda wide: by_tag(wide, "Series", "Value").to_csv(sep=";", decimal=",", index=False),
        "valve",
        "temp",
    ),
    "names that say nothing": (lambda wide: by_tag(wide, "Kanal", "Wert"), "VALVE", "t*p"),
    "numbered tags": (
        lambda wide: by_tag(wide.rename(columns={"valve": 101, "temp": 2, "other": 7}), "tag_id"),
        "101",
        "2",
    ),
    "several statistics": (
        lambda wide: by_tag(wide, value="max").assign(avg=lambda f: f["max"] - (f.tag == "valve")),
        "valve.max",
        "temp",
    ),
    "numbered tags under a bare id": (
        lambda wide: by_tag(wide.rename(columns={"valve": 101, "temp": 102, "other": 7}), "id"),
        "101",
        "102",
    ),
    "other columns that are named like values": (
        lambda wide: (
            by_tag(wide.assign(site=0))
            .assign(state="TX")
            .iloc[:, ::-1]
            .rename(columns={"site": "min_value"})
        ),
        "valve",
        "temp",
    ),
    "a column for each type": (typed_columns, "valve", "temp"),
}


@pytest.mark.parametrize("form", FORMS)
def test_historians_forms(saved, monkeypatch, form):
    wide, (write, source, target) = plant(), FORMS[form]
    path = saved(write(wide))
    rows = read(path, source, target)
    assert_holds(rows, wide)
    assert_read_alike(path, rows, monkeypatch)


@pytest.mark.parametrize("name", ["site", "Anlage"])
def test_a_column_beside_the_tag_tells_sites_apart(saved, monkeypatch, name):
    wide = pd.concat([plant(seed=seed).assign(site=f"s{seed}") for seed in (1, 2)])
    long = by_tag(wide).rename(columns={"site": name}).sort_values("time", kind="stable")
    path = saved(long.assign(checked=np.resize(["yes", "yes", "no", "no", "no"], len(long))))
    rows = read(path)
    assert (rows.layout.by, rows.series_names) == (name, ("s1", "s2"))
    assert_holds(rows, wide)
    assert_read_alike(path, rows, monkeypatch)


def test_a_counter_may_be_the_time():
    wide = plant().assign(time=np.arange(120))
    assert_array_equal(read(by_tag(wide)).values["target"][:, 0], wide.temp)


def test_a_column_of_serial_numbers_hides_no_tag(saved, monkeypatch, small_chunks):
    monkeypatch.setattr(exports, "_MOST_TAGS", 30)
    wide = plant()
    assert_holds(read(saved(by_tag(wide).assign(key=[f"r{at}x" for at in range(360)]))), wide)


def test_a_join_of_local_and_universal_times_is_noted(saved, capsys):
    read([saved(plant(zone=None)[["time", "valve"]], "a"), saved(plant()[["time", "temp"]], "b")])
    assert "taken as UTC" in capsys.readouterr().err


def test_a_bad_value_is_refused_with_the_way_that_rows_are_counted(saved):
    long = by_tag(plant()).astype({"value": object})
    long.loc[130, "value"] = "open"
    with pytest.raises(TebError, match=r"Row 11 of column 'temp'.*counted by time"):
        read(saved(long))
    assert np.isnan(read(saved(long), missing="open").values["target"][10])


def test_faults_and_bad_quality_are_missing(saved):
    long = by_tag(plant()).astype({"value": object}).assign(quality="Good")
    long.loc[5, "value"], long.loc[9, "quality"] = "I/O Timeout", "Bad"
    assert np.isnan(read(saved(long)).values["source"]).nonzero()[0].tolist() == [5, 9]


def test_a_tag_that_is_not_there_is_refused_with_those_that_are(saved):
    with pytest.raises(TebError, match=r"no column or tag 'valv'.*'other', 'temp', 'valve'"):
        read(saved(by_tag(plant())), source="valv")


@pytest.mark.parametrize("slip", ["VALVE", "valve."])
def test_a_tag_that_is_spelled_in_two_ways_is_noted(capsys, slip):
    long = by_tag(plant())
    long.loc[5, "tag"] = slip
    assert np.isnan(read(long).values["source"][5])
    assert "are two tags" in capsys.readouterr().err


def test_a_log_of_changes_is_held_on_a_grid(saved, monkeypatch):
    wide = plant(300).drop(columns="other").round({"valve": 0, "temp": 0})
    wide[["valve", "temp"]] += 10
    wide.loc[50:52, "valve"] = np.nan
    wide.loc[299, "temp"] = 20
    long = by_tag(wide, "entity_id", "state").astype({"state": object}).fillna("unavailable")
    long = long[long.state != long.groupby("entity_id").state.shift()]
    path = saved(long.rename(columns={"time": "last_changed"}))
    rows = read(path)
    assert_holds(rows, wide)
    assert rows.finer_target is None
    assert read(path, every="15min").finer_target is not None
    assert_holds(read(path, every="5min", hold="valve,temp"), wide)
    assert_read_alike(path, rows, monkeypatch)


def test_a_pipe_is_answered_as_soon_as_a_time_has_all_its_tags(saved, monkeypatch, capsys):
    long = by_tag(plant()).sort_values("time", kind="stable")
    layout, lines = read(long).layout, long.to_csv(index=False).splitlines(keepends=True)
    lines.insert(10, "yesterday,temp,1\n")
    waiting = feed(monkeypatch, "".join(lines))
    chunks = stream_as("-", layout)
    assert [len(next(chunks)) for _ in range(4)] == [1] * 4
    assert len(lines) - len(waiting) == 1 + 3 * 3 + 1 + 2
    assert "'yesterday', which is not a date" in capsys.readouterr().err


def test_a_file_that_lists_tag_after_tag_streams_in_flat_memory(saved, monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_BYTES", 2**14)
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 1000)
    monkeypatch.setattr(readings, "_PIECE", 250)
    monkeypatch.setattr(readings, "_MERGED", 1000)
    layout = read(by_tag(plant())).layout

    def peak(rows):
        path = saved(by_tag(plant(rows, zone=None).drop(columns="other")))
        tracemalloc.start()
        in_arrow = max(pa.total_allocated_bytes() for _ in stream_as(path, layout))
        in_python = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return in_arrow + in_python

    before = pa.total_allocated_bytes()
    assert peak(24_000) - before < 1.5 * (peak(4000) - before)


def test_files_are_joined_on_their_times(saved, monkeypatch):
    wide = plant()
    paths = [
        saved(wide[["time", "valve"]][10:][::-1], "valves"),
        saved(wide[["temp", "time"]][:60].rename(columns={"time": "date"}), "temps_1", sep=";"),
        saved(wide[["temp", "time"]][60:110], "temps_2"),
    ]
    rows = read(paths)
    wide.loc[:9, "valve"] = wide.loc[110:, "temp"] = np.nan
    assert_holds(rows, wide)
    assert_read_alike(paths, rows, monkeypatch)


def test_joined_files_settle_the_order_of_dates_only_if_they_show_it(saved):
    wide = plant(600).assign(time=lambda table: table.time + pd.Timedelta(days=2))
    month_first = {"date_format": "%m/%d/%Y %H:%M"}
    one_day = saved(wide[["time", "temp"]][30:60], "temps", **month_first)
    rows = read([saved(wide[["time", "valve"]], "valves", **month_first), one_day])
    assert_holds(rows[30:60], wide[30:60])
    with pytest.raises(TebError, match="may be day or month first"):
        read([saved(wide[["time", "valve"]], "iso"), one_day])


def test_a_file_of_one_value_column_goes_by_its_name(saved):
    wide = plant()
    paths = [saved(wide[["time"]].assign(value=wide[name]), name) for name in ("valve", "temp")]
    assert_holds(read(paths), wide)


def test_a_total_is_zero_only_where_its_file_reaches(saved):
    wide = plant().assign(valve=1.0)
    tips = saved(wide[["time", "valve"]][10:100:3], "tips")
    rows = read([tips, saved(wide[["time", "temp"]], "temps")], sum="valve")
    expected = np.full(120, np.nan)
    expected[10:98], expected[10:98:3] = 0, 1
    assert_array_equal(rows.values["source"][:, 0], expected)


def test_tag_files_of_the_same_time_are_sites(saved):
    sites = [plant(seed=seed) for seed in (1, 2)]
    rows = read([saved(by_tag(wide), name) for wide, name in zip(sites, "ab", strict=True)])
    assert rows.series_names == ("a", "b")
    assert_holds(rows, pd.concat(sites))
    assert len(read_as(by_tag(sites[0]), rows.layout)) == 120


def test_files_that_cannot_be_joined_are_refused(saved):
    wide = plant()
    valves, temps = saved(wide[["time", "valve"]][:50], "a"), saved(wide[["time", "temp"]], "b")
    with pytest.raises(TebError, match="'valve' ends before 'temp' begins"):
        read([valves, saved(wide[["time", "temp"]][60:], "c")])
    with pytest.raises(TebError, match="both have 'temp' for the same times"):
        read([valves, temps, saved(plant(seed=1)[["time", "temp"]], "d")])
    with pytest.raises(TebError, match=r"no column 'tmp'\. The files have 'valve', 'temp'"):
        read([valves, temps], target="tmp")


def test_rounded_values_that_repeat_as_often_as_is_due_are_no_log_of_changes(saved):
    weekdays = pd.bdate_range("2000-01-03", periods=5000, tz="UTC")
    wide = plant(5000).round({"valve": 2, "temp": 2}).assign(time=weekdays)
    assert_holds(read(by_tag(wide)), wide)
    assert_holds(read([saved(wide[["time", name]], name) for name in ("valve", "temp")]), wide)


@pytest.mark.parametrize("fault", ["NA", "", -999])
def test_a_total_of_missing_readings_is_missing_and_one_of_none_is_zero(saved, monkeypatch, fault):
    wide = plant(600).assign(valve=np.random.default_rng(0).poisson(20, 600))
    counts = wide[["time", "valve"]][::3].astype({"valve": object}).drop(index=12)
    counts.loc[[6, 30, 90], "valve"] = fault
    expected = wide.valve[::3].astype(float)
    expected.loc[[6, 30, 90]], expected.loc[12] = np.nan, 0
    temps = wide[["time", "temp"]][:-2]
    long = pd.concat([by_tag(counts), by_tag(temps)]).sort_values("time", kind="stable")
    for data in (saved(long), [saved(counts, "counts"), saved(temps, "temps")]):
        rows = read(data, source="temp", target="valve", sum="valve")
        assert_array_equal(rows.values["target"][:, 0], expected)
        assert rows.finer_target is None
        assert_read_alike(data, rows, monkeypatch)


@pytest.mark.parametrize("options", [{}, {"sum": "valve"}, {"every": "15min"}])
@pytest.mark.parametrize("form", [lambda wide: wide, by_tag], ids=["wide", "tagged"])
@pytest.mark.usefixtures("small_chunks")
def test_a_message_that_came_twice_counts_once(saved, monkeypatch, capsys, form, options):
    once = form(plant().drop(columns="other")).sort_values("time", kind="stable")
    twice = pd.concat([once, once.iloc[[4, 20, 21, 61]]]).sort_values("time", kind="stable")
    rows = read(saved(twice), **options)
    assert "repeat the time and values" in capsys.readouterr().err
    assert as_frame(rows).equals(as_frame(read(once, **options)))
    if options or form is by_tag:
        for lines_at_once in (1, 2, 3):
            assert_read_alike(saved(twice), rows, monkeypatch, lines_at_once)


def test_exports_that_overlap_are_summed_once(saved, monkeypatch):
    wide = plant()
    valves, temps = wide[["time", "valve"]], wide[["time", "temp"]]
    paths = [saved(valves[:70], "early"), saved(valves[60:], "late"), saved(temps, "temps")]
    rows = read(paths, sum="valve")
    assert_holds(rows, wide)
    assert_read_alike(paths, rows, monkeypatch)


def test_equal_sales_at_one_time_all_count_beside_a_faster_tag(saved, monkeypatch):
    wide = plant(600).assign(valve=1.0)
    sold = np.resize([1, 3, 2], 60)
    sales = wide.loc[wide.index[::10].repeat(sold), ["time", "valve"]]
    long = pd.concat([by_tag(sales), by_tag(wide[["time", "temp"]])])
    path = saved(long.sort_values("time", kind="stable"))
    rows = read(path, sum="valve")
    assert_array_equal(rows.values["source"][::10, 0], sold)
    assert_read_alike(path, rows, monkeypatch)
