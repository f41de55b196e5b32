"""Whole files in memory: their cells, and then their rows joined into one recording."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from teb_deploy.console import note
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.decode.decoder import Decoder, share_date_order
from teb_deploy.data.table.decode.summary import without_summary
from teb_deploy.data.table.open.formats import open_table
from teb_deploy.data.table.open.sources import Source, blaming
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.order.direction import note_turning, oldest_first
from teb_deploy.data.table.order.series import BY_FILE, file_order, series_of_files
from teb_deploy.data.table.raw import NoRows, RawTable, check_size, natural_order, quote
from teb_deploy.data.table.settle.columns import Positions, Refs, check_width, find_positions
from teb_deploy.data.table.settle.hidden_series import Suspects
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Layout


@dataclass(frozen=True)
class Gathered:
    """The cells of one source's columns in use."""

    source: Source
    table: RawTable
    positions: Positions
    suspects: Suspects | None
    """None if there is no question of which series a row is in."""
    cells: pa.RecordBatch


def gather(
    sources: Sequence[Source], refs: Refs, options: TableOptions, model: Layout | None = None
) -> list[Gathered]:
    """The first file settles positions, lists and patterns. The rest must have those names."""
    parts: list[Gathered] = []
    rows = 0
    for source in sources:
        wanted = [ref for role in refs.values() for ref in role]
        with blaming(source, sources), open_table(source, options, wanted) as table:
            positions = positions_in(table, refs, options, model, among=len(sources))
            check_width(positions)
            suspects = suspects_in(table, positions, options)
            indices = [*positions.all, *(suspects.counters if suspects else ())]
            cells = all_cells(table, indices, rows, positions)
            parts.append(Gathered(source, table, positions, suspects, cells))
            rows += len(cells)
            refs = {role: [table.names[i] for i in at] for role, at in positions.roles.items()}
    if not parts:
        raise NoRows
    return parts


def positions_in(
    table: RawTable, refs: Refs, options: TableOptions, model: Layout | None, *, among: int
) -> Positions:
    """A file may lack the `by` column if it is one `among` several, or if the model has it."""
    may_lack = among > 1 or (model is not None and model.by == options.by)
    if options.by is not None and may_lack and not table.has(options.by):
        options = replace(options, by=None)
    return find_positions(table, refs, options, model)


def suspects_in(table: RawTable, positions: Positions, options: TableOptions) -> Suspects | None:
    return None if positions.by or options.time in (0, "0") else Suspects.of(table, positions)


def all_cells(
    table: RawTable, indices: list[int], rows_before: int = 0, positions: Positions | None = None
) -> pa.RecordBatch:
    """With the `positions` of its times and values, a table loses its closing totals."""
    indices = list(dict.fromkeys(indices))
    check_size(rows_before + (table.rows or 0), len(indices))
    batches, rows = [], 0
    read = table.read(indices)
    for batch in without_summary(read, positions) if positions else read:
        batches.append(batch)
        rows += len(batch)
        check_size(rows_before + rows, len(indices))
    if not rows:
        raise NoRows
    return one_batch(batches)


def one_batch(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    whole = pa.Table.from_batches(batches)
    return pa.record_batch(
        [column.combine_chunks() for column in whole.columns], whole.column_names
    )


def decoders_for(parts: list[Gathered], layout: Layout, options: TableOptions) -> list[Decoder]:
    decoders = [Decoder(part.table, part.positions, layout, options) for part in parts]
    for part, decoder in zip(parts, decoders, strict=True):
        decoder.learn(part.cells)
    share_date_order(decoders)
    return decoders


def hidden_by(
    parts: list[Gathered], decoders: list[Decoder], refs: Refs, options: TableOptions
) -> str | None:
    """The column that tells series apart, if the rows are plainly several series."""
    wanted = [ref for role in refs.values() for ref in role]
    sources = [part.source for part in parts]
    times: list[Any] = []
    for part, decoder in zip(parts, decoders, strict=True):
        with blaming(part.source, sources):
            has_labels = part.suspects and part.suspects.labels
            times.append(decoder.skeleton(part.cells).time if has_labels else None)
    tables = [([part], time, part.cells) for part, time in zip(parts, times, strict=True)]
    if _are_snapshots(parts, times):
        tables.append((parts, np.concatenate(times), parts[0].cells))
    for files, time, cells in tables:
        if (suspects := files[0].suspects) and (clocks := suspects.clocks(time, cells)):
            labels = []
            for file in files:
                with open_table(file.source, options, wanted) as table:
                    labels.append(all_cells(table, suspects.labels)[: len(file.cells)])
            if len({batch.schema for batch in labels}) > 1:
                continue
            if by := suspects.by(clocks, one_batch(labels)):
                note_by(by)
                return by
    return None


def _are_snapshots(parts: list[Gathered], times: list[Any]) -> bool:
    """Whether files are alike and repeat times, as when each holds one day of all the sites."""
    if len(parts) == 1 or any(time is None for time in times):
        return False
    are_alike = all(part.table.names == parts[0].table.names for part in parts)
    return are_alike and any(len(np.unique(time)) < len(time) for time in times)


def note_by(by: str) -> None:
    note(
        f"Times or steps repeat, restart or interleave, and {quote(by)} tells the rows apart: "
        f"the table is read as several series, as with {option('by', by)}."
    )


def joined(parts: list[Gathered], decoders: list[Decoder], options: TableOptions) -> Recording:
    """All rows, grouped by series and oldest first, with a break wherever a series starts."""
    sources = [part.source for part in parts]
    check_times_alike(decoders, sources)
    pieces, spans = [], []
    for part, decoder in zip(parts, decoders, strict=True):
        with blaming(part.source, sources):
            piece, span = oldest_first(decoder(part.cells), piped=part.source.piped)
            if decoder.falling:
                note_turning(decoder.falling, piped=part.source.piped)
                piece = piece[np.arange(len(piece))[::-1]]
        pieces.append(piece)
        spans.append(span)
    names = series_of_files([source.name for source in sources], spans)
    layout = shared_layout(decoders, names, options)
    if layout.by:
        pieces = [named(piece, name) for piece, name in zip(pieces, names, strict=True)]
    if len(pieces) == 1 and pieces[0].series is None:
        return replace(pieces[0], layout=layout)
    return _grouped([pieces[index] for index in file_order(spans)], layout)


def check_times_alike(decoders: list[Decoder], sources: Sequence[Source]) -> None:
    kinds = [(decoder.is_dated, decoder.times is not None) for decoder in decoders]
    if len(set(kinds)) > 1:
        timed, other = (sources[kinds.index(pick(kinds))].name for pick in (max, min))
        raise TebError(
            f"{quote(timed)} has a time column, but {quote(other)} has none like it.",
            f"Name it with {option('time')}, or pass {option('time', 0)} to ignore times.",
        )


def shared_layout(decoders: list[Decoder], file_series: list[str], options: TableOptions) -> Layout:
    """The first file's layout, with a `by` if there is any need to tell series apart."""
    layout = decoders[0].layout
    by = next((decoder.layout.by for decoder in decoders if decoder.positions.by), layout.by)
    if by is None and len(set(file_series)) > 1:
        by = str(options.by or BY_FILE)
        note(f"The {len(decoders):,} files are {len(set(file_series)):,} series, named after them.")
    elif by is None and options.by is not None:
        raise TebError(f"None of the files has the column {quote(options.by)} for {option('by')}.")
    return replace(layout, by=by)


def named(rows: Recording, name: str) -> Recording:
    """Rows that no column assigns to a series belong to their file's, if that has a name."""
    if rows.series is not None or not name:
        return rows
    return replace(rows, series=np.zeros(len(rows), np.int32), series_names=(name,))


def _grouped(pieces: list[Recording], layout: Layout) -> Recording:
    def stacked(arrays: Iterable[Array | None]) -> Array:
        return np.concatenate([array for array in arrays if array is not None])

    values = {role: stacked(piece.values[role] for piece in pieces) for role in layout.signals}
    time = None if pieces[0].time is None else stacked(piece.time for piece in pieces)
    rows = Recording(layout, values, stacked(piece.breaks for piece in pieces), time)
    rows = replace(rows, place=stacked(piece.place for piece in pieces))
    if time is not None:
        rows = replace(rows, utc_offset=stacked(piece.utc_offset for piece in pieces))
    if all(piece.series is None for piece in pieces):
        return rows
    own_names = [piece.series_names or ("",) for piece in pieces]
    names = sorted({name for own in own_names for name in own}, key=natural_order)
    places = {name: index for index, name in enumerate(names)}
    series = stacked(
        np.array([places[name] for name in own], np.int32)[
            np.zeros(len(piece), int) if piece.series is None else piece.series
        ]
        for piece, own in zip(pieces, own_names, strict=True)
    )
    order = np.argsort(series, kind="stable")
    starts = np.diff(series[order], prepend=-1) != 0
    if time is None:  # Only times can show that one file goes on where another ends.
        files = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
        starts |= np.diff(files[order], prepend=-1) != 0
    return replace(rows[order], breaks=starts, series=series[order], series_names=tuple(names))
