"""Reading files once, for a caller that then takes their columns one at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from teb_deploy.data.table.open.sources import File, Source
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import ColumnRef, RawTable
from teb_deploy.data.table.split.tables import all_cells, open_table
from teb_deploy.errors import TebError


def held_in_memory(
    sources: Sequence[Source], options: TableOptions, refs: Sequence[ColumnRef]
) -> list[Source]:
    """The same sources, each file with its cells. `refs` are as for `open_table`.

    A file that cannot be read whole stays as it is. Reading a column from it then names the fault,
    and a fault in one column spares the others.
    """
    held, rows = list(sources), 0
    for place, source in enumerate(sources):
        if isinstance(source, File):
            with suppress(TebError), open_table(source, options, refs) as table:
                cells = all_cells(table, list(range(len(table.names))), rows)
                held[place] = replace(source, table=_from_cells(table, cells))
                rows += len(cells)
    return held


def _from_cells(table: RawTable, cells: pa.RecordBatch) -> RawTable:
    def read(indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        yield cells.select([*map(str, indices), "row"])

    return replace(table, read=read)
