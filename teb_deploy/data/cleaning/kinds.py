"""What kind of value each column holds: real, positive, count, class or angle."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from teb_deploy.data.cleaning.angles import is_angle, turn_of
from teb_deploy.data.names import any_word, words_of
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import short_series
from teb_deploy.errors import TebError, option
from teb_deploy.schema import MAX_CLASSES, Column, Kind

_LARGEST_USUAL_COUNT = 100
"""Whole numbers with a larger median are as good as continuous."""
_LEAST_DISPERSION = 0.5
"""Of a count's steps, against Poisson's. Steadier whole numbers are a rounded measurement."""
_FAR_FROM_ZERO, _NEARLY_POISSON = 10, 0.8
"""From this mean on a real number serves as well, so a count must show this much dispersion."""
_SKEWED = 0.5
"""The usual line between symmetric and skewed. A symmetric column that merely has not gone below
zero yet, such as a summer's temperatures, must stay free to do so."""
_FREQUENT_ZERO = 0.01
PILE = 5
"""A value that is this many times as frequent as its neighbour is no part of a smooth spread."""
TEMPERATURE_NAME = any_word("(air)?temp|temperatur[ae]?|t(min|max|avg|mean)|(°|deg) ?[cf]")
_PERCENTAGE_NAME = any_word("pct|percent|percentage|humidity|rh")
"""Rounded to whole numbers, either can scatter just as a count does. Only its name tells."""


def with_kinds(recording: Recording, chosen: Mapping[str, Kind]) -> Recording:
    """Give each column its kind: the one `chosen` for its name, or else the one that it shows."""
    follows_on, group = ~recording.breaks[1:], _groups(recording)
    kinds: dict[str, Kind] = {}
    for column, cells in recording.each_column():
        is_present, is_step = np.isfinite(cells), follows_on & np.isfinite(np.diff(cells))
        before, after = cells[:-1][is_step], cells[1:][is_step]
        # Later rows must be averaged as these were, so a grid has settled which are angles.
        if _is_averaged(column, recording):
            is_an_angle = column.turn is not None
        else:
            is_an_angle = _shows_angle(column, cells[is_present], before, after)
        kinds[column.name] = (
            "angle"
            if is_an_angle
            else _kind_of(column, cells[is_present], after - before, group[is_present])
        )
    return _with_each(recording, kinds | dict(chosen))


def with_angles_found(readings: Recording) -> Recording:
    """For rows that are about to go on a grid, which averages angles as directions."""
    angles: dict[str, Kind] = {}
    for column, cells in readings.each_column():
        present = cells[np.isfinite(cells)]
        if not column.summed and _shows_angle(column, present, present[:-1], present[1:]):
            angles[column.name] = "angle"
    return _with_each(readings, angles)


def with_kinds_for_grid(readings: Recording, chosen: Mapping[str, Kind]) -> Recording:
    """For such rows too: the `chosen` kinds, as far as they decide what a row of the grid holds.

    That is a class's last value, an angle's mean direction, and the mean of any other number.
    """
    kinds: dict[str, Kind] = {
        column.name: kind if kind in ("class", "angle") else "real"
        for column in readings.layout.columns
        if (kind := chosen.get(column.name)) and not (column.summed or column.classes)
    }
    return _with_each(readings, kinds)


def _is_averaged(column: Column, recording: Recording) -> bool:
    return column.name in recording.readings and not (column.hold or column.summed)


def _with_each(recording: Recording, kinds: Mapping[str, Kind]) -> Recording:
    """Numbers that become classes are replaced by their indices."""
    for column, cells in recording.each_column():
        is_present = np.isfinite(cells)
        # The reader refuses an empty column, or leaves it out.
        if column.name in kinds and is_present.any():
            changed, indices = _as_kind(column, kinds[column.name], cells[is_present]), None
            if changed.classes != column.classes:
                indices = np.where(is_present, np.unique(cells, return_inverse=True)[1], np.nan)
            recording = recording.with_column(changed, indices)
    return recording


def _shows_angle(column: Column, values: Array, before: Array, after: Array) -> bool:
    """`before` and `after` hold the value on either side of each step."""
    name = words_of(column.name)
    if column.classes or len(after) < 2 or TEMPERATURE_NAME.search(name):
        return False
    turn = turn_of(values)
    return turn is not None and is_angle(name, turn, before, after)


def _kind_of(column: Column, values: Array, steps: Array, group: Array) -> Kind:
    """Of a column that is no angle."""
    if column.classes or _are_bits(values):
        return "class"
    name = words_of(column.name)
    if len(steps) < 2 or not np.ptp(values) or TEMPERATURE_NAME.search(name):
        return "real"
    if values.min() < 0:
        return "real"
    is_percentage = "%" in name or _PERCENTAGE_NAME.search(name) or _stops_at_100(values)
    if _is_count(values, steps) and not (is_percentage or _has_traces(column, values)):
        return "count"
    is_skewed = _skewness(values, group) > _SKEWED
    return "positive" if is_skewed or np.mean(values == 0) > _FREQUENT_ZERO else "real"


def _groups(recording: Recording) -> Array:
    """For each row, a number that its series has alone, or shares with all the short ones."""
    group = np.ones(len(recording), int) if recording.series is None else recording.series + 1
    for rows in short_series(recording):
        group[rows] = 0
    return group


def _skewness(values: Array, group: Array) -> float:
    """Within the groups, since one large site among small ones would skew any column."""

    def group_mean(terms: Array) -> Array:
        return np.bincount(group, terms)[group] / np.bincount(group)[group]

    apart = values - group_mean(values)
    deviation = np.sqrt(group_mean(apart**2))
    return float(np.mean((apart / np.where(deviation > 0, deviation, np.inf)) ** 3))


def _are_bits(values: Array) -> bool:
    return bool(np.isin(values, (0, 1)).all())


def _are_whole(values: Array) -> bool:
    return bool((values == values.round()).all())


def _is_count(values: Array, steps: Array) -> bool:
    """Whether whole numbers scatter as counts do, and not as a rounded measurement does."""
    if not _are_whole(values) or np.median(values) > _LARGEST_USUAL_COUNT:
        return False
    dispersion = steps.var() / 2 / values.mean()
    least = _LEAST_DISPERSION if values.mean() < _FAR_FROM_ZERO else _NEARLY_POISSON
    return bool(dispersion >= least)


def _has_traces(column: Column, values: Array) -> bool:
    """A gauge that writes −1 for less than its unit measures an amount, in whole tenths or not."""
    return -1 in column.missing and bool(np.sum(values == 0) > PILE * np.sum(values == 1))


def _stops_at_100(values: Array) -> bool:
    return bool(values.max() == 100 and np.sum(values == 100) > 1)


_RANGES: dict[Kind, tuple[Callable[[Array], bool], str]] = {
    "real": (lambda values: True, ""),
    "positive": (lambda values: bool(values.min() >= 0), "it holds a negative value"),
    "count": (
        lambda values: bool(values.min() >= 0) and _are_whole(values),
        "it holds a value that is no whole number from 0",
    ),
    "class": (
        lambda values: len(np.unique(values)) <= MAX_CLASSES,
        f"it holds more than {MAX_CLASSES} different values",
    ),
    "angle": (
        lambda values: turn_of(values) is not None,
        "it does not lie within 0 to 360 or −180 to 180 degrees, or the same in radians",
    ),
}


def _as_kind(column: Column, kind: Kind, values: Array) -> Column:
    fits, objection = _RANGES[kind]
    if column.classes and kind != "class":
        fits, objection = (lambda _: False), "it holds classes"
    if column.summed and kind == "class":
        # Later rows would be read as classes before they were added up.
        fits, objection = _are_bits, "it is summed"
    if not fits(values):
        raise TebError(
            f"Column {column.name!r} cannot be of the kind {kind!r}: {objection}.",
            f"Choose another {option('kind')}, or leave it out.",
        )
    if kind == "class" and not column.classes and not _are_bits(values):
        names = (np.format_float_positional(value, trim="-") for value in np.unique(values))
        column = replace(column, classes=tuple(names))
    if kind not in ("real", "positive"):
        column = replace(column, floor=None, ceiling=None)
    turn = (column.turn or turn_of(values)) if kind == "angle" else None
    return replace(column, kind=kind, turn=turn)
