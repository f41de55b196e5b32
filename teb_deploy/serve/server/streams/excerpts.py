"""The rows that are kept with each alarm episode: those around its start, and around its end.

An excerpt holds a drawing's points with their first lead alone, which is the one that alarms watch.
It grows in its stream's memory until enough rows have followed the end. It is then finished, and
once it is saved it lies only on the disk.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

import numpy as np

from teb_deploy.data.recording import Array
from teb_deploy.serve.server.streams.deployment import Deployment
from teb_deploy.serve.server.streams.drawings import first_leads
from teb_deploy.serve.server.streams.episodes import Episode, Excerpt
from teb_deploy.serve.server.streams.layouts import Conversion, StreamLayout
from teb_deploy.serve.server.streams.records import split
from teb_deploy.serve.server.streams.served import ServedStream

MOST_ROWS_A_SIDE = 64
"""An episode has two ends with two sides each, so its excerpt has up to four times as many."""
BYTES_FOR_A_MODEL = 48 << 20
"""Of the excerpts that are in memory. Where thousands of streams are in alarm, each gets less."""
_BYTES_FOR_AN_EXCERPT = 128 << 10
"""It bounds the disk that a model of many columns takes."""
_FEWEST_ROWS_A_SIDE = 2
"""A forecast, and the row that it was made for. Only a lack of memory leaves an excerpt fewer."""
_MOST_ENDED = 4
"""Of one alarm's excerpts in a stream. One that flaps would have dozens that are nearly alike."""
_GROWTH_BETWEEN_COUNTS = 1 / 8
"""Of `BYTES_FOR_A_MODEL`. Counting the bytes takes a look at every stream."""


class Finished(NamedTuple):
    """An excerpt that takes no more rows. It keeps its layout when the model changes."""

    layout: StreamLayout
    points: bytes


async def _nothing_saved(number: int) -> Finished | None:
    return None


class Excerpts:
    """Keeps those of `streams`, which are all the streams that are served under one name."""

    def __init__(self, streams: Mapping[str, ServedStream]) -> None:
        self._streams = streams
        self.unsaved: dict[int, Finished] = {}
        """By the episode's number in the history."""
        self.read_saved: Callable[[int], Awaitable[Finished | None]] = _nothing_saved
        self._rows_a_side = MOST_ROWS_A_SIDE
        self._uncounted_bytes = 0

    def begin(self, stream: ServedStream, episode: Episode) -> None:
        """With the rows that `stream` still has."""
        points = first_leads(stream.points())
        excerpt = Excerpt(episode.alarm, episode.start_step, bytearray(points.tobytes()))
        self._trim(excerpt, stream)
        stream.excerpts.append(excerpt)
        self._grew_by(len(excerpt.points))

    def add_last_rows(self, streams: list[ServedStream]) -> None:
        """These have excerpts, and have each just taken a step under the same model."""
        point = streams[0].deployment.drawings.point
        newest = b"".join(stream.drawing[-point.itemsize :] for stream in streams)
        points = first_leads(np.frombuffer(newest, point))
        size, rows_a_side = points.itemsize, self._rows_a_side_of(points.itemsize)
        for stream, packed in zip(streams, split(points.tobytes(), size), strict=True):
            for excerpt in list(stream.excerpts):
                excerpt.points += packed
                if excerpt.end is not None and stream.steps >= excerpt.end + rows_a_side:
                    self._finish(stream, excerpt)
                elif len(excerpt.points) > 4 * rows_a_side * size:
                    self._trim(excerpt, stream)
        self._grew_by(size * sum(len(stream.excerpts) for stream in streams))

    def end(self, stream: ServedStream, episode: Episode, number: int) -> None:
        """`episode` has ended, and has this `number` in the history."""
        if excerpt := stream.excerpt_in_force(episode.alarm):
            excerpt.end, excerpt.number = episode.end_step, number
        alike = (each for each in stream.excerpts if each.alarm == episode.alarm)
        for excerpt in [each for each in alike if each.end is not None][:-_MOST_ENDED]:
            self._finish(stream, excerpt)

    def finish_all(self, stream: ServedStream) -> None:
        """`stream` is gone, and its episodes have ended."""
        for excerpt in list(stream.excerpts):
            self._finish(stream, excerpt)

    async def points_of(self, episode: Episode, number: int | None, under: Deployment) -> Array:
        """As that model draws them. `number` is the episode's in the history, if it has ended."""
        kept = None
        if stream := self._streams.get(episode.stream):
            for excerpt in stream.excerpts:
                if (excerpt.alarm, excerpt.number) == (episode.alarm, number):
                    kept = Finished(stream.deployment.layout, bytes(excerpt.points))
        if kept is None and number is not None:
            kept = self.unsaved.get(number) or await self.read_saved(number)
        layout, points = kept or Finished(under.layout, b"")
        converted = Conversion(layout, under.layout).excerpt(bytearray(points))
        return np.frombuffer(converted, under.drawings.first_lead)

    def share(self) -> None:
        """Keep fewer rows a side while the excerpts take too much memory, and later more again."""
        self._uncounted_bytes = 0
        if self._bytes() < BYTES_FOR_A_MODEL / 4:
            self._rows_a_side = min(max(2 * self._rows_a_side, 1), MOST_ROWS_A_SIDE)
        while self._bytes() > BYTES_FOR_A_MODEL:
            if self._unsaved_bytes() > BYTES_FOR_A_MODEL / 2:
                # Saves are failing, or cannot keep up. The older half gives way.
                for number in list(self.unsaved)[: (len(self.unsaved) + 1) // 2]:
                    del self.unsaved[number]
                continue
            self._rows_a_side //= 2
            for stream in self._streams.values():
                for excerpt in stream.excerpts:
                    self._trim(excerpt, stream)

    def _finish(self, stream: ServedStream, excerpt: Excerpt) -> None:
        assert excerpt.number is not None
        self._trim(excerpt, stream)
        stream.excerpts.remove(excerpt)
        layout = stream.deployment.layout
        self.unsaved[excerpt.number] = Finished(layout, bytes(excerpt.points))

    def _trim(self, excerpt: Excerpt, stream: ServedStream) -> None:
        """While an episode is in force, its newest rows may turn out to be its last."""
        points: Array = np.frombuffer(bytes(excerpt.points), stream.deployment.drawings.first_lead)
        rows_a_side, steps = self._rows_a_side_of(points.itemsize), points["step"]
        is_kept = np.zeros(len(points), bool)
        for end in (excerpt.start, stream.steps if excerpt.end is None else excerpt.end):
            is_kept |= (end - rows_a_side <= steps) & (steps < end + rows_a_side)
        excerpt.points = bytearray(points[is_kept].tobytes())

    def _rows_a_side_of(self, point_bytes: int) -> int:
        affordable = max(_BYTES_FOR_AN_EXCERPT // (4 * point_bytes), _FEWEST_ROWS_A_SIDE)
        return min(affordable, self._rows_a_side)

    def _grew_by(self, size: int) -> None:
        self._uncounted_bytes += size
        if self._uncounted_bytes > _GROWTH_BETWEEN_COUNTS * BYTES_FOR_A_MODEL:
            self.share()

    def _bytes(self) -> int:
        growing = (each.points for stream in self._streams.values() for each in stream.excerpts)
        return sum(map(len, growing)) + self._unsaved_bytes()

    def _unsaved_bytes(self) -> int:
        return sum(len(each.points) for each in self.unsaved.values())
