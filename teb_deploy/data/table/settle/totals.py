"""Telling totals, which have values but no time, from rows of data that lost their time."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.data.cleaning.pauses import seconds
from teb_deploy.data.recording import Array
from teb_deploy.data.table.raw import HEAD_ROWS
from teb_deploy.data.table.settle.parts import Chunks, Part, Spool, held
from teb_deploy.data.table.spelling.cells import Numbers, as_text, decimal_mark, is_text
from teb_deploy.data.table.spelling.labels import labels_of, numbered
from teb_deploy.data.table.split.tables import first_rows, one_batch
from teb_deploy.errors import TebError

_MOST_TOTALS_TOGETHER = 8
"""As many as pandas' `describe` gives. More are data from a clock that failed."""
_ROOM_FOR_A_ROW = 1.5
"""In the table's shortest steps. A shorter pause is nearer to one step than to two."""


def without_totals(part: Part, spool: Spool) -> tuple[Part, Array]:
    """The part, and the numbers of the rows that it lost."""
    found = [np.zeros(0, int)]
    for at, cells in enumerate(part.chunks if part.time else ()):
        if _is_undated_data(part, cells).any():
            totals = _totals_in(part, _with_neighbours(part.chunks, at))
            found.append(np.intersect1d(totals, cells["row"].to_numpy()))
    if not len(totals := np.concatenate(found)):
        return part, totals
    kept = (cells.filter(~np.isin(cells["row"].to_numpy(), totals)) for cells in part.chunks)
    return replace(part, chunks=held(filter(len, kept), spool)), totals


def _with_neighbours(chunks: Chunks[pa.RecordBatch], at: int) -> pa.RecordBatch:
    """The rows around a total show what it is, and those may lie in other chunks."""
    before = first_rows((chunks[index] for index in reversed(range(at))), HEAD_ROWS)
    after = first_rows((chunks[index] for index in range(at + 1, len(chunks))), HEAD_ROWS)
    return one_batch([*reversed(before), chunks[at], *after])


def _totals_in(part: Part, cells: pa.RecordBatch) -> Array:
    """The numbers of the rows that are totals.

    Between two times, an undated row is a total if those leave no room for it, or if it adds up
    the rows above it. At either end of a series it is one unless other rows have lost their time.
    """
    assert part.time is not None
    times, is_undated = seconds(part.time.moments(cells).time), _is_undated_data(part, cells)
    series = np.zeros(len(cells), int)
    if part.positions.by:
        series = numbered(labels_of([cells[str(index)] for index in part.positions.by]))[0]
    pauses, shortest_step = _pauses_around(times, series)
    is_between = is_undated & ~np.isnan(pauses)
    runs = np.cumsum(~np.isnan(times))
    # Where each date is written once, above the rows that share it, most dates have such a run.
    if not runs[-1] or 2 * len(np.unique(runs[is_between])) > runs[-1]:
        return np.zeros(0, int)
    is_total = is_undated & (np.bincount(runs, is_undated)[runs] <= _MOST_TOTALS_TOGETHER)
    has_room = pauses >= _ROOM_FOR_A_ROW * shortest_step
    if (is_total & has_room).any():
        is_total &= ~has_room | _is_sum(part, cells, is_undated)
    if (is_undated & ~is_total).any():
        is_total &= is_between
    return cells["row"].to_numpy()[is_total]


def _pauses_around(times: Array, series: Array) -> tuple[Array, float]:
    """The pause of its series that each row lies in, or NaN, and the shortest usual step."""
    order = np.argsort(series, kind="stable")
    dated = np.flatnonzero(~np.isnan(times[order]))
    own = series[order][dated]
    steps = np.where(np.diff(own) == 0, np.abs(np.diff(times[order][dated])), np.nan)
    pauses = np.full(len(times), np.nan)
    if np.isnan(steps).all():
        return pauses, np.nan
    pauses[order] = np.r_[np.nan, steps, np.nan][np.searchsorted(dated, np.arange(len(times)))]
    return pauses, float(np.nanquantile(steps, 0.05))


def _is_sum(part: Part, cells: pa.RecordBatch, is_undated: Array) -> Array:
    """For each row, whether a column has there the sum of the rows since the last undated one.

    That shows a week's total above a weekend, where the times alone leave room for a row.
    """
    is_sum, mark = np.zeros(len(cells), bool), decimal_mark(part.table.head)
    blocks = np.cumsum(is_undated) - is_undated
    for index in part.positions.used:
        numbers = Numbers("", None, mark).settled_by(cells[str(index)])
        try:
            values = numbers(cells[str(index)], cells["row"].to_numpy())
        except (TebError, pa.ArrowException):  # Classes have no sum, and decoding names a bad cell.
            continue
        terms = np.where(is_undated, 0, np.nan_to_num(values))
        # Small whole numbers add up by chance, but hardly ever to more than any row of data has.
        is_large = np.abs(values) > np.quantile(np.abs(terms), 0.99)
        is_sum |= is_large & np.isclose(np.bincount(blocks, terms)[blocks], values, rtol=1e-3)
    return is_sum


def _is_undated_data(part: Part, cells: pa.RecordBatch) -> Array:
    is_undated = _is_blank(cells, part.positions.time.values())
    is_undated[is_undated] = ~_is_blank(cells.filter(is_undated), part.positions.used)
    return is_undated


def _is_blank(batch: pa.RecordBatch, columns: Iterable[int]) -> Array:
    """For each row, whether all of these cells are missing."""
    is_blank = np.ones(len(batch), bool)
    for index in columns:
        cells = batch[str(index)]
        is_blank &= np.asarray(
            pc.is_null(as_text(cells) if is_text(cells) else cells, nan_is_null=True)
        )
    return is_blank
