"""The quantiles of a mixture of Student's t, in a fixed number of operations.

A rough distribution function is read at cuts that follow every component, so no peak is missed.
The two cuts around each level give a first guess, and two steps of the third order finish it.
"""

import math
from functools import cache

import numpy as np

from teb_deploy.answers.distributions.marginal import safe_log, smaller_tail
from teb_deploy.answers.distributions.special import directions
from teb_deploy.answers.distributions.student import Components, Cuts, base_of, student
from teb_deploy.data.recording import Array

_CUTS = Cuts(heavy_tailed=(1.0, 3.5, 9.0, 28.0), nearly_normal=(1.1, 3.0, 4.8))
"""With fewer, the steps more often fail to cross the gap between two peaks."""
_STEPS = 2
"""They leave 1e-8 of a usual forecast's deviation. Each takes some forty operations."""
LEAST_ROUGH_TAIL = 0.01
"""Further out the rough function strays, so the exact one is read, with one more step after."""
_WIDENING = 2.0
"""Each of the exact function's cuts is this much further from its component than the last."""
_MOST_LOG_ODDS = 14.0
"""Of a rough chance. In float32, a larger one is hardly different from 1."""
_UNTIE = 1e-9
"""Added to a level's log-odds, so that no cut's is equal to it, as a median's could be."""
_BEYOND_ANY_POINT = 1e200
_SLACK = 0.1
"""In mean scales: how far the rough function's own error can put a quantile outside two cuts."""


def estimated_quantiles(freedom: tuple[float, ...], parameters: Array, levels: Array) -> Array:
    """(levels, forecasts), from `parameters` of the shape (numbers, forecasts)."""
    direction, wanted = smaller_tail(levels[:, None])
    if wanted.min() >= LEAST_ROUGH_TAIL:
        cuts = _points_of(_CUTS, freedom, parameters)
        log_odds, steps = _rough_log_odds(freedom, parameters, cuts), _STEPS
    else:
        cuts = _points_of(_cuts_past(wanted.min(), freedom), freedom, parameters)
        log_odds, steps = _exact_log_odds(freedom, parameters, cuts), _STEPS + 1
    points, low, high = _first_guess(cuts, log_odds, levels)

    weight, _, scale = np.split(parameters[:, None], 3)
    slack = _SLACK * (weight * scale).sum(0)
    low, high = low - slack, high + slack
    components = Components.of(freedom, parameters[:, None], direction)
    for _ in range(steps):
        points = (points + _step(components, points, wanted)).clip(low, high)
    return points


def _points_of(cuts: Cuts, freedom: tuple[float, ...], parameters: Array) -> Array:
    """(cuts, 1, forecasts)."""
    locations, scales, offsets = (each[:, None] for each in cuts.places(freedom))
    return parameters[locations] + parameters[scales] * offsets[..., None]


def _cuts_past(tail: float, freedom: tuple[float, ...]) -> Cuts:
    """That leave less than `tail` of any component beyond them. Beyond t lies under (√ν/t)^ν."""
    farthest = max(math.sqrt(nu) * tail ** (-1 / nu) for nu in freedom)
    cuts = tuple(_WIDENING**power for power in range(math.ceil(math.log(farthest, _WIDENING)) + 1))
    return Cuts(cuts, cuts)


def _first_guess(cuts: Array, log_odds: Array, levels: Array) -> tuple[Array, Array, Array]:
    """By interpolating between the two cuts around each level, which it gives too."""
    # This finds the two cuts without a search, which would take many more operations.
    # A cut's shortfall is how far its log-odds lie under the level's. It is scaled up to be far
    # above every cut where the cut is below the quantile, and far below every cut elsewhere. So
    # `minimum` keeps only the cuts below the quantile, and `maximum` only those above it.
    # The nearest cut on each side has the smallest shortfall, and so the largest reciprocal.
    wanted = np.log(levels / (1 - levels))[:, None] + _UNTIE
    shortfall = (wanted - log_odds) * _BEYOND_ANY_POINT
    low, high = np.minimum(cuts, shortfall).max(0), np.maximum(cuts, shortfall).min(0)
    nearness = 1 / shortfall
    of_low, of_high = nearness.max(0), nearness.min(0)
    return low + (high - low) * (of_high / (of_high - of_low)), low, high


def _rough_log_odds(freedom: tuple[float, ...], parameters: Array, cuts: Array) -> Array:
    """Of lying below each cut. The components' own are taken for rational functions."""
    weight, location, scale = np.split(parameters[:, None, None], 3)
    distance = ((location - cuts) / scale).astype(np.float32)
    far_slope, bend, knee = _log_odds_terms(freedom)
    against = distance * (far_slope + bend / (knee + distance * distance))
    odds_against = np.exp(against.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS))
    below = (weight.astype(np.float32) / (1 + odds_against)).sum(0)
    return np.log(below / (1 - below)).astype(float)


def _exact_log_odds(freedom: tuple[float, ...], parameters: Array, cuts: Array) -> Array:
    components = Components.of(freedom, parameters[:, None, None, None], directions(cuts.ndim))
    log_tails = safe_log(components.beyond(cuts))
    return log_tails[0] - log_tails[1]


def _step(components: Components, points: Array, wanted: Array) -> Array:
    """Toward the points with the `wanted` tail, as if the density changed exponentially.

    Newton's step would be far too short on the way out of a peak, and too long on the way in.
    """
    distance = components.distance(points)
    tails, densities = components.tail_and_density(distance)
    densities = densities / components.width
    density = densities.sum(0)
    newton = (tails.sum(0) - wanted) / density
    # Such a density would change by some factor on the way. The step is Newton's over the mean of
    # 1 and that factor: over their logarithmic mean, or nearly over the square of this `mean_root`.
    power = student(components.freedom, distance.ndim).power
    quarter_slopes = densities * distance / base_of(distance) * (power / 2 / components.width)
    quarter_factor = 0.25 + newton * quarter_slopes.sum(0) / density
    mean_root = 0.5 + np.sqrt(quarter_factor.clip(min=0))
    return newton / (mean_root * mean_root)


@cache
def _log_odds_terms(freedom: tuple[float, ...]) -> Array:
    """(3, components, 1, 1, 1): a, b and c, where t·(a + b/(c + t²)) is near the log-odds at t."""
    terms = np.transpose([_fitted_log_odds(nu) for nu in freedom])
    return terms[..., None, None, None].astype(np.float32)


def _fitted_log_odds(nu: float) -> tuple[float, float, float]:
    """By least squares for a and b, at each of many c."""
    t = np.geomspace(0.1, 70, 60)
    standard = Components.of((nu,), np.array([[1.0], [0.0], [1.0]]))
    tail = standard.beyond(t)
    # An error counts by about the chance that it moves, and a little more in the tails.
    emphasis = tail**0.7
    wanted = emphasis * np.log((1 - tail) / tail)
    fits = []
    for knee in np.geomspace(1, 1000, 60):
        terms = np.column_stack([emphasis * t, emphasis * t / (knee + t * t)])
        (far_slope, bend), (error,), *_ = np.linalg.lstsq(terms, wanted)
        if far_slope > max(bend / (8 * knee), 0):  # Otherwise the function would fall somewhere.
            fits.append((error, far_slope, bend, knee))
    return min(fits)[1:]
