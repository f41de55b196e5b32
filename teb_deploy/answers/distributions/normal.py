"""A normal distribution, which the paper's tasks and other frames give each value."""

import math
from statistics import NormalDist

import numpy as np

from teb_deploy.answers.distributions.marginal import Marginal
from teb_deploy.answers.distributions.quadrature import unit_rule
from teb_deploy.data.recording import Array

_LOG_PEAK = -math.log(2 * math.pi) / 2
_NODES, _WEIGHTS = (part[:, None] for part in unit_rule(18))
_DEPTH = 28.0
"""A tail is integrated until the density has fallen by this many nats, which leaves out 1e-12."""
_FARTHEST = 40.0
"""In deviations. The tail beyond it is zero in float64."""


class Normal(Marginal):
    """The parameters are the mean and the standard deviation."""

    def log_prob(self, parameters: Array, points: Array) -> Array:
        distance = (points - parameters[0]) / parameters[1]
        return _LOG_PEAK - distance * distance / 2 - np.log(parameters[1])

    def tails(self, parameters: Array, points: Array) -> Array:
        distance = (points - parameters[0]) / parameters[1]
        start = abs(distance).clip(max=_FARTHEST)
        length = np.sqrt(start * start + 2 * _DEPTH) - start
        nodes = start + length * _NODES
        outer = length * (_WEIGHTS * np.exp(_LOG_PEAK - 0.5 * nodes * nodes)).sum(0)
        is_outer = distance * np.array([[-1.0], [1.0]]) > 0
        return np.where(is_outer, outer, 1 - outer)

    def quantiles(self, parameters: Array, levels: Array) -> Array:
        mean, deviation = np.split(parameters, 2)
        return mean + deviation * np.array([[NormalDist().inv_cdf(level)] for level in levels])

    def divergence(self, pairs: Array) -> Array:
        mean, other_mean, deviation, other_deviation = np.split(pairs.reshape(4, -1), 4)
        ratio, shift = deviation / other_deviation, (mean - other_mean) / other_deviation
        return abs((shift * shift + ratio * ratio - 1) / 2 - np.log(ratio))[0]
