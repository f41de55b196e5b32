"""A direction: a mixture of von Mises distributions."""

from dataclasses import dataclass

import numpy as np

from teb_deploy.answers.distributions.marginal import (
    TINY,
    Marginal,
    log_sum_exp,
    safe_log,
    share_of,
    stacked,
)
from teb_deploy.answers.distributions.quadrature import (
    Pieces,
    cuts_of,
    discrete_divergence,
    unit_rule,
)
from teb_deploy.answers.distributions.search import each_pair, excess_over, settle
from teb_deploy.answers.distributions.special import cos, floor, polar, scaled_bessel
from teb_deploy.data.recording import Array

_TURN = 2 * np.pi
_NODES, _WEIGHTS = unit_rule(20)
_DEPTH = 25.0
"""A tail is integrated until the density has fallen by this many nats."""
_CUTS = np.array([-5.0, -2.5, -0.9, 0.9, 2.5, 5.0])
"""In deviations of the normal distribution that a component resembles."""
_EVEN_CUTS = np.linspace(-np.pi, np.pi, 17)
"""Between two narrow peaks a log-density has a kink, which only short pieces integrate well."""
_NODES_FOR_QUANTILES, _NODES_FOR_DIVERGENCE = 7, 4
"""In each piece. Interpolating within one takes more than integrating over it."""
_BESSEL_DEGREE = 18
"""It is right to 6e-8."""


@dataclass(frozen=True)
class VonMisesMixture(Marginal):
    """The parameters are weights, then directions in the data's units, then concentrations κ.

    A circle has no least value. So `tails` and `quantiles` go round it from the point opposite the
    mean, while `chance_above` goes from a point to the end of `turn`.
    """

    turn: tuple[float, float]

    def log_prob(self, parameters: Array, points: Array) -> Array:
        log_density = self._mixture(parameters).log_density(points * self._radians_per_unit)
        return log_density + np.log(self._radians_per_unit)

    def tails(self, parameters: Array, points: Array) -> Array:
        mixture = self._mixture(parameters)
        return mixture.tails(points * self._radians_per_unit, mixture.mean())

    def chance_above(self, parameters: Array, points: Array) -> Array:
        mixture, (start, end) = self._mixture(parameters), self.turn
        ends = points.clip(start, end), np.array(end)
        inside = mixture.arc(*(mixture.position(each * self._radians_per_unit) for each in ends))
        return np.where(points <= start, 1, np.where(points >= end, 0, inside))

    def quantiles(self, parameters: Array, levels: Array) -> Array:
        mixture = self._mixture(parameters[..., None])
        mean = mixture.mean()
        pieces = mixture.pieces(mean, _NODES_FOR_QUANTILES)
        masses = share_of(mixture.log_density(mean + pieces.nodes()) + pieces.log_weights())
        angles = mean + pieces.reach(masses, masses.sum(1)[:, None, None] * levels[:, None])
        return self._within_turn(angles).transpose(1, 0)

    def exact_quantiles(self, parameters: Array, levels: Array) -> Array:
        start = self.quantiles(parameters, levels)
        mean = np.tile(self._mixture(parameters).mean(), len(levels))
        parameters, levels = each_pair(parameters, levels)

        def excess_and_density(entries: Array, angles: Array) -> tuple[Array, Array]:
            mixture = self._mixture(parameters[:, entries])
            excess = excess_over(levels[entries], mixture.tails(angles, mean[entries]))
            return excess, np.exp(mixture.log_density(angles))

        angles = mean + _wrapped(start.ravel() * self._radians_per_unit - mean)
        angles = settle(excess_and_density, levels, angles, (mean - np.pi, mean + np.pi))
        return self._within_turn(angles).reshape(start.shape)

    def divergence(self, pairs: Array) -> Array:
        mixtures = self._mixture(pairs)
        pieces = mixtures.pieces(np.array(0.0), _NODES_FOR_DIVERGENCE)
        return discrete_divergence(mixtures.log_density(pieces.nodes()) + pieces.log_weights())

    @property
    def _radians_per_unit(self) -> float:
        return _TURN / (self.turn[1] - self.turn[0])

    def _mixture(self, parameters: Array) -> "_InRadians":
        weight, direction, concentration = np.split(parameters, 3)
        concentration = concentration.clip(min=TINY)
        area = _TURN * scaled_bessel(concentration, _BESSEL_DEGREE)
        return _InRadians(weight, direction * self._radians_per_unit, concentration, area)

    def _within_turn(self, angles: Array) -> Array:
        start, end = self.turn
        values = angles / self._radians_per_unit
        return values - (end - start) * floor((values - start) / (end - start))


@dataclass(frozen=True)
class _InRadians:
    """Some mixtures' components."""

    weight: Array
    direction: Array
    concentration: Array
    area: Array
    """Under each component's curve; see `log_height`."""

    def log_density(self, angles: Array) -> Array:
        # This takes two sines for each angle, and not one for each angle and component.
        cosine = cos(angles) * cos(self.direction) + np.sin(angles) * np.sin(self.direction)
        exponent = log_height(self.concentration, cosine)
        return log_sum_exp(exponent + safe_log(self.weight / self.area))

    def mean(self) -> Array:
        """The circular mean."""
        angles, areas = _tail_nodes(0 * self.concentration, self.concentration)
        pull = self.weight * (cos(angles) * areas).sum(-1) / areas.sum(-1)
        return polar((pull * cos(self.direction)).sum(0), (pull * np.sin(self.direction)).sum(0))[0]

    def tails(self, angles: Array, mean: Array) -> Array:
        point, opposite = self.position(angles), self.position(mean + np.pi)
        return stacked(self.arc(opposite, point), self.arc(point, opposite))

    def position(self, angles: Array) -> tuple[Array, Array]:
        """The offset from each component's peak, and the chance beyond, negated past the peak."""
        offset = _wrapped(angles - self.direction)
        beyond = _tail_nodes(abs(offset), self.concentration)[1].sum(-1) / self.area
        return offset, np.where(offset < 0, beyond, -beyond)

    def arc(self, first: tuple[Array, Array], last: tuple[Array, Array]) -> Array:
        """The chance of lying on the way up from one `position` to another.

        It is put together from the components' tails, so that a small chance keeps its precision.
        """
        (start, before), (end, after) = first, last
        peaks_passed = (end < start).astype(float) + (end >= 0) - (start >= 0)
        return (self.weight * (after - before + peaks_passed)).sum(0).clip(0, 1)

    def pieces(self, centre: Array, order: int) -> Pieces:
        """Of the whole turn, as angles from `centre`."""
        offsets = (_CUTS / np.sqrt(self.concentration)).clip(-np.pi, np.pi)
        cuts = cuts_of(_wrapped(self.direction - centre + offsets))
        return Pieces.between(np.concatenate([cuts, 0 * cuts[:, :1] + _EVEN_CUTS], 1), order)


def log_height(concentration: Array, cosine: Array) -> Array:
    """Of a component's curve, at the `cosine` of an angle from its peak, where it is 1."""
    return concentration * (cosine - 1)


def _wrapped(angles: Array) -> Array:
    return angles - _TURN * np.rint(angles / _TURN)


def _tail_nodes(angle: Array, concentration: Array) -> tuple[Array, Array]:
    """On a new last axis, the nodes and terms of ∫ exp(κ(cos t − 1)) dt from `angle` to π."""
    # The exponent is −2κ·sin²(t/2), so the end is known by its half's sine. The sine of half the
    # length follows, and a cubic that is never under the arcsine gives the length.
    sine = np.sin(angle / 2)
    end_square = (sine * sine + _DEPTH / 2 / concentration).clip(max=1)
    chord = np.sqrt(end_square) * cos(angle / 2) - np.sqrt(1 - end_square) * sine
    length = np.minimum(chord * (2 + (np.pi - 2) * chord * chord), np.pi - angle)[..., None]
    nodes = angle[..., None] + length * _NODES
    return nodes, np.exp(log_height(concentration[..., None], cos(nodes))) * length * _WEIGHTS
