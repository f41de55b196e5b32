"""Made-up series of many sorts, on which `series-prior` is trained.

The shares and ranges below are guesses at what measured series are like. None was fitted to data.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
import scipy

from teb_deploy.data.recording import Array
from teb_deploy.data.task import Split, Task
from teb_deploy.data.windows import Samples
from teb_deploy.schema import Column, Schema, Signal

HISTORY, HORIZON = 96, 24
"""Four days of hourly rows, and the day after them."""
_LENGTH, _BURN_IN = 400, 100
_SERIES: dict[Split, int] = {"train": 80_000, "validation": 2000, "test": 2000}
_WINDOW_LENGTHS = (4, 8, 12, 16, 24, 32, 48, 48, 64, 96, 96, 96)
"""Drawn evenly. A short or gappy record can afford only a short window."""
_PERIODS = (24, 24, 24, 24, 7, 7, 12, 48, 4, 5, 6, 52)
_CHUNK = 1000

Random = np.random.Generator


class SyntheticSeries(Task):
    schema = Schema(target=Signal.of(Column("series")), history=HISTORY, horizon=HORIZON)
    description = (
        "Synthetic series alone: autoregressions up to a unit root, seasons, trends, level shifts, "
        "storms and their runoff, changing volatility, exponentials, floors, counts and rounding. "
        "It helps most on a few hundred rows, and where later rows leave the range of earlier "
        "ones. It sees 96 steps at most, one target at a time, and no other column. So it does not "
        "help with longer seasons, classes or angles, and with thousands of rows a prior that is "
        "trained on them is usually better."
    )

    def sample(self, split: Split, count: int, rng: Random) -> Samples:
        bank, span = _bank(split), HISTORY + HORIZON
        starts = rng.integers(_LENGTH - span + 1, size=(count, 1))
        clips = bank[rng.integers(len(bank), size=(count, 1)), starts + np.arange(span)]
        clips = clips.astype(float)[..., None]
        is_absent = np.arange(HISTORY) < HISTORY - rng.choice(_WINDOW_LENGTHS, (count, 1))
        window = np.where(is_absent[..., None], np.nan, clips[:, :HISTORY])
        return Samples({"target": window}, clips[:, HISTORY:])

    def chunks(self, split: Split, most: int) -> Iterator[Samples]:
        rng = np.random.default_rng(0)
        return (self.sample(split, _CHUNK, rng) for _ in range(math.ceil(most / _CHUNK)))


@cache
def _bank(split: Split) -> Array:
    """(series, steps), each centred and in units of its mean absolute step."""
    rng = np.random.default_rng(list(_SERIES).index(split))
    bank: list[Array] = []
    while len(bank) < _SERIES[split]:
        series = draw_series(rng, _BURN_IN + _LENGTH)[_BURN_IN:]
        if (usual_step := abs(np.diff(series)).mean()) > 0:
            bank.append(((series - series.mean()) / usual_step).astype(np.float32))
    return np.stack(bank)


def draw_series(rng: Random, length: int) -> Array:
    sort = rng.random()
    if sort < 0.12:
        series = _shocks(rng, length).cumsum()
    elif sort < 0.26:
        series = _runoff(rng, length)
    elif sort < 0.29:
        series = _storms(rng, length)
    else:
        series = _bent(rng, _composite(rng, length))
    if rng.random() < 0.12:
        series = np.round(series / (_usual_step(series) * _log_uniform(rng, 0.1, 2)))
    return -series if rng.random() < 0.1 else series


def _composite(rng: Random, length: int) -> Array:
    """An autoregression, perhaps with a season, a trend, shifts of level, noise and spikes."""
    series = _autoregression(rng, length)
    step = _usual_step(series)
    if rng.random() < 0.55:
        series = series + step * _log_uniform(rng, 0.3, 12) * _season(rng, length)
    if rng.random() < 0.15:
        series = series + step * rng.normal() * _log_uniform(rng, 0.01, 1) * np.arange(length)
    if rng.random() < 0.1:
        series = (
            series + 8 * step * (rng.normal(size=length) * (rng.random(length) < 0.01)).cumsum()
        )
    if rng.random() < 0.35:
        series = series + step * _log_uniform(rng, 0.1, 2) * rng.normal(size=length)
    if rng.random() < 0.05:
        series = series + 6 * step * rng.normal(size=length) * (rng.random(length) < 0.02)
    return series


def _bent(rng: Random, series: Array) -> Array:
    """Perhaps as an exponential, cut off at a floor, or as the rate of a count."""
    standard, sort = (series - series.mean()) / series.std(), rng.random()
    if sort < 0.15:
        return np.exp(rng.uniform(0.2, 1) * standard.clip(-5, 5))
    if sort < 0.22:
        return np.maximum(standard - rng.uniform(-1, 0.7), 0)
    if sort < 0.28:
        return rng.poisson(_log_uniform(rng, 1, 200) * np.exp(0.8 * standard.clip(-4, 4))) * 1.0
    return series


def _autoregression(rng: Random, length: int) -> Array:
    """An ARMA process from random roots: a slow one, often at 1, a quick one, and a cycle."""
    slow = rng.choice([0, 1, 1 - _log_uniform(rng, 0.005, 1)], p=[0.1, 0.25, 0.65])
    polynomial = np.array([1, -slow])
    if rng.random() < 0.5:
        polynomial = np.convolve(polynomial, [1, -rng.uniform(-0.4, 0.95)])
    if rng.random() < 0.25:
        radius, angle = rng.uniform(0.4, 0.98), _log_uniform(rng, 0.1, 2.5)
        polynomial = np.convolve(polynomial, [1, -2 * radius * np.cos(angle), radius**2])
    moving_average = [1, rng.uniform(-0.7, 0.7) * (rng.random() < 0.3)]
    return scipy.signal.lfilter(moving_average, polynomial, _shocks(rng, length))


def _shocks(rng: Random, length: int) -> Array:
    shocks = rng.normal(size=length)
    if rng.random() < 0.5:
        shocks = rng.standard_t(rng.uniform(3, 10), length)
    if rng.random() < 0.1:
        shocks = rng.exponential(size=length) - 1
    if rng.random() < 0.45:
        shocks = shocks * np.exp(rng.uniform(0.1, 0.7) * _slow(rng, length))
    return shocks


def _season(rng: Random, length: int) -> Array:
    """A few harmonics that wax and wane, in units of their usual step. Some days are weekends."""
    period = rng.choice(_PERIODS) if rng.random() < 0.75 else _log_uniform(rng, 3, 200)
    harmonics = np.arange(1, min(int(rng.integers(1, 9)), int(period // 2)) + 1)
    sizes = rng.normal(size=len(harmonics)) * harmonics ** -rng.uniform(0.5, 2.5)
    cycles = (np.arange(length) + rng.uniform(0, 7 * period)) / period

    def wave(sizes: Array) -> Array:
        phases = rng.uniform(0, 2 * np.pi, len(harmonics))
        return np.sin(2 * np.pi * cycles[:, None] * harmonics + phases) @ sizes

    season = wave(sizes) * np.exp(rng.uniform(0, 0.4) * _slow(rng, length))
    if period == 24 and rng.random() < 0.4:
        weekend = scipy.signal.lfilter([0.4], [1, -0.6], cycles % 7 >= 5)
        season = season + weekend * rng.uniform(0.2, 0.8) * (wave(sizes) - season - season.std())
    return season / _usual_step(season)


def _storms(rng: Random, length: int) -> Array:
    """Mostly zero, and wet in spells."""
    wetness = _slow(rng, length, memory=rng.uniform(0.2, 0.7)) + 0.4 * _slow(rng, length)
    return np.maximum(wetness - rng.uniform(-0.3, 1.2), 0) ** rng.uniform(1, 2)


def _runoff(rng: Random, length: int) -> Array:
    """Storms through a quick and a slow store, of which more runs off when the ground is wet."""
    inflow = _storms(rng, length) * np.exp(rng.uniform(0, 1) * _slow(rng, length))
    inflow = scipy.signal.lfilter([1, rng.uniform(0, 1)], [1, -rng.uniform(0, 0.5)], inflow)
    quick, slow = rng.uniform(0.2, 0.85), 1 - _log_uniform(rng, 0.01, 0.1)
    flow = scipy.signal.lfilter([1 - quick], [1, -quick], inflow)
    flow = flow + _log_uniform(rng, 0.2, 4) * scipy.signal.lfilter([1 - slow], [1, -slow], inflow)
    return flow * np.exp(_log_uniform(rng, 0.003, 0.06) * rng.normal(size=length))


def _slow(rng: Random, length: int, memory: float | None = None) -> Array:
    """A first-order autoregression of variance 1."""
    memory = memory or 1 - _log_uniform(rng, 0.01, 0.15)
    return scipy.signal.lfilter([math.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=length))


def _usual_step(series: Array) -> float:
    return float(abs(np.diff(series)).mean()) or 1.0


def _log_uniform(rng: Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
