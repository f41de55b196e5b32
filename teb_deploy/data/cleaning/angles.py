"""Telling an angle from a quantity that merely lies between 0 and 360."""

import math

import numpy as np

from teb_deploy.data.names import any_word
from teb_deploy.data.recording import Array

_TURNS = ((0.0, 2 * math.pi), (-math.pi, math.pi), (0.0, 360.0), (-180.0, 180.0))
_ROUNDING = 0.01
"""By how much a rounded angle may pass the end of its turn, as 3.142 does."""
_COMPASS_POINTS = 8
"""The coarsest angles that are recognised. Their values stop an eighth short of a full turn."""
_WRAPPED_STEPS = 0.65
"""Steps round the circle, over steps along the line. Uniform noise gives 0.71, and an angle that
often passes north gives far less."""
_FEWEST_CROSSINGS = 4
"""Fewer jumps from one end of the turn to the other could be a glitch and its way back."""
_ANGLE_NAME = any_word(
    "(w|wi?nd)?dir|(wind)?direction|m?wd|drct|windrichtung|heading|bearing|course|azimuth|yaw"
)


def turn_of(values: Array) -> tuple[float, float] | None:
    """The shortest usual turn that holds `values`."""
    low, high = values.min() + _ROUNDING, values.max() - _ROUNDING
    return next((turn for turn in _TURNS if turn[0] <= low and high <= turn[1]), None)


def is_angle(name: str, turn: tuple[float, float], before: Array, after: Array) -> bool:
    """Judged from the value `before` and `after` each step.

    An angle comes near both ends of its turn. Its name says so, or else its steps do.
    """
    length = turn[1] - turn[0]
    before, after = (before - turn[0]) / length, (after - turn[0]) / length  # now in turns
    # The very start does not count, since a machine at rest and a calm both read zero.
    is_moving = (before > 0) & (after > 0)
    levels = np.unique(after[after > 0])
    near = 1 / _COMPASS_POINTS + 1e-3
    if len(levels) < _COMPASS_POINTS - 1 or levels[0] > near or levels[-1] < 1 - near:
        return False
    if _ANGLE_NAME.search(name):
        return True
    steps = after - before
    often_crosses = _wrapped(steps).std() < _WRAPPED_STEPS * steps.std()
    return (often_crosses or _jumps_are_short_cuts(steps[is_moving])) and _crosses_smoothly(steps)


def _wrapped(steps: Array) -> Array:
    """The shorter way round."""
    return (steps + 0.5) % 1 - 0.5


def _jumps_are_short_cuts(steps: Array) -> bool:
    """Whether most jumps of over half a turn are of nearly a whole one.

    On a line, a step is the rarer the longer it is. This finds a wind that seldom passes north.
    """
    jumps = np.abs(steps[np.abs(steps) > 0.5])
    return len(jumps) >= _FEWEST_CROSSINGS and bool(np.median(jumps) > 0.75)


def _crosses_smoothly(steps: Array) -> bool:
    """Whether steps past the turn's end are like any others, unlike a switch between two levels."""
    sizes, crosses = np.abs(_wrapped(steps)), np.abs(steps) > 0.5
    if not crosses.any() or not sizes[~crosses].any():
        return False
    # A step passes a given point with a chance in proportion to its size.
    expected = np.average(sizes[~crosses], weights=sizes[~crosses])
    return bool(sizes[crosses].mean() < 2 * expected)
