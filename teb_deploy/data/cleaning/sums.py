"""Cells of a summed column that hold no reading, as opposed to a reading that is missing.

In a joined table most rows belong to other columns. An interval with only such rows has a total of
0, but one whose readings are all missing has none. So these cells hold a negative zero, which adds
nothing to a total, passes through any table as a number does, and can still be told by its sign.
"""

from dataclasses import replace

import numpy as np

from teb_deploy.data.recording import Array, Recording

NO_READING = "-0"


def has_no_reading(rows: Recording, role: str) -> Array:
    """A mask of the cells of this role that hold `NO_READING`."""
    values = rows.values[role]
    is_summed = np.array([column.summed for column in rows.layout.signals[role].columns])
    return is_summed & (values == 0) & np.signbit(values)


def readings_only(rows: Recording) -> Recording:
    """With blanks in place of those cells, which must not count towards a column's rate."""
    if not any(column.summed for column in rows.layout.columns):
        return rows
    values = {
        role: np.where(has_no_reading(rows, role), np.nan, own) for role, own in rows.values.items()
    }
    return replace(rows, values=values)
