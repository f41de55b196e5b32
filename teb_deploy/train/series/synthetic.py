"""Made-up series of many sorts, on which `series-prior` is trained.

The shares and ranges below are guesses at what measured series are like. None was fitted to data.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy

from teb_deploy.data.recording import Array

_PERIODS = (24, 24, 24, 24, 24, 7, 7, 7, 12, 48, 4, 5, 6, 52, 96, 144)
ROWS_OF_A_DAY = (24, 48, 96, 144)
"""Periods that are most likely a day, and then tend to come with a week."""

Random = np.random.Generator


class Series(NamedTuple):
    values: Array
    period: int
    """That of its season, to the nearest row, or 0."""


def draw_series(rng: Random, length: int) -> Series:
    sort, period = rng.random(), 0.0
    if sort < 0.06:
        series = _shocks(rng, length).cumsum()
    elif sort < 0.16:
        series = _runoff(rng, length)
    elif sort < 0.19:
        series = _storms(rng, length)
    elif sort < 0.26:
        series = _plant(rng, length)
    else:
        if rng.random() < 0.55:
            period = rng.choice(_PERIODS) if rng.random() < 0.8 else _log_uniform(rng, 3, 200)
        series = _bent(rng, _composite(rng, length, period))
    if rng.random() < 0.15:
        series = _grown(rng, series)
    if rng.random() < 0.12:
        series = np.round(series / (usual_step(series) * _log_uniform(rng, 0.1, 2)))
    return Series(-series if rng.random() < 0.1 else series, round(period))


def _composite(rng: Random, length: int, period: float) -> Array:
    """An autoregression, perhaps with a season, a trend, shifts of level, noise and spikes."""
    series = _autoregression(rng, length)
    step = usual_step(series)
    if period:
        series = series + step * _log_uniform(rng, 0.3, 8) * _season(rng, length, period)
    if rng.random() < 0.15:
        series = series + step * rng.normal() * _log_uniform(rng, 0.01, 1) * np.arange(length)
    if rng.random() < 0.1:
        series = series + 8 * step * _events(rng, length, 0.01).cumsum()
    if rng.random() < 0.35:
        series = series + step * _log_uniform(rng, 0.1, 2) * rng.normal(size=length)
    if rng.random() < 0.1:
        fading = [1, -rng.uniform(0, 0.8)]
        series = series + 8 * step * scipy.signal.lfilter([1], fading, _events(rng, length, 0.01))
    return series


def _bent(rng: Random, series: Array) -> Array:
    """Perhaps as an exponential, cut off at a floor or levelling off, or as a count's rate."""
    standard, sort = (series - series.mean()) / series.std(), rng.random()
    if sort < 0.2:
        return np.exp(rng.uniform(0.2, 1.2) * standard.clip(-5, 5))
    if sort < 0.25:
        return np.maximum(standard - rng.uniform(-1, 0.7), 0)
    if sort < 0.29:
        return np.tanh(rng.uniform(0.5, 2) * (standard + rng.uniform(-1, 1)))
    if sort < 0.37:
        return rng.poisson(_log_uniform(rng, 0.2, 200) * np.exp(0.8 * standard.clip(-4, 4))) * 1.0
    return series


def _grown(rng: Random, series: Array) -> Array:
    """Above zero, and multiplied by a factor that grows or shrinks, steadily or in waves."""
    length = len(series)
    positive = series - series.min() + series.std() * _log_uniform(rng, 0.1, 20)
    if rng.random() < 0.5:
        rate = np.full(length, rng.normal() * 0.003)
    else:
        rate = _log_uniform(rng, 0.003, 0.04) * np.gradient(_smooth(rng, length)) * 20
    return positive * np.exp(rate.cumsum().clip(-8, 8))


def _plant(rng: Random, length: int) -> Array:
    """A machine or a room, which follows a setting that is changed now and then."""
    changes = _events(rng, length, _log_uniform(rng, 0.01, 0.3))
    series = changes[np.maximum.accumulate(np.arange(length) * (changes != 0))]
    for _ in range(rng.integers(1, 4)):
        series = scipy.signal.lfilter([1], [1, _log_uniform(rng, 0.02, 0.9) - 1], series)
    return series + usual_step(series) * _log_uniform(rng, 0.02, 2) * rng.normal(size=length)


def _events(rng: Random, length: int, chance: float) -> Array:
    return rng.normal(size=length) * (rng.random(length) < chance)


def _smooth(rng: Random, length: int) -> Array:
    """Slow waves of variance 1."""
    waves = scipy.ndimage.gaussian_filter1d(rng.normal(size=length), _log_uniform(rng, 8, 60))
    return waves / waves.std()


def _autoregression(rng: Random, length: int) -> Array:
    """An ARMA process from random roots: a slow one, often at 1, a quick one, and a cycle."""
    slow = rng.choice([0, 1, 1 - _log_uniform(rng, 0.005, 1)], p=[0.1, 0.25, 0.65])
    polynomial = np.array([1, -slow])
    if rng.random() < 0.5:
        polynomial = np.convolve(polynomial, [1, -rng.uniform(-0.4, 0.95)])
    if rng.random() < 0.3:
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


def _season(rng: Random, length: int, period: float) -> Array:
    """A shape that waxes, wanes and slowly changes, in units of its usual step."""
    most = int(rng.integers(1, 12))
    harmonics = np.arange(1, min(most, int(period // 2)) + 1)
    sizes = rng.normal(size=len(harmonics)) * harmonics ** -rng.uniform(0.5, 2.5)
    cycles = (np.arange(length) + rng.uniform(0, 7 * period)) / period

    def wave() -> Array:
        phases = rng.uniform(0, 2 * np.pi, len(harmonics))
        return np.sin(2 * np.pi * cycles[:, None] * harmonics + phases) @ sizes

    season = wave()
    if rng.random() < 0.25:  # Opening hours and daylight have a flat part.
        season = np.maximum(season, rng.uniform(-0.5, 0.3) * season.std())
    season = season + rng.uniform(0, 0.5) * _slow(rng, length, 1 - 0.3 / period) * wave()
    season = season * np.exp(rng.uniform(0, 0.4) * _slow(rng, length))
    if period in ROWS_OF_A_DAY and rng.random() < 0.5:
        is_off = (cycles % 7 >= 5) | (rng.random(length) < 0.02)[cycles.astype(int)]
        weekend = scipy.signal.lfilter([0.4], [1, -0.6], is_off)
        season = season + weekend * rng.uniform(0.2, 0.9) * (wave() - season - season.std())
    return season / usual_step(season)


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


def usual_step(series: Array) -> float:
    return float(abs(np.diff(series)).mean()) or 1.0


def _log_uniform(rng: Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
