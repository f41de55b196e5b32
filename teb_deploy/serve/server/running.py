"""The server's life: load, listen, restore, serve, and save on the way out."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import uvicorn.server
from starlette.types import ASGIApp

from teb_deploy.data.recording import Recording
from teb_deploy.errors import TebError, option
from teb_deploy.schema import Schema
from teb_deploy.serve.server.access import Access
from teb_deploy.serve.server.app import application
from teb_deploy.serve.server.chores import Chore, Chores
from teb_deploy.serve.server.http.connections import Connections, GuardedHttp, GuardedWebSocket
from teb_deploy.serve.server.http.requests import Shared
from teb_deploy.serve.server.limits import MAX_BODY_BYTES, Refusal
from teb_deploy.serve.server.logs import LibraryLog, log
from teb_deploy.serve.server.state.folder import StateFolder, opened
from teb_deploy.serve.server.streams.metrics import SAVE, Metrics
from teb_deploy.serve.server.streams.reloading import ModelSource, Reloader
from teb_deploy.serve.server.streams.served import Job
from teb_deploy.serve.server.streams.service import Service, StreamSettings

REPLAY_ID = "(replay)"

_ALLOCATIONS_PER_COLLECTION = 100_000
_GRACE_SECONDS = 5
"""For requests in flight at SIGTERM: half of Docker's wait, which leaves time for the last save."""
_LOOK_SECONDS = 1.0
"""Between two looks for silent streams, overdue connections or a new model file."""
_STUCK_SECONDS = 60.0
_MOST_FILES = 1 << 20
_SHARE_OF_FILES = 0.75
"""Of the files that the process may open. The rest is for saves, and for a burst of newcomers."""


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    access: Access
    port: int
    state: Path
    save_every: float
    streams: StreamSettings
    max_connections: int
    deadline: float
    replay_rate: float


def serve(
    sources: Mapping[str, ModelSource],
    settings: ServerSettings,
    replay: Callable[[Schema], Recording] | None = None,
) -> None:
    """Serve until SIGTERM or Ctrl-C. `replay` gives the rows to feed to the first model."""
    metrics, host = Metrics(), settings.access.host
    reloaders = {
        name: Reloader(source, partial(Service, name, metrics=metrics, settings=settings.streams))
        for name, source in sources.items()
    }
    services = {name: reloader.service for name, reloader in reloaders.items()}
    if len({service.model.digest for service in services.values()}) < len(services):
        raise TebError("Two of these are the same model. Pass each once.")
    first = next(iter(services.values()))
    recording = replay and replay(first.model.schema)
    shared = Shared(services, reloaders, metrics, Chores(metrics))
    most_connections = min(settings.max_connections, int(_SHARE_OF_FILES * allow_many_sockets()))
    connections = Connections(metrics, most_connections, settings.deadline)
    server = web_server(application(shared, settings.access), connections)

    async def run(listener: socket.socket, folder: StateFolder) -> bool:
        """Whether the last save succeeded."""
        for service in services.values():  # an earlier run's replay would linger, perhaps in alarm
            service.drop(REPLAY_ID)
        saving = Chore(SAVE, folder.save, settings.save_every, _STUCK_SECONDS)
        shared.chores.start(saving)
        _start_watching(shared, connections)
        if recording:
            feed = partial(_replay, first, recording, settings.replay_rate)
            shared.chores.start(Chore("replay", feed, 1 / settings.replay_rate))
        try:
            await server.serve([listener])
        finally:
            await shared.chores.stop()
            await shared.chores.run(saving)
        return not saving.has_failed

    logging.basicConfig(handlers=[LibraryLog()], level=logging.WARNING, format="%(message)s")
    # uvicorn raises a signal again once it has stopped, which must not cut the last save short.
    for number in uvicorn.server.HANDLED_SIGNALS:
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    with (
        listen(host, settings.port) as listener,
        opened(settings.state, [*services.values()]) as folder,
    ):
        address = f"[{host}]" if ":" in host else host
        url = f"http://{address}:{listener.getsockname()[1]}/"
        facts = {"models": [*services], "max_connections": most_connections}
        log("serving", url=url, state=str(settings.state), **facts)
        print(url, flush=True)
        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            is_saved = runner.run(run(listener, folder))
    log("stopped", streams=sum(len(each.streams) for each in services.values()), saved=is_saved)
    if not is_saved:
        sys.exit(1)


def web_server(app: ASGIApp, connections: Connections) -> uvicorn.Server:
    # With a thousand requests in flight, Python's default would search them for cycles over and
    # over, along with every module. Rarer searches must go deep sooner, to free old connections.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, 1, 1)
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        http=cast(type[asyncio.Protocol], partial(GuardedHttp, connections)),
        ws=GuardedWebSocket,
        ws_max_size=MAX_BODY_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=connections.deadline / 2,
        ws_ping_timeout=connections.deadline / 2,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    return uvicorn.Server(config)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise TebError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            f"Choose another {option('port')} or {option('host')}."
        ) from error


def allow_many_sockets() -> int:
    """Many systems start a process with room for 1,024, and allow it far more. Gives the room."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    room, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if room == resource.RLIM_INFINITY:
        return sys.maxsize
    # macOS says that it has no ceiling, and refuses anything above the one that it has.
    wanted = _MOST_FILES if most == resource.RLIM_INFINITY else most
    while wanted > room:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
            return wanted
        wanted //= 2
    return room


def _start_watching(shared: Shared, connections: Connections) -> None:
    start = shared.chores.start
    start(Chore("deadlines", connections.close_overdue, _often_enough(connections.deadline)))
    for reloader in shared.reloaders.values():
        service = reloader.service
        period = _often_enough(min(service.timeouts.most_silence, service.timeouts.idle))
        start(Chore("silence", service.look_for_silence, period))
        start(Chore("reload", reloader.reload_if_changed, _LOOK_SECONDS))


def _often_enough(limit: float) -> float:
    return min(_LOOK_SECONDS, limit / 2)


async def _replay(service: Service, recording: Recording, rate: float) -> None:
    """Feed `recording` to a stream of its own, from its first step."""
    recording = service.model.extras.added_to(recording)
    if recording.time is not None:  # The stream finds the absent rows again from the times.
        recording = recording[recording.is_own()]
    for index in range(len(recording)):
        if index:
            await asyncio.sleep(1 / rate)
        row = service.records.rows_of(recording[index : index + 1])
        job = Job(REPLAY_ID, row, restart=index == 0, after_break=recording.breaks[index])
        if recording.utc_offset is not None:
            job.utc_offsets = [float(recording.utc_offset[index])]
        if recording.series is not None:
            job.series = recording.series_names[recording.series[index]]
        with suppress(Refusal):  # there may be no room for it among the real streams
            await service.run(job)
