"""The state folder: its lock, and which of its files belongs to which served model."""

import asyncio
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from teb_deploy.errors import TebError, option
from teb_deploy.serve.server.logs import log
from teb_deploy.serve.server.state import format_1
from teb_deploy.serve.server.state.database import Database
from teb_deploy.serve.server.state.file import StateFile, layouts_in
from teb_deploy.serve.server.streams.layouts import StreamLayout
from teb_deploy.serve.server.streams.service import Service

_SUFFIX = ".sqlite"


@dataclass(frozen=True)
class _Found:
    """A file in the folder, and the model that last wrote it."""

    database: Database
    name: str
    layout: StreamLayout


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: list[StateFile] = []
        self._lock = FileLock(path / "lock", thread_local=False)
        self._locked_file: int | None = None
        self._writer = ThreadPoolExecutor(1)  # with one thread, saves reach the disk in order

    async def save(self) -> None:
        """One file's failure does not keep the others from being saved."""
        await asyncio.get_running_loop().run_in_executor(self._writer, self.claim)
        for outcome in await asyncio.gather(
            *(f.save() for f in self.files), return_exceptions=True
        ):
            if outcome:
                raise outcome

    def claim(self) -> None:
        """Make the folder and lock it, and do so again if it has been deleted."""
        lock_file = Path(self._lock.lock_file)
        if lock_file.exists() and lock_file.stat().st_ino == self._locked_file:
            return
        self._lock.release(force=True)
        self._locked_file = None
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout as error:
            raise TebError(
                f"Another server is using the state folder {self.path}. "
                f"Stop it, or pass another {option('state')}."
            ) from error
        self._locked_file = lock_file.stat().st_ino

    def restore(self, services: Sequence[Service]) -> None:
        """A model takes the streams of its name if it has their columns, or else its file's."""
        with ExitStack() as opened_files:
            others = [*self._find(opened_files)]
            own: dict[str, Database] = {}
            rules: Sequence[Callable[[_Found, Service], bool]] = (_has_its_name, _has_its_digest)
            for belongs in rules:
                for service in (each for each in services if each.name not in own):
                    if found := next((f for f in others if belongs(f, service)), None):
                        others.remove(found)
                        own[service.name] = found.database
            for service in services:
                self._restore(service, own.get(service.name))
            opened_files.pop_all()
        for found in others:
            found.database.close()
        for path in [*(f.database.path for f in others), *self.path.glob(f"*{format_1.SUFFIX}")]:
            why = (
                "These streams belong to a model that is not served now, and are left as they are."
            )
            log("foreign_state", "warning", file=str(path), message=why)

    def close(self) -> None:
        self._writer.shutdown()
        for file in self.files:
            file.database.close()
        self._lock.release(force=True)

    def _find(self, opened_files: ExitStack) -> Iterator[_Found]:
        for path in sorted(self.path.glob(f"*{_SUFFIX}")):
            with _naming(path):
                database = Database(path)
                opened_files.callback(database.close)
                if served := database.served():
                    yield _Found(database, served[0], layouts_in(database)[served[1]])
                else:  # a start was cut short before it had written anything
                    database.close()
                    path.unlink()

    def _restore(self, service: Service, database: Database | None) -> None:
        older = self.path / f"{service.model.digest}{format_1.SUFFIX}"
        is_import = database is None and older.exists()
        if is_import:
            with _naming(older):
                format_1.restore(older, service)
        # No name or digest would do for the file, since both change while its streams go on.
        path = database.path if database else self.path / f"{secrets.token_hex(8)}{_SUFFIX}"
        with _naming(path):
            self.files.append(file := StateFile(service, database or Database(path), self._writer))
            if database:
                file.restore()
            else:
                file.save_at_once()
        if is_import:
            older.replace(older.with_suffix(".imported"))
        if database or is_import:
            log("restored", model=service.name, streams=len(service.streams), file=str(path))


@contextmanager
def opened(path: Path, services: Sequence[Service]) -> Iterator[StateFolder]:
    """Lock the folder, and restore each service's streams from it."""
    folder = StateFolder(path)
    try:
        folder.claim()
        folder.restore(services)
        yield folder
    finally:
        folder.close()


def _has_its_name(found: _Found, service: Service) -> bool:
    return found.name == service.name and found.layout.columns == service.deployment.layout.columns


def _has_its_digest(found: _Found, service: Service) -> bool:
    return found.layout.digest == service.model.digest


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    remedy = f"To start anew, move that file away or pass another {option('state')}."
    try:
        yield
    except sqlite3.OperationalError as error:
        raise TebError(f"{path} cannot be used: {error}.\n{remedy}") from error
    except (sqlite3.DatabaseError, msgspec.DecodeError, KeyError) as error:
        raise TebError(f"{path} is damaged: {error}.\n{remedy}") from error
    except TebError as error:
        raise TebError(f"{path}: {error}\n{remedy}") from error
