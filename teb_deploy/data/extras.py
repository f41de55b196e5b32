"""The inputs that a model may take beside its streams, worked out from a recording's rows."""

from dataclasses import replace

import numpy as np

from teb_deploy.data.clock import Moments, clock_seconds
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import TebError
from teb_deploy.schema import Schema

EXTRAS = ("ahead", "time", "series")


def with_extras(recording: Recording, schema: Schema) -> Recording:
    """`recording`, whose values also hold each of `schema.extras` that they lacked, by row."""
    makers = {"ahead": _later_values, "time": _seconds, "series": _series_numbers}
    lacking = [name for name in schema.extras if name not in recording.values]
    made = {name: makers[name](recording, schema) for name in lacking}
    return replace(recording, values=recording.values | made)


def _later_values(recording: Recording, schema: Schema) -> Array:
    """(rows, horizon, columns). What lies past a break, or past the last row, is NaN."""
    columns = np.column_stack([recording.values[r][:, i] for r, i in schema.ahead_columns])
    stretch = np.cumsum(recording.breaks)
    ahead = np.full((len(recording), schema.horizon, columns.shape[1]), np.nan)
    for lead in range(1, schema.horizon + 1):
        unbroken = stretch[lead:] == stretch[:-lead]
        ahead[:-lead, lead - 1] = np.where(unbroken[:, None], columns[lead:], np.nan)
    return ahead


def _seconds(recording: Recording, schema: Schema) -> Array:
    """(rows, 1): seconds since 1970, on the clock that the calendar follows."""
    if recording.time is None:
        raise TebError("This model has a calendar, so its rows need dates. These have none.")
    return clock_seconds(schema.clock, Moments.of(recording))[:, None]


def _series_numbers(recording: Recording, schema: Schema) -> Array:
    """(rows, 1)."""
    if recording.series is None:
        return np.zeros((len(recording), 1))
    numbers = np.array([schema.series_number(name) for name in recording.series_names], float)
    return numbers[recording.series, None]
