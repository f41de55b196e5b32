"""Student's t, for each component of a mixture.

Distances are in widths, which are scales times √ν, for ν degrees of freedom. In those, the density
is a power of 1 + distance². Arrays have the components on their first axis.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from teb_deploy.answers.distributions.special import beta_tails
from teb_deploy.data.recording import Array

REACH = -1e8, 1e100
"""Of distances. A tail that starts further back is the whole, and one further on is nothing. Within
it, the Mills ratio is finite."""
_NEARLY_NORMAL_FREEDOM = 30
_MOST_CLOSED_FREEDOM = 30
"""With more, the Mills ratio would overflow sooner."""


class Student(NamedTuple):
    """What follows from the degrees of freedom alone."""

    width_per_scale: Array
    peak: Array
    """The density at the location, for each width."""
    power: Array
    intercept: Array
    linear: Array
    quadratic: Array
    """The last three are the coefficients of the Mills ratio's factors, on one more first axis."""

    def density(self, base: Array, weight: Array | None = None) -> Array:
        """For each width, from `base_of` a distance. A power would take longer to work out."""
        peak = self.peak if weight is None else weight * self.peak
        return peak * np.exp(np.log(base) * self.power)

    def mills_ratio(self, distance: Array, base: Array) -> Array:
        """The chance of exceeding `distance`, over the density there. It needs a closed form."""
        radius = np.sqrt(base)
        root_odds = radius - distance
        odds = root_odds * root_odds
        # A product of quadratics takes five operations, where Horner's rule would take thirty.
        factors = self.quadratic * odds
        factors += self.linear
        factors *= odds
        factors += self.intercept
        return radius * factors.prod(0)


def base_of(distance: Array) -> Array:
    base = distance * distance
    base += 1
    return base


def peak_density(nu: float) -> float:
    """For each scale, at the location."""
    return math.exp(math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2)) / math.sqrt(nu * math.pi)


@cache
def student(freedom: tuple[float, ...], ndim: int) -> Student:
    """With constants that are shaped to meet arrays of `ndim` axes."""
    shape = len(freedom), *[1] * (ndim - 1)
    degrees = np.reshape(freedom, shape).astype(float)
    peaks = np.reshape([peak_density(nu) * math.sqrt(nu) for nu in freedom], shape)
    polynomials = [_mills_polynomial(nu) for nu in freedom]
    count = max(1, *(math.ceil(each.degree() / 2) for each in polynomials))
    factors = np.transpose([_quadratic_factors(each, count) for each in polynomials])
    return Student(np.sqrt(degrees), peaks, -(degrees + 1) / 2, *factors.reshape(3, count, *shape))


class Components(NamedTuple):
    """Those of some mixtures. A negative width mirrors one, so that its lower tail is the upper."""

    freedom: tuple[float, ...]
    weight: Array
    location: Array
    width: Array

    @classmethod
    def of(
        cls, freedom: tuple[float, ...], parameters: Array, direction: Array | float = 1.0
    ) -> "Components":
        weight, location, scale = np.split(parameters, 3)
        width_per_scale = student(freedom, scale.ndim).width_per_scale * direction
        return cls(freedom, weight, location, scale * width_per_scale)

    def distance(self, points: Array) -> Array:
        return ((points - self.location) / self.width).clip(*REACH)

    def beyond(self, points: Array) -> Array:
        """The mixtures' chance of passing `points`, in the direction of their widths."""
        return self.tail_and_density(self.distance(points))[0].sum(0)

    def tail_and_density(self, distance: Array) -> tuple[Array, Array]:
        """The chance of exceeding `distance`, and the density there, both times the weight."""
        shapes, base = student(self.freedom, distance.ndim), base_of(distance)
        density = shapes.density(base, self.weight)
        tail = density * shapes.mills_ratio(distance, base)
        if all(map(_has_closed_form, self.freedom)):
            return tail, density
        tails = np.split(tail, len(self.freedom))
        for at, nu in enumerate(self.freedom):
            if not _has_closed_form(nu):
                tails[at] = self.weight[at : at + 1] * _integrated_tail(nu, distance[at : at + 1])
        return np.concatenate(tails), density


class Cuts(NamedTuple):
    """Points that follow a component, in scales to either side of its location."""

    heavy_tailed: tuple[float, ...]
    nearly_normal: tuple[float, ...]

    def places(self, freedom: tuple[float, ...]) -> tuple[Array, Array, Array]:
        """Each cut's location's and scale's places among the parameters, and its offset."""
        sides = [
            self.nearly_normal if nu >= _NEARLY_NORMAL_FREEDOM else self.heavy_tailed
            for nu in freedom
        ]
        component = np.tile(np.repeat(range(len(freedom)), [*map(len, sides)]), 2)
        offsets = np.outer([-1, 1], np.concatenate(sides)).ravel()
        return component + len(freedom), component + 2 * len(freedom), offsets


def _has_closed_form(nu: float) -> bool:
    return nu % 2 == 0 and nu <= _MOST_CLOSED_FREEDOM


def _integrated_tail(nu: float, distance: Array) -> Array:
    """(√(1 + distance²) + distance)² has the law of the odds of a Beta(ν/2, ν/2) variable."""
    base, half = base_of(distance)[..., None], np.array(nu / 2)
    root_odds = np.sqrt(base) + abs(distance)[..., None]
    height = np.exp(np.log(base) * (-nu / 2)) * (peak_density(nu) * math.sqrt(nu) / 2)
    tails = beta_tails(half, half, root_odds * root_odds, height)[..., 0]
    return np.where(distance > 0, tails[1], tails[0])


def _mills_polynomial(nu: float) -> Polynomial:
    """The Mills ratio over √(1 + distance²), as a polynomial in the odds of a binomial trial.

    For an even ν, the chance of exceeding a distance d is the chance that most of ν − 1 trials
    succeed, each with the odds (√(1 + d²) − d)². All terms are positive, so both tails are precise.
    """
    if not _has_closed_form(nu):
        return Polynomial([1.0])
    trials, half = int(nu) - 1, int(nu) // 2
    majorities = Polynomial([math.comb(trials, half + extra) for extra in range(half)])
    # At the location the odds are 1, and the ratio is one half over the density's peak.
    shape = Polynomial([1, 1]) * majorities
    return shape / shape(1) / (2 * peak_density(nu) * math.sqrt(nu))


def _quadratic_factors(polynomial: Polynomial, count: int) -> Array:
    """(count, 3): the coefficients, lowest first, of real quadratics whose product it is."""
    roots = polynomial.roots().astype(complex).tolist()
    pairs = [[root, root.conjugate()] for root in roots if root.imag > 0]
    real = [root for root in roots if root.imag == 0]
    pairs += [real[start : start + 2] for start in range(0, len(real), 2)]
    factors = np.tile([1.0, 0.0, 0.0], (count, 1))
    for factor, pair in zip(factors, pairs, strict=False):
        factor[: len(pair) + 1] = Polynomial.fromroots(pair).coef.real
    factors[0] *= polynomial.coef[-1]
    return factors
