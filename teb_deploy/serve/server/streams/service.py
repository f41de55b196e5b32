"""The streams that are served under one name, stepped in batches.

Everything runs on the event loop, so nothing needs a lock. Whatever arrived during one turn of the
loop makes one batch, of one row from each stream: a lone step waits for nobody, batches grow with
the load, and a long list cannot hold the others up.
"""

import asyncio
import time
from collections import OrderedDict, defaultdict
from dataclasses import dataclass

from teb_deploy.data.table.raw import quote
from teb_deploy.errors import TebError, option
from teb_deploy.monitor.stream import MonitoredStream
from teb_deploy.runtime.model import Model
from teb_deploy.runtime.results import NO_DISTRIBUTION
from teb_deploy.serve.server.limits import MAX_WAITING, Refusal
from teb_deploy.serve.server.logs import log
from teb_deploy.serve.server.streams.alarm_log import AlarmLog
from teb_deploy.serve.server.streams.answers import write_lines
from teb_deploy.serve.server.streams.deployment import Batch, Deployment
from teb_deploy.serve.server.streams.drawings import Drawings
from teb_deploy.serve.server.streams.episodes import Ending
from teb_deploy.serve.server.streams.layouts import Conversion, columns_key
from teb_deploy.serve.server.streams.metrics import Metrics
from teb_deploy.serve.server.streams.records import Records
from teb_deploy.serve.server.streams.rows import RowReader
from teb_deploy.serve.server.streams.served import Job, ServedStream
from teb_deploy.serve.server.streams.timeouts import Timeouts
from teb_deploy.serve.server.streams.workload import in_slices

_SECONDS_BETWEEN_MOVES = 0.05
"""Before another look at the streams whose lists kept them with the old model."""


@dataclass(frozen=True, kw_only=True)
class StreamSettings:
    max_streams: int = 10_000
    idle: float | None = None
    silence: float | None = None
    """These two are in seconds. None leaves them to the model."""
    sensitivity: float = 1.0


class Service:
    """Queues the requests for one model's name, and keeps its streams."""

    def __init__(self, name: str, model: Model, metrics: Metrics, settings: StreamSettings) -> None:
        self.name, self._settings = name, settings
        self.streams: dict[str, ServedStream] = {}
        self.changed: dict[str, None] = {}
        """The streams that have changed or ended since they were saved, longest ago first."""
        self.deployment = Deployment(model, settings.sensitivity, self.changed)
        """The newest. Streams start under it."""
        self.timeouts = Timeouts.of(model.schema, settings.idle, settings.silence)
        self.meters = metrics.watch(name, self.streams, settings.max_streams)
        self.alarm_log = AlarmLog(name, self.meters, self.streams)
        self._waiting: OrderedDict[str, list[Job]] = OrderedDict()

    @property
    def model(self) -> Model:
        return self.deployment.model

    @property
    def records(self) -> Records:
        return self.deployment.records

    @property
    def reader(self) -> RowReader:
        return self.deployment.reader

    @property
    def drawings(self) -> Drawings:
        return self.deployment.drawings

    async def run(self, job: Job) -> None:
        """Fill in the answers of `job`, which is done after all earlier ones for its stream."""
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._turn)
        queue = self._waiting.setdefault(job.stream_id, [])
        if len(queue) >= MAX_WAITING:
            raise Refusal(429, f"{MAX_WAITING} requests wait for this stream. Await their answers.")
        queue.append(job)
        await job.done
        if job.error:
            try:
                raise job.error
            finally:
                job.error = None  # a cycle through its traceback would keep the request's body

    def find(self, stream_id: str) -> ServedStream:
        if stream_id not in self.streams:
            why = f"There is no stream {quote(stream_id)}: it never started, ended or expired."
            raise Refusal(404, why, next_step=0)
        return self.streams[stream_id]

    def drop(self, stream_id: str, why: Ending = "deleted") -> None:
        if stream := self.streams.pop(stream_id, None):
            del stream.deployment.streams[stream_id]
            self.alarm_log.close_all(stream, why)
            self.changed[stream_id] = None

    def restore(self, stream_id: str, stream: ServedStream, conversion: Conversion) -> None:
        """Take a stream from the state folder."""
        self.streams[stream_id] = stream
        stream.monitored.series = stream_id
        self._adopt(stream_id, stream, conversion)

    async def look_for_silence(self) -> None:
        """Raise `no_data` for the streams that have gone silent, and drop the idle ones."""
        async for stream_id in in_slices(list(self.streams)):
            stream = self.streams.get(stream_id)
            if stream is None or stream_id in self._waiting:
                continue
            quiet = time.monotonic() - stream.heard
            if not stream.silent and quiet > self.timeouts.silence(stream.waits):
                stream.silent, self.changed[stream_id] = True, None
                self.alarm_log.follow(stream_id, stream, stream.steps)
            if quiet > self.timeouts.idle:
                log("expired", model=self.name, stream=stream_id)
                self.meters.expired.inc()
                self.drop(stream_id, "expired")
        self.alarm_log.excerpts.share()

    def prepare(self, model: Model) -> Deployment:
        """All of a change of model that is slow or can be refused. Any thread may call this."""
        needs_times = model.schema.calendar and not self.model.schema.calendar
        if columns_key(Records(model.info)) != self.deployment.layout.columns or needs_times:
            raise TebError(
                "The new model takes other columns, classes, values ahead or a calendar, so "
                "clients' rows would not fit it. Serve it under another name, or restart."
            )
        return Deployment(model, self._settings.sensitivity, self.changed)

    async def deploy(self, new: Deployment) -> None:
        """Move every stream to `new`, a few at a time. Until its move, the old model answers it."""
        self.deployment = new
        self.timeouts = Timeouts.of(new.model.schema, self._settings.idle, self._settings.silence)
        while len(new.streams) < len(self.streams):
            behind, at_once = [*self.streams.keys() - new.streams.keys()], new.histories.at_once
            async for start in in_slices(range(0, len(behind), at_once)):
                self._bring_up_to_date(behind[start : start + at_once])
            if len(new.streams) < len(self.streams):
                await asyncio.sleep(_SECONDS_BETWEEN_MOVES)

    def _bring_up_to_date(self, stream_ids: list[str]) -> None:
        """Move those streams to the newest model, unless the old one has begun a list of theirs."""
        for stream_id in stream_ids:
            queue, stream = self._waiting.get(stream_id), self.streams.get(stream_id)
            is_busy = queue and queue[0].stream
            if stream and stream.deployment is not self.deployment and not is_busy:
                conversion = Conversion(stream.deployment.layout, self.deployment.layout)
                self._adopt(stream_id, stream, conversion)
        self.deployment.histories.fill()

    def _adopt(self, stream_id: str, stream: ServedStream, conversion: Conversion) -> None:
        self.deployment.adopt(stream_id, stream, conversion)
        self.alarm_log.follow(stream_id, stream, stream.steps)
        if stream.rewrite:
            self.changed[stream_id] = None

    def _turn(self) -> None:
        """Give the streams that have waited longest one step each."""
        count = min(len(self._waiting), self.records.max_batch)
        queues = [self._waiting.popitem(last=False)[1] for _ in range(count)]
        jobs = [queue[0] for queue in queues]
        try:
            self._advance(jobs)
        except Exception as error:  # such as a fault of the model's device, which must hang nobody
            for job in jobs:
                job.error = error
        for queue in queues:
            job = queue[0]
            if not job.done.done() and (job.error or len(job.answers) == len(job.rows)):
                job.done.set_result(None)
            if job.done.done():
                del queue[0]
            if queue:
                self._waiting[job.stream_id] = queue
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._turn)

    def _advance(self, jobs: list[Job]) -> None:
        if len(self.deployment.streams) < len(self.streams):
            # A stream that sends list after list is never found between two of them by `deploy`.
            not_begun = (job for job in jobs if job.stream is None)
            self._bring_up_to_date([job.stream_id for job in not_begun if len(job.rows) > 1])
        batches: dict[Deployment, Batch] = defaultdict(list)
        for job in jobs:
            if not (stream := job.stream or self._admit(job)):
                continue
            stream.answer_redelivered(job)
            if len(job.answers) < len(job.rows):
                batches[stream.deployment].append((job, stream))
        for deployment, batch in batches.items():
            self.meters.observe(*deployment.step(batch))
            if with_excerpts := [stream for _, stream in batch if stream.excerpts]:
                self.alarm_log.excerpts.add_last_rows(with_excerpts)
            for job, stream in batch:
                self.changed[job.stream_id] = None
                if stream.episodes or stream.monitored.active:
                    self.alarm_log.follow(job.stream_id, stream, stream.steps - 1)

        complete = [job for job in jobs if job.stream and len(job.answers) == len(job.rows)]
        write_lines([job for job in complete if job.wants_lines])
        for job in complete:
            if job.end:
                self.drop(job.stream_id)
            elif job.stream:
                job.stream.deployment.retries.finish(job.stream_id, job.stream)

    def _admit(self, job: Job) -> ServedStream | None:
        """The stream of `job`, unless that is refused."""
        try:
            job.stream = self._open(job)
        except TebError as refusal:
            job.error = refusal
        return job.stream

    def _open(self, job: Job) -> ServedStream:
        known = self.streams.get(job.stream_id) if job.create else self.find(job.stream_id)
        if known is None and len(self.streams) >= self._settings.max_streams:
            raise Refusal(
                429,
                f"The limit of {self._settings.max_streams:,} streams is reached. "
                f"End one, or start the server with a higher {option('max_streams')}.",
            )
        if known is None or job.restart:
            stream = ServedStream(self.deployment, MonitoredStream.fresh(self.model))
        else:
            stream = known
        job.records = stream.deployment.records
        if not job.records.has_distribution and job.asked:
            raise TebError(NO_DISTRIBUTION)
        job.answers = stream.repeated(job)
        if len(job.answers) == len(job.rows):
            return stream

        if stream is not known:
            self.drop(job.stream_id, "reset")
            self.streams[job.stream_id] = self.deployment.streams[job.stream_id] = stream
        if stream.arrived is not None:
            stream.waits = (*stream.waits[-1:], time.time() - stream.arrived)
        stream.monitored.series = job.series or job.stream_id
        if job.after_break:
            stream.monitored.forget_history()
        return stream
