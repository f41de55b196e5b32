"""Each file's columns in use, held until all files have been seen.

A file's last row can settle a spelling, or be its oldest.
"""

import io
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Generic, TypeVar

import pyarrow as pa

from teb_deploy.data.table.open.sources import Source, blaming
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import NoRows, RawTable, quote
from teb_deploy.data.table.settle.columns import Positions, Refs, check_width, find_positions
from teb_deploy.data.table.settle.series_keys import KeyCandidates
from teb_deploy.data.table.spelling.time_index import TimeIndex
from teb_deploy.data.table.split.tables import all_cells, cells_in_chunks, open_table
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Layout

Spool = IO[bytes] | None
"""An unnamed temporary file, in which a streamed table waits. None reads a table whole."""
Chunk = TypeVar("Chunk")


class _Spooled(Generic[Chunk]):
    """Chunks that are read back from disk one at a time."""

    def __init__(self, chunks: Iterable[Chunk], spool: IO[bytes]) -> None:
        self._spool, self._starts = spool, list[int]()
        for chunk in chunks:
            self._starts.append(spool.seek(0, io.SEEK_END))
            pickle.dump(chunk, spool)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Chunk:
        self._spool.seek(self._starts[index])
        return pickle.load(self._spool)

    def __iter__(self) -> Iterator[Chunk]:
        return (self[index] for index in range(len(self)))


Chunks = list[Chunk] | _Spooled[Chunk]


def held(chunks: Iterable[Chunk], spool: Spool) -> Chunks[Chunk]:
    return list(chunks) if spool is None else _Spooled(chunks, spool)


@dataclass(frozen=True)
class Part:
    """One source's share of a table."""

    source: Source
    table: RawTable
    positions: Positions
    time: TimeIndex | None
    candidates: KeyCandidates | None
    """None if there is no question of which series a row is in."""
    chunks: Chunks[pa.RecordBatch]
    """Its cells. A table that is read whole has one chunk, and a live pipe has none."""

    @classmethod
    def of(
        cls, source: Source, table: RawTable, positions: Positions, options: TableOptions
    ) -> "Part":
        """Going by the first rows alone, and with no cells yet."""
        time = TimeIndex.of(table, positions.time, options.date_order) if positions.time else None
        candidates = None
        if not positions.by and options.time not in (0, "0"):
            candidates = KeyCandidates.of(table, positions)
        return cls(source, table, positions, time, candidates, [])


def gather(
    sources: Sequence[Source], refs: Refs, options: TableOptions, model: Layout | None, spool: Spool
) -> list[Part]:
    """The first file settles positions, lists and patterns. The rest must have those names."""
    parts: list[Part] = []
    rows, streaming = 0, spool is not None
    for source in sources:
        wanted = [ref for role in refs.values() for ref in role]
        with (
            blaming(source, sources),
            open_table(source, options, wanted, streaming=streaming) as table,
        ):
            positions = positions_in(table, refs, options, model, among=len(sources))
            check_width(positions)
            part = Part.of(source, table, positions, options)
            indices = [*positions.all, *(part.candidates.counters if part.candidates else ())]
            if streaming:
                chunks = held(cells_in_chunks(table, indices), spool)
            else:
                chunks = [all_cells(table, indices, rows)]
                rows += len(chunks[0])
            if not chunks:
                raise NoRows
            parts.append(replace(part, chunks=chunks))
            refs = {role: [table.names[i] for i in at] for role, at in positions.roles.items()}
    if not parts:
        raise NoRows
    return parts


def positions_in(
    table: RawTable, refs: Refs, options: TableOptions, model: Layout | None, *, among: int = 1
) -> Positions:
    """A file may lack the `by` column if it is one `among` several, or if the model has it."""
    may_lack = among > 1 or (model is not None and model.by == options.by)
    if options.by is not None and may_lack and not table.has(options.by):
        options = replace(options, by=None)
    return find_positions(table, refs, options, model)


def check_times_alike(parts: list[Part]) -> None:
    kinds = [(bool(part.time), bool(part.time and not part.time.is_counter)) for part in parts]
    if len(set(kinds)) > 1:
        timed, other = (parts[kinds.index(pick(kinds))].source.name for pick in (max, min))
        raise TebError(
            f"{quote(timed)} has a time column, but {quote(other)} has none like it.",
            f"Name it with {option('time')}, or pass {option('time', 0)} to ignore times.",
        )
