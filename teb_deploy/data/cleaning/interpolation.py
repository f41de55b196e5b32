"""Undoing the interpolation of a source, which would otherwise show a model the future.

A value on a line between two samples depends on the later one. If the target drives the source,
that value then seems to predict the target.
"""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.readings import is_reading
from teb_deploy.data.cleaning.slow_columns import rows_to_hold
from teb_deploy.data.cleaning.straight_lines import Curve, filled_rows
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import option
from teb_deploy.schema import Column

INFORMING = ("source", "given")
"""The roles whose values go into a forecast of another column."""
EVERY_ROLE = (*INFORMING, "target")
"""For a command that also tries the target as a source."""

_SLOW_SHARE = 0.45
"""From this share of filled rows on, as with a sample on every other row, a column is slow."""


def without_interpolation(
    recording: Recording, missing_words: Container[str], roles: Container[str] = INFORMING
) -> Recording:
    """Give each column of these `roles` only what was known on each row, with a note.

    Filled gaps become blanks again. A column that is mostly filled holds its last sample, as any
    slow column does. One that is known ahead may rest on later values, and stays as it is.
    Rows that are to go on a grid need this first, since their means no longer lie on lines.
    """
    if not len(recording) or "none" in missing_words:
        return recording
    each_series = [rows for _, rows in recording.rows_by_series()]
    order = np.concatenate(each_series)
    stretches = np.cumsum(
        recording.breaks[order] | np.isin(order, [rows[0] for rows in each_series])
    )
    for role, signal in recording.layout.signals.items():
        for column in signal.columns:
            if role in roles and not (column.ahead or column.classes):
                recording = _with_known_values(recording, column, order, stretches)
    return recording


def _with_known_values(
    recording: Recording, column: Column, order: Array, stretches: Array
) -> Recording:
    """`order` lists the rows series after series, and `stretches` numbers their unbroken runs."""
    cells = recording.column(column.name)[order]
    is_own = np.ones(len(order), bool)
    if recording.layout.grid and not recording.readings and recording.time is not None:
        # Until the rows are on their grid, other columns' rows may lie between this one's.
        is_own = is_reading(recording, column.name)[order]
    curve = Curve(cells[is_own], breaks=np.diff(stretches[is_own], prepend=-1) != 0)
    if not (is_own.any() and (is_filled := filled_rows(curve)).any()):
        return recording

    if is_filled.sum() >= _SLOW_SHARE * np.sum(is_filled | curve.is_bent):
        samples = _samples(curve, is_filled)
        known, mend = _held(samples, curve), "replaced by the last sample"
        column = column if column.summed else replace(column, hold=rows_to_hold(samples))
    else:
        known, mend = _with_gaps(curve, is_filled), "taken as missing"
    note(
        f"Column {column.name!r} was interpolated: {is_filled.sum():,} rows lie on "
        f"straight lines to a later value, which gives the future away. They are {mend}. "
        f"If they are true values, pass {option('missing', 'none')}."
    )
    cells[is_own] = known
    if column.name in recording.carried:  # The rows between its readings repeat the last.
        cells = np.where(np.isnan(cells), np.nan, known[is_own.cumsum() - 1])
    return recording.with_column(column, cells[np.argsort(order)])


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
