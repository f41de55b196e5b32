"""Glitches and the resets of counters, of which one would ruin every least-squares fit."""

from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import option

_RANGES = 15
"""Of the usual range: so far out that a flood or a crash is not taken for a glitch."""
_RANGES_IF_FREQUENT = 2 * _RANGES
"""A frequent value is no glitch. It may be true, as a list price is, unless it lies so far out
that only a code would."""
_FREQUENT_SHARE, _FREQUENT_ROWS = 0.02, 10
_FEWEST_LEVELS = 20
"""Fewer distinct values show no usual range."""
_FEWEST_RISES = 30
_RISES_IN_A_JUMP = 10
"""A counter jumps when it moves by this many of its usual rises at once."""


def without_wild_values(recording: Recording) -> Recording:
    """Break the rows where a counter is reset, and make wild values missing. Both get a note.

    A value is wild if it lies far outside the usual range of its series.
    """
    each_series = [rows for _, rows in recording.rows_by_series()]
    values, breaks, left_out = dict(recording.values), recording.breaks.copy(), {}
    for role, signal in recording.layout.signals.items():
        for index, column in enumerate(signal.columns):
            if column.classes:
                continue
            cells = values[role][:, index]
            resets, wild = _faults(cells, each_series)
            if len(resets := resets[~recording.breaks[resets]]):
                note(
                    f"Column {column.name!r} is a counter that is reset or rolls over at step "
                    f"{resets[0]:,}{f' and {len(resets) - 1:,} more' * (len(resets) > 1)}: "
                    "the history starts afresh there."
                )
                breaks[resets] = True
            if len(wild):
                note(
                    f"Column {column.name!r} has {len(wild):,} value{'s' * (len(wild) > 1)} far "
                    f"outside its usual range, such as {cells[wild[0]]:g} at step {wild[0]:,}: "
                    "left out as wild."
                )
                left_out[column.name] = np.full(len(cells), np.nan)
                left_out[column.name][wild] = cells[wild]
                values[role] = values[role].copy()
                values[role][wild, index] = np.nan
            _note_frequent_far_value(column.name, values[role][:, index], each_series)
    return replace(recording, values=values, breaks=breaks, wild=left_out)


def _note_frequent_far_value(name: str, cells: Array, each_series: list[Array]) -> None:
    """It is kept, though it may be a code that only the user knows."""
    for own in (cells[rows] for rows in each_series):
        far = own[(_ranges_outside(own, own) > _RANGES) & (own != 0)]
        if len(far) and len(kept := far[_is_frequent(far, own)]):
            note(
                f"Column {name!r} often holds {kept[0]:g}, far outside its usual range: taken as "
                f"true. If it is a code, name it with {option('missing')}."
            )
            return


def wild_counts(recording: Recording) -> dict[str, int]:
    """By name, for each of a table's columns whose wild values were left out."""
    counts = {name: int(np.isfinite(values).sum()) for name, values in recording.wild.items()}
    return {c.name: counts[c.name] for c in recording.layout.columns if counts.get(c.name)}


def _faults(cells: Array, each_series: list[Array]) -> tuple[Array, Array]:
    """The rows at which a counter is reset, and those that hold a wild value."""
    resets, wild = np.zeros((2, len(cells)), bool)
    pooled = is_wild(cells, cells) if len(each_series) > 1 else wild.copy()
    for rows in each_series:
        if len(found := counter_resets(cells[rows])):
            # After a reset, true readings lie far from the earlier ones.
            resets[rows[found]] = True
        else:
            own = cells[rows]
            wild[rows] = pooled[rows] if len(rows) < _FEWEST_LEVELS else is_wild(own, own)
    return np.flatnonzero(resets), np.flatnonzero(wild)


def is_wild(series: Array, known: Array) -> Array:
    """Where `series` lies far outside the usual range of `known`."""
    distance = _ranges_outside(series, known)
    if not (wild := distance > _RANGES).any():
        return wild
    wild &= (distance > _RANGES_IF_FREQUENT) | ~_is_frequent(series, known)
    # A zero that is frequent is a machine at rest, however steadily it runs otherwise.
    return wild & (series != 0) if np.mean(known == 0) > _FREQUENT_SHARE else wild


def _is_frequent(series: Array, known: Array) -> Array:
    levels, counts = np.unique(known[np.isfinite(known)], return_counts=True)
    return np.isin(series, levels[counts > max(_FREQUENT_SHARE * counts.sum(), _FREQUENT_ROWS)])


def _ranges_outside(series: Array, known: Array) -> Array:
    """How far each value lies outside the usual range of `known`, in widths of that range."""
    # Among distinct values, a frequent sentinel counts once, and so does a sparse column's zero.
    levels = np.unique(known[np.isfinite(known)])
    if len(levels) < _FEWEST_LEVELS:
        return np.zeros(len(series))
    trim = max(len(levels) // 100, 2)
    low, high = levels[trim], levels[-1 - trim]
    return np.asarray(np.maximum(low - series, series - high) / (high - low))


def counter_resets(series: Array) -> Array:
    """The rows at which a series that otherwise only rises falls back.

    Rivers and prices fall about as often as they rise, so their floods and crashes never count.
    """
    rows = np.flatnonzero(~np.isnan(series))
    values = series[rows]
    changes = np.diff(values)
    rises, falls = changes[changes > 0], changes < 0
    if len(rises) < _FEWEST_RISES or falls.sum() > len(rises) / 20:
        return rows[:0]
    jumps = np.abs(changes) > _RISES_IN_A_JUMP * np.median(rises)
    # An index that grows has its small setbacks too. Only a fall by half marks that as a counter.
    never_dips = not (falls & ~jumps).any() and falls.sum() <= max(len(rises) / 200, 1)
    resets = falls & jumps & (never_dips | (values[1:] < values[:-1] / 2))
    # A reading that drops out jumps back, and a spike jumps up before it falls.
    beside_reset = np.convolve(resets, [1, 1, 1], "same") > 0
    return rows[1:][jumps & beside_reset]
