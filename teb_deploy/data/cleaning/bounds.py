"""Floors and ceilings: values at which a target stops, as humidity does at 100.

A bound that is not there would rule out values that then come, so it takes strong signs.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.errors import TebError, option
from teb_deploy.schema import NO_BOUNDS, Bounds, Column, Kind

_FEWEST_LEVELS = 10
"""With fewer distinct values, the extreme is just one of a few settings."""
_NEIGHBOURS = 5
"""The distinct values next to the extreme, which show how often chance alone repeats one."""
_PILE = 3.0
"""Times its neighbours' rows. The crest of a rounded sine wave has up to 2.4 times theirs."""
_LEAST_SHARE = 0.005
"""Of the rows. A rarer bound hardly changes a band, and may be no more than a favourite number."""
_FEWEST_VISITS = 5
"""A value that was merely held, or at which a sensor stuck, is reached once or twice."""
_LEAST_SPAN = 0.5
"""The share of the rows from the first visit to the last. A series that grows in steps comes to
its highest only near its end, and will go on."""


def with_bounds(
    recording: Recording, chosen: Mapping[str, Kind | Bounds], earlier: Mapping[str, Bounds]
) -> Recording:
    """Give each target the bounds that are `chosen` for its name, or else those that it shows.

    A target whose kind was chosen gets none. Where the rows show no bound, one that an `earlier`
    model had for that name stands unless they pass it.
    """
    layout = recording.layout
    for name in chosen:
        if isinstance(chosen[name], tuple) and name not in layout.target.names:
            raise TebError(f"{option('kind')} takes a range only for a target, and not {name!r}.")
    for column, values in zip(layout.target.columns, recording.values["target"].T, strict=True):
        choice, is_present = chosen.get(column.name), np.isfinite(values)
        if isinstance(choice, tuple):
            _check_within(choice, column, values[is_present])
            layout = layout.with_column(_bounded(column, choice))
        elif choice is None and column.kind not in ("class", "angle") and is_present.any():
            series = None if recording.series is None else recording.series[is_present]
            floor, ceiling = earlier.get(column.name, NO_BOUNDS)
            # A floor is the ceiling of the values turned upside down.
            floor = -_ceiling(-values[is_present], series, -floor)
            ceiling = _ceiling(values[is_present], series, ceiling)
            if floor == 0 and column.kind != "real":  # Its kind stops at zero already.
                floor = -math.inf
            if (floor, ceiling) != NO_BOUNDS:
                layout = layout.with_column(_bounded(column, (floor, ceiling)))
    return replace(recording, layout=layout)


def _ceiling(values: Array, series: Array | None, earlier: float) -> float:
    """The highest value, if they stop at it, or else the `earlier` ceiling, if that holds."""
    highest = float(values.max())
    if _is_piled_at_top(values) and _keeps_returning(values == highest, series):
        return highest
    return earlier if highest <= earlier else math.inf


def _is_piled_at_top(values: Array) -> bool:
    """Whether far more rows have the highest value than rounding would put there."""
    at_top, *others = np.unique(values, return_counts=True)[1][::-1][:_FEWEST_LEVELS]
    if 1 + len(others) < _FEWEST_LEVELS or at_top < _LEAST_SHARE * len(values):
        return False
    # Where the values grow commoner toward the top, the last one is expected to carry that on.
    rise = max((others[0] + 1) / (others[1] + 1), 1)
    return bool(at_top > _PILE * max(others[0] * rise, *others[:_NEIGHBOURS]))


def _keeps_returning(is_at_top: Array, series: Array | None) -> bool:
    """Whether the top is reached again and again, and by more than one of several series."""
    rows = np.flatnonzero(is_at_top)
    visits = 1 + np.sum(np.diff(rows) > 1)
    if series is not None and np.ptp(series) and not np.ptp(series[rows]):
        return False
    return bool(visits >= _FEWEST_VISITS and np.ptp(rows) >= _LEAST_SPAN * len(is_at_top))


def _check_within(bounds: Bounds, column: Column, values: Array) -> None:
    beyond = values[values != values.clip(*bounds)]
    if column.classes or len(beyond):
        held = "classes" if column.classes else f"{beyond[0]:g}"
        raise TebError(
            f"Column {column.name!r} cannot have that range: it holds {held}.",
            f"Choose another {option('kind')}, or leave it out.",
        )


def _bounded(column: Column, bounds: Bounds) -> Column:
    """Only real and positive columns can have bounds, so a count becomes an amount."""
    floor, ceiling = bounds
    is_amount = column.kind in ("positive", "count") and not -math.inf < floor < 0
    kind: Kind = "positive" if is_amount or floor == 0 else "real"
    return replace(
        column,
        kind=kind,
        turn=None,
        floor=floor if math.isfinite(floor) and floor != 0 else None,
        ceiling=ceiling if math.isfinite(ceiling) else None,
    )
