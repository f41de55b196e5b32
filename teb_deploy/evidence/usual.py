"""What healthy columns do, whatever the model: their range, and their blank and frozen runs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from teb_deploy.answers.alarms.columns import watched_values
from teb_deploy.answers.alarms.values import FEWEST_BLANK_ROWS, SMOOTHING
from teb_deploy.data.dynamics import correlation_time
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import FOLDS
from teb_deploy.schema import Column, Schema, Signal, Thresholds, UsualRange, UsualRanges

_ROUTINE_GAPS = 5
"""A gap as long as this many healthy ones is routine, as a night or a holiday is."""
_FEWEST_CHANGES = 10
"""A column that changed less often than this, such as a set point, may stay as it is for ever."""
_FEWEST_SPELLS = 3
"""A spell or two at zero may have been a dead sensor."""
_ROWS_FOR_SPELLS = 500
"""With this many rows, the longest spell is taken to be twice the longest that was seen."""
_FEWEST_FROZEN_ROWS = 6
"""A fine sensor may still repeat itself by chance, but not five times."""

_FEWEST_RETURNS = 20
"""Correlation times in the record. Fewer do not show that a column comes back to its level: of
simulated random walks, 99% held fewer than 16."""
_FEWEST_ROWS = 100
"""With fewer, a running mean has only a handful of independent values."""
_TREND_BLOCKS, _TREND_CORRELATION = 10, 0.9
"""The ranks of ten block means follow time this closely by chance about once in a thousand."""
_FEWEST_SHARING = 5
"""A few columns do not get all of the chance of a false alarm, since they are watched for years."""
_RANGE_HEADROOM = 1.5
"""For heavier tails, a bound is at least this many times as far out as the healthy extreme."""
_MOST_BETWEEN_SERIES = 0.5
"""Series share a range if their means explain less than this share of the variance."""


class _Margin(NamedTuple):
    """How far beyond its healthy values a running mean may go."""

    chance: float
    """That an independent normal running mean of any column passes one of its bounds."""
    allows_wander: bool
    """Whether a slow wander under a column's noise makes the record count for few values."""
    least_shift: float
    """In deviations of the values. Real processes drift more than a short record shows."""


_OF_A_SOURCE = _Margin(chance=1e-4, allows_wander=True, least_shift=2.0)
"""A wide one, since a season that the rows lack is no fault."""
_OF_A_TARGET = _Margin(chance=1e-3, allows_wander=False, least_shift=1.0)
"""A forecast soon adapts to a lasting shift, and this is then the only sign of it. SKAB's faults,
which are small shifts, were in view when it was set."""


def with_usual_values(
    thresholds: Thresholds, schema: Schema, recording: Recording, *, is_linked: bool
) -> Thresholds:
    """`thresholds`, with the usual ranges and the limits of `no_data` that these rows show."""
    values = watched_values(schema, recording.values)
    values[~np.isfinite(values)] = np.nan
    by_series = {name: values[rows] for name, rows in recording.rows_by_series()}
    columns = [[own[:, at] for own in by_series.values()] for at in range(values.shape[1])]
    # A source without a link has no bearing on the target, wherever it goes.
    margins = [_OF_A_SOURCE if has and is_linked else None for has in _have_order(schema.source)]
    margins += [_OF_A_TARGET if has else None for has in _have_order(schema.target)]
    own_ranges = {
        name: _usual_ranges([by_series[name]], margins)
        for name in schema.known_series
        if name in by_series
    }
    # A model that scales each series by its name cannot know the size of a new one.
    shared = _usual_ranges([] if schema.known_series else [*by_series.values()], margins)
    watched = [each for signal in schema.signals.values() for each in signal.columns or [None]]
    resting = tuple(map(_resting_values, watched, columns))
    return replace(
        thresholds,
        usual_ranges=shared if own_ranges or thresholds.series_ranges or any(shared) else (),
        series_ranges=thresholds.series_ranges | own_ranges,
        blank_rows=tuple(map(_blank_limit, columns)),
        frozen_rows=tuple(map(_frozen_limit, columns, resting)),
        resting_values=resting if any(resting) else (),
    )


def _blank_limit(by_series: Sequence[Array]) -> int:
    """Twice a routine gap. An outage among the healthy rows is no reason to miss the next."""
    is_blank, lengths = _runs([np.isnan(column) for column in by_series])
    gaps = lengths[is_blank].tolist()
    routine = sorted(gaps)[-_ROUTINE_GAPS] if len(gaps) >= _ROUTINE_GAPS else 0
    return max(2 * routine + 1, FEWEST_BLANK_ROWS)


def _resting_values(column: Column | None, by_series: Sequence[Array]) -> tuple[float, ...]:
    """Zero and the extremes, if a column has often stayed there. A dry spell may be long."""
    values, lengths = _runs(by_series)
    if column is None or column.classes or column.kind == "angle" or np.isnan(values).all():
        return ()
    lowest, highest = np.nanmin(values).item(), np.nanmax(values).item()
    if column.kind == "class":  # A bit rests at 0 if it marks rare events.
        return (0.0,) if lengths[values == 0].sum() > 2 * lengths[values == 1].sum() else ()
    extremes = sorted({lowest, 0.0, highest})
    return tuple(each for each in extremes if (values[lengths > 1] == each).sum() >= _FEWEST_SPELLS)


def _frozen_limit(by_series: Sequence[Array], resting: tuple[float, ...]) -> int | None:
    """Twice the longest run: if repeats come by chance, that squares the longest run's chance.

    A column that holds its values has longer spells in store than a few rows show.
    """
    values, lengths = _runs(by_series)
    if (~np.isnan(values)).sum() - len(by_series) < _FEWEST_CHANGES:
        return None
    longest = lengths[~np.isnan(values) & ~np.isin(values, resting)].max(initial=1)
    unseen = (longest - 1) * _ROWS_FOR_SPELLS / lengths.sum()
    return max(2 * int(longest + unseen) + 1, _FEWEST_FROZEN_ROWS)


def _runs(by_series: Sequence[Array]) -> tuple[Array, Array]:
    """The value and the length of each stretch of equal values. None spans two series."""
    values, lengths = [], []
    for column in by_series:
        starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
        values.append(column[starts])
        lengths.append(np.diff(starts, append=len(column)))
    return np.concatenate(values), np.concatenate(lengths)


def _have_order(signal: Signal | None) -> list[bool]:
    """By column. Classes and angles have none, and so no range; a frame's mean has."""
    assert signal is not None
    columns = signal.columns
    return [each.kind not in ("class", "angle") and not each.classes for each in columns] or [True]


def _usual_ranges(by_series: Sequence[Array], margins: Sequence[_Margin | None]) -> UsualRanges:
    """From each series' (rows, columns). The columns that have a margin share its chance."""
    sharing = max(sum(map(bool, margins)), _FEWEST_SHARING)
    shared = (margin and margin._replace(chance=margin.chance / sharing) for margin in margins)
    return tuple(
        _usual_range([own[:, at] for own in by_series], margin) if margin else None
        for at, margin in enumerate(shared)
    )


def _usual_range(by_series: Sequence[Array], margin: _Margin) -> UsualRange | None:
    """None unless the rows show that the column keeps to a range."""
    by_series = [known for own in by_series if len(known := own[~np.isnan(own)])]
    if sum(map(len, by_series)) < _FEWEST_ROWS:
        return None
    values = np.concatenate(by_series)
    if not np.ptp(values) or _differ_in_size(by_series) or _is_drifting(values):
        return None
    means, deviation = _running_mean(values), float(values.std())
    # A running mean of white noise has the correlation time 2 / SMOOTHING − 1.
    memory = correlation_time(means)
    if not margin.allows_wander:
        memory = min(memory, 2 * correlation_time(values) + 2 / SMOOTHING - 1)
    # The rule must hold out of sample: the last fifth has to stay within the range of the rest.
    earlier, later = np.split(means, [len(means) - len(means) // FOLDS])
    floor, ceiling = _range_of(earlier, memory, deviation, margin).bounds
    holds = floor <= later.min() and later.max() <= ceiling
    return _range_of(means, memory, deviation, margin) if holds else None


def _differ_in_size(by_series: Sequence[Array]) -> bool:
    within = sum(own.var() * len(own) for own in by_series) / sum(map(len, by_series))
    return bool(within < (1 - _MOST_BETWEEN_SERIES) * np.concatenate(by_series).var())


def _is_drifting(values: Array) -> bool:
    """Whether it moves too slowly to show its range, or has a trend under its faster changes."""
    if len(values) < _FEWEST_RETURNS * correlation_time(values):
        return True
    block_means = [block.mean() for block in np.array_split(values, _TREND_BLOCKS)]
    in_rank_order = np.argsort(block_means)
    return bool(abs(np.corrcoef(in_rank_order, range(_TREND_BLOCKS))[0, 1]) > _TREND_CORRELATION)


def _running_mean(values: Array) -> Array:
    """As the monitor keeps it, starting from the mean."""
    from_the_mean = pd.Series(np.append(values.mean(), values))
    return from_the_mean.ewm(alpha=SMOOTHING, adjust=False).mean().to_numpy()[1:]


def _range_of(means: Array, memory: float, deviation: float, margin: _Margin) -> UsualRange:
    """Each bound lies beyond a normal prediction interval, the extreme, and the least shift."""
    independent = max(len(means) / memory, 3)
    deviations = -float(stdtrit(independent - 1, margin.chance)) * math.sqrt(1 + 1 / independent)
    centre, normal = float(np.median(means)), deviations * float(means.std())
    low, high = float(means.min()), float(means.max())
    below, above = (
        max(normal, margin.least_shift * deviation, _RANGE_HEADROOM * extreme) - extreme
        for extreme in (centre - low, high - centre)
    )
    return UsualRange(low, high, below, above)
