"""Timing rivals by turns, so that a busy spell on the machine slows them all alike."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from teb_deploy.data.recording import Array

Tick = tuple[Array, ...]
"""Source, target and perhaps given, each with a first axis of streams."""
Stepper = Callable[..., object]
"""Takes a tick's arrays on the host, and has its results on the host when it returns."""

_TURN_SECONDS = 0.02
_WARM_UP_CALLS = 3
_FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class Timing:
    contender: str
    streams: int
    calls: int
    p50_us: float
    p99_us: float
    steps_per_second: float
    """Of all the streams together, by the mean time of a call."""


def race(
    contenders: Mapping[str, tuple[Stepper, Sequence[Tick]]], streams: int, seconds: float
) -> list[Timing]:
    """Give each contender about `seconds` on its ticks, in short turns."""
    entries = {name: (step, cycle(ticks)) for name, (step, ticks) in contenders.items()}
    for step, feed in entries.values():
        for _ in range(_WARM_UP_CALLS):
            step(*next(feed))
    times: dict[str, list[float]] = {name: [] for name in entries}
    rounds, end = 0, time.perf_counter() + seconds * len(entries)
    while rounds < _FEWEST_ROUNDS or time.perf_counter() < end:
        rounds += 1
        for name, entry in entries.items():
            times[name] += _turn(*entry)
    return [_summary(name, streams, np.array(taken)) for name, taken in times.items()]


def _turn(step: Stepper, feed: Iterator[Tick]) -> list[float]:
    step(*next(feed))  # not timed: the last contender has just filled the caches
    clock, times = time.perf_counter, []
    now = clock()
    end = now + _TURN_SECONDS
    while now < end:
        tick = next(feed)
        start = clock()
        step(*tick)
        now = clock()
        times.append(now - start)
    return times


def _summary(name: str, streams: int, seconds: Array) -> Timing:
    p50, p99 = (np.percentile(seconds, [50, 99]) * 1e6).round(1).tolist()
    return Timing(name, streams, len(seconds), p50, p99, round(streams / seconds.mean(), 1))
