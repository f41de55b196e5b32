"""Whether training rows need a grid, and where its intervals end."""

from dataclasses import dataclass, replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.kinds import with_angles_found
from teb_deploy.data.cleaning.pauses import (
    DAY,
    calendar_step,
    duration,
    resolution,
    seconds,
    usual_step,
)
from teb_deploy.data.cleaning.readings import is_reading
from teb_deploy.data.durations import rounded, spelled
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import TebError, option
from teb_deploy.schema import UNTIL_THE_NEXT, Column, Grid, Layout, whole_months

_FEWEST_READINGS = 5
"""Fewer show no rate."""
_SAME_RATE = 0.9
"""A column whose step is this share of an interval has about one reading in each."""
_BETWEEN_TICKS = 0.75
"""In steps. Two clocks are at most half a step apart, and the rows of one are a whole step."""
_LEAST_QUIET = 0.05
"""The share of an interval without readings that shows clocks to keep their phase."""
_OFTEN_LATEST = 0.25
"""If this share of monthly readings come at the latest moment seen, none is expected after it."""
_STEP_ERROR = 5.5
"""In median deviations over √pauses. This is about three standard errors of the median pause, so
an exact clock keeps its own step."""
_SHORTEST_MONTH = 28 * DAY


@dataclass(frozen=True)
class _Readings:
    """When one column was measured."""

    column: Column
    is_target: bool
    rows: Array
    pauses: Array
    """The seconds between consecutive readings of a series."""

    @property
    def step(self) -> float:
        has_rate = len(self.rows) >= _FEWEST_READINGS
        return (has_rate and usual_step(self.pauses)) or np.inf


def with_grid_chosen(rows: Recording, *, is_fixed: bool = False) -> Layout:
    """The layout of rows that stand series after series, with a grid if they need one.

    They do if the user asked for one or for a sum, if some columns are `carried` from one change
    to the next, or if the columns have clocks of their own. `is_fixed` keeps the layout's grid.
    """
    layout = rows.layout
    carried = {column.name for column in layout.columns} & rows.carried
    for column in layout.columns:
        if column.name in carried:
            layout = layout.with_column(replace(column, hold=UNTIL_THE_NEXT))
    is_asked_for = layout.grid or any(column.summed for column in layout.columns)
    if rows.time is None and is_asked_for:
        raise TebError(
            f"{option('every')} and {option('sum')} need dates, and these rows have none.",
            f"Name their column with {option('time')}.",
        )
    has_blanks = any(np.isnan(values).any() for values in rows.values.values())
    if rows.time is None or not (is_asked_for or carried or has_blanks):
        return layout
    readings = _readings(rows)
    targets = [each for each in readings if each.is_target]
    if layout.grid:
        grid = layout.grid if is_fixed else _on_clock_of(targets, rows, layout.grid.seconds)
    elif is_asked_for or carried:
        grid = _on_clock_of(targets, rows, _step_of_fastest(targets))
        note(f"The rows are put on a grid, as with {option('every', spelled(grid.seconds))}.")
    elif _have_own_clocks(readings, rows):
        grid = _on_clock_of(readings, rows, _step_of_fastest(readings))
        note(
            f"The columns have clocks of their own, so the readings of every "
            f"{duration(grid.seconds)} are paired, each at the end of its interval. "
            f"{option('every')} sets another interval."
        )
    else:
        return layout
    _check_held_targets(targets, grid)
    return with_angles_found(replace(rows, layout=replace(layout, grid=grid))).layout


def _readings(rows: Recording) -> list[_Readings]:
    assert rows.time is not None
    times, found = seconds(rows.time), []
    for role, signal in rows.layout.signals.items():
        for column in signal.columns:
            own = np.flatnonzero(is_reading(rows, column.name))
            pauses = np.diff(times[own]).round(6)
            if rows.series is not None:
                pauses = pauses[np.diff(rows.series[own]) == 0]
            found.append(_Readings(column, role == "target", own, pauses))
    return found


def _step_of_fastest(readings: list[_Readings]) -> float:
    fastest = min(readings, key=lambda each: each.step)
    if fastest.step == np.inf:
        raise TebError(
            f"Column {readings[0].column.name!r} has too few values to show its rate.",
            f"Give more rows, or set the rate with {option('every')}.",
        )
    # A total has no row where it was zero, so the pauses between its rows are not its rate.
    if fastest.column.summed and (tick := resolution(fastest.pauses)):
        return rounded(tick)
    if months := calendar_step(fastest.pauses):
        return months
    deviation = np.median(abs(fastest.pauses - fastest.step))
    return rounded(fastest.step, error=_STEP_ERROR * deviation / np.sqrt(len(fastest.pauses)))


def _have_own_clocks(readings: list[_Readings], rows: Recording) -> bool:
    """Whether most readings of some column fall between those of the fastest.

    Rows that are all blank count too, since they hold the readings of columns that are not in use.
    """
    assert rows.time is not None
    fastest = min(readings, key=lambda each: each.step)
    if fastest.step == np.inf:
        return False
    pauses = abs(np.diff(seconds(rows.time), prepend=np.nan, append=np.nan))
    is_between = np.fmin(pauses[:-1], pauses[1:]) < _BETWEEN_TICKS * fastest.step
    is_between[fastest.rows] = False
    if (is_between & rows.is_blank()).sum() > len(fastest.rows) / 2:
        return True
    return any(is_between[each.rows].mean() > 0.5 for each in readings if each.step < np.inf)


def _on_clock_of(readings: list[_Readings], rows: Recording, every: float) -> Grid:
    """Intervals end just after these readings, if they come at most once in each, and punctually.

    Otherwise they are counted from midnight on the rows' own clock.
    """
    assert rows.time is not None
    assert rows.utc_offset is not None
    own = np.concatenate([each.rows for each in readings])
    is_once_in_each = len(own) and all(each.step >= _SAME_RATE * every for each in readings)
    if is_once_in_each and whole_months(every):
        if grid := _on_days_of(rows.time[own], every):
            return grid
    elif is_once_in_each:
        micros = rows.time[own].astype("M8[us]").view(np.int64)
        phases, counts = np.unique(micros % round(every * 1e6) / 1e6, return_counts=True)
        quiet = np.diff(phases, append=phases[0] + every)
        last = int(quiet.argmax())
        if quiet[last] >= _LEAST_QUIET * every:
            # Clocks that jitter will later come a little after the latest reading seen so far.
            is_exact = 2 * counts[last] >= min(len(each.rows) for each in readings)
            margin = 0 if is_exact else min(quiet[last] / 2, every - quiet[last])
            return Grid(every, round(float(phases[last] + margin) % every, 6))
    offsets = rows.utc_offset[np.isfinite(rows.utc_offset)]
    midnight = float(0 - offsets[0]) if len(offsets) else 0.0
    return Grid(every, midnight if whole_months(every) else midnight % every)


def _on_days_of(times: Array, every: float) -> Grid | None:
    """A grid of months that ends at the latest of these times, if they keep to a part of the month.

    The 20th has a fixed distance from the start of its own month, and a month's last day from the
    start of the next. So both are tried, and the one that the times keep to better is taken.
    """
    own_month = times.astype("M8[M]")
    nearest_month = (times + np.timedelta64(15, "D")).astype("M8[M]")
    months = min(own_month, nearest_month, key=lambda starts: np.ptp(times - starts))
    since_start = seconds(times) - seconds(months)
    places = np.unique(months.view(np.int64) % whole_months(every))
    latest, spread = float(since_start.max()), float(np.ptp(since_start))
    if len(places) > 1 or spread >= _SHORTEST_MONTH:
        return None
    # A day that varies, as the first working day does, may come later than it has so far.
    is_exact = np.mean(since_start == latest) >= _OFTEN_LATEST
    margin = 0 if is_exact else min(spread, (_SHORTEST_MONTH - spread) / 2)
    return Grid(every, round(latest + margin, 6), int(places[0]))


def _check_held_targets(targets: list[_Readings], grid: Grid) -> None:
    """A target that is logged on change does keep its value. One that is merely slow does not."""
    for each in targets:
        if each.column.hold and grid.seconds < _SAME_RATE * each.step < np.inf:
            is_punctual = abs(each.pauses - each.step) < (1 - _SAME_RATE) * each.step
            if is_punctual.mean() > _SAME_RATE:
                step = calendar_step(each.pauses) or each.step
                raise TebError(
                    f"The target {each.column.name!r} is measured every {duration(step)}, so "
                    "values held in between would pass for perfect forecasts.",
                    f"Pass {option('every', spelled(rounded(step)))}.",
                )
