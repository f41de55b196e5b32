"""Recognising the rows that a model was trained on, without keeping them.

Training stores the hashes of a few evenly spread runs of rows. New data is hashed at every row, and
each stored hash that turns up stands for its share of the training rows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import positions
from teb_deploy.schema import Provenance

_FINGERPRINTS = 200
"""Each then stands for half a per cent of the training rows."""
_LONGEST_RUN = 64
_HASH_BITS = 48
"""A chance match in a million rows is then a one in a million, and JSON holds the hash exactly."""
_LEAST_BITS = 64
"""Of information in a run. A duller one could recur by chance, or be guessed from its hash."""
_MOST_VALUES = 64
"""Of a frame, only this many are hashed."""
_LEAST_SHARE = 0.02
"""A smaller overlap, such as a few rows kept as history, flatters no figure."""
_MOST_EARLIER = 50
"""A model that is refitted every day must not grow without end."""
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ over the golden ratio: the usual odd constant for mixing a hash."""


def provenance_of(training: Recording, start: Provenance | None = None) -> Provenance:
    """`training` has a break wherever rows were held out. `start` is an earlier model's."""
    stretch = _stretches(training)
    # A run must fit into the stretch in which a typical row lies, such as a short trial.
    run = int(min(np.median(np.bincount(stretch)[stretch]), _LONGEST_RUN))
    values = _values(training)
    hashes, starts = _run_hashes(values, stretch, run)
    bits = np.append(0, np.cumsum(sum(_surprisal(column) for column in values.T)))
    is_telling = bits[starts + run] - bits[starts] >= _LEAST_BITS
    candidates = hashes[is_telling & ~pd.Index(hashes).duplicated(keep=False)]
    evenly = np.linspace(0, len(candidates) - 1, min(_FINGERPRINTS, len(candidates))).astype(int)
    fingerprints = tuple(sorted(candidates[evenly].tolist()))
    earlier = _each_of(start)[:_MOST_EARLIER]
    return Provenance(len(training), period_of(training.time), run, fingerprints, earlier)


def share_trained_on(recording: Recording, provenance: Provenance | None) -> float:
    """About what share of the rows was used in training. It is 0 if the model cannot tell."""
    return max((_share_of(recording, each) for each in _each_of(provenance)), default=0.0)


def rows_trained_on(recording: Recording, provenance: Provenance | None) -> Array:
    """A mask. Where some of the rows are recognised, all of the same period count."""
    is_seen = np.zeros(len(recording), bool)
    for each in _each_of(provenance):
        if _share_of(recording, each):
            is_seen |= _rows_of(recording, each)
    return is_seen


def _each_of(provenance: Provenance | None) -> tuple[Provenance, ...]:
    """One for each recording that has trained the model."""
    return (replace(provenance, earlier=()), *provenance.earlier) if provenance else ()


def _share_of(recording: Recording, provenance: Provenance) -> float:
    if not provenance.fingerprints:
        return 0.0
    hashes, _ = _run_hashes(_values(recording), _stretches(recording), provenance.run)
    found = np.isin(np.array(provenance.fingerprints, np.uint64), hashes).mean()
    share = min(float(found) * provenance.rows / len(recording), 1.0)
    return round(share, 2) if share >= _LEAST_SHARE else 0.0


def _rows_of(recording: Recording, provenance: Provenance) -> Array:
    if provenance.period and recording.time is not None:
        first, last = (np.datetime64(end) for end in provenance.period)
        return (first <= recording.time) & (recording.time <= last)
    # Rows without times are taken to have grown at their end.
    return positions(recording) < provenance.rows / len(recording)


def period_of(time: Array | None) -> tuple[str, str] | None:
    """The earliest and the latest of some times."""
    if time is None or np.isnat(time).all():
        return None
    first, last = time_texts(np.array([np.nanmin(time), np.nanmax(time)]))
    return first, last


def time_texts(time: Array) -> list[str]:
    """As in "2024-03-01 06:00", down to the smallest unit that any of them needs."""
    known = time[~np.isnat(time)]
    units = (unit for unit in ("D", "m", "s", "ms") if (known.astype(f"M8[{unit}]") == known).all())
    return [str(each).replace("T", " ") for each in time.astype(f"M8[{next(units, 'us')}]")]


def _values(recording: Recording) -> Array:
    """The streams side by side, in single precision, so that saving a table again changes none."""
    streams = (recording.values[role] for role in recording.layout.signals)
    flat = (stream.reshape(len(recording), -1) for stream in streams)
    values = np.hstack([each[:, :: 1 + each.shape[1] // _MOST_VALUES] for each in flat])
    with np.errstate(over="ignore"):
        return np.nan_to_num(values.astype(np.float32)) + 0.0  # The sum turns −0 into 0.


def _stretches(recording: Recording) -> Array:
    """For each row, the number of its unbroken stretch."""
    series = np.zeros(len(recording)) if recording.series is None else recording.series
    return np.cumsum(recording.breaks | (np.diff(series, prepend=-1) != 0))


def _run_hashes(values: Array, stretch: Array, run: int) -> tuple[Array, Array]:
    """The hash and the first row of each run that lies within one stretch.

    Stored models depend on this hash, so it must never change.
    """
    by_row = np.zeros(len(values), np.uint64)
    for column in values.view(np.uint32).T:
        by_row = _mixed(by_row, column)
    starts = np.arange(len(values) - run + 1)
    starts = starts[stretch[starts] == stretch[starts + run - 1]]
    hashes = np.zeros(len(starts), np.uint64)
    for offset in range(run):
        hashes = _mixed(hashes, by_row[starts + offset])
    return hashes >> np.uint64(64 - _HASH_BITS), starts


def _mixed(hashes: Array, values: Array) -> Array:
    product = (hashes + values + np.uint64(1)) * _MULTIPLIER
    return product ^ (product >> np.uint64(32))


def _surprisal(column: Array) -> Array:
    """In bits, how rare each value is in its column."""
    _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
    return np.log2(len(column) / counts[which])
