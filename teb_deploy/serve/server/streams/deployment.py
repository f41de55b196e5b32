"""One model file in service, and the streams that run under it.

A service has two of these while its streams move to a retrained model.
"""

import time
from functools import lru_cache, partial

import numpy as np

from teb_deploy.data.clock import NO_OFFSET, Moments
from teb_deploy.data.recording import Array
from teb_deploy.monitor.lines import Questions
from teb_deploy.monitor.stream import Stepper
from teb_deploy.runtime.batches import Batches
from teb_deploy.runtime.model import Model
from teb_deploy.schema import ModelInfo
from teb_deploy.serve.server.logs import log
from teb_deploy.serve.server.streams.drawings import Drawings
from teb_deploy.serve.server.streams.histories import Histories
from teb_deploy.serve.server.streams.layouts import Conversion, StreamLayout
from teb_deploy.serve.server.streams.records import Records, split
from teb_deploy.serve.server.streams.retries import RetryMemory
from teb_deploy.serve.server.streams.rows import RowReader
from teb_deploy.serve.server.streams.served import Job, ServedStream

Batch = list[tuple[Job, ServedStream]]
Scores = tuple[list[float], list[float]]
"""The `kl` of each step of a batch, and the `gain`."""

_QUESTIONS_KEPT = 64
"""A client asks the same with every row, and checking that takes as long as a compiled step."""


class Deployment:
    """Making one takes up to many seconds, so it must not be done on the event loop."""

    def __init__(self, model: Model, sensitivity: float, changed: dict[str, None]) -> None:
        self.model = model
        model.extras.tell = lambda doubt: log("other_clock", "warning", message=doubt)
        self.records = Records(model.info)
        self.reader = RowReader(model.schema, self.records)
        self.streams: dict[str, ServedStream] = {}
        self.drawings = Drawings(self.records, self.streams)
        self.retries = RetryMemory(self.records, self.streams, changed)
        self.layout = StreamLayout.of(model.digest, self.records, self.drawings.point)
        self._stepper = Stepper(
            model, model.whole(sensitivity, self.records.levels, by_source=True)
        )
        _try_widths(self._stepper.batches, self.records.max_batch)
        self.histories = Histories(model, self.records)
        _try_widths(model.batches, self.histories.at_once)
        self.questions = lru_cache(_QUESTIONS_KEPT)(partial(_questions, model.info))
        """The `Questions` for the text of a request's `quantile` and `above`."""
        self._history_bytes = model.schema.history * self.records.row.itemsize
        self._warm_up_bytes = model.schema.warm_up * self.records.row.itemsize

    def step(self, batch: Batch) -> Scores:
        """Take the next row of each job, and keep its record."""
        self.retries.share()
        self.drawings.share()
        records, rows = self.records, [job.rows[len(job.answers)] for job, _ in batch]
        inputs = np.frombuffer(b"".join(rows), records.row)
        values = {name: inputs[name] for name in records.inputs}
        monitored = [stream.monitored for _, stream in batch]
        moments = Moments(inputs["time"], self._utc_offsets(batch))
        steps = self._stepper.step_together(monitored, values, moments)
        results = records.of(inputs, steps, monitored)
        packed = split(results.tobytes(), records.size)
        points = self.drawings.packed_points(results, steps.parameters, moments.utc_offset)
        self._keep(batch, rows, packed, points, steps.ready.tolist())
        return steps.kl.tolist(), steps.gain.tolist()

    def _utc_offsets(self, batch: Batch) -> Array:
        """Those of each job's next row, which its stream then keeps."""
        for job, stream in batch:
            stream.utc_offset = job.utc_offsets[len(job.answers)] if job.utc_offsets else NO_OFFSET
        return np.array([stream.utc_offset for _, stream in batch])

    def _keep(
        self,
        batch: Batch,
        rows: list[bytes],
        records: list[bytes],
        points: list[bytes],
        ready: list[bool],
    ) -> None:
        """Add each step to its job's answers and to its stream, which forgets its oldest."""
        depth, size, drawing_bytes = self.retries.depth, self.records.size, self.drawings.most_bytes
        arrived, heard = time.time(), time.monotonic()
        steps = zip(batch, rows, records, points, ready, strict=True)
        for (job, stream), row, record, point, is_ready in steps:
            job.answers.append(record)
            # All of a numbered request is kept, since its client may send it all again.
            stream.numbered = 0 if job.step is None else len(job.answers)
            stream.recent += record
            del stream.recent[: -max(depth, stream.numbered) * size]
            stream.rows += row
            del stream.rows[: -self._history_bytes]
            stream.drawing += point
            del stream.drawing[:-drawing_bytes]
            stream.ready, stream.silent = is_ready, False
            stream.arrived, stream.heard = arrived, heard

    def adopt(self, stream_id: str, stream: ServedStream, conversion: Conversion) -> None:
        """Take over `stream`, whose state and bytes are as `conversion.old` describes them.

        Its history is complete after `histories.fill`.
        """
        if conversion.old != self.layout:
            recent, drawing = conversion.records(stream.recent), conversion.drawing(stream.drawing)
            rows = max(stream.rows, self._rows_in(recent), key=len)
            if conversion.old.digest != self.model.digest:
                stream.monitored = stream.monitored.under(self.model)
                self.histories.add(stream, bytes(rows))
                stream.ready = stream.ready and len(rows) >= self._warm_up_bytes
            stream.recent, stream.drawing = recent, drawing
            for excerpt in stream.excerpts:
                excerpt.points = conversion.excerpt(excerpt.points)
            stream.rows = rows[-self._history_bytes :]
            stream.rewrite = True
        stream.deployment.streams.pop(stream_id, None)
        stream.deployment, self.streams[stream_id] = self, stream
        self.retries.admit(stream_id, stream)

    def _rows_in(self, recent: bytearray) -> bytearray:
        """All that bear on a forecast: running sums reach further back than the history."""
        size = self.records.size
        last = split(bytes(recent[-self.model.schema.reach * size :]), size)
        return bytearray().join(record[: self.records.row.itemsize] for record in last)


def _try_widths(batches: Batches, most_streams: int) -> None:
    """A compiled model times its engines when a width is first made, which would stall a batch."""
    for width in batches.engines.batch_widths:
        batches.engines(width)
        if width >= most_streams:
            return


def _questions(info: ModelInfo, quantiles: str, above: str) -> Questions:
    """From numbers with commas between them."""
    lists = (text.split(",") if text else () for text in (quantiles, above))
    return Questions.checked(info, *lists)
