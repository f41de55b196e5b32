"""A table's columns as possible sources, each read by itself so that its faults are its own."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.arrays import is_array_file
from teb_deploy.data.recording import Recording
from teb_deploy.data.table import column_names
from teb_deploy.data.table.raw import check_size
from teb_deploy.data.table.sources import sources_of
from teb_deploy.errors import TebError
from teb_deploy.schema import MAX_COLUMNS
from teb_deploy.workflow.arguments import Data, Selection
from teb_deploy.workflow.loading import read_table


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
        # The first sentence is the cause; the remedies are for a column that the user chose.
        self.skipped[name] = str(error).splitlines()[0].rsplit(". ", 1)[0].rstrip(".") + "."


def read_possible_sources(selection: Selection) -> PossibleSources:
    if selection.data is None or is_array_file(selection.data):
        raise TebError("A scan takes a table with named columns: a file or a DataFrame.")
    with sources_of(selection.data) as sources, _each_note_once():
        # Sources can be read again and again, even those of a pipe.
        data = cast("Data", sources)
        selection = replace(selection, data=data)
        found = PossibleSources(read_table(selection))
        if by := found.alone.layout.by:
            selection = replace(selection, table=replace(selection.table, by=by))
        # Every head stands on one baseline, so no source may change what its columns are.
        signals = found.alone.layout.signals.values()
        taken = {column.name: column.kind for signal in signals for column in signal.columns}
        selection = replace(selection, kinds=taken)
        columns = column_names(data, selection.table, sorted(taken))
        names = [name for name in columns if name not in taken]
        if len(names) > MAX_COLUMNS:
            raise TebError(
                f"The table has {len(names):,} other columns, over the limit of {MAX_COLUMNS} "
                "for a scan. Split it."
            )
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


def _check_source(recording: Recording, alone: Recording) -> None:
    if len(recording) != len(alone):
        raise TebError("It has values in rows that have no time and no target.")
    present = np.isfinite(alone.values["target"]).all(1)
    if (blank := np.isnan(recording.values["source"][present]).mean()) > 0.5:
        raise TebError(f"It is blank in {blank:.0%} of the rows.")


@contextmanager
def _each_note_once() -> Iterator[None]:
    notes = io.StringIO()
    try:
        with redirect_stderr(notes):
            yield
    finally:
        for line in dict.fromkeys(notes.getvalue().splitlines()):
            note(line)
