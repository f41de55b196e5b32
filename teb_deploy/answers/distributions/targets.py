"""Which distribution each of a model's targets has, and where its parameters lie."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from teb_deploy.answers.distributions.angle import VonMisesMixture
from teb_deploy.answers.distributions.censored import CensoredMixture
from teb_deploy.answers.distributions.classes import ClassChances
from teb_deploy.answers.distributions.count import NegativeBinomialMixture
from teb_deploy.answers.distributions.marginal import Marginal
from teb_deploy.answers.distributions.real import StudentMixture
from teb_deploy.data.recording import Array
from teb_deploy.schema import NO_BOUNDS, Column, ModelInfo, Schema

_BIT_TOLERANCE = 1e-5
"""Of a variance. It allows for the rounding of float32."""


class Group(NamedTuple):
    """A table's targets that have one distribution, and so are worked out together."""

    marginal: Marginal
    positions: list[int] | slice
    """Among the targets."""
    places: list[int] | slice
    """Of their parameters, among all the targets'."""
    targets: int
    numbers: int
    """How many parameters each target has."""


def groups_of(info: ModelInfo) -> list[Group]:
    positions: dict[tuple[Marginal, int], list[int]] = defaultdict(list)
    places: dict[tuple[Marginal, int], list[int]] = defaultdict(list)
    start = 0
    for position, column in enumerate(info.schema.target.columns):
        alike = _marginal(column, info.freedom), column.parameters
        positions[alike].append(position)
        places[alike].extend(range(start, start := start + column.parameters))
    if len(positions) == 1:  # This is the usual case, which needs no copy.
        return [Group(alike[0], slice(None), slice(None), len(positions[alike]), alike[1])]
    return [
        Group(marginal, own, places[marginal, numbers], len(own), numbers)
        for (marginal, numbers), own in positions.items()
    ]


def is_one_class(schema: Schema) -> bool:
    """Whether a forecast of frames gives the chances of one target's classes."""
    return bool(schema.target.columns and schema.target.columns[0].classes)


def is_no_bit(prediction: Array, scale: Array) -> Array:
    """Otherwise, its values are the chances of bits if `scale` is such a bit's deviation."""
    return np.greater(abs(scale * scale - prediction * (1 - prediction)), _BIT_TOLERANCE)


def _marginal(column: Column, freedom: tuple[float, ...]) -> Marginal:
    if column.bounds != NO_BOUNDS:
        return CensoredMixture(StudentMixture(freedom), column.bounds)
    match column.kind:
        case "count":
            return NegativeBinomialMixture()
        case "class":
            return ClassChances()
        case "angle":
            return VonMisesMixture(column.turn or (0.0, 360.0))
    return StudentMixture(freedom)
