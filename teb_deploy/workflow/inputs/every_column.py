"""A whole table for the graph of its links: every column that can be read, but for the given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from teb_deploy.console import holding_notes
from teb_deploy.data.cleaning.interpolation import EVERY_ROLE
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.open.sources import Source
from teb_deploy.data.table.options import listed
from teb_deploy.data.table.raw import RawTable, quote
from teb_deploy.data.table.reading import column_names
from teb_deploy.data.table.settle.columns import columns_of
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Signal
from teb_deploy.workflow.inputs.arguments import Columns, Selection
from teb_deploy.workflow.inputs.loading import header_of, read_table
from teb_deploy.workflow.inputs.possible_sources import check_blanks, check_count, read_once


def read_every_column(selection: Selection) -> tuple[Recording, dict[str, str]]:
    """The columns as sources, with no target; and by name, why any other was skipped."""
    with read_once(selection) as selection:
        header = header_of(cast("Sequence[Source]", selection.data)[0], selection, None)
        given = _names_of(cast("Columns", selection.given), header)
        held = _names_of(selection.table.hold, header)
        if not set(_names_of(selection.ahead, header)) <= set(given):
            raise TebError(f"In a scan, {option('ahead')} names only given columns.")
        names = [n for n in column_names(selection.data, selection.table, given) if n not in given]
        check_count(len(names))
        by, faults = _try_each([name for name in names if name not in held], selection)
        if by and selection.table.by is None:
            selection = replace(selection, table=replace(selection.table, by=by))
            names = [name for name in names if name != by and name not in by.split(",")]
        usable = [name for name in names if name not in faults]
        skipped = {name: faults[name] for name in names if name in faults}
        _check_enough(usable, held, skipped)
        recording = _read_together(replace(selection, given=given or None), usable, held)
    return recording, {name: error.cause for name, error in skipped.items()}


def _names_of(columns: Columns, header: RawTable) -> list[str]:
    return [header.names[index] for index in sorted(columns_of(header, listed(columns)))]


def _try_each(names: list[str], selection: Selection) -> tuple[str | None, dict[str, TebError]]:
    """The column that tells series apart, if the rows show one, and each column's fault."""
    plain = Selection(selection.data, None, None, categorical=selection.categorical)
    plain = replace(plain, table=replace(selection.table, hold=None))
    by, faults = None, {}
    for name in names:
        try:
            with holding_notes():  # Reading them together repeats these notes.
                alone = read_table(replace(plain, target=[name]))
            check_blanks(alone.values["target"][alone.is_own()])
            by = by or alone.layout.by
        except TebError as error:
            faults[name] = error
    return by, faults


def _check_enough(usable: list[str], held: list[str], skipped: dict[str, TebError]) -> None:
    if len(usable) >= 2 and not set(usable) <= set(held):
        return
    cause = "Give a table with more columns than the time, those given and those held."
    for name, error in list(skipped.items())[:1]:
        cause = f"The first that was skipped is {quote(name)}: {error}"
    raise TebError(f"A graph takes at least two columns that can be read. {cause}")


def _read_together(selection: Selection, names: list[str], held: list[str]) -> Recording:
    # The reader wants a target, and takes any column that it need not fill in.
    target = next(name for name in names if name not in held)
    sources = [name for name in names if name != target]
    # A range bounds a forecast, and a graph makes none.
    kinds = {name: kind for name, kind in selection.kinds.items() if isinstance(kind, str)}
    selection = replace(selection, source=sources, target=[target], kinds=kinds)
    return _all_as_sources(read_table(selection, informing=EVERY_ROLE), names)


def _all_as_sources(recording: Recording, order: list[str]) -> Recording:
    """The target joins the sources."""
    by_name = {column.name: column for column in recording.layout.columns}
    names = [name for name in order if name in by_name]
    layout = replace(
        recording.layout, source=Signal.of(*(by_name[name] for name in names)), target=Signal.of()
    )
    sources = np.column_stack([recording.column(name) for name in names])
    values = recording.values | {"source": sources, "target": sources[:, :0]}
    return replace(recording, layout=layout, values=values, finer_target=None)
