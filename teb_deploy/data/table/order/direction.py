"""What the times of rows say about their order, and about the pauses between them."""

from dataclasses import dataclass, field

import numpy as np

from teb_deploy.console import note
from teb_deploy.data.cleaning.pauses import other_rate, seconds, usual_step
from teb_deploy.data.recording import Array, Recording
from teb_deploy.data.table.order.series import Span
from teb_deploy.data.table.raw import listing
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Layout

_PIPED_NEWEST_FIRST = (
    "The rows come newest first, and a pipe is taken in the order it comes. "
    "Give the file's path, and it is turned round."
)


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


@dataclass
class Direction:
    """Counts the steps each way in the consecutive chunks of one file, and finds its span."""

    forward: int = 0
    backward: int = 0
    restarts: int = 0
    """Steps back to the very first time, as at the start of another run."""
    span: Span | None = None
    _first: float | None = None
    _clocks: Clocks = field(default_factory=Clocks)

    def add(self, chunk: Recording) -> Array:
        """Count a chunk's steps, and return them."""
        pauses = self._clocks.pauses(chunk)
        if chunk.time is None or np.isnat(chunk.time).all():
            return pauses
        times = seconds(chunk.time)
        if self._first is None:
            self._first = float(times[~np.isnan(times)][0])
        self.forward += int((pauses > 0).sum())
        self.backward += int((pauses < 0).sum())
        self.restarts += int(((pauses < 0) & (times == self._first)).sum())
        span = self.span or Span(np.inf, -np.inf, usual_step(np.abs(pauses)) or 0)
        start, end = float(np.nanmin(times)), float(np.nanmax(times))
        self.span = Span(min(span.start, start), max(span.end, end), span.step)
        return pauses

    @property
    def is_newest_first(self) -> bool:
        return self.backward > self.forward

    @property
    def _against(self) -> int:
        return self.forward if self.is_newest_first else self.backward - self.restarts

    @property
    def is_ordered(self) -> bool:
        """A few steps against the flow are a clock set back; many mean that there is no order."""
        return self._against <= max(2, 0.05 * (self.forward + self.backward))

    def refusal(self, remedy: str) -> TebError:
        return TebError(
            f"The rows are not in time order: {self._against:,} of "
            f"{self.forward + self.backward:,} steps go the other way.",
            f"{remedy}, or pass {option('time', 0)} to take them as they stand.",
        )


def advice_to_name_series() -> str:
    """Sorting would interleave the rows of several series, so it is advised only for one."""
    return f"If they are several series, name the column that says so with {option('by')}"


def note_turning(falling: list[str], *, piped: bool = False) -> None:
    """Columns that hold no dates are weaker evidence of the order, so the user is told."""
    if piped:
        raise TebError(_PIPED_NEWEST_FIRST)
    note(
        f"Going by {listing(falling)}, the rows are newest first, so they are turned round. "
        f"Pass {option('time', 0)} to take them as they stand."
    )


def oldest_first(rows: Recording, *, piped: bool) -> tuple[Recording, Span | None]:
    """One file's rows with each series oldest first, and the time that they span."""
    direction = Direction()
    pauses = direction.add(rows)
    if rows.time is None or not direction.backward:
        return rows, direction.span
    if piped and direction.is_newest_first and direction.is_ordered:
        raise TebError(_PIPED_NEWEST_FIRST)
    series = np.zeros(len(rows), np.int32) if rows.series is None else rows.series
    if direction.is_ordered:
        is_reversed = np.bincount(series, np.sign(np.nan_to_num(pauses))) < 0
        places = np.arange(len(rows))
        order = np.lexsort((np.where(is_reversed[series], -places, places), series))
        return rows[order], direction.span
    ordered = rows[np.lexsort((rows.time, series))]
    has_repeats = bool((Clocks().pauses(ordered) == 0).any())
    # A long table often comes from a database, in no order. Its keys leave no doubt of the order.
    if rows.series is None or has_repeats or np.isnat(rows.time).any():
        maybe_several = has_repeats or rows.series is not None
        raise direction.refusal(advice_to_name_series() if maybe_several else "Sort them by time")
    return ordered, direction.span


def check_rate(layout: Layout, pauses: Array, *, refuse: bool) -> None:
    """Rows at another rate than the model's get a note at least. A fixed `max_gap` allows them."""
    if (rates := other_rate(layout, pauses)) is None:
        return
    if refuse and layout.routine_pauses is not None:
        raise TebError(
            f"{rates}",
            f"Resample them, or fit a model at their rate. {option('time', 0)} takes each row as "
            "one step regardless.",
        )
    note(rates)
