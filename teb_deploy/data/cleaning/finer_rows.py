"""What a column's own readings say at each row of a grid, beyond the means that the grid keeps.

A source that echoes the target can tell what those means have lost. That is no transfer, so the
baselines of a verdict, an estimate and a direct link are given the readings.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from teb_deploy.data.cleaning.outliers import is_wild
from teb_deploy.data.cleaning.readings import is_reading
from teb_deploy.data.recording import Array, Recording
from teb_deploy.schema import Column

Axis = Callable[[Array], Array]
"""Turns a column's values into numbers that can be averaged."""

_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 32, *(2**power for power in range(6, 20)))
"""In readings. The newest matter one by one, and older ones only together."""
_INTERVALS_BACK = 2
"""Before that, the grid's own means tell as much."""
_FEWEST_BACK = 4
"""Readings. A target that has only a few more than the grid has rows still needs its last ones."""
_MOST_CLASSES = 8
"""Each costs as many terms as a number does, so any further ones are not told apart."""


class _Series(NamedTuple):
    rows: Array
    """Its rows of the grid."""
    values: Array
    """Its readings, oldest first."""
    seen: Array
    """For each of the rows, how many of those had come by its time."""


class FinerRows:
    """One column's readings, beside the rows of the grid that they went into."""

    def __init__(self, grid_rows: Recording, name: str) -> None:
        readings = grid_rows.readings[name]
        assert readings.time is not None
        assert grid_rows.time is not None
        values = np.where(is_reading(readings, name), readings.column(name), np.nan)
        values[is_wild(values, values)] = np.nan
        self._rows = len(grid_rows)
        self._each_series: list[_Series] = []
        by_series = dict(readings.rows_by_series())
        for series, rows in grid_rows.rows_by_series():
            own = by_series[series][~np.isnan(values[by_series[series]])]
            own = own[np.argsort(readings.time[own], kind="stable")]
            seen = np.searchsorted(readings.time[own], grid_rows.time[rows], "right")
            self._each_series.append(_Series(rows, values[own], seen))
        counts = np.concatenate([np.diff(np.unique(each.seen)) for each in self._each_series])
        self.usual_count = float(counts.mean()) if len(counts) else 1.0
        """The mean number of readings in a row that has any. Above 1, the grid has lost some."""

    @property
    def lengths(self) -> Array:
        """The numbers of readings that are worth averaging."""
        reach = max(_INTERVALS_BACK * self.usual_count, _FEWEST_BACK)
        return np.array([length for length in _LENGTHS if length <= reach])

    def means(self, lengths: Array, of: Axis = np.asarray) -> Array:
        """(rows, lengths): the means of the last 1, 2, 3… readings up to each row's time."""
        means = np.full((self._rows, len(lengths)), np.nan)
        for rows, values, seen in self._each_series:
            means[rows] = _means_of_last(of(values), seen, lengths)
        return means


def finer_target(grid_rows: Recording) -> Array | None:
    """(rows, targets, lengths): each target's `FinerRows.means`, or None if none was thinned."""
    if not len(grid_rows):
        return None
    targets = [FinerRows(grid_rows, name) for name in grid_rows.layout.target.names]
    fastest = max(targets, key=lambda each: each.usual_count)
    if fastest.usual_count == 1:
        return None
    return np.stack([each.means(fastest.lengths) for each in targets], axis=1)


def beyond_means(grid_rows: Recording, column: Column, *, as_ratios: bool = False) -> Array:
    """(rows, any): by how much the means of a column's last readings differ from its row's value.

    Unlike the means themselves, these do not drift with the column. There are none if the grid has
    lost nothing. `as_ratios` gives the logarithms of ratios, for a column that is always positive.
    """
    finer = FinerRows(grid_rows, column.name) if column.name in grid_rows.readings else None
    if finer is None or finer.usual_count == 1:
        return np.zeros((len(grid_rows), 0))
    cells = grid_rows.column(column.name)[:, None] / (finer.usual_count if column.summed else 1)
    differences = []
    for axis in _axes(column):
        means = finer.means(finer.lengths, axis)
        are_ratios = as_ratios and not (means <= 0).any()
        differences.append(np.log(means / cells) if are_ratios else means - axis(cells))
    return np.hstack(differences)


def _axes(column: Column) -> list[Axis]:
    """An angle has a sine and a cosine, and a column of classes has an indicator for each."""
    if column.turn:
        to_radians = 2 * np.pi / np.ptp(column.turn)
        return [
            lambda values: np.sin(to_radians * values),
            lambda values: np.cos(to_radians * values),
        ]
    if column.classes[1:]:
        return [
            partial(np.equal, index) for index in range(1, min(len(column.classes), _MOST_CLASSES))
        ]
    return [np.asarray]


def places_by_time(rows: Recording, grid_rows: Recording) -> Array:
    """For each of `rows`, the place among `grid_rows` of the interval that it lies in."""
    assert rows.time is not None
    assert grid_rows.time is not None
    times, ends = rows.time, grid_rows.time
    places, by_series = np.zeros(len(rows), int), dict(grid_rows.rows_by_series())
    for name, own in rows.rows_by_series():
        if (candidates := by_series.get(name)) is not None:
            candidates = candidates[np.argsort(ends[candidates], kind="stable")]
            places[own] = candidates.take(
                np.searchsorted(ends[candidates], times[own]), mode="clip"
            )
    return places


def _means_of_last(values: Array, seen: Array, lengths: Array) -> Array:
    """For each count of values `seen` so far, the mean of each of these lengths of the last."""
    # The values are centred first, or the running total would lose digits to their offset.
    centre = values.mean() if len(values) else 0.0
    totals = np.append(0, np.cumsum(values - centre))
    ends = seen[:, None]
    starts = (ends - lengths).clip(min=0)
    counts = np.where(ends > starts, ends - starts, np.nan)
    return centre + (totals[ends] - totals[starts]) / counts
