"""What a column's own values show: that it is dead, or that it has left its usual range."""

from typing import Any, NamedTuple

import numpy as np

from teb_deploy.answers.alarms.columns import blank_marker, is_among, watched_names
from teb_deploy.answers.alarms.state import AlarmState
from teb_deploy.answers.flags import any_column
from teb_deploy.data.recording import Array
from teb_deploy.schema import Schema, Thresholds, UsualRange

FEWEST_BLANK_ROWS = 3
"""One or two lost samples are a nuisance, and no outage."""
SMOOTHING = 0.1
"""The newest row's weight in a running mean, which so averages over about twenty rows."""
_ROUNDING = 2.0**-44
"""Of a frame's mean: a state keeps 48 bits of it, and engines add a frame up in any order."""


class DeadColumns:
    def __init__(self, schema: Schema, thresholds: Thresholds) -> None:
        self._blank, self._resting = blank_marker(schema), thresholds.resting_values
        self._are_frames = not schema.is_table
        self._blank_rows = np.array(thresholds.blank_rows, float)
        self._most_repeats = max(filter(None, (*thresholds.blank_rows, *thresholds.frozen_rows, 2)))
        # A new value is never frozen, and a column without a limit never is.
        limits = (
            max(rows, 2) if rows else self._most_repeats + 1 for rows in thresholds.frozen_rows
        )
        self._frozen_rows = np.fromiter(limits, float)

    def rests_on_a_guess(self, state: AlarmState) -> Array:
        """Whether the last row had a stray blank or an outage, which a table's model fills in.

        A miss may then be the guess's fault. The later rows of a routine gap still count, or a
        table whose columns come at several rates could never raise an alarm.
        """
        is_no_routine = (state.repeats < FEWEST_BLANK_ROWS) | (state.repeats >= self._blank_rows)
        return any_column((state.last_values == self._blank) & is_no_routine)

    def follow(
        self, state: AlarmState, values: Array, is_present: Array
    ) -> tuple[AlarmState, Array]:
        """The next state, and which columns are dead."""
        values = np.where(is_present, values, self._blank)
        is_repeat = values == state.last_values
        if self._are_frames:
            is_repeat = abs(values - state.last_values) <= _ROUNDING * abs(values)
        repeats = np.where(is_repeat, state.repeats + 1, 1)
        repeats = repeats.clip(max=self._most_repeats)
        is_dead = repeats >= np.where(is_present, self._frozen_rows, self._blank_rows)
        if any(self._resting):
            is_dead = is_dead & ~is_among(values, self._resting)
        return state._replace(last_values=values, repeats=repeats), is_dead


class _RangeLevels(NamedTuple):
    """The numbers with which a `UsualRange` is followed. A column without one has zeros."""

    is_followed: Any = 0
    middle: Any = 0
    """Where the running mean starts."""
    least: Any = 0
    most: Any = 0
    """Values are clipped to these, so that one wild row cannot carry the mean outside."""
    floor: Any = 0
    ceiling: Any = 0
    """A mean beyond these raises the alarm."""
    low_return: Any = 0
    high_return: Any = 0
    """One within these clears it."""
    per_unit_below: Any = 0
    per_unit_above: Any = 0
    """They turn a mean's offset from the middle into a distance that is 1 at either bound."""

    @classmethod
    def of(cls, usual: UsualRange) -> "_RangeLevels":
        floor, ceiling = usual.bounds
        middle, width = (usual.low + usual.high) / 2, ceiling - floor
        return cls(
            is_followed=1,
            middle=middle,
            least=floor - width,
            most=ceiling + width,
            floor=floor,
            ceiling=ceiling,
            low_return=usual.low - usual.below / 2,
            high_return=usual.high + usual.above / 2,
            per_unit_below=1 / (floor - middle) if floor < middle else 0,
            per_unit_above=1 / (ceiling - middle) if ceiling > middle else 0,
        )


class UsualRanges:
    def __init__(self, schema: Schema, thresholds: Thresholds) -> None:
        own = (thresholds.series_ranges.get(name) for name in schema.known_series)
        by_series = [thresholds.usual_ranges, *(each or thresholds.usual_ranges for each in own)]
        shape = len(by_series), len(_RangeLevels._fields), len(watched_names(schema))
        self._levels = np.zeros(shape)
        for series, ranges in enumerate(by_series):
            for column, usual in enumerate(ranges):
                self._levels[series, :, column] = _RangeLevels.of(usual) if usual else 0

    def follow(
        self, state: AlarmState, values: Array, is_present: Array, series: Array | None
    ) -> tuple[AlarmState, Array]:
        """The next state, and how far each mean has gone toward its bound."""
        usual = self._levels_of(series)
        means = np.where(state.running_means == 0, usual.middle, state.running_means)
        moved = means + SMOOTHING * (values.clip(usual.least, usual.most) - means)
        means = np.where(is_present, moved, means) * usual.is_followed

        was_outside = state.is_outside > 0
        is_under = means < np.where(was_outside, usual.low_return, usual.floor)
        is_over = means > np.where(was_outside, usual.high_return, usual.ceiling)
        offset = means - usual.middle
        distance = np.maximum(offset * usual.per_unit_below, offset * usual.per_unit_above)
        return state._replace(running_means=means, is_outside=is_under | is_over), distance

    def narrowest(self) -> Array:
        """By column, the least width between two bounds of any series, or 0 where it has none."""
        usual = _RangeLevels(*self._levels.swapaxes(0, 1))
        widths = np.where(usual.is_followed, usual.ceiling - usual.floor, np.inf).min(0)
        return np.where(np.isinf(widths), 0, widths)

    def _levels_of(self, series: Array | None) -> _RangeLevels:
        """Each level by column, and also by stream for a model that knows series."""
        if series is None:
            return _RangeLevels(*self._levels[0])
        count, levels, _ = self._levels.shape
        by_stream = (series == np.arange(float(count))) @ self._levels.reshape(count, -1)
        return _RangeLevels(*np.split(by_stream, levels, 1))
