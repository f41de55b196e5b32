"""What the target's own readings say at each row of a grid, beyond the means that the grid keeps.

A source that echoes the target can tell what those means have lost. That is no transfer, so the
verdict needs the readings; see `teb_deploy.evidence.agreement`.
"""

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Array, Recording

_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 32, *(2**power for power in range(6, 20)))
"""In readings. The newest matter one by one, and older ones only together."""
_INTERVALS_BACK = 2
"""Before that, the grid's own means tell as much."""
_FEWEST_BACK = 4
"""Readings. A target that has only a few more than the grid has rows still needs its last ones."""


def finer_target(readings: Recording, grid_rows: Recording) -> Array | None:
    """(rows, targets, lengths): the means of the last 1, 2, 3… readings up to each row's time.

    It is None where the grid has lost nothing, since no row holds two readings.
    """
    assert readings.time is not None
    assert grid_rows.time is not None
    values, kept = readings.values["target"], grid_rows.values["target"]
    is_reading = np.isfinite(values) & ~np.isnat(readings.time)[:, None]
    for at, name in enumerate(readings.layout.target.names):
        if name in readings.carried:
            is_reading[:, at] &= np.diff(values[:, at], prepend=np.nan) != 0
    if not _share_a_row(readings, is_reading, grid_rows):
        return None
    most_a_row = (is_reading.sum(0) / np.isfinite(kept).sum(0).clip(min=1)).max()
    reach = max(_INTERVALS_BACK * most_a_row, _FEWEST_BACK)
    lengths = np.array([length for length in _LENGTHS if length <= reach])
    finer = np.full((*kept.shape, len(lengths)), np.nan)
    by_series = dict(readings.rows_by_series())
    for name, rows in grid_rows.rows_by_series():
        for target in range(values.shape[1]):
            own = by_series[name][is_reading[by_series[name], target]]
            own = own[np.argsort(readings.time[own], kind="stable")]
            seen = np.searchsorted(readings.time[own], grid_rows.time[rows], "right")
            finer[rows, target] = _means_of_last(values[own, target], seen, lengths)
    return finer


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


def _share_a_row(readings: Recording, is_reading: Array, grid_rows: Recording) -> bool:
    """Whether any row of the grid holds two readings of one target."""
    places = places_by_time(readings, grid_rows)
    return any(np.bincount(places[own]).max(initial=0) > 1 for own in is_reading.T)


def note_if_thinned(rows: Recording) -> None:
    """For the results that are not tested against the finer rows."""
    if rows.finer_target is not None:
        note(
            "Averaging over a grid can invent a link, since a column that only echoes another "
            "tells what that one's means have lost. `fit` tests a link against the finer rows."
        )


def _means_of_last(values: Array, seen: Array, lengths: Array) -> Array:
    """For each count of values `seen` so far, the mean of each of these lengths of the last."""
    # The values are centred first, or the running total would lose digits to their offset.
    centre = values.mean() if len(values) else 0.0
    totals = np.append(0, np.cumsum(values - centre))
    ends = seen[:, None]
    starts = (ends - lengths).clip(min=0)
    counts = np.where(ends > starts, ends - starts, np.nan)
    return centre + (totals[ends] - totals[starts]) / counts
