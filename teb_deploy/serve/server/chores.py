"""The server's background work. A chore that fails is reported and tried again, and never ends."""

import asyncio
import math
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from teb_deploy.serve.server.logs import log
from teb_deploy.serve.server.streams.metrics import Metrics


@dataclass
class Chore:
    name: str
    work: Callable[[], Awaitable[None]]
    period: float
    """The seconds from the end of one run to the start of the next."""
    most_seconds: float = math.inf
    """A run that has taken longer is stuck."""
    has_failed: bool = False
    running_since: float = math.inf

    @property
    def is_failing(self) -> bool:
        return self.has_failed or time.monotonic() - self.running_since > self.most_seconds


class Chores:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._chores: list[Chore] = []
        self._tasks: list[asyncio.Task[None]] = []
        metrics.ready.set_function(lambda: not self.failing())

    def failing(self) -> list[str]:
        """The names of those whose last run failed or is stuck. The server is then not ready."""
        return [chore.name for chore in self._chores if chore.is_failing]

    def start(self, chore: Chore) -> None:
        self._chores.append(chore)
        self._metrics.task_failures.labels(chore.name)  # one that began at 1 would show no increase
        self._tasks.append(asyncio.create_task(self._repeat(chore)))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def run(self, chore: Chore) -> None:
        chore.running_since = time.monotonic()
        try:
            await chore.work()
        except Exception as error:
            # The trace is given once, since a full disk fails in the same way at every save.
            trace = {} if chore.has_failed else {"trace": traceback.format_exc()}
            chore.has_failed = True
            self._metrics.count_failure(chore.name)
            log(f"{chore.name}_failed", "error", message=str(error) or repr(error), **trace)
        else:
            if chore.has_failed:
                log(f"{chore.name}_recovered")
            chore.has_failed = False
        finally:
            chore.running_since = math.inf

    async def _repeat(self, chore: Chore) -> None:
        while True:
            await asyncio.sleep(chore.period)
            await self.run(chore)
