"""Records as monitor lines. The requests of one batch share a calculation."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import UNSET

from teb_deploy.monitor.lines import Line, Questions, as_lines
from teb_deploy.serve.server.streams.records import Records
from teb_deploy.serve.server.streams.served import Job


def lines_of(records: Records, answers: Iterable[bytes], asked: Questions) -> list[Line]:
    return as_lines(records.columns(records.unpack(answers), asked))


def write_lines(jobs: Iterable[Job]) -> None:
    """Give each of `jobs` its `lines`."""
    alike: dict[object, list[Job]] = defaultdict(list)
    for job in jobs:
        alike[job.records, job.asked.quantiles, job.asked.above].append(job)
    for group in alike.values():
        answers = [answer for job in group for answer in job.answers]
        lines, end = lines_of(group[0].records, answers, group[0].asked), 0
        for job in group:
            start, end = end, end + len(job.answers)
            job.lines = lines[start:end]
            # A request without times gets no `time`, whatever the others had.
            if job.lines and job.lines[0].time is None and not any(x.time for x in job.lines):
                for line in job.lines:
                    line.time = UNSET
