"""What holds for every table: its dialect changes nothing, and no bytes can crash the reader."""

import csv
import gzip
import io
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import accumulate
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from teb_deploy.data.table import TableOptions
from teb_deploy.data.table.open import formats as opening
from teb_deploy.data.table.reading import read_as, read_recording
from teb_deploy.data.table.split import tables as splitting
from teb_deploy.data.table.streaming import stream_as
from teb_deploy.errors import TebError
from teb_deploy.schema import Column, Layout, Signal

# Shrinking a failure takes minutes, and these tables are small enough to read as they are.
seeded = settings(derandomize=True, deadline=None, max_examples=100, phases=[Phase.generate])

SOURCE, TARGET = "rain", "débit"
HOUR = 3600
LAYOUT = Layout(
    source=Signal.of(Column(SOURCE)), target=Signal.of(Column(TARGET)), step_seconds=HOUR
)
DATE_ORDERS = {
    "%Y-%m-%dT%H:%M:%S": None,
    "%Y-%m-%dT%H:%M:%SZ": None,
    "%Y-%m-%d %H:%M": None,
    "%Y/%m/%d %H:%M": None,
    "%d.%m.%Y %H:%M": None,
    "%d.%m.%Y %H.%M.%S": None,
    "%Y%m%d:%H%M": None,
    "%G-W%V-%u %H:%M": None,
    "%Y-%j %H:%M": None,
    "%d %b %Y %H:%M": None,
    "%b %d, %Y %I:%M %p": None,
    "%d/%m/%Y %H:%M:%S": "dmy",
    "%m/%d/%y %I:%M %p": "mdy",
}
"""Spellings of a time, each with the order that it needs when no day is past the 12th."""


@dataclass(frozen=True)
class Table:
    times: list[datetime]
    source: list[float]
    target: list[float]


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    decimal: str = "."
    quoting: int = csv.QUOTE_MINIMAL
    line_end: str = "\n"
    last_line_ends: bool = True
    encoding: str = "utf-8"
    date_format: str | None = None
    """None for a table without times."""
    preamble: tuple[str, ...] = ()
    missing: str = ""
    empty_lines: bool = False
    newest_first: bool = False
    minus: str = "-"
    header_again: bool = False
    legend: tuple[str, ...] = ()
    gzipped: bool = False

    @property
    def options(self):
        return TableOptions(date_order=DATE_ORDERS.get(self.date_format))


NUMBERS = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-9999, 9999).map(float),
    st.integers(-(10**6), 10**6).map(lambda thousandths: thousandths / 1000),
)


@st.composite
def tables(draw):
    rows = draw(st.integers(3, 12))
    start = datetime(1970, 1, 1) + timedelta(minutes=draw(st.integers(0, 50_000_000)))
    hours = draw(st.lists(st.sampled_from([1, 1, 24, 1000]), min_size=rows, max_size=rows))
    times = [start + timedelta(hours=elapsed) for elapsed in accumulate(hours)]

    def column(cells):
        """A fixed pair keeps the column from being constant, and shows its decimal mark."""
        drawn = draw(st.lists(cells, min_size=rows - 2, max_size=rows - 2))
        return draw(st.permutations([0.5, 2.25, *drawn]))

    # The target is always there, since rows that are wholly blank have rules of their own.
    return Table(times, column(NUMBERS | st.just(np.nan)), column(NUMBERS))


@st.composite
def dialects(draw):
    delimiter = draw(st.sampled_from(",;\t| "))
    date_format = draw(st.sampled_from([None, *DATE_ORDERS]))
    # Between spaces a blank cell leaves no trace.
    missing = ["NA", "NaN", "#N/A", "null", "-", *([] if delimiter == " " else [""])]
    preambles = [(), ("# raw values",), ("Gauge 7, north", ""), ("Export", "Made: 2024-01-31", "")]
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return Dialect(
        delimiter=delimiter,
        decimal=draw(st.sampled_from(".,")),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        line_end=draw(st.sampled_from(["\n", "\r\n", "\r"])),
        last_line_ends=draw(st.booleans()),
        encoding=encoding,
        date_format=date_format,
        preamble=draw(st.sampled_from(preambles)),
        missing=draw(st.sampled_from(missing)),
        empty_lines=draw(st.booleans()),
        newest_first=date_format is not None and draw(st.booleans()),
        minus="-" if encoding == "cp1252" else draw(st.sampled_from("-−")),
        header_again=draw(st.booleans()),
        legend=draw(st.sampled_from([(), ("", "Values are provisional")])),
        gzipped=draw(st.booleans()),
    )


def written(table, dialect):
    def number(value):
        if np.isnan(value):
            return dialect.missing
        digits = repr(value).removesuffix(".0").replace(".", dialect.decimal)
        return digits.replace("-", dialect.minus)

    def line(cells):
        text = io.StringIO()
        csv.writer(text, delimiter=dialect.delimiter, quoting=dialect.quoting).writerow(cells)
        return text.getvalue().removesuffix("\r\n")

    columns = {SOURCE: map(number, table.source), TARGET: map(number, table.target)}
    if dialect.date_format:
        columns = {"date": [time.strftime(dialect.date_format) for time in table.times], **columns}
    rows = [line(cells) for cells in zip(*columns.values(), strict=True)]
    if dialect.newest_first:
        rows.reverse()
    if dialect.empty_lines:
        rows = [rows[0], "", *rows[1:], ""]
    if dialect.header_again:
        rows.insert(len(rows) - 2, line(columns))
    text = dialect.line_end.join([*dialect.preamble, line(columns), *rows, *dialect.legend])
    content = (text + dialect.line_end * dialect.last_line_ends).encode(dialect.encoding)
    return gzip.compress(content, mtime=0) if dialect.gzipped else content


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "table"


def piped(content, block_bytes):
    """Put `content` on standard input, to arrive in blocks."""
    file = io.BytesIO(content)
    buffer = SimpleNamespace(read=file.read, read1=lambda _size: file.read(block_bytes))
    return patch.object(sys, "stdin", SimpleNamespace(buffer=buffer))


def assert_holds(chunks, table, dialect):
    chunks = [chunk[chunk.is_own()] for chunk in chunks]
    for role, expected in (("source", table.source), ("target", table.target)):
        assert_array_equal(np.concatenate([chunk.values[role][:, 0] for chunk in chunks]), expected)
    if dialect.date_format is None:
        assert all(chunk.time is None for chunk in chunks)
    else:
        times = np.concatenate([chunk.time for chunk in chunks])
        assert_array_equal(times, np.array(table.times, "datetime64[us]"))


@seeded
@given(tables(), dialects())
def test_any_dialect_reads_back_the_same_numbers_and_times(path, table, dialect):
    path.write_bytes(written(table, dialect))
    recording = read_recording(path, source=[SOURCE], target=[TARGET], options=dialect.options)
    assert_holds([recording], table, dialect)


@seeded
@given(tables(), dialects(), st.integers(8, 200))
def test_streaming_equals_reading_whole(path, table, dialect, block_bytes):
    # The first 200 rows come as one chunk, so the table is repeated until it is longer.
    repeats = 250 // len(table.times)
    span = table.times[-1] - table.times[0] + timedelta(hours=1)
    times = [time + repeat * span for repeat in range(repeats) for time in table.times]
    table = Table(times, table.source * repeats, table.target * repeats)
    path.write_bytes(written(table, dialect))
    whole = read_as(path, LAYOUT, dialect.options)
    with (
        patch.object(opening, "_BLOCK_BYTES", 8 * block_bytes),
        patch.object(splitting, "_CHUNK_ROWS", 1),
    ):
        chunks = list(stream_as(path, LAYOUT, dialect.options))
    for role, values in whole.values.items():
        assert_array_equal(np.concatenate([chunk.values[role] for chunk in chunks]), values)
    assert_array_equal(np.concatenate([chunk.breaks for chunk in chunks]), whole.breaks)
    if dialect.date_format:
        assert_array_equal(np.concatenate([chunk.time for chunk in chunks]), whole.time)


@seeded
@given(tables(), dialects().filter(lambda dialect: not dialect.newest_first), st.integers(1, 100))
def test_a_pipe_gives_the_same_however_its_bytes_arrive(table, dialect, block_bytes):
    # Later rows cannot settle a pipe's spelling, so what its first rows may hide is given.
    encoding = "cp1252" if dialect.encoding == "cp1252" else None
    options = replace(dialect.options, decimal=dialect.decimal, encoding=encoding)
    with piped(written(table, replace(dialect, gzipped=False)), block_bytes):
        assert_holds(list(stream_as("-", LAYOUT, options)), table, dialect)


@settings(seeded, max_examples=30)
@given(st.lists(tables(), min_size=2, max_size=4))
def test_a_long_table_in_any_order_equals_its_series_read_alone(path, sites):
    frames = [
        pd.DataFrame({"id": f"0{i}", "date": site.times, SOURCE: site.source, TARGET: site.target})
        for i, site in enumerate(sites)
    ]
    long = pd.concat(frames)
    for order in (long, long.sort_values("date"), long[::-1]):
        order.to_csv(path, index=False)
        whole = read_as(path, LAYOUT, TableOptions(by="id"))
        assert whole.series_names == tuple(frame["id"][0] for frame in frames)
        for (_, rows), frame, site in zip(whole.each_series(), frames, sites, strict=True):
            assert_holds([rows], site, Dialect(date_format="%c"))
            assert_array_equal(rows.breaks, [True, *read_as(frame, LAYOUT).breaks[1:]])


def zipped(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.csv"), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def saved_by(method, **keywords):
    file = io.BytesIO()
    frame = pd.DataFrame({SOURCE: [0.5, 1, 2], TARGET: [3, 1, 2]})
    getattr(frame.assign(date=pd.date_range("2024-01-30", periods=3)), method)(
        file, index=False, **keywords
    )
    return file.getvalue()


PIECES = st.sampled_from(
    [
        *',;\t| \n\r"#%-+.:/eT0\0\ufeff²٣−',
        *(SOURCE, TARGET, "date", "time", "NA", "Total", "1e999", "9" * 20, "1.234", "1,5"),
        *("2024-01-31", "31/01/24", "20240131", "0001-01-01", "12:30", "+99:00", " PM"),
        *("2019Q4", "2023-W54", "$", "Apr-23"),
    ]
)
JUMBLES = st.lists(PIECES, max_size=4).map("".join)


@st.composite
def damaged(draw, files):
    content = draw(files)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        end = start + draw(st.integers(0, 4))
        content = (
            content[:start] + draw(JUMBLES.map(str.encode) | st.binary(max_size=4)) + content[end:]
        )
    return content


@st.composite
def overwritten(draw, content):
    """The same length, so that a binary format's index still points into the file."""
    changed = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        changed[draw(st.integers(0, len(content) - 1))] = draw(st.integers(0, 255))
    return bytes(changed)


@st.composite
def jumbled_rows(draw):
    header = draw(st.sampled_from(["date", "time", "note", "year", "t"])) + f",{SOURCE},{TARGET}"
    cells = st.sampled_from(["1", "2"]) | JUMBLES
    rows = draw(st.lists(st.tuples(JUMBLES, cells, cells).map(",".join), max_size=5))
    return "\n".join([header, *rows]).encode()


@settings(seeded, max_examples=300)
@given(
    st.one_of(
        st.binary(),
        st.lists(PIECES).map("".join).map(str.encode),
        jumbled_rows(),
        damaged(st.builds(written, tables(), dialects())),
        overwritten(saved_by("to_parquet")),
        overwritten(saved_by("to_excel")),
        overwritten(zipped(saved_by("to_csv"))),
        damaged(st.just(saved_by("to_json", orient="records", lines=True, date_format="iso"))),
    )
)
def test_any_bytes_give_a_result_or_a_clear_error(path, content):
    path.write_bytes(content)
    with suppress(TebError):
        assert len(read_recording(path, source=[SOURCE], target=[TARGET])) >= 2
    with suppress(TebError):
        assert len(read_recording(path, target=[1])) >= 2
    with suppress(TebError):
        assert all(map(len, stream_as(path, LAYOUT)))
    with suppress(TebError), piped(content, 16):
        assert all(map(len, stream_as("-", LAYOUT)))
