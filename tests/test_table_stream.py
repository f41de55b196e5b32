"""Reading in chunks, from files and from pipes."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from teb_deploy.data.table.open import formats as opening
from teb_deploy.data.table.reading import read_as, read_recording
from teb_deploy.data.table.split import tables, typed
from teb_deploy.data.table.streaming import stream_as
from teb_deploy.errors import TebError
from teb_deploy.schema import Column, Layout, Signal


def layout_of(source, target):
    return Layout(source=Signal.of(source), target=Signal.of(target), step_seconds=86400)


LAYOUT = layout_of(Column("rain"), Column("flow"))


@pytest.fixture
def pipe(monkeypatch):
    """Puts blocks on standard input, one for each read, and returns those not read yet."""

    def fill(blocks):
        waiting = [block.encode() if isinstance(block, str) else block for block in blocks]

        def read(_size):
            return waiting.pop(0) if waiting else b""

        buffer = SimpleNamespace(read=read, read1=read)
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=buffer))
        return waiting

    return fill


def targets(chunks):
    return np.concatenate([chunk.values["target"][:, 0] for chunk in chunks])


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_chunks_equal_the_whole(tmp_path, monkeypatch, kind, direction):
    monkeypatch.setattr(opening, "_BLOCK_BYTES", 200)
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 1)
    monkeypatch.setattr(typed, "CHUNK_ROWS", 7)
    rng = np.random.default_rng(0)
    hours = np.cumsum(rng.choice([1, 30], size=600, p=[0.99, 0.01]))
    frame = pd.DataFrame(rng.normal(size=(600, 2)), columns=["rain", "flow"])
    frame["date"] = pd.Timestamp("2024-02-01") + pd.to_timedelta(hours, "h")
    path = tmp_path / "table"
    if kind == "csv":  # only rows far from the start tell that the day comes first
        frame[::direction].to_csv(path, index=False, date_format="%d/%m/%Y %H:%M")
    else:
        frame[::direction].to_parquet(path)
    layout = read_recording(path, source=["rain"], target=["flow"]).layout
    chunks = list(stream_as(path, layout))
    assert len(chunks) > 10
    for parts in (chunks, [read_as(path, layout)]):
        assert_array_equal(targets(parts), frame["flow"])
        assert_array_equal(np.concatenate([part.time for part in parts]), frame["date"])
        assert_array_equal(np.concatenate([part.breaks for part in parts])[1:], np.diff(hours) > 10)


@pytest.mark.parametrize(
    ("above", "row", "layout"),
    [
        (["rain,flow\n"], "0.5,{}\n", LAYOUT),
        (["rain,flow\r"], "0.5,{}\r", LAYOUT),
        (["rain,flow\n"], ",{}\n", LAYOUT),
        (["Gauge 7, north\n", "\n", "# raw\n", "Flow;Rain\n", "l/s;mm\n"], "{},0;0,5\r\n", LAYOUT),
        (["Station,12\n", "date,site,rain,flow\n"], "2024-01-0{0},Odet,1,{0}\n", LAYOUT),
        (["rain flow\n"], " 0.5   {}\n", LAYOUT),
        (["sky\tflow\n"], "sun\t{}\n", layout_of(Column("sky", ("sun",)), Column("flow"))),
        (["% no header\n"], "7 {} \n", layout_of(Column("column_1"), Column("column_2"))),
        ([], "sun,{}\n", layout_of(Column("column_1", ("sun",)), Column("column_2"))),
    ],
)
def test_a_piped_row_never_waits_for_the_next(pipe, above, row, layout):
    waiting = pipe([*above, *(row.format(i) for i in (1, 2, 3))])
    chunks = stream_as("-", layout)
    for i in (1, 2, 3):
        assert_array_equal(targets([next(chunks)]), [i])
        assert len(waiting) == 3 - i
    assert not list(chunks)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "latin-1"])
@pytest.mark.parametrize("size", [1, 2, 5, 1000])
def test_a_pipe_may_cut_its_bytes_anywhere(pipe, encoding, size):
    data = 'rain,note,débit\r\n1,"é\r\nb",2\r\n3,,4.5\r\n5,c,6'.encode(encoding)
    pipe([data[i : i + size] for i in range(0, len(data), size)])
    layout = layout_of(Column("rain"), Column("Débit"))
    assert_array_equal(targets(stream_as("-", layout)), [2, 4.5, 6])


def test_a_pipe_keeps_its_order(pipe):
    text = "date,rain,flow\n2024-01-03,1,3\n2024-01-02,2,2\n2024-01-01,3,1\n"
    pipe([text])
    (chunk,) = stream_as("-", LAYOUT)
    assert_array_equal(targets([chunk]), [3, 2, 1])
    assert chunk.breaks.tolist() == [False, True, True]
    pipe([text])
    with pytest.raises(TebError, match="newest first"):
        read_recording("-", target=["flow"])


SKY = layout_of(Column("sky", ("sun", "éclair")), Column("flow"))
HEADER = b"date,sky,spare,flow\n"
BAD_LINES = {
    "text in a number": b"2024-01-20,sun,1,oops",
    "unknown class": b"2024-01-20,fog,1,2",
    "bad date": b"2024-13-45,sun,1,2",
    "cut date": b"2024-01,sun,1,2",
    "cut day": b"2024-01-2,sun,1,2",
    "log line": b"WARN lost the sensor",
    "log line with cells": b"12:00:01,WARN,lost,the sensor",
    "half a line": b"2024-01-20,sun,1",
    "start of a line": b"2024-01",
    "two lines in one": b"2024-01-20,sun,1,22024-01-21,sun,1,2",
    "stray bytes": b"%\x00\xff\xfe\x81",
    "stray byte in a number": b"2024-01-20,sun,1,2\xff",
    "opening quote": b'"2024-01-20,sun,1,2',
    "quote before a class": b'2024-01-20,"sun,1,2',
    "quote in a spare column": b'2024-01-20,sun,"1,2',
    "endless line": b"x" * 2**21,
}


def good_line(day):
    return f"2024-01-{day:02},éclair,0,{day}\n".encode()


@pytest.mark.parametrize("kind", BAD_LINES)
def test_a_bad_line_is_answered_at_once_and_spoils_no_other(pipe, kind):
    lines = [HEADER + good_line(1), BAD_LINES[kind] + b"\n", good_line(3)]
    waiting, chunks = pipe(lines), stream_as("-", SKY)
    next(chunks)
    assert next(chunks).errors[0].startswith("Row 3 ") and len(waiting) == 1
    assert_array_equal(targets(chunks), [3])


# Words in every cell, just below the header, are a row of units.
@pytest.mark.parametrize(
    ("kind", "at"),
    [(k, at) for k in BAD_LINES for at in (0, 2, 4) if (k, at) != ("log line with cells", 0)],
)
def test_good_rows_in_the_same_write_are_answered(pipe, kind, at):
    lines = [good_line(day) for day in range(1, 5)]
    lines.insert(at, BAD_LINES[kind] + b"\n")
    waiting = pipe([b"".join([HEADER, *lines]), good_line(5)])
    chunk = next(stream_as("-", SKY))
    assert_array_equal(targets([chunk]), np.insert(np.arange(1.0, 5), at, np.nan))
    assert np.flatnonzero(chunk.errors).tolist() == [at] and waiting


@pytest.mark.parametrize(
    "kind", ["text in a number", "cut date", "start of a line", "opening quote"]
)
def test_a_file_still_stops_at_a_bad_line(tmp_path, kind):
    lines = [HEADER, good_line(1), good_line(2), BAD_LINES[kind] + b"\n", good_line(4)]
    (path := tmp_path / "rows.csv").write_bytes(b"".join(lines))
    with pytest.raises(TebError, match="Row 4 "):
        list(stream_as(path, SKY))


def test_an_open_quote_in_a_note_ends_at_the_next_row(pipe):
    pipe(["rain,flow,note\n1,1,dry\n", '2,2,"wet\n', "3,3,dry\n", '4,4,"wet\n'])
    assert_array_equal(targets(stream_as("-", LAYOUT)), [1, np.nan, 3, np.nan])


def test_a_first_cell_with_text_sets_no_unit_for_the_rest(pipe):
    pipe(["rain,flow\n1,4.2x\n", "2,2.5\n", "3,3.5\n"])
    assert_array_equal(targets(stream_as("-", LAYOUT))[1:], [2.5, 3.5])


def test_bad_json_lines_are_answered(pipe):
    bad = ['{"rain": 1, "fl', "[INFO] up", '{"level": "info"}', '{"rain": 1, "flow": "\\ud800x"}']
    pipe(["\n".join(['{"rain": 1, "flow": 1}', *bad, '{"rain": 1, "flow": 2}\n'])])
    (chunk,) = stream_as("-", LAYOUT)
    assert np.flatnonzero(chunk.errors).tolist() == [1, 2, 3, 4] and targets([chunk])[-1] == 2


@pytest.mark.parametrize("first", ["[INFO] up", "INFO up", 'n": 1, "flow": 7}', "7}", "[1, 2]"])
def test_a_json_feed_may_begin_with_a_bad_line(pipe, first):
    waiting = pipe([f"{first}\n", '{"rain": 1, "flow": 1}\n', '{"rain": 1, "flow": 2}\n'])
    chunks = stream_as("-", LAYOUT)
    chunk = next(chunks)
    assert chunk.errors[0].startswith("Row 1 ") and len(waiting) == 1
    assert_array_equal(targets([chunk, *chunks]), [np.nan, 1, 2])


JSON_ROW = '{{"time": "{}", "rain": 1, "flow": 2}}\n'


@pytest.mark.parametrize("times", [("01/13/2024", "01/14/2024"), (1705104000, 1705190400)])
@pytest.mark.parametrize(
    ("first", "row"),
    [
        ("time,rain,flow\noops,1,2\n", "{},1,2\n"),
        ("rain,flow,date\n1,2,2024-13-45\n", "1,2,{}\n"),
        (JSON_ROW.format("oops"), JSON_ROW),
        ('{"level": "info", "timestamp": "2020-01-01T10:00"}\n', JSON_ROW),
    ],
)
def test_a_bad_first_line_does_not_set_how_the_others_are_read(pipe, first, row, times):
    waiting, chunks = pipe([first, *map(row.format, times)]), stream_as("-", LAYOUT)
    answered = [next(chunks)]
    assert answered[0].errors[0].startswith("Row ") and len(waiting) == 1
    found = np.concatenate([chunk.time for chunk in (*answered, *chunks)])
    assert_array_equal(found, np.array(["NaT", "2024-01-13", "2024-01-14"], found.dtype))


def test_a_key_is_missing_only_if_the_first_few_rows_all_lack_it(pipe):
    pipe(['{"flow": 1}\n', '{"rain": 1, "flow": 2}\n'])
    assert_array_equal(targets(stream_as("-", LAYOUT)), [1, 2])
    waiting = pipe(['{"flow": 1}\n'] * 4)
    with pytest.raises(TebError, match="no column 'rain'"):
        next(stream_as("-", LAYOUT))
    assert waiting


def test_a_json_line_among_delimited_rows_is_one_bad_line(pipe):
    pipe(['rain,flow\n{"rain": 1, "flow": 1}\n2,2\n{"rain": 1, "flow": 3}\n4,4\n'])
    assert_array_equal(targets(stream_as("-", LAYOUT))[-3:], [2, np.nan, 4])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["rain,level\n", "1,2\n"], "no column 'flow'"),
        (["date,rain,flow\n", "01/02/2024,1,2\n"], "`date_order`"),
    ],
)
def test_a_pipe_is_refused_without_waiting(pipe, lines, message):
    waiting = pipe([*lines, "later"])
    with pytest.raises(TebError, match=message):
        next(stream_as("-", LAYOUT))
    assert waiting
