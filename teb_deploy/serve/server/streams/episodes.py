"""Alarm episodes: one alarm of one stream, from its raising to its end."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

KEPT_EPISODES = 10_000
"""Of those that have ended, for each model. The ones in force stay with their streams."""

Ending = Literal["cleared", "expired", "deleted", "reset"]
"""The last three are what became of a stream that was still in alarm."""


class Episode(msgspec.Struct, kw_only=True, gc=False):
    """As `GET /alarms` gives it, and as it is saved. The ends are None while it is in force."""

    model: str
    stream: str
    alarm: str
    columns: tuple[str, ...]
    """Those that the alarm named last, the most to blame first; then any named earlier."""
    start: datetime
    end: datetime | None = None
    """The times of the rows that raised and cleared it, or the server's where rows have none."""
    start_utc_offset: float | UnsetType = UNSET
    end_utc_offset: float | UnsetType = UNSET
    """In seconds, where those rows' times were written with one. The times are then in UTC."""
    start_step: int
    end_step: int | None = None
    """The first step that was out of this alarm again."""
    raised_at: datetime
    cleared_at: datetime | None = None
    """By the server's clock, in UTC."""
    ended: Ending | None = None

    def __post_init__(self) -> None:
        if self.cleared_at and not self.ended:  # Format 2 did not save why.
            self.ended = "cleared"


class Excerpt(msgspec.Struct, gc=False, eq=False):
    """An episode's rows so far; see `excerpts`. The names of its fields are part of the format."""

    alarm: str
    start: int
    points: bytearray
    end: int | None = None
    """With `start`, the episode's steps."""
    number: int | None = None
    """The episode's in the history, once it has ended."""


class History:
    """One model's latest episodes that have ended, numbered in the order of their ending."""

    def __init__(self) -> None:
        self.ended: dict[int, Episode] = {}
        self.unsaved: dict[int, Episode] = {}
        self.last_number = 0

    def add(self, episode: Episode) -> None:
        self.last_number += 1
        self.ended[self.last_number] = self.unsaved[self.last_number] = episode
        for episodes in (self.ended, self.unsaved):
            episodes.pop(self.last_number - KEPT_EPISODES, None)

    def restore(self, ended: dict[int, Episode]) -> None:
        self.last_number = max(ended, default=0)
        too_old = self.last_number - KEPT_EPISODES
        self.ended = {number: episode for number, episode in ended.items() if number > too_old}
