"""The decoder: a plan and some cells give rows, whatever came before those and whatever follows."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from teb_deploy.data.cleaning.codes import without_codes
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.settle.plan import Plan
from teb_deploy.data.table.spelling.cells import refuse
from teb_deploy.data.table.spelling.labels import labels_of, numbered


def decode(plan: Plan, cells: pa.RecordBatch) -> Recording:
    """The rows as they stand, with no breaks marked yet, and with a counter as their time."""
    numbers = cells["row"].to_numpy()
    values = {role: _values(plan, role, cells, numbers) for role in plan.layout.signals}
    time, offsets = plan.time.moments(cells) if plan.time else (None, None)
    breaks = np.zeros(len(cells), bool)
    rows = Recording(plan.layout, values, breaks, time, place=numbers - 1, utc_offset=offsets)
    is_unplaced = np.zeros(len(rows), bool) if time is None else np.isnat(time)
    if plan.positions.by:
        return _in_series(rows, labels_in(plan, cells), is_unplaced)
    # A blank row between dated ones is layout: their times tell of any gap.
    return rows[~(is_unplaced & rows.is_blank())] if is_unplaced.any() else rows


def labels_in(plan: Plan, cells: pa.RecordBatch) -> pa.Array:
    return labels_of([cells[str(index)] for index in plan.positions.by])


def _values(plan: Plan, role: str, cells: pa.RecordBatch, numbers: Array) -> Array:
    columns = plan.layout.signals[role].columns
    values = np.empty((len(cells), len(columns)), plan.layout.dtype)
    for place, (index, column) in enumerate(zip(plan.positions.roles[role], columns, strict=True)):
        decoded = plan.spellings[index](cells[str(index)], numbers)
        values[:, place] = without_codes(decoded, column.missing)
    return values


def _in_series(rows: Recording, labels: pa.Array, is_unplaced: Array) -> Recording:
    """Each row in the series of its label. A blank one that lacks a label or a time is layout."""
    assert rows.place is not None
    series, names = numbered(labels)
    is_unnamed = np.array([not name.strip("/") for name in names], bool)[series]
    if is_unnamed.any() or is_unplaced.any():
        is_blank = rows.is_blank()
        reason, remedy = "names no series", "Fill in that cell."
        refuse(is_unnamed & ~is_blank, str(rows.layout.by), labels, rows.place + 1, reason, remedy)
        is_kept = ~((is_unplaced | is_unnamed) & is_blank)
        rows, (series, names) = rows[is_kept], numbered(labels.filter(is_kept))
    return replace(rows, series=series, series_names=names)
