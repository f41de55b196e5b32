"""The plan: all that has to be known of a table to decode any of its rows on its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from teb_deploy.console import note
from teb_deploy.data.recording import Array
from teb_deploy.data.table.open.sources import Source, blaming
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.raw import ColumnRef, RawTable, quote
from teb_deploy.data.table.settle.columns import Positions, Refs
from teb_deploy.data.table.settle.hidden_series import hidden_by
from teb_deploy.data.table.settle.layout import as_told, layout_of, without_constant_matches
from teb_deploy.data.table.settle.parts import Chunks, Part, Spool, check_times_alike, gather
from teb_deploy.data.table.settle.totals import without_totals
from teb_deploy.data.table.spelling.cells import Classes, Numbers, decimal_mark
from teb_deploy.data.table.spelling.time_index import TimeIndex, in_one_date_order
from teb_deploy.errors import option
from teb_deploy.schema import Column, Layout


@dataclass(frozen=True)
class Plan:
    layout: Layout
    positions: Positions
    spellings: dict[int, Classes | Numbers]
    """For each column that has a role, by its index."""
    time: TimeIndex | None
    falling: tuple[str, ...]
    """Where there is no `time`, the columns that show the rows to be newest first, if any do."""

    @classmethod
    def of(cls, part: Part, layout: Layout, options: TableOptions) -> "Plan":
        """Settled by all the cells that `part` holds."""
        table, positions = part.table, part.positions
        layout = as_told(layout, table, positions, options)
        mark, table_mark = options.decimal or table.decimal, decimal_mark(table.head)

        def spelling(column: Column) -> Classes | Numbers:
            if column.classes:
                return Classes(column)
            return Numbers(column.name, mark, table_mark, table.semicolons, column.missing_words)

        spellings = {
            index: spelling(column)
            for role, signal in layout.signals.items()
            for index, column in zip(positions.roles[role], signal.columns, strict=True)
        }
        falling = tuple(table.names[index] for index in positions.falling)
        plan = cls(layout, positions, spellings, part.time, falling)
        for cells in part.chunks:
            plan = plan.settled_by(cells)
        return plan

    @property
    def is_dated(self) -> bool:
        """Whether the rows have times, and those are dates rather than a counter's."""
        return self.time is not None and not self.time.is_counter

    @property
    def with_limits(self) -> set[str]:
        """The columns that have cells such as <0.8."""
        numeric = (each for each in self.spellings.values() if isinstance(each, Numbers))
        return {numbers.name for numbers in numeric if numbers.has_limits}

    def settled_by(self, cells: pa.RecordBatch) -> "Plan":
        """With what these cells show of the spellings that are still open. The rest never change.

        A pipe cannot wait for its last row, and one that opens with whole numbers shows no mark.
        """
        spellings = {i: each.settled_by(cells[str(i)]) for i, each in self.spellings.items()}
        time = self.time and self.time.settled_by(cells)
        if spellings == self.spellings and time is self.time:
            return self
        return replace(self, spellings=spellings, time=time)


@dataclass(frozen=True)
class Planned:
    """One source's cells, and the plan that decodes them."""

    source: Source
    table: RawTable
    plan: Plan
    chunks: Chunks[pa.RecordBatch]


def settle(
    sources: Sequence[Source],
    refs: Refs,
    options: TableOptions,
    *,
    model: Layout | None = None,
    categorical: Sequence[ColumnRef] = (),
    spool: Spool = None,
) -> list[Planned]:
    """A plan for each source that has rows. Without a `model`, their cells give the layout."""
    parts = gather(sources, refs, options, model, spool)
    for place, time in in_one_date_order([(part.time, part.chunks) for part in parts]).items():
        parts[place] = replace(parts[place], time=time)
    totals = []
    for place, part in enumerate(parts):
        with blaming(part.source, sources):
            parts[place], rows = without_totals(part, spool)
        totals.append(rows)
    wanted = [ref for role in refs.values() for ref in role]
    if by := hidden_by(parts, options, wanted, streaming=spool is not None):
        note(
            f"Times or steps repeat, restart or interleave, and {quote(by)} tells the rows apart: "
            f"the table is read as several series, as with {option('by', by)}."
        )
        # With its series known, a table may show a time column or totals that it did not before.
        sources, options = [part.source for part in parts], replace(options, by=by)
        del parts, part  # This frees the cells, which are about to be read again.
        return settle(sources, refs, options, model=model, categorical=categorical, spool=spool)
    _note_totals(parts, totals)
    check_times_alike(parts)
    if model is None:
        parts = without_constant_matches(parts)
    layout = model or layout_of(parts, categorical, options)
    files = [
        Planned(part.source, part.table, Plan.of(part, layout, options), part.chunks)
        for part in parts
    ]
    note_limits({name for file in files for name in file.plan.with_limits})
    return files


def note_limits(names: set[str]) -> None:
    for name in sorted(names):
        note(
            f"Column {quote(name)} has values past a limit of measurement, marked with < or >. "
            "Each is read as that limit."
        )


def _note_totals(parts: list[Part], totals: list[Array]) -> None:
    for part, rows in zip(parts, totals, strict=True):
        if len(rows):
            file = f" of {quote(part.source.name)}" if len(parts) > 1 else ""
            note(
                f"Left out as totals, since they have values but no time: {len(rows):,} "
                f"row{'s' * (len(rows) > 1)} from row {rows[0]} on{file}."
            )
