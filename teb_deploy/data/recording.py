"""Aligned streams in memory, whatever they were read from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teb_deploy.schema import Column, Layout

Array = NDArray[Any]


@dataclass(frozen=True)
class Recording:
    """Rows of one or more series, each oldest first.

    A missing value is NaN, and a class is its index.
    """

    layout: Layout
    values: dict[str, Array]
    """By role, as in `layout.signals`: (rows, *shape), in the layout's dtype."""
    breaks: NDArray[np.bool_]
    """True where a row does not follow on from the one before it."""
    time: NDArray[np.datetime64] | None = None
    series: NDArray[np.int32] | None = None
    """Each row's index into `series_names`; None for one series without a name."""
    series_names: tuple[str, ...] = ()
    place: Array | None = None
    """Each row's position in the table that it was read from, which may have had another order.
    An absent row has that of the row after it."""
    errors: Array | None = None
    """Where a live feed had bad lines: each row's error or None. A bad line's row is blank."""
    is_absent: NDArray[np.bool_] | None = None
    """True for each blank row that stands for one that a short pause left out. None for none."""
    utc_offset: Array | None = None
    """The offset that each time was written with; see `teb_deploy.data.clock.Moments`."""
    readings: Mapping[str, "Recording"] = field(default_factory=dict)
    """If the rows are on a grid: by column, all the rows that its values were made from."""
    finer_target: Array | None = None
    """Where a grid has thinned the target; see `teb_deploy.data.cleaning.finer_rows`."""
    wild: dict[str, Array] = field(default_factory=dict)
    """For each column that had wild values, which are now blank: those, and NaN on other rows."""
    carried: frozenset[str] = frozenset()
    """The columns in which each row repeats the value that stands, so that a blank ends a hold."""
    is_joined: bool = False
    """Whether the rows were made from tags or several files, and so hold only some columns each."""
    has_equal_events: bool = False
    """Whether rows that look like repeats differ in a column that was not read, such as an id."""

    def __len__(self) -> int:
        return len(self.breaks)

    def __getitem__(self, rows: slice | Array) -> "Recording":
        return replace(
            self,
            values={role: values[rows] for role, values in self.values.items()},
            breaks=self.breaks[rows],
            time=None if self.time is None else self.time[rows],
            series=None if self.series is None else self.series[rows],
            place=None if self.place is None else self.place[rows],
            errors=None if self.errors is None else self.errors[rows],
            is_absent=None if self.is_absent is None else self.is_absent[rows],
            utc_offset=None if self.utc_offset is None else self.utc_offset[rows],
            finer_target=None if self.finer_target is None else self.finer_target[rows],
            wild={name: values[rows] for name, values in self.wild.items()},
        )

    def is_own(self) -> Array:
        """A mask of the rows that the user gave: all but the absent ones."""
        return np.ones(len(self), bool) if self.is_absent is None else ~self.is_absent

    def own_count(self) -> int:
        """The number of rows to tell the user."""
        return int(self.is_own().sum())

    def is_stray(self) -> Array:
        """A mask of the bad lines that belong to none of several series."""
        if self.errors is None or "" not in self.series_names:
            return np.zeros(len(self), bool)
        return self.errors.astype(bool) & (self.series == self.series_names.index(""))

    def cells(self) -> Array:
        """A table's values side by side, in the order of `layout.columns`."""
        return np.hstack([self.values[role] for role in self.layout.signals])

    def each_column(self) -> Iterator[tuple[Column, Array]]:
        """A table's columns, each with its values, in the same order."""
        for role, signal in self.layout.signals.items():
            yield from zip(signal.columns, self.values[role].T, strict=True)

    def column(self, name: str) -> Array:
        """The values of a table's column, whatever its role."""
        return next(values for column, values in self.each_column() if column.name == name)

    def with_column(self, column: Column, cells: Array | None = None) -> "Recording":
        """With `column` in place of the one of its name, and with any new values for it."""
        values = dict(self.values)
        for role, signal in self.layout.signals.items():
            if cells is not None and column.name in signal.names:
                values[role] = values[role].copy()
                values[role][:, signal.names.index(column.name)] = cells
        return replace(self, layout=self.layout.with_column(column), values=values)

    def is_blank(self) -> Array:
        """A mask of a table's rows that have no value at all."""
        return np.asarray(np.isnan(self.cells()).all(axis=1))

    def varies(self, role: str) -> Array:
        """For each column of a table's role, whether it has two different values."""
        values = self.values[role]
        return np.fmax.reduce(values, initial=-np.inf) > np.fmin.reduce(values, initial=np.inf)

    def rows_by_series(self) -> Iterator[tuple[str, Array]]:
        """The name and the row numbers of each series that has rows. No name is ""."""
        if self.series is None:
            yield "", np.arange(len(self))
            return
        order = np.argsort(self.series, kind="stable")
        starts = np.flatnonzero(np.diff(self.series[order], prepend=-1))
        for start, end in pairwise([*starts, len(self)]):
            yield self.series_names[self.series[order[start]]], order[start:end]

    def each_series(self) -> Iterator[tuple[str, "Recording"]]:
        """The name and the rows of each series that has any, in the order of `series_names`."""
        for name, rows in self.rows_by_series():
            # Rows that stand together are sliced, which copies nothing.
            together = len(rows) and rows[-1] - rows[0] == len(rows) - 1
            yield name, self[rows[0] : rows[-1] + 1] if together else self[rows]
