"""Numbers that stand for a missing value, such as −999."""

import re
from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.kinds import PILE, TEMPERATURE_NAME
from teb_deploy.data.names import words_of
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import option
from teb_deploy.schema import as_written, spellings_of

_CUSTOMARY = re.compile(
    r"-?(99+(\.9+)?|999\.25|[67]999|8888+|7777+|327\.?6\.?[78]|655\.?3\.?5|[0-9.]+e\+3[0-8])"
    r"|-9(\.9+)?"
)
"""Runs of nines and their kin, the ends of 16-bit integers, and float32's fill values."""
_NEARLY_CUSTOMARY = re.compile(r"-?(99+[0-8]|888|777|666+|555+)")
"""The codes for other reasons than a gap, as 990 is for a variable wind. True values often look
like these, so they need more evidence."""
_MOST_DOUBTFUL_SHARE = 0.15
"""Of the rows. Traces of rain come to about a tenth. A value that is commoner than this is a usual
outcome, as a lost bet's −1 or a machine's full load is."""
_CODES_AT_EACH_END = 3
_FEWEST_ROWS = 30
_RECURRING = 3
_MANY_LEVELS = 10
"""A column with fewer distinct values may hold classes, of which 99 could well be one."""


def with_codes_found(recording: Recording) -> Recording:
    """Make codes missing, say so, and store them in the layout's columns."""
    levels = {
        (role, index): _levels(recording.values[role][:, index])
        for role, signal in recording.layout.signals.items()
        for index, column in enumerate(signal.columns)
        if not column.classes
    }
    found = sorted({as_written(code) for counted in levels.values() for code in _codes(*counted)})
    layout, values = recording.layout, dict(recording.values)
    for (role, index), (distinct, counts) in levels.items():
        column = layout.signals[role].columns[index]
        codes = _codes_of_column(column.name, distinct, counts, found)
        if not codes:
            continue
        for code, count in codes.items():
            if count:
                note(
                    f"Column {column.name!r} holds {code:g} in {count:,} row{'s' * (count > 1)}, "
                    f"apart from its other values: taken as a code for missing. "
                    f"If it is a true value, pass {option('missing', 'none')}."
                )
        values[role] = values[role].copy()
        values[role][:, index] = without_codes(values[role][:, index], tuple(codes))
        layout = layout.with_column(replace(column, missing=(*column.missing, *codes)))
    return replace(recording, layout=layout, values=values)


def without_codes(values: Array, codes: tuple[float, ...]) -> Array:
    return np.where(np.isin(values, spellings_of(codes)), np.nan, values) if codes else values


def _codes_of_column(
    name: str, levels: Array, counts: Array, found: list[float]
) -> dict[float, int]:
    """Each with its number of rows. `found` are the clear codes of the whole table."""
    is_rest = ~np.isin(levels, spellings_of(found))
    if is_rest.sum() < 2:
        return {}
    # One instrument wrote them all, so a code holds for each column that is clear of it.
    rows_with = {code: int(counts[np.isin(levels, spellings_of([code]))].sum()) for code in found}
    codes = {c: count for c, count in rows_with.items() if _is_apart(c, count, levels[is_rest])}
    is_left = ~np.isin(levels, spellings_of(codes))
    return codes | _doubtful_codes(name, levels[is_left], counts[is_left])


def _doubtful_codes(name: str, levels: Array, counts: Array) -> dict[float, int]:
    """Those that could be true values elsewhere, and so hold only for the column that has them."""
    if len(levels) <= _MANY_LEVELS or counts.sum() < _FEWEST_ROWS:
        return {}
    suspects = [
        at
        for at in _ends(levels)
        if counts[at] >= _RECURRING and _NEARLY_CUSTOMARY.fullmatch(f"{levels[at]:.7g}")
    ]
    # A code is chosen well beyond all that can be measured. A pressure of 990 hPa is not.
    largest = np.abs(np.delete(levels, suspects)).max()
    codes = [at for at in suspects if abs(levels[at]) > 2 * largest]
    is_temperature = TEMPERATURE_NAME.search(words_of(name))
    if _starts_with_minus_one_as_code(levels, counts) and not is_temperature:
        codes.append(0)
    most_rows = _MOST_DOUBTFUL_SHARE * counts.sum()
    return {float(levels[at]): int(counts[at]) for at in codes if counts[at] <= most_rows}


def _starts_with_minus_one_as_code(levels: Array, counts: Array) -> bool:
    """Whether −1 recurs below a quantity that cannot be negative, as for a trace of rain."""
    if levels[0] != -1 or levels[1] < 0 or counts[0] < _RECURRING:
        return False
    # Among whole numbers it leaves no gap. There the values must pile up at 0, and have a
    # second pile at −1, where a quantity that merely dips below zero would thin out.
    is_under_pile = levels[1] == 0 and counts[1] > PILE * counts[2] and counts[0] > 2 * counts[2]
    is_skewed = levels[-1] > PILE * np.average(levels[1:], weights=counts[1:])
    return bool(is_under_pile and is_skewed) or _is_apart(-1, counts[0], levels[1:])


def _ends(levels: Array) -> list[int]:
    places = range(len(levels))
    return sorted({*places[:_CODES_AT_EACH_END], *places[-_CODES_AT_EACH_END:]})


def _levels(values: Array) -> tuple[Array, Array]:
    return np.unique(values[np.isfinite(values)], return_counts=True)


def _codes(levels: Array, counts: Array) -> list[float]:
    """The extreme values that are written as codes are, and stand apart from all the others."""
    if counts.sum() < _FEWEST_ROWS:
        return []
    suspects = [at for at in _ends(levels) if _looks_like_code(levels[at], counts[at])]
    rest = np.delete(levels, suspects)
    if len(rest) < 2:
        return []
    codes = [float(levels[at]) for at in suspects if _is_apart(levels[at], counts[at], rest)]
    if len(rest) >= _MANY_LEVELS:
        return codes
    return [code for code in codes if _is_customary(code) and (code <= -99 or code >= 999)]


def _looks_like_code(value: float, count: int) -> bool:
    """Any large negative whole number may be a code if it recurs, as −200 does."""
    return _is_customary(value) or (count > 1 and value <= -99 and value == round(value))


def _is_customary(value: float) -> bool:
    # Seven digits are all that float32 keeps.
    return bool(_CUSTOMARY.fullmatch(f"{value:.0f}" if 1e6 < abs(value) < 1e12 else f"{value:.7g}"))


def _is_apart(value: float, count: int, rest: Array) -> bool:
    """Whether it lies too far from the sorted `rest` to be one of them.

    A sensor's floor or ceiling does not, since true values come right up to it.
    """
    low, high = float(rest[0]), float(rest[-1])
    gap = max(low - value, value - high)
    if gap > high - low:
        return True
    # A smaller gap will do where there is a second reason for doubt.
    is_alone_below_zero = value < 0 <= low
    recurs = count >= _RECURRING and _is_customary(value) and gap > (high - low) / 4
    nearest = rest[:_MANY_LEVELS] if value < low else rest[-_MANY_LEVELS:]
    return bool((is_alone_below_zero or recurs) and gap > np.ptp(nearest))
