"""Any real number: a mixture of Student's t."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from teb_deploy.answers.distributions.marginal import Marginal, log_sum_exp, safe_log
from teb_deploy.answers.distributions.quadrature import Pieces, discrete_divergence
from teb_deploy.answers.distributions.search import each_pair, settle
from teb_deploy.answers.distributions.student import base_of, student, tail_and_density
from teb_deploy.data.recording import Array

# Where quadrature cuts a component, in scales from its location. Under 1e-5 lies beyond the last.
_NEARLY_NORMAL_CUTS = (-5.5, -2.8, -1.0, 1.0, 2.8, 5.5)
_HEAVY_TAILED_CUTS = (-70.0, -20.0, -7.0, -2.8, -1.0, 1.0, 2.8, 7.0, 20.0, 70.0)
_NEARLY_NORMAL_FREEDOM = 30
NODES_PER_PIECE = 4
_FARTHEST = 1e100
"""In widths. Its square is still finite."""
_ROUNDS = 5

DIRECTIONS = np.array([[-1.0], [1.0]])
"""In which the two tails lead."""


@dataclass(frozen=True)
class StudentMixture(Marginal):
    """The parameters are the components' weights, then their locations, then their scales."""

    freedom: tuple[float, ...]

    def log_prob(self, parameters: Array, points: Array) -> Array:
        return self.log_density(parameters, points, np.float64)

    def tails(self, parameters: Array, points: Array) -> Array:
        return self.beyond(parameters[:, None], points, DIRECTIONS)

    def beyond(self, parameters: Array, points: Array, directions: Array) -> Array:
        """The chance of passing `points`, upward for a direction of 1 and downward for −1."""
        weight, location, width = self._parts(parameters, directions)
        distance = ((points - location) / width).clip(max=_FARTHEST)
        return (weight * tail_and_density(self.freedom, distance)[0]).sum(0)

    def quantiles(self, parameters: Array, levels: Array) -> Array:
        directions = np.where(levels < 0.5, -1.0, 1.0)[:, None]
        wanted = np.minimum(levels, 1 - levels)[:, None]
        cuts = (_cut_matrix(self.freedom).T @ parameters)[:, None]
        cdf = self.beyond(parameters[:, None, None], cuts, np.array(-1.0))
        is_below = cdf < levels[:, None]
        low = np.where(is_below, cuts, cuts.min(0)).max(0)
        high = np.where(is_below, cuts.max(0), cuts).min(0)
        points = (low + high) / 2
        weight, location, width = self._parts(parameters[:, None], directions)
        for _ in range(_ROUNDS):
            tail, density = tail_and_density(self.freedom, (points - location) / width)
            step = ((weight * tail).sum(0) - wanted) / (weight / width * density).sum(0)
            low, high = np.where(step > 0, points, low), np.where(step > 0, high, points)
            points = points + step
            points = np.where((low <= points) & (points <= high), points, (low + high) / 2)
        return points

    def exact_quantiles(self, parameters: Array, levels: Array) -> Array:
        start = self.quantiles(parameters, levels)
        parameters, levels = each_pair(parameters, levels)
        directions, wanted = np.where(levels < 0.5, -1.0, 1.0), np.minimum(levels, 1 - levels)
        weight, location, width = self._parts(parameters, directions)

        def excess_and_density(entries: Array, points: Array) -> tuple[Array, Array]:
            own_weight, own_width = weight[:, entries], width[:, entries]
            distance = (points - location[:, entries]) / own_width
            tail, density = tail_and_density(self.freedom, distance)
            excess = directions[entries] * (wanted[entries] - (own_weight * tail).sum(0))
            return excess, (own_weight * density / abs(own_width)).sum(0)

        # By Cantelli's inequality, each component's quantile is within this of its location.
        reach = abs(width) / np.sqrt((np.array(self.freedom)[:, None] - 2) * wanted)
        bracket = (location - reach).min(0), (location + reach).max(0)
        return settle(excess_and_density, levels, start.ravel(), bracket).reshape(start.shape)

    def divergence(self, pairs: Array) -> Array:
        pieces = Pieces.between(self.cuts(pairs), NODES_PER_PIECE)
        log_heights = self.log_density(pairs, pieces.nodes(), np.float64)
        return discrete_divergence(log_heights, pieces.weights())

    def cuts(self, pairs: Array) -> Array:
        """(forecasts, cuts), for quadrature."""
        matrix = np.kron(_cut_matrix(self.freedom), np.eye(2))
        return pairs.reshape(len(matrix), -1).transpose(1, 0) @ matrix

    def log_density(self, parameters: Array, points: Array, dtype: DTypeLike) -> Array:
        """Distances are taken in float64, and all that follows in `dtype`."""
        weight, location, width = self._parts(parameters)
        shapes = student(self.freedom, weight.ndim)
        log_peak = safe_log(weight * shapes.peak / width).astype(dtype)
        base = base_of(((points - location) / width).astype(dtype))
        return log_sum_exp(np.log(base) * shapes.power.astype(dtype) + log_peak)

    def _parts(
        self, parameters: Array, directions: Array | float = 1.0
    ) -> tuple[Array, Array, Array]:
        """Weights, locations and widths. The widths have the sign of `directions`."""
        weight, location, scale = np.split(parameters, 3)
        return (
            weight,
            location,
            scale * (student(self.freedom, scale.ndim).width_per_scale * directions),
        )


@cache
def _cut_matrix(freedom: tuple[float, ...]) -> Array:
    """(parameters, cuts): each cut is one component's location plus a multiple of its scale."""
    cuts = [
        _NEARLY_NORMAL_CUTS if nu >= _NEARLY_NORMAL_FREEDOM else _HEAVY_TAILED_CUTS
        for nu in freedom
    ]
    is_own = np.eye(len(freedom)).repeat([len(own) for own in cuts], 1)
    return np.vstack([0 * is_own, is_own, is_own * np.concatenate(cuts)])
