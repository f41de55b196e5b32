"""Deploying a retrained model while the server runs."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from teb_deploy.errors import TebError
from teb_deploy.registry.artifact import GRAPH
from teb_deploy.runtime.model import Model, load
from teb_deploy.serve.server.logs import log
from teb_deploy.serve.server.streams.service import Service

Version = tuple[int, int, int] | None
"""A file's inode, size and time of change, or None where there is no local file."""


@dataclass(frozen=True)
class ModelSource:
    """Where a served model comes from, and how it is run."""

    reference: str
    device: str = "cpu"
    compile: bool = False

    def load(self) -> Model:
        return load(self.reference, self.device, compile=self.compile)

    def version(self) -> Version:
        path = Path(self.reference)
        try:
            status = (path / GRAPH if path.is_dir() else path).stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns


class Reloader:
    """Keeps one service on the model that its source holds."""

    def __init__(self, source: ModelSource, make_service: Callable[[Model], Service]) -> None:
        self._source, self._lock = source, asyncio.Lock()
        self._tried = self._last_seen = source.version()  # first, so that no change is missed
        self.service = make_service(source.load())

    async def reload(self) -> None:
        """Load the source again. If that is refused, the model in service stays."""
        service = self.service
        async with self._lock:
            try:
                model = await asyncio.to_thread(self._source.load)
                before = service.model.digest
                if model.digest != before:
                    await service.deploy(await asyncio.to_thread(service.prepare, model))
                    log("deployed", model=service.name, digest=model.digest, before=before)
            except Exception as error:
                service.meters.deploy_failures.inc()
                log("deploy_failed", "error", model=service.name, message=str(error))
                raise

    async def reload_if_changed(self) -> None:
        """A file is loaded once it is the same at two looks, since a copy takes time."""
        before, self._last_seen = self._last_seen, self._source.version()
        if self._last_seen and self._last_seen == before != self._tried:
            self._tried = self._last_seen
            with suppress(TebError):  # it has been reported, and the server is as ready as it was
                await self.reload()
