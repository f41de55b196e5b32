"""Counts: a mixture of negative binomials, which holds Poisson's law as a limit."""

import math

from torch import Tensor

from teb_deploy.answers.distributions.count import log_masses
from teb_deploy.nn.kinds.family import (
    Family,
    Parameters,
    in_torch,
    log_mixture,
    rough_rank,
    size_of_log_odds,
)
from teb_deploy.schema import COMPONENTS

_COUNT = COMPONENTS["count"]
_LEAST_DISPERSION = 1e-4
"""1/r. For a mean under 100, such a component's variance is within 1% of Poisson's."""
_BEND = 0.2
"""In forecast errors: the width of the bend by which a linear forecast is kept above zero."""
_LEAST_MEAN = 1e-9
_LOGISTIC_SLOPE = math.log(4) / math.sqrt(2 / math.pi)
"""It gives a standard normal distribution the mean absolute size of a logistic one."""
_LEAST_TELLING_MEAN = 3.0
"""A smaller count is too coarse for its rank to say whether the spread is right."""


class NegativeBinomialMixture(Family):
    """The parameters are (weight, mean, size r), with a variance of mean + mean²/r."""

    def __init__(self) -> None:
        super().__init__({"log_factor": _COUNT, "logit": _COUNT, "log_dispersion": _COUNT})

    def resolve(self, raw: Tensor, origin: Tensor, unit: Tensor) -> Parameters:
        shift, logarithms = raw.double().split([1, 3 * _COUNT])
        factor, odds, dispersion = logarithms.exp().chunk(3)
        positive = _above_zero(origin + unit * shift, unit)
        size = 1 / (dispersion + _LEAST_DISPERSION)
        return odds / odds.sum(0), (positive * factor).clamp(min=_LEAST_MEAN), size

    def around(self, raw: Tensor, origin: Tensor, length: Tensor, floor: Tensor) -> Parameters:
        """For a large count, the factors and the dispersion are in lengths, and not in means."""
        shift, logarithms = raw.double().split([1, 3 * _COUNT])
        log_factor, logit, log_excess = logarithms.chunk(3)
        mean = _above_zero(origin + length * shift, length)
        relative_length = length / (mean + length)
        factor, odds, excess = (log_factor * relative_length).exp(), logit.exp(), log_excess.exp()
        size = 1 / (excess * relative_length.square() + _LEAST_DISPERSION)
        return odds / odds.sum(0), (mean * factor).clamp(min=_LEAST_MEAN), size

    def log_prob(self, parameters: Parameters, outcome: Tensor) -> Tensor:
        weight, mean, size = parameters
        return log_mixture(weight, in_torch(log_masses, mean, size, outcome.clamp(min=0)).exp())

    def moments(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        weight, mean, size = parameters
        overall = (weight * mean).sum(0)
        apart = mean - overall
        return overall, (weight * (apart * apart + mean + mean * mean / size)).sum(0).sqrt()

    def remoteness(self, parameters: Parameters, outcome: Tensor) -> tuple[Tensor, Tensor]:
        """The cube root of a large count is about normal (Wilson and Hilferty)."""
        weight, mean, size = parameters
        variance = (1 / mean + 1 / size) / 9
        root = (((outcome.clamp(min=0) + 1 / 6) / mean).log() / 3).exp()
        rank = rough_rank(weight, _LOGISTIC_SLOPE * (root - 1 + variance) / variance.sqrt())
        tells = ((weight * mean).sum(0) / _LEAST_TELLING_MEAN - 1).clamp(0, 1)
        return size_of_log_odds(rank), tells


def _above_zero(linear: Tensor, unit: Tensor) -> Tensor:
    return (linear + (linear * linear + (_BEND * unit) ** 2).sqrt()) / 2
