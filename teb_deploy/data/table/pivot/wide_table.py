"""Pivoted rows as a raw table, which the reader takes as it does any other."""

import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import PurePath

import pyarrow as pa

from teb_deploy.data.recording import Recording
from teb_deploy.data.table.open.sources import File, Source
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.pivot.exports import Export, places_of
from teb_deploy.data.table.pivot.files import Span
from teb_deploy.data.table.pivot.readings import times_of
from teb_deploy.data.table.pivot.wide_rows import Pivot, time_cells
from teb_deploy.data.table.raw import HEAD_ROWS, NoRows, RawTable, batch
from teb_deploy.data.table.spelling.cells import BadCells
from teb_deploy.errors import TebError


@dataclass(frozen=True)
class Wide:
    """What is to be read in place of the user's sources and options."""

    sources: Sequence[Source]
    options: TableOptions
    is_pivoted: bool = False
    """If so, its rows are not those of any of the user's tables."""

    @contextmanager
    def explaining_rows(self) -> Iterator[None]:
        """A message about a cell must not send the user to that row of the file."""
        try:
            yield
        except BadCells as error:
            if not self.is_pivoted:
                raise
            cause = f"{error.cause} Rows are counted by time here, from the oldest."
            raise TebError(cause, error.remedy) from error

    def marked(self, rows: Recording) -> Recording:
        """The rows that were read from it, with what only its making can tell."""
        first = self.sources[0]
        if isinstance(first, File) and first.table:
            rows = replace(rows, carried=first.table.carried)
        return replace(rows, place=None, is_joined=True) if self.is_pivoted else rows


@dataclass(frozen=True)
class WideTable:
    """Its columns are the `names`, the time, and the series if there is a `by`."""

    export: Export
    """The first file's, whose way of writing numbers holds for all."""
    names: list[str]
    by: str
    carried: Collection[int]
    summed: Mapping[int, Span]

    def in_place_of(
        self,
        source: Source,
        options: TableOptions,
        readings: Iterable[pa.RecordBatch],
        utc_offsets: Collection[float] | None,
    ) -> Wide:
        """`readings` are in time order. With an iterator, the table can be read only once."""
        chunks = self._chunks(readings, utc_offsets)
        if (first := next(chunks, None)) is None:
            raise NoRows

        def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
            is_once = isinstance(readings, Iterator)
            for chunk in chain([first], chunks) if is_once else self._chunks(readings, utc_offsets):
                yield chunk.select([*map(str, indices), "row"])

        time, own = self._time_name(), self.export.table
        table = RawTable(
            names=[*self.names, time, *([self.by] if self.by else [])],
            head=[cells[:HEAD_ROWS] for cells in first.drop_columns("row").columns],
            read=read,
            decimal=own.decimal,
            semicolons=own.semicolons,
            carried=frozenset(self.names[place] for place in self.carried),
            moved=self._moved() if self.export.timed else None,
        )
        options = replace(options, time=time, by=self.by or options.by, date_order=None)
        return Wide([with_table(source, table)], options, is_pivoted=True)

    def _moved(self) -> dict[int, int]:
        own = enumerate(self.export.table.names)
        return {index: self.names.index(name) for index, name in own if name in self.names}

    def _chunks(
        self, readings: Iterable[pa.RecordBatch], utc_offsets: Collection[float] | None
    ) -> Iterator[pa.RecordBatch]:
        done = 0
        for rows in Pivot(len(self.names), self.carried, self.summed)(readings):
            time = pa.array(times_of(rows.firsts) / 1e6)
            if not self.export.time.is_counter:
                time = time_cells(rows.firsts, utc_offsets)
            columns = [*rows.cells, time, *([rows.firsts["series"]] if self.by else [])]
            yield batch(dict(enumerate(columns)), range(done + 1, done + len(time) + 1))
            done += len(time)

    def _time_name(self) -> str:
        """A counter keeps its name, which says what its numbers count."""
        own = self.export.time.names.get("date", "time")
        return own if not places_of(own, self.names) else f"({own})"


def with_table(source: Source, table: RawTable) -> File:
    """A source that opens as `table`."""
    if isinstance(source, File):
        return replace(source, table=table)
    return File(PurePath(), io.BytesIO, table=table)
