"""Cutting a recording into windows, and those into samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teb_deploy.data.extras import EXTRAS
from teb_deploy.data.recording import Array, Recording

_CHUNK_WINDOWS, _CHUNK_VALUES = 2048, 1 << 22


@dataclass(frozen=True)
class Samples:
    """A batch of training examples, in the data's own units."""

    windows: dict[str, Array]
    """By role: (batch, history, *shape), oldest step first. Any extras have no axis of history."""
    future: Array
    """What the target did next: (batch, horizon, *target shape)."""

    def __len__(self) -> int:
        return len(self.future)


@dataclass(frozen=True)
class Windows:
    """Complete windows of a recording, each known by the row on which its history ends."""

    recording: Recording
    history: int
    horizon: int
    ends: NDArray[np.intp]

    @classmethod
    def of(cls, recording: Recording, history: int, horizon: int = 1) -> "Windows":
        """Every window that holds no missing value and spans no break; nothing is filled in."""
        finite: dict[str, Any] = {
            role: np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
            for role, values in recording.values.items()
        }
        ends = np.arange(history - 1, len(recording) - horizon)
        first, last = ends - history + 1, ends + horizon
        streams = np.all([finite[role] for role in finite if role not in EXTRAS], axis=0)
        extras = np.all([finite[name][ends] for name in finite if name in EXTRAS], axis=0)
        complete = (
            _none_between(~streams, first, ends)
            & extras
            & _none_between(~finite["target"], ends + 1, last)
            & _none_between(recording.breaks, first + 1, last)
        )
        return cls(recording, history, horizon, ends[complete])

    def __len__(self) -> int:
        return len(self.ends)

    def where(self, keep: NDArray[np.bool_] | NDArray[np.intp] | slice) -> "Windows":
        return replace(self, ends=self.ends[keep])

    def at_most(self, count: int) -> "Windows":
        """A fixed random subset, in order. Even strides could alias with a period in the data."""
        if len(self) <= count:
            return self
        return self.where(np.sort(np.random.default_rng(0).choice(len(self), count, replace=False)))

    def chunks(self) -> Iterator["Windows"]:
        """Consecutive pieces that are small enough to hold as samples."""
        values = (self.history + self.horizon) * self.recording.layout.width
        size = min(max(_CHUNK_VALUES // values, 1), _CHUNK_WINDOWS)
        return (self.where(slice(first, first + size)) for first in range(0, len(self), size))

    def samples(self) -> Samples:
        past = self.ends[:, None] + np.arange(1 - self.history, 1)
        future = self.ends[:, None] + np.arange(1, self.horizon + 1)
        values = self.recording.values
        windows = {
            name: rows[self.ends if name in EXTRAS else past] for name, rows in values.items()
        }
        return Samples(windows, values["target"][future])

    def draw(self, count: int, rng: np.random.Generator) -> Samples:
        return self.where(rng.integers(len(self), size=count)).samples()


def first_rows(recording: Recording) -> Array:
    """For each row, the first row of its unbroken stretch."""
    stretch = np.cumsum(recording.breaks)
    return np.searchsorted(stretch, stretch)


def later_values(
    recording: Recording, rows: Array, horizon: int, leads: Sequence[int] | None = None
) -> Array:
    """What the target did after each of `rows`: (rows, leads, *shape), with leads counted from 0.

    What lies past a break, or past the last row, is NaN.
    """
    later = rows[:, None] + 1 + np.asarray(range(horizon) if leads is None else leads)
    within, stretch = later.clip(max=len(recording) - 1), np.cumsum(recording.breaks)
    values = recording.values["target"][within]
    values[(later != within) | (stretch[within] != stretch[rows, None])] = np.nan
    return values


def _none_between(flags: Any, first: NDArray[np.intp], last: NDArray[np.intp]) -> NDArray[np.bool_]:
    before = np.concatenate([[0], np.cumsum(flags)])
    return before[last + 1] == before[first]
