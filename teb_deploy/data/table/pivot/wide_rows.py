"""Readings in time order, as rows with a cell for each column."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.data.cleaning.sums import NO_READING
from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.data.recording import Array
from teb_deploy.data.table.pivot.readings import times_of
from teb_deploy.data.table.split.tables import one_batch


@dataclass(frozen=True)
class WideRows:
    firsts: pa.RecordBatch
    """Each row's first reading, which gives its time and its series."""
    cells: list[pa.Array]


class Pivot:
    """Gives a row to each series and time. A column's second reading at a time opens another."""

    def __init__(
        self, width: int, carried: Collection[int], summed: Mapping[int, tuple[int, int]]
    ) -> None:
        """Between its readings, a `carried` column repeats the last.

        A `summed` one has `NO_READING` there, between the two times that it maps to.
        """
        self._width, self._carried, self._summed = width, carried, summed
        self._standing: dict[tuple[str, int], str | None] = {}

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[WideRows]:
        waiting = None
        for batch in filter(len, batches):
            readings = batch if waiting is None else one_batch([waiting, batch])
            is_open = self._is_open(readings)
            waiting = readings.filter(is_open)
            if not is_open.all():
                yield self._rows(readings.filter(~is_open))
        if waiting is not None and len(waiting):
            yield self._rows(waiting)

    def _is_open(self, readings: pa.RecordBatch) -> Array:
        """A mask of each series' last moment, unless that has a reading of every column."""
        series, moment = _moments(readings)
        last = np.zeros(series.max() + 1, int)
        np.maximum.at(last, series, moment)
        is_open = moment == last[series]
        filled = np.unique(series[is_open] * self._width + readings["column"].to_numpy()[is_open])
        is_complete = np.bincount(filled // self._width, minlength=len(last)) == self._width
        return is_open & ~is_complete[series]

    def _rows(self, readings: pa.RecordBatch) -> WideRows:
        series, moment = _moments(readings)
        column = readings["column"].to_numpy()
        turn = _turns(moment * self._width + column)
        _, first, row = np.unique(
            moment * (turn.max() + 1) + turn, return_index=True, return_inverse=True
        )
        # So far the rows stand series after series, which is the order for carrying values.
        firsts, cells = readings.take(first), []
        for place in range(self._width):
            own = np.flatnonzero(column == place)
            source = np.full(len(first), -1)
            source[row[own]] = own
            filled = readings["cell"].take(pa.array(source, mask=source < 0))
            if place in self._summed:
                start, end = self._summed[place]
                is_covered = (start <= times_of(firsts)) & (times_of(firsts) <= end)
                filled = pc.if_else((source < 0) & is_covered, NO_READING, filled)
            elif place in self._carried:
                filled = self._carry(filled, place, series[first], firsts["series"])
            cells.append(filled)
        order = np.argsort(first)
        return WideRows(firsts.take(order), [each.take(order) for each in cells])

    def _carry(self, cells: pa.Array, place: int, series: Array, names: pa.Array) -> pa.Array:
        starts = np.flatnonzero(np.diff(series, prepend=-1)).tolist()
        parts = []
        for start, end in zip(starts, [*starts[1:], len(cells)], strict=True):
            key = names[start].as_py(), place
            standing = pa.array([self._standing.get(key)], pa.string())
            parts.append(pc.fill_null_forward(pa.concat_arrays([standing, cells[start:end]]))[1:])
            self._standing[key] = parts[-1][-1].as_py()
        return pa.concat_arrays(parts)


def _moments(readings: pa.RecordBatch) -> tuple[Array, Array]:
    """For each reading, a number for its series, and one for its run of equal times in that."""
    series = readings["series"].dictionary_encode().indices.to_numpy().astype(np.int64)
    order = np.argsort(series, kind="stable")
    is_new = (np.diff(series[order]) != 0) | (np.diff(times_of(readings)[order]) != 0)
    moment = np.empty(len(order), np.int64)
    moment[order] = np.append(0, is_new.cumsum())
    return series, moment


def _turns(keys: Array) -> Array:
    """How many equal keys come before each."""
    order, places = np.argsort(keys, kind="stable"), np.arange(len(keys))
    is_new = np.diff(keys[order], prepend=-1) != 0
    turns = np.empty(len(keys), np.int64)
    turns[order] = places - np.maximum.accumulate(np.where(is_new, places, 0))
    return turns


def time_cells(readings: pa.RecordBatch, utc_offsets: Collection[float] | None) -> pa.Array:
    """Their times as a table's cells. `utc_offsets` are all that it has, if those are known.

    A column of timestamps is read quickest, but has only one zone. Others are written as text.
    """
    times, offsets = times_of(readings), readings["utc_offset"].to_numpy()
    if utc_offsets is not None and len(utc_offsets) == 1:
        return pa.array(times, pa.timestamp("us", _zone(min(utc_offsets)) or None))
    local = times + np.where(offsets == NO_OFFSET, 0, offsets * 1e6).astype(np.int64)
    distinct, which = np.unique(offsets, return_inverse=True)
    zones = pa.array([_zone(offset) for offset in distinct.tolist()]).take(which)
    return pc.binary_join_element_wise(pa.array(local.view("M8[us]")).cast(pa.string()), zones, "")


def _zone(offset: float) -> str:
    if offset == NO_OFFSET:
        return ""
    hours, minutes = divmod(round(abs(offset) / 60), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
