"""The forecasts of all of a model's targets, over any leading axes."""

import math
import reprlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.runtime.distributions.angle import VonMisesMixture
from teb_deploy.runtime.distributions.censored import CensoredMixture
from teb_deploy.runtime.distributions.classes import ClassChances
from teb_deploy.runtime.distributions.count import NegativeBinomialMixture
from teb_deploy.runtime.distributions.marginal import Marginal
from teb_deploy.runtime.distributions.normal import Normal
from teb_deploy.runtime.distributions.real import StudentMixture
from teb_deploy.schema import NO_BOUNDS, Column, ModelInfo, Schema

Family = Callable[[Array], Marginal]

_BLOCK = 4096
"""Forecasts at a time, which keeps memory flat."""
_QUADRATURE_BLOCK = 64
"""The same where each forecast takes hundreds of nodes, so that they stay in the cache."""


@dataclass(frozen=True)
class _Group:
    """Targets of one family, which are worked out together."""

    family: Family
    positions: list[int] | slice
    parameters: Array
    """(*leading axes, targets, numbers)."""
    divergence_block: int = _BLOCK


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """An independent distribution for each entry of an array of `shape`.

    Arguments are broadcast to that shape, and results have it. They are NaN wherever the forecast
    or the argument is.
    """

    shape: tuple[int, ...]
    _groups: tuple[_Group, ...]

    @classmethod
    def of_table(cls, info: ModelInfo, parameters: Array) -> Self:
        """From a graph's output, whose last axis holds the targets' parameters side by side."""
        columns, start = info.schema.target.columns, 0
        alike = defaultdict(list)
        for position, column in enumerate(columns):
            numbers = range(start, start := start + column.parameters)
            family_key = column.kind, column.parameters, column.turn, column.bounds
            alike[family_key].append((position, numbers))
        if len(alike) == 1:  # the usual case, which needs no copy
            by_target = parameters.reshape(
                *parameters.shape[:-1], len(columns), columns[0].parameters
            )
            family = _family(columns[0], info.freedom)
            return cls(
                by_target.shape[:-1], (_Group(family, slice(None), by_target, _QUADRATURE_BLOCK),)
            )
        groups = []
        for members in alike.values():
            positions, places = map(list, zip(*members, strict=True))
            family = _family(columns[positions[0]], info.freedom)
            groups.append(_Group(family, positions, parameters[..., places], _QUADRATURE_BLOCK))
        return cls((*parameters.shape[:-1], len(columns)), tuple(groups))

    @classmethod
    def of_frames(
        cls, schema: Schema, prediction: Array, scale: Array, baseline: Array | None = None
    ) -> Self:
        """The forecast with the source, or, given `baseline`, the one without.

        Each value is the chance of a bit if `scale` is such a bit's deviation. Otherwise it is
        normal, with the paper's variance in the frames' own units.
        """
        mean = prediction if baseline is None else baseline
        leading = mean.shape[: mean.ndim - len(schema.forecast_shape[1:])]
        if schema.target.columns and schema.target.columns[0].classes:
            return cls((*leading, 1), (_Group(ClassChances, [0], mean[..., None, :]),))
        values = mean.reshape(*leading, math.prod(schema.forecast_shape[1:]))
        if not (abs(scale**2 - prediction * (1 - prediction)) > 1e-5).any():
            group = _Group(ClassChances, slice(None), np.stack([1 - values, values], -1))
        else:
            group = _Group(Normal, slice(None), np.stack([values, scale.reshape(values.shape)], -1))
        return cls(mean.shape, (group,))

    def __repr__(self) -> str:
        return f"Distribution(shape={self.shape})"

    def log_prob(self, outcomes: Any) -> Array:
        """Of the density in the data's units; of the mass for counts, classes and bounds."""
        return self._evaluate("log_prob", outcomes)

    def cdf(self, values: Any) -> Array:
        """The chance of at most `values`. An angle's counts from the point opposite the mean."""
        return self._evaluate("cdf", values).clip(0, 1)

    def chance_above(self, values: Any) -> Array:
        """The chance of more than `values`. An angle's counts up to the end of its turn."""
        return self._evaluate("chance_above", values).clip(0, 1)

    def tail_chance(self, outcomes: Any) -> Array:
        """The two-sided chance of an outcome at least as far out."""
        return self._evaluate("tail_chance", outcomes).clip(0, 1)

    def quantile(self, level: Any) -> Array:
        """The least value whose `cdf` reaches `level`. A list of levels adds a first axis."""
        levels = checked_levels(level)
        quantiles = [self._evaluate("quantile", each) for each in levels.flat]
        return np.reshape(quantiles, (*levels.shape, *self.shape))

    def divergence(self, other: "Distribution") -> Array:
        """KL(self ‖ other) in nats, for another forecast of the same model."""
        result = self._undefined()
        for ours, theirs in zip(self._groups, other._groups, strict=True):
            found = np.full(ours.parameters.shape[:-1], np.nan)
            blocks = _blocks(ours.parameters, theirs.parameters, ours.divergence_block)
            for rows, first, second in blocks:
                found.put(rows, ours.family(first).divergence(ours.family(second)))
            result[..., ours.positions] = found
        return result.reshape(self.shape)

    def _evaluate(self, method: str, argument: Any) -> Array:
        result = self._undefined()
        points = _broadcast(argument, self.shape).reshape(result.shape)
        for group in self._groups:
            found = np.full(group.parameters.shape[:-1], np.nan)
            own_points = points[..., group.positions, None]
            for rows, parameters, block in _blocks(group.parameters, own_points, _BLOCK):
                found.put(rows, getattr(group.family(parameters), method)(block[0]))
            result[..., group.positions] = found
        return result.reshape(self.shape)

    def _undefined(self) -> Array:
        """A result, with all of one forecast's values on its last axis."""
        targets = sum(group.parameters.shape[-2] for group in self._groups)
        return np.full((*self._groups[0].parameters.shape[:-2], targets), np.nan)


def checked_levels(level: Any) -> Array:
    levels = _numbers(level)
    if not ((levels > 0) & (levels < 1)).all():
        raise TebError(
            f"A quantile's level lies between 0 and 1, such as 0.95, not {reprlib.repr(level)}."
        )
    return levels


def _family(column: Column, freedom: tuple[float, ...]) -> Family:
    if column.bounds != NO_BOUNDS:
        return partial(CensoredMixture, freedom=freedom, bounds=column.bounds)
    families: dict[str, Family] = {
        "real": partial(StudentMixture, freedom=freedom),
        "count": NegativeBinomialMixture,
        "class": ClassChances,
        "angle": partial(VonMisesMixture, turn=column.turn or (0.0, 360.0)),
    }
    return families[column.kind]


def _blocks(first: Array, second: Array, size: int) -> Iterator[tuple[Array, Array, Array]]:
    """The flat indices where neither array has a NaN on its last axis, and both arrays there.

    Those are laid out as `Marginal` takes them: (last axis, forecasts, 1).
    """
    first, second = first.reshape(-1, first.shape[-1]), second.reshape(-1, second.shape[-1])
    defined = np.flatnonzero(~np.isnan(first.sum(1) + second.sum(1)))
    for start in range(0, len(defined), size):
        rows = defined[start : start + size]
        ours, theirs = (np.ascontiguousarray(part[rows].T, float) for part in (first, second))
        yield rows, ours[..., None], theirs[..., None]


def _broadcast(argument: Any, shape: tuple[int, ...]) -> Array:
    numbers = _numbers(argument)
    try:
        return numbers if numbers.shape == shape else np.broadcast_to(numbers, shape)
    except ValueError as error:
        raise TebError(
            f"Values of the shape {numbers.shape} do not fit forecasts of the shape {shape}. "
            "Pass one number, or one for each target."
        ) from error


def _numbers(argument: Any) -> Array:
    try:
        return np.asarray(argument, float)
    except (ValueError, TypeError) as error:
        raise TebError(
            f"Pass a number or an array of them, not {reprlib.repr(argument)}."
        ) from error
