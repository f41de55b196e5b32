"""What callers pass to `run`, as rows with their breaks, and the way back to their own."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from teb_deploy.data.cleaning.absent import with_ahead
from teb_deploy.data.clips import Clips
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import TebError, option
from teb_deploy.runtime.extra_inputs import ExtraInputs, as_moments
from teb_deploy.runtime.inputs import as_recording
from teb_deploy.runtime.results import Step
from teb_deploy.runtime.series import Grouping, with_pauses
from teb_deploy.schema import Schema

Steps = TypeVar("Steps", bound=Step)


def as_rows(
    schema: Schema, source: Any, target: Any, given: Any, *, ahead: Any = None, time: Any = None
) -> tuple[Recording, Array | None]:
    """The checked rows, and for a long table the index of each of its own among those that came.

    The reader sorts such a table by series. The index is −1 for a blank row, which it drops.
    """
    rows, places = _recording(schema, source, target, given), None
    is_table = target is None and not isinstance(source, Recording)
    count = len(source) if is_table else len(rows)

    if time is not None and rows.time is not None:
        raise TebError("These rows have times of their own.", f"Leave out {option('time')}.")

    def in_order_of_rows(values: Array) -> Array:
        return values[rows.place] if is_table else values

    if is_table and rows.series is not None:
        places = np.full(count, -1)
        assert rows.place is not None
        places[rows.place[rows.is_own()]] = np.arange(rows.own_count())
        # The reader marks where each series starts, but a stream may carry on there.
        grouping = Grouping(rows)
        rows = replace(rows, breaks=rows.breaks & ~grouping.ungrouped(grouping.is_first))
    if time is not None:
        times, offsets = map(in_order_of_rows, as_moments(time, (count,)))
        rows = replace(rows, time=times, utc_offset=offsets)
        rows = rows[rows.is_own()]  # These times tell of any pause, in place of a counter.
    if ahead is not None:
        rows = with_ahead(rows, in_order_of_rows(ExtraInputs(schema).ahead((count,), ahead)))
    return with_pauses(rows), places


def _recording(schema: Schema, source: Any, target: Any, given: Any) -> Recording:
    """Arrays with an axis before time, and lists of them, hold clips."""
    passed = {"source": source, "target": target, "given": given}
    clips = Clips.in_memory(passed, target=schema.target)
    return clips.marked_in(as_recording(schema, *map(clips.arrays.get, passed)))


def own_steps(steps: Steps, rows: Recording) -> Steps:
    """The steps of `rows`, less those of the absent ones."""
    return steps if rows.is_absent is None else steps.take(rows.is_own())
