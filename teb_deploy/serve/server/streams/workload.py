"""Keeps long work from taking all the memory, and from holding up short requests."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from time import perf_counter
from typing import TypeVar

from teb_deploy.serve.server.limits import MAX_QUEUED_BYTES, MAX_WORKING_BYTES, SMALL_BYTES, Refusal
from teb_deploy.serve.server.streams.records import Records

Item = TypeVar("Item")

_SLICE_SECONDS = 0.005
_SHORT_ROWS = 16
"""A request of up to this many small rows is read and answered without a pause."""


async def in_slices(items: Iterable[Item]) -> AsyncIterator[Item]:
    """Yield `items`, and let the event loop turn whenever the work on them has taken a while."""
    until = perf_counter() + _SLICE_SECONDS
    for item in items:
        if perf_counter() > until:
            await asyncio.sleep(0)
            until = perf_counter() + _SLICE_SECONDS
        yield item


def is_short(rows: int, records: Records) -> bool:
    return rows <= 1 or (rows <= _SHORT_ROWS and rows * records.size <= SMALL_BYTES)


class Workload:
    """The whole requests that all models have yet to answer."""

    def __init__(self) -> None:
        self._queued_bytes = self._working_bytes = 0
        self._entrance, self._room_made = asyncio.Lock(), asyncio.Event()
        self.writing = asyncio.Lock()
        """Held while a long answer is written out, since text is far larger than records."""

    def take(self, body: bytes) -> None:
        """Count `body` until it is released. A small one is never refused."""
        if len(body) > SMALL_BYTES and self._queued_bytes + len(body) > MAX_QUEUED_BYTES:
            raise Refusal(429, "Too many large requests are waiting. Send this one again shortly.")
        self._queued_bytes += len(body)

    def release(self, body: bytes) -> None:
        self._queued_bytes -= len(body)

    @asynccontextmanager
    async def room_for(self, rows: int, records: Records) -> AsyncIterator[None]:
        """Wait until a long request fits in memory. One enters in each turn of the event loop."""
        size = min(rows, records.max_rows) * records.working_bytes
        async with self._entrance:
            while self._working_bytes and self._working_bytes + size > MAX_WORKING_BYTES:
                self._room_made.clear()
                await self._room_made.wait()
            await asyncio.sleep(0)
            self._working_bytes += size
        try:
            yield
        finally:
            self._working_bytes -= size
            self._room_made.set()
