"""Putting rows on a grid of equal intervals, or of calendar months.

Every reading goes to the end of the interval in which it lies, whatever its column. So none moves
earlier in time, and no two change their order.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.finer_rows import finer_target
from teb_deploy.data.cleaning.sums import has_no_reading
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Column, Grid, Layout

_LONGEST_FILL = 100_000
"""Intervals: over a day of seconds. A longer silence is an outage or a wrong date, so a break."""
_MOST_ROWS = 10_000_000
"""As many as a table that is read whole may have."""


def on_grid(rows: Recording) -> Recording:
    """A whole recording on its layout's grid. Without a grid or times it stays as it is."""
    if rows.layout.grid is None or rows.time is None:
        return rows
    gridded = Gridder(rows.layout, rows.carried)(rows, is_last=True)
    readings = {column.name: rows for column in rows.layout.columns}
    gridded = replace(gridded, carried=rows.carried, readings=readings)
    return replace(gridded, finer_target=finer_target(gridded))


def chunks_on_grid(chunks: Iterable[Recording]) -> Iterator[Recording]:
    """The same for consecutive chunks."""
    gridder = None
    for chunk in chunks:
        if chunk.layout.grid is None or chunk.time is None:
            yield chunk
            continue
        gridder = gridder or Gridder(chunk.layout, chunk.carried)
        yield gridder(chunk)
    if gridder:
        yield gridder.rest()


@dataclass(frozen=True)
class _Intervals:
    """What is known of some intervals of one series. The arrays have a first axis of intervals."""

    number: Array
    """Counted from the grid's origin."""
    count: Array
    """By column, of the readings that are not missing."""
    has_blank: Array
    total: Array
    """By column. For an angle it is the sum of points on the unit circle, as complex numbers."""
    last: Array
    is_told: Array
    """By column, whether `last` is news. A blank is news only where it ends a hold."""
    starts_afresh: Array
    utc_offset: Array

    def __getitem__(self, rows: slice) -> "_Intervals":
        return _Intervals(*(getattr(self, each.name)[rows] for each in fields(self)))

    def followed_by(self, later: "_Intervals") -> "_Intervals":
        pairs = ((getattr(self, each.name), getattr(later, each.name)) for each in fields(self))
        return _Intervals(*map(np.concatenate, pairs))

    def merged(self) -> "_Intervals":
        """Neighbours of the same number become one."""
        is_first = np.append(True, np.diff(self.number) != 0) | self.starts_afresh
        group, firsts = is_first.cumsum() - 1, np.flatnonzero(is_first)
        lasts = np.append(firsts[1:], len(group)) - 1
        # This adds in the rows' order, so a total does not depend on where the chunks were cut.
        total = np.zeros((len(firsts), self.total.shape[1]), self.total.dtype)
        np.add.at(total, group, self.total)
        return _Intervals(
            number=self.number[firsts],
            count=np.add.reduceat(self.count, firsts),
            has_blank=np.logical_or.reduceat(self.has_blank, firsts),
            total=total,
            last=_latest(self.last, self.is_told | is_first[:, None])[lasts],
            is_told=np.logical_or.reduceat(self.is_told, firsts),
            starts_afresh=self.starts_afresh[firsts],
            utc_offset=self.utc_offset[lasts],
        )


class Gridder:
    """Turns consecutive chunks into rows of the grid. It keeps one open interval for each series.

    In the `carried` columns every row repeats the value that stands, so a blank ends a hold.
    """

    def __init__(self, layout: Layout, carried: Collection[str] = ()) -> None:
        assert layout.grid is not None
        self._layout, self._grid = layout, layout.grid
        self._columns = layout.columns
        self._is_carried = np.array([column.name in carried for column in self._columns])
        self._is_held = np.array([column.hold > 0 for column in self._columns])
        self._is_summed = np.array([column.summed for column in self._columns])
        self._open: dict[str, _Intervals] = {}

    def __call__(self, chunk: Recording, *, is_last: bool = False) -> Recording:
        """The rows of the intervals that this chunk closes, series after series."""
        assert chunk.time is not None
        for error in filter(None, () if chunk.errors is None else chunk.errors):
            note(f"{error} The line is left out.")
        chunk = chunk[~np.isnat(chunk.time)]
        rows = {
            name: self._advance(name, self._as_intervals(own), is_last)
            for name, own in chunk.each_series()
            if len(own)
        }
        return self._joined(rows)

    def rest(self) -> Recording:
        """The rows of the intervals that are still open at the end of the data."""
        still_open, self._open = self._open, {}
        return self._joined({name: self._rows(each) for name, each in still_open.items()})

    def _as_intervals(self, rows: Recording) -> _Intervals:
        assert rows.time is not None
        assert rows.utc_offset is not None
        values = rows.cells()
        is_unread = np.column_stack([*map(has_no_reading, self._columns, values.T)])
        is_present = ~np.isnan(values) & ~is_unread
        terms = np.column_stack([*map(_as_terms, self._columns, values.T)])
        return _Intervals(
            number=_numbers(self._grid, rows.time),
            count=is_present.astype(np.int32),
            has_blank=np.isnan(values),
            total=np.where(is_present, terms, 0),
            last=values,
            is_told=is_present | self._is_carried,
            starts_afresh=rows.breaks,
            utc_offset=rows.utc_offset,
        )

    def _advance(self, series: str, new: _Intervals, is_last: bool) -> Recording:
        earlier = self._open.pop(series, None)
        intervals = (new if earlier is None else earlier.followed_by(new)).merged()
        goes_back = np.append(True, np.diff(intervals.number) < 0)
        # A held value lasts through intervals without news, but not past a break.
        is_new = intervals.is_told | ~self._is_held | (intervals.starts_afresh | goes_back)[:, None]
        intervals = replace(intervals, last=_latest(intervals.last, is_new))
        if is_last:
            return self._rows(intervals)
        self._open[series] = intervals[-1:]
        return self._rows(intervals)[:-1]

    def _rows(self, intervals: _Intervals) -> Recording:
        """Intervals without rows are written out only if a sum or a hold gives them a value."""
        copies = np.ones(len(intervals.number), int)
        if self._is_summed.any() or self._is_held.any():
            steps = np.diff(intervals.number)
            is_filled = (steps > 0) & (steps <= _LONGEST_FILL) & ~intervals.starts_afresh[1:]
            copies[:-1] = np.where(is_filled, steps, 1)
        if copies.sum() > _MOST_ROWS:
            raise TebError(
                f"This grid would have over {_MOST_ROWS:,} rows.",
                f"Pass a longer duration to {option('every')}.",
            )
        origin = np.arange(len(copies)).repeat(copies)
        later = np.arange(len(origin)) - (copies.cumsum() - copies)[origin]
        statistics = intervals.total.T, intervals.count.T, intervals.has_blank.T, intervals.last.T
        values = np.column_stack([*map(_value, self._columns, *statistics)])[origin]
        values[np.ix_(later > 0, ~self._is_held)] = np.nan
        values[np.ix_(later > 0, self._is_summed)] = 0
        return Recording(
            self._layout,
            self._by_role(values),
            breaks=intervals.starts_afresh[origin] & (later == 0),
            time=_ends(self._grid, intervals.number[origin] + later),
            utc_offset=intervals.utc_offset[origin],
        )

    def _by_role(self, values: Array) -> dict[str, Array]:
        signals = self._layout.signals
        ends = np.cumsum([signal.size for signal in signals.values()])
        parts = map(np.ascontiguousarray, np.split(values, ends[:-1], axis=1))
        return dict(zip(signals, parts, strict=True))

    def _joined(self, by_series: dict[str, Recording]) -> Recording:
        parts = list(by_series.values())
        if not parts:
            nothing = self._by_role(np.zeros((0, len(self._columns))))
            return Recording(self._layout, nothing, np.zeros(0, bool), np.zeros(0, "M8[us]"))
        rows = _stacked(parts)
        if list(by_series) == [""]:
            return rows
        series = np.arange(len(parts), dtype=np.int32).repeat([len(part) for part in parts])
        return replace(rows, series=series, series_names=tuple(by_series))


def _stacked(parts: Sequence[Recording]) -> Recording:
    def stacked(field: str) -> Array:
        return np.concatenate([getattr(part, field) for part in parts])

    return Recording(
        parts[0].layout,
        {role: np.concatenate([part.values[role] for part in parts]) for role in parts[0].values},
        breaks=stacked("breaks"),
        time=stacked("time"),
        utc_offset=stacked("utc_offset"),
    )


def _as_terms(column: Column, values: Array) -> Array:
    """The mean of 359° and 1° is 0°, so angles are added up as directions."""
    if column.turn is None or column.summed:
        return values
    low, high = column.turn
    return np.exp(2j * np.pi * (values - low) / (high - low))


def _value(column: Column, total: Array, count: Array, has_blank: Array, last: Array) -> Array:
    """One column of the grid, for intervals that have rows."""
    if column.summed:
        return np.where(has_blank & (count == 0), np.nan, total.real)
    if column.hold or column.classes or column.kind == "class":
        return last
    mean = total.real / count.clip(min=1)
    if column.turn:
        low, high = column.turn
        mean = low + (high - low) * (np.angle(total) / (2 * np.pi) % 1)
    return np.where(count > 1, mean, last)


def _latest(values: Array, is_new: Array) -> Array:
    """Each cell as it was on the latest row on which its column was new."""
    rows = np.where(is_new, np.arange(len(values))[:, None], 0)
    return np.take_along_axis(values, np.maximum.accumulate(rows), axis=0)


def _numbers(grid: Grid, times: Array) -> Array:
    since_origin = times.astype("M8[us]").view(np.int64) - round(grid.origin * 1e6)
    if grid.months:
        # The very start of a month still belongs to the interval that ends there.
        month = (since_origin - 1).view("M8[us]").astype("M8[M]").view(np.int64)
        return (month - grid.origin_month) // grid.months + 1
    return -(-since_origin // round(grid.seconds * 1e6))


def _ends(grid: Grid, numbers: Array) -> Array:
    if grid.months:
        months = (numbers * grid.months + grid.origin_month).view("M8[M]")
        return months + np.timedelta64(round(grid.origin * 1e6), "us")
    return (numbers * round(grid.seconds * 1e6) + round(grid.origin * 1e6)).view("M8[us]")
