"""Records whose rate changes, as when a logger goes from a row a day to one every five minutes.

A model forecasts at one rate. Slower rows leave rows out, and are dealt with as any pause is.
"""

from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.pauses import calendar_step, duration
from teb_deploy.data.durations import rounded, spelled
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import keep_rows
from teb_deploy.errors import option

_STRETCH = 30
"""So many longer or shorter pauses in a row are a rate, and no run of chance gaps."""
_ALIKE = 0.15
"""Pauses of one rate differ by less than this share, as February does from January."""
_STEADY = 0.6
"""The share of pauses that are so alike. Working days have 0.8."""
_OTHER_RATE = 1.5
"""A step this many times longer or shorter is nearer to another whole multiple."""


def at_one_rate(rows: Recording, pauses: Array) -> Recording:
    """Training rows, series after series, less the stretches at any but the commonest rate."""
    if not (pauses > 0).any():
        return rows
    step = float(np.quantile(pauses[pauses > 0], 0.5, method="lower"))
    is_kept, others = np.ones(len(rows), bool), set()
    is_slower, is_faster = pauses > _OTHER_RATE * step, (pauses > 0) & (pauses < step / _OTHER_RATE)
    for is_other in (is_slower, is_faster):
        for stretch in _stretches(is_other):
            if other := _steady_step(pauses[stretch]):
                is_kept[stretch] = False
                others.add(calendar_step(pauses[stretch]) or rounded(other))
    if not others or not _steady_step(pauses[is_kept]):
        return rows
    # The row that opens a series has no pause, and goes with the one after it.
    is_kept[:-1] &= ~np.isnan(pauses[:-1]) | is_kept[1:]
    # The row that ends a stretch at another rate is also the first at the common one.
    is_kept[:-1] |= is_kept[1:] & (pauses[1:] > 0) & ~(is_slower | is_faster)[1:]
    step = calendar_step(pauses[is_kept]) or step
    rates, slowest = " or ".join(map(duration, sorted(others))), max(rounded(step), *others)
    note(
        f"The rate changes: {is_kept.sum():,} rows come every {duration(step)}, and "
        f"{(~is_kept).sum():,} every {rates}. A model has one rate, so the latter are left out. "
        f"To use them all, pass {option('every', spelled(slowest))}."
    )
    if min(others) < step:
        rows = replace(rows, layout=replace(rows.layout, min_gap=1 / _OTHER_RATE))
    return _without_emptied_series(keep_rows(rows, is_kept))


def _without_emptied_series(rows: Recording) -> Recording:
    """A model must not claim to know a series of which it has seen no row."""
    if rows.series is None:
        return rows
    left, series = np.unique(rows.series, return_inverse=True)
    names = tuple(rows.series_names[index] for index in left)
    if emptied := sorted(set(rows.series_names) - set(names), key=rows.series_names.index):
        listed = ", ".join(map(repr, emptied))
        note(f"These series have no rows at that rate, and are left out: {listed}.")
    return replace(rows, series=series.astype(np.int32), series_names=names)


class RateWatch:
    """Says once if a stretch of a series comes at another rate than the model's.

    Faster rows would pass for steps, so from then on each of them is a break.
    """

    def __init__(self) -> None:
        self._run: dict[str, int] = {}
        """By series, how many of its latest pauses were at another rate."""
        self._has_told = False

    def __call__(self, chunk: Recording, pauses: Array) -> Recording:
        step = chunk.layout.step_seconds
        if not step or chunk.layout.routine_pauses is None or chunk.time is None:
            return chunk
        longest = step * max(chunk.layout.max_gap, _OTHER_RATE)
        is_faster = (pauses > 0) & (pauses < step / _OTHER_RATE)
        is_other = is_faster | (pauses > longest)
        if not (is_other.any() or self._run):
            return chunk
        is_settled = np.zeros(len(chunk), bool)
        for name, rows in chunk.rows_by_series():
            places, start = np.arange(len(rows)), -1 - self._run.pop(name, 0)
            runs = places - np.maximum.accumulate(np.where(is_other[rows], start, places))
            is_settled[rows] = runs >= _STRETCH
            if len(rows) and runs[-1]:
                self._run[name] = int(runs[-1])
        if is_settled.any() and not self._has_told:
            self._has_told = True
            note(
                f"The rate changes: some rows come every {duration(pauses[is_settled][0])}, but "
                f"the model forecasts only rows that come every {duration(step)}."
            )
        return replace(chunk, breaks=chunk.breaks | (is_settled & is_faster))


def _stretches(is_other: Array) -> list[slice]:
    """The long runs of a mask. A gap ends a run but not its rate, so near runs are joined."""
    edges = np.flatnonzero(np.diff(is_other, prepend=False, append=False)).reshape(-1, 2)
    stretches: list[slice] = []
    for start, end in edges[np.diff(edges)[:, 0] >= _STRETCH].tolist():
        if stretches and start - stretches[-1].stop < _STRETCH:
            start = stretches.pop().start
        stretches.append(slice(start, end))
    return stretches


def _steady_step(pauses: Array) -> float | None:
    """The median pause, if most are like it. Rows that come by chance have no rate to change."""
    forward = pauses[pauses > 0]
    median = float(np.quantile(forward, 0.5, method="lower"))
    return median if np.mean(abs(forward - median) < _ALIKE * median) > _STEADY else None
