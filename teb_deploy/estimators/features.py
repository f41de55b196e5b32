"""A recording's columns as features of about unit size, in which all its series look alike."""

from dataclasses import replace

import numpy as np
from scipy import special, stats

from teb_deploy.data.cleaning.finer_rows import beyond_means
from teb_deploy.data.dynamics import drifts
from teb_deploy.data.least_squares import spread
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import short_series
from teb_deploy.schema import Column

_MOST_STATES = 8
"""A numeric column with no more values than this holds states, whose order may mean nothing."""
_CLIP = 4.0
"""In standard deviations."""
_FREQUENT_ZERO = 0.01
_UNLIKE_SIZES = 2.0
"""The usual factor between a short series' size and that of all. Chance gives 1.3 for 8 rows."""


def with_steps_for_levels(recording: Recording) -> tuple[Recording, list[str]]:
    """Replace each column that drifts, as prices do, by its steps. Also returns their names.

    The levels of two such columns tell the date, and so seem to tell of each other.
    """
    values, names = {role: rows.copy() for role, rows in recording.values.items()}, []
    layout, (long, _) = recording.layout, _long_and_short(recording)
    for role, signal in recording.layout.signals.items():
        for cells, column in zip(values[role].T, signal.columns, strict=True):
            if column.classes or column.turn or not _mostly_drifts(cells, long):
                continue
            steps = np.where(recording.breaks, np.nan, np.diff(cells, prepend=np.nan))
            for rows in long:
                steps[rows] /= _size(steps[rows])
            # Rounded, or equal steps would differ by errors that depend on the level.
            cells[:] = (steps / _size(steps)).round(6)
            layout = layout.with_column(replace(column, kind="real"))
            names.append(column.name)
    return replace(recording, layout=layout, values=values), names


def features_of(recording: Recording) -> dict[str, Array]:
    """By role: (rows, features), with nothing lost, and NaN where a value is missing."""
    long, short = _long_and_short(recording)
    return {
        role: np.hstack(
            [
                _coded(cells, column, long, short)
                for cells, column in zip(recording.values[role].T, signal.columns, strict=True)
            ]
        )
        for role, signal in recording.layout.signals.items()
    }


def finer_past(recording: Recording) -> Array:
    """(rows, features): what a grid has lost of the targets and the given columns.

    A source that only echoes them would otherwise be credited with it.
    """
    long, short = _long_and_short(recording)
    columns = recording.layout.without_source().columns
    lost = np.hstack([beyond_means(recording, column) for column in columns])
    features = np.zeros(lost.shape)
    for feature, cells in zip(features.T, lost.T, strict=True):
        is_known = np.isfinite(cells)
        feature[is_known] = _tamed(_alike(cells, long, short)[is_known])
    return features


def in_common_units(cells: Array, recording: Recording) -> Array:
    """One numeric column of a recording, with all of its series made alike."""
    return _alike(cells, *_long_and_short(recording))


def _long_and_short(recording: Recording) -> tuple[list[Array], list[Array]]:
    """The rows of each series."""
    short = short_series(recording)
    first_rows = {rows[0] for rows in short}
    return [rows for _, rows in recording.rows_by_series() if rows[0] not in first_rows], short


def _mostly_drifts(cells: Array, long: list[Array]) -> bool:
    """Each series is judged alone, since the jump from one to the next is no drift."""
    drifting = [rows for rows in long if drifts(_present(cells[rows]))]
    return sum(map(len, drifting)) > len(cells) / 2


def _coded(cells: Array, column: Column, long: list[Array], short: list[Array]) -> Array:
    known = np.isfinite(cells)
    levels = np.unique(cells[known])
    if column.classes or len(levels) <= _MOST_STATES:
        states = levels[:1] if len(levels) == 2 else levels
        features = 2.0 * (cells[known, None] == states)
        features -= features.mean(0)
    elif column.turn:
        radians = cells[known] * 2 * np.pi / np.ptp(column.turn)
        features = np.column_stack([_standard(np.sin(radians)), _standard(np.cos(radians))])
    else:
        features = _tamed(_alike(cells, long, short)[known])[:, None]
    coded = np.full((len(cells), features.shape[1]), np.nan)
    coded[known] = features
    return coded


def _alike(cells: Array, long: list[Array], short: list[Array]) -> Array:
    """Each series in its own units, or a source would inform by telling which series it is in.

    A short series' own mean and size give away a little of its future. So short ones share theirs,
    unless they plainly differ, and a level of its own is then that of its first value.
    """
    if len(long) + len(short) == 1:
        return cells
    long, short = ([r for r in each if np.isfinite(cells[r]).any()] for each in (long, short))
    together = [np.concatenate(short)] if short else []
    alike = cells.copy()
    # A frequent zero, such as a dry day, must stay one value in all the series.
    if np.mean(_present(cells) == 0) < _FREQUENT_ZERO:
        for rows in long + together:
            alike[rows] -= np.nanmean(cells[rows])
        for rows in short if _levels_differ(cells, short) else ():
            alike[rows] -= _present(alike[rows])[0]
    for rows in long + (short if _sizes_differ(alike, short) else together):
        alike[rows] /= _size(alike[rows])
    return alike


def _levels_differ(cells: Array, series: list[Array]) -> bool:
    """Whether the series vary more between them than a usual one does within."""
    means, variances = ([moment(cells[r]) for r in series] for moment in (np.nanmean, np.nanvar))
    return bool(series and np.var(means) > np.median(variances))


def _sizes_differ(cells: Array, series: list[Array]) -> bool:
    sizes = [_size(cells[rows]) for rows in series if _present(cells[rows]).any()]
    return bool(sizes and np.log(sizes).std() > np.log(_UNLIKE_SIZES))


def _size(values: Array) -> float:
    """The mean distance from zero, or 1 where there is none."""
    present = _present(values)
    return float(abs(present).mean()) if present.any() else 1.0


def _present(values: Array) -> Array:
    return values[np.isfinite(values)]


def _tamed(values: Array) -> Array:
    """An increasing map. Normal scores draw in heavy tails; the linear half keeps clusters apart.

    Equal values stay equal: breaking their ties by order would write the time into them.
    """
    scores = special.ndtri((stats.rankdata(values) - 0.5) / len(values))
    return _standard(scores + _standard(values).clip(-_CLIP, _CLIP))


def _standard(values: Array) -> Array:
    return (values - values.mean()) / spread(values)
