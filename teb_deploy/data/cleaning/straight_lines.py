"""Telling a column whose gaps were filled with straight lines from one that truly has ramps."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from teb_deploy.data.recording import Array

_SLACK = 1.5
"""In units of the last digit. Rounding changes a straight line's step by up to one."""
_FLOAT32_ROUNDING = 2e-7
"""Relative to a value. Any column may have been through single precision."""
_MOST_DIGITS = 9
"""Rounding to more is lost in that of float32."""

_FEWEST_LINES = 10
_OVER_CHANCE = 4.0
"""Lines must be this many times as common as they would be by chance."""
_LENGTHS = (1, 2, 3, 4, 6)
"""In filled rows. Where rounding is coarse, short lines come by chance, and only long ones tell."""
_SHARP = 2.2
"""The usual bend at a line's end, over the column's slightest. A smooth curve has 1 or 2."""
_SLIGHTEST = 0.05
"""The quantile of the bends that stands for the slightest."""
_TWICE_ROUNDED = 1.5
"""In tolerances. Smaller bends may come from rounding a sensor's own steps, such as 1/16."""
_SLOPE_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)
"""The slopes at these five quantiles must differ, which rules out a machine with a few rates."""
_MOST_RAMPS = 0.15
"""The share of the lines that may lead from one plateau to another, as all of a set point's do."""

_FEWEST_EVEN_BENDS, _NEARLY_ALL = 30, 0.9
"""Of so many bends, nearly all do not keep to one spacing by chance."""


@dataclass(frozen=True)
class Curve:
    """One column, oldest first. What cannot be known on a row, as beside a blank, is NaN."""

    values: Array
    breaks: Array

    @cached_property
    def step_in(self) -> Array:
        return np.where(self.breaks, np.nan, np.diff(self.values, prepend=np.nan))

    @cached_property
    def step_out(self) -> Array:
        return np.append(self.step_in[1:], np.nan)

    @cached_property
    def bend(self) -> Array:
        return np.asarray(self.step_out - self.step_in)

    @cached_property
    def tolerance(self) -> Array:
        """For each row, the largest bend that the rounding of it and its neighbours explains."""
        unit = np.pad(_last_digit(self.values), 1)
        return np.asarray(_SLACK * np.fmax.reduce([unit[:-2], unit[1:-1], unit[2:]]))

    @cached_property
    def is_straight(self) -> Array:
        return np.asarray(abs(self.bend) <= self.tolerance)

    @cached_property
    def is_bent(self) -> Array:
        return np.asarray(abs(self.bend) > self.tolerance)


class _Lines(NamedTuple):
    """The rows at the two ends of each line that rises or falls."""

    first: Array
    last: Array
    is_ramp: Array
    """Whether it leads from one plateau to another."""

    @classmethod
    def through(cls, is_inside: Array, curve: Curve, shortest: int = 1) -> "_Lines":
        """One for each run of at least `shortest` rows of the mask, which lacks both ends."""
        edges = np.diff(is_inside.astype(int))
        first, last = np.flatnonzero(edges > 0), np.flatnonzero(edges < 0) + 1
        rise = abs(curve.values[last] - curve.values[first])
        # A ramp that starts or ends between two rows is one row away from its plateau.
        leaves = np.isin(first, last[rise == 0] + [[0], [1]])
        arrives = np.isin(last, first[rise == 0] - [[0], [1]])
        is_kept = (rise > curve.tolerance[first]) & (last - first > shortest)
        return cls(first[is_kept], last[is_kept], (leaves & arrives)[is_kept])

    def inner_rows(self, rows: int) -> Array:
        """A mask of the rows between the ends."""
        opened, closed = (np.bincount(each, minlength=rows) for each in (self.first + 1, self.last))
        return np.asarray(np.cumsum(opened - closed) > 0)


def filled_rows(curve: Curve) -> Array:
    """A mask of the rows that lie on lines drawn between measurements. Most columns have none."""
    is_between = _between_even_samples(curve)
    if is_between is not None and _join_measurements(_Lines.through(is_between, curve), curve):
        return is_between
    lines = _lines_beyond_chance(curve)
    if lines and _join_measurements(lines, curve) and _end_sharply(lines, curve):
        return lines.inner_rows(len(curve.values))
    return np.zeros(len(curve.values), bool)


def _between_even_samples(curve: Curve) -> Array | None:
    """If the curve bends only at even intervals, the rows between those.

    The spacing also gives away the samples at which the bend is lost in rounding.
    """
    spacings = np.diff(np.flatnonzero(curve.is_bent))
    if len(spacings) < _FEWEST_EVEN_BENDS:
        return None
    commonest = np.bincount(spacings).argmax()
    divisors = (each for each in range(commonest, 0, -1) if commonest % each == 0)
    spacing = next(each for each in divisors if np.mean(spacings % each == 0) >= _NEARLY_ALL)
    if spacing == 1:
        return None
    rows = np.arange(len(curve.values))
    last_bend = np.maximum.accumulate(np.where(curve.is_bent, rows, -1))
    last_bend[last_bend < 0] = curve.is_bent.argmax()
    is_between = curve.is_straight & ((rows - last_bend) % spacing > 0)
    drawn = np.interp(rows, rows[~is_between], curve.values[~is_between])
    is_on_line = (abs(drawn - curve.values) <= curve.tolerance)[is_between]
    return is_between if is_on_line.size and is_on_line.mean() >= _NEARLY_ALL else None


def _lines_beyond_chance(curve: Curve) -> _Lines | None:
    """The lines from that length on at which chance no longer explains their number."""
    # A row is straight where a step equals the last. It equals the last but one as often by chance.
    step_before = np.append(np.nan, curve.step_in[:-1])
    is_echo = (abs(curve.step_out - step_before) <= curve.tolerance) & (curve.step_out != 0)
    bends = max(curve.is_bent.sum(), 1)
    echoes = np.sum(is_echo & curve.is_bent)
    chance = (np.sqrt(echoes) + 1) ** 2 / bends  # The count may be two standard errors too low.
    for length in _LENGTHS:
        lines = _Lines.through(curve.is_straight, curve, length)
        if len(lines.first) > _OVER_CHANCE * bends * chance**length:
            return lines
    return None


def _join_measurements(lines: _Lines, curve: Curve) -> bool:
    """Whether the lines go up and down at any slope, unlike a counter's or a set point's."""
    first, last, is_ramp = lines
    if len(first) < _FEWEST_LINES:
        return False
    slopes = (curve.values[last] - curve.values[first]) / (last - first)
    typical = np.quantile(slopes, _SLOPE_LEVELS, method="nearest")
    precision = np.median(curve.tolerance[first] / (last - first)) / 2
    are_varied = typical[0] < 0 < typical[-1] and np.diff(typical).min() > precision
    return bool(are_varied and is_ramp.mean() <= _MOST_RAMPS)


def _end_sharply(lines: _Lines, curve: Curve) -> bool:
    """A smooth or coarsely rounded curve has straight stretches too, but leaves them gently."""
    at_ends = abs(curve.bend[np.append(lines.first, lines.last)])
    bends = abs(curve.bend[abs(curve.bend) > _TWICE_ROUNDED * curve.tolerance])
    return bool(len(bends) and np.mean(at_ends >= _SHARP * np.quantile(bends, _SLIGHTEST)) > 0.5)


def _last_digit(values: Array) -> Array:
    """Each value's unit of rounding, whether they were cut to decimals or to significant digits."""
    size = np.nan_to_num(abs(values))
    first_digit = 10.0 ** np.floor(np.log10(np.where(size > 0, size, np.finfo(np.float32).tiny)))
    by_decimals, by_digits = (_coarsest_unit(size, unit) for unit in (np.ones(1), first_digit))
    return np.maximum(np.maximum(by_decimals, by_digits), _FLOAT32_ROUNDING * size)


def _coarsest_unit(size: Array, unit: Array) -> Array:
    """The first of `unit`, a tenth of it, and so on, of which each size is a multiple; or 0."""
    for _ in range(_MOST_DIGITS):
        if (abs(size - unit * np.round(size / unit)) <= _FLOAT32_ROUNDING / 2 * size).all():
            return unit
        unit = unit / 10
    return np.zeros(1)
