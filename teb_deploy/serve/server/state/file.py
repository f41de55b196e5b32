"""Saving what has changed in one service, and restoring it."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import msgpack

from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.errors import TebError
from teb_deploy.monitor.snapshot import SavedStream, seal, unseal
from teb_deploy.monitor.stream import MonitoredStream
from teb_deploy.serve.server.state.database import Changes, Database, Piece
from teb_deploy.serve.server.streams.episodes import KEPT_EPISODES, Episode, Excerpt
from teb_deploy.serve.server.streams.excerpts import Finished
from teb_deploy.serve.server.streams.layouts import Conversion, StreamLayout
from teb_deploy.serve.server.streams.served import ServedStream
from teb_deploy.serve.server.streams.service import Service

_RECORDS, _DRAWING = 0, 1
"""The kinds of piece."""
_PIECE_BYTES = 1024
"""A shorter last piece is written again with its next steps, so that pieces do not multiply."""
_STREAMS_AT_ONCE, _BYTES_AT_ONCE = 500, 4 << 20
"""For one transaction. Nothing is answered while it is put together, which takes about 10 ms."""


class StateEntry(msgspec.Struct, frozen=True, gc=False):
    """A `ServedStream`, less its pieces. The names of its fields are part of the format."""

    memory: SavedStream
    rows: bytes
    records: int
    points: int
    """How many of each its pieces give."""
    numbered: int
    episodes: list[Episode]
    ready: bool
    silent: bool
    arrived: float | None
    waits: tuple[float, ...]
    utc_offset: float = NO_OFFSET
    excerpts: list[Excerpt] = []


Result = TypeVar("Result")
Taken = list[tuple[ServedStream, int]]
"""The streams of one transaction, each with the number of its steps that it saves."""


class StateFile:
    """One service's file. A stream and its episodes are always saved in one transaction."""

    def __init__(self, service: Service, database: Database, writer: Executor) -> None:
        self.service, self.database, self._writer = service, database, writer
        self._must_reopen = False
        self._saved_layout: str | None = None
        service.alarm_log.excerpts.read_saved = self._read_excerpt

    @property
    def path(self) -> Path:
        return self.database.path

    def restore(self) -> None:
        service, database = self.service, self.database
        ended = {n: msgpack.decode(episode, type=Episode) for n, episode in database.episodes()}
        service.alarm_log.history.restore(
            dict(zip(ended, self._named(ended.values()), strict=True))
        )
        conversions = {
            key: Conversion(layout, service.deployment.layout)
            for key, layout in layouts_in(database).items()
        }
        for stream_id, key, sealed in database.streams():
            entry, conversion = unseal(sealed, StateEntry, key), conversions[key]
            steps = entry.memory.steps
            recent, drawing = (
                _joined(database.pieces(stream_id, kind), key, range(steps - count, steps), size)
                for kind, count, size in (
                    (_RECORDS, entry.records, conversion.record_size),
                    (_DRAWING, entry.points, conversion.point_size),
                )
            )
            stream = ServedStream(
                service.deployment,
                MonitoredStream.from_saved(entry.memory, service.model.schema),
                recent=recent,
                numbered=entry.numbered,
                rows=bytearray(entry.rows),
                utc_offset=entry.utc_offset,
                drawing=drawing,
                episodes={episode.alarm: episode for episode in self._named(entry.episodes)},
                excerpts=entry.excerpts,
                ready=entry.ready,
                silent=entry.silent,
                arrived=entry.arrived,
                waits=entry.waits,
                saved_steps=steps,
                rewrite=False,
            )
            service.restore(stream_id, stream, conversion)
        service.deployment.histories.fill()

    async def save(self) -> None:
        """Write the streams that have changed, a few at a time. After a failure, call it again."""
        if not await self._on_writer(self.database.is_in_place):
            self._forget_saves()
            self._must_reopen = True
        if self._must_reopen:
            await self._on_writer(self._reopen)
        left = len(self.service.changed)  # those that change meanwhile can wait for the next save
        while left > 0 or self._saved_layout != self.service.deployment.layout.key:
            ids, taken, changes = self._take(min(left, _STREAMS_AT_ONCE), _BYTES_AT_ONCE)
            try:
                await self._on_writer(partial(self.database.write, changes))
            except BaseException:
                self._put_back(ids)
                raise
            self._mark_saved(taken, changes)
            left -= max(len(ids), 1)

    def save_at_once(self) -> None:
        """Write all that has changed in one transaction, before the event loop runs."""
        _, taken, changes = self._take(len(self.service.changed), float("inf"))
        self.database.write(changes)
        self._mark_saved(taken, changes)

    def _take(self, most_streams: int, most_bytes: float) -> tuple[list[str], Taken, Changes]:
        """The ids of the streams that have gone unsaved longest, and what to write for them."""
        service, history = self.service, self.service.alarm_log.history
        first_episode = history.last_number - KEPT_EPISODES + 1
        changes = Changes(service.name, service.deployment.layout.key, first_episode)
        ids: list[str] = []
        taken: Taken = []
        size, layouts = 0, {service.deployment.layout}
        finished = service.alarm_log.unsaved_excerpts()
        for stream_id in service.changed:
            if len(ids) >= most_streams or size > most_bytes:
                break
            ids.append(stream_id)
            if stream := service.streams.get(stream_id):
                size += _add_stream(changes, stream_id, stream)
                taken.append((stream, stream.steps))
                layouts.add(stream.deployment.layout)
            else:
                changes.ended.append((stream_id,))
            for number, (layout, points) in finished.get(stream_id, {}).items():
                changes.excerpts.append((number, layout.key, seal(points, layout.key)))
                layouts.add(layout)
                size += len(points)
        changes.layouts = {layout.key: msgspec.json.encode(layout) for layout in layouts}
        own = set(ids)
        changes.episodes = [
            (number, msgpack.encode(episode))
            for number, episode in history.unsaved.items()
            if episode.stream in own
        ]
        for stream_id in ids:
            del service.changed[stream_id]
        for stream, _ in taken:
            stream.rewrite = False
        return ids, taken, changes

    def _mark_saved(self, taken: Taken, changes: Changes) -> None:
        self._saved_layout = changes.layout
        for stream, steps in taken:
            stream.saved_steps = steps
        for number, _ in changes.episodes:
            self.service.alarm_log.history.unsaved.pop(number, None)
        for number, *_ in changes.excerpts:
            self.service.alarm_log.excerpts.unsaved.pop(number, None)

    def _put_back(self, ids: Iterable[str]) -> None:
        for stream_id in ids:
            self.service.changed[stream_id] = None
            if stream := self.service.streams.get(stream_id):
                stream.rewrite = True

    def _forget_saves(self) -> None:
        """The file is gone, so all that is in memory has to be written again."""
        history = self.service.alarm_log.history
        history.unsaved, self._saved_layout = dict(history.ended), None
        self._put_back([*self.service.streams, *(each.stream for each in history.ended.values())])
        for stream in self.service.streams.values():
            stream.saved_steps = 0

    async def _read_excerpt(self, number: int) -> Finished | None:
        def read() -> Finished | None:
            # A disk that fails shows in the saves. It must not take the live page with it.
            with suppress(sqlite3.Error, TebError):
                if saved := self.database.excerpt(number):
                    key, sealed = saved
                    return Finished(layouts_in(self.database)[key], unseal(sealed, bytes, key))
            return None

        return await self._on_writer(read)

    def _reopen(self) -> None:
        self.database.close()
        self.database, self._must_reopen = Database(self.path), False

    async def _on_writer(self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._writer, work)

    def _named(self, episodes: Iterable[Episode]) -> list[Episode]:
        """The model may have had another name when they were saved."""
        return [msgspec.structs.replace(each, model=self.service.name) for each in episodes]


def layouts_in(database: Database) -> dict[str, StreamLayout]:
    described = database.layouts().items()
    return {key: msgspec.json.decode(text, type=StreamLayout) for key, text in described}


def _add_stream(changes: Changes, stream_id: str, stream: ServedStream) -> int:
    """Add its entry and its new pieces, and give their size."""
    deployment, steps = stream.deployment, stream.steps
    key, record_size = deployment.layout.key, deployment.records.size
    point_size = deployment.drawings.point.itemsize
    entry = StateEntry(
        memory=stream.monitored.saved(),
        rows=bytes(stream.rows),
        records=len(stream.recent) // record_size,
        points=len(stream.drawing) // point_size,
        numbered=stream.numbered,
        episodes=[*stream.episodes.values()],
        excerpts=stream.excerpts,
        ready=stream.ready,
        silent=stream.silent,
        arrived=stream.arrived,
        waits=stream.waits,
        utc_offset=stream.utc_offset,
    )
    sealed = seal(entry, key)
    changes.streams.append((stream_id, key, sealed))
    total, first_new = len(sealed), 0 if stream.rewrite else stream.saved_steps
    for kind, buffer, size in (
        (_RECORDS, stream.recent, record_size),
        (_DRAWING, stream.drawing, point_size),
    ):
        oldest = steps - len(buffer) // size
        start = max(first_new - first_new % max(_PIECE_BYTES // size, 1), oldest)
        content = seal(buffer[(start - oldest) * size :], key)
        changes.pieces.append(Piece(stream_id, kind, start, steps, oldest, content))
        total += len(content)
    return total


def _joined(pieces: Iterable[tuple[int, bytes]], key: str, steps: range, size: int) -> bytearray:
    """The items of `steps`, each `size` bytes long, from pieces that may overlap."""
    joined = bytearray()
    for start, sealed in pieces:
        offset = (start - steps.start) * size
        if offset > len(joined):
            break
        joined[max(offset, 0) :] = unseal(sealed, bytes, key)[max(-offset, 0) :]
    if len(joined) != len(steps) * size:
        raise TebError("Some of a stream's steps are missing from it.")
    return joined
