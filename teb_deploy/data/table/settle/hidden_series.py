"""Recognising a table that is several series, though no column was named to tell them apart."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.console import holding_notes
from teb_deploy.data.recording import Array
from teb_deploy.data.table.open.sources import blaming
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import ColumnRef, quote
from teb_deploy.data.table.settle.parts import Part
from teb_deploy.data.table.settle.series_keys import KeyCandidates
from teb_deploy.data.table.spelling.time_index import TimeIndex
from teb_deploy.data.table.split.tables import first_rows, one_batch, open_table
from teb_deploy.errors import TebError, option

_ROWS_TO_FIND_SERIES = 100_000
"""A streamed table is judged by about so many of its first rows, which fit in memory."""
_FEWEST_SNAPSHOTS = 3
"""So many files show whether a label keeps its own time, however long each of them is."""


def hidden_by(
    parts: list[Part], options: TableOptions, wanted: Sequence[ColumnRef], *, streaming: bool
) -> str | None:
    """The column that tells series apart, if the rows are plainly several series."""
    sources = [part.source for part in parts]
    first_files: list[tuple[Part, pa.RecordBatch]] = []
    first_times: list[Array] = []
    rows = 0
    for part in parts:
        if part.candidates is None:
            continue
        cells = one_batch(first_rows(part.chunks, _ROWS_TO_FIND_SERIES))
        with blaming(part.source, sources):
            times = part.time.moments(cells).time if part.time else None
        if by := _key([(part, cells)], times, options, wanted):
            return by
        has_enough = rows >= _ROWS_TO_FIND_SERIES and len(first_files) >= _FEWEST_SNAPSHOTS
        if times is not None and not (streaming and has_enough):
            first_files.append((part, cells))
            first_times.append(times)
            rows += len(cells)
    if _are_snapshots(parts, first_times):
        return _key(first_files, np.concatenate(first_times), options, wanted)
    return None


def _are_snapshots(parts: list[Part], times: list[Array]) -> bool:
    """Whether files are alike and repeat times, as when each holds one day of all the sites."""
    are_alike = all(part.candidates and part.table.names == parts[0].table.names for part in parts)
    return len(times) > 1 and are_alike and any(len(np.unique(own)) < len(own) for own in times)


def _key(
    files: list[tuple[Part, pa.RecordBatch]],
    times: Array | None,
    options: TableOptions,
    wanted: Sequence[ColumnRef],
) -> str | None:
    """Labels may be most of a table, so they are read only if its clock looks like several."""
    first, first_cells = files[0]
    if not (first.candidates and (clocks := first.candidates.clocks(times, first_cells))):
        return None
    labels = []
    for part, cells in files:
        is_file = not part.source.piped  # A pipe's copy is read whole, as it was the first time.
        # The first reading has given this file's notes.
        with holding_notes(), open_table(part.source, options, wanted, streaming=is_file) as table:
            labels.append(_beside(cells["row"], table.read(first.candidates.labels)))
    if len({batch.schema for batch in labels}) > 1:
        return None
    return first.candidates.by(clocks, one_batch(labels))


def _beside(rows: pa.Array, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    """The cells of just these rows."""
    read = []
    for batch in batches:
        read.append(batch)
        if batch["row"][-1].as_py() >= rows[-1].as_py():
            break
    cells = one_batch(read)
    return cells if len(cells) == len(rows) else cells.filter(pc.is_in(cells["row"], rows))


class OneSeriesCheck:
    """Stops a pipe whose first rows turn out to be several series. It cannot be read again."""

    def __init__(self, candidates: KeyCandidates) -> None:
        self._candidates = candidates
        self._first: list[pa.RecordBatch] = []
        self._rows = self._rows_checked = 0

    def add(self, cells: pa.RecordBatch, time: TimeIndex | None) -> None:
        if self._rows >= _ROWS_TO_FIND_SERIES:
            return
        self._first.append(cells)
        self._rows += len(cells)
        # Looking each time the rows have grown by half costs little in all.
        is_due = self._rows > 1.5 * self._rows_checked
        if is_due or len(self._first) > 100:  # A live pipe's batches are single rows.
            self._first = [one_batch(self._first)]
        if is_due:
            self._rows_checked = self._rows
            self._check(self._first[0], time)

    def _check(self, cells: pa.RecordBatch, time: TimeIndex | None) -> None:
        clocks = self._candidates.clocks(time.moments(cells).time if time else None, cells)
        if clocks and (by := self._candidates.by(clocks, cells)):
            raise TebError(
                f"These rows are several series, which {quote(by)} tells apart.",
                f"Pass {option('by', by)}.",
            )
