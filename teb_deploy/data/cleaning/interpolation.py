"""Undoing the interpolation of a source, which would otherwise show a model the future.

A value on a line between two samples depends on the later one. If the target drives the source,
that value then seems to predict the target.
"""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.slow_columns import rows_to_hold
from teb_deploy.data.cleaning.straight_lines import Curve, filled_rows
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import option

_SLOW_SHARE = 0.45
"""From this share of filled rows on, as with a sample on every other row, a column is slow."""


def without_interpolation(recording: Recording, missing_words: Container[str]) -> Recording:
    """Give each source and given column only what was known on each row, with a note.

    Filled gaps become blanks again. A column that is mostly filled holds its last sample, as any
    slow column does. One that is known ahead may rest on later values, and stays as it is.
    """
    if not len(recording) or "none" in missing_words:
        return recording
    each_series = [rows for _, rows in recording.rows_by_series()]
    order = np.concatenate(each_series)
    breaks = recording.breaks[order] | np.isin(order, [rows[0] for rows in each_series])
    layout, values = recording.layout, dict(recording.values)
    for role, signal in recording.layout.signals.items():
        for at, column in enumerate(signal.columns):
            if role == "target" or column.ahead or column.classes:
                continue
            curve = Curve(values[role][order, at], breaks)
            if not (is_filled := filled_rows(curve)).any():
                continue
            if is_filled.sum() >= _SLOW_SHARE * np.sum(is_filled | curve.is_bent):
                samples = _samples(curve, is_filled)
                known, mend = _held(samples, curve), "replaced by the last sample"
                layout = layout.with_column(replace(column, hold=rows_to_hold(samples)))
            else:
                known, mend = _with_gaps(curve, is_filled), "taken as missing"
            note(
                f"Column {column.name!r} was interpolated: {is_filled.sum():,} rows lie on "
                f"straight lines to a later value, which gives the future away. They are {mend}. "
                f"If they are true values, pass {option('missing', 'none')}."
            )
            values[role] = values[role].copy()
            values[role][order, at] = known
    return replace(recording, layout=layout, values=values)


def _with_gaps(curve: Curve, is_filled: Array) -> Array:
    """The filled rows are blank, unless the gap began on a plateau, such as a dry spell.

    A gap that also ended on the plateau cannot be seen, so a blank would announce a change.
    """
    samples = np.where(is_filled, np.nan, curve.values)
    on_plateau = _held(np.where(is_filled, np.nan, curve.step_in == 0), curve) == 1
    return np.where(on_plateau, _held(samples, curve), samples)


def _samples(curve: Curve, is_filled: Array) -> Array:
    """Each sample on the first row on which it was known, and NaN on all other rows."""
    samples = np.where(is_filled, np.nan, curve.values)
    # A sample that was taken between two rows bends both the same way. The first row's value needs
    # that sample, and the second's needs the next one too. So the first is shown, a row late.
    way = np.where(curve.is_bent & ~is_filled, np.sign(curve.bend), 0)
    before = np.flatnonzero(way[:-1] * way[1:] > 0)
    samples[before] = np.nan
    samples[before + 1] = curve.values[before]
    return samples


def _held(samples: Array, curve: Curve) -> Array:
    """Nothing is held across a break, or through a row that was blank to begin with."""
    is_fresh = ~np.isnan(samples) | np.isnan(curve.values) | curve.breaks
    return np.asarray(samples[np.maximum.accumulate(np.where(is_fresh, range(len(samples)), 0))])
