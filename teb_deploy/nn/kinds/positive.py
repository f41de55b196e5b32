"""Amounts that are never negative and may be exactly zero, such as rain or a river's flow."""

import math

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from teb_deploy.data.recording import Array
from teb_deploy.nn.kinds.family import TINY, Parameters, by_component, log_mixture
from teb_deploy.nn.kinds.real import FREEDOM, StudentMixture, peak_density
from teb_deploy.nn.layers import constant

_FARTHEST = 1e8
"""In scales. A component this far below zero is all zero, and its Mills ratio is still finite."""


class CensoredMixture(StudentMixture):
    """max(0, U) for a Student mixture U, whose share below zero becomes the chance of exactly zero.

    So it starts from any prior's forecast of a real number. Scaling keeps such a target's zero.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__(outputs, FREEDOM)
        self.nu = by_component(list(FREEDOM))
        count = math.ceil(max(FREEDOM) / 4)
        factors = [_quadratic_factors(_mills_polynomial(int(nu)), count) for nu in FREEDOM]
        by_degree = np.transpose(factors)[..., None, None, None]
        self.intercept, self.linear, self.quadratic = map(constant, by_degree.copy())
        """The coefficients of those factors, each (factors, components, 1, 1, 1)."""

    def log_prob(self, parameters: Parameters, outcome: Tensor) -> Tensor:
        """A density above zero, and a chance at zero. A value below zero counts as zero."""
        weight, location, scale = parameters
        if location.requires_grad and (outcome > 0).all():
            # Training on a column without zeros is quicker this way.
            return super().log_prob(parameters, outcome)
        height = _height(location, scale)
        density = self.standard_density(outcome.clamp(min=0) / scale - height)
        factor = torch.where(outcome > 0, scale.reciprocal(), self._mills_ratio(height))
        return log_mixture(weight, density * factor)

    def moments(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        weight, location, scale = parameters
        height = _height(location, scale)
        density = self.standard_density(height)
        below = density * self._mills_ratio(height)
        # For each component, this is the integral of U − location over all U above zero.
        partial_mean = scale * density * self.kernel_base(height) * (self.nu / (self.nu - 1))
        # Censoring raises the mean by `lift`. Working from that keeps a narrow forecast's variance
        # accurate, where the mean square less the squared mean would not.
        lift = partial_mean - location * below
        means = location + lift
        squares = self.nu * scale * scale * (1 - below) - location * partial_mean
        variances = squares / (self.nu - 2) - means * lift
        mean = (weight * means).sum(0).clamp(min=0)
        apart = means - mean
        return mean, (weight * (apart * apart + variances)).sum(0).clamp(min=TINY).sqrt()

    def _mills_ratio(self, distance: Tensor) -> Tensor:
        """Each standard component's chance of exceeding `distance`, over its density there."""
        radius = self.kernel_base(distance).sqrt()
        root_odds = radius - distance * self.inverse_freedom.sqrt()
        odds = root_odds * root_odds
        # A product of quadratics takes five graph nodes, where Horner's rule would take thirty.
        return radius * ((self.quadratic * odds + self.linear) * odds + self.intercept).prod(0)


def _height(location: Tensor, scale: Tensor) -> Tensor:
    """How many of its scales each component lies above zero."""
    return (location / scale).clamp(min=-_FARTHEST)


def _mills_polynomial(nu: int) -> Polynomial:
    """Student's Mills ratio over √(1 + t²/ν), as a polynomial in the odds of a binomial trial.

    For an even ν, the chance of exceeding t is the chance that most of ν − 1 trials succeed,
    each with the odds (√(1 + t²/ν) − t/√ν)². All terms are positive, so both tails are accurate.
    """
    half = nu // 2
    majorities = Polynomial([math.comb(nu - 1, half + extra) for extra in range(half)])
    # At t = 0 the odds are 1, and the ratio is one half over the density's peak.
    shape = Polynomial([1, 1]) * majorities
    return shape / shape(1) / (2 * peak_density(nu))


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
