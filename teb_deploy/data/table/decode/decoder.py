"""Raw cells to a recording, through a layout."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.data.cleaning.codes import without_codes
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.decode.cells import Classes, Numbers, decimal_mark, refuse
from teb_deploy.data.table.decode.times import Times
from teb_deploy.data.table.options import TableOptions, listed
from teb_deploy.data.table.order.series import labels_of, numbered
from teb_deploy.data.table.raw import RawTable, quote
from teb_deploy.data.table.settle.columns import Positions, columns_of
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Column, Layout

UNTIL_THE_NEXT = 2**31 - 1
"""The `hold` of a column whose rate has not been measured."""


class Decoder:
    """`learn` from as many batches as there are, to settle their spelling; then decode each."""

    def __init__(
        self, table: RawTable, positions: Positions, layout: Layout, options: TableOptions
    ):
        self.positions = positions
        self.layout = _as_told(layout, table, positions, options)
        self._columns = {
            index: column
            for role, signal in self.layout.signals.items()
            for index, column in zip(positions.roles[role], signal.columns, strict=True)
        }
        mark, table_mark = options.decimal or table.decimal, decimal_mark(table.head)

        def reader(column: Column) -> Classes | Numbers:
            if column.classes:
                return Classes(column)
            return Numbers(column.name, mark, table_mark, table.semicolons, column.missing_words)

        self._readers = {index: reader(column) for index, column in self._columns.items()}
        self.falling = [table.names[index] for index in positions.falling]
        self.times = Times(table, positions.time, options.date_order) if positions.time else None

    @property
    def is_dated(self) -> bool:
        return self.times is not None and not self.times.is_counter

    def learn(self, batch: pa.RecordBatch) -> None:
        for index, reader in self._readers.items():
            reader.learn(batch[str(index)])
        if self.times:
            self.times.learn(batch)

    def __call__(self, batch: pa.RecordBatch) -> Recording:
        """The rows as they stand, with no breaks marked yet, and with a counter as their time."""
        values = {
            role: np.stack(
                [self._values(index, batch) for index in self.positions.roles[role]],
                axis=1,
                dtype=self.layout.dtype,
            )
            for role in self.layout.signals
        }
        rows = replace(self.skeleton(batch), values=values, place=batch["row"].to_numpy() - 1)
        unplaced = np.zeros(len(rows), bool) if rows.time is None else np.isnat(rows.time)
        if rows.series is None and not unplaced.any():
            return rows
        is_blank = np.isnan(np.hstack(list(values.values()))).all(axis=1)
        if rows.series is None:
            # A blank row between dated ones is layout: their times tell of any gap.
            return rows[~(unplaced & is_blank)]
        labels = self.labels(batch)
        unnamed = np.asarray(pc.equal(pc.utf8_trim(labels, "/"), ""))
        reason = "names no series", "Fill in that cell."
        refuse(unnamed & ~is_blank, str(self.layout.by), labels, batch["row"].to_numpy(), *reason)
        if (kept := ~((unplaced | unnamed) & is_blank)).all():
            return rows
        series, names = numbered(labels.filter(pa.array(kept)))
        return replace(rows[kept], series=series, series_names=names)

    def skeleton(self, batch: pa.RecordBatch) -> Recording:
        """The rows' times and series, without their values."""
        times, offsets = self.times.moments(batch) if self.times else (None, None)
        series, names = numbered(self.labels(batch)) if self.positions.by else (None, ())
        breaks = np.zeros(len(batch), bool)
        return Recording(self.layout, {}, breaks, times, series, names, utc_offset=offsets)

    def labels(self, batch: pa.RecordBatch) -> pa.Array:
        return labels_of([batch[str(index)] for index in self.positions.by])

    def _values(self, index: int, batch: pa.RecordBatch) -> Array:
        values = self._readers[index](batch[str(index)], batch["row"].to_numpy())
        return without_codes(values, self._columns[index].missing)


def share_date_order(decoders: list[Decoder]) -> None:
    """A file of a single day cannot show whether the day comes first, but the others can."""
    dates = [each.times.dates for each in decoders if each.times and each.times.dates]
    open_ones = [one for one in dates if one.was_open]
    fitting = [order for order in ("dmy", "mdy") if all(order in one.orders for one in open_ones)]
    for one in open_ones:
        one.orders = fitting or one.orders


def _as_told(
    layout: Layout, table: RawTable, positions: Positions, options: TableOptions
) -> Layout:
    """`layout`, with what the options add to it."""
    if options.max_gap:
        layout = replace(layout, max_gap=options.max_gap, routine_pauses=None)
    if positions.by:
        layout = replace(layout, by=",".join(table.names[index] for index in positions.by))
    held = columns_of(table, listed(options.hold))
    for role, signal in layout.signals.items():
        for index, column in zip(positions.roles[role], signal.columns, strict=True):
            if index in held and role == "target":
                raise TebError(
                    f"{option('hold')} cannot fill in the target {quote(column.name)}: "
                    "held values would pass for perfect forecasts."
                )
            if index in held and not column.hold:
                column = replace(column, hold=UNTIL_THE_NEXT)
            if index in held or options.missing is not None:
                layout = layout.with_column(with_missing(column, options))
    return layout


def with_missing(column: Column, options: TableOptions) -> Column:
    """Among classes a code is a word, since such a column travels as indices."""
    numbers = () if column.classes else options.missing_numbers
    words = (word for word in options.missing_words if word != "none")
    return replace(
        column,
        missing=tuple(dict.fromkeys([*column.missing, *numbers])),
        missing_words=tuple(dict.fromkeys([*column.missing_words, *words])),
    )
