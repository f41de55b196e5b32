"""Times, headers and codes as instruments and publishers write them."""

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from teb_deploy.data.cleaning.outliers import without_wild_values
from teb_deploy.data.table import TableOptions
from teb_deploy.data.table.open import formats as opening
from teb_deploy.data.table.reading import column_names, read_as, read_recording
from teb_deploy.data.table.split import tables
from teb_deploy.data.table.streaming import stream_as
from teb_deploy.data.values import decode_cell
from teb_deploy.errors import TebError

ROWS = 400
X, Y = np.random.default_rng(0).normal(size=(2, ROWS)).round(2)
FOUR_ROWS = {"x": X[:4], "y": Y[:4]}


@pytest.fixture
def save(tmp_path):
    def write(content):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / "a.csv").write_text(text, "utf-8")
        return tmp_path / "a.csv"

    return write


def read(data, **options):
    return read_recording(data, source="x", target="y", options=TableOptions(**options))


def target(recording):
    return recording.values["target"][:, 0]


@pytest.mark.parametrize(
    ("step", "header", "spelling"),
    [
        ("h", "#YY,MM,DD,hh,mm", "%Y,%m,%d,%H,%M"),
        ("h", "YY,MM,DD,hh", "%y,%m,%d,%H"),
        ("h", "Day,Month,Year,Hour", "%d,%b,%Y,%H"),
        ("h", "year,month,day,time", "%Y,%m,%d,%H:%M"),
        ("30min", "Year,DOY,HHMM", "%Y,%j,%H%M"),
        ("h", "Date,Hour", "%Y-%m-%d,%H"),
        ("h", "Date,Time", "%d.%m.%Y,%H.%M.%S"),
        ("h", "MESS_DATUM", "%Y%m%d%H"),
        ("h", "time", "%Y%m%d:%H%M"),
        ("h", "when", "%d.%m.%Y %H:%M - %d.%m.%Y %H:59"),
        ("h", "AAAAMMJJHH", "%Y%m%d%H"),
        ("h", "MESS_DATUM", "%Y%m%d%H:%M"),
        ("h", "obs_year,obs_month,obs_day,obs_hour", "%Y,%m,%d,%H"),
        ("h", "UTC_DATE,UTC_TIME", "%Y%m%d,%H%M"),
        ("5min", "<DATE>,<TIME>", "%Y%m%d,%H%M%S"),
        ("h", "Date,Time", "%Y-%m-%d,%H:00-%H:59"),
        ("h", "Date,Time", "%Y-%m-%d,%I %p"),
        ("h", "stamp", "%Y-%m-%d_%H-%M-%S"),
        ("h", "stamp", "%d%b%Y:%H:%M:%S"),
        ("h", "stamp", "%d-%b-%y %I.%M.%S.000000 %p"),
        ("h", "stamp", "%Y-%m-%d %H:%M:%S +0000 UTC"),
        ("s", "stamp", "%d.%m.%Y %H:%M:%S:000"),
        ("500ms", "year,month,day,hour,minute,second", "%Y,%m,%d,%H,%M,%S.%f"),
        ("h", "time", "%m/%d/%Y %H:%M"),
        ("h", "time", "%d/%m/%Y %H:%M"),
        ("MS", "date", "%m/%d/%Y"),
        ("MS", "date", "%d/%m/%Y"),
        ("MS", "Monat", "%m.%Y"),
        ("D", "YEARMODA", "%Y%m%d"),
        ("D", "date", "%y%m%d"),
        ("D", "date", "%Y-%j"),
        ("D", "date", "%Y%j"),
        ("D", "date", "%G-W%V-%u"),
        ("W-MON", "week", "%G-W%V"),
        ("W-MON", "week", "%G%V"),
        ("W-MON", "year,week", "%G,%V"),
        ("MS", "date", "%Y%m"),
        ("MS", "", "%Y%m"),
        ("MS", "Date", "%Y.%m"),
        ("MS", "period", "%YM%m"),
        ("MS", "month", "%b-%y"),
        ("MS", "month", "%y-%b"),
        ("MS", "Year,Month", "%Y,%B"),
        ("QS", "quarter", "%YQ{}"),
        ("QS", "quarter", "Q{} %Y"),
        ("QS", "Year,Quarter", "%Y,Q{}"),
        ("MS", "Year,Period", "%Y,M%m"),
        ("QS", "Year,Period", "%Y,Q{}"),
        ("QS", "year,period", "%Y,Q0{}"),
        ("YS", "Year", "%Y"),
    ],
)
def test_times_newest_first(save, step, header, spelling):
    times = pd.date_range("1990-01-01", periods=70, freq=step)
    cells = [time.strftime(spelling.format(time.quarter)) for time in times]
    lines = [f"{cell},{x},{y}\n" for cell, x, y in zip(cells, X, Y, strict=False)]
    path = save(f"{header},x,y\n" + "".join(reversed(lines)))
    recording = read(path)
    for rows in (recording, *stream_as(path, recording.layout)):
        assert_array_equal(rows.time, times)
        assert_array_equal(target(rows), Y[:70])
        assert not rows.breaks.any()
    assert column_names(path) == ["x", "y"]


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("date,time", "{},{}:00"),
        ("date", "{} {}:00"),
        ("date,hour", "{},{}"),
        ("date,hr", "{},{}00"),
    ],
)
def test_hour_24_is_the_next_midnight(save, header, form):
    times = [("01/31/2021", 23), ("01/31/2021", 24), ("02/01/2021", 1)]
    lines = [f"{form.format(*time)},{i},{i}\n" for i, time in enumerate(times)]
    expected = pd.date_range("2021-01-31 23:00", periods=3, freq="h")
    assert_array_equal(read(save(f"{header},x,y\n" + "".join(lines))).time, expected)


def test_what_only_looks_like_a_time_is_none(save):
    rng = np.random.default_rng(0)
    cars = {"year": rng.integers(1990, 2020, ROWS), "month": rng.integers(1, 13, ROWS)}
    assert read(pd.DataFrame({**cars, "x": X, "y": Y})).time is None
    assert read(save("day,x,y\nApr-29,1,1\nApr-30,2,2\nMay-01,3,3\n")).time is None


HOURS = pd.date_range("2021-03-01", periods=ROWS, freq="h")
UNIX = HOURS.to_numpy("datetime64[s]").view(np.int64)


@pytest.mark.parametrize(
    "columns",
    [
        {"dt": UNIX},
        {"eventTime": 1000 * UNIX},
        {"date": HOURS.strftime("%Y-%m-%d"), "place": "A", "local": HOURS.strftime("%H:%M")},
    ],
)
def test_times_are_known_by_their_values(save, columns):
    recording = read(save(pd.DataFrame({**columns, "x": X, "y": Y})[::-1]))
    assert_array_equal(recording.time, HOURS)
    assert_array_equal(target(recording), Y)


def test_serial_numbers_and_meters_are_no_times():
    for numbers in (UNIX[0] + np.arange(ROWS), UNIX + np.cumsum(100 * np.abs(X)).astype(int)):
        assert read({"reading": numbers, "x": X, "y": Y}).time is None


def test_a_measured_time_of_day_is_not_joined_to_the_date():
    days = pd.date_range("2021", periods=ROWS)
    peaks = [f"{hour:02}:00" for hour in np.random.default_rng(0).integers(24, size=ROWS)]
    assert_array_equal(read({"date": days, "peak time": peaks, "x": X, "y": Y}).time, days)


def test_hours_with_decimals():
    recording = read({"Year": [2021] * 4, "DoY": [1] * 4, "Hour": [0, 0.5, 1, 1.5]} | FOUR_ROWS)
    assert_array_equal(recording.time, pd.date_range("2021", periods=4, freq="30min"))


@pytest.mark.parametrize(
    "columns",
    [
        {"Time": pd.date_range("2021", periods=ROWS, freq="s").strftime("%H:%M:%S")},
        {"Elapsed Time (min)": np.arange(ROWS) / 2},
    ],
)
def test_a_clock_without_dates_turns_the_rows_round(columns):
    recording = read(pd.DataFrame({**columns, "x": X, "y": Y})[::-1])
    assert_array_equal(target(recording), Y)
    assert recording.time is None


STEPS = np.arange(ROWS)
DAYS = pd.date_range("2019-10-01", periods=ROWS)
SECONDS = pd.date_range("2021-03-01 23:58", periods=ROWS, freq="s")


def assert_read_in_order(path, **options):
    """Both whole and in chunks, the rows are those of `Y`, with no break."""
    recording = read(path, **options)
    chunks = list(stream_as(path, recording.layout))
    for pieces in ([recording], chunks):
        assert_array_equal(np.concatenate([target(rows) for rows in pieces]), Y)
        assert not any(rows.breaks.any() for rows in pieces)
    return recording


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "columns",
    [
        {"JD": 2459000.5 + STEPS},
        {"MJD": 59000 + STEPS},
        {"datenum": (738000 + STEPS / 24).round(5)},
        {"Day": DAYS.day, "Month": DAYS.strftime("%b")},
        {"Month": HOURS.month, "Day": HOURS.day, "Hour": HOURS.hour},
        {"hour": SECONDS.hour, "min": SECONDS.minute, "sec": SECONDS.second},
        {"day": DAYS.strftime("%b-%d")},
        {"day": STEPS - 300},
        {"Year": [f"{year}/{(year + 1) % 100:02}" for year in 1620 + STEPS]},
        {"fiscal_year": [f"FY{year}" for year in 1620 + STEPS]},
        {"FY": [f"FY{year % 100:02}" for year in 1920 + STEPS // 4], "Qtr": STEPS % 4 + 1},
        {"Year": 1990 + STEPS // 13, "Period": STEPS % 13 + 1},
    ],
)
def test_times_that_are_no_dates_give_the_order(save, monkeypatch, columns, direction):
    monkeypatch.setattr(opening, "_BLOCK_BYTES", 300)
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 1)
    path = save(pd.DataFrame({**columns, "x": X, "y": Y})[::direction])
    assert assert_read_in_order(path).time is None
    assert_array_equal(target(read(path, time=0)), Y[::direction])


def test_series_without_dates_are_found_and_turned_round(capsys):
    sites = {"site": np.tile(["a", "b"], ROWS // 2), "day": STEPS // 2}
    recording = read(pd.DataFrame({**sites, "x": X, "y": Y})[::-1])
    assert_array_equal(target(recording), [*Y[::2], *Y[1::2]])
    assert "Going by 'day', the rows are newest first" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["days_to_expiry", "time left", "mm/day", "mm", "min", "Period"])
def test_a_falling_measurement_gives_no_order(save, name):
    assert_read_in_order(save(pd.DataFrame({name: 500 - STEPS / 2, "x": X, "y": Y})))


def test_day_numbers_show_missing_rows():
    recording = read({"JD": 2459000.5 + STEPS + 5 * (STEPS >= 300), "x": X, "y": Y})
    assert_array_equal(np.flatnonzero(recording.is_absent), range(300, 305))


def test_a_yearly_average_among_months_is_refused(save):
    with pytest.raises(TebError, match="'M13', which is no period of a year"):
        read(save("Year,Period,x,y\n2020,M01,1,1\n2019,M13,2,2\n2019,M12,3,3\n"))


@pytest.mark.parametrize("name", ["min", "mm"])
@pytest.mark.parametrize("step", ["10min", "s", "100ms"])
def test_an_abbreviated_minute(save, name, step):
    times = pd.date_range("2021-03-01 00:30:30", periods=ROWS, freq=step)
    seconds = times.second + times.microsecond / 1e6
    parts = {"date": times.date, "hour": times.hour, name: times.minute, "sec": seconds}
    path = save(pd.DataFrame({**parts, "x": X, "y": Y})[::-1])
    assert_array_equal(assert_read_in_order(path).time, times)


@pytest.mark.parametrize("name", ["min", "mm"])
def test_a_measurement_beside_the_hour_is_no_minute(name):
    table = {"date": HOURS.date, "hour": HOURS.hour, name: COUNTS, "x": X, "y": Y}
    assert_array_equal(read(table).time, HOURS)
    assert_array_equal(read(table | {name: np.where(STEPS < 300, 0, 0.2)}).time, HOURS)
    assert_array_equal(read(table | {"minute": [0] * ROWS}).time, HOURS)
    sites = pd.DataFrame(table).iloc[STEPS // 2].assign(site=["a", "b"] * 200, **{name: COUNTS})
    assert read(sites).series_names == ("a", "b")


def test_millimetres_beside_the_month_are_no_month():
    months = pd.date_range("1990", periods=ROWS, freq="MS")
    table = {"year": months.year, "mm": COUNTS + 1, "month": months.month, "x": X, "y": Y}
    assert_array_equal(read(table).time, months)


@pytest.mark.parametrize(
    "columns",
    [
        {"day": DAYS},
        {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day},
        {"day": STEPS},
    ],
)
@pytest.mark.parametrize("name", ["last_updated_time", "dateModified"])
def test_the_time_of_an_edit_is_not_the_rows_time(save, name, columns):
    assert_read_in_order(save(pd.DataFrame({name: SECONDS[::-1], **columns, "x": X, "y": Y})))


def test_the_time_of_an_edit_serves_where_there_is_no_other():
    table = {"installed": DAYS[:1].repeat(ROWS), "last_updated": HOURS, "day": HOURS.day}
    assert_array_equal(read({**table, "x": X, "y": Y}).time, HOURS)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("block", [16, 2**18])
@pytest.mark.parametrize("closing", [",,9,9\n", "Total,,9,9\n,,,\nMean,,1,1\n,,,\n"])
def test_totals_without_a_date_are_left_out(save, monkeypatch, capsys, direction, block, closing):
    monkeypatch.setattr(opening, "_BLOCK_BYTES", block)
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 1)
    table = pd.DataFrame({"shop": "a", "date": DAYS, "x": X, "y": Y})[::direction]
    assert_read_in_order(save(table.to_csv(index=False) + closing))
    assert capsys.readouterr().err.count(f"from row {ROWS + 2} on") == 2


def test_totals_below_several_series_are_left_out():
    table = pd.DataFrame({"site": ["a", "b"] * 200, "date": DAYS[STEPS // 2], "x": X, "y": Y})
    recording = read(pd.concat([table, pd.DataFrame({"x": [9.0], "y": [9.0]})]))
    assert_array_equal(target(recording), [*Y[::2], *Y[1::2]])


@pytest.mark.parametrize("has_time", [STEPS % 4 == 0, STEPS < 380])
def test_last_rows_of_data_without_a_time_are_kept(save, monkeypatch, has_time):
    monkeypatch.setattr(opening, "_BLOCK_BYTES", 300)
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 1)
    assert_read_in_order(save(pd.DataFrame({"date": DAYS.where(has_time), "x": X, "y": Y})))


def test_one_row_is_timed_as_the_models_rows_were():
    parts = {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day}
    table = pd.DataFrame({"last_updated": SECONDS, **parts, "x": X, "y": Y})
    assert_array_equal(read_as(table[:1], read(table).layout).time, DAYS[:1])


def test_patterns_find_the_header_below_another_table(save):
    path = save("lat,lon,height\n52.5,13.4,38\n\nt,x (m),y (m)\n0,1,4\n1,2,5\n2,3,6\n")
    assert_array_equal(target(read_recording(path, source="x*", target="y*")), [4, 5, 6])


def test_a_column_named_with_a_hash_shifts_no_other(save):
    path = save('"#",x,y,Attached,Stopped\n1,7,4\n2,8,5\n3,9,6\n')
    assert_array_equal(target(read(path)), [4, 5, 6])


def test_decimal_years_give_an_order():
    assert_array_equal(target(read({"year": 2020 - np.arange(ROWS) / 12, "x": X, "y": Y})), Y[::-1])


def test_parts_of_a_time_can_be_named(save):
    recording = read(save("a,b,c,x,y\n2024,2,29,1,1\n2024,3,1,2,2\n"), time="a,b,c")
    assert_array_equal(recording.time, pd.date_range("2024-02-29", periods=2))
    with pytest.raises(TebError, match="Row 2 of column 'c' holds '30'"):
        read(save("a,b,c,x,y\n2024,2,30,1,1\n2024,3,1,2,2\n"), time="a,b,c")


@pytest.mark.parametrize("kind", [pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("us")])
def test_an_unused_year_9999(tmp_path, kind):
    days = pd.date_range("2024", periods=ROWS)
    end = pa.array(np.full(ROWS, "9999-12-31T23:59:59", "datetime64[s]")).cast(kind)
    pq.write_table(pa.table({"end_date": end, "day": days, "x": X, "y": Y}), tmp_path / "a")
    assert_array_equal(read(tmp_path / "a").time, days)


@pytest.mark.parametrize("name", ["Δp", "CO₂", "µ", "T°"])
def test_valid_utf_8_is_utf_8(save, name):
    assert column_names(save(f"{name},y\n1,2\n")) == [name, "y"]


def test_two_tickers_join_the_header_rows(save):
    columns = pd.MultiIndex.from_product([["Close", "Volume"], ["AB", "CD"]])
    days = pd.date_range("2024", periods=5, name="Date")
    frame = pd.DataFrame(np.arange(20.0).reshape(5, 4), days, columns)
    for data in (save(frame.to_csv()), frame):
        assert column_names(data) == ["Close_AB", "Close_CD", "Volume_AB", "Volume_CD"]
        recording = read_recording(data, source="Volume*", target="close cd")
        assert_array_equal(target(recording), frame["Close", "CD"])
        assert_array_equal(recording.time, days)


def test_signs_and_marks_of_missing(save):
    text = "x,y\n$1.50,−2\n-$2,MM\n($3.25),–1e−2\n$-4,***\n"
    recording = read(save(text))
    assert_array_equal(recording.values["source"][:, 0], [1.5, -2, -3.25, -4])
    assert_array_equal(target(recording), [-2, np.nan, -0.01, np.nan])
    assert read(save("x,y\n5mg,1\n10mg,2\n")).layout.source.columns[0].classes == ("10mg", "5mg")


def test_a_stray_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in [("x", "y"), *zip(X[:30], Y, strict=False)]:
        book.active.append(row)
    book.active["H900"] = "note"
    book.save(tmp_path / "a.xlsx")
    assert_array_equal(target(read(tmp_path / "a.xlsx")), Y[:30])
    book.active["XFD1048576"] = "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(TebError, match="XFD1048576"):
        read(tmp_path / "a.xlsx")


COUNTS = np.random.default_rng(1).poisson(1, ROWS).astype(float)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        *((COUNTS, -999), (50 + 10 * Y, -200), (1000 + 150 * Y, -200)),
        *((np.abs(Y), 99), (Y, -99.9), (Y, 32767), (Y, 9.96921e36)),
    ],
)
def test_a_code_is_found_and_kept(save, capsys, values, code):
    coded = np.isin(np.arange(ROWS), [7, 300])
    path = save(pd.DataFrame({"x": X, "y": np.where(coded, code, values)}))
    recording = read(path)
    assert f"'y' holds {code:g} in 2 rows" in capsys.readouterr().err
    for rows in (recording, read_as(path, recording.layout), *stream_as(path, recording.layout)):
        assert_array_equal(target(rows), np.where(coded, np.nan, values))
    assert np.isnan(decode_cell(recording.layout.target.columns[0], str(code)))
    assert target(read(path, missing="none"))[7] == code


def test_a_recurring_code_needs_less_distance():
    temperatures, coded = 15 + 10 * Y, np.arange(ROWS) % 100 == 7
    recording = read({"x": X, "y": np.where(coded, 99.9, temperatures)})
    assert_array_equal(target(recording), np.where(coded, np.nan, temperatures))


@pytest.mark.parametrize(
    "values",
    [
        np.maximum(Y, 0),  # rain
        np.where(X > 0, 1500 + Y, 0),  # a machine at rest
        np.maximum(-90 + 20 * Y, -120),  # a sensor's floor
        np.minimum(7000 + 3000 * Y, 9999),  # and its ceiling
        np.where(X > 1, 99, COUNTS),  # the class "other"
        100 * np.sign(X),
        np.round(100 * Y, -2),
    ],
)
def test_a_frequent_value_is_no_code(values):
    recording = without_wild_values(read({"x": X, "y": values}))
    assert_array_equal(target(recording), values)


@pytest.mark.parametrize(
    ("far", "every", "is_true"),
    [(990, 20, True), (950, 20, True), (950, 100, False), (2**31 - 1, 20, False)],
)
def test_a_far_value_is_true_if_it_is_frequent_and_within_reason(capsys, far, every, is_true):
    prices = np.random.default_rng(0).integers(10, 51, ROWS)
    is_far = np.arange(ROWS) % every == 7
    recording = without_wild_values(read({"x": X, "y": np.where(is_far, far, prices)}))
    assert_array_equal(target(recording), np.where(is_far, far if is_true else np.nan, prices))
    assert ("taken as true" in capsys.readouterr().err) == is_true


@pytest.mark.parametrize(("every", "is_compared"), [(60_000, False), (200, True)])
def test_a_long_table_is_not_read_again_for_a_few_repeats(every, is_compared):
    steps = np.arange(60_000)
    table = pd.DataFrame({"time": pd.to_datetime(steps, unit="m"), "x": steps % 7, "y": steps % 5})
    sent = table.loc[steps.repeat(1 + (steps % every == 9))]
    recording = read(sent.assign(id=np.arange(len(sent))).reset_index(drop=True))
    assert len(recording) == len(sent if is_compared else table)
    assert len(read(sent.assign(id=sent.index).reset_index(drop=True))) == len(table)


def test_a_long_table_s_repeats_are_judged_on_all_of_its_rows(save):
    """Messages come twice at its start. Later, more rows are equal but for their id."""
    steps = np.arange(100_000)
    table = pd.DataFrame({"time": pd.to_datetime(steps, unit="m"), "x": steps % 7, "y": steps % 11})
    is_copied, is_event = (steps < 30_000) & (steps % 20 == 0), (steps > 70_000) & (steps % 10 == 0)
    sent = table.loc[steps.repeat(1 + is_copied + is_event)]
    sent = sent.assign(id=np.where(sent.index < 30_000, sent.index, np.arange(len(sent))))
    assert len(read(save(sent.to_csv(index=False)))) == len(sent)


def test_named_codes(save):
    path = save("x,y\nsun,1\nERR,0.0\nrain,err\n-1,4\n")
    recording = read(path, missing=["ERR", 0, -1])
    for rows in (recording, read_as(path, recording.layout)):
        assert_array_equal(target(rows), [1, np.nan, np.nan, 4])
        assert_array_equal(rows.values["source"][:, 0], [1, np.nan, 0, np.nan])
    for signal in recording.layout.signals.values():
        assert np.isnan(decode_cell(signal.columns[0], "Err"))


METER = 1e6 + np.cumsum(5 + Y)


@pytest.mark.parametrize(
    ("values", "breaks"),
    [
        (METER - METER[349] * (np.arange(ROWS) >= 350), [350]),
        (METER % 700, np.flatnonzero(np.diff(METER // 700)) + 1),
        (np.where(np.arange(ROWS) == 100, 0, METER), [100, 101]),
        (np.convolve(np.maximum(Y - 1.5, 0) * 50, 0.9 ** np.arange(60))[:ROWS], []),  # floods
        (np.exp(np.cumsum(0.005 + Y / 100)) * np.where(np.arange(ROWS) > 200, 0.3, 1), []),
    ],
)
def test_only_a_counter_is_reset(capsys, values, breaks):
    recording = without_wild_values(read({"x": X, "y": values}))
    assert_array_equal(np.flatnonzero(recording.breaks), breaks)
    assert_array_equal(target(recording), values)
    assert ("counter" in capsys.readouterr().err) == bool(len(breaks))


def test_a_slow_column_is_held(save, monkeypatch):
    monkeypatch.setattr(opening, "_BLOCK_BYTES", 300)
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 1)
    hourly = np.where(np.arange(ROWS) % 4, np.nan, X)
    hourly[300] = np.nan
    times = pd.date_range("2024", periods=ROWS, freq="15min")
    path = save(
        pd.DataFrame({"time": times, "x": hourly, "y": Y}).drop(index=[341, *range(361, 390)])
    )
    with pytest.raises(TebError, match=r'1 hour.*15 minutes.*hold="x"'):
        read(path)
    expected = hourly[::4].repeat(4)
    expected[390:392] = np.nan  # A value is held across one missing row, but not across a break.
    layout = (recording := read(path, hold="x")).layout
    for chunks in ([recording], [read_as(path, layout)], stream_as(path, layout)):
        held = np.concatenate([chunk.values["source"][:, 0] for chunk in chunks])
        assert_array_equal(held, np.delete(expected, range(361, 390)))
    with pytest.raises(TebError, match="cannot fill in the target"):
        read(path, hold="y")
