"""The layout of a table that no model has seen, and what the options add to any layout."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from teb_deploy.console import note
from teb_deploy.data.clock import step_of
from teb_deploy.data.durations import seconds_in
from teb_deploy.data.table.options import TableOptions, listed
from teb_deploy.data.table.raw import ColumnRef, RawTable, listing, quote
from teb_deploy.data.table.settle.columns import Positions, check_roles, columns_of
from teb_deploy.data.table.settle.parts import Part
from teb_deploy.data.table.spelling.cells import (
    NO_VALUE,
    as_text,
    classes_of,
    holds_classes,
    is_text,
)
from teb_deploy.errors import TebError, option
from teb_deploy.schema import UNTIL_THE_NEXT, Column, Grid, Layout, Signal


def _cells(parts: list[Part], role: str, place: int) -> pa.Array:
    """One column of all the files."""
    pieces = [
        cells[str(part.positions.roles[role][place])] for part in parts for cells in part.chunks
    ]
    if len({piece.type for piece in pieces}) > 1:
        pieces = [piece.cast(pa.string()) for piece in pieces]
    return pa.concat_arrays(pieces) if len(pieces) > 1 else pieces[0]


def without_constant_matches(parts: list[Part]) -> list[Part]:
    """A pattern is a convenience, so a column of it that never changes is only left out."""
    first = parts[0]
    for role, indices in first.positions.roles.items():
        constant = [
            place
            for place, index in enumerate(indices)
            if index in first.positions.matched
            and pc.count_distinct(as_text(_cells(parts, role, place), NO_VALUE)).as_py() < 2
        ]
        if 0 < len(constant) < len(indices):
            names = listing([first.table.names[indices[place]] for place in constant])
            note(f"Left out of the {role}, as constant or empty: {names}.")
            parts = [replace(p, positions=p.positions.without(role, constant)) for p in parts]
    return parts


def layout_of(parts: list[Part], categorical: Sequence[ColumnRef], options: TableOptions) -> Layout:
    table, positions = parts[0].table, parts[0].positions
    classed = columns_of(table, categorical)
    check_roles(table, positions)
    words = tuple(word for word in options.missing_words if word != "none")

    def column(role: str, place: int, index: int) -> Column:
        name = table.names[index]
        cells = _cells(parts, role, place)
        if words and (is_text(cells) or index in classed):
            cells = as_text(cells, words)
        is_classed = index in classed or holds_classes(cells)
        return Column(name, classes_of(name, cells) if is_classed else ())

    signals = {
        role: Signal.of(*(column(role, place, index) for place, index in enumerate(indices)))
        for role, indices in positions.roles.items()
    }
    return Layout(
        target=signals["target"], source=signals.get("source"), given=signals.get("given")
    )


def as_told(layout: Layout, table: RawTable, positions: Positions, options: TableOptions) -> Layout:
    """`layout`, with what the options add to it."""
    if options.max_gap:
        layout = replace(layout, max_gap=options.max_gap, routine_pauses=None)
    if positions.by:
        layout = replace(layout, by=",".join(table.names[index] for index in positions.by))
    layout = replace(layout, grid=_grid_as_told(layout, options))
    held, summed = (columns_of(table, listed(refs)) for refs in (options.hold, options.sum))
    for role, signal in layout.signals.items():
        for index, column in zip(positions.roles[role], signal.columns, strict=True):
            if index in held and role == "target" and layout.grid is None:
                raise TebError(
                    f"{option('hold')} cannot fill in the target {quote(column.name)}: "
                    "held values would pass for perfect forecasts.",
                    f"If it is written only when it changes, pass {option('every')} too.",
                )
            if index in held and not column.hold:
                column = replace(column, hold=UNTIL_THE_NEXT)
            if index in summed:
                column = _as_summed(column)
            if index in held | summed or options.missing is not None:
                layout = layout.with_column(_with_missing(column, options))
    return layout


def _grid_as_told(layout: Layout, options: TableOptions) -> Grid | None:
    """A model's own grid stands, and so does its rate where only a sum is asked for."""
    if isinstance(options.every, Grid):
        return options.every
    if options.every is not None:
        told = Grid(seconds_in(options.every))
        return layout.grid if layout.grid and layout.grid.seconds == told.seconds else told
    if options.sum is not None and layout.grid is None and layout.step_seconds:
        return Grid(step_of(layout))
    return layout.grid


def _as_summed(column: Column) -> Column:
    if column.classes or column.hold:
        why = "holds classes" if column.classes else "is held"
        raise TebError(
            f"Column {quote(column.name)} {why}, so it has no total.",
            f"Leave it out of {option('sum')}.",
        )
    return replace(column, summed=True)


def _with_missing(column: Column, options: TableOptions) -> Column:
    """Among classes a code is a word, since such a column travels as indices."""
    numbers = () if column.classes else options.missing_numbers
    words = (word for word in options.missing_words if word != "none")
    return replace(
        column,
        missing=tuple(dict.fromkeys([*column.missing, *numbers])),
        missing_words=tuple(dict.fromkeys([*column.missing_words, *words])),
    )
