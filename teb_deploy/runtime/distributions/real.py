"""Any real number: a mixture of Student's t."""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.runtime.distributions.marginal import TINY, Marginal, invert, log_sum_exp
from teb_deploy.runtime.distributions.quadrature import discrete_divergence, nodes_between
from teb_deploy.runtime.distributions.special import beta_tails
from teb_deploy.schema import NO_BOUNDS, Bounds

# Where quadrature cuts a component, in scales from its location. Under 1e-5 lies beyond the last.
_NEARLY_NORMAL_CUTS = (-5.5, -2.8, -1.0, 1.0, 2.8, 5.5)
_HEAVY_TAILED_CUTS = (-70.0, -20.0, -7.0, -2.8, -1.0, 1.0, 2.8, 7.0, 20.0, 70.0)
_NEARLY_NORMAL_FREEDOM = 30
_LOGITS_PER_DEVIATION = 1.7
"""The logistic curve of this slope is within 0.01 of the normal distribution function."""
_TAME_DISTANCE, _TAME_RANGE = 1e3, 1e12
"""In scales. Within these, float32 places a node to 1e-4 of a scale, and no square overflows."""
_FARTHEST = 1e100
"""In scales. Its square is still finite."""


class Shapes(NamedTuple):
    """What follows from the components' degrees of freedom alone."""

    freedom: Array
    log_peak: Array
    cuts: Array
    cut_component: Array


class StudentMixture(Marginal):
    """The parameters are the components' weights, then their locations, then their scales."""

    def __init__(self, parameters: Array, freedom: tuple[float, ...]) -> None:
        super().__init__(parameters)
        self.freedom, self._shapes = freedom, shapes_of(freedom)
        self.weight, self.location, self.scale = parameters.reshape(3, len(freedom), -1, 1)

    def take(self, forecasts: Array) -> Self:
        return type(self)(self.parameters[:, forecasts], self.freedom)

    def log_prob(self, points: Array) -> Array:
        return self._log_density(points, self.weight, self.location, self.scale)

    def tails(self, points: Array) -> tuple[Array, Array]:
        distance = (points - self.location) / self.scale
        outer = self.weight * _beyond(np.minimum(abs(distance), _FARTHEST), self.freedom)
        inner, is_below = self.weight - outer, distance < 0
        return np.where(is_below, outer, inner).sum(0), np.where(is_below, inner, outer).sum(0)

    def quantile(self, levels: Array) -> Array:
        def cdf_and_density(forecasts: Array, points: Array) -> tuple[Array, Array]:
            some = self.take(forecasts)
            return some.cdf(points), np.exp(some.log_prob(points))

        # By Cantelli's inequality, each component's quantile is within this of its location.
        freedom = self._shapes.freedom
        bound = self.scale * np.sqrt(freedom / (freedom - 2) / np.minimum(levels, 1 - levels))
        deviations = np.log(levels / (1 - levels)) / _LOGITS_PER_DEVIATION
        return invert(
            cdf_and_density,
            levels,
            start=(self.weight * (self.location + deviations * self.scale)).sum(0),
            low=(self.location - bound).min(0),
            high=(self.location + bound).max(0),
        )

    def divergence(self, other: Self) -> Array:
        return discrete_divergence(*self.log_masses(other))

    def log_masses(self, other: Self, bounds: Bounds = NO_BOUNDS) -> Array:
        """Of this mixture and of `other`, at shared quadrature nodes within the `bounds`."""
        both = np.concatenate([self.parameters, other.parameters], 1)
        weight, location, scale = both.reshape(3, len(self.freedom), 2, -1, 1)
        centre, unit = location[0, 0], scale.min((0, 1))
        location, scale = (location - centre) / unit, scale / unit
        component = self._shapes.cut_component
        cuts = location[component] + scale[component] * self._shapes.cuts
        if bounds != NO_BOUNDS:
            cuts = cuts.clip(*((bound - centre) / unit for bound in bounds))
        cuts = cuts.reshape(-1, len(centre)).T
        # This is most of a monitored step's arithmetic, and single precision halves its time.
        is_tame = (abs(location) / scale).max() < _TAME_DISTANCE and abs(cuts).max() < _TAME_RANGE
        nodes, log_weights = nodes_between(cuts.astype(np.float32 if is_tame else float, order="C"))
        return self._log_density(nodes, weight, location, scale) + log_weights

    def _log_density(self, points: Array, weight: Array, location: Array, scale: Array) -> Array:
        """In the precision of `points`. The others have the components on their first axis."""
        by_component = (-1, *[1] * (weight.ndim - 1))
        freedom, dtype = self._shapes.freedom.reshape(by_component), points.dtype
        log_height = np.log(weight / scale + TINY) + self._shapes.log_peak.reshape(by_component)
        terms = points - location.astype(dtype)
        terms *= (1 / (scale * np.sqrt(freedom))).astype(dtype)
        terms *= terms
        terms += 1
        np.log(terms, out=terms)
        terms *= (-0.5 - freedom / 2).astype(dtype)
        terms += log_height.astype(dtype)
        return log_sum_exp(terms)


@cache
def shapes_of(freedom: tuple[float, ...]) -> Shapes:
    log_peaks = [
        math.lgamma((n + 1) / 2) - math.lgamma(n / 2) - math.log(n * math.pi) / 2 for n in freedom
    ]
    cuts = [
        _NEARLY_NORMAL_CUTS if n >= _NEARLY_NORMAL_FREEDOM else _HEAVY_TAILED_CUTS for n in freedom
    ]
    return Shapes(
        freedom=np.reshape(freedom, (-1, 1, 1)).astype(float),
        log_peak=np.reshape(log_peaks, (-1, 1, 1)),
        cuts=np.concatenate(cuts).reshape(-1, 1, 1, 1),
        cut_component=np.repeat(np.arange(len(freedom)), [len(own) for own in cuts]),
    )


def _beyond(distance: Array, freedom: tuple[float, ...]) -> Array:
    """Each component's chance of lying more than `distance` scales above its location.

    That is the chance that a Beta(ν/2, ν/2) variable is under `share`, and for even ν a short sum.
    """
    degrees = shapes_of(freedom).freedom
    root = np.sqrt(degrees + distance * distance)
    share = degrees / (2 * root * (root + distance))
    coefficients, exponents = _series(freedom)
    rest, total = 1 - share, coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * rest + coefficient
    chance = total * share**exponents
    for component, n in enumerate(freedom):
        if n % 2:
            half, log_odds = np.array(n / 2), np.log(share[component] / rest[component])
            chance[component] = beta_tails(half, half, log_odds)[0]
    return chance


@cache
def _series(freedom: tuple[float, ...]) -> tuple[list[Array], Array]:
    """The sum's coefficients, highest power first, and the power of `share` that it multiplies."""
    halves = [int(n // 2) for n in freedom]
    coefficients = [
        np.reshape([math.comb(m - 1 + j, j) * float(j < m) for m in halves], (-1, 1, 1))
        for j in reversed(range(max(halves)))
    ]
    return coefficients, np.reshape(halves, (-1, 1, 1)).astype(float)
