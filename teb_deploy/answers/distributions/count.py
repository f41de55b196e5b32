"""A whole number from zero: a mixture of negative binomials."""

import numpy as np

from teb_deploy.answers.distributions.marginal import (
    Marginal,
    log_sum_exp,
    safe_log,
    stacked,
    two_sided,
)
from teb_deploy.answers.distributions.quadrature import Pieces, cuts_of, discrete_divergence
from teb_deploy.answers.distributions.search import each_pair, excess_over, settle_whole
from teb_deploy.answers.distributions.special import beta_tails, floor, log_gamma
from teb_deploy.data.recording import Array

_SUMMED = 64
"""Masses are summed below this count. The rest change slowly, and are integrated."""
_CUTS = np.array([-6.0, -3.5, -2.0, -0.7, 0.7, 2.0, 3.5, 6.0])
"""In normal deviations. A gamma variable's cube root is nearly normal (Wilson and Hilferty)."""
_EVEN_CUTS = np.linspace(0, 1, 8)
_LARGEST = 2.0**52
"""Up to here, floats tell whole numbers apart."""
_LEAST_MEAN = 1e-100


class NegativeBinomialMixture(Marginal):
    """The parameters are weights, then means m, then sizes r. A variance is m + m²/r."""

    def log_prob(self, parameters: Array, points: Array) -> Array:
        """Between whole numbers it interpolates, and a reading below zero counts as zero."""
        weight, mean, size = _parts(parameters)
        return log_sum_exp(safe_log(weight) + log_masses(mean, size, points.clip(0, _LARGEST)))

    def tails(self, parameters: Array, points: Array) -> Array:
        at_most, above, _ = _around(parameters, floor(points.clip(0, _LARGEST)))
        return np.where(points < 0, np.array([[0.0], [1.0]]), stacked(at_most, above))

    def tail_chance(self, parameters: Array, points: Array) -> Array:
        at_most, above, own = _around(parameters, np.rint(points.clip(0, _LARGEST)))
        return two_sided(stacked(at_most, above + own))

    def quantiles(self, parameters: Array, levels: Array) -> Array:
        parameters = parameters[..., None]
        pieces = _pieces(parameters, 6)
        counts = np.exp(pieces.nodes())
        small = np.exp(self.log_prob(parameters, np.arange(float(_SUMMED)))).cumsum(1)[:, None]
        large = np.exp(self.log_prob(parameters, counts)) * counts * pieces.weights()
        summed = small[..., -1:]
        wanted = levels[:, None] * (summed + large.sum(1)[:, None, None])
        passed = (small < levels[:, None]).astype(float).sum(2)
        reached = np.rint(np.exp(pieces.reach(large, wanted - summed))).clip(min=_SUMMED)
        return np.where(passed < _SUMMED, passed, reached).transpose(1, 0)

    def exact_quantiles(self, parameters: Array, levels: Array) -> Array:
        start = self.quantiles(parameters, levels)
        parameters, levels = each_pair(parameters, levels)

        def is_reached(entries: Array, counts: Array) -> Array:
            return excess_over(levels[entries], self.tails(parameters[:, entries], counts)) >= 0

        # These are the bounds of Cantelli's inequality.
        _, mean, size = _parts(parameters)
        deviation, odds = np.sqrt(mean + mean * mean / size), np.sqrt(levels / (1 - levels))
        low = np.floor(mean - deviation / odds).min(0).clip(0, _LARGEST)
        high = np.ceil(mean + deviation * odds).max(0).clip(0, _LARGEST)
        return settle_whole(is_reached, start.ravel(), (low, high)).reshape(start.shape)

    def divergence(self, pairs: Array) -> Array:
        pieces = _pieces(pairs, 4)
        large = np.exp(pieces.nodes())
        zero = 0 * large[:, :1]
        counts = np.concatenate([zero + np.arange(float(_SUMMED)), large], 1)
        weights = np.concatenate([zero + np.ones(_SUMMED), large * pieces.weights()], 1)
        return discrete_divergence(self.log_prob(pairs, counts), weights)


def log_masses(mean: Array, size: Array, counts: Array) -> Array:
    """Of each component."""
    total = mean + size
    ways = log_gamma(counts + size) - log_gamma(counts + 1)
    return ways + (size * np.log(size / total) - log_gamma(size)) + counts * np.log(mean / total)


def _parts(parameters: Array) -> list[Array]:
    return np.split(parameters.clip(min=_LEAST_MEAN), 3)


def _around(parameters: Array, counts: Array) -> tuple[Array, Array, Array]:
    """The chances of at most each count, of more, and of just that count."""
    weight, mean, size = _parts(parameters)
    own = np.exp(log_masses(mean, size, counts))
    height = own * (size + counts) * (mean / (mean + size))
    at_most, above = beta_tails(size, counts + 1, size / mean, height)
    return (weight * at_most).sum(0), (weight * above).sum(0), (weight * own).sum(0)


def _pieces(parameters: Array, order: int) -> Pieces:
    """Of the logarithms of the counts that are not summed, where a small size's tail is smooth."""
    _, mean, size = _parts(parameters)
    root = 1 + np.sqrt(1 / mean + 1 / size) * (_CUTS / 3)
    cuts = np.log(cuts_of(mean * root * root * root).clip(_SUMMED - 0.5, _LARGEST))
    even = cuts.max(1, keepdims=True) * _EVEN_CUTS + np.log(_SUMMED - 0.5) * (1 - _EVEN_CUTS)
    return Pieces.between(np.concatenate([cuts, even], 1), order)
