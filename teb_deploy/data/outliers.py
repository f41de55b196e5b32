"""Sentinels and glitches, such as −999, of which one would ruin every least-squares fit."""

from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Array, Recording

_RANGES = 15
_FEWEST_LEVELS = 20


def without_wild_values(recording: Recording, known_rows: int | None = None) -> Recording:
    """Make a value missing, and say so, if it lies 15 usual ranges outside its column's.

    The usual range is that of the first `known_rows` rows.
    """
    values = dict(recording.values)
    for role, signal in recording.layout.signals.items():
        for index, column in enumerate(signal.columns):
            series = values[role][:, index]
            wild = np.flatnonzero(is_wild(series, series[:known_rows]))
            if len(wild):
                note(
                    f"Column {column.name!r} has {len(wild):,} value{'s' * (len(wild) > 1)} far "
                    f"outside its usual range, such as {series[wild[0]]:g} at step {wild[0]:,}: "
                    "taken as missing."
                )
                values[role] = values[role].copy()
                values[role][wild, index] = np.nan
    return replace(recording, values=values)


def is_wild(series: Array, known: Array) -> Array:
    """Where `series` lies far outside the usual range of `known`."""
    # Among distinct values, a frequent sentinel counts once, and so does a sparse column's zero.
    levels = np.unique(known[np.isfinite(known)])
    if len(levels) < _FEWEST_LEVELS:
        return np.zeros(len(series), bool)
    trim = max(len(levels) // 100, 2)
    low, high = levels[trim], levels[-1 - trim]
    return (series < low - _RANGES * (high - low)) | (series > high + _RANGES * (high - low))
