"""The `series-prior` of format 2, which stored heads name by digest. `table.series` is today's."""

import math

import torch
from torch import Tensor

from teb_deploy.nn.advice import Advice, Adviser
from teb_deploy.nn.encoders import Encoder, Encoding, Inputs
from teb_deploy.nn.kinds.table import TableLikelihood
from teb_deploy.nn.layers import constant
from teb_deploy.nn.prior import Prior
from teb_deploy.schema import Schema

_LAGS = 48
"""Of the autocorrelations: half of the full window, and two days of hourly rows."""
_LEAST_SIZE = 0.1
"""In usual steps. A window that is flat says little about how large the next step will be."""
_SOFT_LIMIT = 5.0
"""A step's feature bends toward this size, so that one spike does not swamp the first layer."""


class SeriesShape(Encoder):
    """A window's shape, whatever its level: its steps, its path and their autocorrelations.

    The series comes in units of its usual step. A short window is padded in front with NaN.
    """

    def __init__(self, history: int, horizon: int) -> None:
        super().__init__()
        self.history, self.horizon = history, horizon
        self.size = 2 * history + 4 * _LAGS + 3
        # The lags fall, so that each meets the value that lies so far before the next step.
        matrices = fourier_matrices(history, range(_LAGS, 0, -1))
        self.to_spectrum, self.from_spectrum = map(constant, matrices)

    def forward(self, window: Tensor) -> Encoding:
        newest, is_present = window[:, -1:], window == window
        path = torch.where(is_present, window - newest, 0).float()
        present = is_present.float()
        count = present.sum(1, keepdim=True)
        steps = (path[:, 1:] - path[:, :-1]) * present[:, :-1]
        steps = torch.cat([torch.zeros_like(count), steps], 1)
        centred = (path - path.sum(1, keepdim=True) / count) * present
        step_size, path_size = (
            each.abs().sum(1, keepdim=True) / count + _LEAST_SIZE for each in (steps, centred)
        )
        features = [step_size.log(), path_size.log(), count.log() / math.log(self.history)]
        for values in (steps / step_size, centred / path_size):
            bounded = values / (1 + (values / _SOFT_LIMIT) ** 2).sqrt()
            spectrum = bounded @ self.to_spectrum
            covariance = (spectrum * spectrum) @ self.from_spectrum
            correlation = covariance / ((bounded * bounded).sum(1, keepdim=True) + 1)
            # The products are the terms of an autoregression that is fitted to this very window.
            features += [bounded, 2 * correlation, 2 * correlation * bounded[:, -_LAGS:]]
        return Encoding(torch.cat(features, 1), newest.repeat(1, self.horizon))


def fourier_matrices(history: int, lags: range) -> tuple[Tensor, Tensor]:
    """To a window's spectrum, and from its square to the autocovariances (Wiener and Khinchin)."""
    length = history + max(lags)  # The window and its lags must not wrap round.
    with torch.device("cpu"):  # even while only shapes are checked; see `workflow.storage`
        frequency = 2 * math.pi * torch.arange(length // 2 + 1) / length
        phase = torch.arange(history)[:, None] * frequency
        counted = torch.full_like(frequency, 2 / length)
        counted[[0, -1]] /= 2
        back = (frequency[:, None] * torch.tensor(lags)).cos() * counted[:, None]
    return torch.cat([phase.cos(), phase.sin()], 1), torch.cat([back, back])


class SeriesAdviser(Adviser):
    """The pretrained prior, asked about each of a table's targets by itself.

    Leads beyond its own horizon repeat its last. Its one feature is the log of the next step's
    deviation.
    """

    takes_short_windows = True

    def __init__(self, prior: Prior, own: Schema, schema: Schema) -> None:
        super().__init__()
        assert isinstance(prior.likelihood, TableLikelihood)
        self.prior, self.own, self.schema = prior, own, schema
        self.outputs = math.prod(schema.forecast_shape)
        self.raw_layout = prior.likelihood.raw_layout * schema.target.size
        self.leads = constant([min(lead, own.horizon - 1) for lead in range(schema.horizon)])
        # The likelihood's constants are the same for every lead, so one lead's serve for all.
        one_lead = TableLikelihood(1, own.target.columns, prior.likelihood.freedom)
        self.likelihood = one_lead.requires_grad_(False)
        self.is_shift = constant([1.0] + [0.0] * (one_lead.size - 1))

    def advise(self, inputs: Inputs) -> Advice:
        targets, horizon = self.schema.target.size, self.schema.horizon
        series = inputs["target"][:, -self.own.history :].transpose(1, 2).flatten(0, 1)
        if (lacking := self.own.history - series.shape[1]) > 0:
            series = torch.cat([series[:, :1].repeat(1, lacking) * math.nan, series], 1)
        raw = self.prior(series).baseline.unflatten(1, (self.own.horizon, -1))
        raw = raw.index_select(1, self.leads).flatten(0, 1)
        no_origin = torch.zeros_like(raw[:, :1]).double()
        move, deviation = self.likelihood.moments(self.likelihood.resolve(raw[None], no_origin))

        def by_lead_and_target(values: Tensor) -> Tensor:
            return values.reshape(-1, targets, horizon, values.shape[-1]).transpose(1, 2).flatten(1)

        # The control gets the mean as the point forecast, so the shift gives up what that took.
        forecast = inputs["target"][:, -1].repeat(1, horizon) + by_lead_and_target(move[0])
        around_mean = by_lead_and_target(raw - move[0].float() * self.is_shift)
        features = by_lead_and_target(deviation[0].log())[:, :targets]
        return Advice(torch.cat([forecast, features], 1), around_mean)
