"""The rows that the charts show, and their values in the form that `charts.js` reads."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.data.recording import Array, Recording
from teb_deploy.evidence.times import time_texts, zone_text
from teb_deploy.evidence.trace import Trace

Track = msgspec.Raw
"""A JSON list with a number, or null, for each row of a timeline."""

_DIGITS = 3
"""Significant digits that are kept of a track's usual step from row to row."""
_DIGITS_IF_CONSTANT = 6
_MOST_DECIMALS = 100
"""More could overflow."""


@dataclass(frozen=True)
class Axis:
    """The scored rows and the history before them, series after series."""

    recording: Recording
    scored_rows: Array
    rows: Array
    """Those on the axis. Both are places in the recording, and rise."""
    stride: int
    """Each stands for this many rows. It is 1 unless they would not all fit."""

    @staticmethod
    def over(
        recording: Recording, scored_rows: Array, errors: Array, history: int, most_rows: int
    ) -> "Axis":
        """Past `most_rows`, each block keeps the row that was forecast worst, so peaks stay."""
        miss = np.abs(errors)
        size = np.full(len(recording), -1.0)
        size[scored_rows] = (miss / np.maximum(miss.mean(0), np.finfo(miss.dtype).tiny)).max(1)
        rows = np.flatnonzero(np.convolve(size >= 0, np.ones(history + 1))[history:])
        stride = math.ceil(len(rows) / most_rows)
        blocks = np.pad(size[rows], (0, -len(rows) % stride), constant_values=-np.inf)
        worst = blocks.reshape(-1, stride).argmax(1)
        return Axis(recording, scored_rows, rows[np.arange(0, len(rows), stride) + worst], stride)

    @property
    def series(self) -> Array:
        numbers = self.recording.series
        return np.zeros(len(self.rows), int) if numbers is None else numbers[self.rows]

    def track(self, values: Array, where: Array | slice = slice(None)) -> Track:
        """From a value for each row of the timeline, or for those of a mask."""
        full = np.full(len(self.rows), np.nan)
        full[where] = values
        return self.exact_track(_rounded(full, self.series))

    @staticmethod
    def exact_track(values: Array) -> Track:
        return Track(msgspec.json.encode(values.tolist()))

    def ends(self, rows: range) -> list[str]:
        """The times of the first and the last of some rows of one series, or else their numbers."""
        ends, time = [rows[0], rows[-1]], self.recording.time
        if time is not None and not np.isnat(time[ends]).any():
            return time_texts(time, self.recording.utc_offset, ends)
        return [f"row {number:,}" for number in self._numbers[ends]]

    def spans(self, stretches: Iterable[range]) -> list[list[int]]:
        """The first and last place on the timeline of each run of scored rows in `stretches`."""
        is_inside = np.zeros(len(self.recording), bool)
        for rows in stretches:
            is_inside[rows.start : rows.stop] = True
        return self.spans_of(self.scored_rows[is_inside[self.scored_rows]])

    def spans_of(self, rows: Array) -> list[list[int]]:
        """The same for some scored rows, which rise."""
        first = rows[np.diff(rows, prepend=-2) != 1]
        last = rows[np.diff(rows, append=-1) != 1]
        places = np.searchsorted(self.rows, np.column_stack([first, last]))
        return places.clip(max=len(self.rows) - 1).tolist()

    def layout(self) -> dict[str, Any]:
        """The series, where lines must stop, and each row's number and time, as differences."""
        recording, series = self.recording, self.series
        starts = np.flatnonzero(np.diff(series, prepend=-1))
        stops = np.append(starts[1:], len(series))
        names = recording.series_names or ("",)
        stretch = np.cumsum(recording.breaks)[self.rows]
        is_cut = (np.diff(stretch) != 0) | (np.diff(self.rows) >= 2 * self.stride)
        time = self._microseconds()
        return {
            "series": [
                {"name": names[series[start]], "start": start, "stop": stop}
                for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
            ],
            "cuts": np.union1d(starts, np.flatnonzero(is_cut) + 1).tolist(),
            "number": np.diff(self._numbers[self.rows], prepend=0).tolist(),
            "time": None if time is None else np.diff(time, prepend=0).tolist(),
            "clocks": self._clocks(),
        }

    def _clocks(self) -> list[dict[str, Any]]:
        """From which row each offset holds, in seconds, and how it is written after a time."""
        offsets = self.recording.utc_offset
        offsets = np.array([NO_OFFSET]) if offsets is None else offsets[self.rows]
        starts = np.flatnonzero(np.append(True, offsets[1:] != offsets[:-1])).tolist()
        return [
            {
                "start": start,
                "offset": 0 if offset == NO_OFFSET else offset,
                "zone": zone_text(offset),
            }
            for start, offset in zip(starts, offsets[starts].tolist(), strict=True)
        ]

    @cached_property
    def _numbers(self) -> Array:
        """Each of the recording's rows' number in its series, from 1."""
        numbers, is_own = np.empty(len(self.recording), int), self.recording.is_own()
        for _, rows in self.recording.rows_by_series():
            numbers[rows] = is_own[rows].cumsum()
        return numbers

    def _microseconds(self) -> Array | None:
        """Since 1970, if the times can carry an axis. A row without one goes between the others."""
        if self.recording.time is None:
            return None
        time = self.recording.time[self.rows].astype("M8[us]")
        known = np.flatnonzero(~np.isnat(time))
        if len(known) < len(time) / 2:
            return None
        filled = np.interp(np.arange(len(time)), known, time[known].astype(np.int64))
        steps = np.diff(filled)[np.diff(self.series) == 0]
        return filled.astype(np.int64) if (steps >= 0).all() and steps.any() else None


@dataclass(frozen=True)
class Timeline(Axis):
    """An axis, with one model's forecasts of its rows."""

    trace: Trace

    @classmethod
    def of(cls, recording: Recording, trace: Trace, history: int, most_rows: int) -> Self:
        axis = Axis.over(recording, trace.row, trace.errors["model"], history, most_rows)
        return cls(**vars(axis), trace=trace)

    def place(self, lead: int) -> int:
        """Where the trace has its forecasts at this lead."""
        return self.trace.leads.index(lead)

    def forecasts(self, lead: int = 1) -> tuple[Array, Array]:
        """A mask of the rows that were forecast at this lead, and the trace's rows that did so."""
        origin = self.rows - (lead - 1)
        at = np.searchsorted(self.trace.row, origin).clip(max=len(self.trace.row) - 1)
        follows_on = np.isfinite(self.trace.future[:, self.place(lead)]).sum(1) > 0
        is_forecast = (self.trace.row[at] == origin) & follows_on[at]
        return is_forecast, at[is_forecast]

    def scored(self, values: Array, lead: int = 1) -> Track:
        """From a value for each of the trace's rows."""
        is_forecast, at = self.forecasts(lead)
        return self.track(values[at], is_forecast)


def _rounded(values: Array, series: Array) -> Array:
    """Without the digits that no chart or reader needs, whatever each series' size or offset."""
    known = np.isfinite(values)
    kept, groups = pd.Series(values[known]), series[known]
    steps = kept.groupby(groups).diff().abs().replace(0, np.nan)
    usual = steps.groupby(groups).transform("median")
    if_constant = kept.abs().replace(0, 1) / 10 ** (_DIGITS_IF_CONSTANT - _DIGITS)
    decimals = _DIGITS - 1 - np.floor(np.log10(usual.fillna(if_constant).to_numpy()))
    factor = 10.0 ** decimals.clip(0, _MOST_DECIMALS)
    rounded = np.full(len(values), np.nan)
    rounded[known] = np.round(kept.to_numpy() * factor) / factor
    return rounded
