"""A table's scaling, from its training rows."""

from dataclasses import dataclass

import numpy as np

from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.windows import Windows
from teb_deploy.nn.layers import UNBOUNDED
from teb_deploy.nn.scaling import LEAST_SIZE, Sizing, StoredScaling, Units
from teb_deploy.nn.table.standard import sizing_rows
from teb_deploy.schema import Column, Schema
from teb_deploy.train.table.settings import TABLES
from teb_deploy.train.table.start.growth import least_levels


def fit_scaling(training: Recording, schema: Schema) -> StoredScaling:
    """Units for the table as a whole, for each known series, and for series yet to be seen."""
    rows_of = dict(training.rows_by_series())
    windows = Windows.of(training, sizing_rows(schema), 0).at_most(TABLES.search_rows)
    scaling = {}
    for role, signal in schema.signals.items():
        values = training.values[role]
        pooled = plain_units(values, signal.columns)
        known = tuple(
            plain_units(values[rows_of.get(name, slice(0))], signal.columns, otherwise=pooled)
            for name in schema.known_series
        )
        sizing = _sizing(windows, role, pooled) if len(rows_of) > 1 else None
        least_level = least_levels(training, role)
        scaling[role] = Units(pooled.centre, pooled.spread, known, sizing, least_level)
    return scaling


def plain_units(
    values: Array, columns: tuple[Column, ...], otherwise: Units | None = None
) -> Units:
    """A real column gets mean 0 and variance 1. A positive one keeps its zero, and gets mean 1.

    Counts, classes and angles have units of their own, and stay as they are.
    """
    centres, spreads = [], []
    for at, column in enumerate(columns):
        present = values[np.isfinite(values[:, at]), at]
        centre, spread = (otherwise.centre[at], otherwise.spread[at]) if otherwise else (0, 1)
        if _is_scaled(column) and len(present) and np.ptp(present):
            is_real = column.kind == "real"
            centre, spread = (present.mean(), present.std()) if is_real else (0, present.mean())
        centres.append(float(centre))
        spreads.append(float(spread))
    return Units(tuple(centres), tuple(spreads))


def _is_scaled(column: Column) -> bool:
    return column.kind in ("real", "positive") and not column.classes


@dataclass(frozen=True)
class _ColumnSizing:
    """One column's share of `Sizing`. The defaults change nothing."""

    follow: float = 0.0
    factor: float = 1.0
    exponent: float = 0.0
    low: float = 0.0
    high: float = UNBOUNDED


def _sizing(windows: Windows, role: str, pooled: Units) -> Sizing | None:
    """None where a window says nothing about its series, as with trials that are all alike."""
    recording, sizings = windows.recording, []
    for at, column in enumerate(recording.layout.signals[role].columns):
        standard = (recording.values[role][:, at] - pooled.centre[at]) / pooled.spread[at]
        sizings.append(
            _regress(windows, standard, column) if _is_scaled(column) else _ColumnSizing()
        )
    if all(sizing == _ColumnSizing() for sizing in sizings):
        return None
    return Sizing(*zip(*(vars(sizing).values() for sizing in sizings), strict=True))


def _regress(windows: Windows, values: Array, column: Column) -> _ColumnSizing:
    """Regress the centre and spread of a series' other rows on those of one of its windows."""
    series, present = windows.recording.series, np.isfinite(values)
    assert series is not None
    window = values[windows.ends[:, None] - np.arange(windows.history)]

    def sum_outside(power: int) -> Array:
        totals = np.bincount(series[present], values[present] ** power, series.max() + 1)
        return totals[series[windows.ends]] - (window**power).sum(1)

    count = sum_outside(0).clip(min=1)
    mean = sum_outside(1) / count
    variance = sum_outside(2) / count - mean**2
    usable = (count > 1) & (variance > LEAST_SIZE**2)
    if not usable.any():
        return _ColumnSizing()
    window, mean, deviation = window[usable], mean[usable], np.sqrt(variance[usable])

    follow = _slope(window.mean(1), mean) if column.kind == "real" else 0.0
    size = abs(window - follow * window.mean(1, keepdims=True)).mean(1) + LEAST_SIZE
    log_spread = np.log(deviation if column.kind == "real" else mean)
    low, high = np.quantile(size, TABLES.usual_sizes).tolist()
    log_size = np.log(size.clip(low, high))
    exponent = _slope(log_size, log_spread)
    if not (follow or exponent):
        return _ColumnSizing()
    factor = float(np.exp(np.mean(log_spread - exponent * log_size)))
    if not exponent:
        return _ColumnSizing(follow, factor)
    return _ColumnSizing(follow, factor, exponent, low, high)


def _slope(window: Array, series: Array) -> float:
    """Between 0 and 1, and exactly either where it is close to it.

    What little is left of the pooled centre would be vast in the units of a small series.
    """
    slope = np.cov(window, series)[0, 1] / window.var(ddof=1) if np.ptp(window) else 0.0
    if slope > 1 - TABLES.least_sizing_slope:
        return 1.0
    return float(slope) if slope >= TABLES.least_sizing_slope else 0.0
