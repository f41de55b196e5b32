"""The training of `series-prior`: windows of made-up series as a stream would hold them."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from teb_deploy.data.recording import Array
from teb_deploy.data.task import Split, Task
from teb_deploy.data.windows import Samples
from teb_deploy.nn.kinds.real import StudentMixture
from teb_deploy.nn.layers import constant, freeze
from teb_deploy.nn.scaling import Scaling
from teb_deploy.nn.table.series import (
    KNOTS,
    MASKED,
    PERIODS,
    WINDOW,
    Glimpse,
    Outlook,
    SeriesPrior,
    season_lags,
)
from teb_deploy.nn.table_architecture import SeriesPriorArchitecture
from teb_deploy.schema import MAX_HISTORY, Column, Schema, Signal
from teb_deploy.train.resources import one_thread, seeded
from teb_deploy.train.series.synthetic import ROWS_OF_A_DAY, Random, draw_series, usual_step
from teb_deploy.train.tasks.feed import Batch, BatchFeed
from teb_deploy.train.tasks.loop import train
from teb_deploy.train.tasks.objectives import Objective
from teb_deploy.train.tasks.recipe import Budget
from teb_deploy.train.trained import TrainedPrior

_HIDDEN = (160, 160, 128)
"""What a compiled step affords: about 100,000 multiplications."""
BUDGET = Budget(200_000, 256, 1.5e-3, weight_decay=0.03)
_LEAD_POWER = -0.7
"""A lead weighs as its number to this power. The next step is what every user scores."""
_ERROR_WEIGHT = 0.03
"""Of the mean's squared error, which keeps the mean honest. Storms make it wild, so it is small."""

_LENGTH, _BURN_IN = 900, 100
_SERIES: dict[Split, int] = {"train": 60_000, "validation": 2000, "test": 2000}
_SERIES_PER_STEP = 2
"""A short training needs fewer series, and does not wait for them all to be made."""
_HORIZONS = (1, 3, 6, 13, 24, 24, 48)
"""Drawn evenly. A longer horizon must look further back for a season."""
_GAPPY_SHARE, _NEW_SHARE = 0.25, 0.12
"""Of the series that have blanks, and of the windows that a stream has not yet filled."""
_MISSED_SHARE, _FALSE_SHARE = 0.15, 0.15
"""Of the seasons of which the network is not told, and of the other series that get a false one."""
_CHUNK, _VALIDATED, _TESTED = 1000, 8000, 50_000


class _Bank(NamedTuple):
    """Each is (series, rows), in units of a usual step as the series' first rows had it."""

    values: Array
    filled: Array
    """With each blank guessed from the rows before it."""
    is_blank: Array
    periods: Array
    """(series, `PERIODS`), with 0 for none."""


class SyntheticSeries(Task):
    schema = Schema(target=Signal.of(Column("series")), history=WINDOW, horizon=KNOTS[-1])
    description = (
        "Synthetic series alone: autoregressions up to a unit root, seasons and weeks, trends, "
        "growth, level shifts, storms and their runoff, plants that follow a setting, changing "
        "volatility, floors, counts, rounding and blanks. It reads the newest 96 rows and up to "
        "two seasons of one target at a time, and no other column. It does not take classes or "
        "angles."
    )

    def __init__(self, steps: int = BUDGET.steps) -> None:
        self._counts = {split: min(n, _SERIES_PER_STEP * steps) for split, n in _SERIES.items()}

    def sample(self, split: Split, count: int, rng: Random) -> Samples:
        bank = _bank(split, self._counts[split])
        series = rng.integers(len(bank.values), size=count)
        now = rng.integers(WINDOW, _LENGTH - KNOTS[-1], size=count)
        rows_seen = np.where(
            rng.random(count) < _NEW_SHARE, rng.integers(3, WINDOW, count), now + 1
        )
        horizon = rng.integers(len(_HORIZONS), size=count)
        place = series * _LENGTH + now
        newest = bank.filled.take(place)[:, None]

        def latest(values: Array, rows: int) -> Array:
            return sliding_window_view(values.ravel(), rows)[place - rows + 1, ::-1]

        window = latest(bank.filled, WINDOW) - newest
        window[np.arange(WINDOW) >= rows_seen[:, None]] = np.nan
        lags = _lag_table()[bank.periods[series], horizon[:, None]].reshape(count, -1)
        seasons = bank.filled.take(place[:, None] - lags, mode="clip") - newest
        seasons[lags >= rows_seen[:, None]] = np.nan
        future = bank.values.take(place[:, None] + KNOTS) - newest
        future[np.array(KNOTS) > np.take(_HORIZONS, horizon)[:, None]] = np.nan
        glimpse = {
            "window": window,
            "is_blank": latest(bank.is_blank, MASKED).astype(np.float32),
            "seasons": seasons.reshape(count, PERIODS, *_lag_table().shape[2:]),
        }
        return Samples(glimpse, future)

    def chunks(self, split: Split, most: int) -> Iterator[Samples]:
        rng = np.random.default_rng(0)
        return (self.sample(split, _CHUNK, rng) for _ in range(math.ceil(most / _CHUNK)))


class _SeriesObjective(Objective):
    """The likelihood of the future at each knot."""

    def __init__(self, prior: SeriesPrior) -> None:
        super().__init__()
        self.prior, self.family = prior, StudentMixture(1)
        self.to_leads, self.leads = constant(torch.eye(len(KNOTS))), constant(KNOTS, torch.float32)

    def outlook(self, batch: Batch) -> Outlook:
        return self.prior(Glimpse(**batch.windows), self.to_leads, self.leads.sqrt())

    @torch.no_grad()
    def first_errors(self, batch: Batch) -> Tensor:
        """(batch, 2): how far the next step lies from the forecast and from the newest value.

        They are in the forecast's lengths, or a few series that have grown would decide a mean.
        """
        move, length, _ = self.outlook(batch)
        errors = torch.stack([batch.future - move, batch.future], 2) / length[..., None]
        return errors[:, 0].abs()

    def forward(self, batch: Batch, done: float) -> Tensor:
        move, length, raw = self.outlook(batch)
        weights, future = batch.future.isfinite() * self.leads**_LEAD_POWER, batch.future
        future = future.nan_to_num()
        # The floor keeps a density on repeated values bounded.
        floor = 0.02 * length.detach() + 0.002
        forecast = self.family.around(
            self.family.by_part(raw.flatten(1)[None]), move, length, floor
        )
        squared_error = ((future - move) / length.detach()).square().clamp(max=400)
        losses = _ERROR_WEIGHT * squared_error - self.family.log_prob(forecast, future)[0]
        return (weights * losses).sum(1) / weights.sum(1).mean()


def train_series_prior(
    budget: Budget, seed: int, device: torch.device
) -> tuple[TrainedPrior, dict[str, Any]]:
    """The prior, and its figures on series that it has not seen."""
    task, architecture = SyntheticSeries(budget.steps), SeriesPriorArchitecture(hidden=_HIDDEN)
    with seeded(seed, device), one_thread():
        objective = _SeriesObjective(architecture.build(task.schema))
        feed = BatchFeed(task, Scaling({}, task.schema), _VALIDATED, device)
        train(objective, feed, budget, "prior")
        errors = torch.cat([objective.first_errors(each) for each in feed.batches("test", _TESTED)])
    notes = {"data": task.description, "arch": "series", "seed": seed, **asdict(budget)}
    figures = {
        "mean_error": dict(zip(("prior", "persistence"), errors.mean(0).tolist(), strict=True))
    }
    return TrainedPrior(freeze(objective.prior.cpu()), architecture, task.schema, notes), figures


@cache
def _lag_table() -> Array:
    """(periods, horizons, seasons, values). No stream reaches the lags of the period 0."""
    table = [[season_lags(p, h, KNOTS) for h in _HORIZONS] for p in range(1, MAX_HISTORY + 1)]
    lags = np.array(table, np.int32).clip(min=0)
    return np.concatenate([np.full_like(lags[:1], _LENGTH), lags])


@cache
def _bank(split: Split, count: int) -> _Bank:
    rng = np.random.default_rng(list(_SERIES).index(split))
    made: list[tuple[Array, ...]] = []
    while len(made) < count:
        values, period = draw_series(rng, _BURN_IN + _LENGTH)
        values = values[_BURN_IN:]
        if np.ptp(values):
            values = (values - np.median(values)) / usual_step(values[: rng.integers(200, _LENGTH)])
            is_blank = _blanks(rng) if rng.random() < _GAPPY_SHARE else np.zeros(_LENGTH, bool)
            both = (each.astype(np.float32) for each in (values, _filled(values, is_blank)))
            made.append((*both, is_blank, np.array(_periods_told(rng, period))))
    return _Bank(*map(np.array, zip(*made, strict=True)))


def _blanks(rng: Random) -> Array:
    """Most runs are of one row, and a few are long."""
    lengths = (rng.random(_LENGTH) < rng.uniform(0.01, 0.15)) * rng.zipf(2.5, _LENGTH).clip(max=24)
    rows = np.arange(_LENGTH)
    return (np.maximum.accumulate(rows + lengths) > rows) & (rows > 0)


def _filled(values: Array, is_blank: Array) -> Array:
    """About as `teb_deploy.nn.table.memory` fills them: from the last value toward the mean."""
    carry = np.clip(1 - np.diff(values).var() / values.var() / 2, 0, 1)
    filled = values.copy()
    for row in np.flatnonzero(is_blank):
        mean = filled[max(row - WINDOW, 0) : row].mean()
        filled[row] = mean + carry * (filled[row - 1] - mean)
    return filled


def _periods_told(rng: Random, period: int) -> list[int]:
    """What a search might have found, in either order."""
    if period and rng.random() < _MISSED_SHARE:
        return [0] * PERIODS
    if not period and rng.random() < _FALSE_SHARE:
        period = int(rng.choice([7, 24, int(rng.integers(4, 150))]))
    others = [0, 7 * period, 7 * period] if period in ROWS_OF_A_DAY else [0, 0, 0, 2 * period]
    periods = [period, int(rng.choice(others)) if rng.random() < 0.9 else int(rng.integers(4, 200))]
    return periods[::-1] if rng.random() < 0.25 else periods
