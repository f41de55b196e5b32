"""Messages that were delivered twice: rows with the time and the values of the one before."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.sums import readings_only
from teb_deploy.data.recording import Array, Recording

_COARSE_CLOCK = 0.01
"""If this share of the rows repeat a time with other values, the clock is coarser than the
sampling, and two equal rows may well be two samples. A clock that is set back gives far fewer."""
_MOST_REDELIVERED = 0.25
"""A larger share of exact repeats is the way that the rows are made, and no accident."""
_NO_TIME = np.array(["NaT"], "M8[us]")
_LEFT_OUT = "Rows that repeat the time and values before them are left out"


def repeats(time: Any, cells: Array, last_time: Any, last_cells: Array) -> Any:
    """Whether a row, or each of several, is the last one again. Blanks are equal, unlike NaT."""
    is_same = (cells == last_cells) | (np.isnan(cells) & np.isnan(last_cells))
    return (time == last_time) & is_same.all(axis=-1)


def with_repeats_judged(rows: Recording) -> Recording:
    """A table's training rows, less their repeats unless those are routine. Its layout says which.

    Each column is judged by its own rows, so that a fast sensor does not hide a log of sales.
    """
    later = _at_time_of_the_last(rows)
    is_routine = False
    if len(later):
        is_repeat, has_value = RepeatFinder()(rows), ~np.isnan(readings_only(rows).cells())
        counts, exact = has_value.sum(0), has_value[is_repeat].sum(0)
        is_coarse = has_value[later].sum(0) - exact > _COARSE_CLOCK * counts
        is_common = exact > _MOST_REDELIVERED * counts
        is_routine = rows.has_equal_events or bool((is_coarse | is_common).any())
        rows = rows if is_routine else _without(rows, is_repeat)
    return replace(rows, layout=replace(rows.layout, skips_repeats=not is_routine))


def without_unanswered_repeats(chunks: Iterable[Recording]) -> Iterator[Recording]:
    """A model's rows, less the repeats that would go into a grid or pass for a joined table's step.

    Other repeats stay, since each row of a user's table gets an answer.
    """
    finder, has_told = RepeatFinder(), False
    for chunk in chunks:
        if chunk.layout.skips_repeats and (chunk.layout.grid or chunk.is_joined):
            is_repeat = finder(chunk)
            if not has_told and is_repeat.any():
                has_told = True
                note(f"{_LEFT_OUT}.")
            chunk = chunk[~is_repeat]
        yield chunk


class RepeatFinder:
    """Gives a mask of the repeats in each of a table's consecutive chunks.

    In a joined table one tag may come again without the others, so only its own cell is compared.
    """

    def __init__(self) -> None:
        self._last: dict[str, tuple[Array, Array]] = {}
        """For each series, its last time and each column's last reading then, as arrays of one."""

    def __call__(self, chunk: Recording) -> Array:
        is_repeat = np.zeros(len(chunk), bool)
        if chunk.time is None or not len(chunk):
            return is_repeat
        cells, is_unread = chunk.cells(), _is_unread(chunk)
        for name, rows in chunk.rows_by_series():
            last_time, last_cells = self._last.get(name, (_NO_TIME, cells[:1]))
            times = np.concatenate([last_time, chunk.time[rows]])
            is_same_time = (times[1:] == times[:-1]) & ~chunk.breaks[rows]
            standing = np.vstack([last_cells, cells[rows]])
            is_new = ~(is_unread[rows] & is_same_time[:, None])
            newest = np.maximum.accumulate(is_new * np.arange(1, len(times))[:, None])
            standing[1:] = np.take_along_axis(standing, newest, axis=0)
            is_repeat[rows] = ~chunk.breaks[rows] & repeats(
                times[1:], standing[1:], times[:-1], standing[:-1]
            )
            self._last[name] = times[-1:].copy(), standing[-1:].copy()
        return is_repeat


def _is_unread(rows: Recording) -> Array:
    """A mask of the cells that are empty because their row was made for another column."""
    is_carried = np.array([column.name in rows.carried for column in rows.layout.columns])
    return np.isnan(readings_only(rows).cells()) & ~is_carried & rows.is_joined


def without_repeats(rows: Recording) -> Recording:
    """Less the repeats, with a note, if the layout skips them."""
    return _without(rows, find_repeats(rows))


def _without(rows: Recording, is_repeat: Array) -> Recording:
    if not is_repeat.any():
        return rows
    note(f"{_LEFT_OUT}: {is_repeat.sum():,}.")
    return rows[~is_repeat]


def find_repeats(rows: Recording) -> Array:
    """A mask of the rows that repeat the one before them in their series, and are skipped."""
    return equal_rows(rows) if rows.layout.skips_repeats else np.zeros(len(rows), bool)


def equal_rows(rows: Recording) -> Array:
    """A mask of those that repeat the one before them, whether they are skipped or not."""
    return RepeatFinder()(rows) if len(_at_time_of_the_last(rows)) else np.zeros(len(rows), bool)


def _at_time_of_the_last(rows: Recording) -> Array:
    """The rows that have the time of the one before them in their series. Most tables have none."""
    order = np.arange(len(rows)) if rows.series is None else np.argsort(rows.series, kind="stable")
    later, earlier = order[1:], order[:-1]
    if rows.time is None:
        return later[:0]
    is_pair = (rows.time[later] == rows.time[earlier]) & ~rows.breaks[later]
    if rows.series is not None:
        is_pair &= rows.series[later] == rows.series[earlier]
    return later[is_pair]
