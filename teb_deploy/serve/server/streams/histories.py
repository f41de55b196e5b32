"""A state is private to its model file, so a stream that moves to another makes its own again."""

import numpy as np

from teb_deploy.data.grouping import Grouping, with_pauses
from teb_deploy.data.recording import Recording
from teb_deploy.runtime.extra_inputs import series_name
from teb_deploy.runtime.model import Model
from teb_deploy.runtime.offline import widest_lanes
from teb_deploy.serve.server.streams.records import Records
from teb_deploy.serve.server.streams.served import ServedStream

_LANES_FOR_EACH_STREAM = 8
"""A run cuts a long series into lanes that advance together, and has room for `widest_lanes`.
Leaving each stream several keeps a batch short, and the server answers nobody during one."""


class Histories:
    """Runs the recent rows of many streams as one batch, which is many times faster than in turn.

    Call `fill` after the last `add`, before the streams are stepped or saved.
    """

    def __init__(self, model: Model, records: Records) -> None:
        self._model, self._records = model, records
        self.at_once = max(1, widest_lanes(model.info) // _LANES_FOR_EACH_STREAM)
        self._waiting: list[tuple[ServedStream, bytes]] = []

    def add(self, stream: ServedStream, packed_rows: bytes) -> None:
        if packed_rows:
            self._waiting.append((stream, packed_rows))
        if len(self._waiting) >= self.at_once:
            self.fill()

    def fill(self) -> None:
        if not self._waiting:
            return
        streams, packed = zip(*self._waiting, strict=True)
        self._waiting = []
        model, rows = self._model, self._recording(streams, packed)
        fresh = np.zeros((len(streams), model.info.bare.state_size), model.schema.dtype)
        _, states = model.batches.run(rows, Grouping(rows), fresh)
        assert states is not None
        for stream, state in zip(streams, states, strict=True):
            stream.monitored.state = state.tobytes()

    def _recording(self, streams: tuple[ServedStream, ...], packed: tuple[bytes, ...]) -> Recording:
        """A series for each stream, with the pauses and extras that this model would have had."""
        rows = np.frombuffer(b"".join(packed), self._records.row)
        counts = [len(own) // rows.itemsize for own in packed]
        recording = Recording(
            self._model.schema,
            {name: rows[name] for name in self._records.inputs},
            breaks=np.zeros(len(rows), bool),
            time=rows["time"],
            series=np.repeat(np.arange(len(streams), dtype=np.int32), counts),
            series_names=tuple(series_name(each.monitored.series) or "" for each in streams),
            utc_offset=np.repeat([stream.utc_offset for stream in streams], counts),
        )
        return self._model.extras.added_to(with_pauses(recording))
