"""Reading whole tables: spellings of one file, roles, classes, times and refusals."""

import bz2
import gzip
import io
import lzma
from datetime import datetime

import click
import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from teb_deploy.cli.table_options import table_options
from teb_deploy.data.table import TableOptions, raw
from teb_deploy.data.table.reading import column_names, from_arrays, read_as, read_recording
from teb_deploy.data.table.streaming import stream_as
from teb_deploy.errors import TebError

NAN = np.nan
PLAIN = "date,rain,flow\n2024-01-12,0.5,1200\n2024-01-13,2.25,980.5\n2024-01-14,0,1010\n"
BODY = PLAIN.partition("\n")[2]
DAYS = np.array(["2024-01-12", "2024-01-13", "2024-01-14"], "datetime64[us]")
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def read(data, **options):
    return read_recording(data, source=["rain"], target=["flow"], options=TableOptions(**options))


def flow(recording):
    return recording.values["target"][:, 0]


def dated(*times):
    return "date;rain;flow\n" + "".join(f"{time};{i};{i}\n" for i, time in enumerate(times))


def assert_plain(recording):
    assert_array_equal(recording.values["source"], [[0.5], [2.25], [0]])
    assert_array_equal(flow(recording), [1200, 980.5, 1010])
    assert_array_equal(recording.time, DAYS)
    assert recording.layout.step_seconds == 86400
    assert not recording.breaks.any()


SPELLINGS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "aligned spaces": "  " + PLAIN.replace(",", "   ").replace("\n", " \n "),
    "padded": PLAIN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200").replace("1010", "1.010"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "thousands commas": PLAIN.replace("1200", '"1,200"'),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.splitlines()),
    "mac line ends": PLAIN.replace("\n", "\r"),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 2).strip(),
    "utf-8 mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "utf-16 unmarked": PLAIN.encode("utf-16-be"),
    "latin-1": ("Débit à Ergué\n" + PLAIN).encode("latin-1"),
    "title": "The river, day by day\n\n" + PLAIN,
    "padded title": "River,,\n,,\n" + PLAIN,
    "export details": "Station,1234\nExported,2024-05-01\n\n" + PLAIN,
    "separator line": "sep=;\n" + EUROPEAN,
    "comments": "# one, two, three\n" + PLAIN.replace("1200\n", "1200\n# gauge moved\n"),
    "commented header": "# " + PLAIN,
    "commented header, spaces": "# " + PLAIN.replace(",", " "),
    "units": "date,rain,flow\nUTC,mm,l/s\n" + BODY,
    "groups": "when,water,water\n" + PLAIN,
    "blank rows": PLAIN.replace("1200\n", "1200\n\n,,\n  \n") + ",,\n\n",
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "trailing separator under the header": "date,rain,flow\n" + BODY.replace("\n", ",\n"),
    "other case": PLAIN.replace("rain,flow", "RAIN , Flow"),
    "newest first": "date,rain,flow\n" + "".join(reversed(BODY.splitlines(True))),
    "unused notes": PLAIN.replace("flow", "flow,note").replace("1200", '1200,"a, b\nc"'),
    "quotes in a comment": '% From "The Odet", 3" gauge\n' + PLAIN.replace(",", " "),
    "gzip": gzip.compress(PLAIN.encode()),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "json lines": pd.read_csv(io.StringIO(PLAIN)).to_json(orient="records", lines=True),
    "json array": pd.read_csv(io.StringIO(PLAIN)).to_json(orient="records", indent=2),
    "header again": PLAIN.replace("1200\n", "1200\ndate,rain,flow\n"),
    "header and units again": "date,rain,flow\n,mm,l/s\n".join(["", *BODY.splitlines(True)]),
    "commented units": "#date rain flow\n#day mm l/s\n" + BODY.replace(",", " "),
    "logger": '"TOA5","7","CR3","11"\ndate,rain,flow\n"TS","mm","l/s"\n"","Tot","Avg"\n' + BODY,
    "index named below": "Price,rain,flow\nTicker,A,A\ndate,,\n" + BODY,
    "legend": PLAIN + "\nrain: the day's sum (mm)\n\nAn Institute, 2010-2020\n",
    "legend, spaces": PLAIN.replace(",", " ") + "All values are as of 1 May 2024\n",
    "legend, padded": PLAIN + "Source: the gauge,,\n",
    "summary apart": PLAIN + "\nMax,2.25,1200\n",
    "summary": PLAIN + "Total,2.75,3190.5\nMax,2.25,1200\n",
    "summary above": "date,rain,flow\nMin,0,980\nMax,2.25,1200\nCount,3,3\n" + BODY,
    "details of each column": "date,rain,flow\nScale,1,1\nIssued,2024-05-01,2024-05-01\n" + BODY,
    "many comments": "# a remark\n" * 300 + PLAIN,
    "one name for date and time": "date rain flow\n"
    + "".join(line.replace(",", " 00:00 ", 1).replace(",", " ") for line in BODY.splitlines(True)),
    "bzip2, small blocks": bz2.compress(PLAIN.encode(), 1),
    "currency": PLAIN.replace("1200", '"$1,200"').replace("980", "$980").replace("1010", "$1010"),
    "unit": EUROPEAN.replace("0\n", "0 m³/s\n").replace("5\n", "5 m³/s\n"),
    "percent": PLAIN.replace("0.5,", "0.5%,").replace("2.25", "2.25%").replace(",0,", ",0%,"),
    "code fence": "```csv\n" + PLAIN + "```\n",
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_rows(save, content):
    path = save(content)
    recording = read(path)
    assert_plain(recording)
    assert_plain(*stream_as(path, recording.layout))
    assert [name.lower() for name in column_names(path)][:2] == ["rain", "flow"]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16"])
def test_names_keep_their_accents(save, encoding):
    assert column_names(save("Débit;°C\n1;2\n".encode(encoding))) == ["Débit", "°C"]


def test_numbers_round_trip_exactly(save):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(500, 2)) * 10.0 ** rng.integers(-300, 300, size=(500, 2))
    text = "rain,flow\n" + "".join(f"{a!r},{b!r}\n" for a, b in values.tolist())
    for content in (text, text.replace(",", ";").replace(".", ",")):
        assert_array_equal(flow(read(save(content))), values[:, 1])


def test_typed_tables(tmp_path):
    frame = pd.read_csv(io.StringIO(PLAIN), parse_dates=["date"])
    indexed = frame.set_index("date")
    indexed.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    arrays = {name: column.to_numpy() for name, column in frame.items()}
    zoned = indexed.tz_localize("UTC").tz_convert("Asia/Tokyo")
    files = [tmp_path / "a.parquet", tmp_path / "a.xlsx"]
    for data in (frame, indexed[::-1], indexed.to_period("D"), zoned, arrays, *files):
        assert_plain(read(data))
        assert column_names(data)[-2:] == ["rain", "flow"]


def test_the_sheet_with_the_columns_is_chosen(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["Notes on the gauge"])
    for title, top in (("north", 5), ("south", 7)):
        sheet = book.create_sheet(title)
        for row in (["rain", "flow"], [1, top], [2, 1.234]):
            sheet.append(row)
        book.save(path)
        if title == "north":
            assert_array_equal(flow(read(path)), [5, 1.234])
    with pytest.raises(TebError, match=r"'north', 'south'.*`sheet`"):
        read(path)
    assert_array_equal(flow(read(path, sheet="South")), [7, 1.234])


def test_a_headerless_file_is_read_by_position(save):
    path = save("% Heart rate and chest\n%\n83.5 7 1 \n85 -2 3 \n")
    recording = read_recording(path, source=[2], target=["1"])
    assert_array_equal(flow(recording), [83.5, 85])
    assert recording.layout.source.names == ("column_2",)
    assert_array_equal(flow(read_as(save("4,5\n6,7\n"), recording.layout)), [4, 6])
    assert_array_equal(flow(read_as(np.array([[8, 9]]), recording.layout)), [8])


def test_stray_text_in_a_headerless_file_does_not_hide_the_rows_above_it(save):
    with pytest.raises(TebError, match=r"Row 2 .*'oops'"):
        read_recording(save("1,2\n3,oops\n5,6\n7,8\n9,1\n"), source=[1], target=[2])


@pytest.mark.parametrize("cell", ["", " ", "NA", "n/a", "NaN", "-inf", "1e999", "#N/A", "None"])
def test_missing_values_stay_missing(save, cell):
    recording = read(save(f"flow,rain\n{cell},1\n2,2\n{cell},3\n4,4\n"))
    assert_array_equal(flow(recording), [NAN, 2, NAN, 4])


def test_without_times_a_row_of_blank_cells_is_a_missing_step(save):
    assert_array_equal(flow(read(save("rain,flow\n1,1\n,\n\n2,2\n,\n"))), [1, NAN, 2])
    lone = read_recording(save("flow\n1\n\n2\n\n"), target=["flow"])
    assert_array_equal(flow(lone), [1, NAN, 2])
    assert lone.layout.source is None


@pytest.mark.parametrize(
    "spelling",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y", "%Y/%m/%d", "%Y%m%d"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y %H:%M:%S", "%m/%d/%Y %I:%M %p"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d 02:00:00+02:00", "%Y-%m-%d %H:%M:%S,000"),
        *("%d.%m.%y %H:%M", "%Y-%m-%d %H:%M:%S UTC", "%a %b %d %H:%M:%S %Y", "%Y%m%d %H%M%S"),
        *("%d%b%Y", "%b %d %Y 02:00:00 GMT+0200", "%Y年%m月%d日", "%d%m%Y", "%m%d%Y"),
    ],
)
def test_date_spellings(save, spelling):
    times = [day.strftime(spelling) for day in DAYS.astype(datetime)]
    assert_array_equal(read(save(dated(*times))).time, DAYS)


@pytest.mark.parametrize(("first", "step"), [(45303, 1), (1705017600, 86400), (17050176e5, 864e5)])
def test_dates_as_numbers(save, first, step):
    assert_array_equal(read(save(dated(*(first + i * step for i in range(3))))).time, DAYS)


def test_month_names_in_capitals_or_without_a_day(save):
    assert_array_equal(read(save(dated("12-JAN-2024", "13-JAN-2024", "14-JAN-2024"))).time, DAYS)
    months = np.array(["2024-05", "2024-06"], DAYS.dtype)
    assert_array_equal(read(save(dated("May 2024", "June 2024"))).time, months)


@pytest.mark.parametrize("spelling", ["%m/%d/%y %I:%M:%S.%f %p", "%d.%m.%y %H:%M:%S,%f"])
def test_every_hour_and_short_year_round_trips(save, spelling):
    times = pd.date_range("1969-01-01", "2030-01-01", freq="2400h61min1250ms")
    assert_array_equal(read(save(dated(*times.strftime(spelling)))).time, times)


def test_ranges_in_an_unused_column_are_no_dates(save):
    assert read(save("band,rain,flow\n10-50,1,1\n5-45,2,2\n")).time is None


def test_separators_inside_an_unused_column(save):
    assert len(read(save("rain,flow,tags\n" + "1,2,a|b\n3,4,c|d\n" * 40))) == 80
    assert_array_equal(flow(read(save("rain flow site\n1 2 a\n3 4 b\n"))), [2, 4])


def test_a_separate_time_of_day_joins_the_date(save):
    path = save("Date,Time,rain,flow\n2024-01-12,23:50,1,1\n2024-01-13,00:00,2,2\n")
    assert read(path).layout.step_seconds == 600
    assert column_names(path) == ["rain", "flow"]


def test_a_counter_gives_order_and_gaps_but_no_dates(save):
    recording = read(save("Time (s),rain,flow\n9,0,4\n0.2,1,3\n0.1,2,2\n0,3,1\n"))
    assert_array_equal(flow(recording), [1, 2, 3, 4])
    assert recording.breaks.tolist() == [False, False, False, True]
    assert recording.time is None
    assert not read(save("time,rain,flow\n22,1,1\n23,2,2\n0,3,3\n")).breaks.any()


@pytest.mark.parametrize(
    ("content", "cause", "options", "times"),
    [
        (
            dated("01/02/2024", "01/03/2024"),
            "Row 2.*`date_order`",
            "mdy",
            ["2024-01-02", "2024-01-03"],
        ),
        (
            dated("01/02/2024", "01/03/2024"),
            "Row 2.*`date_order`",
            "dmy",
            ["2024-02-01", "2024-03-01"],
        ),
        (dated("24/01/12", "24/01/13", "24/01/14"), "year first", "ymd", DAYS),
    ],
)
def test_an_ambiguous_date_needs_its_order(save, content, cause, options, times):
    with pytest.raises(TebError, match=cause):
        read(save(content))
    assert_array_equal(read(save(content), date_order=options).time, np.array(times, DAYS.dtype))


def test_an_ambiguous_number_needs_its_decimal_mark(save):
    path = save("rain;flow\n1;1.234\n2;5.678\n")
    with pytest.raises(TebError, match=r"'1\.234'.*`decimal`"):
        read(path)
    assert_array_equal(flow(read(path, decimal=".")), [1.234, 5.678])
    assert_array_equal(flow(read(path, decimal=",")), [1234, 5678])
    assert_array_equal(flow(read(save("rain,flow\n1,1.234\n2,5.678\n"))), [1.234, 5.678])


def test_a_header_of_numbers_needs_its_row(save):
    path = save("0,1\n0.5,1.5\n2.5,3.5\n")
    with pytest.raises(TebError, match="header=1 or header=0"):
        column_names(path)
    assert column_names(path, TableOptions(header=1)) == ["0", "1"]
    assert len(read_recording(path, target=[1], options=TableOptions(header=0))) == 3


def test_breaks_follow_long_pauses_and_steps_back(save, capsys):
    seconds = [0, 1, 2, 12, 23, 24, 24, 20, 21]
    path = save(dated(*(f"2024-01-01 00:00:{second:02}" for second in seconds)))
    recording = read(path)
    assert np.flatnonzero(recording.is_own()).tolist() == [0, 1, 2, 12, 23, 24, 25, 26, 27]
    assert np.flatnonzero(recording.breaks).tolist() == [26]
    assert "repeat" in capsys.readouterr().err
    assert read(path, max_gap=10).is_absent.sum() == 10
    assert not read(path, time=0).breaks.any()
    slow = save(dated("2024-01-01 00:00", "2024-01-01 00:01"))
    assert read_as(slow, recording.layout).breaks.tolist() == [False, True]


def test_classes(save):
    path = save("sky,on,gear,flow\nsun,TRUE,10,1\nnone,False,2.0,2\n,true,2,3\n")
    recording = read_recording(path, source=[1, 2], given=[3], target=[4], categorical=["gear"])
    layout = recording.layout
    classes = [column.classes for column in layout.source.columns + layout.given.columns]
    assert classes == [("none", "sun"), ("false", "true"), ("2", "10")]
    assert_array_equal(recording.values["source"], [[1, 1], [0, 0], [NAN, 1]])
    later = pd.DataFrame({"FLOW": [1], "gear": [10.0], "on": [False], "sky": ["Sun"]})
    assert_array_equal(read_as(later, layout).values["source"], [[1, 0]])
    assert_array_equal(read_as(later, layout).values["given"], [[1]])
    with pytest.raises(TebError, match=r"Row 1 .*'hail'.*'none', 'sun'"):
        read_as(later.assign(sky="hail"), layout)


def test_from_arrays():
    recording = from_arrays(
        source=np.eye(3, 2),
        target=[True, False, True],
        given=pd.Series([5, None, 3], dtype="category"),
    )
    assert recording.layout.source.names == ("source_1", "source_2")
    assert recording.layout.target.names == ("target",)
    assert recording.layout.given.columns[0].classes == ("3", "5")
    assert_array_equal(recording.values["given"][:, 0], [1, NAN, 0])
    assert_array_equal(flow(recording), [1, 0, 1])
    close = pd.Series([1.0, 2.0, 4.0], index=DAYS, name="close")
    assert_array_equal(from_arrays(source=close, target=close * 2).time, DAYS)
    with pytest.raises(TebError, match="different times"):
        from_arrays(source=close.shift(freq="h"), target=close)
    with pytest.raises(TebError, match="same number of rows"):
        from_arrays(source=[1, 2], target=[1, 2, 3])


REFUSALS = {
    "no column 'flow'.*'date', 'rain', 'level'": PLAIN.replace("flow", "level"),
    "Row 3 of column 'rain' holds 'about 2'": PLAIN.replace("2.25", "about 2"),
    "Row 2 of column 'rain' holds 'low'": PLAIN.replace("0.5,", "low,"),
    "'flow' is constant": "rain,flow\n1,7\n2,7\n3,\n",
    "'rain' is empty": "rain,flow\n,1\nNA,2\n",
    "Row 6 .*'Total'": "id,rain,flow\n1,1,1\n2,2,2\n3,1,1\n4,1,1\nTotal,5,5\n",
    "Row 3 .*'2024-13-45'": PLAIN.replace("01-13", "13-45"),
    "'01/14/2024', which is not a date": dated("12/01/2024", "13/01/2024", "01/14/2024"),
    "'2024', which is not a date": dated("12 Jan 2024", "2024"),
    "Row 3 has 4 cells": PLAIN.replace("2.25", "2,25"),
    "Row 3 has 2 cells": PLAIN.replace("2.25", "").replace(",", " "),
    "Row 2 has an unclosed quote": 'rain,flow,note\n1,1,"a\n2,2,b\n3,3,c\n',
    "'12 janv. 2024'.*time=0": dated("12 janv. 2024", "11 janv. 2024"),
    "Row 2 .*'2,5'.*`decimal`": "rain\tflow\n1\t2,5\n" + "2\t1.234\n" * 150,
    "both named 'rain'": "rain,rain,flow\n1,2,3\n",
    "not in time order": dated(*(f"2024-01-{day:02}" for day in (5, 1, 7, 3, 9, 2, 8))),
    "over 64 classes": "rain,flow\n" + "".join(f"c{i},{i}\n" for i in range(65)),
    "quote in row 2 .* up to 4": 'rain,flow,note\n1,1,"\n2,2,b\n3,3,"\n4,4,c\n',
    "Row 2 .*'1.5k'": "rain,flow\n1,1.5k\n2,900\n3,2M\n",
    "Row 2 is not valid JSON": '{"rain": 1, "flow": 2}\n{"rain": 2, "fl\n',
    "no rows": "rain,flow\n",
    "is empty": "",
    "not a text table": bytes(63) + b"\n",
    "Cannot read .*ended before": gzip.compress(PLAIN.encode(), mtime=0)[:-12],
    "Cannot read the workbook": b"PK\x03\x04 cut short",
    "Cannot read .*table.csv": b"PAR1\x15 cut short",
    "line is past the limit": "x" * (raw.MAX_LINE_CHARS + 1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_their_cause(save, message):
    with pytest.raises(TebError, match=message) as refusal:
        read(save(REFUSALS[message]))
    assert len(str(refusal.value).splitlines()) <= 2


def test_roles_and_limits(save, monkeypatch):
    with pytest.raises(TebError, match="as source and as target"):
        read_recording(save(PLAIN), source=["FLOW"], target=[3])
    widest = read_recording(np.eye(512), target=range(1, 257), source=range(257, 513)).layout
    assert widest.width == 512
    with pytest.raises(TebError, match="257 targets are over the limit of 256"):
        read_recording(np.eye(257), target=range(1, 258))
    with pytest.raises(TebError, match="257 source and given columns are over the limit"):
        read_recording(np.eye(258), target=[1], source=range(2, 259))
    monkeypatch.setattr(raw, "MAX_ROWS", 2)
    with pytest.raises(TebError, match="past the limit"):
        read(save(PLAIN))


def test_the_command_line_passes_only_the_options_given():
    @click.command()
    @click.option("--seed", default=3)
    @table_options
    @click.argument("data")
    def command(data, seed, table):
        return data, seed, TableOptions(**table), len(table)

    arguments = ["a.csv", "--date-order", "dmy", "--header", "0"]
    result = CliRunner().invoke(command, arguments, standalone_mode=False)
    assert result.return_value == ("a.csv", 3, TableOptions(date_order="dmy", header=0), 2)


@pytest.mark.parametrize(
    "content",
    [
        '"rain" "flow"\n"0,5" "1,5"\n"1" "2"\n',
        'date rain flow\n"2024-01-12 06:00" 0,5 1,5\n"2024-01-13 06:00" 1,0 2,0\n',
        "date rain flow\n2024-01-12T06:00Z 0,5 1,5\n2024-01-13T06:00Z 1,0 2,0\n",
    ],
)
def test_quotes_and_dates_between_spaces_leave_decimal_commas_alone(save, content):
    assert_array_equal(flow(read(save(content))), [1.5, 2])


@pytest.mark.parametrize("header", ["a b\n", ""])
def test_decimal_commas_between_spaces_are_no_delimiters(tmp_path, header):
    (tmp_path / "t.txt").write_text(f"{header}0,126 1,654\n-0,132 0,579\n1,5 2\n")
    values = read_recording(tmp_path / "t.txt", source=[1], target=[2]).values
    assert values["source"].ravel().tolist() == [0.126, -0.132, 1.5]
    assert values["target"].ravel().tolist() == [1.654, 0.579, 2]
