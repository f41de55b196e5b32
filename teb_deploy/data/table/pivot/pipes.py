"""A live pipe with a row for each tag and time, or with a time beside each value."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.console import holding_notes, note
from teb_deploy.data.recording import Array
from teb_deploy.data.table.decode.bad_lines import well_split
from teb_deploy.data.table.open.sources import Source
from teb_deploy.data.table.pivot.exports import Export, Naming
from teb_deploy.data.table.pivot.files import ALWAYS, HeldExport, offer_all
from teb_deploy.data.table.pivot.own_clocks import (
    exports_by_clock,
    has_own_clocks,
    last_clock,
    note_own_clocks,
)
from teb_deploy.data.table.pivot.readings import Merged, readings_in, times_of
from teb_deploy.data.table.pivot.request import Request
from teb_deploy.data.table.pivot.wide_table import Wide, WideTable, with_table
from teb_deploy.data.table.raw import RawTable, natural_order, quote
from teb_deploy.data.table.settle.parts import Spool, held
from teb_deploy.data.table.spelling.cells import BadCells
from teb_deploy.data.table.split.tables import one_batch

_FAR_BACK = 10
"""A pipe whose last tag starts before so many times that have passed lists tag after tag."""
_LONG_WAIT = 1000
"""After so many lines, the user is told which tag has not come."""


@contextmanager
def widened_pipe(source: Source, table: RawTable, request: Request) -> Iterator[Wide]:
    """A table with tags is read until each of them has come, and from then on row by row."""
    if has_own_clocks(table, request):
        yield _on_own_clocks(source, table, request)
    elif export := _with_tags(source, table, request):
        with tempfile.TemporaryFile() as spool:
            yield _pivoted(source, export, request, spool)
    else:
        yield Wide([with_table(source, table)], request.options)


def _on_own_clocks(source: Source, table: RawTable, request: Request) -> Wide:
    exports = exports_by_clock(source.name, table, request)
    request = request.by_name(exports[0].table)
    files = [
        HeldExport(export, [], export.naming_for(request.refs, may_use_file_name=False))
        for export in exports
    ]
    offer_all(files, request)
    files = [replace(file, naming=file.naming.chosen_by(request.refs)) for file in files]
    names = sorted((name for file in files for name in file.names), key=natural_order)
    indices = {index for export in exports for index in export.indices(request.refs)}
    last = last_clock(table)
    batches = (
        _without_bad_lines(_allowing_early_ends(cells, last))
        for cells in table.read(sorted({*indices, *last}))
    )
    note_own_clocks()
    return _wide(source, files[0], names, request, _as_clocks_pass(batches, files, names))


def _allowing_early_ends(cells: pa.RecordBatch, last: Sequence[int]) -> pa.RecordBatch:
    """Columns differ in length, so a line without the `last` clock's cells is not a cut one."""
    if "error" not in cells.schema.names:
        return cells
    ends_early = pc.equal(pc.binary_join_element_wise(*(cells[str(i)] for i in last), ""), "")
    errors = pc.if_else(ends_early, None, cells["error"])
    return cells.drop_columns("error").append_column("error", errors)


def _as_clocks_pass(
    batches: Iterable[pa.RecordBatch], files: list[HeldExport], names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Readings in time order. Each waits until all clocks of its series have reached its time."""
    latest: defaultdict[str, list[int]] = defaultdict(lambda: [ALWAYS[0]] * len(files))
    waiting: list[pa.RecordBatch] = []
    for cells in filter(len, batches):
        files = [file.with_time(file.export.time.settled_by(cells)) for file in files]
        for place, file in enumerate(files):
            (new,) = _good_readings([cells], file, names)
            for series, time in zip(new["series"].to_pylist(), times_of(new), strict=True):
                latest[series][place] = time
            waiting.append(new)
        readings = one_batch(waiting).sort_by("time")
        series = readings["series"].dictionary_encode()
        reached = np.array([min(latest[name]) for name in series.dictionary.to_pylist()], np.int64)
        is_due = times_of(readings) <= reached[series.indices.to_numpy()]
        yield readings.filter(is_due)
        waiting = [readings.filter(~is_due)]
    yield from waiting


def _with_tags(source: Source, table: RawTable, request: Request) -> Export | None:
    """A pipe that has some of the columns merely lacks the rest, and must not wait for them."""
    if request.options.time in (0, "0") or len(request.lacking(table.names)) < len(request.refs):
        return None
    export = request.export(source.name, table)
    return export if export and export.labels and export.values else None


def _pivoted(source: Source, export: Export, request: Request, spool: Spool) -> Wide:
    table = export.table
    batches = map(_without_bad_lines, table.read(export.indices(request.refs)))
    start = _Start(export, request)
    chunks = held(start.of(batches), spool)
    file = HeldExport(start.export, chunks, start.naming)
    if not offer_all([file], request):
        table.index(request.refs[0])  # This refuses, and lists the columns.
    file = replace(file, naming=file.naming.chosen_by(request.refs))
    names = sorted(file.names, key=natural_order)
    first, later = (_good_readings(each, file, names) for each in (chunks, batches))
    readings: Iterable[pa.RecordBatch]
    if _lists_tag_after_tag(file, names):
        note("The rows come one tag after another, so they are answered when all have come.")
        readings = Merged(chain(first, later), spool)
    else:
        readings = chain(Merged(first, spool), later)
    return _wide(source, file, names, request, readings)


def _wide(
    source: Source,
    file: HeldExport,
    names: list[str],
    request: Request,
    readings: Iterable[pa.RecordBatch],
) -> Wide:
    summed = dict.fromkeys(request.summed(names), ALWAYS)
    wide = WideTable(file.export, names, file.by, request.held_on_grid(names), summed)
    return wide.in_place_of(source, request.options, readings, None)


class _Start:
    """Follows a pipe's first batches, until some way of reading them gives all the columns."""

    def __init__(self, export: Export, request: Request) -> None:
        self.export, self._request = export, request
        self.naming = Naming((), ())

    def of(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        lines = 0
        for cells in filter(len, batches):
            yield cells
            known, self.export = self.export.combinations, self.export.having_seen(cells)
            self.export = replace(self.export, time=self.export.time.settled_by(cells))
            if self.export.combinations != known:
                self.naming = self.export.naming_for(self._request.refs, may_use_file_name=False)
            if not (lacking := self._request.lacking([each.name for each in self.naming.offers])):
                return
            if lines < _LONG_WAIT <= lines + len(cells):
                note(f"No row has had the tag {quote(lacking[0])} yet. The answers wait for it.")
            lines += len(cells)


def _without_bad_lines(cells: pa.RecordBatch) -> pa.RecordBatch:
    """A bad line is one reading of no known tag, so it is no step."""
    if "error" in cells.schema.names:
        _note_left_out(cells["error"].drop_null().to_pylist())
    return well_split(cells)


def _note_left_out(errors: Iterable[str]) -> None:
    for error in errors:
        note(f"{error} The line is left out.")


def _good_readings(
    batches: Iterable[pa.RecordBatch], file: HeldExport, names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Less the lines whose time cannot be read."""
    for cells in batches:
        while True:
            try:
                readings = readings_in(cells, file.export, file.naming, names)
                break
            except BadCells as bad:
                errors = dict(bad.by_row())
                _note_left_out(errors.values())
                cells = cells.filter(~np.isin(cells["row"].to_numpy(), list(errors)))
        yield readings


def _lists_tag_after_tag(file: HeldExport, names: Sequence[str]) -> bool:
    """Whether some tag starts well before the times that its series has reached by then."""
    latest: dict[str, Array] = {}
    started: set[tuple[str, int]] = set()
    with holding_notes():
        for readings in _good_readings(file.chunks, file, names):
            for series in readings["series"].unique().to_pylist():
                own = readings.filter(pc.equal(readings["series"], series))
                earlier = latest.get(series, np.zeros(0, np.int64))
                times = np.append(earlier, times_of(own))
                columns, firsts = np.unique(own["column"].to_numpy(), return_index=True)
                for column, at in zip(columns.tolist(), firsts + len(earlier), strict=True):
                    passed = np.unique(times[:at][times[:at] > times[at]])
                    if (series, column) not in started and len(passed) >= _FAR_BACK:
                        return True
                    started.add((series, column))
                latest[series] = np.unique(times)[-_FAR_BACK:]
    return False
