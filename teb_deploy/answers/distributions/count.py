"""A whole number from zero: a mixture of negative binomials."""

from typing import NamedTuple

import numpy as np

from teb_deploy.answers.distributions.marginal import Marginal, log_sum_exp, share_of, two_sided
from teb_deploy.answers.distributions.quadrature import Pieces, cuts_of, discrete_divergence
from teb_deploy.answers.distributions.search import each_pair, excess_over, settle_whole
from teb_deploy.answers.distributions.special import (
    beta_tails,
    floor,
    log_gamma,
    log_gamma_of_large,
)
from teb_deploy.data.recording import Array


class _Rule(NamedTuple):
    """How masses are added up: small counts one by one, and the rest by quadrature."""

    summed: int
    """Below this count. Beyond, masses change so slowly that their sum is nearly an integral."""
    cuts: tuple[float, ...]
    """In normal deviations. A gamma variable's cube root is nearly normal (Wilson and Hilferty)."""
    even_cuts: int
    """From `summed` to the last of those, for the long lower tail of a small size."""
    order: int


_FINE = _Rule(summed=48, cuts=(-5.5, -2.5, -0.3, 1.7, 3.4, 5.5), even_cuts=5, order=8)
"""This places a quantile within about 0.0003 of a deviation."""
_COARSE = _Rule(summed=48, cuts=(-5.0, -2.0, 0.0, 2.0, 5.0), even_cuts=6, order=4)
"""This is enough for KL, and for the start of a search."""
_LARGEST = 2.0**52
"""Up to here, floats tell whole numbers apart."""
_LEAST = 1e-100
"""Of a weight, a mean or a size, so that its logarithm is finite."""
_UPPER_ONLY = np.array([[0.0], [1.0]])


class NegativeBinomialMixture(Marginal):
    """The parameters are weights, then means m, then sizes r. A variance is m + m²/r."""

    def log_prob(self, parameters: Array, points: Array) -> Array:
        """Between whole numbers it interpolates, and a reading below zero counts as zero."""
        weight, mean, size = _parts(parameters)
        return log_sum_exp(np.log(weight) + log_masses(mean, size, points.clip(0, _LARGEST)))

    def tails(self, parameters: Array, points: Array) -> Array:
        tails, _ = _tails_and_mass(parameters, floor(points.clip(0, _LARGEST)))
        return np.where(points < 0, _UPPER_ONLY, tails)

    def tail_chance(self, parameters: Array, points: Array) -> Array:
        tails, mass = _tails_and_mass(parameters, np.rint(points.clip(0, _LARGEST)))
        return two_sided(tails + mass * _UPPER_ONLY)

    def quantiles(self, parameters: Array, levels: Array) -> Array:
        """The estimate leaves two counts, and the exact tails at the lower one choose."""
        lower = floor(_estimates(parameters, levels, _FINE))
        tails, _ = _tails_and_mass(np.concatenate([parameters] * len(levels), 1), lower.reshape(-1))
        return lower + (excess_over(levels[:, None], tails.reshape(2, len(levels), -1)) < 0)

    def exact_quantiles(self, parameters: Array, levels: Array) -> Array:
        start = np.rint(_estimates(parameters, levels, _COARSE))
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
        return discrete_divergence(log_sum_exp(_log_masses_by_rule(pairs, _COARSE)[0]))


def log_masses(mean: Array, size: Array, counts: Array) -> Array:
    """Of each component, along the first axis of `mean` and `size`."""
    # One `log_gamma` of all three arguments takes a third of the operations.
    # Adding zeros gives them one shape.
    arguments = np.concatenate([counts + size, 0 * counts + size, counts + 1 + 0 * size[:1]])
    components = size.shape[0]
    of_sum, of_size, of_count = np.split(log_gamma(arguments), [components, 2 * components])
    at_zero, per_count = _log_chances(mean, size)
    return of_sum - of_size - of_count + at_zero + counts * per_count


def _log_chances(mean: Array, size: Array) -> tuple[Array, Array]:
    """Of a count of 0, and of each trial that adds 1."""
    total = mean + size
    return size * np.log(size / total), np.log(mean / total)


def _parts(parameters: Array) -> list[Array]:
    return np.split(parameters.clip(min=_LEAST), 3)


def _tails_and_mass(parameters: Array, counts: Array) -> tuple[Array, Array]:
    """The `tails` at whole `counts`, and the chance of just those."""
    weight, mean, size = _parts(parameters[..., None])
    counts = counts[:, None]
    masses = np.exp(log_masses(mean, size, counts))
    height = masses * (counts + size) * (mean / (mean + size))
    tails = beta_tails(size, counts + 1, size / mean, height)
    return (weight * tails).sum(1)[..., 0], (weight * masses).sum(0)[..., 0]


def _estimates(parameters: Array, levels: Array, rule: _Rule) -> Array:
    """Of the quantiles. One beyond the summed counts is not whole yet."""
    log_masses, pieces = _log_masses_by_rule(parameters[..., None], rule)
    small, large = np.split(share_of(log_masses).sum(0)[:, None], [rule.summed], 2)
    at_most = small.cumsum(2)
    passed = (at_most < levels[:, None]).astype(float).sum(2)
    # Scaling a level by the total cancels most of the quadrature's error.
    all_small = at_most[..., -1:]
    wanted = levels[:, None] * (all_small + large.sum(2, keepdims=True)) - all_small
    reached = np.exp(pieces.reach(large, wanted)).clip(rule.summed, _LARGEST)
    return np.where(passed < rule.summed, passed, reached).transpose(1, 0)


def _log_masses_by_rule(parameters: Array, rule: _Rule) -> tuple[Array, Pieces]:
    """Each component's, times its weight: of the summed counts, and then at the pieces' nodes."""
    weight, mean, size = _parts(parameters)
    at_zero, per_count = _log_chances(mean, size)
    at_zero = at_zero + np.log(weight)

    # The ways to a count k are (r + k − 1)/k times those to the last, which spares `log_gamma`.
    counts = np.arange(float(rule.summed))
    inverse = np.append(0, 1 / counts[1:])
    ways = np.log(size * inverse + (1 - inverse)).cumsum(-1)
    small = ways + at_zero + counts * per_count

    pieces = _pieces(mean, size, rule)
    counts = np.exp(pieces.nodes())
    ways = log_gamma_of_large(counts + size)
    by_node = pieces.log_weights() - log_gamma_of_large(counts)  # The 1/k of 1/k! is in d(log k).
    large = ways + by_node + (at_zero - log_gamma(size)) + counts * per_count
    return np.concatenate([small, large], -1), pieces


def _pieces(mean: Array, size: Array, rule: _Rule) -> Pieces:
    """Of the logarithms of the counts that are not summed, where a small size's tail is smooth."""
    first = rule.summed - 0.5
    root = 1 + np.sqrt(1 / mean + 1 / size) * (np.array(rule.cuts) / 3)
    cuts = np.log(cuts_of(mean * root * root * root).clip(first, _LARGEST))
    share = np.linspace(0, 1, rule.even_cuts, endpoint=False)
    even = cuts.max(1, keepdims=True) * share + np.log(first) * (1 - share)
    return Pieces.between(np.concatenate([cuts, even], 1), rule.order)
