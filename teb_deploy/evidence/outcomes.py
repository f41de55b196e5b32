"""Forecasts set beside what then happened, at every lead."""

import math
from dataclasses import dataclass, replace

import numpy as np

from teb_deploy.answers.distributions.distribution import Distribution
from teb_deploy.answers.left_out import in_parts
from teb_deploy.data.recording import Array
from teb_deploy.runtime.results import Step, class_chances
from teb_deploy.schema import Schema

BAND = (0.05, 0.95)
"""The quantiles whose band `coverage` is measured for."""


@dataclass(frozen=True)
class Outcomes:
    """Each is (rows, leads, values), and NaN where the outcome is unknown."""

    error: Array
    baseline_error: Array
    """The point forecast less the outcome."""
    shortfall: Array
    """How far the outcome lay above the baseline, in a form whose mean is 0 if that is right."""
    move: Array
    """See `move_of`."""
    blind_change: Array
    """How far the baseline lay above the target's last value. It is NaN where that was blank."""
    gain: Array
    """Of each target. A file that gives no distribution has only the whole, as its one value."""
    is_covered: Array | None
    """1 where the outcome lay in the band, and else 0."""

    @classmethod
    def of(cls, forecast: Step, last: Array, future: Array, whole_gain: Array) -> "Outcomes":
        """`whole_gain` is the model's own, for where it gives no distribution."""
        schema, shape = forecast.info.schema, future.shape
        prediction, scale, baseline = (
            values[:, : shape[1]].reshape(shape)
            for values in (forecast.prediction, forecast.scale, forecast.baseline)
        )
        errors = error(schema, prediction, future), error(schema, baseline, future)
        blind_change = error(schema, baseline, last)
        move = move_of(forecast, shape[1]).clip(-1e30, 1e30)
        if forecast.parameters is None:
            gain = whole_gain[:, None, None]
            return cls(*errors, -errors[1] / scale, move, blind_change, gain, is_covered=None)

        informed, blind = forecast.distribution, forecast.baseline_distribution
        # The outcome's rank under the baseline has no tails, and owes nothing to the source.
        shortfall = np.mean(_chances_around(blind, future, schema), 0) - 0.5
        below, at_most = _chances_around(informed, future, schema)
        is_covered = np.where(np.isnan(future), np.nan, (at_most >= BAND[0]) & (below < BAND[1]))
        stages = forecast.by_stages()
        gain = stages.distribution.log_prob(future) - stages.baseline_distribution.log_prob(future)
        # A long horizon has millions of each, so single precision matters.
        parts = (*errors, shortfall, move, blind_change, gain, is_covered)
        dtype = float if shape[1] == 1 else np.float32
        return cls(*(part.astype(dtype) for part in parts))


def outcomes_by_source(
    forecast: Step, last: Array, future: Array, leads: tuple[int, ...]
) -> tuple[dict[str, Outcomes], Array]:
    """By name, with the forecast that lacks only that source as the baseline; and their misses."""
    info, at = forecast.info, np.array(leads) - 1
    parts = [
        (each.prediction[:, :, at], each.scale[:, :, at], each.distribution[:, :, at], each.miss)
        for _, each in in_parts(forecast.left_out, info, forecast.context, future[:, 0])
    ]
    prediction, scale, distribution, misses = map(np.concatenate, zip(*parts, strict=True))
    by_source = {}
    for variant, name in enumerate(info.schema.signals["source"].names, 1):
        against = replace(
            forecast,
            prediction=prediction[:, 0],
            scale=scale[:, 0],
            baseline=prediction[:, variant],
            parameters=distribution[:, [0, variant]],
            stage_parameters=None,
        )
        by_source[name] = Outcomes.of(against, last, future[:, at], forecast.gain)
    return by_source, misses[:, 1:]


def error(schema: Schema, forecast: Array, truth: Array) -> Array:
    """An angle errs by the shorter way round, and one of several classes by 0 or 1."""
    errors = forecast - truth
    for at, column in enumerate(schema.target.columns if schema.is_table else ()):
        if column.turn:
            half_turn = np.ptp(column.turn) / 2
            errors[..., at] = (errors[..., at] + half_turn) % (2 * half_turn) - half_turn
        elif len(column.classes) > 2:
            errors[..., at] = abs(errors[..., at]).round().clip(max=1)
    return errors


def as_forecast(schema: Schema, targets: Array, leading_axes: int) -> Array:
    """Steps of the target as a forecast gives them, with all of a step's values on one axis."""
    values = targets.reshape(*targets.shape[:leading_axes], -1)
    if schema.outcome and schema.target.columns:  # Outside a table, a class is forecast as one-hot.
        return np.where(np.isnan(values), np.nan, values == np.arange(*schema.outcome))
    return values[..., : math.prod(schema.forecast_shape[1:])]


def _chances_around(forecast: Distribution, future: Array, schema: Schema) -> tuple[Array, Array]:
    """The chance of less than each outcome, and of at most that. They differ at a point mass."""
    floors, ceilings = np.transpose([column.bounds for column in schema.target.columns])
    at_most = forecast.cdf(future)
    kinds = np.array([column.kind for column in schema.target.columns])
    has_mass = np.isin(kinds, ("count", "class")) | (future <= floors) | (future >= ceilings)
    if not has_mass.any():
        return at_most, at_most
    mass = np.exp(forecast.log_prob(np.where(has_mass, future, np.nan)))
    return np.where(has_mass, at_most - mass, at_most), at_most


def move_of(forecast: Step, leads: int) -> Array:
    """How far each forecast lies above its baseline, in its deviations: (rows, leads, values)."""
    schema, shape = forecast.info.schema, (len(forecast.kl), leads, -1)
    prediction, scale, baseline = (
        values[:, :leads].reshape(shape)
        for values in (forecast.prediction, forecast.scale, forecast.baseline)
    )
    move = error(schema, prediction, baseline)
    for at, column in enumerate(() if forecast.parameters is None else schema.target.columns):
        # The likeliest of several classes seldom changes, so such a target moves by its mean index.
        if len(column.classes) > 2:
            chances = np.stack(list(class_chances(schema, forecast.parameters, at).values()), -1)
            move[..., at] = (chances[:, 0] - chances[:, 1]) @ np.arange(len(column.classes))
    return np.asarray(move / scale.clip(min=np.finfo(scale.dtype).tiny))
