"""Waves for the cycles in a table. Two columns that follow one clock would seem to be linked."""

import numpy as np
from scipy import fft, ndimage

from teb_deploy.data.calendar import smooth_cycles_of
from teb_deploy.data.clock import Moments, clock_seconds
from teb_deploy.data.recording import Array, Recording
from teb_deploy.graph.channels import Channels
from teb_deploy.graph.regression import winsorised

_LINE_HEIGHT = 25.0
"""Times the median of the spectrum around it. Noise gets there at about one frequency in 10⁵."""
_NEIGHBOURS = 41
"""The frequencies in that median: enough to steady it, and few enough to follow a slope."""
_FINER = 16
"""Spectra are this much finer than the record resolves, so that a wave stays in phase."""
_SPARSEST = 10
"""Steps of the clock for each row. Sessions that lie further apart are put end to end."""


def steps_of(recording: Recording) -> Array:
    """When each row came, in steps from 0: by its date, or else by its place in its series."""
    step = recording.layout.step_seconds
    if step and (seconds := _seconds(recording)) is not None:
        steps = np.round((seconds - seconds.min()) / step).astype(int)
        is_dense = steps.max() < _SPARSEST * len(recording)
        return steps if is_dense else np.unique(steps, return_inverse=True)[1]
    steps = np.empty(len(recording), int)
    for _, rows in recording.rows_by_series():
        steps[rows] = np.arange(len(rows))
    return steps


def waves_of(recording: Recording, channels: Channels, most: int) -> Array:
    """(rows, at most `most`): sines and cosines.

    The lines in the columns' spectra come first, and then the calendar of a table with dates.
    """
    steps = steps_of(recording)
    turns = [steps * frequency for frequency in _spectral_lines(channels, steps)]
    if (seconds := _seconds(recording)) is not None:
        for cycle in smooth_cycles_of(recording):
            turns += [seconds * harmonic / cycle.seconds for harmonic in cycle.harmonics]
    waves = [
        wave(2 * np.pi * (each % 1)) for each in turns[: most // 2] for wave in (np.sin, np.cos)
    ]
    return np.reshape(waves, (len(waves), len(recording))).T


def _seconds(recording: Recording) -> Array | None:
    """On the local clock. A row without a time gets one between its neighbours'."""
    if recording.time is None:
        return None
    seconds = clock_seconds(recording.layout.clock, Moments.of(recording))
    known = np.flatnonzero(~np.isnat(recording.time))
    return np.interp(np.arange(len(recording)), known, seconds[known])


def _spectral_lines(channels: Channels, steps: Array) -> list[float]:
    """The frequencies, in turns a step, that stand out in any channel. The clearest come first."""
    length = int(steps.max()) + 1
    if length < 2 * _NEIGHBOURS:
        return []
    # Changes have a flatter spectrum than levels. Their sizes show a cycle in the spread.
    changes = winsorised(channels.filled - channels.filled[channels.earlier_rows(1)])
    sizes = np.abs(changes) - np.abs(changes).mean(0)
    peaks = [
        peak
        for values in (*changes.T, *sizes.T)
        for peak in _peaks(np.bincount(steps, values, length))
    ]
    lines: list[float] = []
    for _, frequency in sorted(peaks, reverse=True):
        if all(abs(frequency - line) > 1 / length for line in lines):
            lines.append(frequency)
    return lines


def _peaks(values: Array) -> list[tuple[float, float]]:
    """The height and the frequency of each line."""
    size = fft.next_fast_len(_FINER * len(values), real=True)
    power = np.abs(fft.rfft(values * np.hanning(len(values)), size)) ** 2
    usual = ndimage.median_filter(power[::_FINER], _NEIGHBOURS, mode="mirror")
    height = power / usual.repeat(_FINER)[: len(power)].clip(min=np.finfo(np.float32).tiny)
    # The side lobes of a strong line lie within three resolved frequencies of a higher value.
    is_summit = power == ndimage.maximum_filter1d(power, 6 * _FINER)
    found = np.flatnonzero(is_summit & (height > _LINE_HEIGHT))
    return [(height[at], _summit(power, at) / size) for at in found.tolist()]


def _summit(power: Array, at: int) -> float:
    """Where the parabola through a peak and its two neighbours is highest."""
    if not 0 < at < len(power) - 1:
        return at
    before, peak, after = power[at - 1 : at + 2]
    curvature = 2 * peak - before - after
    return float(at + (after - before) / (2 * curvature)) if curvature else at
