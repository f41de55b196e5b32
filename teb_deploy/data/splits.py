"""Where each row lies in its record, by which folds and held-out rows are cut.

Every row gets a position from 0 to 1. A long series runs through them in time, so sites of the same
span are split on the same dates. A short series, such as a trial, has one position for all its
rows, and so is never cut.
"""

from dataclasses import replace

import numpy as np

from teb_deploy.data.recording import Array, Recording

FOLDS = 5
"""A fifth of the rows is held out at a time."""
_LONG_SERIES = 100
"""Rows. The last fifth of a shorter series is too little to hold a window and a test."""
_MANY_SERIES = 10
"""Fewer short series than this cannot fill the folds, so they too are split in time."""


def is_in_last_fifth(recording: Recording) -> Array:
    """A mask."""
    return (positions(recording) * FOLDS).astype(int) == FOLDS - 1


def positions(recording: Recording) -> Array:
    position = np.empty(len(recording))
    short = short_series(recording)
    for _, rows in recording.rows_by_series():
        # The margin keeps a row that lies exactly on a boundary on its later side.
        position[rows] = (np.arange(len(rows)) + 1 - 1e-6) / len(rows)
    # They are shuffled, since their order may follow a condition or a size.
    for place, rows in zip(np.random.default_rng(0).permutation(len(short)), short, strict=True):
        position[rows] = (place + 0.5) / len(short)
    return position


def short_series(recording: Recording) -> list[Array]:
    """The rows of each series that is split whole."""
    short = [rows for _, rows in recording.rows_by_series() if len(rows) < _LONG_SERIES]
    return short if len(short) >= _MANY_SERIES else []


def typical_length(recording: Recording) -> int:
    """Of the series in which a typical row lies."""
    return _median_over_rows(np.array([len(rows) for _, rows in recording.rows_by_series()]))


def typical_run(recording: Recording) -> int:
    """The length of the unbroken run in which a typical row lies."""
    return _median_over_rows(np.bincount(recording.breaks.cumsum()))


def _median_over_rows(lengths: Array) -> int:
    """Each length counts once for each of its rows, so many scraps do not outvote one long part."""
    return int(np.median(lengths.repeat(lengths)))


def keep_rows(recording: Recording, kept: Array) -> Recording:
    """The rows of a mask, with a break wherever rows were taken out."""
    follows_a_cut = np.append(False, ~kept[:-1])
    return replace(recording, breaks=recording.breaks | follows_a_cut)[kept]
