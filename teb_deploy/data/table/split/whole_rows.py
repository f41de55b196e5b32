"""Comparing rows in all of their columns, and not only in those that were asked for."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from teb_deploy.console import holding_notes
from teb_deploy.data.recording import Array
from teb_deploy.data.table.open.sources import Source, blaming
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import ColumnRef, RawTable
from teb_deploy.data.table.split.tables import all_cells, first_rows, open_table
from teb_deploy.errors import TebError

_ROW_NUMBERS = ("column_1", "__index_level_0__")
"""A column without a name, as pandas saves its index, only numbers the rows of the file."""
_LONG_TABLE = 50_000
_RARE = 0.001
"""Of the rows. So few change no result, whether they are events or messages that came twice."""


def differ_elsewhere(
    sources: Sequence[Source], options: TableOptions, refs: Sequence[ColumnRef], is_repeat: Array
) -> bool:
    """Whether most rows that repeat another in the columns `refs` differ from it in the rest.

    This takes a second reading. A long table is spared that if its repeats are rare, or if its
    first rows already show enough that are the same in every column.
    """
    repeats, is_long = int(is_repeat.sum()), len(is_repeat) > _LONG_TABLE
    if not repeats or (is_long and is_repeat.mean() <= _RARE):
        return False
    try:
        if is_long:
            with holding_notes(), open_table(sources[0], options, refs) as table:
                start = first_rows(table.read(_telling_columns(table, refs)), _LONG_TABLE)
            rows = sum(map(len, start))
            if rows and _copies(start) / rows >= is_repeat.mean() / 2:
                return False
        by_schema: dict[pa.Schema, list[pa.RecordBatch]] = defaultdict(list)
        for source in sources:
            with (
                holding_notes(),
                blaming(source, sources),
                open_table(source, options, refs) as table,
            ):
                cells = all_cells(table, _telling_columns(table, refs))
                by_schema[cells.schema].append(cells)
        return sum(map(_copies, by_schema.values())) < repeats / 2
    except (TebError, pa.ArrowException):
        # A fault in a column that nobody asked for must not refuse the table.
        return False


def _telling_columns(table: RawTable, refs: Sequence[ColumnRef]) -> list[int]:
    return [at for at, name in enumerate(table.names) if name in refs or name not in _ROW_NUMBERS]


def _copies(batches: list[pa.RecordBatch]) -> int:
    """The number of rows that are the same as an earlier one."""
    cells = pa.Table.from_batches(batches).drop_columns("row")
    return len(cells) - len(cells.group_by(cells.column_names).aggregate([]))
