"""How many of their answers the streams of one model may keep for retries."""

from collections.abc import Mapping

from teb_deploy.serve.server.streams.records import FEWEST_RECORDS, Records
from teb_deploy.serve.server.streams.served import ServedStream

RECENT_BYTES = 128 << 20
"""The streams share this equally, for their last steps."""
LONG_REQUEST_BYTES = 32 << 20
"""For the numbered requests that are longer than a stream's share. The newest are kept."""


class RetryMemory:
    def __init__(
        self, records: Records, streams: Mapping[str, ServedStream], changed: dict[str, None]
    ) -> None:
        self._records, self._streams, self._changed = records, streams, changed
        self.depth = records.depth
        """How many records each stream may keep now."""
        self._long: dict[str, int] = {}
        """By stream, oldest first, the bytes that its last request takes."""
        self._long_bytes = 0

    def share(self) -> None:
        """Set `depth` for the number of streams that there are."""
        affordable = RECENT_BYTES // (self._records.size * max(len(self._streams), 1))
        before, self.depth = self.depth, min(max(affordable, FEWEST_RECORDS), self._records.depth)
        if self.depth < before:  # a stream that gets no more rows must make room too
            for stream_id, stream in self._streams.items():
                if stream_id not in self._long:
                    self._cut(stream)

    def finish(self, stream_id: str, stream: ServedStream) -> None:
        """A request is complete. If it is long, older ones may have to make room for it."""
        self._long_bytes -= self._long.pop(stream_id, 0)
        if stream.numbered <= self.depth:
            return
        self._long[stream_id] = len(stream.recent)
        self._long_bytes += len(stream.recent)
        while self._long_bytes > LONG_REQUEST_BYTES:
            oldest_id = next(iter(self._long))
            self._long_bytes -= self._long.pop(oldest_id)
            if oldest := self._streams.get(oldest_id):
                self._cut(oldest)
                oldest.rewrite, self._changed[oldest_id] = True, None  # to free the disk too

    def admit(self, stream_id: str, stream: ServedStream) -> None:
        """`stream` comes with records, from the state folder or from another model."""
        self.share()
        del stream.recent[: -max(self.depth, stream.numbered) * self._records.size]
        self.finish(stream_id, stream)

    def _cut(self, stream: ServedStream) -> None:
        stream.numbered = min(stream.numbered, self.depth)
        del stream.recent[: -self.depth * self._records.size]
