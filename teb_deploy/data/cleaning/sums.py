"""Cells of a summed column that hold no reading, as opposed to a reading that is missing.

In a joined table most rows belong to other columns. An interval with only such rows has a total of
0, but one whose readings are all missing has none. So these cells hold a negative zero, which adds
nothing to a total, passes through any table as a number does, and can still be told by its sign.
"""

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.schema import Column

NO_READING = "-0"


def has_no_reading(column: Column, values: Array) -> Array:
    """A mask of the column's cells that hold `NO_READING`."""
    return column.summed & (values == 0) & np.signbit(values)


def readings_only(rows: Recording) -> Recording:
    """With blanks in place of those cells, which must not count towards a column's rate."""
    for column, values in rows.each_column():
        if column.summed:
            rows = rows.with_column(
                column, np.where(has_no_reading(column, values), np.nan, values)
            )
    return rows
