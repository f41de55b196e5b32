"""The levels at which `teb_deploy.answers.alarms` fire, calibrated on healthy rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from teb_deploy.data.dynamics import correlation_time
from teb_deploy.data.recording import Array
from teb_deploy.schema import LinkLevel, Thresholds

_EVIDENCE = 10.0
"""In nats. With an exact likelihood ratio, false alarms are well over e¹⁰ steps apart."""
_STEPS_TO_ALARM = 4
"""The fewest that can raise `link_lost`, so that a stray sample or two cannot."""
_SURGE_CHANCE = 2e-6
"""The chance that a healthy step raises `surge`, if the tail of `kl` is a power law."""

_LEVELS = _EVIDENCE * 1.03 ** np.arange(500)
"""Those tried for `link_lost`: 3% apart, which barely moves a delay, up to millions of nats."""
_STANDARD_ERRORS = 1.5
"""Taken off the mean gain, so that the true mean is higher about 14 times in 15."""
_MOST_DISCOUNT = 0.75
"""The largest share of the mean gain that is taken off, so that a weak link keeps its alarm."""
_SMALL_SAMPLE_ROWS = 50
"""Few rows understate their autocorrelation and their tail. With this many, the level doubles."""
_HEADROOM = 1.5
"""The level is at least this many times the highest CUSUM that the healthy rows reached."""

_LEAST_DRIFT = 3.0
"""In standard errors. Under a smaller mean gain, a CUSUM drifts too little to be bounded."""
_LEAST_GAIN = 0.02
"""Nats a step. With less, `link_lost` would take over 500 healthy rows to clear."""

_SURPRISE_ALLOWANCE = 2.0
"""Times the mean healthy surprise, which is 1 for a sound forecast. A CUSUM with this allowance is
tuned to a mean surprise of 5, as errors of three times the usual size give."""
_ROWS_FOR_REGIMES = 200
"""A few rows lack many of a stream's usual states. With so few, the allowance doubles."""
_SURPRISE_EXPONENT = 0.8
"""Lundberg's, for exponential surprises of mean 1 less that allowance: e⁻²ᶿ = 1 − θ."""
_ROWS_PER_STRAY_EVENT = 2000
"""A long record has a few real events. One in so many rows does not count towards a level."""

_TAIL_SHARE = 0.01
"""Of `kl`, from which its power law is estimated: more would let the bulk bias the exponent."""
_FEWEST_TAIL_ROWS = 12
"""Hill's estimate from n values has a relative error of 1/√n, which this keeps below 30%."""
_SHORT_TAIL_ROWS = 4
"""The exponent is raised by this over the tail's length: about one standard error at the fewest."""
_LEAST_SURGE_RATIO = 2.0
"""A surge is at least this many times the start of the tail, even where `kl` barely varies."""


UNARMED = Thresholds(None, _EVIDENCE / _STEPS_TO_ALARM, math.inf, math.inf)
"""For a model whose scores have yet to be seen."""


def first_thresholds(kl: Array, gains: Sequence[Array]) -> Thresholds:
    """Those of `surge` and `link_lost`, from healthy scores; `arming` finishes a recording's.

    `gains` has each series' in time order, and is empty without a link. A link can be real, and
    still give the next step so little that no detector could miss it. `link_lost` is then unarmed.
    """
    surge, release = surge_levels(kl)
    if (link := link_level(gains)) is None:
        return replace(UNARMED, surge=surge, surge_release=release)
    return Thresholds(link.level, link.clip, surge, release, gain_allowance=link.allowance)


def link_level(gains: Sequence[Array]) -> LinkLevel | None:
    """From each series' healthy gains. None is for a link whose loss would not show."""
    # Series whose gains differ look like one slow drift when joined, so each may also speak alone.
    long = [gain for gain in gains if len(gain) >= _SMALL_SAMPLE_ROWS]
    if not gains or not any(map(_can_be_missed, [np.concatenate(gains), *long])):
        return None
    level, allowance = _level_and_allowance(gains)
    return LinkLevel(level, level / _STEPS_TO_ALARM, allowance)


def _can_be_missed(gain: Array) -> bool:
    return _shortfall(gain) < 0 and gain.mean() >= _LEAST_GAIN


def _level_and_allowance(gains: Sequence[Array]) -> tuple[float, float]:
    """The level that is safe for every series, and the allowance.

    The link may lie in only some of the series. The gains then get an allowance, so that the alarm
    is raised where the source does clear harm.
    """
    # A short series says little by itself, so those are taken as one.
    short = [gain for gain in gains if len(gain) < _SMALL_SAMPLE_ROWS]
    long = [gain for gain in gains if len(gain) >= _SMALL_SAMPLE_ROWS]
    long += [np.concatenate(short)] if len(short) > len(long) else []
    allowance = max(0.0, *map(_shortfall, long))
    levels = (_safe_level(gain + allowance) for gain in long)
    return max(filter(None, (*levels, _EVIDENCE))), allowance


def _shortfall(gain: Array) -> float:
    """By how much the mean gain is too small to hold a CUSUM down."""
    return _LEAST_DRIFT * _standard_error(gain) - float(gain.mean())


def surprise_levels(by_series: Sequence[Array]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each target's level and allowance, from each series' held-out (rows, targets).

    Sound forecasts of all targets together reach a level as rarely as a link is falsely lost.
    Real surprises come in bursts, so it is also well above the bursts that these rows have.
    """
    surprise = np.concatenate(by_series)
    rows, targets = surprise.shape
    for_unseen = 1 + min(_ROWS_FOR_REGIMES / rows, 1) ** 2
    allowances = _SURPRISE_ALLOWANCE * for_unseen * np.maximum(surprise.mean(0), 1)
    least = (_EVIDENCE + math.log(targets)) / _SURPRISE_EXPONENT
    levels = []
    for at, allowance in enumerate(allowances):
        peaks = np.concatenate([_cusum_peaks(allowance - own[:, at]) for own in by_series])
        highest = np.sort(peaks)[-1 - rows // _ROWS_PER_STRAY_EVENT :][0]
        levels.append(max(least, _HEADROOM * float(highest)))
    return tuple(levels), tuple(allowances.tolist())


def _standard_error(gain: Array) -> float:
    return float(gain.std() * math.sqrt(correlation_time(gain) / gain.size))


def _safe_level(gain: Array) -> float | None:
    """The lowest level that is safe for the gains as the detector will clip them at that level."""
    for level in _LEVELS:
        if _is_safe(np.maximum(gain, -level / _STEPS_TO_ALARM), level):
            return float(level)
    return None  # the source does not help on these rows, so there is nothing to lose


def _is_safe(gain: Array, level: float) -> bool:
    """Whether a healthy CUSUM is as unlikely to reach `level` as an exact one is `_EVIDENCE`.

    By Lundberg's bound, it gets there with a chance below exp(−θ·level) if E exp(−θ·gain) ≤ 1.
    Gains that move together count as fewer, larger ones, and their mean is taken on the low side.
    """
    mean, memory = gain.mean(), correlation_time(gain)
    if mean <= 0:
        return False
    cautious_gain = gain - min(_STANDARD_ERRORS * _standard_error(gain), _MOST_DISCOUNT * mean)
    small_sample_margin = 1 + _SMALL_SAMPLE_ROWS / gain.size
    theta = _EVIDENCE * memory * small_sample_margin / level
    log_expectation = np.logaddexp.reduce(-theta * cautious_gain) - math.log(gain.size)
    return bool(log_expectation <= 0 and level >= _HEADROOM * _cusum_peaks(gain).max())


def _cusum_peaks(gain: Array) -> Array:
    """The highest CUSUM of −gain between each two returns to 0.

    That CUSUM is how far the running total of gain has fallen from its peak.
    """
    total = np.cumsum(np.append(0.0, gain))
    cusum = np.maximum.accumulate(total) - total
    return np.maximum.reduceat(cusum, np.flatnonzero(cusum == 0))


def surge_levels(kl: Array) -> tuple[float, float]:
    """Extend the tail of `kl` as a power law (Hill's estimate), which errs high on lighter tails.

    A nat is added throughout, so that a `kl` that is nearly always 0 has no tail of mere ratios.
    """
    tail_rows = max(int(kl.size * _TAIL_SHARE), _FEWEST_TAIL_ROWS)
    tail = 1 + np.sort(np.asarray(kl, float).clip(min=0))[-tail_rows:]
    start, chance_of_tail = tail[0], tail.size / kl.size
    exponent = np.log(tail / start).mean() * (1 + _SHORT_TAIL_ROWS / tail.size)
    ratio = (chance_of_tail / _SURGE_CHANCE) ** exponent
    surge = start * max(ratio, _LEAST_SURGE_RATIO)
    release = math.sqrt(surge * start)  # halfway back to the tail, on the power law's scale
    return float(surge - 1), release - 1
