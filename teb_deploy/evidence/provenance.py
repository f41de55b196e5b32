"""Recognising the rows that a model was trained on, without keeping them.

Training stores the hashes of a few evenly spread runs of rows. New data is hashed at every row, and
each stored hash that turns up stands for its share of the training rows. Rows that have been
rounded or converted have other hashes, and only their times can give them away.
"""

import zlib
from dataclasses import replace

import numpy as np
import pandas as pd

from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import positions
from teb_deploy.evidence.times import period_of
from teb_deploy.schema import MAX_KNOWN_SERIES, Provenance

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
_NEARLY_ALL = 0.97
"""The share of rows that were trained on is an estimate, which cannot tell this from all."""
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
    period = period_of(training.time)
    return Provenance(len(training), period, run, fingerprints, earlier, _series_periods(training))


def share_trained_on(recording: Recording, provenance: Provenance | None) -> float:
    """About what share of the rows was used in training. It is 0 if the model cannot tell."""
    return max((_share_of(recording, each) for each in _each_of(provenance)), default=0.0)


def training_caution(share: float) -> str | None:
    """For a share of rows that is known to have been trained on."""
    if not share:
        return None
    return f"{_these_rows(share)} were used in training, so the figures flatter the model."


def caution_for(recording: Recording, provenance: Provenance | None, share: float) -> str | None:
    """`share` is that of the rows that were recognised. Their times may point to many more."""
    in_period = max((_share_in_period(recording, each) for each in _each_of(provenance)), default=0)
    # The recognised share is a rough estimate, so the times count only if they say much more.
    if in_period >= max(2 * share, _LEAST_SHARE):
        sign = f"{_these_rows(in_period)} are from the period that the model was trained on."
    elif not share and any(_has_only_its_length(recording, each) for each in _each_of(provenance)):
        sign = "These rows are exactly as many as the model was trained on, and no times tell more."
    else:
        return training_caution(share)
    return (
        f"{sign} If they are its training rows in another form, such as rounded or in other "
        "units, the figures flatter the model."
    )


def rows_trained_on(recording: Recording, provenance: Provenance | None) -> Array:
    """A mask. Where some of the rows are recognised, all of the same period count."""
    is_seen = np.zeros(len(recording), bool)
    for each in _each_of(provenance):
        if _share_of(recording, each):
            is_seen |= _rows_of(recording, each)
    return is_seen


def _these_rows(share: float) -> str:
    return "These rows" if share > _NEARLY_ALL else f"About {share:.0%} of these rows"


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
        return _is_within(recording.time, provenance.period)
    # Rows without times are taken to have grown at their end.
    return positions(recording) < provenance.rows / len(recording)


def _share_in_period(recording: Recording, provenance: Provenance) -> float:
    """A series that training did not have by this name may be renamed, so it takes the whole's."""
    if provenance.period is None or recording.time is None:
        return 0.0
    is_within = np.zeros(len(recording), bool)
    for name, rows in recording.rows_by_series():
        period = provenance.series_periods.get(_name_hash(name), provenance.period)
        is_within[rows] = _is_within(recording.time[rows], period)
    return float(is_within[recording.is_own()].mean())


def _has_only_its_length(recording: Recording, provenance: Provenance) -> bool:
    """Where either side lacks times, the number of rows is the last sign of a changed copy."""
    lacks_times = provenance.period is None or recording.time is None
    return lacks_times and len(recording) == provenance.rows


def _is_within(time: Array, period: tuple[str, str]) -> Array:
    first, last = (np.datetime64(end) for end in period)
    return (first <= time) & (time <= last)


def _series_periods(training: Recording) -> dict[str, tuple[str, str]]:
    if not 1 < len(training.series_names) <= MAX_KNOWN_SERIES:
        return {}
    periods = {_name_hash(name): period_of(own.time) for name, own in training.each_series()}
    return {name: period for name, period in periods.items() if period}


def _name_hash(name: str) -> str:
    """Stored models depend on this hash, so it must never change."""
    return f"{zlib.crc32(name.encode(errors='replace')):08x}"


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
