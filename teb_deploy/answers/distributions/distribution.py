"""The forecasts of all of a model's targets, over any leading axes."""

import math
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from teb_deploy.answers.distributions.classes import ClassChances
from teb_deploy.answers.distributions.marginal import Marginal
from teb_deploy.answers.distributions.normal import Normal
from teb_deploy.answers.distributions.targets import groups_of, is_no_bit, is_one_class
from teb_deploy.data.recording import Array
from teb_deploy.errors import TebError
from teb_deploy.schema import ModelInfo, Schema

# Forecasts are taken some at a time, which keeps memory flat and working arrays in the cache.
_BLOCK, _CLOSED_FORM_BLOCK = 2048, 4096
_QUANTILE_BLOCK = 512
"""For a mixture, whose quantiles take a hundred points each."""


@dataclass(frozen=True)
class _Group:
    """Targets of one distribution, which are worked out together."""

    marginal: Marginal
    positions: list[int] | slice
    parameters: Array
    """(*leading axes, targets, numbers)."""

    def block(self, of_mixtures: int) -> int:
        return (
            _CLOSED_FORM_BLOCK if isinstance(self.marginal, ClassChances | Normal) else of_mixtures
        )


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
        leading, groups = parameters.shape[:-1], []
        for group in groups_of(info):
            own = parameters[..., group.places].reshape(*leading, group.targets, group.numbers)
            groups.append(_Group(group.marginal, group.positions, own))
        return cls((*leading, len(info.schema.target.columns)), tuple(groups))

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
        if is_one_class(schema):
            return cls((*leading, 1), (_Group(ClassChances(), [0], mean[..., None, :]),))
        values = mean.reshape(*leading, math.prod(schema.forecast_shape[1:]))
        if not is_no_bit(prediction, scale).any():
            group = _Group(ClassChances(), slice(None), np.stack([1 - values, values], -1))
        else:
            group = _Group(
                Normal(), slice(None), np.stack([values, scale.reshape(values.shape)], -1)
            )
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

    @np.errstate(all="ignore")
    def quantile(self, level: Any) -> Array:
        """The least value whose `cdf` reaches `level`. A list of levels adds a first axis."""
        levels = checked_levels(level)
        result = self._undefined(levels.size)
        for group in self._groups if levels.size else ():
            found = np.full((levels.size, math.prod(group.parameters.shape[:-1])), np.nan)
            for rows, (parameters,) in _blocks(group.block(_QUANTILE_BLOCK), group.parameters):
                found[:, rows] = group.marginal.exact_quantiles(parameters, levels.ravel())
            result[..., group.positions] = found.reshape(levels.size, *group.parameters.shape[:-1])
        return result.reshape((*levels.shape, *self.shape))

    @np.errstate(all="ignore")
    def _evaluate(self, method: str, argument: Any) -> Array:
        result = self._undefined()
        points = _broadcast(argument, self.shape).reshape(result.shape)
        for group in self._groups:
            found = np.full(group.parameters.shape[:-1], np.nan)
            own_points = points[..., group.positions, None]
            for rows, (parameters, block) in _blocks(_BLOCK, group.parameters, own_points):
                found.put(rows, getattr(group.marginal, method)(parameters, block[0]))
            result[..., group.positions] = found
        return result.reshape(self.shape)

    def _undefined(self, *first_axes: int) -> Array:
        """A result, with all of one forecast's values on its last axis."""
        targets = sum(group.parameters.shape[-2] for group in self._groups)
        return np.full((*first_axes, *self._groups[0].parameters.shape[:-2], targets), np.nan)


def checked_levels(level: Any) -> Array:
    levels = _numbers(level)
    if not ((levels > 0) & (levels < 1)).all():
        raise TebError(
            f"A quantile's level lies between 0 and 1, such as 0.95, not {reprlib.repr(level)}."
        )
    return levels


def _blocks(size: int, *arrays: Array) -> Iterator[tuple[Array, list[Array]]]:
    """The flat indices where no array has a NaN on its last axis, and the arrays there.

    Those are laid out as a `Marginal` takes them: (last axis, forecasts).
    """
    flat = [each.reshape(-1, each.shape[-1]) for each in arrays]
    defined = np.flatnonzero(~np.isnan(sum(each @ np.ones(each.shape[1]) for each in flat)))
    for start in range(0, len(defined), size):
        rows = defined[start : start + size]
        yield rows, [np.ascontiguousarray(each[rows].T, float) for each in flat]


def _broadcast(argument: Any, shape: tuple[int, ...]) -> Array:
    numbers = _numbers(argument)
    try:
        return numbers if numbers.shape == shape else np.broadcast_to(numbers, shape)
    except ValueError as error:
        raise TebError(
            f"Values of the shape {numbers.shape} do not fit forecasts of the shape {shape}.",
            "Pass one number, or one for each target.",
        ) from error


def _numbers(argument: Any) -> Array:
    try:
        return np.asarray(argument, float)
    except (ValueError, TypeError) as error:
        raise TebError(
            f"Pass a number or an array of them, not {reprlib.repr(argument)}."
        ) from error
