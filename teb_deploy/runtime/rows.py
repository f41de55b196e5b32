"""What callers pass to `run`, as rows with their breaks, and the way back to their own."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from teb_deploy.data.cleaning.absent import with_ahead
from teb_deploy.data.cleaning.repeats import find_repeats
from teb_deploy.data.clips import Clips
from teb_deploy.data.grouping import Grouping, with_pauses
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import TebError, option
from teb_deploy.runtime.extra_inputs import ExtraInputs, as_moments
from teb_deploy.runtime.inputs import as_recording
from teb_deploy.runtime.results import Step
from teb_deploy.schema import Schema

Steps = TypeVar("Steps", bound=Step)


def as_rows(
    schema: Schema, source: Any, target: Any, given: Any, *, ahead: Any = None, time: Any = None
) -> tuple[Recording, Array | None]:
    """The checked rows, and for each row that came the index of its step among their own.

    The reader puts a table's rows in order. The index is −1 for a row that it drops, such as a
    blank one. There are no indices where the steps follow the rows as they came.
    """
    passed = {"source": source, "target": target, "given": given}
    if (table := _dated_table(schema, passed, has_time=time is not None)) is not None:
        source, target, given = table, None, None
    rows = _recording(schema, source, target, given)
    is_table = target is None and not isinstance(source, Recording)
    count = len(source) if is_table else len(rows)

    if time is not None and rows.time is not None:
        raise TebError("These rows have times of their own.", f"Leave out {option('time')}.")

    if is_table and rows.place is None and ahead is not None:
        raise TebError(
            f"These rows are pivoted or put on a grid, so {option('ahead')} cannot follow them.",
            "Leave it out, and the later rows give its values.",
        )

    def in_order_of_rows(values: Array) -> Array:
        return values[rows.place] if is_table else values

    places = np.arange(rows.own_count())
    if is_table and rows.place is not None:
        places = np.full(count, -1)
        places[rows.place[rows.is_own()]] = np.arange(rows.own_count())
    if is_table and rows.series is not None:
        # The reader marks where each series starts, but a stream may carry on there.
        grouping = Grouping(rows)
        rows = replace(rows, breaks=rows.breaks & ~grouping.ungrouped(grouping.is_first))
    if time is not None:
        times, offsets = map(in_order_of_rows, as_moments(time, (count,)))
        rows = replace(rows, time=times, utc_offset=offsets)
        rows = rows[rows.is_own()]  # These times tell of any pause, in place of a counter.
    if ahead is not None:
        rows = with_ahead(rows, in_order_of_rows(ExtraInputs(schema).ahead((count,), ahead)))
    if (is_repeat := find_repeats(rows)).any():
        places = np.where(places < 0, -1, _steps_of(rows, is_repeat)[places])
        rows = rows[~is_repeat]
    are_in_place = np.array_equal(places, np.arange(rows.own_count()))
    return with_pauses(rows), None if are_in_place else places


def _dated_table(schema: Schema, passed: dict[str, Any], *, has_time: bool) -> Any:
    """Series or DataFrames with dates as one table under the model's names, or else None."""
    is_pandas = any(hasattr(values, "iloc") for values in passed.values())
    if not (is_pandas and schema.is_table) or passed["target"] is None:
        return None
    import pandas as pd

    from teb_deploy.data.joining import on_shared_dates

    present = {role: values for role, values in passed.items() if values is not None}
    joined, dates = on_shared_dates(present)
    # Where nothing had to be joined, the caller's own times take the place of the index.
    if dates is None or (has_time and joined["target"] is passed["target"]):
        return None
    numbers = as_recording(schema, *map(joined.get, passed)).values
    cells = {}
    for role, signal in schema.signals.items():
        for column, values in zip(signal.columns, numbers[role].T, strict=True):
            if column.classes:
                indices = np.nan_to_num(values, nan=-1).astype(int)
                values = pd.Categorical.from_codes(indices, column.classes)
            cells[column.name] = values
    return pd.DataFrame(cells, index=dates)


def _steps_of(rows: Recording, is_repeat: Array) -> Array:
    """For each of the own rows, its step among those that are left. A repeat has its original's."""
    is_step = rows.is_own() & ~is_repeat
    grouping = Grouping(rows)
    steps = np.where(is_step, is_step.cumsum() - 1, -1)[grouping.order]
    originals = np.maximum.accumulate(np.arange(len(rows)) * (steps >= 0))
    return grouping.ungrouped(steps[originals])[rows.is_own()]


def _recording(schema: Schema, source: Any, target: Any, given: Any) -> Recording:
    """Arrays with an axis before time, and lists of them, hold clips."""
    passed = {"source": source, "target": target, "given": given}
    clips = Clips.in_memory(passed, target=schema.target)
    return clips.marked_in(as_recording(schema, *map(clips.arrays.get, passed)))


def own_steps(steps: Steps, rows: Recording) -> Steps:
    """The steps of `rows`, less those of the absent ones."""
    return steps if rows.is_absent is None else steps.take(rows.is_own())
