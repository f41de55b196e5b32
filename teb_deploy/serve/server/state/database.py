"""One served model's SQLite file. It knows rows and bytes, and nothing of what they mean.

A stream is an entry, which each save replaces, and pieces of its records and of its drawing, to
which a save only adds the newest steps. An episode that has ended shares a number with its excerpt.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from teb_deploy.errors import TebError

STATE_VERSION = 3

_TABLES_OF_FORMAT_2 = """
BEGIN;
CREATE TABLE served (only_row INTEGER PRIMARY KEY, name TEXT, layout TEXT);
CREATE TABLE layouts (key TEXT PRIMARY KEY, description BLOB);
CREATE TABLE streams (id TEXT PRIMARY KEY, layout TEXT, entry BLOB);
CREATE TABLE pieces (
    stream TEXT, kind INTEGER, start INTEGER, stop INTEGER, oldest INTEGER, content BLOB
);
CREATE INDEX pieces_in_order ON pieces (stream, kind, start, stop);
CREATE TABLE episodes (number INTEGER PRIMARY KEY, episode BLOB);
CREATE TRIGGER replace_pieces BEFORE INSERT ON pieces BEGIN
    DELETE FROM pieces WHERE stream = NEW.stream AND kind = NEW.kind
        AND (start >= NEW.start OR stop <= NEW.oldest OR NEW.start = NEW.oldest);
END;
CREATE TRIGGER end_stream AFTER DELETE ON streams BEGIN
    DELETE FROM pieces WHERE stream = OLD.id;
END;
PRAGMA user_version = 2;
COMMIT;
"""
_FROM_FORMAT_2_TO_3 = (
    "CREATE TABLE excerpts (number INTEGER PRIMARY KEY, layout TEXT, excerpt BLOB)",
    "PRAGMA user_version = 3",
)
"""These go with the first write, since a file that no served model takes is left as it is."""
_ROWS_IN_A_STATEMENT = 500
"""Each statement gives up the interpreter's lock and must wait to get it back, so they are few."""
_LOG_BYTES = 16 << 20
"""What the write-ahead log is cut back to after a large save."""


class Piece(NamedTuple):
    """Steps `start` to `stop` of one of a stream's buffers, which now begins at step `oldest`."""

    stream: str
    kind: int
    start: int
    stop: int
    oldest: int
    content: bytes


@dataclass
class Changes:
    """What one transaction writes."""

    name: str
    layout: str
    """The key of the layout of the model that is served under that name."""
    first_episode: int
    """The number of the oldest to keep."""
    layouts: dict[str, bytes] = field(default_factory=dict)
    streams: list[tuple[str, str, bytes]] = field(default_factory=list)
    """The id, the layout's key and the entry of each."""
    pieces: list[Piece] = field(default_factory=list)
    ended: list[tuple[str]] = field(default_factory=list)
    episodes: list[tuple[int, bytes]] = field(default_factory=list)
    excerpts: list[tuple[int, str, bytes]] = field(default_factory=list)
    """The episode's number, the layout's key and the points of each."""


class Database:
    """For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            path.touch(0o600)  # it holds users' rows
        self._connection = sqlite3.connect(
            path, timeout=0, isolation_level=None, check_same_thread=False, cached_statements=0
        )
        try:
            self._prepare()
            self._identity = self._files()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def is_in_place(self) -> bool:
        """SQLite goes on writing to a file that has been deleted, without complaint."""
        try:
            return self._files() == self._identity
        except OSError:
            return False

    def served(self) -> tuple[str, str] | None:
        """The model's name, and its layout's key. None if nothing has been saved."""
        return self._connection.execute("SELECT name, layout FROM served").fetchone()

    def layouts(self) -> dict[str, bytes]:
        return dict(self._connection.execute("SELECT key, description FROM layouts"))

    def streams(self) -> Iterator[tuple[str, str, bytes]]:
        return self._connection.execute("SELECT id, layout, entry FROM streams")

    def pieces(self, stream_id: str, kind: int) -> Iterator[tuple[int, bytes]]:
        """The start and the content of each, in order."""
        query = "SELECT start, content FROM pieces WHERE stream = ? AND kind = ? ORDER BY start"
        return self._connection.execute(query, (stream_id, kind))

    def episodes(self) -> Iterator[tuple[int, bytes]]:
        return self._connection.execute("SELECT number, episode FROM episodes ORDER BY number")

    def excerpt(self, number: int) -> tuple[str, bytes] | None:
        """Its layout's key, and its points."""
        if self._version() < STATE_VERSION:
            return None
        query = "SELECT layout, excerpt FROM excerpts WHERE number = ?"
        return self._connection.execute(query, (number,)).fetchone()

    def write(self, changes: Changes) -> None:
        """All of `changes` are on the disk when this returns, and none of them if it raises."""
        with self._connection:
            self._connection.execute("BEGIN")
            if self._version() < STATE_VERSION:
                for statement in _FROM_FORMAT_2_TO_3:
                    self._connection.execute(statement)
            self._run("REPLACE INTO served VALUES {}", [(1, changes.name, changes.layout)])
            self._run("INSERT OR IGNORE INTO layouts VALUES {}", [*changes.layouts.items()])
            self._run("DELETE FROM streams WHERE id IN (VALUES {})", changes.ended)
            self._run("REPLACE INTO streams VALUES {}", changes.streams)
            self._run("INSERT INTO pieces VALUES {}", changes.pieces)
            self._run("REPLACE INTO episodes VALUES {}", changes.episodes)
            self._run("REPLACE INTO excerpts VALUES {}", changes.excerpts)
            if changes.episodes or changes.excerpts:
                self._run("DELETE FROM episodes WHERE number < {}", [(changes.first_episode,)])
                self._run("DELETE FROM excerpts WHERE number < {}", [(changes.first_episode,)])

    def _version(self) -> int:
        return self._connection.execute("PRAGMA user_version").fetchone()[0]

    def _run(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
            some = rows[start : start + _ROWS_IN_A_STATEMENT]
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self._connection.execute(statement.format(places), [*chain.from_iterable(some)])

    def _prepare(self) -> None:
        run = self._connection.execute
        # With a lone user the log needs no shared memory, which network file systems lack.
        run("PRAGMA locking_mode = EXCLUSIVE")
        version = self._version()
        if version > STATE_VERSION:
            raise TebError(
                f"It has format {version}, and this release reads up to {STATE_VERSION}. "
                "Upgrade teb-deploy."
            )
        run("PRAGMA journal_mode = WAL").fetchone()
        run("PRAGMA synchronous = FULL")  # clients drop the rows that they are told are saved
        run("PRAGMA fullfsync = ON")  # On macOS, a plain sync stops at the drive's cache.
        run("PRAGMA temp_store = MEMORY")
        run(f"PRAGMA journal_size_limit = {_LOG_BYTES}").fetchone()
        if not version:
            self._connection.executescript(_TABLES_OF_FORMAT_2)

    def _files(self) -> list[tuple[int, int]]:
        found = (Path(f"{self.path}{suffix}").stat() for suffix in ("", "-wal"))
        return [(status.st_dev, status.st_ino) for status in found]
