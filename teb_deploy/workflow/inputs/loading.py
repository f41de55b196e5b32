"""From a selection to what can be trained on: a built-in task, frames, or a table."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from teb_deploy.console import holding_notes, note
from teb_deploy.data.arrays import as_frames, is_array_file, read_clips
from teb_deploy.data.cleaning.interpolation import INFORMING
from teb_deploy.data.clips import Clips
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.open.sources import Source, sources_of
from teb_deploy.data.table.options import listed
from teb_deploy.data.table.raw import (
    RawTable,
    is_position,
    items_of,
    listing,
)
from teb_deploy.data.table.reading import from_arrays, read_recording
from teb_deploy.data.table.split.tables import open_table
from teb_deploy.data.task import Task
from teb_deploy.errors import TebError, option
from teb_deploy.paper.tasks import TASKS, get_task
from teb_deploy.schema import Column, Layout, Schema, Signal
from teb_deploy.train.series.pretraining import SyntheticSeries
from teb_deploy.workflow.inputs.arguments import ROLES, Selection, refuse, require_source
from teb_deploy.workflow.inputs.describing import Description
from teb_deploy.workflow.inputs.inheriting import with_options_of

SYNTHETIC = "series"
"""As data, the made-up series on which `series-prior` is trained."""

_MOST_NAMES = 8
"""That a note lists: about a line of them."""
_KINDS_IN_WORDS = {
    "real": "real: any number",
    "positive": "positive: never below zero",
    "count": "a count: a whole number from zero",
    "class": "a class",
    "angle": "an angle",
}


def load_data(
    selection: Selection, *, with_source: bool, model: Schema | None = None, classes: bool = False
) -> Task | Recording:
    """`model` is a stored prior's or head's schema, which fills in what the selection leaves out.

    With `classes`, a one-dimensional target holds classes, and is no table.
    """
    names_source = bool(model and model.is_table and model.source)
    if not names_source and (task := _built_in_task(selection, model)):
        return task
    roles = ["source", "target"] if with_source else ["target"]
    is_in_memory = selection.data is None and all(getattr(selection, r) is not None for r in roles)
    if is_in_memory or is_array_file(selection.data):
        return _of_arrays(selection, roles, model, classes)
    if with_source:
        if selection.data is None and selection.target is None:
            raise TebError(
                f"This needs your data, and {option('source')} for what may inform the target."
            )
        if selection.data is None or not names_source:
            require_source(selection.source)
    return read_table(selection, model if model and model.is_table else None)


def read_table(
    selection: Selection, model: Schema | None = None, informing: Collection[str] = INFORMING
) -> Recording:
    """With `data`, the roles name its columns. Without, they are the arrays themselves.

    `informing` has the roles whose columns may serve as sources.
    """
    if selection.data is None or is_array_file(selection.data):
        roles = [r for r in ROLES if getattr(selection, r) is not None or r == "target"]
        return _table_of(clips_of(selection, roles), Description(selection, informing=informing))
    with sources_of(selection.data) as sources:  # These can be read twice, even from a pipe.
        selection = with_columns_named(selection, sources[0], model)
        require_target(selection.target)
        named = {role: getattr(selection, role) for role in (*ROLES, "categorical")}
        columns = {role: _plain(refs) for role, refs in named.items() if refs is not None}
        description = Description(selection, model, informing)
        recording = read_recording(
            sources, options=selection.table, clean=description.before_grid, **columns
        )
    return description.finished(recording)


def _table_of(clips: Clips, description: Description) -> Recording:
    if any(getattr(values, "ndim", 0) > 2 for values in clips.arrays.values()):
        raise TebError("A table's streams have at most two axes. Only `fit` takes frames too.")
    require_target(clips.arrays.get("target"))
    description.selection.refuse_table_options("is for a table with named columns.")
    recording = from_arrays(**clips.arrays, series=clips.labels, clean=description.before_grid)
    return description.finished(recording)


def clips_of(selection: Selection, roles: Sequence[str], target: Signal | None = None) -> Clips:
    """The arrays of some roles, from NumPy files or as the caller passed them."""
    streams = {role: getattr(selection, role) for role in roles}
    if selection.data is None:
        return Clips.in_memory(streams, selection.table.clips, target)
    return read_clips(selection.data, streams, selection.table.clips, target)


def require_target(target: object) -> None:
    if target is None:
        raise TebError(f"Say which column to forecast, with {option('target')}.")


def header_of(source: Source, selection: Selection, model: Schema | None) -> RawTable:
    """The table's column names. Its notes are held back, since reading it will repeat them."""
    default = model.target.names if model else ()
    # A name that must be there helps to tell the header from a title.
    wanted = listed(_plain(selection.target)) or default
    with holding_notes(), open_table(source, selection.table, wanted) as table:
        return table


def with_columns_named(selection: Selection, first: Source, model: Schema | None) -> Selection:
    """With names for the positions in `kinds` and `ahead`, and with what a `model` fills in."""
    header = cache(partial(header_of, first, selection, model))

    def names(ref: str) -> list[str]:
        if not any(map(is_position, items_of(ref))):
            return [ref]
        items = map(str, header().split(ref))
        return [header().names[header().index(i)] if is_position(i) else i for i in items]

    kinds = {name: kind for ref, kind in selection.kinds.items() for name in names(ref)}
    ahead = tuple(name for ref in selection.ahead for name in names(ref))
    selection = replace(selection, kinds=kinds, ahead=ahead)
    return with_options_of(model, selection, header) if model else selection


def note_kinds(layout: Layout) -> None:
    """Say each target's kind or bounds, and which other columns are angles."""
    for role, signal in layout.signals.items():
        plain = [column for column in signal.columns if not column.range]
        for kind in dict.fromkeys(column.kind for column in plain):
            names = [column.name for column in plain if column.kind == kind]
            if role == "target" or kind == "angle":
                listed_names = listing(names, _MOST_NAMES)
                note(f"Taking the {role} {listed_names} as {_KINDS_IN_WORDS[kind]}.")
    for column in layout.target.columns:
        if column.range:
            _note_bounds(column)


def _note_bounds(column: Column) -> None:
    ends = zip(("below", "above"), column.bounds, strict=True)
    limits = " or ".join(f"{side} {bound:.10g}" for side, bound in ends if np.isfinite(bound))
    note(
        f"Taking the target {column.name!r} as a number that never goes {limits}. "
        f"If it can, pass {option('kind', f'{column.name}=real')}."
    )


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _built_in_task(selection: Selection, prior: Schema | None) -> Task | None:
    name = selection.data
    if name is None and selection.target is None and prior:
        name = prior.task
    if not isinstance(name, str):
        return None
    # A bare word that is no file is taken for a mistyped task, so that the error lists the tasks.
    is_path = Path(name).suffix or Path(name).exists() or "*" in name
    is_bare_word = selection.target is None and not is_path
    if name not in TASKS and not (is_bare_word and name != "-"):
        return None
    task = SyntheticSeries() if name == SYNTHETIC else get_task(name)
    reason = "is for your own data; a built-in task sets that itself."
    refuse(reason, {role: getattr(selection, role) for role in ("source", "target")})
    refuse(reason, {"clips": selection.table.clips})
    selection.refuse_column_options(reason)
    return task


def _of_arrays(
    selection: Selection, roles: list[str], prior: Schema | None, classes: bool
) -> Recording:
    """Frames, or a table. The arrays are loaded once, and their axes tell which."""
    known = prior.target if prior and not prior.is_table else None
    clips = clips_of(selection, roles if selection.given is None else [*roles, "given"], known)
    axes = getattr(clips.arrays["target"], "ndim", 0)
    if not (axes > 2 or (axes and (classes or known))):
        return _table_of(clips, Description(selection))
    selection.refuse_column_options("is for tables, not for frames.")
    layout = None
    # A head's data need not show every class that its prior knows.
    if prior and any(column.classes for column in prior.target.columns):
        layout = Layout(target=prior.target, dtype="float32")
    return clips.marked_in(as_frames(clips.arrays, layout))
