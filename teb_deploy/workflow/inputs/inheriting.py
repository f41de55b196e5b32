"""Reading a table as a prior's or an earlier model's was read, unless the user says otherwise."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from teb_deploy.data.cleaning.codes import without_codes
from teb_deploy.data.durations import spelled
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.options import listed
from teb_deploy.data.table.raw import RawTable, find_name, is_pattern, is_position, items_of, spaced
from teb_deploy.schema import Column, Kind, Layout, Schema
from teb_deploy.workflow.inputs.arguments import ROLES, Selection


def with_options_of(
    model: Schema, selection: Selection, header: Callable[[], RawTable]
) -> Selection:
    """A role that the user left out takes the model's columns.

    What the model knows of a column holds only for one of the same name. So a new site's table
    need not have the `by` column, and another instrument is not given the old one's codes.
    `header` opens the table, and is called only for what the names alone cannot tell.
    """
    left_out = {
        role: signal for role, signal in model.signals.items() if getattr(selection, role) is None
    }
    names: dict[str, Any] = {role: signal.names for role, signal in left_out.items()}
    ahead = [c.name for signal in left_out.values() for c in signal.columns if c.ahead]
    selection = replace(selection, **names)
    shared = _shared_columns(model, selection, header)
    categorical = [column.name for column in shared if column.classes]
    inherited: dict[str, Any] = {
        "by": model.by if model.by and header().has(model.by) else None,
        "missing": [word for column in shared for word in column.missing_words] or None,
        "hold": [column.name for column in shared if column.hold] or None,
        "every": spelled(model.grid.seconds) if model.grid else None,
        "sum": [column.name for column in shared if column.summed] or None,
    }
    unset = {name: v for name, v in inherited.items() if getattr(selection.table, name) is None}
    return replace(
        selection,
        categorical=[*listed(selection.categorical), *categorical],
        ahead=(*selection.ahead, *ahead),
        table=replace(selection.table, **unset),
    )


def _shared_columns(
    model: Schema, selection: Selection, header: Callable[[], RawTable]
) -> list[Column]:
    """The model's columns that will be read. A tag, or another file's column, is in no header."""
    refs = [str(ref) for role in ROLES for ref in listed(getattr(selection, role))]
    items = [item for ref in refs for item in items_of(ref)]
    named = {spaced(name) for name in (*refs, *items)}
    may_be_any = any(is_position(item) or is_pattern(item) for item in items)
    return [
        column
        for column in model.columns
        if spaced(column.name) in named or (may_be_any and header().has(column.name))
    ]


def with_codes_of(model: Schema, recording: Recording) -> Recording:
    """Each column keeps the codes that were found in its namesake, even if these rows have none."""
    names = [column.name for column in model.columns]
    for column, cells in recording.each_column():
        namesake = find_name(names, column.name)
        codes = () if namesake is None else model.columns[namesake].missing
        if codes and not column.classes:
            marked = replace(column, missing=tuple(dict.fromkeys([*column.missing, *codes])))
            recording = recording.with_column(marked, without_codes(cells, codes))
    return recording


def kinds_of(model: Schema, layout: Layout) -> dict[str, Kind]:
    """For each column of `layout`, the kind of the model's column in the same role and place."""
    return {
        new.name: "class" if old.classes else old.kind
        for role in layout.signals.keys() & model.signals.keys()
        if layout.signals[role].size == model.signals[role].size
        for new, old in zip(layout.signals[role].columns, model.signals[role].columns, strict=True)
    }
