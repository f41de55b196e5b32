"""What is set from the rows before any stage trains: how each column is read, and a first shape."""

import numpy as np
import torch
from torch import Tensor

from teb_deploy.data.dynamics import drifts
from teb_deploy.data.extras import with_extras
from teb_deploy.data.recording import Array, Recording
from teb_deploy.nn.kinds.classes import ClassChances
from teb_deploy.nn.kinds.count import NegativeBinomialMixture
from teb_deploy.nn.kinds.family import Family
from teb_deploy.nn.kinds.real import FIRST_OFFSETS, FIRST_SCALES, StudentMixture
from teb_deploy.nn.scaling import StoredScaling
from teb_deploy.nn.table.calendar import SourceHours
from teb_deploy.nn.table.features import BlindFeatures, Normaliser, SourceFeatures
from teb_deploy.nn.table.memory import Memory
from teb_deploy.nn.table.output import Output
from teb_deploy.nn.table.screening import ABSURD
from teb_deploy.nn.table.terms import ColumnTerms
from teb_deploy.schema import Column, Schema
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.table.start.growth import longest_series
from teb_deploy.train.table.start.plausibility import start_plausibility

_WILDEST = 1e9
"""Standard deviations from the mean, past which a number is a fault's code and no measurement."""
_LOG_FACTORS, _LEAST_EXCESS = (-0.3, 0.0, 0.3), 0.1
"""Where the components of a count start. A dispersion of zero could never be trained to grow."""


class Survey:
    """A recording's columns in standard units, and the statistics that say how to read them."""

    def __init__(self, recording: Recording, schema: Schema, scaling: StoredScaling) -> None:
        self.recording, self.schema = recording, schema
        rows_of = dict(recording.rows_by_series())
        self.standard: dict[str, Array] = {}
        for role in schema.signals:
            values, units = recording.values[role], scaling[role]
            standard = (values - units.centre) / units.spread
            for name, own in zip(schema.known_series, units.known, strict=False):
                rows = rows_of.get(name, slice(0))
                standard[rows] = (values[rows] - own.centre) / own.spread
            for at in np.flatnonzero(units.least_level):
                # Steps in units of the level are those of the logarithm.
                standard[:, at] = np.log(abs(values[:, at]) / units.least_level[at] + 1)
            self.standard[role] = standard
        self.least_levels = {
            role: np.array(scaling[role].least_level or np.zeros(signal.size))
            for role, signal in schema.signals.items()
        }
        self._long_series = longest_series(recording)

    def steps(self, values: Array) -> Array:
        """Of (rows, columns). There is none into the first row, over a break or from a blank."""
        steps = np.diff(values, axis=0, prepend=np.nan)
        return np.where(self.recording.breaks[:, None], np.nan, steps)

    def correlation(self, values: Array) -> Array:
        """Of each column with its own last value."""
        variance = np.maximum(_mean((values - _mean(values)) ** 2), np.finfo(float).tiny)
        return (1 - _mean(self.steps(values) ** 2) / (2 * variance)).clip(0, 1)

    def drifts(self, values: Array) -> Array:
        """Whether each column's level drifts in most of the long series."""
        series = [values[rows] for rows in self._long_series]
        votes = [[drifts(column[np.isfinite(column)]) for column in own.T] for own in series]
        return np.mean(votes, 0) > 0.5


def start_memory(memory: Memory, survey: Survey) -> None:
    schema, recording = survey.schema, survey.recording
    columns = schema.columns
    is_held = [bool(column.classes or column.turn) for column in columns]
    standard = np.hstack(list(survey.standard.values()))
    correlation = survey.correlation(standard)
    _fill(memory.carry, np.where(is_held, 1, correlation))

    values = np.hstack([recording.values[role] for role in schema.signals])
    deviation = _mean((values - _mean(values)) ** 2) ** 0.5
    limits = abs(_mean(values)) + _WILDEST * np.where(deviation > 0, deviation, 1)
    _fill(memory.presence.limit, limits)
    least_levels = np.concatenate(list(survey.least_levels.values()))
    reach = start_plausibility(memory, recording, least_levels)
    if memory.presence_ahead:
        # A value that is known ahead has no rows around it, so only an absurd one is left out.
        has_level = (
            ~survey.drifts(standard) & (least_levels == 0) & (len(recording.series_names) < 2)
        )
        limits = np.where(
            has_level, np.minimum(abs(_mean(values)) + ABSURD * reach, limits), limits
        )
        _fill(memory.presence_ahead.limit, limits[[column.ahead for column in columns]])


def start_source(features: SourceFeatures, survey: Survey) -> None:
    usual = _start_hours(features.hours, survey) if features.hours else 0
    start_column_terms(features.terms, "source", survey, usual)


def _start_hours(hours: SourceHours, survey: Survey) -> Array:
    """Gives what is usual for each source on each row."""
    times = with_extras(survey.recording, survey.schema).values["time"]
    schedule, standard = hours.schedule.along(times), survey.standard["source"]
    _fill(hours.centre, schedule.mean(0))
    schedule = schedule - schedule.mean(0)
    # A named class has no value to take anything off, and a growing column no lasting height.
    is_number = np.array([not column.classes for column in survey.schema.signals["source"].columns])
    has_height = is_number & (survey.least_levels["source"] == 0) & (schedule.std(0) > 0)
    variance = np.where(has_height, schedule.var(0), np.inf)
    height = _mean((standard - _mean(standard)) * schedule) / variance
    _fill(hours.height, height)
    return np.asarray(height * schedule)


def start_column_terms(
    terms: ColumnTerms, role: str, survey: Survey, usual: Array | float = 0
) -> None:
    standard = survey.standard[role] - usual
    channels = terms.channels(torch.as_tensor(standard)).numpy()
    channels[np.isnan(standard)[:, terms.channels.column.numpy()]] = np.nan
    is_plain = np.isin(range(channels.shape[1]), terms.channels.plain)
    is_relative = survey.least_levels[role][terms.channels.column.numpy()] > 0
    is_drifting = (survey.drifts(channels) | is_relative) & is_plain
    _fill(terms.centre, _mean(channels))
    _fill(terms.drifts, is_drifting)
    _fill(terms.is_smooth, is_drifting | (survey.correlation(channels) > TABLES.smooth_correlation))


def start_blind_features(features: BlindFeatures, survey: Survey) -> None:
    for role, terms in features.columns.items():
        assert isinstance(terms, ColumnTerms)
        start_column_terms(terms, role, survey)
    columns, values = survey.schema.target.columns, survey.standard["target"]
    steps = features.target.turns(torch.as_tensor(survey.steps(values))).numpy()
    is_class = np.array([column.kind == "class" for column in columns])
    is_angle = np.array([column.kind == "angle" for column in columns])
    deviation = _mean((values - _mean(values)) ** 2) ** 0.5
    usual_step = np.where(is_class, deviation, _mean(abs(steps)))
    usual_step = np.where(usual_step > 0, usual_step, 1)
    is_drifting = survey.drifts(values) | (survey.least_levels["target"] > 0)
    _fill(features.centre, _mean(values))
    _fill(features.has_level, ~is_angle & (is_class | ~is_drifting))
    _fill(features.usual_step, usual_step)
    extent = np.fmax.reduce(values) - np.fmin.reduce(values)
    _fill(features.target.farthest, np.fmax((1 + TABLES.term_margin) * extent, usual_step))
    start_resolution(features, survey)


def start_resolution(features: BlindFeatures, survey: Survey) -> None:
    values = survey.standard["target"]
    steps, usual_steps = survey.steps(values), features.usual_step.tolist()
    columns, readings = survey.schema.target.columns, survey.recording.values["target"]
    by_target = zip(columns, readings.T, values.T, steps.T, usual_steps, strict=True)
    _fill(features.resolution, np.array([_least_scale(*each) for each in by_target]))


def _least_scale(
    column: Column, readings: Array, values: Array, steps: Array, usual_step: float
) -> float:
    """The data's resolution, or more where values repeat exactly. `readings` are not scaled."""
    # A value on a bound, such as a positive target's zero, has a chance of its own.
    floor, ceiling = column.bounds
    has_density = (floor < readings) & (readings < ceiling)
    levels, counts = np.unique(values[has_density], return_counts=True)
    if len(levels) < 2:
        return TABLES.repeated_floor * usual_step
    resolution = np.median(np.diff(levels))
    if len(levels) > has_density.sum() / 2:
        # Where values seldom recur, as under a trend, their spacing is no sign of rounding.
        resolution = 0.0
    repeated = max(counts.max() / has_density.sum(), np.mean(steps[has_density] == 0))
    least = TABLES.floor * usual_step
    if repeated > TABLES.repeated_share:
        # The usual step of a value that is mostly held is far smaller than any that it takes.
        taken = abs(steps[abs(steps) > 0])
        least = TABLES.repeated_floor * (taken.mean() if len(taken) else usual_step)
    return float(max(TABLES.floor_per_resolution * resolution, least))


def start_output(output: Output, survey: Survey) -> None:
    likelihood, values = output.likelihood, survey.standard["target"]
    shapes = []
    by_target = likelihood.family_of_each_target, values.T, survey.steps(values).T
    for family, own, steps in zip(*by_target, strict=True):
        parts = _first_shape(family, own[np.isfinite(own)], steps[np.isfinite(steps)])
        shapes += [np.zeros(size) + parts.get(part, 0) for part, size in family.parts.items()]
    _fill(output.first_shape, np.concatenate(shapes))


def _first_shape(family: Family, values: Array, steps: Array) -> dict[str, Array]:
    """Some of a family's raw outputs, by name, for a target with these values and steps."""
    if isinstance(family, ClassChances):
        counts = (values[:, None] == np.arange(len(family.index))).sum(0) + 1
        # Without the fractions, rounding would decide which of two equally common classes wins.
        counts = counts + np.arange(len(counts)) / len(counts)
        return {"logit": np.log(counts / counts.max())}
    if isinstance(family, NegativeBinomialMixture):
        # Poisson's noise alone would give a step twice the mean as its variance.
        excess = max(1 - 2 * values.mean() / max(np.square(steps).mean(), 1e-9), _LEAST_EXCESS)
        return {"log_factor": np.array(_LOG_FACTORS), "log_dispersion": np.log([2 * excess])}
    components = slice(-family.parts["offset"], None)
    width_per_scale = np.sqrt(family.freedom) if isinstance(family, StudentMixture) else 1
    widths = np.array(FIRST_SCALES[components]) * width_per_scale
    return {"offset": np.array(FIRST_OFFSETS[components]), "log_width": np.log(widths)}


def start_normaliser(normaliser: Normaliser, inputs: Tensor, rounded: int = 0) -> None:
    """The last `rounded` inputs come from a prior, in float32.

    An input that varies only by its rounding is left out, since scaling it would magnify that.
    """
    spread = inputs.std(0)
    least = torch.full_like(spread, 1e-9)
    if rounded:
        size = inputs[:, -rounded:].abs().amax(0).clamp(min=1e-9)
        least[-rounded:] = TABLES.least_feature_spread * size
    normaliser.centre.copy_(inputs.mean(0))
    normaliser.factor.copy_(torch.where(spread > least, 1 / spread, 0))


def _mean(values: Array) -> Array:
    """Of each column, over the values that it has."""
    is_there = np.isfinite(values)
    return np.where(is_there, values, 0).sum(0) / is_there.sum(0).clip(min=1)


def _fill(tensor: Tensor, values: Array) -> None:
    tensor.copy_(torch.as_tensor(values))
