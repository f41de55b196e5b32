"""Columns that are measured less often than the rest, and holding their last value."""

from dataclasses import replace

import numpy as np

from teb_deploy.data.cleaning.pauses import calendar_step, duration, seconds
from teb_deploy.data.durations import rounded, spelled
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import TebError, option

_FEWEST_VALUES = 5
_OFTEN_ZERO = 0.1
"""A level is hardly ever exactly zero for such a share of the time."""


def rows_to_hold(values: Array) -> int:
    """The blank rows that usually follow a value. Past those, a value is overdue, and missing."""
    spacings = np.diff(np.flatnonzero(~np.isnan(values)))
    if not len(spacings):
        return 0
    return int(spacings[spacings <= 1.5 * np.median(spacings)].max()) - 1


def check_one_rate(recording: Recording) -> None:
    """Refuse a column that is blank between any two of its values, as most would be guessed."""
    step = recording.layout.step_seconds if recording.time is not None else None
    for role, signal in reversed(recording.layout.signals.items()):
        for column, values in zip(signal.columns, recording.values[role].T, strict=True):
            spacings = np.diff(np.flatnonzero(~np.isnan(values)))
            if len(spacings) < _FEWEST_VALUES or np.mean(spacings == 1) > 0.1:
                continue
            rows = round(np.median(spacings))
            rates = f"{rows} rows"
            if step:
                every = _calendar_step_of(recording, ~np.isnan(values)) or rows * step
                row_step = _calendar_step_of(recording, recording.is_own()) or step
                rates = f"{duration(every)}, but the rows come every {duration(row_step)}"
            remedy = f"Pass {option('hold', column.name)} to carry its last value forward."
            if role == "target" and step:
                remedy = _advice_to_use_grid(recording, every)
            elif role == "target":
                remedy = "Keep only the rows in which the target has a value."
            raise TebError(f"Column {column.name!r} has a value only every {rates}.", remedy)


def _calendar_step_of(recording: Recording, rows: Array) -> float | None:
    assert recording.time is not None
    return calendar_step(np.diff(seconds(recording.time[rows])))


def _advice_to_use_grid(recording: Recording, every: float) -> str:
    """Columns that are often zero and never less, as rain is, are likely to be amounts."""
    amounts = [
        column.name
        for role, signal in recording.layout.signals.items()
        for column, values in zip(signal.columns, recording.values[role].T, strict=True)
        if role != "target" and not column.classes and not (values < 0).any()
        if (values == 0).sum() > _OFTEN_ZERO * np.isfinite(values).sum()
    ]
    advice = f"Pass {option('every', spelled(rounded(every)))} for the means of such intervals"
    if not amounts:
        return f"{advice}, and {option('sum')} for any column whose total matters."
    return f"{advice}, with {option('sum', ','.join(amounts))} for the total."


class Holder:
    """Fills the blanks of each column that has `hold`, through consecutive chunks of rows.

    Rows on a grid have been filled already.
    """

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], tuple[float, int]] = {}
        """By series and column: the last value, and the rows that have followed it."""

    def __call__(self, chunk: Recording) -> Recording:
        if chunk.layout.grid and chunk.time is not None:
            return chunk
        values = dict(chunk.values)
        for role, signal in chunk.layout.signals.items():
            for index, column in enumerate(signal.columns):
                if column.hold:
                    values[role] = values[role].copy()
                    cells = values[role][:, index]
                    for name, rows in chunk.rows_by_series():
                        key = name, column.name
                        cells[rows] = self._held(key, cells[rows], chunk.breaks[rows], column.hold)
        return replace(chunk, values=values)

    def _held(self, key: tuple[str, str], values: Array, breaks: Array, most: int) -> Array:
        carried, age = self._last.get(key, (np.nan, 0))
        values = np.concatenate([[carried], values])
        rows = np.concatenate([[-age], np.arange(1, len(values))])
        # A blank row after a break counts as a value, so that nothing is held across the break.
        fresh = ~np.isnan(values) | np.concatenate([[True], breaks])
        latest = np.maximum.accumulate(np.where(fresh, np.arange(len(values)), 0))
        held, ages = values[latest], rows - rows[latest]
        self._last[key] = float(held[-1]), int(ages[-1])
        return np.where(ages <= most, held, np.nan)[1:]
