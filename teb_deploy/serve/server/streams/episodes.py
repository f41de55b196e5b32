"""Alarm episodes: one alarm of one stream, from its raising to its clearing."""

from datetime import datetime

import msgspec

KEPT_EPISODES = 10_000
"""Of those that have ended, for each model. The ones in force stay with their streams."""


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
    start_step: int
    end_step: int | None = None
    """The first step that was out of this alarm again."""
    raised_at: datetime
    cleared_at: datetime | None = None
    """By the server's clock, in UTC."""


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
