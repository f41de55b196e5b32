"""Comparing rows in all of their columns, and not only in those that were asked for."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from teb_deploy.console import holding_notes
from teb_deploy.data.table.open.sources import Source, blaming
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import ColumnRef
from teb_deploy.data.table.split.tables import all_cells, open_table
from teb_deploy.errors import TebError

_ROW_NUMBERS = ("column_1", "__index_level_0__")
"""A column without a name, as pandas saves its index, only numbers the rows of the file."""
_LONG_TABLE = 50_000
_RARE = 0.001
"""Of the rows. So few change no result, whether they are events or messages that came twice."""


def is_worth_comparing(repeats: int, rows: int) -> bool:
    """It takes a second reading, which a long table is spared if its repeats are rare."""
    return repeats > (_RARE * rows if rows > _LONG_TABLE else 0)


def differ_elsewhere(
    sources: Sequence[Source], options: TableOptions, refs: Sequence[ColumnRef], repeats: int
) -> bool:
    """Whether most rows that repeat another in the columns `refs` differ from it in the rest.

    `repeats` is the number of those rows.
    """
    by_schema: dict[pa.Schema, list[pa.RecordBatch]] = defaultdict(list)
    try:
        for source in sources:
            with (
                holding_notes(),
                blaming(source, sources),
                open_table(source, options, refs) as table,
            ):
                own = [
                    at
                    for at, name in enumerate(table.names)
                    if name in refs or name not in _ROW_NUMBERS
                ]
                cells = all_cells(table, own).drop_columns("row")
                by_schema[cells.schema].append(cells)
        tables = [pa.Table.from_batches(batches) for batches in by_schema.values()]
        twice = sum(
            len(each) - len(each.group_by(each.column_names).aggregate([])) for each in tables
        )
    except (TebError, pa.ArrowException):
        # A fault in a column that nobody asked for must not refuse the table.
        return False
    return twice < repeats / 2
