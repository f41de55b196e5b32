"""What the server holds for one stream, and one request's work on it."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from msgspec import UNSET, UnsetType

from teb_deploy.answers.alarms.names import Active
from teb_deploy.data.clock import NO_OFFSET
from teb_deploy.data.recording import Array
from teb_deploy.monitor.lines import Line, Questions
from teb_deploy.monitor.stream import MonitoredStream
from teb_deploy.schema import GRAVEST_FIRST, NO_DATA
from teb_deploy.serve.server.limits import Refusal
from teb_deploy.serve.server.streams.episodes import Episode, Excerpt
from teb_deploy.serve.server.streams.records import Records, split

if TYPE_CHECKING:
    from teb_deploy.serve.server.streams.deployment import Deployment

NO_QUESTIONS = Questions()

_EPOCH = datetime(1970, 1, 1)


@dataclass(slots=True)
class Job:
    """Consecutive rows for one stream. One model answers them all."""

    stream_id: str
    rows: list[bytes]
    step: int | None = None
    """The first row's number, where the client counts."""
    asked: Questions = NO_QUESTIONS
    wants_lines: bool = False
    """Whether `lines` are to be written, along with those of the other jobs of its last batch."""
    restart: bool = False
    after_break: bool = False
    """Whether the history starts again at the first row, while steps and alarms go on."""
    create: bool = True
    """Whether an unknown stream is started, or refused."""
    end: bool = False
    series: str | None = None
    """What the model takes the rows for, where that is not the stream's id."""
    utc_offsets: Sequence[float] = ()
    """Those that the rows' times were written with, if they have times."""

    stream: "ServedStream | None" = None
    """Set when its turn comes."""
    records: Records = field(init=False)
    """So is this, the layout of its answers."""
    answers: list[bytes] = field(default_factory=list)
    """A record for each row so far."""
    lines: list[Line] = field(default_factory=list)
    error: Exception | None = None
    done: asyncio.Future[None] = field(default_factory=asyncio.Future)


@dataclass(slots=True)
class ServedStream:
    """A monitored stream, with what retries, the live page and a change of model need."""

    deployment: "Deployment"
    """The model that its state, records and drawing belong to."""
    monitored: MonitoredStream
    recent: bytearray = field(default_factory=bytearray)
    """The last records, oldest first."""
    numbered: int = 0
    """How many of them answered the last request, if that had step numbers."""
    rows: bytearray = field(default_factory=bytearray)
    """The last `history` rows, which may be more than `recent` has room for."""
    utc_offset: float = NO_OFFSET
    """That of the last of them."""
    drawing: bytearray = field(default_factory=bytearray)
    episodes: dict[str, Episode] = field(default_factory=dict)
    """Those in force, by alarm."""
    excerpts: list[Excerpt] = field(default_factory=list)
    """Of those, and of any that have only just ended."""
    ready: bool = False
    """Whether its last row had a forecast."""
    silent: bool = False
    arrived: float | None = None
    """When its last row came, in seconds since 1970. Format 1 did not save this."""
    heard: float = field(default_factory=time.monotonic)
    """The same by the monotonic clock, but no earlier than the server's start."""
    waits: tuple[float, ...] = ()
    """The seconds that went by before each of its last two requests."""
    saved_steps: int = 0
    rewrite: bool = True
    """Whether the next save writes all of its records and drawing, and not just the new ones."""

    @property
    def steps(self) -> int:
        return self.monitored.steps

    @property
    def alarm(self) -> str | None:
        """The gravest in force."""
        return min(self.episodes, key=GRAVEST_FIRST.index) if self.episodes else None

    @property
    def alarms(self) -> Active:
        """Those in force, as a reading has them. A silence is `no_data` of every column."""
        active = self.monitored.active
        if not self.silent:
            return active
        others = {alarm: columns for alarm, columns in active.items() if alarm != NO_DATA}
        return {NO_DATA: self.deployment.records.column_names} | others

    @property
    def scoring(self) -> bool:
        return self.ready and not self.silent

    @property
    def last_time(self) -> datetime | None:
        """That of its last row."""
        microseconds = self.monitored.last_time
        return None if microseconds is None else _EPOCH + timedelta(microseconds=microseconds)

    @property
    def last_utc_offset(self) -> float | UnsetType:
        return UNSET if self.utc_offset == NO_OFFSET else self.utc_offset

    def points(self) -> Array:
        """Of all the rows that it can draw."""
        records = self.deployment.records.unpack([self.recent])
        return self.deployment.drawings.read(self.drawing, records)

    def excerpt_in_force(self, alarm: str) -> Excerpt | None:
        for excerpt in self.excerpts:
            if excerpt.alarm == alarm and excerpt.end is None:
                return excerpt
        return None

    def repeated(self, job: Job) -> list[bytes]:
        """The answers already given to the first rows of `job`, if it is a retry."""
        if job.step is None or job.step == self.steps:
            return []
        if job.step > self.steps:
            raise self._conflict(f"Step {job.step} would leave a gap.")
        size = self.deployment.records.size
        start = len(self.recent) - (self.steps - job.step) * size
        if start < 0:
            raise self._conflict(f"Step {job.step} was taken, and its answer is no longer kept.")
        answers = split(bytes(self.recent[start : start + len(job.rows) * size]), size)
        for step, (answer, row) in enumerate(zip(answers, job.rows, strict=False), job.step):
            if not answer.startswith(row):
                raise self._conflict(f"Step {step} was taken with other values.")
        return self.deployment.records.with_band(answers) if job.asked.quantiles else answers

    def answer_redelivered(self, job: Job) -> None:
        """Give the last answer again while the next row of `job` is the last one, time and all.

        A row is always a step where the client numbers it, or says that a break comes before it.
        """
        if job.step is not None or not self.deployment.model.schema.skips_repeats:
            return
        if self.monitored.last_time is None or (job.after_break and not job.answers):
            return
        records, start = self.deployment.records, len(job.answers)
        end, last = start, len(self.recent) - records.size
        while last >= 0 and end < len(job.rows) and self.recent.startswith(job.rows[end], last):
            end += 1
        if end > start:
            answer = [bytes(self.recent[last:])]
            answer = records.with_band(answer) if job.asked.quantiles else answer
            job.answers += answer * (end - start)

    def _conflict(self, cause: str) -> Refusal:
        return Refusal(409, f"{cause} Send step {self.steps} next.", next_step=self.steps)
