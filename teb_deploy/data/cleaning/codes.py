"""Numbers that stand for a missing value, such as −999."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from teb_deploy.console import note
from teb_deploy.data.cleaning.angles import is_angle, turn_of
from teb_deploy.data.cleaning.outliers import is_wild
from teb_deploy.data.names import any_word, words_of
from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import option
from teb_deploy.schema import as_written, spellings_of

_CUSTOMARY = re.compile(
    r"-?(99+(\.9+)?|999\.25|[67]999|8888+|7777+|327\.?6\.?[78]|655\.?3\.?5|[0-9.]+e\+3[0-8])"
    r"|-9(\.9+)?"
)
"""Runs of nines and their kin, the ends of 16-bit integers, and float32's fill values."""
_DOUBTFUL = re.compile(r"-?(99+[0-8]|888|777|666+|555+)|-1")
"""The codes for other reasons than a gap, as 990 is for a variable wind and −1 for a trace of rain.
These are everyday numbers too, and a list price or a refund may be rare and stand apart. So they
are codes only where they cannot be readings."""
_AMOUNT_NAME = any_word(
    "rain(fall)?|precip[a-z]*|prcp|ptot|rr|rh|snow(fall)?|sun(shine)?|niederschlag|neerslag"
)
"""What a gauge collects, which is never negative."""
_LARGE_READING = 10
"""Among smaller numbers, −1 is of the usual size, as a lost stake is among winnings."""
_LOW_RANK = 1 / 3
"""Rows that are picked at random have a mean rank of a half."""
_MOST_DOUBTFUL_SHARE = 0.15
"""Of the rows. Traces of rain come to about a tenth. A value that is commoner than this is a usual
outcome, as a lost bet's −1 or a machine's full load is."""
_DEAREST = 5
"""A list price is less than so many times the next one."""
_CODES_AT_EACH_END = 3
_FEWEST_ROWS = 30
_RECURRING = 3
_FEW_LEVELS = 5
"""A gap with room for so many neighbouring values is no accident."""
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
        column, series = layout.signals[role].columns[index], values[role][:, index]
        codes = _clear_codes(distinct, counts, found)
        is_left = ~np.isin(distinct, spellings_of(codes))
        codes |= _doubtful_codes(
            column.name, without_codes(series, tuple(codes)), distinct[is_left], counts[is_left]
        )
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
        values[role][:, index] = without_codes(series, tuple(codes))
        layout = layout.with_column(replace(column, missing=(*column.missing, *codes)))
    return replace(recording, layout=layout, values=values)


def without_codes(values: Array, codes: tuple[float, ...]) -> Array:
    return np.where(np.isin(values, spellings_of(codes)), np.nan, values) if codes else values


def _clear_codes(levels: Array, counts: Array, found: list[float]) -> dict[float, int]:
    """Each with its number of rows. `found` are the clear codes of the whole table."""
    is_rest = ~np.isin(levels, spellings_of(found))
    if is_rest.sum() < 2:
        return {}
    # One instrument wrote them all, so a code holds for each column that is clear of it.
    rows_with = {code: int(counts[np.isin(levels, spellings_of([code]))].sum()) for code in found}
    return {c: count for c, count in rows_with.items() if _is_apart(c, count, levels[is_rest])}


def _doubtful_codes(name: str, series: Array, levels: Array, counts: Array) -> dict[float, int]:
    """Those that could be true values elsewhere, and so hold only for the column that has them."""
    if len(levels) <= _MANY_LEVELS or counts.sum() < _FEWEST_ROWS:
        return {}
    suspects = {
        float(levels[at]): int(counts[at])
        for at in _ends(levels)
        if _RECURRING <= counts[at] <= _MOST_DOUBTFUL_SHARE * counts.sum()
        and _DOUBTFUL.fullmatch(f"{levels[at]:.7g}")
    }
    rest, codes = levels[~np.isin(levels, list(suspects))], {}
    for value, count in suspects.items():
        if _cannot_be_a_reading(value, name, series, rest):
            codes[value] = count
        elif _is_apart(value, count, rest):
            note(
                f"Column {name!r} holds {value:g} in {count:,} rows, apart from its other values: "
                f"not taken for a code. If it is one, pass {option('missing', int(value))}."
            )
    return codes


def _cannot_be_a_reading(value: float, name: str, series: Array, rest: Array) -> bool:
    """`series` is the column in time order, and `rest` are its other values, sorted."""
    if rest[0] <= value <= rest[-1]:
        return False
    readings = series[(rest[0] <= series) & (series <= rest[-1])]
    turn = turn_of(rest)
    if turn and is_angle(words_of(name), turn, readings[:-1], readings[1:]):
        return not turn[0] <= value <= turn[1]
    if _leads_to(value, series):
        return False
    if value != -1:
        return bool(is_wild(np.array([value]), np.append(readings, series[series == value]))[0])
    # A quantity that can be negative would also take the values between its lowest and −1.
    skips_values = rest[0] - value > np.ptp(rest[:_FEW_LEVELS]) and np.median(rest) > _LARGE_READING
    return bool(rest[0] >= 0 and (skips_values or _AMOUNT_NAME.search(words_of(name))))


def _leads_to(extreme: float, series: Array) -> bool:
    """Whether the rows beside a value lie toward it, as where an inverter draws a watt all night.

    A code takes the place of any reading, so its neighbours are like all other rows.
    """
    nearness = pd.Series(abs(series - extreme)).rank(pct=True)
    has_it = series == extreme
    neighbours = pd.concat([nearness.shift(1)[has_it], nearness.shift(-1)[has_it]])
    return bool(neighbours.mean() < _LOW_RANK)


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
    if _is_list_price(value, rest):
        return False
    if gap > high - low:
        return True
    # A smaller gap will do where there is a second reason for doubt.
    is_alone_below_zero = value < 0 <= low
    recurs = count >= _RECURRING and _is_customary(value) and gap > (high - low) / 4
    nearest = rest[:_MANY_LEVELS] if value < low else rest[-_MANY_LEVELS:]
    return bool((is_alone_below_zero or recurs) and gap > np.ptp(nearest))


def _is_list_price(value: float, rest: Array) -> bool:
    """Nines mark a code only where they are unusual. Among 249 and 399, 999 is one more price."""
    if not 0 < rest[-1] < value < _DEAREST * rest[-1]:
        return False
    endings = [f"{level:.7g}".rstrip("0")[-1:] for level in rest[-_MANY_LEVELS:]]
    return endings.count("9") > len(endings) / 2
