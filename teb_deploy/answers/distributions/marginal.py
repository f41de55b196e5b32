"""What the distribution of every kind of target can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from teb_deploy.data.recording import Array

TINY = 1e-300
"""Stands in for a chance of zero, so that its logarithm is finite."""

_NEGLIGIBLE_LOG = -60.0
"""Beside 1, a smaller exponential counts for nothing, and one that underflows is slow."""


@dataclass(frozen=True)
class Marginal(ABC):
    """The distribution of one value. It holds only what all its forecasts have in common.

    `parameters` is (numbers, forecasts), in float64 and in the order of the graph's `distribution`
    output. Points and results are (forecasts,). What a NaN gives is left to the caller to mend.
    """

    @abstractmethod
    def log_prob(self, parameters: Array, points: Array) -> Array:
        """The logarithm of the mass where a point has any, and of the density elsewhere."""

    @abstractmethod
    def tails(self, parameters: Array, points: Array) -> Array:
        """(2, forecasts): the chances of at most each point, and of more.

        Each keeps its precision when it is small.
        """

    @abstractmethod
    def quantiles(self, parameters: Array, levels: Array) -> Array:
        """(levels, forecasts): the least values whose `cdf` reaches some constant levels."""

    @abstractmethod
    def divergence(self, pairs: Array) -> Array:
        """KL(first ‖ second) in nats, from parameters of the shape (numbers, 2, forecasts, 1)."""

    def cdf(self, parameters: Array, points: Array) -> Array:
        return self.tails(parameters, points)[0]

    def chance_above(self, parameters: Array, points: Array) -> Array:
        return self.tails(parameters, points)[1]

    def tail_chance(self, parameters: Array, points: Array) -> Array:
        """The two-sided p-value of each point as an outcome."""
        return two_sided(self.tails(parameters, points))

    def exact_quantiles(self, parameters: Array, levels: Array) -> Array:
        """As `quantiles`, with as many more rounds as some forecast needs. It cannot be traced."""
        return self.quantiles(parameters, levels)


def two_sided(tails: Array) -> Array:
    """Both tails count the outcome's own mass, so one under 5% comes at most 5% of the time."""
    return (2 * tails.min(0)).clip(max=1)


def smaller_tail(levels: Array) -> tuple[Array, Array]:
    """For each quantile, the direction in which that leads, −1 or 1, and its chance."""
    return np.where(levels < 0.5, -1.0, 1.0), np.minimum(levels, 1 - levels)


def stacked(*arrays: Array) -> Array:
    return np.concatenate([each[None] for each in arrays])


def safe_log(chance: Array) -> Array:
    return np.log(chance.clip(min=TINY))


def log_sum_exp(terms: Array) -> Array:
    """Over the first axis."""
    largest = terms.max(0)
    return largest + np.log(share_of(terms - largest).sum(0))


def share_of(log_share: Array) -> Array:
    """The exponential, for a term of a sum that is at least about 1."""
    # NumPy clips between two bounds several times faster than at one.
    return np.exp(log_share.clip(_NEGLIGIBLE_LOG, -_NEGLIGIBLE_LOG))
