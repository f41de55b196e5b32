"""A recording's columns as channels: numbers of about unit size, in which all series look alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from teb_deploy.data.cleaning.finer_rows import beyond_means
from teb_deploy.data.least_squares import residuals
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.splits import short_series
from teb_deploy.data.windows import first_rows
from teb_deploy.estimators.features import in_common_units
from teb_deploy.schema import MAX_CLASSES, Column

_MOST_CLASS_OUTCOMES = 8
"""Each takes a search of its own. The rarer classes of a target are forecast as one."""
_LOGARITHM_MARGIN = 0.02
"""Nats a row by which logarithms must fit better. Where it hardly matters, values stay as they
are, since the links of other columns to them are then likelier to be straight lines."""


class Outcome(NamedTuple):
    """One number to forecast. A column has one, unless it holds classes or an angle."""

    values: Array
    weight: float = 1.0
    """What a nat about it counts for the whole column."""
    is_binary: bool = False


@dataclass(frozen=True)
class Channels:
    values: Array
    """(rows, channels), with NaN for a blank."""
    columns: tuple[str | None, ...]
    """The column that each channel comes from. None is for those that tell the series apart."""
    outcomes: dict[str, list[Outcome]]
    """By column."""
    first_row: Array
    """For each row, the first of its unbroken stretch."""

    @classmethod
    def of(cls, recording: Recording) -> "Channels":
        parts: list[Array] = []
        columns: list[str | None] = []
        outcomes = {}
        for column, cells in each_column(recording):
            channels, outcomes[column.name] = _coded(cells, column, recording)
            if column.ahead:  # The next row's value is then known on this one.
                is_last = np.append(recording.breaks[1:], True)
                channels = np.where(is_last[:, None], np.nan, np.roll(channels, -1, 0))
            parts.append(channels)
            columns += [column.name] * channels.shape[1]
        # A link's strength may differ between series. Products with these channels allow for that.
        if recording.series is not None and 1 < len(recording.series_names) <= MAX_CLASSES:
            parts.append(_indicators(recording.series.astype(float)))
            columns += [None] * parts[-1].shape[1]
        return cls(standard(np.hstack(parts)), tuple(columns), outcomes, first_rows(recording))

    def __len__(self) -> int:
        return len(self.values)

    def of_column(self, name: str) -> list[int]:
        return [channel for channel, column in enumerate(self.columns) if column == name]

    @cached_property
    def filled(self) -> Array:
        """The values, with the last one before it in place of each blank."""
        return np.asfortranarray(pd.DataFrame(self.values).ffill().fillna(0))

    def earlier_rows(self, delay: int) -> Array:
        """For each row, the one `delay` before it, or else the first of its stretch."""
        return np.maximum(np.arange(len(self)) - delay, self.first_row)

    def lagged(self, channel: int, delay: int) -> Array:
        """The filled value `delay` rows before each row."""
        return self.filled[self.earlier_rows(delay), channel]

    def is_known(self, channel: int, delay: int) -> Array:
        """A mask of the rows for which that value was really measured."""
        is_in_reach = np.arange(len(self)) - delay >= self.first_row
        return is_in_reach & np.isfinite(self.values[self.earlier_rows(delay), channel])

    def running_mean(self, values: Array, span: int) -> Array:
        """Of (rows, any), over the `span` rows before each row. It is 0 where a stretch starts."""
        sums = np.vstack([np.zeros((1, values.shape[1])), values.cumsum(0)])
        rows, oldest = np.arange(len(self)), self.earlier_rows(span)
        return (sums[rows] - sums[oldest]) / (rows - oldest).clip(min=1)[:, None]


def each_column(recording: Recording) -> Iterator[tuple[Column, Array]]:
    """With its values. Targets and given columns come before sources."""
    for role, signal in reversed(recording.layout.signals.items()):
        yield from zip(signal.columns, recording.values[role].T, strict=True)


def finer_channels(column: Column, recording: Recording) -> Array:
    """(rows, any): what a grid has lost of a column, on the scale of its channel. A blank is 0."""
    if column.name not in recording.readings:
        return np.zeros((len(recording), 0))
    is_number = not (column.classes or column.turn)
    as_ratios = is_number and _is_multiplicative(recording.column(column.name), recording)
    lost = beyond_means(recording, column, as_ratios=as_ratios)
    for cells in lost.T:
        cells[:] = in_common_units(cells, recording)
    return np.nan_to_num(standard(lost))


def standard(values: Array) -> Array:
    """Each column with a mean of 0 and, unless it is constant, a deviation of 1."""
    known = np.ma.masked_invalid(values)
    deviation = known.std(0).filled(0)
    return np.asarray((values - known.mean(0).filled(0)) / np.where(deviation > 0, deviation, 1))


def _coded(cells: Array, column: Column, recording: Recording) -> tuple[Array, list[Outcome]]:
    """A column's channels, and its outcomes."""
    if column.classes or len(np.unique(cells[np.isfinite(cells)])) <= 2:
        return _indicators(cells), _class_outcomes(cells)
    if column.turn:
        radians = cells * 2 * np.pi / np.ptp(column.turn)
        channels = standard(np.column_stack([np.sin(radians), np.cos(radians)]))
        # The two say much the same about one angle, so their nats are averaged.
        return channels, [Outcome(each, weight=0.5) for each in channels.T]
    cells = cells / np.nanmax(np.abs(cells))  # Their squares could otherwise overflow or vanish.
    scaled = in_common_units(
        np.log(cells) if _is_multiplicative(cells, recording) else cells, recording
    )
    channels = standard(scaled[:, None])
    return channels, [Outcome(channels[:, 0])]


def _commonest_first(cells: Array) -> Array:
    classes, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    return classes[np.argsort(-counts, kind="stable")]


def _indicators(cells: Array) -> Array:
    """One for each class. Of two classes, either tells all."""
    classes = _commonest_first(cells)
    classes = classes[:1] if len(classes) == 2 else classes
    return np.where(np.isnan(cells[:, None]), np.nan, cells[:, None] == classes)


def _class_outcomes(cells: Array) -> list[Outcome]:
    """Is it the commonest class? If not, is it the next? By the chain rule, their nats add up."""
    outcomes, is_left = [], np.isfinite(cells)
    for value in _commonest_first(cells)[:-1][:_MOST_CLASS_OUTCOMES]:
        share = float(is_left.sum() / np.isfinite(cells).sum())
        outcomes.append(Outcome(np.where(is_left, cells == value, np.nan), share, is_binary=True))
        is_left = is_left & (cells != value)
    return outcomes


def _is_multiplicative(cells: Array, recording: Recording) -> bool:
    """Whether a column's errors grow with its level, as a river's do, so that it needs logarithms.

    This is Box and Cox's choice between two scales: by the likelihood of a short autoregression.
    """
    if np.nanmin(cells) <= 0:
        return False
    logarithms, advantage = np.log(cells), 0.0
    each_series = [rows for _, rows in recording.rows_by_series()]
    for rows in [np.arange(len(cells))] if short_series(recording) else each_series:
        known = rows[np.isfinite(cells[rows])]
        if len(known) > 2:
            jacobian = logarithms[known].mean()
            saved = _log_error(cells[known]) - _log_error(logarithms[known]) - jacobian
            advantage += saved * len(known) / len(cells)
    return advantage > _LOGARITHM_MARGIN


def _log_error(values: Array) -> float:
    errors = residuals(values[:-1, None], values[1:, None])
    return float(np.log(np.abs(errors).mean() + np.finfo(float).tiny))
