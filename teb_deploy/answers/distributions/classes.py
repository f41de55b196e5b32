"""One of a few classes, which count from 0."""

import numpy as np

from teb_deploy.answers.distributions.marginal import Marginal, stacked
from teb_deploy.data.recording import Array

_LEAST_CHANCE = 1e-38
"""The networks work in float32, where a smaller chance is zero."""


class ClassChances(Marginal):
    """The parameters are each class's chance. Tails and quantiles follow the classes' order."""

    def log_prob(self, parameters: Array, points: Array) -> Array:
        return _log(_chance_of(parameters, _indices(parameters) == points))

    def tails(self, parameters: Array, points: Array) -> Array:
        is_above = _indices(parameters) > points
        return stacked(_chance_of(parameters, ~is_above), _chance_of(parameters, is_above))

    def tail_chance(self, parameters: Array, points: Array) -> Array:
        """Classes have no two sides, so the tail is all that are no likelier than the outcome."""
        own = (parameters * (_indices(parameters) == points)).sum(0)
        return _chance_of(parameters, parameters <= own)

    def quantiles(self, parameters: Array, levels: Array) -> Array:
        at_most = parameters[:-1].cumsum(0) / parameters.sum(0)
        return (at_most[:, None] < levels[:, None]).astype(float).sum(0)

    def divergence(self, pairs: Array) -> Array:
        chances = pairs[..., 0] / pairs[..., 0].sum(0)
        ours, theirs = np.split(_log(chances), 2, 1)
        return abs((chances[:, :1] * (ours - theirs)).sum(0))[0]


def _indices(chances: Array) -> Array:
    return np.arange(float(chances.shape[0]))[:, None]


def _chance_of(chances: Array, is_chosen: Array) -> Array:
    return (chances * is_chosen).sum(0) / chances.sum(0)


def _log(chance: Array) -> Array:
    return np.log(chance.clip(min=_LEAST_CHANCE))
