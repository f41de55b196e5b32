"""A table's columns as possible sources, each read by itself so that its faults are its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from teb_deploy.console import holding_notes, note
from teb_deploy.data.arrays import is_array_file
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.open.sources import sources_of
from teb_deploy.data.table.options import listed
from teb_deploy.data.table.pivot.request import Request
from teb_deploy.data.table.pivot.widening import widened
from teb_deploy.data.table.raw import check_size
from teb_deploy.data.table.reading import column_names
from teb_deploy.data.table.split.holding import held_in_memory
from teb_deploy.errors import TebError
from teb_deploy.schema import MAX_COLUMNS, Signal
from teb_deploy.workflow.inputs.arguments import Columns, Data, Selection
from teb_deploy.workflow.inputs.loading import read_table

_MOST_BLANKS = 0.5
"""A column that is blank in a larger share of the rows would be mostly guesses."""


@dataclass(frozen=True)
class PossibleSources:
    alone: Recording
    """The target and the given columns."""
    sources: dict[str, Recording] = field(default_factory=dict)
    """By name: the same, with that column as the source."""
    skipped: dict[str, str] = field(default_factory=dict)
    """By name: why it cannot be one."""

    def skip(self, name: str, error: TebError) -> None:
        self.sources.pop(name, None)
        self.skipped[name] = error.cause  # Its remedy is for a column that the user chose.

    def together(self) -> Recording:
        """The target and the given columns, with all the sources."""
        each = self.sources.values()
        source = Signal.of(*(one.layout.signals["source"].columns[0] for one in each))
        return replace(
            self.alone,
            layout=replace(self.alone.layout, source=source),
            values=self.alone.values
            | {"source": np.hstack([one.values["source"] for one in each])},
            readings={name: rows for one in each for name, rows in one.readings.items()}
            | dict(self.alone.readings),
            breaks=np.any([one.breaks for one in each], axis=0),
        )


def read_possible_sources(selection: Selection) -> PossibleSources:
    with read_once(selection) as selection, _each_note_once():
        found = PossibleSources(read_table(selection))
        if by := found.alone.layout.by:
            selection = replace(selection, table=replace(selection.table, by=by))
        if grid := found.alone.layout.grid:
            selection = replace(selection, table=replace(selection.table, every=grid))
        # Every head stands on one baseline, so no source may change what its columns are.
        signals = found.alone.layout.signals.values()
        taken = {column.name: column.kind for signal in signals for column in signal.columns}
        selection = replace(selection, kinds=taken)
        columns = column_names(selection.data, selection.table, sorted(taken))
        names = [name for name in columns if name not in taken]
        check_count(len(names))
        check_size(len(found.alone), len(names))
        for name in names:
            try:
                recording = read_table(replace(selection, source=[name]))
                layout = replace(
                    recording.layout, target=found.alone.layout.target
                )  # for its bounds
                found.sources[name] = replace(recording, layout=layout)
                _check_source(found.sources[name], found.alone)
            except TebError as error:
                found.skip(name, error)
    return found


@contextmanager
def read_once(selection: Selection) -> Iterator[Selection]:
    """The same selection with its files in memory, from which each column can be taken in turn."""
    if selection.data is None or is_array_file(selection.data):
        raise TebError("A scan takes a table with named columns: a file or a DataFrame.")
    # Names that must be there help to tell the header from a title.
    known = [*listed(cast("Columns", selection.target)), *listed(cast("Columns", selection.given))]
    with sources_of(selection.data) as sources:
        held = held_in_memory(sources, selection.table, known)
        wide = widened(held, Request(known, selection.table, keeps_all=True))
        if wide.is_pivoted:
            held = held_in_memory(wide.sources, wide.options, known)
        yield replace(selection, data=cast("Data", held), table=wide.options)


def check_count(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TebError(
            f"The table has {columns:,} columns to try, over the limit of {MAX_COLUMNS} for a "
            "scan.",
            "Split it.",
        )


def check_blanks(values: Array) -> None:
    if (blank := np.isnan(values).mean()) > _MOST_BLANKS:
        raise TebError(f"It is blank in {blank:.0%} of the rows.")


def _check_source(recording: Recording, alone: Recording) -> None:
    if len(recording) != len(alone):
        raise TebError("It has values in rows that have no time and no target.")
    check_blanks(recording.values["source"][np.isfinite(alone.values["target"]).all(1)])


@contextmanager
def _each_note_once() -> Iterator[None]:
    notes: list[str] = []
    try:
        with holding_notes() as notes:
            yield
    finally:
        for line in dict.fromkeys(notes):
            note(line)
