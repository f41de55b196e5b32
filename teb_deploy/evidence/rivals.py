"""The classical forecasts that a model is set beside: persistence, AR and ARX."""

from dataclasses import replace

import numpy as np
import pandas as pd

from teb_deploy.data.least_squares import least_squares
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import Windows, first_rows, later_values
from teb_deploy.schema import Calibration, LinearForecast, Schema

_ROWS_PER_INPUT = 12
"""With fewer, least squares overfits, and is no fair rival."""
_MOST_NUMBERS = 4_000_000
"""In a design. Least squares gains nothing from more rows than this allows."""
_MOST_WIDE_INPUTS = 600
"""Of a wide table. A model's file holds a weight, as text, for each of these and each target."""


def fit_rivals(
    recording: Recording, schema: Schema, rows: Array
) -> tuple[LinearForecast, LinearForecast]:
    """A table's AR and ARX, from the forecasts that are made on `rows`."""
    future = later_values(recording, rows, 1)[:, 0]
    affordable = len(rows) // (_ROWS_PER_INPUT * schema.width)
    if schema.is_wide:
        affordable = min(affordable, _MOST_WIDE_INPUTS // schema.width)
    lags = int(np.clip(affordable, 1, schema.recent or schema.history))
    filled = _filled(recording)
    complete = Windows.of(filled, lags, horizon=0)
    windows = complete.where(np.isin(complete.ends, rows[np.isfinite(future).all(1)]))
    if len(windows) < 2:  # The series are shorter than these lags, or no target is ever whole.
        windows = Windows(filled, 1, 0, rows)
    windows = windows.at_most(_MOST_NUMBERS // (lags * schema.width))
    design = _lagged(filled, windows.ends, windows.history)
    future = np.nan_to_num(later_values(filled, windows.ends, 1)[:, 0])

    def fitted() -> LinearForecast:
        weights, intercepts = least_squares(design.reshape(len(design), -1), future)
        return LinearForecast(tuple(map(tuple, weights.tolist())), tuple(intercepts.tolist()))

    arx = fitted()
    design[..., : schema.signals["source"].width] = 0
    return fitted(), arx


def rival_forecasts(
    recording: Recording, calibration: Calibration, rows: Array
) -> dict[str, Array]:
    """By name, of the step after each of `rows`. A blank counts as the last value before it."""
    filled = _filled(recording) if recording.layout.is_table else recording
    forecasts = {"persistence": filled.values["target"][rows]}
    for name, fit in {"ar": calibration.ar, "arx": calibration.arx}.items():
        if fit:
            weights = np.array(fit.weights)
            lags, size = len(weights) // recording.layout.width, _MOST_NUMBERS // len(weights)
            parts = (
                _lagged(filled, rows[at : at + size], lags) for at in range(0, len(rows), size)
            )
            moves = np.concatenate([part.reshape(len(part), -1) @ weights for part in parts])
            forecasts[name] = moves + fit.intercept
    return forecasts


def _filled(recording: Recording) -> Recording:
    stretch = np.cumsum(recording.breaks)

    def carried(values: Array) -> Array:
        if np.isfinite(values).all():
            return values
        return pd.DataFrame(values).groupby(stretch).ffill().bfill().to_numpy()

    values = {role: carried(recording.values[role]) for role in recording.layout.signals}
    return replace(recording, values=values)


def _lagged(recording: Recording, ends: Array, lags: int) -> Array:
    """(ends, lags, width), oldest step first, with each class as a column of its own.

    The first row of a stream stands for those before it.
    """
    first = first_rows(recording)[ends]
    rows, parts = np.maximum(ends[:, None] + np.arange(1 - lags, 1), first[:, None]), []
    for role, signal in recording.layout.signals.items():
        for index, column in enumerate(signal.columns):
            values = recording.values[role][rows, index, None]
            parts.append(values == np.arange(column.width) if column.classes else values)
    return np.concatenate(parts, -1, dtype=float)
