"""Reading one table in all three ways, and comparing the results."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
from pandas.testing import assert_frame_equal

from teb_deploy.data.table import TableOptions
from teb_deploy.data.table.reading import read_as, read_recording
from teb_deploy.data.table.streaming import stream_as


def read(data, source="valve", target="temp", **options):
    return read_recording(data, source=[source], target=[target], options=TableOptions(**options))


def as_frame(*chunks):
    """Series after series, with a column for each of the layout's."""
    frames = []
    for rows in chunks:
        names = [column.name for column in rows.layout.columns]
        frame = pd.DataFrame(np.hstack([*rows.values.values()]), columns=names)
        series = "" if rows.series is None else np.array(rows.series_names)[rows.series]
        frames.append(frame.assign(time=rows.time, series=series, offset=rows.utc_offset))
    return pd.concat(frames).sort_values("series", kind="stable").reset_index(drop=True)


def feed(monkeypatch, text, lines_at_once=1):
    """Puts text on standard input, and returns the blocks that have not been read yet."""
    lines = text.encode().splitlines(keepends=True)
    waiting = [
        b"".join(lines[at : at + lines_at_once]) for at in range(0, len(lines), lines_at_once)
    ]

    def next_block(_size):
        return waiting.pop(0) if waiting else b""

    buffer = SimpleNamespace(read=next_block, read1=next_block)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=buffer))
    return waiting


def assert_read_alike(path, trained, monkeypatch, lines_at_once=7):
    """Whole, streamed and piped, a model's layout gives the rows that training saw."""
    expected = as_frame(trained)
    ways = [[read_as(path, trained.layout)], list(stream_as(path, trained.layout))]
    if not isinstance(path, list):
        feed(monkeypatch, path.read_text(), lines_at_once)
        ways.append(list(stream_as("-", trained.layout)))
    for chunks in ways:
        assert_frame_equal(as_frame(*chunks), expected, check_exact=True)
