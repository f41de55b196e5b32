"""Integrals of mixtures, which have no closed form: the KL divergence, and some quantiles.

The range is cut at points that follow every component, and each piece gets a few Gauss–Legendre
nodes. So no peak is missed, however narrow it is or however far from the others.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss

from teb_deploy.answers.distributions.marginal import TINY, safe_log, share_of
from teb_deploy.answers.flags import is_defined
from teb_deploy.data.recording import Array

_PARTS = 24
"""Of a piece, between which a quantile is first interpolated. One Newton step then finishes it."""


@cache
def unit_rule(count: int) -> tuple[Array, Array]:
    """Gauss–Legendre nodes and weights for the interval from 0 to 1."""
    nodes, weights = leggauss(count)
    return (nodes + 1) / 2, weights / 2


class Pieces(NamedTuple):
    """Intervals that follow one another. The arrays are (forecasts, 1, pieces)."""

    starts: Array
    lengths: Array
    order: int
    """How many nodes each has."""

    @classmethod
    def between(cls, cuts: Array, order: int) -> "Pieces":
        """`cuts` is (forecasts, cuts), in any order. Hosts cannot sort a NaN, so it counts as 0."""
        edges = np.sort(np.where(is_defined(cuts), cuts, 0))[:, None]
        starts = edges[..., :-1]
        return cls(starts, edges[..., 1:] - starts, order)

    def nodes(self) -> Array:
        """(forecasts, order × pieces)."""
        return self._flat(self.starts + self.lengths * unit_rule(self.order)[0][:, None])

    def log_weights(self) -> Array:
        return self._flat(safe_log(self.lengths) + np.log(unit_rule(self.order)[1][:, None]))

    def reach(self, masses: Array, wanted: Array) -> Array:
        """(forecasts, levels): the points below which lies as much mass as is `wanted`.

        `masses` is the density at the `nodes` times their weights. `wanted` is (forecasts, levels,
        1).
        """
        by_piece = masses.reshape(-1, self.order, self.lengths.shape[-1])
        own = by_piece.sum(1, keepdims=True)
        through = own.cumsum(2)
        # These two are 1 for the pieces below the point, and for the piece that holds it.
        is_below = (through < wanted).astype(float)
        around = ((1 - is_below).cumsum(2) == 1).astype(float)
        left = wanted - (own * is_below).sum(2, keepdims=True)
        share = _share_of_piece((around[:, :, None] * by_piece[:, None]).sum(3), left)
        return (around * (self.starts + self.lengths * share)).sum(2)

    def _flat(self, by_piece: Array) -> Array:
        return by_piece.reshape(-1, self.order * self.lengths.shape[-1])


def _share_of_piece(masses: Array, wanted: Array) -> Array:
    """That holds the `wanted` mass, if the density is the polynomial through the piece's nodes."""
    order = masses.shape[-1]
    polynomials = masses @ _piece_polynomials(order)
    before, within, of_mass, of_density = np.split(
        polynomials, [_PARTS, 2 * _PARTS, 2 * _PARTS + order + 1], -1
    )
    parts = ((wanted - before) / within.clip(min=TINY)).clip(0, 1)
    share = parts.sum(-1, keepdims=True) / _PARTS
    powers = share ** np.arange(order + 1.0)
    mass, density = ((each * powers).sum(-1, keepdims=True) for each in (of_mass, of_density))
    return share + ((wanted - mass) / density.clip(min=TINY)).clip(-1 / _PARTS, 1 / _PARTS)


@cache
def _piece_polynomials(order: int) -> Array:
    """From the masses at a piece's nodes to four things, side by side.

    They are the mass before each part, the mass within each, and the coefficients of the mass up
    to a share of the piece and of its derivative, lowest first.
    """
    nodes, weights = unit_rule(order)
    powers = np.arange(order + 1)[:, None]
    of_density = np.pad(np.linalg.inv(nodes ** powers[:-1] * weights), [(0, 0), (0, 1)])
    of_mass = np.roll(of_density / (powers.T + 1), 1, 1)
    up_to = of_mass @ np.linspace(0, 1, _PARTS + 1) ** powers
    return np.hstack([up_to[:, :-1], np.diff(up_to), of_mass, of_density])


def cuts_of(by_component: Array) -> Array:
    """From (components, ..., forecasts, cuts) to (forecasts, all their cuts)."""
    *leading, _, cuts = by_component.shape
    axes = len(leading)
    by_forecast = by_component.transpose(axes, *range(axes), axes + 1)
    return by_forecast.reshape(-1, int(np.prod(leading)) * cuts)


def discrete_divergence(log_masses: Array) -> Array:
    """KL over the last axis of (2, forecasts, nodes), in float64.

    Each side is first scaled to a sum of 1. That cancels most of a quadrature's error, and keeps
    the result from being negative by more than rounding.
    """
    masses = share_of(log_masses)
    totals = masses.sum(2)
    log_ratios = log_masses[0] - log_masses[1]
    mean_log_ratio = (masses[0] * log_ratios).sum(1) / totals[0]
    return abs(mean_log_ratio + np.log(totals[1] / totals[0])).astype(float)
