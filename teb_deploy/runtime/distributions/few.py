"""The two scores of a monitored step, for a few real or positive targets at a time.

`Distribution` takes some two hundred NumPy calls for them, which is nothing for a batch and most of
the time of a lone step. This is the same arithmetic in far fewer calls, and is tested against it.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.runtime.distributions.marginal import TINY
from teb_deploy.runtime.distributions.quadrature import NODES_PER_PIECE, unit_rule
from teb_deploy.runtime.distributions.real import shapes_of
from teb_deploy.schema import Bounds, ModelInfo

MOST_SURPRISES, MOST_DIVERGENCES = 10, 4
"""Forecasts of one target each. Beyond these, `Distribution` is faster."""


def takes(info: ModelInfo, forecasts: int, most: int) -> bool:
    """Whether this module is the way to score so many forecasts of that model."""
    return (
        0 < forecasts <= most
        and _are_even(info.freedom)
        and all(column.kind in ("real", "positive") for column in info.schema.target.columns)
    )


def surprises(info: ModelInfo, parameters: Array, outcomes: Array) -> Array:
    """−log of each outcome's two-sided tail chance."""
    columns, found = info.schema.target.columns, []
    mixtures = parameters.reshape(outcomes.size, -1).tolist()
    for at, outcome in enumerate(outcomes.ravel().tolist()):
        floor, ceiling = columns[at % len(columns)].bounds
        point = floor if outcome <= floor else ceiling if outcome >= ceiling else outcome
        at_most, above = _tails(mixtures[at], info.freedom, point)
        # At a bound, the tail that leads inward holds all the chance.
        chance = 2 * (
            at_most if point == floor else above if point == ceiling else min(at_most, above)
        )
        found.append(0.0 if chance >= 1 else -math.log(TINY if chance < TINY else chance))
    return np.array(found).reshape(outcomes.shape)


def divergences(info: ModelInfo, parameters: Array) -> Array:
    """KL of the forecast from the baseline over all targets, from (..., 2, their parameters)."""
    columns, totals = info.schema.target.columns, []
    for row in parameters.reshape(-1, 2, len(columns), 3 * len(info.freedom)):
        total = 0.0
        for at, column in enumerate(columns):
            total += _divergence(row[:, at], info.freedom, column.bounds)
        totals.append(total)
    return np.array(totals).reshape(parameters.shape[:-2])


@cache
def _are_even(freedom: tuple[float, ...]) -> bool:
    return bool(freedom) and not any(degrees % 2 for degrees in freedom)


def _tails(mixture: list[float], freedom: tuple[float, ...], point: float) -> tuple[float, float]:
    """As `StudentMixture.tails`."""
    count, at_most, above = len(freedom), 0.0, 0.0
    for at, degrees in enumerate(freedom):
        weight, location, scale = mixture[at::count]
        distance = (point - location) / scale
        root = math.sqrt(degrees + distance * distance)
        share = degrees / (2 * root * (root + abs(distance)))
        rest, total = 1 - share, 0.0
        for coefficient in _series(degrees):
            total = total * rest + coefficient
        outer = weight * total * share ** (degrees / 2)
        at_most += outer if distance < 0 else weight - outer
        above += weight - outer if distance < 0 else outer
    return at_most, above


@cache
def _series(degrees: float) -> tuple[float, ...]:
    half = int(degrees // 2)
    return tuple(float(math.comb(half - 1 + power, power)) for power in reversed(range(half)))


class _Rule(NamedTuple):
    """The linear steps of the quadrature, as matrices. Both mixtures' components go in one list."""

    cuts: Array
    """From the two mixtures' parameters."""
    ends: Array
    """The places of each piece's two ends among the sorted cuts."""
    piece: Array
    """From those two ends, the piece's nodes and then their weights."""
    by_component: Array
    """The places of the weights, of the locations and of the scales among the parameters."""
    inverse_root: Array
    exponent: Array
    """For each component, 1/√ν and −(ν + 1)/2."""
    peaks: Array
    """For each mixture, the height of its own components' densities, and 0 for the other's."""


@cache
def _rule(freedom: tuple[float, ...]) -> _Rule:
    shapes, count = shapes_of(freedom), len(freedom)
    own = np.eye(count)[shapes.cut_component]
    cuts = np.kron(np.eye(2), np.hstack([0 * own, own, own * shapes.cuts.reshape(-1, 1)]))
    nodes, weights = (part[:, None] for part in unit_rule(NODES_PER_PIECE))
    degrees, places = np.tile(freedom, 2)[:, None], np.arange(6 * count).reshape(2, 3, count)
    return _Rule(
        cuts=cuts,
        ends=np.arange(len(cuts) - 1) + np.array([[0], [1]]),
        piece=np.block([[1 - nodes, nodes], [-weights, weights]]),
        by_component=np.hstack([*places])[..., None],
        inverse_root=degrees**-0.5,
        exponent=np.repeat(-0.5 - degrees / 2, NODES_PER_PIECE * (len(cuts) - 1), 1),
        peaks=np.kron(np.eye(2), np.exp(shapes.log_peak.ravel())),
    )


def _divergence(mixtures: Array, freedom: tuple[float, ...], bounds: Bounds) -> float:
    """As `StudentMixture.divergence` or `CensoredMixture`'s, for two mixtures' parameters."""
    rule, numbers = _rule(freedom), mixtures.ravel()
    cuts = rule.cuts.dot(numbers)
    if math.isnan(cuts[0]):
        return math.nan
    cuts.sort()
    floor, ceiling = bounds
    if floor > -math.inf:
        np.maximum(cuts, floor, out=cuts)
    if ceiling < math.inf:
        np.minimum(cuts, ceiling, out=cuts)
    nodes, lengths = rule.piece.dot(cuts[rule.ends]).reshape(2, -1)
    weight, location, scale = numbers[rule.by_component]
    terms = nodes - location
    terms *= rule.inverse_root / scale
    terms *= terms
    terms += 1
    terms **= rule.exponent
    densities = (rule.peaks * (weight / scale).T).dot(terms)
    for tail, bound in enumerate(bounds):
        if math.isfinite(bound):  # The chance of a bound is one more node, of length 1.
            masses = [[_tails(each, freedom, bound)[tail]] for each in mixtures.tolist()]
            densities, lengths = np.concatenate([masses, densities], 1), np.append(1, lengths)
    densities += TINY
    (ours, theirs), (total, other_total) = densities, densities.dot(lengths).tolist()
    mean_log_ratio = float((ours * lengths).dot(np.log(ours / theirs))) / total
    return max(mean_log_ratio + math.log(other_total / total), 0.0)
