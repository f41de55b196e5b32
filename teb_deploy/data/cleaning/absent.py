"""The rows that a pause leaves out. A few are put back as blank rows; more are a break.

Readers, `run` and every monitored stream come here, so that all of them see the same rows.
"""

import math
from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.pauses import seconds
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import option
from teb_deploy.schema import Layout, RoutinePause

_MANY_ABSENT = 0.02
"""A smaller share of the rows would hardly move the target's mean, whatever they stood for."""
_NEAR_ZERO = 3
"""In standard deviations. An amount that comes this near to zero ought to have zeros too."""
_NO_OUTAGE = 0.2
"""Measurements, unlike counts, are taken for amounts only if this share of the rows is absent."""


def with_absent_rows(rows: Recording, pauses: Array, untimed: Array | None = None) -> Recording:
    """`rows`, with blank ones in each short pause, and a break after any other that is no step.

    `pauses` has the seconds before each row, or NaN. `untimed` has how many rows without a time
    lie within each pause: they stand for as many of the absent ones.
    """
    layout, ends = rows.layout, None if rows.time is None else seconds(rows.time)
    is_interrupted = layout.interrupts(pauses, ends) & ~rows.breaks
    if not is_interrupted.any():
        return rows
    breaks, earlier = rows.breaks.copy(), {}
    for row in np.flatnonzero(is_interrupted).tolist():
        end = None if ends is None else float(ends[row])
        found = _absent_in(layout, float(pauses[row]), end, 0 if untimed is None else untimed[row])
        if found is None:
            breaks[row] = True
        elif found:
            earlier[row] = found
    rows = replace(rows, breaks=breaks)
    return _inserted(rows, earlier) if earlier else rows


def note_dropped_zeros(rows: Recording) -> None:
    """A log of sales or faults has no row where there were none, which looks like a missing one."""
    if rows.is_absent is None or rows.time is None or rows.is_absent.mean() < _MANY_ABSENT:
        return
    for column, values in zip(rows.layout.target.columns, rows.values["target"].T, strict=True):
        present = values[~np.isnan(values)]
        if column.classes or not len(present):
            continue
        lacks_zeros = 0 < present.min() < _NEAR_ZERO * present.std()
        if lacks_zeros and ((present % 1 == 0).all() or rows.is_absent.mean() > _NO_OUTAGE):
            note(
                f"{rows.is_absent.sum():,} of {len(rows):,} rows are absent, and count as missing. "
                f"If they stand for a zero in {column.name!r}, pass {option('sum', column.name)}."
            )


def with_ahead(rows: Recording, ahead: Array) -> Recording:
    """`rows` with these values ahead, of which those of the absent rows are worked out."""
    if rows.is_absent is not None:
        ahead = _ahead_with(np.flatnonzero(rows.is_absent[:-1]), rows, ahead)
    return replace(rows, values=rows.values | {"ahead": ahead})


def _absent_in(layout: Layout, pause: float, end: float | None, untimed: int) -> list[float] | None:
    """The seconds from each absent row to the pause's end, oldest first. None is for a break."""
    step, most = layout.step_seconds, layout.longest_blank + untimed
    if not (step and layout.longest_blank and 0 < pause <= (most + 2) * layout.longest_pause):
        return None
    if pause < layout.min_gap * step:
        return None
    # Rows were due at even steps from the pause's end back to a routine pause, and so on.
    routines = [] if end is None else _routines_within(layout, pause, end)
    edges = [0.0, *(edge for routine in routines for edge in routine), pause]
    due: list[float] = []
    for newest, oldest in zip(edges[::2], edges[1::2], strict=True):
        steps = math.floor((oldest - newest) / step + 0.5)
        if len(due) + steps - 1 > most:
            return None
        due += [newest + (oldest - newest) * at / max(steps, 1) for at in range(steps + 1)]
    # The first and the last of those are the rows that came.
    return due[1 : max(len(due) - 1 - untimed, 1)][::-1]


def _routines_within(layout: Layout, pause: float, end: float) -> list[tuple[float, float]]:
    """The nights and weekends in a pause, newest first, as seconds before its end."""
    step, found = layout.step_seconds or 0.0, list[tuple[float, float]]()
    scheduled = [routine for routine in layout.routine_pauses or () if routine.period]
    # A weekend comes first, so that the nights within it are not counted again.
    for routine in sorted(scheduled, key=lambda routine: -routine.usual):
        for near in _ends_of(routine, pause, end, step):
            far = near + routine.usual
            if all(far <= newest or oldest <= near for newest, oldest in found):
                found.append((near, far))
    return sorted(found)


def _ends_of(routine: RoutinePause, pause: float, end: float, step: float) -> list[float]:
    """Each time that `routine` ended within a pause, as seconds before the end of that."""
    usual_end = routine.earliest_end + routine.leeway / 2
    latest = (end - routine.earliest_end) // routine.period * routine.period + usual_end
    ends, room = [], pause - routine.usual
    for cycles in range(int(pause // routine.period) + 2):
        # It ends on a row's time, and as near to its usual end as the pause has room for.
        near = round((end - latest + cycles * routine.period) / step) * step
        near = max(min(near, room), 0.0)
        if room > -step / 2 and routine.covers(routine.usual, end - near):
            ends.append(near)
    return ends


def _inserted(rows: Recording, earlier: dict[int, list[float]]) -> Recording:
    """With a blank row before each of the rows in `earlier`, for each of its seconds."""
    copies = np.ones(len(rows), int)
    copies[list(earlier)] += [len(each) for each in earlier.values()]
    is_new = np.ones(copies.sum(), bool)
    is_new[copies.cumsum() - 1] = False
    # Each starts as a copy of the row after the pause, and so belongs to that row's series.
    rows = rows[np.arange(len(rows)).repeat(copies)]
    for role in rows.layout.signals:
        rows.values[role][is_new] = np.nan
    if rows.finer_target is not None:
        rows.finer_target[is_new] = np.nan
    if rows.time is not None:
        before = np.concatenate(list(earlier.values()))
        rows.time[is_new] -= np.round(before * 1e6).astype("timedelta64[us]")
        rows.values.pop("time", None)  # It is made again from the times.
    if "ahead" in rows.values:
        rows.values["ahead"] = _ahead_with(np.flatnonzero(is_new), rows, rows.values["ahead"])
    return replace(rows, is_absent=is_new | ~rows.is_own())


def _ahead_with(absent: Array, rows: Recording, ahead: Array) -> Array:
    """`ahead`, where each of the `absent` rows has the values that the row after it shows."""
    now = np.column_stack([rows.values[role][:, at] for role, at in rows.layout.ahead_columns])
    ahead = ahead.astype(float)
    ahead[absent, 0] = now[absent + 1]
    for lead in range(1, ahead.shape[1]):
        ahead[absent, lead] = ahead[absent + 1, lead - 1]
    return ahead
