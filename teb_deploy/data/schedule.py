"""The times of the day or week at which a target jumps, as it does when a shop opens.

A few sines and cosines cannot follow a jump. What they leave over would be credited to any source
that keeps the same hours.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from teb_deploy.data.cleaning.pauses import DAY, WEEK
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import is_in_last_fifth
from teb_deploy.schema import MAX_JUMPS, Cycle, Jump

_CLEAR = 5.0
"""In standard errors. Among thousands of slots, luck alone reaches about four."""
_FEW_TIMES = 6
"""Of the day: enough for a lunch hour and a short Saturday."""
_SHARP = 5.0
"""In usual steps of the smooth cycle beneath a jump."""
_LEAST_SHARE = 0.05
"""Of the largest jump. A day that is an exception to a jump leaves such a trace of it."""
_SHORTEST_SLOT = 60.0
"""In seconds. Schedules go by the minute."""
_POOLED_ROWS = 4
"""A slot's variance is drawn toward that of all the slots, as by this many rows."""
_WORKING_DAYS = np.array([1, 1, 0, 0, 1, 1, 1], bool)
"""Weeks are counted from 1970, which began on a Thursday."""


class _Slots(NamedTuple):
    """A target's mean step into each slot of a period. Both are (days, slots of a day)."""

    means: Array
    weights: Array
    """The inverse of each mean's variance. It is 0 for a slot without rows."""


def jumps_of(
    recording: Recording, times: Array, cycles: list[Cycle], role: str = "target"
) -> tuple[Jump, ...]:
    """Within the longest of `cycles`, which are a day and perhaps a week. `times` are the clock's.

    The last fifth of the rows has no say, since the forecasts are tested on it.
    """
    step, period = recording.layout.step_seconds or DAY, cycles[-1].seconds
    per_day = round(DAY / max(step, _SHORTEST_SLOT))
    width, shape = DAY / per_day, (round(period / DAY), per_day)
    is_step = ~recording.breaks & (abs(np.diff(times, prepend=np.nan) - step) < step / 2)
    rows = np.flatnonzero(is_step & ~is_in_last_fifth(recording))
    if not len(rows):
        return ()
    # A slot starts half a step before the time of a row, so that jitter cannot move a row out.
    start = (_usual_phase(times[rows], width) if step >= width else 0) - min(step, width) / 2
    slots = ((times[rows] - start) // width % np.prod(shape)).astype(int)
    phases = start + width * np.arange(np.prod(shape))
    rates = [number / cycle.seconds for cycle in cycles for number in cycle.harmonics]
    turns = 2 * np.pi * np.outer(phases, rates)
    waves = np.hstack([np.ones((len(phases), 1)), np.sin(turns), np.cos(turns)])

    jumps = []
    for column, steps in _steps_by_column(recording, rows, role):
        sizes = _jump_sizes(_by_slot(steps, slots, shape), waves)
        for at in np.flatnonzero(sizes):
            size = sizes[at] / np.abs(sizes).max()
            jumps.append(Jump(column, float(phases[at] % period), float(size)))
    return tuple(sorted(jumps, key=lambda jump: -abs(jump.size))[:MAX_JUMPS])


def _usual_phase(times: Array, width: float) -> float:
    """How far past a multiple of `width` the times tend to lie."""
    turns = np.exp(2j * np.pi * (times % width) / width)
    return round(float(np.angle(turns.mean()) * width / (2 * np.pi)), 3)


def _steps_by_column(recording: Recording, rows: Array, role: str) -> Iterator[tuple[int, Array]]:
    """The steps into `rows`, each in its series' usual size. Angles and names take no steps."""
    series = np.zeros(len(rows), int) if recording.series is None else recording.series[rows]
    for at, column in enumerate(recording.layout.signals[role].columns):
        if not column.turn and len(column.classes) <= 2:
            values = recording.values[role][:, at]
            steps = values[rows] - values[rows - 1]
            totals = np.bincount(series, np.nan_to_num(abs(steps)))
            usual = totals / np.bincount(series, np.isfinite(steps)).clip(min=1)
            yield at, steps / np.where(usual > 0, usual, np.nan)[series]


def _by_slot(steps: Array, slots: Array, shape: tuple[int, int]) -> _Slots:
    steps, slots = steps[np.isfinite(steps)], slots[np.isfinite(steps)]
    counts = np.bincount(slots, minlength=np.prod(shape))
    means = np.bincount(slots, steps, len(counts)) / counts.clip(min=1)
    squares = np.bincount(slots, (steps - means[slots]) ** 2, len(counts))
    freedom = (counts - 1).clip(min=0)
    # Where no slot has two rows, the steps' own size stands in for their scatter.
    pooled = (squares.sum() + 1) / (freedom.sum() + 1)
    variances = (squares + _POOLED_ROWS * pooled) / (freedom + _POOLED_ROWS)
    return _Slots(means.reshape(shape), (counts / variances).reshape(shape))


def _jump_sizes(slots: _Slots, waves: Array) -> Array:
    """For each slot, the part of its mean step that is a jump, or 0.

    Jumps are taken one at a time, each the clearest in what the waves and the earlier ones leave
    (orthogonal matching pursuit). One may stand for all days, or all working days, at its time.
    """
    days = len(slots.means)
    groups = [*np.eye(days, dtype=bool)]
    groups += [np.ones(days, bool), _WORKING_DAYS, ~_WORKING_DAYS] if days * DAY == WEEK else []
    members, roots = np.array(groups, float), np.sqrt(slots.weights.ravel())
    information = (members @ slots.weights).clip(min=np.finfo(float).tiny)
    jumps = np.zeros((len(waves), 0))
    while True:
        terms = np.hstack([waves, jumps])
        sizes = np.linalg.lstsq(terms * roots[:, None], slots.means.ravel() * roots)[0]
        left = slots.means - (terms @ sizes).reshape(slots.means.shape)
        clarity = abs(members @ (slots.weights * left)) / np.sqrt(information)
        if clarity.max() < _CLEAR or jumps.sum() >= MAX_JUMPS:
            break
        group, slot = np.unravel_index(clarity.argmax(), clarity.shape)
        jump = np.zeros(left.shape)
        jump[:, slot] = members[group]
        jumps = np.column_stack([jumps, jump.ravel()])
    of_waves, of_jumps = np.split(sizes, [waves.shape[1]])
    found, smooth = jumps @ of_jumps, (waves @ of_waves)[roots > 0]
    found[abs(found) < _LEAST_SHARE * abs(found).max()] = 0
    if found.reshape(days, -1).any(0).sum() > _FEW_TIMES:
        # Most of these are details of a curve, such as a city's demand. They drift, and the
        # target's own seasons follow them better.
        found[abs(found) < _SHARP * np.sqrt(np.mean(smooth**2))] = 0
    return np.asarray(found)
