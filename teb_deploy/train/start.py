"""A table model's starting point, in closed form, so that training learns only a correction."""

from dataclasses import dataclass

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from teb_deploy.data.recording import Array
from teb_deploy.data.windows import Splits, Windows
from teb_deploy.nn.architectures import TableHead, TablePrior
from teb_deploy.nn.decoders import Correction, DenseDecoder
from teb_deploy.nn.encoders import Columns, Lags
from teb_deploy.nn.forecaster import Control, Forecaster
from teb_deploy.nn.mixture import FREEDOM, RAW_PARTS, StudentMixture
from teb_deploy.nn.ode import OdeDecoder
from teb_deploy.nn.parts import Layers, Ode
from teb_deploy.nn.prior import Adviser, Prior
from teb_deploy.schema import Layout, Schema
from teb_deploy.train.linear import Affine, lag_contrasts, least_squares, standardiser
from teb_deploy.train.loop import Batch

_MOST_NUMBERS = 10_000_000
_MOST_WINDOWS = 50_000
_ADVICE_RIDGE = 1e-2
"""A linear prior repeats the lags, and plain least squares would fit its rounding errors."""


@dataclass(frozen=True)
class Design:
    """Windows as the rows of a matrix, laid out as the networks receive them."""

    rows: Array
    """(windows, history × width)."""
    future: Array
    """(windows, horizon × targets)."""
    series: Array
    """(windows, width): the newest step of each window."""
    is_source: Array
    """(history × width,)."""
    last_target: Array
    """(history × width, horizon × targets): picks the persistence forecast."""

    @classmethod
    def of(cls, windows: Windows, layout: Layout) -> "Design":
        embed = Columns(layout.signals)
        size = windows.history * embed.width + windows.horizon * layout.target.size
        batch = Batch.of(windows.at_most(min(_MOST_NUMBERS // size, _MOST_WINDOWS)).samples())
        steps = embed(batch.windows).numpy()
        sources = embed.width - Columns(layout.without_source().signals).width
        last_target = np.zeros((*steps.shape[1:], layout.target.size))
        last_target[-1, sources : sources + layout.target.size] = np.eye(layout.target.size)
        return cls(
            rows=steps.reshape(len(steps), -1),
            future=batch.future.numpy(),
            series=steps[:, -1],
            is_source=np.tile(np.arange(embed.width) < sources, windows.history),
            last_target=np.tile(last_target.reshape(-1, layout.target.size), windows.horizon),
        )

    def autoregression(self) -> Affine:
        """The least-squares forecast that is blind to the source."""
        fit = least_squares(self.rows[:, ~self.is_source], self.future)
        weight = np.zeros_like(self.last_target)
        weight[~self.is_source] = fit.weight
        return Affine(weight, fit.bias)


@torch.no_grad()
def start_prior(
    windows: Windows,
    schema: Schema,
    lags: int,
    decoder: Layers | Ode,
    adviser: Adviser | None = None,
) -> tuple[TablePrior, Prior]:
    """A prior, or with `adviser` the adapter of its control, that equals the linear forecast."""
    design = Design.of(windows, schema.without_source())
    rows, outputs = design.rows, design.future.shape[1]
    contrasts = lag_contrasts(design.series, schema.history, lags)
    regressors = np.arange(rows.shape[1]) >= (schema.history - lags) * design.series.shape[1]
    # The linear forecast is fitted to `rows @ terms`.
    terms, ridge = np.eye(rows.shape[1])[:, regressors], np.zeros(regressors.sum())
    last_target, advice = design.last_target, 0
    if adviser is not None:
        told = torch.cat(
            [adviser.advise(part) for part in torch.as_tensor(rows).split(512)]
        ).numpy()
        advice, forecasts = told.shape[1], outputs * adviser.forecasts
        rows = np.hstack([rows, told])
        last_target, contrasts, terms = (
            np.pad(each, ((0, advice), (0, 0))) for each in (last_target, contrasts, terms)
        )
        picks = np.eye(rows.shape[1], advice, advice - rows.shape[1])
        picks[:, :forecasts] -= last_target[:, :forecasts]  # a forecast counts as a move
        picks *= (rows @ picks).std(0) > _least_spread(told, forecasts, adviser)
        contrasts, terms = np.hstack([contrasts, picks]), np.hstack([terms, picks[:, :forecasts]])
        ridge = np.append(ridge, np.full(forecasts, _ADVICE_RIDGE))
    fit = least_squares(rows @ terms, design.future, ridge)
    origin = Affine(terms @ fit.weight, fit.bias)
    if not contrasts.size:
        contrasts = np.zeros((rows.shape[1], 1))

    features = standardiser(rows, contrasts)
    architecture = TablePrior(
        contrasts.shape[1],
        _reach(features(rows)),
        min(6 + 2 * outputs, 64),
        advice=advice,
        decoder=decoder,
    )
    if adviser is None:  # the control that follows has the capacity
        architecture = replace(architecture, hidden=(24, 24))
    prior = architecture.build(schema)
    _set_lags(prior.encoder, features.beside(origin))
    _set_mixture(prior, design.future - origin(rows), design.future, rows @ last_target)
    return architecture, prior


@torch.no_grad()
def start_head(
    splits: Splits, schema: Schema, lags: int, control: Control, spec: TablePrior
) -> tuple[TableHead, Forecaster]:
    """A head that adds what least squares finds in the source, as far as validation bears out."""
    design, held = Design.of(splits.train, schema), Design.of(splits.validation, schema)
    unit = control.likelihood.get_buffer("unit").flatten().numpy()
    blind = design.autoregression()
    recent = np.arange(len(design.is_source)) >= (schema.history - lags) * design.series.shape[1]
    fits = [
        least_squares(design.rows, design.future, design.is_source * np.where(recent, ridge, 1e9))
        for ridge in (0, 1e-3, 1e-2, 0.1, 1, 10, 100)
    ]
    best = min(fits, key=lambda fit: np.square((held.future - fit(held.rows)) / unit).mean())
    effect = (best - blind).then(np.diag(1 / unit))

    # The effect's principal directions become the first dimensions of the latent.
    _, strengths, directions = np.linalg.svd(effect(design.rows), full_matrices=False)
    strengths = strengths[: spec.latent] / np.sqrt(len(design.rows))
    rank = int((strengths > 1e-4).sum())
    strengths, directions = strengths[:rank], directions[:rank]
    linear = effect.then(np.pad(directions.T / strengths, ((0, 0), (0, spec.latent - rank))))

    contrasts = lag_contrasts(design.series, schema.history, lags)
    contrasts = contrasts[:, contrasts[design.is_source].any(0)]
    contrasts = np.hstack([contrasts, linear.weight[:, : max(rank, 1)]])
    features = standardiser(design.rows, contrasts)
    architecture = TableHead(spec, contrasts.shape[1], _reach(features(design.rows)))
    model = architecture.over(schema, control)
    _set_lags(model.head.encoder, features.beside(linear))

    _, log_scale, slope = model.head.posterior.bias.view(3, -1)
    slope[:rank] = 1
    log_scale[:rank] = torch.as_tensor(np.log((0.05 / strengths).clip(max=1)))
    assert isinstance(model.head.decoder, Correction)
    shifts = model.head.decoder.output.weight.unflatten(0, (len(unit), -1))[:, 0]
    shifts[:, -spec.latent :][:, :rank] = torch.as_tensor(directions.T * strengths)
    return architecture, model


def _least_spread(advice: Array, forecasts: int, adviser: Adviser) -> Array:
    """For each column, the spread below which standardising would mostly blow up its rounding.

    A forecast's level is a mere offset, so it may vary far less than a feature must.
    """
    size = abs(advice).max(0)
    if isinstance(adviser, Prior):  # a latent is a sum of terms near 1, however small it ends
        size = size.clip(min=1)
    single = (advice == advice.astype(np.float32)).all(0)
    rounding = 100 * np.where(single, np.finfo(np.float32).eps, np.finfo(float).eps)
    return size * np.where(single & (np.arange(len(size)) >= forecasts), 0.02, rounding)


def _reach(features: Array) -> float:
    return round(float(abs(features).max()), 1) + 0.1


def _set_lags(encoder: nn.Module, product: Affine) -> None:
    assert isinstance(encoder, Lags)
    _fill(encoder.weight, product.weight)
    _fill(encoder.bias, product.bias)


def _set_mixture(prior: Prior, errors: Array, future: Array, last: Array) -> None:
    """Lay the components over the linear forecast's errors."""
    mixture, decoder = prior.likelihood, prior.decoder
    assert isinstance(mixture, StudentMixture) and isinstance(decoder, DenseDecoder | OdeDecoder)
    unit = np.maximum(errors.std(0), 1e-5 * future.std(0))
    _fill(mixture.unit, unit)
    floors = np.array([*map(_floor, future.T, last.T, unit)]) / unit
    _fill(mixture.floor, np.outer(np.sqrt(FREEDOM), floors))
    bias = {part: np.zeros((len(unit), size)) for part, size in RAW_PARTS.items()}
    bias["offset"] += np.quantile(errors / unit, [0.5, 0.15, 0.5, 0.85], axis=0).T
    bias["log_width"] += np.log(np.sqrt(FREEDOM) * [0.8, 0.5, 0.5, 0.5])
    _fill(decoder.bias, np.hstack([*bias.values()]))


def _floor(values: Array, previous: Array, unit: float) -> float:
    """The narrowest useful scale: the data's resolution, or more where values repeat exactly."""
    levels, counts = np.unique(values, return_counts=True)
    repeats = max(counts.max() / len(values), np.mean(values == previous))
    resolution = np.median(np.diff(levels))
    if len(levels) > len(values) / 2:  # a meter's readings lie far apart, however fine they are
        resolution = min(resolution, unit)
    return max(resolution / 4, unit * (0.05 if repeats > 0.05 else 0.005))


def _fill(tensor: Tensor, values: Array) -> None:
    tensor.copy_(torch.as_tensor(values).reshape(tensor.shape))
