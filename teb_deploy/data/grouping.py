"""Rows of several series in any interleaving, each series oldest first."""

import numpy as np

from teb_deploy.data.cleaning.absent import with_absent_rows
from teb_deploy.data.recording import Array, Recording


class Grouping:
    """The order that brings each series' rows together. The other arrays are in that order."""

    def __init__(self, rows: Recording) -> None:
        series = np.zeros(len(rows), int) if rows.series is None else rows.series
        self.order = np.argsort(series, kind="stable")
        series = series[self.order]
        self.is_first, self.is_last = np.ones((2, len(rows)), bool)
        self.is_first[1:] = self.is_last[:-1] = series[1:] != series[:-1]
        self.group = self.is_first.cumsum() - 1
        """Numbers the series that have rows, from 0."""
        self.first_rows = self.order[self.is_first]
        self.names: list[str | None] = [None] * len(self.first_rows)
        if rows.series is not None:
            self.names = [rows.series_names[i] for i in series[self.is_first].tolist()]

    @property
    def longest(self) -> int:
        """The rows of the longest series, and at least 1."""
        return int(np.bincount(self.group).max(initial=1))

    def ungrouped(self, values: Array) -> Array:
        """From this order back to the rows' own."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def count_before(self, is_counted: Array) -> Array:
        """How many of a mask's rows come before each in its series. The mask is ungrouped."""
        counted = is_counted[self.order]
        before = counted.cumsum() - counted
        return before - before[self.is_first][self.group]

    def count_after(self, is_counted: Array) -> Array:
        """How many of those come after each."""
        so_far = is_counted[self.order].cumsum()
        return so_far[self.is_last][self.group] - so_far


def with_pauses(rows: Recording) -> Recording:
    """`rows`, with absent rows or a break wherever a series' times leave rows out or go back."""
    if rows.time is None:
        return rows
    grouping = Grouping(rows)
    time = rows.time[grouping.order]
    pauses = np.diff(time, prepend=time[:1]) / np.timedelta64(1, "s")
    return with_absent_rows(rows, grouping.ungrouped(np.where(grouping.is_first, np.nan, pauses)))
