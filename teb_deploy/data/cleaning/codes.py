"""Numbers that stand for a missing value, such as −999."""

import re
from dataclasses import replace

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import option

_CUSTOMARY = re.compile(
    r"-?(99+(\.9+)?|999\.25|[67]999|8888+|7777+|327\.?6\.?[78]|655\.?3\.?5|[0-9.]+e\+3[0-8])"
    r"|-9(\.9+)?"
)
"""Runs of nines and their kin, the ends of 16-bit integers, and float32's fill values."""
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
    found = {code for counted in levels.values() for code in _codes(*counted)}
    layout, values = recording.layout, dict(recording.values)
    for (role, index), (distinct, counts) in levels.items() if found else ():
        # One instrument wrote them all, so a code holds for each column that is clear of it.
        rest = distinct[~np.isin(distinct, list(found))]
        rows_with = {code: int(counts[distinct == code].sum()) for code in sorted(found)}
        codes = [c for c, count in rows_with.items() if len(rest) > 1 and _is_apart(c, count, rest)]
        column = layout.signals[role].columns[index]
        for code in codes:
            if count := rows_with[code]:
                note(
                    f"Column {column.name!r} holds {code:g} in {count:,} row{'s' * (count > 1)}, "
                    f"far from its other values: taken as a code for missing. "
                    f"If it is a true value, pass {option('missing', 'none')}."
                )
        values[role] = values[role].copy()
        values[role][:, index] = without_codes(values[role][:, index], tuple(codes))
        layout = layout.with_column(replace(column, missing=(*column.missing, *codes)))
    return replace(recording, layout=layout, values=values)


def without_codes(values: Array, codes: tuple[float, ...]) -> Array:
    if not codes:
        return values
    with np.errstate(over="ignore"):  # A float32 column holds −999.9 only roughly.
        rounded = np.array(codes, np.float32).astype(np.float64)
    return np.where(np.isin(values, [*codes, *rounded]), np.nan, values)


def _levels(values: Array) -> tuple[Array, Array]:
    return np.unique(values[np.isfinite(values)], return_counts=True)


def _codes(levels: Array, counts: Array) -> list[float]:
    """The extreme values that are written as codes are, and stand apart from all the others."""
    if counts.sum() < _FEWEST_ROWS:
        return []
    places = range(len(levels))
    ends = sorted({*places[:_CODES_AT_EACH_END], *places[-_CODES_AT_EACH_END:]})
    suspects = [at for at in ends if _looks_like_code(levels[at], counts[at])]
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
