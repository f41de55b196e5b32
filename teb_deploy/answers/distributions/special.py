"""The special functions that ONNX lacks, from the operations that it has."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from teb_deploy.data.recording import Array

# The exp-sinh rule for an integral from 0 to infinity (Takahasi and Mori, 1974).
_SPACING = 1 / 12
_GRID = np.arange(-3.3, 2.4, _SPACING)
_NODES = np.exp(np.pi / 2 * np.sinh(_GRID))
_WEIGHTS = _SPACING * np.pi / 2 * np.cosh(_GRID) * _NODES

_FARTHEST_LOG_ODDS = 200.0
"""Above the point where a beta's tail starts. Nothing is left there, and the odds are finite."""

_KNEE = 3.0
"""exp(−κ)·I₀(κ) falls as 1/√κ. Over √t, it is nearly a polynomial in t = knee / (knee + κ)."""
_ASYMPTOTIC = 700.0
"""From here on, I₀ nears overflow, and three terms of its asymptotic series are right to 3e-10."""

_LEAST_SQUARED_LENGTH = 1e-24
"""It keeps the direction of a vector of length zero from being NaN."""
_NEWTON_STEPS = 3
"""Each cubes the error of a direction, which starts under 0.34 radians."""


def floor(x: Array) -> Array:
    """ONNX Runtime has none in float64."""
    nearest = np.rint(x)
    return nearest - (nearest > x)


def cos(radians: Array) -> Array:
    """ONNX Runtime has a sine in float64, but not every version has a cosine."""
    return np.sin(radians + math.pi / 2)


def polar(x: Array, y: Array) -> tuple[Array, Array]:
    """Direction and length. ONNX Runtime has no arctangent on a GPU, so this is Newton's method."""
    length = np.sqrt((x * x + y * y).clip(min=_LEAST_SQUARED_LENGTH))
    cosine, sine = x / length, y / length
    angle = math.pi / 2 * np.where(sine < 0, cosine - 1, 1 - cosine)
    for _ in range(_NEWTON_STEPS):
        angle = angle + sine * cos(angle) - cosine * np.sin(angle)
    return angle, length


def scaled_bessel(concentration: Array, degree: int) -> Array:
    """exp(−κ)·I₀(κ), from a polynomial of that `degree`."""
    t = _KNEE / (_KNEE + concentration)
    constant, *middle, highest = _bessel_terms(degree)
    total = t * highest
    for term in reversed(middle):
        total = (total + term) * t
    return (total + constant) * np.sqrt(t)


@cache
def _bessel_terms(degree: int) -> list[float]:
    def exact(t: Array) -> Array:
        concentration = _KNEE / t - _KNEE
        moderate, inverse = concentration.clip(max=_ASYMPTOTIC), 1 / concentration
        large = (1 + inverse / 8 + 9 * inverse**2 / 128) * np.sqrt(inverse / (2 * np.pi))
        scaled = np.where(concentration < _ASYMPTOTIC, np.i0(moderate) * np.exp(-moderate), large)
        return scaled / np.sqrt(t)

    polynomial = Chebyshev.interpolate(exact, degree, [0, 1]).convert(kind=Polynomial)
    return [*map(float, polynomial.coef)]


def log_gamma(x: Array) -> Array:
    """For positive `x`, within 2e-8. It steps up by Γ(x + 1) = x·Γ(x), for Stirling's series."""
    outer_pair = x * (x + 3)
    rising = outer_pair * (outer_pair + 2)  # This is x·(x + 1)·(x + 2)·(x + 3).
    large = x + 4
    # Stieltjes's continued fraction is more accurate than as many terms of the series.
    return _stirling(large, large + (1 / 30) / (large + (53 / 210) / large)) - np.log(rising)


def log_gamma_of_large(x: Array) -> Array:
    """For `x` from 32, within 1e-7."""
    return _stirling(x, x)


def _stirling(x: Array, denominator: Array) -> Array:
    return (x - 0.5) * np.log(x) - x + math.log(2 * math.pi) / 2 + (1 / 12) / denominator


def beta_tails(a: Array, b: Array, odds: Array, height: Array) -> Array:
    """On a new first axis, the chances that a Beta(a, b) variable's odds are under and over `odds`.

    `height` is the density of its log-odds there, which has one peak. The tail that leads away from
    that is integrated, in the same few operations for any `a` and any `b` from 1, unlike a
    continued fraction. The arrays have a last axis of length 1, along which the nodes go.
    """
    rest = 1 / (1 + odds)
    share, total = odds * rest, a + b
    slope = a * rest - b * share
    length = 1 / (abs(slope) + np.sqrt(total * share * rest))
    outward = np.where(slope > 0, -length, length)
    offsets = (outward * _NODES).clip(max=_FARTHEST_LOG_ODDS)
    falloff = np.exp(a * offsets - total * np.log(rest + share * np.exp(offsets)))
    outer = (height * length * (falloff @ _WEIGHTS[:, None])).clip(0, 1)
    return np.where(outward * directions(outer.ndim) > 0, outer, 1 - outer)


def directions(ndim: int) -> Array:
    """In which the two tails lead, on one more first axis than arrays of `ndim` axes have."""
    return np.array([-1.0, 1.0]).reshape(2, *[1] * ndim)
