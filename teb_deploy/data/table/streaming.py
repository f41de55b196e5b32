"""Reading tables in chunks, in flat memory, for the monitor."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from teb_deploy.console import note
from teb_deploy.data.cleaning.absent import with_absent_rows
from teb_deploy.data.cleaning.pauses import PAUSES_TO_JUDGE_RATE
from teb_deploy.data.cleaning.slow_columns import Holder
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.decode.decoder import Decoder, share_date_order
from teb_deploy.data.table.decode.feed import Feed
from teb_deploy.data.table.decode.summary import without_summary
from teb_deploy.data.table.open.formats import open_table
from teb_deploy.data.table.open.sources import Source, blaming, sources_of
from teb_deploy.data.table.options import DEFAULTS, TableOptions
from teb_deploy.data.table.order.direction import (
    Clocks,
    Direction,
    advice_to_name_series,
    check_rate,
    note_turning,
)
from teb_deploy.data.table.order.gathering import (
    check_times_alike,
    named,
    note_by,
    one_batch,
    positions_in,
    shared_layout,
    suspects_in,
)
from teb_deploy.data.table.order.series import file_order, series_of_files
from teb_deploy.data.table.raw import NoRows, RawTable, quote
from teb_deploy.data.table.settle.columns import names_in, refs_of
from teb_deploy.data.table.settle.hidden_series import Suspects
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Layout

_ROWS_TO_FIND_SERIES = 100_000
"""How many of the first rows are kept in memory, to see whether they are several series."""


def stream_as(data: Any, layout: Layout, options: TableOptions = DEFAULTS) -> Iterator[Recording]:
    """What `read_as` gives, in chunks, except that series stay interleaved as they are in a file.

    Each chunk has its own `series_names`, and a break concerns only the series of its row.
    A pipe's rows come in their own order, as they arrive, and its bad lines as `errors`.
    """
    with sources_of(data, streaming=True) as sources:
        if sources[0].piped:
            yield from _from_pipe(sources[0], layout, options)
        else:
            yield from _from_files(sources, layout, options)


class _Reader:
    """One table's batches. It keeps the first, in case they are several series."""

    def __init__(self, table: RawTable, layout: Layout, options: TableOptions, among: int = 1):
        positions = positions_in(table, refs_of(layout), options, layout, among=among)
        self.decoder = Decoder(table, positions, layout, options)
        self._table = table
        self._suspects: Suspects | None = suspects_in(table, positions, options)
        if self._suspects and not (positions.time or self._suspects.counters):
            self._suspects = None
        self._first: list[pa.RecordBatch] = []
        self._rows_to_keep = _ROWS_TO_FIND_SERIES / among
        self.rows_kept = 0

    def batches(self) -> Iterator[pa.RecordBatch]:
        suspects = self._suspects
        extra = [*suspects.counters, *suspects.labels] if suspects and suspects.labels else []
        return self._table.read(list(dict.fromkeys(self.decoder.positions.all + extra)))

    def keep(self, batch: pa.RecordBatch) -> None:
        if self._suspects and self._suspects.labels and self.rows_kept < self._rows_to_keep:
            self._first.append(batch)
            self.rows_kept += len(batch)
            if len(self._first) > 100:  # A live pipe's batches are single rows.
                self._first = [one_batch(self._first)]

    def hidden_by(self) -> str | None:
        """The column that tells series apart, if the rows so far are plainly several series."""
        if not (self._suspects and self.rows_kept):
            return None
        cells = one_batch(self._first)
        clocks = self._suspects.clocks(self.decoder.skeleton(cells).time, cells)
        return self._suspects.by(clocks, cells) if clocks else None


def _from_pipe(source: Source, layout: Layout, options: TableOptions) -> Iterator[Recording]:
    with open_table(source, options, names_in(layout), streaming=True) as table:
        reader = _Reader(table, layout, options)
        yield from _finished(_as_they_come(reader), reader.decoder.is_dated, refuse_rate=False)


def _as_they_come(reader: _Reader) -> Iterator[Recording]:
    checked, feed = 0, Feed(reader.decoder)
    for batch in reader.batches():
        chunk, good = feed.decode(batch)
        reader.keep(good)
        # Looking each time the rows have grown by half costs little in all.
        if reader.rows_kept > 1.5 * checked:
            checked = reader.rows_kept
            if by := reader.hidden_by():
                raise TebError(
                    f"These rows are several series, which {quote(by)} tells apart.",
                    f"Pass {option('by', by)}.",
                )
        yield chunk


@dataclass(frozen=True)
class _Spooled:
    """One file's batches, waiting on disk: its last row can settle a spelling or be its oldest."""

    reader: _Reader
    spool: IO[bytes]
    starts: list[int]

    @classmethod
    def of(cls, reader: _Reader, spool: IO[bytes]) -> "_Spooled":
        starts = []
        for batch in without_summary(reader.batches(), reader.decoder.positions):
            reader.decoder.learn(batch)
            reader.keep(batch)
            starts.append(spool.tell())
            with pa.ipc.new_stream(spool, batch.schema) as writer:
                writer.write_batch(batch)
        if not starts:
            raise NoRows
        return cls(reader, spool, starts)

    def batches(self, *, backwards: bool = False) -> Iterator[pa.RecordBatch]:
        for start in reversed(self.starts) if backwards else self.starts:
            self.spool.seek(start)
            batch = pa.ipc.open_stream(self.spool).read_next_batch()
            yield batch[::-1] if backwards else batch

    def direction(self) -> Direction:
        direction, decoder = Direction(), self.reader.decoder
        for batch in self.batches() if decoder.times else ():
            direction.add(decoder.skeleton(batch))
        return direction


def _from_files(
    sources: Sequence[Source], layout: Layout, options: TableOptions
) -> Iterator[Recording]:
    with tempfile.TemporaryFile() as spool:
        files, filled = [], []
        for source in sources:
            wanted = names_in(layout)
            with blaming(source, sources), open_table(source, options, wanted, streaming=True) as t:
                files.append(_Spooled.of(_Reader(t, layout, options, len(sources)), spool))
                filled.append(source)
        if not (sources := filled):
            raise NoRows
        decoders = [file.reader.decoder for file in files]
        share_date_order(decoders)
        check_times_alike(decoders, sources)
        if by := next(filter(None, (file.reader.hidden_by() for file in files)), None):
            note_by(by)
            yield from _from_files(sources, layout, replace(options, by=by))
            return
        chunks = _oldest_first(files, sources, options)
        yield from _finished(chunks, decoders[0].is_dated, refuse_rate=decoders[0].is_dated)


def _oldest_first(
    files: list[_Spooled], sources: Sequence[Source], options: TableOptions
) -> Iterator[Recording]:
    directions = []
    for file, source in zip(files, sources, strict=True):
        with blaming(source, sources):
            directions.append(direction := file.direction())
            if not direction.is_ordered:
                has_by = file.reader.decoder.positions.by
                remedy = "Give each series' rows oldest first"
                raise direction.refusal(remedy if has_by else advice_to_name_series())
    spans = [direction.span for direction in directions]
    names = series_of_files([source.name for source in sources], spans)
    layout = shared_layout([file.reader.decoder for file in files], names, options)
    for index in file_order(spans):
        with blaming(sources[index], sources):
            decoder = files[index].reader.decoder
            if decoder.falling:
                note_turning(decoder.falling)
            backwards = directions[index].is_newest_first or bool(decoder.falling)
            for batch in files[index].batches(backwards=backwards):
                chunk = replace(decoder(batch), layout=layout)
                yield named(chunk, names[index]) if layout.by else chunk


def _finished(
    chunks: Iterable[Recording], is_dated: bool, *, refuse_rate: bool
) -> Iterator[Recording]:
    """With their breaks, absent rows and held values, and without a mere counter's times."""
    clocks, holder, told = Clocks(), Holder(), False
    first_pauses = np.zeros(0)
    for chunk in filter(len, chunks):
        pauses, untimed = clocks.pauses(chunk), clocks.untimed(chunk)
        if len(first_pauses) < PAUSES_TO_JUDGE_RATE:
            first_pauses = np.append(first_pauses, pauses[pauses > 0])
            check_rate(chunk.layout, first_pauses, refuse=refuse_rate)
        chunk = with_absent_rows(chunk if is_dated else replace(chunk, time=None), pauses, untimed)
        if not told and (told := bool(chunk.breaks.any())):
            note(
                "Rows are missing, or time goes back; the history starts afresh at such rows. "
                f"{option('max_gap')} sets the longest pause that counts as one step."
            )
        yield holder(chunk)
