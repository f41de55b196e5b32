"""A table that is read once, and then handed to the reader again as it stood at earlier times.

Only its spelling is settled from the whole file: the columns, the series, the order of the rows,
and how numbers and dates are written. Codes, classes, kinds, pauses and wild values are left for
each fit to find in its own rows.
"""

from dataclasses import dataclass, replace
from datetime import UTC, timedelta, timezone
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from teb_deploy.console import holding_notes
from teb_deploy.data.arrays import is_array_file
from teb_deploy.data.cleaning.finer_rows import places_by_time
from teb_deploy.data.cleaning.pauses import seconds
from teb_deploy.data.cleaning.repeats import with_repeats_judged
from teb_deploy.data.clock import NO_OFFSET, Moments
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table import TableOptions
from teb_deploy.data.table.open.sources import InMemory, sources_of
from teb_deploy.data.table.options import listed
from teb_deploy.data.table.pivot.wide_table import with_table
from teb_deploy.data.table.reading import decoded_rows, gridded
from teb_deploy.data.table.split.typed import as_frame, memory_table, side_by_side
from teb_deploy.schema import Column, Schema
from teb_deploy.workflow.inputs.arguments import ROLES, Data, Selection, require_source
from teb_deploy.workflow.inputs.for_model import as_known_live, read_steps
from teb_deploy.workflow.inputs.loading import (
    clips_of,
    require_target,
    with_columns_named,
)

_TIME, _SERIES, _EVENT = "(time)", "(series)", "(event)"
"""The brackets keep these apart from the user's own columns."""
_SPELLING = ("delimiter", "decimal", "encoding", "date_order", "header", "sheet")
"""The options that have done their work once the cells are numbers."""


@dataclass(frozen=True)
class HeldTable:
    rows: Recording
    """All of them, series after series and oldest first, with nothing blanked or filled in."""
    steps: Array
    """When each row came, counted from 0. Rows of several series share a step if they share a time,
    or, without times, if they share a place in their series."""
    selection: Selection
    """The same rows as a DataFrame, with the options that read it."""
    row_of_cells: Array | None = None
    """If `rows` are on a grid, the DataFrame has the finer ones. This says where each went."""

    @classmethod
    def read(cls, selection: Selection, model: Schema | None) -> "HeldTable":
        """An earlier `model` fills in the columns that the selection leaves out."""
        if selection.data is None or is_array_file(selection.data):
            selection = _arrays_as_table(selection)
        with sources_of(selection.data) as sources:
            selection = with_columns_named(selection, sources[0], model)
            require_source(selection.source)
            require_target(selection.target)
            roles = {role: refs for role in ROLES if (refs := listed(getattr(selection, role)))}
            categorical = listed(selection.categorical)
            rows, is_dated = decoded_rows(sources, roles, selection.table, categorical=categorical)
        if is_dated and rows.is_joined:
            # In the DataFrame, one tag that came twice could not be told from a row with blanks.
            rows = with_repeats_judged(rows)
        names: dict[str, Any] = {role: signal.names for role, signal in rows.layout.signals.items()}
        frame, options = _frame(rows, is_dated), _options(rows, selection.table)
        selection = replace(selection, data=frame, table=options, categorical=None, **names)
        with holding_notes():  # The first fit repeats them.
            on_grid = gridded(rows, options, is_dated=is_dated)
        if grid := on_grid.layout.grid:
            held = [column.name for column in on_grid.layout.columns if column.hold]
            selection = replace(selection, table=replace(options, every=grid, hold=held or None))
            return cls(on_grid, _steps(on_grid), selection, places_by_time(rows, on_grid))
        return cls(rows if is_dated else replace(rows, time=None), _steps(rows), selection)

    @cached_property
    def length(self) -> int:
        """In steps."""
        return int(self.steps.max()) + 1

    def before(self, step: int) -> Selection:
        """All that had come before a step."""
        return replace(self.selection, data=self._as_data(self._cells(self.steps < step)))

    def is_within(self, span: range) -> Array:
        """A mask of the rows."""
        return (span.start <= self.steps) & (self.steps < span.stop)

    def read_as(self, schema: Schema, stop: int) -> tuple[Recording, Array]:
        """The rows before a step as a model's monitor reads them, and the place of each in `rows`.

        Each series goes on as far as its last forecast reaches. A monitor sees wild values as they
        are, and cannot read a class that its model never met.
        """
        is_kept = np.zeros(len(self.rows), bool)
        for _, own in self.rows.rows_by_series():
            is_kept[own[: (self.steps[own] < stop).sum() + schema.horizon - 1]] = True
        if self.row_of_cells is not None:
            # Intervals without rows are written out only up to a later one that has some.
            is_kept[self.row_of_cells[1:][is_kept[self.row_of_cells[:-1]]]] = True
        cells, options = self._cells(is_kept), self.selection.table
        classed = (c for c in schema.columns if c.classes)
        for column in classed:
            cells[column.name] = _known_classes(cells[column.name], column)
        # The model has its codes already, and no word is left to stand for a missing value.
        keeps_lines = "none" if "none" in options.missing_words else None
        options = TableOptions(time=options.time, by=options.by, missing=keeps_lines)
        recording = as_known_live(
            read_steps(self._as_data(cells), schema, options), schema, options
        )
        return recording, self.places_of(recording, is_kept)

    def places_of(self, recording: Recording, is_kept: Array | None = None) -> Array:
        """Where in `rows` each row lies, of a recording that was read from all or from a mask."""
        if recording.place is None:
            return places_by_time(recording, self.rows)
        return recording.place if is_kept is None else np.flatnonzero(is_kept)[recording.place]

    def _cells(self, is_kept: Array) -> pd.DataFrame:
        assert isinstance(self.selection.data, pd.DataFrame)
        is_kept = is_kept if self.row_of_cells is None else is_kept[self.row_of_cells]
        return self.selection.data[is_kept].reset_index(drop=True)

    def _as_data(self, cells: pd.DataFrame) -> Data:
        """A DataFrame cannot say that a blank ends a hold, as a fault in a log of changes does."""
        if not self.rows.carried:
            return cells
        table = replace(memory_table(cells), carried=self.rows.carried)
        return cast("Data", [with_table(InMemory(cells), table)])


def _arrays_as_table(selection: Selection) -> Selection:
    """Columns without names, or with the same ones, are named after their roles."""
    roles = [role for role in ROLES if role != "given" or selection.given is not None]
    clips = clips_of(selection, roles)
    selection.refuse_table_options("is for a table with named columns.")
    require_source(clips.arrays.get("source"))
    require_target(clips.arrays.get("target"))
    frames = {role: as_frame(values) for role, values in clips.arrays.items()}
    own = [name for frame in frames.values() for name in frame.columns]
    if len({name.casefold() for name in own if isinstance(name, str)}) < len(own):
        for role, frame in frames.items():
            numbered = [f"{role}_{at + 1}" for at in range(frame.shape[1])]
            frames[role] = frame.set_axis(numbered if numbered[1:] else [role], axis=1)
    names: dict[str, Any] = {role: list(frame.columns) for role, frame in frames.items()}
    if clips.names:
        frames[_SERIES] = pd.DataFrame({_SERIES: clips.labels})
    options = TableOptions(by=_SERIES if clips.names else None)
    return replace(selection, data=side_by_side(frames), table=options, **names)


def _frame(rows: Recording, is_dated: bool) -> pd.DataFrame:
    cells: dict[str, Any] = {}
    if rows.time is not None:
        cells[_TIME] = _as_written(Moments.of(rows)) if is_dated else seconds(rows.time)
    if rows.series is not None:
        cells[_SERIES] = pd.Categorical.from_codes(rows.series, rows.series_names)
    if rows.has_equal_events:
        cells[_EVENT] = np.arange(len(rows))
    for column, values in rows.each_column():
        cells[column.name] = values
        if column.classes:
            codes = np.nan_to_num(values, nan=-1).astype(int)
            cells[column.name] = pd.Categorical.from_codes(codes, column.classes)
    return pd.DataFrame(cells)


def _as_written(moments: Moments) -> Array:
    """Times with offsets are held as text, since a column of datetimes has only one zone.

    The calendar follows the clock that the offsets give.
    """
    offsets = set(moments.utc_offset.tolist())
    if offsets == {NO_OFFSET}:
        return moments.time
    cells = np.full(len(moments.time), None, object)
    for offset in offsets:
        rows = (moments.utc_offset == offset) & ~np.isnat(moments.time)
        times = pd.DatetimeIndex(moments.time[rows])
        if offset != NO_OFFSET:
            times = times.tz_localize(UTC).tz_convert(timezone(timedelta(seconds=offset)))
        cells[rows] = [time.isoformat(timespec="microseconds") for time in times]
    return cells


def _options(rows: Recording, given: TableOptions) -> TableOptions:
    held = [c.name for c in rows.layout.columns if c.hold]
    settled: dict[str, Any] = dict.fromkeys(_SPELLING)
    time, by = 0 if rows.time is None else _TIME, None if rows.series is None else _SERIES
    return replace(given, **settled, time=time, by=by, hold=held or None)


def _steps(rows: Recording) -> Array:
    each_series = [own for _, own in rows.rows_by_series()]
    clock = np.empty(len(rows), np.int64)
    for own in each_series:
        if rows.time is None or len(each_series) == 1:
            clock[own] = np.arange(len(own))
        else:  # A row whose time is blank or set back cannot have come before the one above it.
            clock[own] = np.maximum.accumulate(rows.time[own].view(np.int64))
    return np.unique(clock, return_inverse=True)[1]


def _known_classes(cells: pd.Series, column: Column) -> pd.Series:
    """Any other class becomes a blank. The cells are numbers where `kind` made classes of those."""
    is_text = isinstance(cells.dtype, pd.CategoricalDtype)
    return cells.where(cells.isin(column.classes if is_text else [*map(float, column.classes)]))
