"""Any real number: a mixture of Student's t."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from teb_deploy.answers.distributions.marginal import Marginal, log_sum_exp, safe_log, smaller_tail
from teb_deploy.answers.distributions.quadrature import Pieces, discrete_divergence
from teb_deploy.answers.distributions.real_quantiles import LEAST_ROUGH_TAIL, estimated_quantiles
from teb_deploy.answers.distributions.search import each_pair, settle
from teb_deploy.answers.distributions.special import directions
from teb_deploy.answers.distributions.student import REACH, Components, Cuts, base_of, student
from teb_deploy.data.recording import Array

# KL is an average over the first mixture, so its cuts follow that one's mass.
# The second only has to be smooth between cuts. A search on hard mixtures placed both sets.
_FIRST_CUTS = Cuts(heavy_tailed=(1.0, 3.7, 12.0, 80.0), nearly_normal=(0.9, 4.3))
_SECOND_CUTS = Cuts(heavy_tailed=(1.2, 8.5), nearly_normal=(1.7, 7.0))
_NODES_PER_PIECE = 4


@dataclass(frozen=True)
class StudentMixture(Marginal):
    """The parameters are the components' weights, then their locations, then their scales."""

    freedom: tuple[float, ...]

    def log_prob(self, parameters: Array, points: Array) -> Array:
        return self._log_density(parameters, points, np.float64)

    def tails(self, parameters: Array, points: Array) -> Array:
        components = Components.of(self.freedom, parameters[:, None])
        distance = (points - components.location) / components.width
        outer, _ = components.tail_and_density(abs(distance).clip(*REACH))
        leads_outward = (distance > 0) == (directions(1) > 0)
        return np.where(leads_outward, outer, components.weight - outer).sum(0)

    def quantiles(self, parameters: Array, levels: Array) -> Array:
        return estimated_quantiles(self.freedom, parameters, levels)

    def exact_quantiles(self, parameters: Array, levels: Array) -> Array:
        start = self.quantiles(parameters, levels.clip(LEAST_ROUGH_TAIL, 1 - LEAST_ROUGH_TAIL))
        parameters, levels = each_pair(parameters, levels)
        direction, wanted = smaller_tail(levels)

        def excess_and_density(entries: Array, points: Array) -> tuple[Array, Array]:
            some = Components.of(self.freedom, parameters.take(entries, 1), direction[entries])
            tail, density = some.tail_and_density(some.distance(points))
            excess = direction[entries] * (wanted[entries] - tail.sum(0))
            return excess, abs((density / some.width).sum(0))

        # By Cantelli's inequality, each component's quantile is within this of its location.
        _, location, scale = np.split(parameters, 3)
        degrees = np.array(self.freedom)[:, None]
        reach = scale * np.sqrt(degrees / (degrees - 2)) / np.sqrt(wanted)
        bracket = (location - reach).min(0), (location + reach).max(0)
        return settle(excess_and_density, levels, start.ravel(), bracket).reshape(start.shape)

    def divergence(self, pairs: Array) -> Array:
        return discrete_divergence(self.log_masses(pairs, self.cuts(pairs)))

    def cuts(self, pairs: Array) -> Array:
        """(forecasts, cuts), for the quadrature of KL."""
        locations, scales, offsets = _places_in_pair(self.freedom)
        by_forecast = pairs.reshape(2 * pairs.shape[0], -1).transpose(1, 0)
        return by_forecast[:, locations] + by_forecast[:, scales] * offsets

    def log_masses(self, pairs: Array, cuts: Array) -> Array:
        """(2, forecasts, nodes), between the `cuts`.

        This is most of a step's arithmetic. As logarithms, float32 holds them to 1e-5 in any unit.
        """
        pieces = Pieces.between(cuts, _NODES_PER_PIECE)
        log_density = self._log_density(pairs, pieces.nodes(), np.float32)
        return log_density + pieces.log_weights().astype(np.float32)

    def _log_density(self, parameters: Array, points: Array, dtype: Any) -> Array:
        """Distances are taken in float64, and all that follows in `dtype`.

        Few wide arrays are alive at once, or the allocator would give memory back after each block.
        """
        _, weight, location, width = Components.of(self.freedom, parameters)
        shapes = student(self.freedom, weight.ndim)
        log_peak = safe_log(weight * shapes.peak / width).astype(dtype)
        squarable = math.sqrt(np.finfo(dtype).max) / 2
        distance = points - location
        distance *= 1 / width
        distance = distance.astype(dtype)
        terms = np.log(base_of(distance.clip(-squarable, squarable)))
        del distance
        terms *= shapes.power.astype(dtype)
        terms += log_peak
        return log_sum_exp(terms)


@cache
def _places_in_pair(freedom: tuple[float, ...]) -> list[Array]:
    """As `Cuts.places`, for two mixtures whose parameters alternate."""
    by_side = []
    for side, cuts in enumerate([_FIRST_CUTS, _SECOND_CUTS]):
        locations, scales, offsets = cuts.places(freedom)
        by_side.append((2 * locations + side, 2 * scales + side, offsets))
    return [np.concatenate(both) for both in zip(*by_side, strict=True)]
