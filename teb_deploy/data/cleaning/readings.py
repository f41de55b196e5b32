"""Which cells hold a reading, in rows that have not been put on a grid yet."""

import numpy as np

from teb_deploy.data.cleaning.sums import has_no_reading
from teb_deploy.data.recording import Array, Recording


def is_reading(rows: Recording, name: str) -> Array:
    """A mask of the rows at whose time a column was measured.

    In the others it is blank, or only fills a row that was made for another column.
    """
    assert rows.time is not None
    values = rows.column(name)
    is_measured = ~np.isnan(values) & ~np.isnat(rows.time)
    if name in rows.carried:
        return is_measured & (np.diff(values, prepend=np.nan) != 0)
    column = next(column for column in rows.layout.columns if column.name == name)
    return is_measured & ~has_no_reading(column, values)
