"""Simulated pairs of streams whose transfer entropy is known row by row."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, stats

RHO = 0.9


class Pair(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    ratio: np.ndarray | None = None
    """The exact log-likelihood ratio of each target value, with the source against without."""
    coupled: np.ndarray | None = None
    """Whether the source drives the next target value."""
    given: np.ndarray | None = None
    time: pd.DatetimeIndex | None = None


def gated(rows, seed, threshold=0.0, noise_columns=0, cut=slice(0, 0)):
    """The source drives the target only after a target value of at least `threshold`.

    On the rows in `cut`, an unseen copy of the source drives it instead.
    """
    rng = np.random.default_rng(seed)
    source, noise, unseen = rng.standard_normal((3, rows))
    driver = source.copy()
    driver[cut] = unseen[cut]
    target, rest = noise.copy(), np.sqrt(1 - RHO**2)
    for t in range(1, rows):
        if target[t - 1] >= threshold:
            target[t] = RHO * driver[t - 1] + rest * noise[t]
    coupled = target >= threshold
    ratio = stats.norm.logpdf(target, RHO * np.roll(source, 1), rest) - stats.norm.logpdf(target)
    sources = np.column_stack([source, rng.standard_normal((rows, noise_columns))])
    return Pair(sources, target, ratio * np.roll(coupled, 1), coupled)


def signs(rows, seed, noise=0.1):
    """The target is the last ±1 source value plus small noise."""
    rng = np.random.default_rng(seed)
    source = rng.choice([-1.0, 1.0], rows)
    target = np.roll(source, 1) + noise * rng.standard_normal(rows)
    either = np.logaddexp(*(stats.norm.logpdf(target, sign, noise) for sign in (-1, 1)))
    ratio = stats.norm.logpdf(target, np.roll(source, 1), noise) - either + np.log(2)
    return Pair(source, target, ratio)


def linear(rows, seed, nats, lag=1):
    """An autoregression that a white source drives with the given transfer entropy."""
    source, noise = np.random.default_rng(seed).standard_normal((2, rows))
    strength = np.sqrt(np.expm1(2 * nats))
    shock = strength * np.roll(source, lag) + noise
    ratio = stats.norm.logpdf(noise) - stats.norm.logpdf(shock, scale=np.hypot(1, strength))
    return Pair(source, autoregression(shock, 0.6), ratio)


def by_size(rows, seed, nats):
    """As `linear`, but driven by the source's absolute value, which no linear test can see.

    A weak link leaves the target nearly normal, so `nats` is about its transfer entropy.
    """
    source, noise = np.random.default_rng(seed).standard_normal((2, rows))
    drive = (abs(source) - np.sqrt(2 / np.pi)) / np.sqrt(1 - 2 / np.pi)
    shock = np.sqrt(np.expm1(2 * nats)) * np.roll(drive, 1) + noise
    return Pair(source, autoregression(shock, 0.6))


def seasonal_strength(rows, seed, cycles=2):
    """A linear link whose strength follows a slow season, which is given. Seeds differ in phase."""
    source, noise = np.random.default_rng(seed).standard_normal((2, rows))
    season = np.sin(2 * np.pi * cycles * np.arange(rows) / rows - seed)
    strength = 0.5 * (1 + season)
    shock = np.roll(strength * source, 1) + noise
    blind = stats.norm.logpdf(shock, scale=np.hypot(1, np.roll(strength, 1)))
    return Pair(source, autoregression(shock, 0.6), stats.norm.logpdf(noise) - blind, given=season)


DISCRETE_LAWS = {
    "Poisson": lambda drive: stats.poisson(np.exp(0.5 + 0.6 * drive)),
    "negative binomial": lambda drive: stats.nbinom(3, 3 / (3 + np.exp(1 + 0.7 * drive))),
    "Bernoulli": lambda drive: stats.bernoulli(1 / (1 + np.exp(1 - 2 * drive))),
}


def discrete(rows, seed, law):
    """The last source value sets the target's law. Without it, the law is averaged over that."""
    rng, given = np.random.default_rng(seed), DISCRETE_LAWS[law]
    source = rng.standard_normal(rows)
    target = given(np.roll(source, 1)).rvs(random_state=rng)
    drives, weights = np.polynomial.hermite_e.hermegauss(60)
    blind = given(drives).pmf(target[:, None]) @ weights / weights.sum()
    return Pair(source, target, given(np.roll(source, 1)).logpmf(target) - np.log(blind))


def trials(count, steps, seed):
    """A long table of short, independent runs of the linear process, and each row's exact ratio."""
    pairs = [linear(steps, [seed, trial], np.log(2) / 2) for trial in range(count)]
    source, target, ratio = (np.concatenate([pair[i] for pair in pairs]) for i in range(3))
    return pd.DataFrame({"trial": np.arange(count).repeat(steps), "x": source, "y": target}), ratio


def shared_weather(sites, rows, seed):
    """Both columns of every site feel the same day's weather, which says nothing of the next."""
    rng = np.random.default_rng(seed)
    source, shocks = rng.standard_normal(rows) + 0.3 * rng.standard_normal((2, sites, rows))
    target = autoregression(shocks, 0.5)
    names = np.arange(sites).repeat(rows)
    return pd.DataFrame({"site": names, "x": source.ravel(), "y": target.ravel()})


def autoregression(shocks, *weights):
    return signal.lfilter([1], [1, *(-w for w in weights)], shocks)


def independent_noise(rows, seed):
    return Pair(*np.random.default_rng(seed).standard_normal((2, rows)))


def random_walks(rows, seed):
    return Pair(*np.random.default_rng(seed).standard_normal((2, rows)).cumsum(1))


def reverse_only(rows, seed):
    """The target drives the source, which so holds news of the target's older past."""
    shocks, noise = np.random.default_rng(seed).standard_normal((2, rows))
    target = autoregression(shocks, 0.5, -0.3, 0.2)
    return Pair(autoregression(0.8 * np.roll(target, 1) + 0.5 * noise, 0.4), target)


def reverse_nonlinear(rows, seed):
    """The source is a bent echo of the target, and just the term that a linear forecast lacks."""
    target = nonlinear_alone(rows, seed).target
    noise = np.random.default_rng([seed, 1]).standard_normal(rows)
    return Pair(np.cos(1.5 * target) + np.roll(target, 1) ** 2 / 4 + 0.2 * noise, target)


def changing_spread(rows, seed):
    """Heavy tails, whose size wanders by a factor of about ten, in each stream by itself."""
    rng = np.random.default_rng(seed)
    spread = np.exp(autoregression(0.12 * rng.standard_normal((2, rows)), 0.98))
    return Pair(*autoregression(spread * rng.standard_t(3, (2, rows)), 0.5))


def shared_cycle(rows, seed):
    """Hourly streams that follow the same day, the source two hours ahead of the target."""
    noise = autoregression(np.random.default_rng(seed).standard_normal((2, rows)), 0.5)
    turns = 2 * np.pi * (np.arange(rows) + np.array([[2], [0]])) / 24
    source, target = 2 * np.sin(turns) + np.cos(2 * turns) + noise
    return Pair(source, target, time=pd.date_range("2024-01-01", periods=rows, freq="h"))


def held_values(rows, seed):
    """Two unrelated instruments that are both read on every tenth row, and repeat in between."""
    readings = np.random.default_rng(seed).standard_normal((2, rows // 10))
    return Pair(*readings.repeat(10, 1))


def echo_of_given(rows, seed):
    """A given column drives the target twelve rows later, and the source after six."""
    given, noise, shocks = np.random.default_rng(seed).standard_normal((3, rows))
    target = autoregression(np.roll(given, 12) + shocks, 0.6)
    return Pair(np.roll(given, 6) + 0.3 * noise, target, given=given)


def echo_of_other_target(rows, seed):
    """One target drives the other five rows later, and the source after three."""
    first, noise, shocks = np.random.default_rng(seed).standard_normal((3, rows))
    targets = np.column_stack([first, np.roll(first, 5) + shocks])
    return Pair(np.roll(first, 3) + 0.3 * noise, targets)


def mostly_zero(rows, seed):
    """Rain at two unrelated places: dry on most days, and wet in spells."""
    weather = autoregression(np.random.default_rng(seed).standard_normal((2, rows)), 0.6)
    return Pair(*np.maximum(weather - 0.9, 0) ** 1.5)


def nonlinear_alone(rows, seed):
    """A target that a prior of white noise knows nothing about, and an unrelated source."""
    source, target = np.random.default_rng(seed).standard_normal((2, rows))
    for t in range(1, rows):
        target[t] = 0.5 * target[t] + 1.5 * np.cos(1.5 * target[t - 1])
    return Pair(source, target)


def copied_bit(rows, seed):
    source = np.random.default_rng(seed).integers(2, size=rows)
    return Pair(source, np.roll(source, 1))


def xor(rows, seed):
    """The target flips after each 1 in the source, which alone says nothing about it."""
    source = np.random.default_rng(seed).integers(2, size=rows)
    return Pair(source, np.roll(source, 1).cumsum() % 2)


def xor_with_shared_bit(rows, seed):
    """Each stream has a second column: one slow bit, the same in both."""
    slow = (np.random.default_rng([seed, 1]).random(rows) < 0.01).cumsum() % 2
    return Pair(*(np.column_stack([bits, slow]) for bits in xor(rows, seed)[:2]))


def two_of_many(rows, seed, columns=20):
    """Column 0 of the source drives the target linearly, and column 1 by its size, a step later.

    The rest are unrelated: rough, smooth, wandering, heavy-tailed and mostly zero, in turn.
    """
    rng = np.random.default_rng(seed)
    first, second, noise, *shocks = rng.standard_normal((columns + 1, rows))
    kinds = (
        lambda shock: shock,
        lambda shock: autoregression(shock, 0.95),
        np.cumsum,
        lambda shock: shock / np.sqrt(rng.chisquare(3, rows)),
        lambda shock: np.maximum(autoregression(shock, 0.6) - 0.9, 0),
    )
    others = [kinds[i % len(kinds)](shock) for i, shock in enumerate(shocks)]
    target = autoregression(0.5 * np.roll(first, 1) + 0.8 * abs(np.roll(second, 2)) + noise, 0.6)
    return Pair(np.column_stack([first, second, *others]), target)


def finely_coupled(rows, seed, echo=0.0, drive=0.0, is_curved=False):
    """A row a minute. The source has `echo` of the target's last step, and the target `drive` of
    the source's own noise."""
    own, noise = np.random.default_rng(seed).standard_normal((2, rows))
    target = signal.lfilter([1], [1, -RHO], noise + drive * np.roll(own, 3))
    last = np.roll(np.diff(target, prepend=0), 1)
    source = own + echo * (last * abs(last) if is_curved else last)
    return Pair(source, target, time=pd.date_range("2024-01-01 00:01", periods=rows, freq="min"))
