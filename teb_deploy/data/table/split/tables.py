"""One source of any format as a raw table, and its cells in chunks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from teb_deploy.data.table.open.formats import Contents, opened
from teb_deploy.data.table.open.sources import InMemory, Source
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import ColumnRef, NoRows, RawTable, check_size
from teb_deploy.data.table.split.json_lines import json_table
from teb_deploy.data.table.split.pipe import pipe_table
from teb_deploy.data.table.split.text import lines_of, text_table
from teb_deploy.data.table.split.typed import memory_table, parquet_table
from teb_deploy.data.table.split.workbook import workbook_table
from teb_deploy.errors import TebError, option

_CHUNK_ROWS = 65_536
"""The monitor scores a chunk in lanes that each repeat the model's history, so long ones pay."""
_CHUNK_CELLS = 2**19
"""A wide table's chunks are shorter, so that they take no more memory."""


@contextmanager
def open_table(
    source: Source,
    options: TableOptions,
    refs: Iterable[ColumnRef] = (),
    *,
    streaming: bool = False,
) -> Iterator[RawTable]:
    """`refs` are the columns that will be asked for. `streaming` lifts the limit on size."""
    if options.clips is not None:
        raise TebError(
            f"{option('clips')} is for NumPy arrays.",
            f"Tell a table's series apart with {option('by')}.",
        )
    if isinstance(source, InMemory):
        yield memory_table(source.table)
        return
    if source.table:
        yield source.table
        return
    # A position, or a pattern that matches anything, does not tell the header from other rows.
    wanted = [ref for ref in refs if isinstance(ref, str) and re.search(r"[^\d\s,*?]", ref)]
    with opened(source, streaming=streaming) as contents:
        yield _table(contents, options, wanted, live=source.piped and streaming)


def _table(
    contents: Contents, options: TableOptions, wanted: Sequence[str], *, live: bool
) -> RawTable:
    if contents.format == "parquet":
        return parquet_table(contents.file)
    if contents.format == "workbook":
        return workbook_table(contents.file, options, wanted)
    if contents.format == "json":
        lines = lines_of(contents.blocks, options.encoding or "utf-8", live=live)
        return json_table(lines, options, wanted, live=live)
    lines = lines_of(contents.blocks, options.encoding, live=live)
    return (pipe_table if live else text_table)(lines, options, wanted)


def all_cells(table: RawTable, indices: Sequence[int], rows_before: int = 0) -> pa.RecordBatch:
    """These columns whole. The `rows_before` of other files count toward the limit on size."""
    indices = list(dict.fromkeys(indices))
    check_size(rows_before + (table.rows or 0), len(indices))
    batches, rows = [], 0
    for batch in table.read(indices):
        batches.append(batch)
        rows += len(batch)
        check_size(rows_before + rows, len(indices))
    if not rows:
        raise NoRows
    return one_batch(batches)


def cells_in_chunks(table: RawTable, indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
    """These columns of a table of any length, in chunks of about one size whatever its format."""
    indices = list(dict.fromkeys(indices))
    length = min(_CHUNK_ROWS, _CHUNK_CELLS // len(indices))
    batches, rows = [], 0
    for batch in table.read(indices):
        batches.append(batch)
        rows += len(batch)
        if rows >= length:
            yield one_batch(batches)
            batches, rows = [], 0
    if rows:
        yield one_batch(batches)


def first_rows(batches: Iterable[pa.RecordBatch], fewest: int) -> list[pa.RecordBatch]:
    """As many of the first batches as it takes to have so many rows."""
    first, rows = [], 0
    for batch in batches:
        first.append(batch)
        if (rows := rows + len(batch)) >= fewest:
            break
    return first


def one_batch(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    whole = pa.Table.from_batches(batches)
    return pa.record_batch(
        [column.combine_chunks() for column in whole.columns], whole.column_names
    )
