"""Reading whole tables: to train on them, or through a model's layout."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress, islice
from typing import Any

import numpy as np
import pandas as pd

from teb_deploy.console import note
from teb_deploy.data.cleaning.absent import note_dropped_zeros
from teb_deploy.data.cleaning.choosing_grid import with_grid_chosen
from teb_deploy.data.cleaning.codes import with_codes_found
from teb_deploy.data.cleaning.grids import on_grid
from teb_deploy.data.cleaning.pauses import usual_step, with_routine
from teb_deploy.data.cleaning.rates import at_one_rate
from teb_deploy.data.cleaning.repeats import (
    equal_rows,
    with_repeats_judged,
    without_unanswered_repeats,
)
from teb_deploy.data.cleaning.slow_columns import check_one_rate, rows_to_hold
from teb_deploy.data.cleaning.sums import readings_only
from teb_deploy.data.clock import Moments, clock_of
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.open.sources import Source, sources_of
from teb_deploy.data.table.options import DEFAULTS, TableOptions, listed
from teb_deploy.data.table.order.direction import Clocks
from teb_deploy.data.table.order.finishing import Finisher
from teb_deploy.data.table.order.oldest_first import grouped, oldest_first
from teb_deploy.data.table.order.series import BY_FILE
from teb_deploy.data.table.pivot.request import Request
from teb_deploy.data.table.pivot.widening import widened_and_settled
from teb_deploy.data.table.raw import ColumnRef, fold, listing, look_alikes, quote
from teb_deploy.data.table.settle.columns import Refs, find_positions, names_in, refs_of
from teb_deploy.data.table.split.tables import open_table
from teb_deploy.data.table.split.typed import as_frame, side_by_side
from teb_deploy.data.table.split.whole_rows import differ_elsewhere, is_worth_comparing
from teb_deploy.errors import TebError, option
from teb_deploy.schema import UNTIL_THE_NEXT, Grid, Layout, Signal

Cleaner = Callable[[Recording], Recording]
"""A caller's own step for the rows as they were written, before a grid averages them."""


def _unchanged(rows: Recording) -> Recording:
    return rows


def read_recording(
    data: Any,
    *,
    target: Sequence[ColumnRef],
    source: Sequence[ColumnRef] = (),
    given: Sequence[ColumnRef] = (),
    categorical: Sequence[ColumnRef] = (),
    options: TableOptions = DEFAULTS,
    clean: Cleaner = _unchanged,
) -> Recording:
    """Read columns to train on, and work out their layout.

    `data` is one or more files, folders or globs, "-" for standard input, or a table in memory.
    A column is given by its name, in any case, by its position from 1, or in a list or pattern.
    """
    roles = {"source": listed(source), "target": listed(target), "given": listed(given)}
    refs = {role: columns for role, columns in roles.items() if columns}
    if "target" not in refs:
        raise TebError(f"Name the column to forecast with {option('target')}.")
    with sources_of(data) as sources:
        rows, is_dated = decoded_rows(sources, refs, options, categorical=listed(categorical))
    for one, other in islice(look_alikes(rows.series_names), 1):
        note(f"{quote(one)} and {quote(other)} are two series. If not, spell them alike.")
    if "none" not in options.missing_words:
        rows = with_codes_found(rows)
    rows = gridded(rows, options, is_dated=is_dated, clean=clean)
    pauses = Clocks().pauses(rows)
    if is_dated and not options.max_gap:
        rows = at_one_rate(rows, pauses)
        pauses = pauses if len(rows) == len(pauses) else Clocks().pauses(rows)
    if repeated := int((pauses == 0).sum()):
        note(f"{repeated:,} rows repeat the time before them; each counts as a step.")
    rows = replace(rows, layout=_with_timing(rows, pauses, options, is_dated=is_dated))
    finisher = Finisher(is_dated=is_dated)
    rows = finisher.held(_with_holds_measured(finisher.spaced(rows)))
    rows = _without_constant_sources(rows)
    _check_varies(rows)
    check_one_rate(rows)
    note_dropped_zeros(rows)
    return rows


def read_as(data: Any, layout: Layout, options: TableOptions = DEFAULTS) -> Recording:
    """Read a table through an existing layout: its columns, classes, codes and routine pauses."""
    return finished_rows(*readings_of(data, layout, options))


def readings_of(data: Any, layout: Layout, options: TableOptions) -> tuple[Recording, bool]:
    """The first half of `read_as`: the readings before any grid, and whether they have dates."""
    names_in(layout)
    with sources_of(data) as sources:
        rows, is_dated = decoded_rows(sources, refs_of(layout), options, model=layout)
    if is_dated:
        (rows,) = without_unanswered_repeats([rows])
    return rows, is_dated


def finished_rows(readings: Recording, is_dated: bool) -> Recording:
    """The second half: on the layout's grid if it has one, and with the pauses marked."""
    return Finisher(is_dated=is_dated)(on_grid(readings) if is_dated else readings)


def from_arrays(
    *,
    target: Any,
    source: Any = None,
    given: Any = None,
    series: Any = None,
    clean: Cleaner = _unchanged,
) -> Recording:
    """A recording from 1-D or 2-D arrays, Series or DataFrames; see `side_by_side`.

    `series` names each row's, if there are several.
    """
    arrays = {"source": source, "target": target, "given": given}
    frames = {role: as_frame(data) for role, data in arrays.items() if data is not None}
    own = Counter(fold(str(name)) for frame in frames.values() for name in frame.columns)
    for role, frame in frames.items():
        # Two Series often share a name, such as the closes of two indices.
        if not all(isinstance(name, str) and own[fold(name)] == 1 for name in frame.columns):
            names = [f"{role}_{i + 1}" for i in range(frame.shape[1])]
            frames[role] = frame.set_axis([role] if len(names) == 1 else names, axis=1)
    columns = {role: list(frame.columns) for role, frame in frames.items()}
    if series is not None:
        frames[BY_FILE] = pd.DataFrame({BY_FILE: series})
    return read_recording(
        side_by_side(frames),
        options=TableOptions(by=None if series is None else BY_FILE),
        target=columns.get("target", ()),
        source=columns.get("source", ()),
        given=columns.get("given", ()),
        clean=clean,
    )


def column_names(
    data: Any, options: TableOptions = DEFAULTS, known: Sequence[str] = ()
) -> list[str]:
    """The first file's columns, other than those of time and `by`. This uses up a pipe.

    Names that are `known` to be there help to tell the header from a title.
    """
    with sources_of(data) as sources, open_table(sources[0], options, known) as table:
        by = options.by if options.by is not None and table.has(options.by) else None
        taken = find_positions(table, {}, replace(options, by=by)).all
        return [name for index, name in enumerate(table.names) if index not in taken]


def decoded_rows(
    sources: Sequence[Source],
    refs: Refs,
    options: TableOptions,
    *,
    model: Layout | None = None,
    categorical: Sequence[ColumnRef] = (),
) -> tuple[Recording, bool]:
    """All rows in order, and whether their times are dates rather than a counter's."""
    wanted = [ref for role in refs.values() for ref in role]
    request = Request(wanted, options, model)
    wide, files = widened_and_settled(sources, refs, request, categorical=categorical)
    with wide.explaining_rows():
        rows = grouped(list(oldest_first(files, wide.options)))
    rows, is_dated = wide.marked(rows), files[0].plan.is_dated
    repeats = int(equal_rows(rows).sum()) if model is None and is_dated else 0
    if is_worth_comparing(repeats, len(rows)):
        rows = replace(rows, has_equal_events=differ_elsewhere(sources, options, wanted, repeats))
    return rows, is_dated


def gridded(
    rows: Recording, options: TableOptions, *, is_dated: bool, clean: Cleaner = _unchanged
) -> Recording:
    """Decoded rows for training, less their repeats, and then on a grid if they need one."""
    rows = with_repeats_judged(rows) if is_dated else rows
    dated = rows if is_dated else replace(rows, time=None)
    layout = with_grid_chosen(readings_only(dated), is_fixed=isinstance(options.every, Grid))
    return on_grid(clean(replace(rows, layout=layout) if layout.grid else rows))


def _with_timing(
    rows: Recording, pauses: Array, options: TableOptions, *, is_dated: bool
) -> Layout:
    """The layout, with the rows' usual step, their clock and their routine pauses."""
    clock = clock_of(Moments.of(rows)) if is_dated else None
    layout = replace(rows.layout, step_seconds=usual_step(pauses), clock=clock)
    if options.max_gap:
        return layout
    return with_routine(replace(rows, layout=layout, time=rows.time if is_dated else None), pauses)


def _with_holds_measured(rows: Recording) -> Recording:
    """On a grid, a value is held for as long as no other comes."""
    layout = rows.layout
    for role, signal in rows.layout.signals.items():
        for column, values in zip(signal.columns, rows.values[role].T, strict=True):
            if layout.grid is None and column.hold == UNTIL_THE_NEXT:
                layout = layout.with_column(replace(column, hold=rows_to_hold(values)))
    return replace(rows, layout=layout)


def _without_constant_sources(rows: Recording) -> Recording:
    """A source that never changes can tell nothing, and must not cost the others their model."""
    if rows.layout.source is None:
        return rows
    columns, varies = rows.layout.source.columns, rows.varies("source")
    if varies.all() or not varies.any():
        return rows
    names = listing([column.name for column in compress(columns, ~varies)])
    note(f"Left out of the source, as constant or empty: {names}.")
    layout = replace(rows.layout, source=Signal.of(*compress(columns, varies)))
    values = rows.values | {"source": rows.values["source"][:, varies]}
    return replace(rows, layout=layout, values=values)


def _check_varies(recording: Recording) -> None:
    for role, signal in recording.layout.signals.items():
        for column, values in zip(signal.columns, recording.values[role].T, strict=True):
            present = values[~np.isnan(values)]
            if not len(present):
                raise TebError(f"Column {quote(column.name)} is empty.", "Choose another.")
            if present.min() == present.max():
                value = quote(column.classes[0]) if column.classes else f"{present[0]:g}"
                raise TebError(
                    f"Column {quote(column.name)} is constant (always {value}), so it carries no "
                    "information.",
                    "Choose another.",
                )
