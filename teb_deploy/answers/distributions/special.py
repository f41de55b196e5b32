"""The special functions that ONNX lacks, from the operations that it has."""

import math

import numpy as np

from teb_deploy.data.recording import Array

# The exp-sinh rule for an integral from 0 to infinity (Takahasi and Mori, 1974).
_SPACING = 1 / 12
_GRID = np.arange(-3.3, 2.4, _SPACING)
_NODES = np.exp(np.pi / 2 * np.sinh(_GRID))
_WEIGHTS = _SPACING * np.pi / 2 * np.cosh(_GRID) * _NODES

_LEAST_SQUARED_LENGTH = 1e-24
"""It keeps the direction of a vector of length zero from being NaN."""
_NEWTON_STEPS = 3
"""Each cubes the error of a direction, which starts under 0.34 radians."""


def floor(x: Array) -> Array:
    nearest = np.rint(x)
    return nearest - (nearest > x)


def cos(radians: Array) -> Array:
    return np.sin(radians + math.pi / 2)


def polar(x: Array, y: Array) -> tuple[Array, Array]:
    """A vector's direction and length, by Newton's method."""
    length = np.sqrt((x * x + y * y).clip(min=_LEAST_SQUARED_LENGTH))
    cosine, sine = x / length, y / length
    angle = math.pi / 2 * np.where(sine < 0, cosine - 1, 1 - cosine)
    for _ in range(_NEWTON_STEPS):
        angle = angle + sine * cos(angle) - cosine * np.sin(angle)
    return angle, length


def log_gamma(x: Array) -> Array:
    """For positive `x`, within 4e-9. It steps up by Γ(x + 1) = x·Γ(x), for Stirling's series."""
    outer_pair = x * (x + 3)
    rising = outer_pair * (outer_pair + 2)  # This is x·(x + 1)·(x + 2)·(x + 3).
    large = x + 4
    # The series is summed as Stieltjes's continued fraction, which is more accurate.
    series = (1 / 12) / (large + (1 / 30) / (large + (53 / 210) / large))
    stirling = (x + 3.5) * np.log(large) - large + math.log(2 * math.pi) / 2 + series
    return stirling - np.log(rising)


def beta_tails(a: Array, b: Array, odds: Array, height: Array) -> tuple[Array, Array]:
    """The chances that a Beta(a, b) variable's odds lie below `odds`, and above.

    `height` is the density of its log-odds there, which has one peak. The tail that leads away from
    that is integrated, in the same few operations for any `a` and `b`, unlike a continued fraction.
    """
    rest = 1 / (1 + odds)
    share, total = odds * rest, a + b
    slope = a * rest - b * share
    is_below_peak = slope > 0
    length = 1 / (abs(slope) + np.sqrt(total * share * rest))
    # An upper tail is the lower tail of Beta(b, a).
    near = np.where(is_below_peak, a, b)[..., None]
    shrinking = np.where(is_below_peak, share, rest)[..., None]
    staying = np.where(is_below_peak, rest, share)[..., None]
    offsets = length[..., None] * -_NODES
    bend = np.log(staying + shrinking * np.exp(offsets))
    falloff = np.exp(near * offsets - total[..., None] * bend)
    outer = (height * length * (falloff * _WEIGHTS).sum(-1)).clip(max=1)
    inner = 1 - outer
    return np.where(is_below_peak, outer, inner), np.where(is_below_peak, inner, outer)
