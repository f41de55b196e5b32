"""The rows of all files, with each series oldest first: in chunks, or as one recording."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.decode.rows import decode
from teb_deploy.data.table.open.sources import blaming
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.order.direction import Clocks, Direction
from teb_deploy.data.table.order.series import BY_FILE, Span, file_order, series_of_files
from teb_deploy.data.table.raw import listing, natural_order, quote
from teb_deploy.data.table.settle.parts import Chunks, Spool, held
from teb_deploy.data.table.settle.plan import Plan, Planned
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Layout


def oldest_first(
    files: Sequence[Planned], options: TableOptions, spool: Spool = None
) -> Iterator[Recording]:
    """The earliest file comes first. Series that are interleaved in a file may stay so."""
    sources = [file.source for file in files]
    chunks, spans = [], []
    for file in files:
        with blaming(file.source, sources):
            own, span = _in_order(file, spool)
        chunks.append(own)
        spans.append(span)
    names = series_of_files([source.name for source in sources], spans)
    layout = _shared_layout([file.plan for file in files], names, options)
    last_files: dict[str, int] = {}
    for index in file_order(spans):
        for chunk in chunks[index]:
            chunk = replace(_named(chunk, names[index]) if layout.by else chunk, layout=layout)
            # Only times can show that a series goes on where it ended in another file.
            if chunk.time is None:
                for name, rows in chunk.rows_by_series():
                    chunk.breaks[rows[:1]] = last_files.get(name, index) != index
                    last_files[name] = index
            yield chunk


def _in_order(file: Planned, spool: Spool) -> tuple[Iterable[Recording], Span | None]:
    """One file's rows, and the time that they span."""
    plan, direction = file.plan, Direction()
    chunks = held((direction.counted(decode(plan, cells)) for cells in file.chunks), spool)
    if not direction.is_ordered:
        if spool is not None:  # Sorting would need the whole table in memory.
            remedy = "Give each series' rows oldest first" if plan.positions.by else _ask_for_by()
            raise direction.refusal(remedy)
        return [_sorted(chunks[0], direction)], direction.span
    is_newest_first = direction.is_newest_first or bool(plan.falling)
    if is_newest_first and file.source.piped:
        raise TebError(
            "The rows come newest first, and a pipe is taken in the order it comes.",
            "Give the file's path, and it is turned round.",
        )
    if plan.falling:  # Columns that hold no dates are weaker evidence of the order.
        note(
            f"Going by {listing(plan.falling)}, the rows are newest first, so they are turned "
            f"round. Pass {option('time', 0)} to take them as they stand."
        )
    return _turned(chunks, is_newest_first, direction.contrary), direction.span


def _turned(
    chunks: Chunks[Recording], is_newest_first: bool, contrary: set[str]
) -> Iterator[Recording]:
    """Most series are read from one end of the file, and the `contrary` ones from the other."""
    if not contrary:
        yield from _read(chunks, backwards=is_newest_first)
        return
    for is_contrary in (False, True):
        for chunk in _read(chunks, backwards=is_newest_first != is_contrary):
            is_taken = np.array([(name in contrary) == is_contrary for name in chunk.series_names])
            if len(chunk) and is_taken.any():
                yield chunk[is_taken[chunk.series]]


def _read(chunks: Chunks[Recording], *, backwards: bool) -> Iterable[Recording]:
    if not backwards:
        return chunks
    return (chunk[np.arange(len(chunk))[::-1]] for chunk in reversed(chunks))


def _sorted(rows: Recording, direction: Direction) -> Recording:
    """A long table often comes from a database, in no order. Its keys leave no doubt of that."""
    assert rows.time is not None
    ordered = rows[np.lexsort([rows.time] if rows.series is None else [rows.time, rows.series])]
    has_repeats = bool((Clocks().pauses(ordered) == 0).any())
    if rows.series is None or has_repeats or np.isnat(rows.time).any():
        maybe_several = has_repeats or rows.series is not None
        raise direction.refusal(_ask_for_by() if maybe_several else "Sort them by time")
    return ordered


def _ask_for_by() -> str:
    """Sorting would interleave the rows of several series, so it is advised only for one."""
    return f"If they are several series, name the column that says so with {option('by')}"


def _shared_layout(plans: list[Plan], file_series: list[str], options: TableOptions) -> Layout:
    """The first file's layout, with a `by` if there is any need to tell series apart."""
    layout = plans[0].layout
    by = next((plan.layout.by for plan in plans if plan.positions.by), layout.by)
    if by is None and len(set(file_series)) > 1:
        by = str(options.by or BY_FILE)
        note(f"The {len(plans):,} files are {len(set(file_series)):,} series, named after them.")
    elif by is None and options.by is not None:
        raise TebError(f"None of the files has the column {quote(options.by)} for {option('by')}.")
    return replace(layout, by=by)


def _named(rows: Recording, name: str) -> Recording:
    """Rows that no column assigns to a series belong to their file's, if that has a name."""
    if rows.series is not None or not name:
        return rows
    return replace(rows, series=np.zeros(len(rows), np.int32), series_names=(name,))


def grouped(chunks: Sequence[Recording]) -> Recording:
    """As one recording, series after series, with a break wherever one starts."""

    def stacked(arrays: Iterable[Array | None]) -> Array:
        return np.concatenate([array for array in arrays if array is not None])

    rows = first = chunks[0]
    if len(chunks) > 1:
        values = {role: stacked(chunk.values[role] for chunk in chunks) for role in first.values}
        rows = Recording(first.layout, values, stacked(chunk.breaks for chunk in chunks))
        rows = replace(rows, place=stacked(chunk.place for chunk in chunks))
        if first.time is not None:
            offsets = stacked(chunk.utc_offset for chunk in chunks)
            rows = replace(rows, time=stacked(chunk.time for chunk in chunks), utc_offset=offsets)
    if all(chunk.series is None for chunk in chunks):
        return rows
    own_names = [("",) if chunk.series is None else chunk.series_names for chunk in chunks]
    names = sorted({name for own in own_names for name in own}, key=natural_order)
    places = {name: index for index, name in enumerate(names)}
    series = stacked(
        np.array([places[name] for name in own], np.int32)[
            np.zeros(len(chunk), int) if chunk.series is None else chunk.series
        ]
        for chunk, own in zip(chunks, own_names, strict=True)
    )
    order = np.argsort(series, kind="stable")
    rows = replace(rows[order], series=series[order], series_names=tuple(names))
    return replace(rows, breaks=rows.breaks | (np.diff(series[order], prepend=-1) != 0))
