"""What the times of rows say about their order, and about the pauses between them."""

from collections import Counter

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.pauses import other_rate, seconds, usual_step
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.order.series import Span
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Layout


class Clocks:
    """Follows each series' time through consecutive chunks."""

    def __init__(self) -> None:
        self._last: dict[str, int] = {}
        self._untimed: dict[str, int] = {}

    def untimed(self, chunk: Recording) -> Array:
        """For each row, how many of its series' rows just before it had no time."""
        counts = np.zeros(len(chunk), int)
        if chunk.time is None or not (self._untimed or np.isnat(chunk.time).any()):
            return counts
        for name, rows in chunk.rows_by_series():
            places, start = np.arange(len(rows) + 1), -self._untimed.pop(name, 0)
            starts = np.append(start, np.where(np.isnat(chunk.time[rows]), start, places[1:]))
            *counts[rows], carried = (places - np.maximum.accumulate(starts)).tolist()
            if carried:
                self._untimed[name] = carried
        return counts

    def pauses(self, chunk: Recording) -> Array:
        """Seconds since the series' last row that had a time; NaN where there is no telling."""
        pauses = np.full(len(chunk), np.nan)
        if chunk.time is None or not len(rows := np.flatnonzero(~np.isnat(chunk.time))):
            return pauses
        names, firsts = [""], np.zeros(1, int)
        if chunk.series is not None:
            rows = rows[np.argsort(chunk.series[rows], kind="stable")]
            firsts = np.flatnonzero(np.diff(chunk.series[rows], prepend=-1))
            names = [chunk.series_names[index] for index in chunk.series[rows[firsts]]]
        micros = chunk.time[rows].view(np.int64)
        pauses[rows[1:]] = np.diff(micros) / 1e6
        pauses[rows[firsts]] = [
            (now - self._last[name]) / 1e6 if name in self._last else np.nan
            for name, now in zip(names, micros[firsts].tolist(), strict=True)
        ]
        lasts = np.append(firsts[1:], len(rows)) - 1
        self._last.update(zip(names, micros[lasts].tolist(), strict=True))
        return pauses


class Direction:
    """Counts each series' steps both ways in the chunks of one file, and finds the file's span."""

    def __init__(self) -> None:
        self.span: Span | None = None
        self._forward, self._backward = Counter[str](), Counter[str]()
        self._restarts = Counter[str]()
        """Steps back to the very first time, as at the start of another run."""
        self._first: float | None = None
        self._clocks = Clocks()

    def counted(self, chunk: Recording) -> Recording:
        """The same chunk, once its steps have been counted."""
        if chunk.time is None or np.isnat(chunk.time).all():
            return chunk
        pauses, times = self._clocks.pauses(chunk), seconds(chunk.time)
        if self._first is None:
            self._first = float(times[~np.isnan(times)][0])
        self._forward.update(_by_series(chunk, pauses > 0))
        self._backward.update(_by_series(chunk, pauses < 0))
        self._restarts.update(_by_series(chunk, (pauses < 0) & (times == self._first)))
        span = self.span or Span(np.inf, -np.inf, usual_step(np.abs(pauses)) or 0)
        start, end = float(np.nanmin(times)), float(np.nanmax(times))
        self.span = Span(min(span.start, start), max(span.end, end), span.step)
        return chunk

    @property
    def is_newest_first(self) -> bool:
        """Whether most of the file's steps go back."""
        return self._backward.total() > self._forward.total()

    @property
    def contrary(self) -> set[str]:
        """The series that run the other way than the file does."""
        if self.is_newest_first:
            return set(self._forward - self._backward)
        return set(self._backward - self._forward)

    @property
    def _steps(self) -> int:
        return self._forward.total() + self._backward.total()

    @property
    def _against(self) -> int:
        """How many steps go against the direction of their own series."""
        return sum(
            self._forward[name] if back > self._forward[name] else back - self._restarts[name]
            for name, back in self._backward.items()
        )

    @property
    def is_ordered(self) -> bool:
        """A few steps against the flow are a clock set back; many mean that there is no order."""
        return self._against <= max(2, 0.05 * self._steps)

    def refusal(self, remedy: str) -> TebError:
        return TebError(
            f"The rows are not in time order: {self._against:,} of "
            f"{self._steps:,} steps go the other way.",
            f"{remedy}, or pass {option('time', 0)} to take them as they stand.",
        )


def _by_series(chunk: Recording, is_counted: Array) -> dict[str, int]:
    if chunk.series is None:
        return {"": int(is_counted.sum())}
    counts = np.bincount(chunk.series[is_counted]).tolist()
    return {name: count for name, count in zip(chunk.series_names, counts, strict=False) if count}


def check_rate(layout: Layout, pauses: Array, *, refuse: bool) -> None:
    """Rows at another rate than the model's get a note at least. A fixed `max_gap` allows them."""
    if (rates := other_rate(layout, pauses)) is None:
        return
    if refuse and layout.routine_pauses is not None:
        raise TebError(
            rates,
            f"Resample them, as {option('every')} does for faster rows, or fit a model at their "
            f"rate. {option('time', 0)} takes each row as one step regardless.",
        )
    note(rates)
