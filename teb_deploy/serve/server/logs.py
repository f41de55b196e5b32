"""The server's log: one JSON object a line, on standard error."""

import json
import logging
import sys
from contextlib import suppress
from datetime import UTC, datetime


def log(event: str, level: str = "info", /, **facts: object) -> None:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    # The standard encoder escapes all but ASCII, so a stream's id cannot act on a terminal.
    line = json.dumps({"time": time, "level": level, "event": event, **facts})
    with suppress(OSError):  # a full disk or a closed pipe must not stop a batch, or the saves
        print(line, file=sys.stderr, flush=True)


class LibraryLog(logging.Handler):
    """Puts the warnings of uvicorn and asyncio in the same form."""

    def emit(self, record: logging.LogRecord) -> None:
        log(record.name, record.levelname.lower(), message=self.format(record))
