"""Tags that are written only when they change, so that each value stands until the next."""

import numpy as np
import pyarrow as pa

from teb_deploy.data.recording import Array

_FEW_REPEATS = 0.01
"""The share of readings that repeat the one before, as they do after a logger's restart."""
_DUE_PER_REPEAT = 10
"""Repeats are too few for an accident if chance would give so many for each, and for one more."""
_LATE = 1.5
"""A pause is late if it is this many times as long as the lower quartile of the pauses."""
_LEAST_LATE_SHARE = 0.05
"""Readings on change come late at least this often. Those of a clock hardly ever do."""


def logged_on_change(readings: pa.RecordBatch) -> set[int]:
    """The columns that come unevenly and never repeat, from readings in time order.

    Fine measurements never repeat anyway, so one column must prove the rule: it must be coarse
    enough that many repeats are due by chance, and have far fewer.
    """
    series = readings["series"].dictionary_encode().indices.to_numpy()
    columns, times = readings["column"].to_numpy(), readings["time"].to_numpy()
    order = np.lexsort((series, columns))
    found, is_proved = set(), False
    for rows in np.split(order, np.flatnonzero(np.diff(columns[order])) + 1):
        follows = np.diff(series[rows]) == 0
        pauses = np.diff(times[rows])[follows]
        if not _are_uneven(pauses):
            continue
        cells = readings["cell"].take(rows).fill_null("").dictionary_encode().indices.to_numpy()
        repeats = int(np.sum(np.diff(cells)[follows] == 0))
        if repeats < _FEW_REPEATS * len(pauses):
            found.add(int(columns[rows[0]]))
            is_proved |= _repeats_due(cells) >= _DUE_PER_REPEAT * (repeats + 1)
    return found if is_proved else set()


def _are_uneven(pauses: Array) -> bool:
    if not len(pauses):
        return False
    return bool(np.mean(pauses > _LATE * np.quantile(pauses, 0.25)) >= _LEAST_LATE_SHARE)


def _repeats_due(cells: Array) -> float:
    """How many cells would equal the one before them, were they shuffled."""
    counts = np.bincount(cells)
    return float((counts * (counts - 1)).sum() / len(cells))
