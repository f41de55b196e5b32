"""Decoding a live pipe, where a bad line is a missing row that carries its error."""

from collections.abc import Container
from dataclasses import replace

import numpy as np
import pyarrow as pa

from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.decode.rows import decode, labels_in
from teb_deploy.data.table.settle.plan import Plan
from teb_deploy.data.table.spelling.cells import BadCells
from teb_deploy.data.table.spelling.labels import numbered


def well_split(cells: pa.RecordBatch) -> pa.RecordBatch:
    """Without the lines that could not be split into cells."""
    if "error" not in cells.schema.names:
        return cells
    return cells.filter(cells["error"].is_null()).drop_columns("error")


def decode_with_errors(
    plan: Plan, cells: pa.RecordBatch, known_series: Container[str]
) -> tuple[Recording, pa.RecordBatch]:
    """All of the rows, and the cells of the good ones.

    A bad line cannot start a series, so it is in none unless a good row has named its own.
    """
    errors, good = np.full(len(cells), None, object), well_split(cells)
    if len(good) < len(cells):
        errors[:] = cells["error"].to_pylist()
    while True:
        try:
            rows = decode(plan, good)
            break
        except BadCells as bad:
            for number, message in bad.by_row():
                errors[np.searchsorted(cells["row"].to_numpy(), number)] = message
            good = well_split(cells.filter(~errors.astype(bool)))
    if len(good) == len(cells):
        return rows, good
    is_bad = errors.astype(bool)
    bad_lines = cells.filter(is_bad)
    joined = _with_blank_rows(rows, bad_lines["row"].to_numpy() - 1, errors[is_bad])
    if rows.series is not None:
        labels = [rows.series_names[number] for number in rows.series.tolist()]
        for name in labels_in(plan, bad_lines).to_pylist():
            labels.append(name if name in known_series or name in rows.series_names else "")
        series, names = numbered(pa.array(labels, pa.string()))
        joined = replace(joined, series=series, series_names=names)
    assert joined.place is not None
    return joined[np.argsort(joined.place)], good


def _with_blank_rows(rows: Recording, places: Array, errors: Array) -> Recording:
    """`rows`, and after them a blank one for each of the errors."""
    assert rows.place is not None

    def padded(values: Array, blank: object) -> Array:
        blanks = np.full((len(errors), *values.shape[1:]), blank, values.dtype)
        return np.concatenate([values, blanks])

    return Recording(
        rows.layout,
        {role: padded(values, np.nan) for role, values in rows.values.items()},
        padded(rows.breaks, False),
        None if rows.time is None else padded(rows.time, "NaT"),
        place=np.append(rows.place, places),
        errors=np.append(np.full(len(rows), None), errors),
        utc_offset=None if rows.utc_offset is None else padded(rows.utc_offset, NO_OFFSET),
    )
