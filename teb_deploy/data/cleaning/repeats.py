"""Messages that were delivered twice: rows with the time and the values of the one before."""

from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Array, Recording

_COARSE_CLOCK = 0.01
"""If this share of the rows repeat a time with other values, the clock is coarser than the
sampling, and two equal rows may well be two samples. A clock that is set back gives far fewer."""
_MOST_REDELIVERED = 0.25
"""A larger share of exact repeats is the way that the rows are made, and no accident."""


def with_repeats_judged(rows: Recording) -> Recording:
    """Training rows without their repeats, unless those are routine. The layout says which."""
    later, earlier = _pairs_at_one_time(rows)
    exact = int(_are_equal(rows, later, earlier).sum())
    is_routine = len(later) - exact > _COARSE_CLOCK * len(rows) or exact > _MOST_REDELIVERED * len(
        rows
    )
    return without_repeats(replace(rows, layout=replace(rows.layout, skips_repeats=not is_routine)))


def without_repeats(rows: Recording) -> Recording:
    """Less the repeats, with a note, if the layout skips them."""
    if not (is_repeat := find_repeats(rows)).any():
        return rows
    note(f"Rows that repeat the time and values before them are left out: {is_repeat.sum():,}.")
    return rows[~is_repeat]


def find_repeats(rows: Recording) -> Array:
    """A mask of the rows that repeat the one before them in their series, and are skipped."""
    is_repeat = np.zeros(len(rows), bool)
    if rows.layout.skips_repeats:
        later, earlier = _pairs_at_one_time(rows)
        is_repeat[later] = _are_equal(rows, later, earlier)
    return is_repeat


def _pairs_at_one_time(rows: Recording) -> tuple[Array, Array]:
    """The rows that have the time of the one before them in their series, and those before."""
    order = np.arange(len(rows)) if rows.series is None else np.argsort(rows.series, kind="stable")
    later, earlier = order[1:], order[:-1]
    if rows.time is None:
        return later[:0], earlier[:0]
    is_pair = (rows.time[later] == rows.time[earlier]) & ~rows.breaks[later]
    if rows.series is not None:
        is_pair &= rows.series[later] == rows.series[earlier]
    return later[is_pair], earlier[is_pair]


def _are_equal(rows: Recording, later: Array, earlier: Array) -> Array:
    are_equal = np.ones(len(later), bool)
    for role in rows.layout.signals:
        new, old = rows.values[role][later], rows.values[role][earlier]
        is_same = (new == old) | (np.isnan(new) & np.isnan(old))
        are_equal &= is_same.all(axis=tuple(range(1, is_same.ndim)))
    return are_equal
